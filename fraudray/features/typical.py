"""Which of a row's feature values are unusual, judged by the training rows."""

import numpy as np

from fraudray.features.feature_set import FeatureSet
from fraudray.features.profile import Profile

_RARE = 0.15  # of the training rows. The outermost of a profile's ten bins is rare, and the next is not.


class Typical:
    """The typical values of a model's features. Without a profile, any value may be unusual."""

    def __init__(self, features: FeatureSet, profile: Profile | None) -> None:
        self._features, self._profile = features, profile

    def range(self, column: int) -> tuple[float, float] | None:
        """The 10th and the 90th percentile of a feature."""
        edges = self._profile.edges.get(self._features.names[column]) if self._profile else None
        return (edges[0], edges[-1]) if edges else None

    def is_flag(self, column: int) -> bool:
        """Whether a feature was nearly always 0 or 1."""
        edges = self._profile.edges.get(self._features.names[column]) if self._profile else None
        return edges is not None and set(edges) <= {0, 1}

    def is_unusual(self, matrix: np.ndarray) -> np.ndarray:
        """For each value in `matrix`, whether a person would find it worth a look."""
        if not self._profile:
            return np.ones(matrix.shape, bool)
        unusual, names = np.zeros(matrix.shape, bool), self._features.names
        definitions = self._features.definitions
        for column, feature in enumerate(definitions):
            if feature.name in self._profile.edges and feature.words.telling != "never":
                edges, counts = self._profile.edges[feature.name], np.array(self._profile.counts[feature.name])
                way = "code" if feature.vocabulary else feature.words.telling
                unusual[:, column] = _share_as_extreme(matrix[:, column], edges, counts / counts.sum(), way) <= _RARE
        for column, feature in enumerate(definitions):
            # A country that is rare among all cards is not unusual for a card that is always there.
            if (habit := feature.words.habit) and feature.name == habit.own and habit.share in names:
                share = names.index(habit.share)
                unusual[:, column] = np.where(np.isnan(matrix[:, share]), unusual[:, column], unusual[:, share])
        return unusual


def _share_as_extreme(values: np.ndarray, edges: list[float], shares: np.ndarray, way: str) -> np.ndarray:
    """At most what share of the training rows had such a value. `shares` has each bin's, and then the missing's."""
    bins, known = np.searchsorted(np.array(edges, np.float32), values), shares[:-1]
    if way == "code":  # codes rise as values get rarer
        share = np.minimum(known[bins], 1 / (values + 1))
    else:
        low, high = np.where(values < edges[0], 0, np.cumsum(known)[bins]), np.cumsum(known[::-1])[::-1][bins]
        share = low if way == "low" else high if way == "high" else np.minimum(low, high)
    return np.where(np.isnan(values), shares[-1] if way != "high" else 1, share)
