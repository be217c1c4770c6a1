"""Fewer legitimate rows, weighted so that every loss and gradient keeps its expected value."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fraudray.features.examples import Examples

# Each row's chance of being kept, if it is legitimate.
Chances = Callable[[Examples], np.ndarray]
_LEGITIMATE_A_FRAUD = 20
_ALWAYS_KEPT_FROM, _SMALLEST_CHANCE = 0.03, 0.01
_WORTH_A_COPY = 0.5  # of the rows


def evenly(rows: Examples) -> np.ndarray:
    """The same chance for every row, which keeps about 20 legitimate rows a fraud."""
    return np.full(len(rows.labels), _LEGITIMATE_A_FRAUD * np.average(rows.labels, weights=rows.weights))


def by_risk(log_odds: Callable[[np.ndarray], np.ndarray]) -> Chances:
    """Chances by the root of a rough model's odds, so that possible frauds stay even where that model is far off."""
    return lambda rows: np.sqrt(np.exp(log_odds(rows.features).clip(max=0)) / _ALWAYS_KEPT_FROM)


def thinned(rows: Examples, chances: Chances | None, random: np.random.Generator) -> Examples:
    """The rows that stay, weighted for those that go; or all of them, if few would go."""
    if chances is None:
        return rows
    weights = rows.weights_or_ones  # a row that stands for several is as likely to stay as one of those
    chance = np.where(rows.labels == 1, 1, (chances(rows).clip(min=_SMALLEST_CHANCE) * weights).clip(max=1))
    if chance.mean() > _WORTH_A_COPY:
        return rows
    keep = random.random(len(chance)) < chance
    return replace(rows, weights=weights / chance).where(keep)
