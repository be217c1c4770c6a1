"""CLST: a convolution over the row's features beside an LSTM over the card's transactions."""

from itertools import pairwise
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from fraudray.features.examples import Layout
from fraudray.models.batch import Batch
from fraudray.models.networks.base import Encoding, LogOddsLayer, Network

Variant = Literal["full", "mlp", "cnn", "lstm", "no-dense", "no-fusion"]
_POOL = 2


class ConvolutionBranch(nn.Module):
    """The CNN: a convolution and max pooling over the row's encoded features."""

    def __init__(self, width: int, filters: int, kernel_size: int) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        # With one input channel a convolution is a linear layer over windows, which is faster.
        self.filters = nn.Linear(kernel_size, filters)
        self.width = -(-width // _POOL) * filters

    def forward(self, encoded: Tensor, _: Batch) -> Tensor:
        padded = nn.functional.pad(encoded, (0, self.kernel_size - 1 + -encoded.shape[1] % _POOL))
        windows = padded.unfold(1, self.kernel_size, 1)
        even, odd = (self.filters(windows[:, start::_POOL]) for start in range(_POOL))
        return torch.maximum(even, odd).relu().flatten(1)


def _oldest_first(batch: Batch) -> Tensor:
    return batch.earlier.values.flip(1)


class SequenceBranch(nn.Module):
    """The LSTM. It reads the card's earlier transactions, oldest first, and then the row's own features."""

    def __init__(self, width: int, layout: Layout, units: int) -> None:
        super().__init__()
        self.layout, self.width = layout, units
        self.own = nn.Linear(width, units)
        if layout.steps:
            self.encoding = Encoding(layout.step_codes, select=_oldest_first)
            self.earlier = nn.Linear(self.encoding.width, units)
        self.lstm = nn.LSTM(units, units, batch_first=True)

    def adapt(self, rows: np.ndarray) -> None:
        if self.layout.steps:
            self.encoding.adapt(Batch.of(rows, self.layout).earlier.values.reshape(-1, len(self.layout.step_codes)))

    def forward(self, encoded: Tensor, batch: Batch) -> Tensor:
        steps = self.own(encoded)[:, None]
        if self.layout.steps:
            steps = torch.cat([self.earlier(self.encoding(batch)), steps], dim=1)
        _, (hidden, _) = self.lstm(steps.relu())
        return hidden[0]


class ClstNetwork(Network):
    """The branches of a `variant`, followed by dense layers."""

    def __init__(
        self,
        layout: Layout,
        variant: Variant = "full",
        filters: int = 8,
        kernel_size: int = 3,
        units: int = 48,
        dense_layers: int = 2,
        dense_units: int = 128,
        dropout: float = 0.1,
    ) -> None:
        super().__init__(layout)
        self.encoding = Encoding(layout.codes)
        width = self.encoding.width
        branches: list[ConvolutionBranch | SequenceBranch] = []
        if variant not in ("mlp", "lstm"):
            branches.append(ConvolutionBranch(width, filters, kernel_size))
        if variant not in ("mlp", "cnn"):
            branches.append(SequenceBranch(width, layout, units))
        self.branches = nn.ModuleList(branches)
        widths = [branch.width for branch in branches] or [width]  # `mlp` has no branch
        hidden = [] if variant == "no-dense" else [dense_units] * dense_layers
        inputs = widths if variant == "no-fusion" else [sum(widths)]
        self.heads = nn.ModuleList(_dense([first, *hidden], dropout) for first in inputs)

    def adapt(self, rows: np.ndarray) -> None:
        self.encoding.adapt(rows)
        for branch in self.branches:
            if isinstance(branch, SequenceBranch):
                branch.adapt(rows)

    def forward(self, batch: Batch) -> Tensor:
        encoded = self.encoding(batch)
        outputs = [branch(encoded, batch) for branch in self.branches] or [encoded]
        if len(self.heads) == 1:
            return self.heads[0](torch.cat(outputs, dim=1))
        return torch.stack([head(part) for head, part in zip(self.heads, outputs, strict=True)]).mean(0)


def _dense(widths: list[int], dropout: float) -> nn.Sequential:
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU(), nn.Dropout(dropout))]
    return nn.Sequential(*layers, LogOddsLayer(widths[-1]))
