"""GAN-BERT: a pretrained BERT, fine-tuned on real frauds, CTGAN's frauds and legitimate rows."""

import json
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from fraudray.errors import FraudrayError
from fraudray.features.examples import Layout
from fraudray.models.contract import Files, Fitting, json_file
from fraudray.models.neural import WEIGHTS_FILE, NetworkPredictor, NeuralFamily

if TYPE_CHECKING:
    from fraudray.models.networks.base import Network

_CONFIG_FILE = "config.json"


class GanBert(NeuralFamily):
    name = "gan-bert"
    summary = "A pretrained BERT that reads features, fine-tuned with synthetic frauds from CTGAN"
    extras = ("deep", "bert")

    sampler: str = "outliers+ctgan"
    r_syn: Annotated[float, Field(gt=0, le=10_000)] | Literal["balance"] = 0.5
    epochs: int = Field(3, ge=1, le=10_000)
    batch_size: int = Field(256, ge=1)
    learning_rate: float = Field(0.001, gt=0, le=1)
    l2: float = Field(2e-4, ge=0)
    encoder: str = Field("ProsusAI/finbert", min_length=1)
    tokens: int = Field(8, ge=1, le=500)  # with as many as there are features, each has its own

    @property
    def starts_from(self) -> str:
        return self.encoder

    def fetch_pretrained(self) -> Files:
        from safetensors.torch import save

        from fraudray.models.networks.bert import fetch_encoder

        try:
            config, weights = fetch_encoder(self.encoder)
        except Exception as error:  # the hub, the file formats and each architecture all raise their own
            raise FraudrayError(
                f"Cannot load '{self.encoder}' as a BERT-like encoder: {str(error).strip().splitlines()[0]} "
                "Name a model that this machine can fetch from the Hugging Face hub, or a folder that holds one, "
                "with --set encoder=NAME."
            ) from None
        return {_CONFIG_FILE: json_file(config), WEIGHTS_FILE: save(weights)}

    def _shape(self, fitting: Fitting) -> dict[str, Any]:
        return {"config": json.loads(fitting.pretrained[_CONFIG_FILE]), "tokens": self.tokens}

    @classmethod
    def _build(cls, layout: Layout, shape: dict[str, Any]) -> "Network":
        from fraudray.models.networks.bert import BertNetwork

        return BertNetwork(layout, **shape)

    @classmethod
    def load(cls, files: Files) -> NetworkPredictor:
        return NetworkPredictor(lambda layout, shape: cls._build(layout, shape | {"to_score": True}), files)

    def _start_from(self, network: Any, pretrained: Files) -> None:
        from safetensors.torch import load

        network.encoder.load_state_dict(load(pretrained[WEIGHTS_FILE]))
