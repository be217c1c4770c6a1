"""A network that compares a row with each of its neighbours, and attends to those that matter."""

import math
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from fraudray.features.examples import Layout
from fraudray.models.batch import Batch
from fraudray.models.networks.base import Encoding, Gated, LogOddsLayer, Network, scaled
from fraudray.models.scaling import Scaling

_PIECES, _VECTOR_SIZE, _HEADS = 8, 4, 4
_TIME_PIECES = 16  # each a factor of e, from two seconds to nine months
_NUMBER_WEIGHT = 0.4  # beside a pair's flags
_IGNORED = -30.0
_ROWS_TO_ADAPT = 50_000


class PiecewiseEncoding(Encoding):
    """An encoding that gives each number a vector too, which is linear between the number's quantiles."""

    starts: Tensor
    slopes: Tensor
    centres: Tensor

    def __init__(self, codes: tuple[int, ...], dropout: float) -> None:
        super().__init__(codes, _VECTOR_SIZE)
        numbers, self.dropout, self.width = len(self.numeric), dropout, len(codes) * _VECTOR_SIZE
        self.register_buffer("starts", torch.zeros(numbers, 1, _PIECES))
        self.register_buffer("slopes", torch.zeros(numbers, 1, _PIECES))
        self.register_buffer("centres", torch.zeros(numbers, 1, _PIECES + 3))
        self.directions = nn.Parameter(0.1 * torch.randn(numbers, _PIECES + 3, _VECTOR_SIZE))

    def adapt(self, rows: np.ndarray) -> None:
        super().adapt(rows)
        sample = torch.tensor(rows[:: -(-len(rows) // _ROWS_TO_ADAPT), self.numeric.numpy()])
        for number, column in enumerate(scaled(sample, self.scaling).T):
            known = column[~sample[:, number].isnan()].numpy()
            edges = torch.tensor(np.quantile(known if len(known) else [0], np.linspace(0, 1, _PIECES + 1)))
            self.starts[number], self.slopes[number] = edges[:-1], torch.where(edges.diff() > 1e-3, 1 / edges.diff(), 0)
        # A typical row then gets zeros, from which attributions start.
        self.centres.copy_(
            torch.stack([self._bases(part).sum(1, True) for part in sample.split(1024)]).sum(0) / len(sample)
        )

    def _bases(self, raw: Tensor) -> Tensor:
        """Numbers by rows by bases. Beside the pieces they keep the tails, which lie beyond the last quantile."""
        values, missing = (
            part.T.contiguous()[..., None] for part in (scaled(raw, self.scaling), raw.isnan() * self.was_missing)
        )
        pieces = (((values - self.starts) * self.slopes).clamp_(0, 1) - 0.5) * (1 - missing)
        return torch.cat([pieces, values, missing, (values - 1).relu()], dim=2)

    def forward(self, batch: Batch) -> Tensor:
        bases = self._bases(batch.features.index_select(-1, self.numeric)).sub_(self.centres)
        vectors = torch.bmm(bases, self.directions).transpose(0, 1)
        kept = nn.functional.dropout(torch.ones_like(vectors[..., 0]), self.dropout, self.training)
        kept = kept if self.gates is None else kept * self.gates.features.index_select(-1, self.numeric)
        return torch.cat([vectors * kept[..., None], self.categories(batch)], dim=1).flatten(1)


class ListAttention(Gated):
    """A summary of each list of neighbours. Every list has its own weights, and all run as one batched product."""

    scaling: Tensor
    own: Tensor
    is_compared: Tensor
    octaves: Tensor

    def __init__(self, layout: Layout, neighbours: int, units: int) -> None:
        super().__init__()
        lists, _, channels = layout.neighbours
        self.layout, self.neighbours, self.flags = layout, neighbours, channels - 1 - len(layout.compared)
        self.register_buffer("scaling", torch.ones(4, len(layout.compared)))
        own = torch.tensor(layout.compared, dtype=torch.int64)
        self.register_buffer("own", own.clamp(min=0), persistent=False)
        self.register_buffer("is_compared", (own >= 0).float(), persistent=False)
        self.register_buffer("octaves", torch.arange(1.0, _TIME_PIECES + 1), persistent=False)
        sizes = list(pairwise([_TIME_PIECES + self.flags + 3 * len(own), units, _HEADS + units]))
        self.weights = nn.ParameterList(torch.randn(lists, *size) / math.sqrt(3 * size[0]) for size in sizes)
        self.biases = nn.ParameterList(torch.zeros(lists, 1, outputs) for _, outputs in sizes)
        self.width = lists * (2 * units + _HEADS)

    def adapt(self, rows: np.ndarray) -> None:
        nearest = Batch.of(rows[:: -(-len(rows) // _ROWS_TO_ADAPT)], self.layout).neighbours[:, :, 0]
        self.scaling.copy_(torch.from_numpy(np.stack(Scaling.fit(np.concatenate(nearest)[:, 1 + self.flags :]))))

    def forward(self, batch: Batch) -> Tensor:
        neighbours = self._read(batch)
        pairs = self._pairs(batch.features, neighbours)
        hidden = torch.baddbmm(self.biases[0], pairs.flatten(1, 2), self.weights[0]).relu_()
        outputs = torch.baddbmm(self.biases[1], hidden, self.weights[1]).unflatten(1, pairs.shape[1:3])
        is_empty = neighbours[..., :1].isnan()
        # With one more place, so that a head can attend to nothing.
        logits = nn.functional.pad(outputs[..., :_HEADS].masked_fill(is_empty, _IGNORED), (0, 0, 0, 0, 0, 1))
        present = (~is_empty).float() if self.gates is None else ~is_empty * self._read(self.gates)[..., :1]
        shares, values = logits.softmax(1)[:, :-1] * present, outputs[..., _HEADS:]
        attended = (shares[..., None] * values.unflatten(3, (_HEADS, -1))).sum(1).flatten(2)
        strongest = (values * present).max(1).values.relu()
        return torch.cat([attended, strongest, shares.sum(1)], dim=2).transpose(0, 1).flatten(1)

    def _read(self, batch: Batch) -> Tensor:
        """Lists by places by rows by channels."""
        return batch.neighbours[:, :, : self.neighbours].permute(1, 2, 0, 3).contiguous()

    def _pairs(self, features: Tensor, neighbours: Tensor) -> Tensor:
        """How far each neighbour is in time, what it shares with the row, its numbers, and how they differ."""
        known = neighbours[..., : 1 + self.flags].nan_to_num()
        theirs, ours = neighbours[..., 1 + self.flags :].contiguous(), features.index_select(-1, self.own)
        their_size, our_size = (_NUMBER_WEIGHT * scaled(raw, self.scaling) for raw in (theirs, ours))
        agreement = (theirs == ours).float() - (theirs.isnan() != ours.isnan()).float()
        time = (known[..., :1].log1p() - self.octaves).clamp_(0, 1)
        compared = ((our_size - their_size) * self.is_compared, agreement * self.is_compared)
        return torch.cat([time, known[..., 1:], their_size, *compared], dim=3)


class AttentionNetwork(Network):
    """Dense layers over the row's features and the summaries of its lists."""

    gpu_batch = 8192
    cpu_batch = 256

    def __init__(
        self, layout: Layout, neighbours: int, units: int, dense_units: int, dropout: float, feature_dropout: float
    ) -> None:
        super().__init__(layout)
        self.encoding = PiecewiseEncoding(layout.codes, feature_dropout)
        self.lists = ListAttention(layout, neighbours, units) if layout.has_neighbours else None
        widths = [self.encoding.width + (self.lists.width if self.lists else 0), dense_units, dense_units]
        layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU(), nn.Dropout(dropout))]
        self.head = nn.Sequential(*layers, output := LogOddsLayer(dense_units))
        nn.init.constant_(output.bias, -3)  # about an epoch's odds of fraud

    def adapt(self, rows: np.ndarray) -> None:
        self.encoding.adapt(rows)
        if self.lists:
            self.lists.adapt(rows)

    def forward(self, batch: Batch) -> Tensor:
        encoded = self.encoding(batch)
        return self.head(torch.cat([encoded, self.lists(batch)], dim=1) if self.lists else encoded)
