"""Scores a forest a block of rows at a time, without a branch that depends on the data.

Each feature becomes planes of one byte a row, so that every split is `plane & mask > above`:

- A numeric plane holds the rank of the value among up to 255 of the forest's own thresholds. There are two
  copies, with NaN at the bottom and at the top.
- A categorical plane holds the answers to seven splits, one a bit.

Leaves are numbered from the left, and a row's place in a tree is the first leaf that it can still reach.
Visiting splits parents first, the rows that are at a split and turn right skip the leaves on its left.
That is the same few vector instructions for every row. A tree with more leaves than a byte can number is
walked row by row instead, which at that size is no slower.
"""

from typing import NamedTuple

import numpy as np

from fraudray.models.forest import kernel
from fraudray.models.forest.kernel import LONGEST_PERMUTED, LOWEST, PLANES_A_WORD, STEP
from fraudray.models.forest.trees import LEAF, Forest

MOST_LEAVES, MOST_THRESHOLDS = 256, 255
_SPLITS_A_PLANE = 7  # the sign bit stays clear


class Tables(NamedTuple):
    """A forest as the arrays that the kernel reads."""

    search_feature: np.ndarray
    search_depth: np.ndarray
    search_trees: np.ndarray  # thresholds as a binary search tree: the children of n are 2n and 2n + 1
    lookup_spans: np.ndarray  # feature, codes, words, and where its lookups start
    lookups: np.ndarray  # four planes' bytes for each code, then for any other number, then for NaN
    steps: np.ndarray
    step_starts: np.ndarray
    needs_mask: np.ndarray
    leaf_values: np.ndarray
    large_roots: np.ndarray
    tests: np.ndarray
    right: np.ndarray
    value: np.ndarray


class ForestScorer:
    """A forest prepared for the compiled kernel."""

    def __init__(self, forest: Forest) -> None:
        self.forest = forest
        tests = np.zeros(len(forest.feature), STEP)
        search_trees = _numeric_planes(forest, tests)
        spans, lookups = _categorical_planes(forest, tests, first_plane=2 * len(search_trees[0]))
        self._plane_count = 2 * len(search_trees[0]) + PLANES_A_WORD * int(spans[:, 2].sum())
        walks = _walks(forest, tests)
        self._tables = Tables(*search_trees, spans, lookups, *walks, tests, forest.right.copy(), forest.value.copy())

    def margins(self, features: np.ndarray) -> np.ndarray:
        """Log-odds for float32 features, one row a transaction. Column-major input is read in place."""
        if features.ndim != 2 or features.shape[1] != self.forest.feature_count:
            raise ValueError(f"Expected {self.forest.feature_count} features, got shape {features.shape}.")
        by_feature = np.asarray(features, np.float32).T.view()
        by_feature.flags.writeable = False  # one compiled signature, whoever owns the memory
        return kernel.margins(by_feature, float(self.forest.bias), self._plane_count, self._tables)


def _numeric_planes(forest: Forest, tests: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    numeric = (forest.feature != LEAF) & ~forest.is_categorical
    search_trees: list[np.ndarray] = []
    features, depths = [], []
    for feature in np.unique(forest.feature[numeric]):
        nodes = np.flatnonzero(numeric & (forest.feature == feature))
        thresholds, ranks = np.unique(forest.threshold[nodes], return_inverse=True)
        tests["plane"][nodes] = 2 * (len(search_trees) + ranks // MOST_THRESHOLDS) + ~forest.missing_left[nodes]
        tests["mask"][nodes] = -1
        tests["above"][nodes] = ranks % MOST_THRESHOLDS + LOWEST
        for start in range(0, len(thresholds), MOST_THRESHOLDS):
            chunk = thresholds[start : start + MOST_THRESHOLDS]
            depth = len(chunk).bit_length()
            padded = np.append(chunk, np.full(2**depth - 1 - len(chunk), np.inf))
            levels = [padded[2**below - 1 :: 2 ** (below + 1)] for below in reversed(range(depth))]
            search_trees.append(np.resize(np.concatenate([[0], *levels]), MOST_THRESHOLDS + 1))
            features.append(feature)
            depths.append(depth)
    stacked = np.array(search_trees, np.float32).reshape(-1, MOST_THRESHOLDS + 1)
    return np.array(features, np.int64), np.array(depths, np.int64), stacked


def _categorical_planes(forest: Forest, tests: np.ndarray, first_plane: int) -> tuple[np.ndarray, np.ndarray]:
    spans, lookups = [], [np.zeros(0, np.uint32)]
    for feature in np.unique(forest.feature[forest.is_categorical]):
        nodes = np.flatnonzero(forest.is_categorical & (forest.feature == feature))
        codes = [forest.categories[forest.category_starts[n] : forest.category_starts[n + 1]] for n in nodes]
        code_count = int(np.concatenate(codes).max(initial=0)) + 1
        turns_right = np.zeros((len(nodes), code_count + 2), np.uint8)
        turns_right[np.repeat(np.arange(len(nodes)), list(map(len, codes))), np.concatenate(codes)] = 1
        turns_right[:, -1] = ~forest.missing_left[nodes]
        distinct, which = np.unique(turns_right, axis=0, return_inverse=True)
        plane, bit = np.divmod(np.arange(len(distinct)), _SPLITS_A_PLANE)
        word, byte = np.divmod(plane, PLANES_A_WORD)
        packed = np.zeros((word[-1] + 1, code_count + 2), np.uint32)
        np.bitwise_or.at(packed, word, distinct << (8 * byte + bit).astype(np.uint32)[:, None])
        tests["plane"][nodes] = first_plane + plane[which.ravel()]
        tests["mask"][nodes] = 1 << bit[which.ravel()]
        spans.append((feature, code_count, len(packed), sum(map(len, lookups))))
        lookups.append(packed.ravel())
        first_plane += PLANES_A_WORD * len(packed)
    return np.array(spans, np.int64).reshape(-1, 4), np.pad(np.concatenate(lookups), (0, LONGEST_PERMUTED))


def _walks(forest: Forest, tests: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The small trees' steps and leaves, and the large trees."""
    is_leaf = forest.feature == LEAF
    leaves_before = np.append(0, np.cumsum(is_leaf))
    is_small = np.diff(leaves_before[forest.roots]) <= MOST_LEAVES
    tree = np.repeat(np.arange(forest.tree_count), np.diff(forest.roots))
    first_leaf = leaves_before[:-1] - leaves_before[forest.roots][tree]
    slot = (np.cumsum(is_small) - 1)[tree]
    slots = int(is_small.sum())

    splits, leaves = ~is_leaf & is_small[tree], is_leaf & is_small[tree]
    steps = tests[splits]
    steps["here"] = first_leaf[splits]
    steps["there"] = first_leaf[forest.right[splits]]
    step_starts = np.append(0, np.cumsum(np.bincount(slot[splits], minlength=slots)))
    needs_mask = np.bincount(slot[splits & forest.is_categorical], minlength=slots) > 0
    leaf_values = np.pad(forest.value[leaves], (0, LONGEST_PERMUTED))
    return steps, step_starts, needs_mask, leaf_values, forest.roots[:-1][~is_small]
