"""A forest in a form that no training library owns, which is also how it is saved."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

LEAF = -1


@dataclass(frozen=True)
class Node:
    """A leaf, or a split. `left` and `right` are positions in the tree's list, whose root is first."""

    value: float  # a leaf's share of the margin; at a split, the mean of the leaves below it
    cover: float  # the training weight (sum of Hessians) that came through
    feature: int = LEAF
    left: int = 0
    right: int = 0
    missing_left: bool = False
    threshold: float = 0.0  # a float32; values up to and including it go left
    categories: Sequence[int] | None = None  # at a categorical split, the codes that go right


class Forest(NamedTuple):
    """Trees whose leaves add up to log-odds. Nodes lie in pre-order, so a left child follows its parent.

    It is a named tuple so that compiled code can take it.
    """

    feature_count: int
    bias: float
    roots: np.ndarray  # one more than there are trees, to mark the end
    feature: np.ndarray
    right: np.ndarray
    missing_left: np.ndarray
    threshold: np.ndarray
    is_categorical: np.ndarray
    category_starts: np.ndarray  # node n owns categories[category_starts[n] : category_starts[n + 1]]
    categories: np.ndarray
    value: np.ndarray
    cover: np.ndarray

    @classmethod
    def of(cls, trees: Sequence[Sequence[Node]], feature_count: int, bias: float = 0.0) -> "Forest":
        """A forest from a list of nodes for each tree."""
        nodes: list[Node] = []
        right: list[int] = []
        roots = [0]
        for tree in trees:
            waiting = [(0, LEAF)]
            while waiting:
                position, right_child_of = waiting.pop()
                if right_child_of != LEAF:
                    right[right_child_of] = len(nodes)
                node = tree[position]
                if node.feature != LEAF:
                    waiting += [(node.right, len(nodes)), (node.left, LEAF)]
                nodes.append(node)
                right.append(LEAF)
            roots.append(len(nodes))
        return cls(
            feature_count,
            bias,
            roots=np.array(roots, np.int64),
            feature=np.array([node.feature for node in nodes], np.int32),
            right=np.array(right, np.int64),
            missing_left=np.array([node.missing_left for node in nodes], bool),
            threshold=np.array([node.threshold for node in nodes], np.float32),
            is_categorical=np.array([node.categories is not None for node in nodes], bool),
            category_starts=np.cumsum([0, *(len(node.categories or ()) for node in nodes)]),
            categories=np.array([code for node in nodes for code in node.categories or ()], np.int32),
            value=np.array([node.value for node in nodes], np.float64),
            cover=np.array([node.cover for node in nodes], np.float64),
        )

    @property
    def tree_count(self) -> int:
        return len(self.roots) - 1

    def to_bytes(self) -> bytes:
        buffer = io.BytesIO()
        np.savez_compressed(buffer, **self._asdict())
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Forest":
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
            return cls(**{name: array if array.ndim else array.item() for name, array in arrays.items()})
