"""BERT's forward pass under `transformers`' names for its weights, for scoring.

Importing `transformers` costs each worker longer than a cascade's whole share of BERT.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


def is_plain_bert(config: dict[str, Any]) -> bool:
    """Whether `PlainBert` can stand in for an encoder with this configuration."""
    positions = config.get("position_embedding_type", "absolute")
    kind = config["model_type"], config.get("hidden_act"), positions, config.get("is_decoder", False)
    return kind == ("bert", "gelu", "absolute", False)


class _Residual(nn.Module):
    def __init__(self, width: int, config: dict[str, Any]) -> None:
        super().__init__()
        self.dense = nn.Linear(width, config["hidden_size"])
        self.LayerNorm = nn.LayerNorm(config["hidden_size"], config["layer_norm_eps"])

    def forward(self, hidden: Tensor, before: Tensor) -> Tensor:
        return self.LayerNorm(self.dense(hidden) + before)


class _Layer(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        size, wide, self.heads = config["hidden_size"], config["intermediate_size"], config["num_attention_heads"]
        views = nn.ModuleDict({name: nn.Linear(size, size) for name in ("query", "key", "value")})
        self.attention = nn.ModuleDict({"self": views, "output": _Residual(size, config)})
        self.intermediate = nn.ModuleDict({"dense": nn.Linear(size, wide)})
        self.output = _Residual(wide, config)

    def forward(self, hidden: Tensor) -> Tensor:
        query, key, value = (
            view(hidden).unflatten(2, (self.heads, -1)).transpose(1, 2) for view in self.attention["self"].children()
        )
        attended = functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        hidden = self.attention["output"](attended, hidden)
        return self.output(functional.gelu(self.intermediate["dense"](hidden)), hidden)


class PlainBert(nn.Module):
    """BERT's embeddings and encoder layers, in torch alone."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        size = config["hidden_size"]
        rows = {"word": 1, "position": config["max_position_embeddings"], "token_type": config["type_vocab_size"]}
        tables = {f"{name}_embeddings": nn.Embedding.from_pretrained(torch.zeros(n, size)) for name, n in rows.items()}
        self.embeddings = nn.ModuleDict({**tables, "LayerNorm": nn.LayerNorm(size, config["layer_norm_eps"])})
        layers = nn.Sequential(*(_Layer(config) for _ in range(config["num_hidden_layers"])))
        self.encoder = nn.ModuleDict({"layer": layers})

    def get_input_embeddings(self) -> nn.Module:
        return self.embeddings["word_embeddings"]

    def forward(self, inputs_embeds: Tensor) -> tuple[Tensor]:
        kinds, places = (self.get_parameter(f"embeddings.{n}_embeddings.weight") for n in ("token_type", "position"))
        hidden = self.embeddings["LayerNorm"](inputs_embeds + kinds[0] + places[: inputs_embeds.shape[1]])
        return (self.encoder["layer"](hidden),)
