"""Path contributions: each split on a row's way credits its feature with the change in the tree's mean value."""

import numpy as np

from fraudray.compiling import compiled
from fraudray.models.forest.trees import LEAF, Forest

_ROWS_A_PASS = 256  # a tree stays in the cache for all of them


def contributions(forest: Forest, features: np.ndarray) -> np.ndarray:
    """For each row and feature. A row's add up to its margin, less a base that is the same for all rows."""
    return _contributions(forest, np.array(features, np.float32, order="C"))


@compiled
def _contributions(nodes: Forest, features: np.ndarray) -> np.ndarray:
    means = nodes.value.copy()  # LightGBM's own values at splits are not the means of their leaves
    for node in range(len(means) - 1, -1, -1):
        if nodes.feature[node] != LEAF:
            left, right = nodes.cover[node + 1], nodes.cover[nodes.right[node]]
            share = left / (left + right) if left + right > 0 else 0.5
            means[node] = share * means[node + 1] + (1 - share) * means[nodes.right[node]]
    parts = np.zeros(features.shape)
    rows, places = np.empty((2, _ROWS_A_PASS), np.uint32)
    for start in range(0, len(features), _ROWS_A_PASS):
        for root in nodes.roots[:-1]:
            walking = min(_ROWS_A_PASS, len(features) - start) * (nodes.feature[root] != LEAF)
            for i in range(walking):
                rows[i], places[i] = start + i, root
            while walking:  # a level at a time, so that no row's turn waits for another's
                count, walking = walking, 0
                for i in range(count):
                    row, node = rows[i], places[i]
                    feature = np.uint32(nodes.feature[node])
                    value = features[row, feature]
                    turns_right = value > nodes.threshold[node]
                    if nodes.is_categorical[node]:
                        turns_right = False
                        for listed in range(nodes.category_starts[node], nodes.category_starts[node + 1]):
                            turns_right |= nodes.categories[listed] == value
                    turns_right |= np.isnan(value) & (not nodes.missing_left[node])
                    child = np.uint32(node + 1 + turns_right * (nodes.right[node] - node - 1))
                    parts[row, feature] += means[child] - means[node]
                    rows[walking], places[walking] = row, child
                    walking += nodes.feature[child] != LEAF
    return parts
