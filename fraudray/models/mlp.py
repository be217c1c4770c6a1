"""A plain feed-forward network."""

from typing import TYPE_CHECKING, Any

from pydantic import Field

from fraudray.features.examples import Layout
from fraudray.models.contract import Fitting
from fraudray.models.neural import NeuralFamily

if TYPE_CHECKING:
    from fraudray.models.networks.base import Network


class Mlp(NeuralFamily):
    name = "mlp"
    summary = "Dense layers over the row's features"

    dense_layers: int = Field(2, ge=1, le=32)
    dense_units: int = Field(128, ge=1, le=8192)
    dropout: float = Field(0.1, ge=0, lt=1)

    def _shape(self, fitting: Fitting) -> dict[str, Any]:
        return self.model_dump(include={"dense_layers", "dense_units", "dropout"})

    @classmethod
    def _build(cls, layout: Layout, shape: dict[str, Any]) -> "Network":
        from fraudray.models.networks.clst import ClstNetwork

        return ClstNetwork(layout, "mlp", **shape)
