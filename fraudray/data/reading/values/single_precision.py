"""Numbers as the float32 that models see."""

from collections.abc import Sequence

import numpy as np

_INFINITY = np.float32(np.inf)


def to_single(numbers: np.ndarray, thresholds: Sequence[float] = ()) -> np.ndarray:
    """The nearest float32, so that a file in single precision scores the same. XGBoost refuses infinity.

    `thresholds`, which rise, are those of a model that compares float64 values. Each number stays on its side of their
    `stand_ins`, even if another float32 is nearer.
    """
    single = numbers.clip(-1e30, 1e30).astype(np.float32)
    if not thresholds:
        return single
    edges, between = stand_ins(thresholds), np.searchsorted(thresholds, numbers)
    lowest, highest = np.append(-_INFINITY, np.nextafter(edges, _INFINITY)), np.append(edges, _INFINITY)
    return single.clip(lowest[between], highest[between])


def stand_ins(thresholds: Sequence[float]) -> np.ndarray:
    """A float32 of its own for each rising threshold: the highest that is not above it, unless that is taken."""
    nearest = np.array(thresholds, np.float32)
    edges = np.where(nearest > np.array(thresholds), np.nextafter(nearest, -_INFINITY), nearest)
    while len(taken := np.flatnonzero(edges[1:] <= edges[:-1])):
        edges[taken + 1] = np.nextafter(edges[taken], _INFINITY)
    return edges
