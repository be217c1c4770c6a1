"""CLST, and its LSTM branch as a model of its own."""

from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field, model_validator

from fraudray.features.examples import Layout
from fraudray.models.contract import Fitting
from fraudray.models.neural import NeuralFamily

if TYPE_CHECKING:
    from fraudray.models.networks.base import Network

# The paper's Table 3, with its SMOTE and L2. It gives neither the L2 weight nor the dense layers' width.
PAPER = {
    "learning_rate": 0.001,
    "cosine_decay": False,
    "batch_size": 32,
    "dense_layers": 3,
    "dropout": 0.2,
    "units": 128,
    "filters": 64,
    "kernel_size": 3,
    "epochs": 20,
    "patience": 20,
    "l2": 1e-4,
    "sampler": "smote",
    "r_syn": "balance",
    "r_maj": "all",
}


class _Recurrent(NeuralFamily):
    steps: int = Field(8, ge=0, le=100)  # the card's earlier transactions that the LSTM reads
    units: int = Field(48, ge=1, le=4096)
    dense_layers: int = Field(2, ge=0, le=32)
    dense_units: int = Field(128, ge=1, le=8192)
    dropout: float = Field(0.1, ge=0, lt=1)

    @property
    def steps_read(self) -> int:
        return self.steps

    def _shape(self, fitting: Fitting) -> dict[str, Any]:
        return self.model_dump(include={"units", "dense_layers", "dense_units", "dropout"}) | {"variant": "lstm"}

    @classmethod
    def _build(cls, layout: Layout, shape: dict[str, Any]) -> "Network":
        from fraudray.models.networks.clst import ClstNetwork

        return ClstNetwork(layout, **shape)


class Lstm(_Recurrent):
    name = "lstm"
    summary = "An LSTM over the card's last transactions, and then the row itself"

    dense_layers: int = Field(0, ge=0, le=32)


class Clst(_Recurrent):
    name = "clst"
    summary = "A CNN over the row's features beside an LSTM over the card's last transactions, then dense layers"

    preset: Literal["default", "paper"] = "default"
    variant: Literal["full", "mlp", "cnn", "lstm", "no-dense", "no-fusion"] = "full"
    filters: int = Field(8, ge=1, le=1024)
    kernel_size: int = Field(3, ge=1, le=64)

    @model_validator(mode="before")
    @classmethod
    def _with_preset(cls, given: dict[str, Any]) -> dict[str, Any]:
        return PAPER | given if given.get("preset") == "paper" else given

    @property
    def steps_read(self) -> int:
        return 0 if self.variant in ("mlp", "cnn") else self.steps

    def _shape(self, fitting: Fitting) -> dict[str, Any]:
        return super()._shape(fitting) | self.model_dump(include={"variant", "filters", "kernel_size"})
