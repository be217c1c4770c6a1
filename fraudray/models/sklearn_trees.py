"""scikit-learn's decision tree, random forest and AdaBoost, saved for the compiled scorer."""

import json
import math
from typing import Any

import numpy as np
from pydantic import Field

from fraudray.compiling import compiled
from fraudray.errors import FraudrayError
from fraudray.features.examples import Examples
from fraudray.models.boosted import FOREST_FILE, ForestPredictor
from fraudray.models.contract import Files, Fitting, json_file, rescaled
from fraudray.models.forest.sklearn_trees import OrdinalEncoder
from fraudray.models.forest.trees import Forest
from fraudray.models.subsampled import Subsampled

_SHIFT_FILE = "shift.json"
_SUREST = 1e-6  # a leaf without a fraud has no finite log-odds


@compiled
def _log_odds(shares: np.ndarray) -> np.ndarray:
    result = np.empty(len(shares))
    for i, share in enumerate(shares):
        bounded = min(max(share, _SUREST), 1 - _SUREST)
        result[i] = math.log(bounded / (1 - bounded))
    return result


class _SharePredictor(ForestPredictor):
    """For trees whose leaves add up to a probability."""

    def __init__(self, files: Files) -> None:
        super().__init__(Forest.from_bytes(files[FOREST_FILE]))
        self.shift: float = json.loads(files[_SHIFT_FILE])

    def margins(self, features: np.ndarray, device: str = "cpu") -> np.ndarray:
        return _log_odds(super().margins(features)) + self.shift

    def contributions(self, features: np.ndarray, device: str = "cpu") -> np.ndarray:
        shares, parts = super().margins(features), super().contributions(features)
        return rescaled(parts, _log_odds(shares) - _log_odds(shares - parts.sum(axis=1)))


class DecisionTree(Subsampled):
    name = "decision-tree"
    summary = "One tree, whose leaves hold the share of frauds"
    is_exact = True

    max_depth: int = Field(0, ge=0)  # 0 is no limit
    min_samples_leaf: int = Field(20, ge=1)

    def _growth(self) -> dict[str, Any]:
        limits = {"max_depth": self.max_depth or None, "min_samples_leaf": self.min_samples_leaf}
        return limits | {"random_state": self.seed}

    def _grow(self, numbers: np.ndarray, rows: Examples, threads: int) -> list[Any]:
        from sklearn.tree import DecisionTreeClassifier

        return [DecisionTreeClassifier(**self._growth()).fit(numbers, rows.labels, rows.weights)]

    def _fit_sample(self, fitting: Fitting, sample: Examples, shift: float) -> Files:
        ordinals = OrdinalEncoder(sample, fitting.layout)
        grown = self._grow(ordinals.numbers(sample.features), sample, fitting.threads)
        trees = [ordinals.nodes(learner.tree_, learner.tree_.value[:, 0, 1] / len(grown)) for learner in grown]
        return {FOREST_FILE: Forest.of(trees, fitting.layout.own).to_bytes(), _SHIFT_FILE: json_file(shift)}

    @classmethod
    def load(cls, files: Files) -> ForestPredictor:
        return _SharePredictor(files)


class RandomForest(DecisionTree):
    name = "random-forest"
    summary = "The mean of many trees, each grown on its own draw of rows and features"

    max_rows: int = Field(100_000, ge=10)
    min_samples_leaf: int = Field(3, ge=1)
    trees: int = Field(100, ge=1, le=10_000)

    def _grow(self, numbers: np.ndarray, rows: Examples, threads: int) -> list[Any]:
        from sklearn.ensemble import RandomForestClassifier

        forest = RandomForestClassifier(self.trees, n_jobs=threads, **self._growth())
        return list(forest.fit(numbers, rows.labels, rows.weights).estimators_)


class AdaBoost(Subsampled):
    name = "adaboost"
    summary = "Small trees that vote, each fitted with more weight on the rows that the earlier ones got wrong"
    is_exact = True

    max_rows: int = Field(50_000, ge=10)
    trees: int = Field(100, ge=1, le=10_000)
    learning_rate: float = Field(0.5, gt=0, le=2)
    max_depth: int = Field(2, ge=1, le=30)

    def _fit_sample(self, fitting: Fitting, sample: Examples, shift: float) -> Files:
        from sklearn.ensemble import AdaBoostClassifier
        from sklearn.tree import DecisionTreeClassifier

        ordinals, learner = OrdinalEncoder(sample, fitting.layout), DecisionTreeClassifier(max_depth=self.max_depth)
        booster = AdaBoostClassifier(
            learner, n_estimators=self.trees, learning_rate=self.learning_rate, random_state=self.seed
        )
        try:
            booster.fit(ordinals.numbers(sample.features), sample.labels, sample.weights)
        except ValueError as error:
            raise FraudrayError(f"adaboost cannot learn from these rows: {error}") from None
        weights = 2 * booster.estimator_weights_ / booster.estimator_weights_.sum()
        trees = [
            ordinals.nodes(stump.tree_, np.where(stump.tree_.value[:, 0].argmax(axis=1), weight, -weight))
            for stump, weight in zip(booster.estimators_, weights, strict=False)  # it may stop early
        ]
        return {FOREST_FILE: Forest.of(trees, fitting.layout.own, shift).to_bytes()}

    @classmethod
    def load(cls, files: Files) -> ForestPredictor:
        return ForestPredictor(Forest.from_bytes(files[FOREST_FILE]))
