"""TabNet, under its library's parameter names."""

from typing import TYPE_CHECKING, Any

from pydantic import Field

from fraudray.features.examples import Layout
from fraudray.models.contract import Fitting
from fraudray.models.neural import NeuralFamily

if TYPE_CHECKING:
    from fraudray.models.networks.base import Network


class TabNet(NeuralFamily):
    name = "tabnet"
    summary = "A network that attends to a few features at each of its steps"
    extras = ("deep", "tabnet")

    learning_rate: float = Field(0.02, gt=0, le=1)
    n_d: int = Field(16, ge=1, le=1024)  # the width of a step's decision, and of its attention
    n_steps: int = Field(3, ge=1, le=20)
    gamma: float = Field(1.3, ge=1, le=3)
    lambda_sparse: float = Field(1e-4, ge=0)

    def _shape(self, fitting: Fitting) -> dict[str, Any]:
        return self.model_dump(include={"n_d", "n_steps", "gamma", "lambda_sparse"})

    @classmethod
    def _build(cls, layout: Layout, shape: dict[str, Any]) -> "Network":
        from fraudray.models.networks.tabnet import TabNetwork

        return TabNetwork(layout, **shape)
