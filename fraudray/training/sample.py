"""The weighted sample that stands for a table too large to learn from whole. Each partition draws its own part."""

import math
from dataclasses import dataclass

import numpy as np

from fraudray.columns import Col
from fraudray.config.specs import Spec
from fraudray.data.keys import draws
from fraudray.features.examples import Examples, Layout
from fraudray.features.inputs import Columns
from fraudray.features.rarities import as_bits, compared_roles
from fraudray.models.contract import Files, Fitting
from fraudray.models.lightgbm import LightGBM

_FOR_FRAUDS = 0.25  # of the sample, at most
_EVEN = 0.5  # of the legitimate rows' room. It bounds the weights, and covers what the pilot cannot see.
_PILOT_ROWS = (120_000, 10_000)  # legitimate, and frauds
_FEWEST_PILOT_ROWS = 50  # of each class
_PILOT = {"trees": 25, "learning_rate": 0.3, "num_leaves": 15, "cat_l2": 100.0, "adapt": False}
_ROLES_DRAWN_BY = 4


@dataclass(frozen=True)
class RiskThinning:
    """Keeps a legitimate row with a chance that rises with the root of a pilot model's odds of fraud."""

    pilot: Files
    scale: float
    most: int  # rows that one may stand for

    def one_in(self, features: np.ndarray) -> np.ndarray:
        return _one_in(self.scale * _risks(self.pilot, features), self.most)


@dataclass(frozen=True)
class TrainingSample:
    """Which rows are kept. A row that is kept with a chance of one in N stands for N rows.

    N is a whole number, so weights add up exactly in any order. A row's content decides its draws, never its place.
    """

    one_in: tuple[int, int] = (1, 1)  # of the legitimate rows and of the frauds, before they get features
    by_risk: RiskThinning | None = None  # then of the legitimate rows that are left

    @classmethod
    def even(cls, legitimate: int, frauds: int, rows: int) -> "TrainingSample":
        """About `rows` rows at most. It has every fraud, unless they would crowd out the rest."""
        if legitimate + frauds <= rows:
            return cls()
        of_frauds = max(math.ceil(frauds / max(rows * _FOR_FRAUDS, rows - legitimate)), 1)
        return cls((max(math.ceil(legitimate / max(rows - frauds / of_frauds, 1)), 1), of_frauds))

    @classmethod
    def for_pilot(cls, legitimate: int, frauds: int) -> "TrainingSample":
        return cls((math.ceil(legitimate / _PILOT_ROWS[0]) or 1, math.ceil(frauds / _PILOT_ROWS[1]) or 1))

    @property
    def is_whole(self) -> bool:
        return self == TrainingSample()

    def sentence(self, rows: int, kept: int) -> str:
        frauds = "every fraud" if self.one_in[1] == 1 else f"one fraud in {self.one_in[1]:,}"
        return f"A weighted sample of {kept:,} rows, with {frauds}, stands for all {rows:,}. See --sample-rows."

    def with_pilot(self, rows: Examples, layout: Layout) -> "TrainingSample":
        """As many rows as this even sample, but with more of the legitimate ones that look like fraud.

        `rows` are an even sample of each class, in random order. The pilot learns from half of the legitimate ones,
        and the others show how many rows its risks would keep.
        """
        is_learnt = (rows.labels == 1) | (np.arange(len(rows.labels)) % 2 == 0)
        learnt = Examples(rows.features[is_learnt], rows.labels[is_learnt])
        of_legitimate, of_frauds = self.one_in
        if of_legitimate <= of_frauds or np.bincount(learnt.labels, minlength=2).min() < _FEWEST_PILOT_ROWS:
            return self
        fitting = Fitting(learnt, learnt, layout, learnt.features[learnt.labels == 1], is_refit=True)
        pilot = LightGBM.model_validate(_PILOT).fit(fitting)
        risks, share = _risks(pilot, rows.features[~is_learnt]), of_frauds / of_legitimate
        most, scales = math.ceil(1 / (share * _EVEN)), np.geomspace(1e-4, 1e4, 160)
        kept = [np.mean(1 / _one_in(scale * risks, most)) for scale in scales]
        scale = scales[max(int(np.searchsorted(kept, share)) - 1, 0)]
        # No legitimate row needs a better chance than a fraud has.
        return TrainingSample((of_frauds, of_frauds), RiskThinning(pilot, float(scale), most))

    def drawn(self, spec: Spec, rows: Columns, seed: int) -> np.ndarray:
        """A mask of the rows that get features."""
        labels = rows[Col.LABEL]
        if self.one_in == (1, 1):
            return np.ones(len(labels), bool)
        values = (as_bits(rows[role]) for role in compared_roles(spec)[:_ROLES_DRAWN_BY])
        content = sum(values, np.zeros(len(labels), np.uint64))
        lots = draws(seed + 1, rows[Col.TIME if spec.time else Col.ROW], content)
        return lots % np.array(self.one_in, np.uint64)[labels] == 0

    def stands_for(self, features: np.ndarray, labels: np.ndarray, draw: np.ndarray) -> np.ndarray:
        """How many rows each drawn one stands for, or 0 if it is dropped after all. `features` are the row's own."""
        weights = np.array(self.one_in, np.int32)[labels]
        if not self.by_risk:
            return weights
        one_in = np.where(labels == 1, 1, self.by_risk.one_in(features))
        # Drawn anew, since later stages take `draw` to be even among the rows that are kept.
        return np.where(draws(0, draw) % one_in.astype(np.uint64) == 0, weights * one_in, 0)


def _risks(pilot: Files, features: np.ndarray) -> np.ndarray:
    return np.exp(LightGBM.load(pilot).margins(features).astype(np.float64) / 2)


def _one_in(chances: np.ndarray, most: int) -> np.ndarray:
    return np.rint(1 / chances.clip(1 / most, 1)).astype(np.int32)
