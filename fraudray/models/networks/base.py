"""What every network is made of: the encoding of raw features, and the last layer."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from fraudray.features.examples import Layout
from fraudray.models.batch import Batch
from fraudray.models.scaling import Scaling

_FARTHEST = 10.0  # deviations
SMALLEST_WEIGHT = 1e-12  # smaller ones change no score, and decay into subnormals, which slow Intel CPUs ninefold


def zero_below(values: Tensor, smallest: float) -> None:
    values.detach().masked_fill_(values.abs() < smallest, 0)


def _own_features(batch: Batch) -> Tensor:
    return batch.features


class Gated(nn.Module):
    """A module through which some of a batch's values enter a network, and which can fade them in."""

    gates: Batch | None = None  # for attribution: a factor for each value of the batch


def scaled(raw: Tensor, scaling: Tensor) -> Tensor:
    """Numbers as `Scaling` scales them, with the mean where one is missing."""
    pivot, unit, mean, deviation = scaling
    size = ((raw - pivot) / unit).clamp(-1e15, 1e15)
    # asinh, written out because torch's own is not vectorised on CPUs.
    squeezed = (size.abs() + (size * size + 1).sqrt()).log().copysign(size)
    return ((squeezed - mean) / deviation).clamp(-_FARTHEST, _FARTHEST).nan_to_num()


class Encoding(Gated):
    """A network's first layer: it scales numbers, flags the missing ones, and looks up a vector for each category."""

    numeric: Tensor
    categorical: Tensor
    counts: Tensor
    offsets: Tensor
    scaling: Tensor
    was_missing: Tensor

    def __init__(
        self, codes: Sequence[int], vector_size: int = 8, select: Callable[[Batch], Tensor] = _own_features
    ) -> None:
        """`select` picks the part of a batch to encode, whose last dimension has a column for each of `codes`."""
        super().__init__()
        self.select = select
        all_counts = torch.tensor(codes, dtype=torch.int64)
        counts = all_counts[all_counts > 0]
        self.register_buffer("numeric", torch.nonzero(all_counts == 0)[:, 0], persistent=False)
        self.register_buffer("categorical", torch.nonzero(all_counts)[:, 0], persistent=False)
        self.register_buffer("counts", counts, persistent=False)
        self.register_buffer("offsets", (counts + 1).cumsum(0) - counts - 1, persistent=False)
        self.register_buffer("scaling", torch.ones(4, len(self.numeric)))
        self.register_buffer("was_missing", torch.zeros(len(self.numeric)))
        # From zero, so that a code that training never met adds nothing.
        self.vectors = nn.Parameter(torch.zeros(int((counts + 1).sum()), vector_size))
        self.width = 2 * len(self.numeric) + vector_size * len(counts)

    def adapt(self, rows: np.ndarray) -> None:
        """Fit the scaling to training rows."""
        numbers = rows[:, self.numeric.numpy()]
        self.scaling.copy_(torch.from_numpy(np.stack(Scaling.fit(numbers))))
        self.was_missing.copy_(torch.from_numpy(np.isnan(numbers).any(axis=0)))

    def numbers(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Scaled values, with the mean where one is missing, and flags for those."""
        raw = self.select(batch).index_select(-1, self.numeric)
        values, missing = scaled(raw, self.scaling), raw.isnan() * self.was_missing
        if self.gates is None:
            return values, missing
        gates = self.select(self.gates).index_select(-1, self.numeric)
        return values * gates, missing * gates

    def categories(self, batch: Batch) -> Tensor:
        """The vector of each category in each row."""
        codes = self.select(batch).index_select(-1, self.categorical)
        places = torch.where(codes.isnan(), self.counts, codes.long()) + self.offsets
        vectors = nn.functional.embedding(places, self.vectors)
        if self.gates is None:
            return vectors
        return vectors * self.select(self.gates).index_select(-1, self.categorical)[..., None]

    def forward(self, batch: Batch) -> Tensor:
        return torch.cat([*self.numbers(batch), self.categories(batch).flatten(-2)], dim=-1)


class LogOddsLayer(nn.Linear):
    """A network's last layer, which gives log-odds. It keeps full precision, since half would tie many scores."""

    def __init__(self, width: int) -> None:
        super().__init__(width, 1)

    def forward(self, hidden: Tensor) -> Tensor:
        with torch.autocast(hidden.device.type, enabled=False):
            return super().forward(hidden.float())[:, 0]


class Network(nn.Module):
    """The base of all networks, which turn a batch of raw features into log-odds of fraud."""

    gpu_batch = 32_768
    cpu_batch = 1024  # small enough to stay in the cache
    half_precision = False  # on GPUs
    can_be_captured = True  # as a CUDA graph, whose work must not involve the host
    encoding: Encoding
    prior_shift: Tensor
    penalty: Tensor | float = 0.0

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout = layout
        # Training sees more fraud than there is. Added to the output, this undoes that.
        self.register_buffer("prior_shift", torch.zeros(()))

    def adapt(self, rows: np.ndarray) -> None:
        """Fit the encoding to training rows."""
        self.encoding.adapt(rows)

    def take_penalty(self) -> Tensor | float:
        """What the last forward pass adds to the training loss. The network lets go of it, so that it can be copied."""
        penalty, self.penalty = self.penalty, 0.0
        return penalty

    def zero_tiny_weights(self) -> None:
        for weights in self.parameters():
            zero_below(weights, SMALLEST_WEIGHT)

    def parameter_groups(self, learning_rate: float) -> list[dict]:
        """The optimiser's groups of parameters, each with its learning rate."""
        return [{"params": list(self.parameters()), "lr": learning_rate}]
