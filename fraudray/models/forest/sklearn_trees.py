"""scikit-learn's trees as a forest's. They take only numbers, so categories and gaps are translated both ways."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fraudray.features.examples import Examples, Layout
from fraudray.models.forest.trees import Node

_MISSING = -1e31  # below every number that readers let through
_PRIOR_ROWS = 20


class OrdinalEncoder:
    """An encoder of each category as its rank by fraud rate, so that one threshold can split off the risky ones."""

    def __init__(self, rows: Examples, layout: Layout) -> None:
        self.ranks, weights = {}, rows.weights_or_ones
        for column in layout.categorical:
            known = ~np.isnan(rows.features[:, column])
            codes, count = rows.features[known, column].astype(int), layout.codes[column]
            frauds = np.bincount(codes, (rows.labels * weights)[known], count) + _PRIOR_ROWS * rows.labels.mean()
            rates = frauds / (np.bincount(codes, weights[known], count) + _PRIOR_ROWS)
            self.ranks[column] = np.argsort(np.argsort(rates, kind="stable"))

    def numbers(self, features: np.ndarray) -> np.ndarray:
        """Features as scikit-learn takes them, with ranks for categories and no missing value."""
        numbers = np.array(features, np.float32)
        for column, ranks in self.ranks.items():
            numbers[:, column] = ranks[np.nan_to_num(features[:, column]).astype(int)]
        numbers[np.isnan(features)] = _MISSING
        return numbers

    def nodes(self, tree: Any, values: np.ndarray, columns: Sequence[int] | None = None) -> list[Node]:
        """The nodes of a fitted `tree_`, with the given value at each leaf. `columns` are those it saw, if not all."""
        left, right = tree.children_left.tolist(), tree.children_right.tolist()
        covers, features, thresholds = tree.weighted_n_node_samples.tolist(), tree.feature.tolist(), tree.threshold
        nearest = thresholds.astype(np.float32)
        rounded_down = np.where(nearest > thresholds, np.nextafter(nearest, np.float32(-np.inf)), nearest).tolist()
        nodes: dict[int, Node] = {}
        for i in reversed(range(tree.node_count)):  # children have higher numbers than their parent
            if left[i] < 0:
                nodes[i] = Node(float(values[i]), covers[i])
                continue
            mean = sum(nodes[child].value * covers[child] for child in (left[i], right[i])) / covers[i]
            feature = features[i] if columns is None else int(columns[features[i]])
            codes = np.flatnonzero(self.ranks[feature] > thresholds[i]).tolist() if feature in self.ranks else None
            nodes[i] = Node(mean, covers[i], feature, left[i], right[i], True, rounded_down[i], codes)
        return [nodes[i] for i in range(tree.node_count)]
