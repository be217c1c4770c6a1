"""A team's own LightGBM or XGBoost model: its trees, and how fraudray's features become the values that they read."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict, TypeAdapter

from fraudray.models.contract import Family, Files, Fitted, Model, Predictor, Trainer
from fraudray.models.forest.importing import ZERO
from fraudray.models.forest.paths import contributions
from fraudray.models.forest.scorer import ForestScorer
from fraudray.models.forest.trees import Forest

_FOREST_FILE, _INPUTS_FILE = "forest.npz", "inputs.json"


class TreeInput(BaseModel):
    """One column that the trees read. NaN always stays NaN."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    feature: int  # its place among the model's features
    missing: float | None = None  # this value counts as missing too
    truncated: bool = False  # whether 2.5 counts as 2, as in the libraries' integer categories
    recoded: Sequence[tuple[float, float | None]] | None = None  # rising values, each with what the trees read for it
    other: float | None = None  # what they read for a value that `recoded` lacks

    def of(self, features: np.ndarray) -> np.ndarray:
        """The column for these rows."""
        values = features[:, self.feature]
        if self.missing is not None:
            is_missing = np.abs(values) <= ZERO if self.missing == 0 else values == np.float32(self.missing)
            values = np.where(is_missing, np.float32(np.nan), values)
        if self.recoded is None:
            return values
        values = np.trunc(values) if self.truncated else values
        known, codes = np.array([*self.recoded, (np.inf, self.other)], np.float32).T
        places = np.searchsorted(known[:-1], values)
        return np.where(np.isnan(values), values, codes[np.where(known[places] == values, places, -1)])


_INPUTS = TypeAdapter(list[TreeInput])


class ImportedPredictor(Predictor):
    def __init__(self, forest: Forest, inputs: Sequence[TreeInput]) -> None:
        self.scorer, self.inputs = ForestScorer(forest), inputs

    def _matrix(self, features: np.ndarray) -> np.ndarray:
        return np.stack([column.of(features) for column in self.inputs]).T

    def margins(self, features: np.ndarray, device: str = "cpu") -> np.ndarray:
        return self.scorer.margins(self._matrix(features))

    def contributions(self, features: np.ndarray, device: str = "cpu") -> np.ndarray:
        parts = np.zeros(features.shape)
        for column, part in zip(self.inputs, contributions(self.scorer.forest, self._matrix(features)).T, strict=True):
            parts[:, column.feature] += part
        return parts


def imported_files(forest: Forest, inputs: Sequence[TreeInput]) -> Files:
    """The files that `Imported.load` reads."""
    return {_FOREST_FILE: forest.to_bytes(), _INPUTS_FILE: _INPUTS.dump_json(list(inputs), exclude_defaults=True)}


class Imported(Model):
    """The member that `import-model` makes. It is loaded, and never trained."""

    name = "imported"
    summary = "A team's own LightGBM or XGBoost model"
    is_exact = True

    @property
    def families(self) -> list[Family]:
        return []

    def sized_for(self, rows: int, frauds: int) -> Self:
        return self

    def train(self, trainer: Trainer) -> Fitted:
        raise TypeError("An imported model is trained by its own library.")

    @classmethod
    def load(cls, files: Files) -> Predictor:
        return ImportedPredictor(Forest.from_bytes(files[_FOREST_FILE]), _INPUTS.validate_json(files[_INPUTS_FILE]))
