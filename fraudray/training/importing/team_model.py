"""What a LightGBM or XGBoost file holds, in one form for both."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from fraudray.errors import FraudrayError
from fraudray.models.forest.trees import LEAF, Node


class UnreproducibleError(FraudrayError):
    """Why a model cannot be imported. The verb puts the file's name in front."""


@dataclass(frozen=True)
class TeamFeature:
    """One column of the table that the model was trained on."""

    name: str | None  # None if it was trained on a bare array
    categories: Sequence[Any] | None = None  # those of a pandas categorical; the trees read their places
    lost_categories: str = ""  # if it had some that the file does not give, why
    float64_thresholds: Sequence[float] = ()  # where the library compares values that float32 cannot hold
    span: tuple[float, float] | None = None  # the lowest and highest value in training, if the file says
    is_categorical: bool = False  # whether LightGBM split it by sets of values


@dataclass(frozen=True)
class TeamModel:
    """Trees whose leaves and `bias` add up to log-odds. A node's feature is a place in `features`.

    Thresholds are the library's own, which may not be float32 yet.
    """

    library: str
    features: Sequence[TeamFeature]
    trees: Sequence[Sequence[Node]]
    bias: float = 0.0
    # By tree and node, the splits at which this value counts as missing.
    missing: Mapping[tuple[int, int], float] = field(default_factory=dict)
    # LightGBM's lists of pandas categories. They are in the order of their columns, which the file does not name.
    unplaced_categories: Sequence[Sequence[Any]] = ()
    warnings: Sequence[str] = ()

    def splits(self) -> dict[int, list[Node]]:
        """The splits on each feature that the trees read."""
        by_feature: dict[int, list[Node]] = {}
        for node in (node for tree in self.trees for node in tree if node.feature != LEAF):
            by_feature.setdefault(node.feature, []).append(node)
        return dict(sorted(by_feature.items()))


def scaled(tree: Sequence[Node], weight: float) -> list[Node]:
    """The tree with its values multiplied."""
    return [replace(node, value=node.value * weight) for node in tree]


def first_rounds(count: int, asked: int | None) -> int:
    """How many of a file's `count` boosting rounds to keep."""
    if asked is not None and not 1 <= asked <= count:
        raise UnreproducibleError(f"it has {count:,} round(s), so --rounds must be from 1 to that")
    return asked or count
