"""The small model that LightGBM fits first, to learn which rows are easy and how well the classes separate."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fraudray.features.examples import Examples
from fraudray.models.contract import Fitting
from fraudray.models.forest.importing import from_lightgbm
from fraudray.models.forest.scorer import ForestScorer
from fraudray.models.lightgbm_bins import Bins
from fraudray.models.sampling.thinning import Chances, by_risk, evenly, keeping, thinned

_PILOT = {"learning_rate": 0.3, "num_leaves": 15, "lambda_l2": 5.0, "cat_l2": 100.0, "feature_fraction": 0.5}
_PILOT |= {"min_sum_hessian_in_leaf": 0.5, "max_delta_step": 2.0}
_TREES, _LEGITIMATE_A_FRAUD = 40, 5
_FEWEST_LEGITIMATE = 30_000  # fewer would cost accuracy, and save little time
_FEWEST_FRAUDS = 20_000  # likewise
_SEPARABLE_FROM = 0.8  # the share of the log loss that it explains


@dataclass(frozen=True)
class Pilot:
    """A pilot model. It depends on none of the family's parameters but the seed, so all trials can share one."""

    trees: ForestScorer
    seed: int

    @classmethod
    def fit(cls, fitting: Fitting, params: Mapping[str, Any]) -> "Pilot":
        rows = _thinned(fitting, evenly, lambda frauds: np.zeros(len(frauds)), _LEGITIMATE_A_FRAUD, params["seed"])
        booster = Bins(rows, None, fitting.layout.categorical, params).booster({**_PILOT, **params})
        for _ in range(_TREES):
            booster.update()
        return cls(ForestScorer(from_lightgbm(booster.model_to_string())), params["seed"])

    def training_rows(self, fitting: Fitting, legitimate_a_fraud: float) -> Examples:
        """The rows of each class that look most like the other. Only very many frauds are thinned."""
        return _thinned(fitting, by_risk(self.trees.margins), self._doubts, legitimate_a_fraud, self.seed)

    def _doubts(self, frauds: np.ndarray) -> np.ndarray:
        """The root of each fraud's odds of being legitimate, so one that the pilot would miss always stays."""
        return np.exp(-self.trees.margins(frauds).clip(min=0) / 2)

    def held_out_rows(self, fitting: Fitting) -> Examples:
        """Thinned only as far as is safe for measuring. Every worker keeps the same ones."""
        return thinned(fitting.validation, by_risk(self.trees.margins), np.random.default_rng(self.seed))

    def separates(self, rows: Examples) -> bool:
        """Whether it all but tells these rows' classes apart."""
        margins, rate = self.trees.margins(rows.features), np.average(rows.labels, weights=rows.weights)
        loss = np.average(np.logaddexp(0, margins) - rows.labels * margins, weights=rows.weights)
        return bool(1 - loss / -(rate * math.log(rate) + (1 - rate) * math.log(1 - rate)) >= _SEPARABLE_FROM)


def _thinned(
    fitting: Fitting,
    chances: Chances,
    fraud_chances: Callable[[np.ndarray], np.ndarray],
    legitimate_a_fraud: float,
    seed: int,
) -> Examples:
    rows, smallest = fitting.train, min(_FEWEST_FRAUDS / len(fitting.all_frauds), 1)
    own, everyones = (
        fraud_chances(frauds).clip(smallest, 1) for frauds in (rows.features[rows.labels == 1], fitting.all_frauds)
    )
    legitimate = max(legitimate_a_fraud * everyones.sum(), _FEWEST_LEGITIMATE) / fitting.workers
    return thinned(rows, keeping(legitimate, chances), np.random.default_rng(seed), own, legitimate / 2)
