"""What a model scores: each row's features and, if it reads them, its card's earlier transactions and neighbours."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fraudray.features.examples import Layout

Array = Any  # NumPy's, or inside a network torch's; always float32, with NaN for a missing value


@dataclass(frozen=True)
class Sequences:
    """A sequence of transactions for each row, newest first. Steps beyond a row's length are all NaN."""

    values: Array  # rows, steps, columns

    @property
    def lengths(self) -> Array:
        """How many transactions each row has."""
        return (self.values == self.values).any(-1).sum(-1)


@dataclass(frozen=True)
class Batch:
    """Some rows, as a model takes them."""

    features: Array  # rows, features
    earlier: Sequences
    neighbours: Array  # rows, lists, places, channels; as `NeighbourLists` describes them

    @classmethod
    def of(cls, matrix: Array, layout: Layout) -> Self:
        """A view of stored features, whose columns `layout` describes. Steps that it does not read are left out."""
        steps = matrix[:, layout.own : layout.named].reshape(len(matrix), layout.steps, len(layout.step_codes))
        neighbours = matrix[:, layout.named : layout.width].reshape(len(matrix), *layout.neighbours)
        return cls(matrix[:, : layout.own], Sequences(steps), neighbours)

    def __len__(self) -> int:
        return len(self.features)

    @property
    def width(self) -> int:
        """How many values a row has. Attributions have one column for each, in the stored order."""
        return sum(math.prod(part.shape[1:]) for part in (self.features, self.earlier.values, self.neighbours))

    def where(self, chosen: np.ndarray) -> "Batch":
        return Batch(self.features[chosen], Sequences(self.earlier.values[chosen]), self.neighbours[chosen])

    def with_feature(self, values: np.ndarray) -> "Batch":
        """With one more feature, such as another model's log-odds."""
        return replace(self, features=np.vstack([self.features.T, values], dtype=np.float32).T)

    def columns(self, layout: Layout) -> np.ndarray:
        """What a model with this layout reads, in the stored order, as one array of columns by rows."""
        steps = self.earlier.values[:, : layout.steps].transpose(1, 2, 0)
        neighbours = self.neighbours[:, : layout.neighbours[0]].reshape(len(self), layout.width - layout.named).T
        return np.concatenate([self.features.T, *steps, neighbours], dtype=np.float32)
