"""A network that attends to the nearest rows and known frauds of each of a row's keys."""

import json
import math
from typing import TYPE_CHECKING, Any

from pydantic import Field

from fraudray.features.examples import Layout
from fraudray.models.contract import ADAPTED_FILE, Files, Fitting, json_file
from fraudray.models.neural import CURVE_FILE, NeuralFamily
from fraudray.models.refitting import Refitted

if TYPE_CHECKING:
    from fraudray.models.networks.base import Network

_ROWS_A_FIT, _FEWEST_EPOCHS = 3_000_000, 4  # over all epochs


class Attention(Refitted, NeuralFamily):
    name = "attention"
    summary = "Compares the row with the nearest rows and known frauds of its card and of each entity"
    fewest_legitimate_rows = 25_000  # with more, it learns its few frauds by heart

    neighbours: int = Field(8, ge=1, le=64)  # in each list
    units: int = Field(32, ge=4, le=1024, multiple_of=4)  # that describe a neighbour
    dense_units: int = Field(128, ge=1, le=8192)
    dropout: float = Field(0.15, ge=0, lt=1)
    feature_dropout: float = Field(0.35, ge=0, lt=1)
    learning_rate: float = Field(0.002, gt=0, le=1)

    @property
    def neighbours_read(self) -> int:
        return self.neighbours

    def _defaults_for(self, rows: int, frauds: int) -> dict[str, Any]:
        epoch = frauds + self.legitimate_wanted(frauds, rows - frauds)
        epochs = min(self.epochs, max(_ROWS_A_FIT // epoch, _FEWEST_EPOCHS))
        return super()._defaults_for(rows, frauds) | {"epochs": epochs}

    def _tolerance(self, fitting: Fitting) -> float:
        """A few dozen held-out frauds favour an early epoch by chance. In the refit they must decide nothing."""
        return math.inf if fitting.is_refit else 1 / math.sqrt(max(fitting.validation.labels.sum(), 1))

    def _fit(self, fitting: Fitting, natural_odds: float) -> Files:
        from fraudray.models.networks.training import epochs_kept

        files = super()._fit(fitting, natural_odds)
        epochs = epochs_kept(json.loads(files[CURVE_FILE]), self._tolerance(fitting))
        return files | {ADAPTED_FILE: json_file({"epochs": epochs})}

    def _shape(self, fitting: Fitting) -> dict[str, Any]:
        return self.model_dump(include={"neighbours", "units", "dense_units", "dropout", "feature_dropout"})

    @classmethod
    def _build(cls, layout: Layout, shape: dict[str, Any]) -> "Network":
        from fraudray.models.networks.attention import AttentionNetwork

        return AttentionNetwork(layout, **shape)
