"""scikit-learn's logistic regression."""

import numpy as np
from pydantic import Field

from fraudray.features.examples import Examples
from fraudray.models.contract import Files, Fitting
from fraudray.models.dense import DenseEncoding, DensePredictor
from fraudray.models.subsampled import Subsampled


class _Linear(DensePredictor):
    def _margins(self, vectors: np.ndarray) -> np.ndarray:
        return vectors @ self.weights["coefficients"] + self.weights["intercept"]

    def _slopes(self, vectors: np.ndarray) -> np.ndarray:
        return self.weights["coefficients"]


class Logistic(Subsampled):
    name = "logistic"
    summary = "Logistic regression on scaled numbers and one flag a category"

    max_rows: int = Field(500_000, ge=10)
    C: float = Field(1.0, gt=0)
    max_iter: int = Field(300, ge=1)

    def _fit_sample(self, fitting: Fitting, sample: Examples, shift: float) -> Files:
        from sklearn.linear_model import LogisticRegression

        encoding = DenseEncoding.fit(sample.features, fitting.layout)
        # The tolerance is on the mean gradient, to which rare frauds add little.
        regression = LogisticRegression(C=self.C, max_iter=self.max_iter, tol=0.001 * sample.labels.mean())
        regression.fit(encoding.vectors(sample.features), sample.labels, sample.weights)
        return encoding.saved_with(coefficients=regression.coef_[0], intercept=float(regression.intercept_[0]) + shift)

    @classmethod
    def load(cls, files: Files) -> DensePredictor:
        return _Linear(files)
