"""Fewer easy rows, weighted so that every loss and gradient keeps its expected value."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fraudray.features.examples import Examples

# Each row's chance of being kept, if it is legitimate.
Chances = Callable[[Examples], np.ndarray]
_ALWAYS_KEPT_FROM, _SMALLEST_CHANCE = 0.03, 0.01
_WORTH_A_COPY = 0.5  # of the rows
_ROWS_TO_SCALE_BY, _SCALINGS = 50_000, 12


def evenly(rows: Examples) -> np.ndarray:
    """The same chance for every row, for `keeping` to scale."""
    return np.ones(len(rows.labels))


def by_risk(log_odds: Callable[[np.ndarray], np.ndarray]) -> Chances:
    """Chances by the root of a rough model's odds, so that possible frauds stay even where that model is far off."""
    return lambda rows: np.sqrt(np.exp(log_odds(rows.features).clip(max=0)) / _ALWAYS_KEPT_FROM)


def keeping(legitimate: float, chances: Chances) -> Chances:
    """These chances, scaled to keep about so many legitimate rows, besides those that the smallest chance adds."""

    def scaled(rows: Examples) -> np.ndarray:
        if legitimate >= np.sum(rows.labels == 0):
            return evenly(rows)
        unscaled, step = chances(rows), len(rows.labels) // _ROWS_TO_SCALE_BY + 1
        sample = (unscaled * rows.weights_or_ones)[rows.labels == 0][::step]
        scale = legitimate / step / sample.sum()
        for _ in range(_SCALINGS):  # a chance ends at 1, so the others must make up for it
            scale *= legitimate / step / np.minimum(scale * sample, 1).sum()
        return unscaled * scale

    return scaled


def thinned(
    rows: Examples,
    chances: Chances,
    random: np.random.Generator,
    of_frauds: np.ndarray | float = 1,
    most_easy: float = math.inf,
) -> Examples:
    """The rows that stay, weighted for those that go; or all of them, if few would go.

    `of_frauds` are the frauds' chances. Every legitimate row has a small one, which adds up to `most_easy` rows.
    """
    weights = rows.weights_or_ones  # a row that stands for several is as likely to stay as one of those
    chance = (chances(rows).clip(min=min(_SMALLEST_CHANCE, most_easy / weights.sum())) * weights).clip(max=1)
    chance[rows.labels == 1] = of_frauds
    if chance.mean() > _WORTH_A_COPY:
        return rows
    keep = random.random(len(chance)) < chance
    return replace(rows, weights=weights / chance).where(keep)
