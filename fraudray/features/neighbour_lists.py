"""The lists of neighbours that a model reads: for each key of a row, its nearest rows of each kind.

They are the last columns of the model's matrix, by key, kind and place, with the nearest first. A neighbour has the
seconds between it and the row, a flag for each key and category that both have, and its numbers. No neighbour is NaN.
"""

from collections.abc import Collection, Sequence
from itertools import product
from typing import Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, ConfigDict

from fraudray.config.specs import Spec
from fraudray.data.reading.rows import TRACKED
from fraudray.features.feature import Key
from fraudray.features.inputs import categorical_roles
from fraudray.features.sources.row import row_features
from fraudray.features.values import Value, own

Kind = Literal["earlier", "frauds", "later"]
MOST_CARRIED = 24  # categories and numbers


class NeighbourLists(BaseModel):
    """Which lists a model reads, as its manifest stores them."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    length: int
    keys: tuple[str, ...]
    kinds: tuple[Kind, ...]
    categories: tuple[str, ...]  # roles
    numbers: tuple[str, ...]  # names in `carried_numbers`

    @classmethod
    def allowed_by(cls, spec: Spec, length: int) -> Self | None:
        """Every list, with every column that a neighbour can carry. None if there can be no neighbour."""
        keys = tuple(key.name for key in Key.all_of(spec))
        allowed: dict[Kind, object] = {"earlier": True, "frauds": spec.uses_labels, "later": spec.hindsight}
        kinds = tuple(kind for kind in allowed if allowed[kind])
        categories, numbers = tuple(categorical_roles(spec)), tuple(carried_numbers(spec))
        lists = cls(length=length, keys=keys, kinds=kinds, categories=categories, numbers=numbers)
        return lists if length and keys else None

    def carrying(self, columns: Collection[str]) -> Self:
        """The same lists with only these categories and numbers."""
        kept = {part: tuple(n for n in getattr(self, part) if n in columns) for part in ("categories", "numbers")}
        return self.model_copy(update=kept)

    def without(self, keys: Collection[str]) -> Self | None:
        """The lists of the other keys, if there are any."""
        kept = tuple(key for key in self.keys if key not in keys)
        return self.model_copy(update={"keys": kept}) if kept else None

    @property
    def lists(self) -> list[tuple[str, Kind]]:
        return list(product(self.keys, self.kinds))

    @property
    def channels(self) -> list[str]:
        """The names of a neighbour's values. They differ even if an entity is called `category`."""
        flags = [*(f"same.{key}" for key in self.keys), *(f"same_value.{role}" for role in self.categories)]
        return ["seconds", *flags, *self.numbers]

    @property
    def shape(self) -> tuple[int, int, int]:
        """Lists, places and channels."""
        return len(self.lists), self.length, len(self.channels)

    @property
    def most_columns(self) -> int:
        """How many columns the lists take, once a neighbour carries no more than it may."""
        return len(self.lists) * self.length * min(len(self.channels), 1 + len(self.keys) + MOST_CARRIED)

    @property
    def columns(self) -> list[str]:
        """A name for each of the matrix's columns."""
        cells = product(self.lists, range(1, self.length + 1), self.channels)
        return [f"{list_name(*named)}.{place}.{channel}" for named, place, channel in cells]


def list_name(key: str, kind: Kind) -> str:
    return f"neighbours.{key}.{kind}"


def carried_numbers(spec: Spec) -> dict[str, Value]:
    """The numbers that a neighbour can carry: the row's own features, and the `tracked` columns."""
    numbers = {feature.name: feature.value for feature in row_features(spec) if not feature.vocabulary}
    return numbers | {TRACKED + name: own(TRACKED + name) for name in spec.tracked if name not in spec.numeric}


def with_neighbours(features: Sequence[np.ndarray], neighbours: pa.Array, width: int) -> np.ndarray:
    """A matrix of `width` columns: some features, and then each row's list of values, if it has one."""
    columns = np.full((width, len(neighbours)), np.nan, np.float32)
    np.stack(features, out=columns[: len(features)])
    values = neighbours.flatten().to_numpy().reshape(-1, width - len(features))
    columns[len(features) :, neighbours.is_valid().to_numpy(False) if neighbours.null_count else slice(None)] = values.T
    return columns.T
