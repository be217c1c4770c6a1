"""The compiled loops of the forest scorer. `scorer.py` explains the method and builds their tables."""

from typing import Any

import numpy as np

from fraudray.compiling import compiled
from fraudray.forest import vectors
from fraudray.forest.vectors import BLOCK, PLANES_A_WORD

_CACHE_LINE = 64


@compiled
def _aligned(rows: int) -> np.ndarray:
    """Zeroed rows of BLOCK bytes, none of whose vectors straddles two cache lines."""
    memory = np.zeros(rows * BLOCK + _CACHE_LINE, np.int8)
    start = _CACHE_LINE - np.int64(memory.ctypes.data) % _CACHE_LINE
    return memory[start : start + rows * BLOCK]


@compiled
def _copy_block(features: np.ndarray, start: int, size: int, block: np.ndarray) -> None:
    for feature in range(len(features)):
        source, target = features[feature, start:], block[feature * BLOCK :]
        for row in range(size):
            target[row] = source[row]


@compiled
def _fill_planes(block: np.ndarray, tables: Any, ranks: np.ndarray, planes: np.ndarray) -> None:
    for i, feature in enumerate(tables.ladder_feature):
        values, ladder = block[feature * BLOCK :], tables.ladders[i]
        for row in range(BLOCK):
            ranks[row] = 0
        for level in range(tables.ladder_depth[i]):
            vectors.descend(values, ladder, 1 << level, ranks)
        vectors.store_ranks(values, ranks, planes[2 * i * BLOCK :])
    plane = 2 * len(tables.ladder_feature)
    for feature, code_count, word_count, start in tables.lookup_spans:
        values, other = block[feature * BLOCK :], np.float32(code_count)
        for row in range(BLOCK):
            value = values[row]
            ranks[row] = np.int32(value if (value >= 0) & (value < other) else other) + np.isnan(value)
        for word in range(word_count):
            words = tables.lookups[start + word * (code_count + 2) :]
            vectors.store_answers(words, code_count + 2, ranks, planes[plane * BLOCK :])
            plane += PLANES_A_WORD


@compiled
def _add_small_trees(planes: np.ndarray, tables: Any, leaves: np.ndarray, sums: np.ndarray) -> None:
    steps, step_starts, leaf_values = tables.steps, tables.step_starts, tables.leaf_values
    for tree, needs_mask in enumerate(tables.needs_mask):
        start, stop = step_starts[tree], step_starts[tree + 1]
        if needs_mask:
            vectors.walk_masked(planes, steps, start, stop, leaves)
        else:
            vectors.walk(planes, steps, start, stop, leaves)
        vectors.add_leaves(leaf_values, start + tree, stop - start + 1, leaves, sums)  # one more leaf than splits


@compiled
def _add_large_trees(planes: np.ndarray, tables: Any, size: int, sums: np.ndarray) -> None:
    for root in tables.large_roots:
        for row in range(size):
            node = root
            while tables.right[node] >= 0:
                test = tables.tests[node]
                node = tables.right[node] if planes[test.plane * BLOCK + row] & test.mask > test.above else node + 1
            sums[row] += tables.value[node]


@compiled
def margins(features: np.ndarray, bias: float, plane_count: int, tables: Any) -> np.ndarray:
    """Log-odds for features laid out one feature a row."""
    feature_count, row_count = features.shape
    result = np.empty(row_count)
    block, planes, leaves = _aligned(4 * feature_count).view(np.float32), _aligned(plane_count), _aligned(1)
    ranks, sums = _aligned(4).view(np.int32), _aligned(8).view(np.float64)
    for start in range(0, row_count, BLOCK):
        size = min(BLOCK, row_count - start)
        _copy_block(features, start, size, block)
        _fill_planes(block, tables, ranks, planes)
        for row in range(BLOCK):
            sums[row] = bias
        _add_small_trees(planes, tables, leaves, sums)
        _add_large_trees(planes, tables, size, sums)
        for row in range(size):
            result[start + row] = sums[row]
    return result
