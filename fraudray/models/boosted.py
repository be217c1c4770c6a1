"""What the boosted-tree families share: their schedule, and the compiled scorer."""

from typing import Any

import numpy as np
from pydantic import Field

from fraudray.models.contract import Files, Predictor
from fraudray.models.forest.paths import contributions
from fraudray.models.forest.scorer import ForestScorer
from fraudray.models.forest.trees import Forest
from fraudray.models.refitting import Refitted
from fraudray.models.sampling.options import SamplingOptions

FOREST_FILE = "forest.npz"
# From here on, longer steps cost no measurable accuracy (docs/design/training.md).
_MANY_ROWS = 500_000


class ForestPredictor(Predictor):
    def __init__(self, forest: Forest) -> None:
        self.scorer = ForestScorer(forest)

    def margins(self, features: np.ndarray, device: str = "cpu") -> np.ndarray:
        return self.scorer.margins(features)

    def contributions(self, features: np.ndarray, device: str = "cpu") -> np.ndarray:
        return contributions(self.scorer.forest, features)


class BoostedTrees(Refitted):
    is_exact = True

    trees: int = Field(2000, ge=1, le=100_000)
    patience: int = Field(50, ge=1)
    learning_rate: float = Field(0.05, gt=0, le=1)
    # Unbounded, one leaf of rare frauds has almost no Hessian and takes a step that the model never undoes.
    max_delta_step: float = Field(2.0, ge=0)

    def _defaults_for(self, rows: int, frauds: int) -> dict[str, Any]:
        return {"learning_rate": 0.1} if rows >= _MANY_ROWS else {}

    def _library_parameters(self, *but: str) -> dict[str, Any]:
        return self.model_dump(exclude={"trees", "patience", "refit", *SamplingOptions.model_fields, *but})

    @classmethod
    def load(cls, files: Files) -> ForestPredictor:
        return ForestPredictor(Forest.from_bytes(files[FOREST_FILE]))
