"""scikit-learn's support vector machine with a radial kernel, alone or as the mean of several."""

from dataclasses import replace

import numpy as np
from pydantic import Field

from fraudray.features.examples import Examples
from fraudray.models.calibration import Calibration
from fraudray.models.contract import Files, Fitting
from fraudray.models.dense import DenseEncoding, DensePredictor
from fraudray.models.subsampled import RowLimited, subsample

_ONE_SET_ASIDE_IN = 5


class _Kernel(DensePredictor):
    def __init__(self, files: Files) -> None:
        super().__init__(files)
        self.support = self.weights["support"].astype(np.float64)
        self.lengths = np.square(self.support).sum(axis=1)

    def _kernel(self, vectors: np.ndarray) -> np.ndarray:
        closeness = 2 * vectors @ self.support.T
        closeness -= self.lengths
        closeness -= np.square(vectors).sum(axis=1)[:, None]
        closeness *= self.weights["gamma"]
        return np.exp(closeness, out=closeness)

    def _margins(self, vectors: np.ndarray) -> np.ndarray:
        return self._kernel(vectors) @ self.weights["coefficients"] + self.weights["intercept"]

    def _slopes(self, vectors: np.ndarray) -> np.ndarray:
        pulls = self._kernel(vectors) * self.weights["coefficients"]
        return 2 * self.weights["gamma"] * (pulls @ self.support - pulls.sum(axis=1)[:, None] * vectors)


class Svm(RowLimited):
    name = "svm"
    summary = "A support vector machine with a radial kernel"

    max_rows: int = Field(20_000, ge=10, le=500_000)  # the time to fit grows with its square
    C: float = Field(1.0, gt=0)
    gamma_scale: float = Field(1.0, gt=0)  # times scikit-learn's own choice of gamma

    @property
    def _machines(self) -> int:
        return 1

    def _fit(self, fitting: Fitting, natural_odds: float) -> Files:
        random = np.random.default_rng(self.seed)
        samples = [subsample(fitting.train, self.max_rows, random) for _ in range(self._machines)]
        encoding = DenseEncoding.fit(samples[0][0].features, fitting.layout)
        vectors = encoding.vectors(samples[0][0].features)
        gamma = self.gamma_scale / (vectors.shape[1] * float(vectors.var()) or 1)
        supports, coefficients, intercepts = zip(
            *(
                self._machine(replace(s, features=encoding.vectors(s.features)), gamma, n)
                for n, (s, _) in enumerate(samples)
            ),
            strict=True,
        )
        # With one kernel, the machines' mean is itself a machine.
        support, which = np.unique(np.vstack(supports).astype(np.float32), axis=0, return_inverse=True)
        return encoding.saved_with(
            support=support,
            coefficients=np.bincount(which.ravel(), np.concatenate(coefficients)) / self._machines,
            intercept=float(np.mean(intercepts)) + samples[0][1],
            gamma=gamma,
        )

    def _machine(self, rows: Examples, gamma: float, number: int) -> tuple[np.ndarray, np.ndarray, float]:
        """Its distances become log-odds by Platt scaling on rows that it was not fitted on."""
        from sklearn.svm import SVC

        aside = np.zeros(len(rows.labels), bool)
        for label in (0, 1):
            aside[np.roll(np.flatnonzero(rows.labels == label), number)[1::_ONE_SET_ASIDE_IN]] = True
        learnt, held_out = rows.where(~aside), rows.where(aside)
        machine = SVC(C=self.C, gamma=gamma).fit(learnt.features, learnt.labels, learnt.weights)
        platt = Calibration.fit(machine.decision_function(held_out.features), held_out.labels, held_out.weights)
        return machine.support_vectors_, platt.slope * machine.dual_coef_[0], platt.log_odds(machine.intercept_)[0]

    @classmethod
    def load(cls, files: Files) -> DensePredictor:
        return _Kernel(files)


class SvmEnsemble(Svm):
    name = "svm-ensemble"
    summary = "The mean log-odds of several support vector machines, each fitted on its own sample"

    max_rows: int = Field(5000, ge=10, le=500_000)
    machines: int = Field(10, ge=1, le=1000)

    @property
    def _machines(self) -> int:
        return self.machines
