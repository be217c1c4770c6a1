"""Cutting labelled rows into those to learn from, those held out to stop and calibrate, and those to judge."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa

from fraudray.columns import Col
from fraudray.data.keys import draws
from fraudray.errors import FraudrayError
from fraudray.features.examples import Period
from fraudray.training.split import quantiles, validation_start

END = 2**63 - 1
STANDS_FOR = "stands_for"
_PLACES, _OFF_CENTRE = 2**50, 0.5**0.5
_TUNED_ON = 0.4  # the share of frauds, the latest, that judge trials


@dataclass(frozen=True)
class RandomOrder:
    """A random order of rows, with each class spread evenly along it. `turn` rotates another part to its end."""

    seed: int
    turn: float = 0


@dataclass(frozen=True)
class Fold:
    """One split into training, held-out and test rows. Its edges are times, or places in its `shuffle`."""

    later_from: int  # half of the frauds to learn from lie before this
    validation_from: int
    validation_until: int
    test_from: int
    test_until: int
    rows: int  # of the table, to learn from and held out
    frauds: int
    frauds_to_learn_from: int
    shuffle: RandomOrder | None = None


@dataclass(frozen=True)
class Timeline:
    """The rows of an index (see `FeatureStore`), in time order or a shuffled one."""

    index: pa.Table
    shuffle: RandomOrder | None = None

    @cached_property
    def labels(self) -> np.ndarray:
        return self.index[Col.LABEL].to_numpy()

    def column(self, name: str, rows: np.ndarray) -> np.ndarray | None:
        """Some rows of a column that only some specs give."""
        return self.index[name].to_numpy()[rows] if name in self.index.column_names else None

    def weights(self, rows: np.ndarray) -> np.ndarray | None:
        """The weights of some rows: the spec's, times the rows that each stands for in a sample."""
        given, stands_for = self.column(Col.WEIGHT, rows), self.column(STANDS_FOR, rows)
        return given if stands_for is None else stands_for * (1.0 if given is None else given)

    def count(self, rows: np.ndarray) -> int:
        """How many of the table's rows those of a mask stand for."""
        stands_for = self.column(STANDS_FOR, rows)
        return int(np.sum(rows if stands_for is None else stands_for))

    def share(self, part: np.ndarray, rows: np.ndarray) -> float:
        """The share of a mask's rows that are in another mask too, in the table."""
        return self.count(part & rows) / self.count(rows)

    def order_at(self, rows: np.ndarray, shares: Sequence[float]) -> list[int]:
        """The places in the order before which these shares of a mask's rows lie, in the table."""
        return quantiles(self.order[rows], shares, self.column(STANDS_FOR, rows))

    def evenly_drawn(self, rows: np.ndarray, most: int) -> np.ndarray:
        """A mask of up to about `most` of these rows, in which every row of the table is equally likely."""
        stands_for = self.column(STANDS_FOR, np.arange(len(rows)))
        weights = np.ones(1) if stands_for is None else stands_for
        chances = weights * min(most / self.count(rows), 1 / weights.max())
        return rows & (self.index["draw"].to_numpy() <= END * chances)

    @cached_property
    def natural(self) -> np.ndarray:
        """A mask of the real rows, as against the copies that stand for new cards."""
        return ~self.index["copy"].to_numpy()

    @cached_property
    def order(self) -> np.ndarray:
        """Each row's time, or its place in the shuffle."""
        if not self.shuffle:
            return self.index["order"].to_numpy()
        lots, places = draws(self.shuffle.seed, self.index["origin"].to_numpy()), np.empty(len(self.index), np.int64)
        for label in (0, 1):
            its_own = self.labels == label
            ranked = np.sort(lots[its_own & self.natural])
            # Off centre, so that no row lies on the edge of a fold, where rounding would decide its side.
            share = (np.searchsorted(ranked, lots[its_own]) + _OFF_CENTRE) / max(len(ranked), 1)
            places[its_own] = (share + self.shuffle.turn) % 1 * _PLACES
        return places

    def fold(self, test_from: int = END, test_until: int = END, delay: int = 0) -> Fold:
        """The fold with this test period. It skips the `delay` before that, whose labels would not be known yet."""
        known = self.natural & (self.order < test_from - delay)
        order, labels = self.order[known], self.labels[known]
        if delay and not labels.any():
            raise FraudrayError(
                "No fraud comes a whole label delay before the test rows. Shorten it, or give more data."
            )
        start = validation_start(order, labels, self.column(STANDS_FOR, known))
        learnt = np.sort(order[(labels == 1) & (order < start)])
        edges = int(learnt[len(learnt) // 2]), start, test_from - delay, test_from, test_until
        fold = Fold(*edges, self.count(known), self.count(known & (self.labels == 1)), len(learnt), self.shuffle)
        if test_from != END and len(np.unique(self.labels[self.tested(fold)])) < 2:
            raise FraudrayError("A test period lacks frauds or legitimate rows. Give more data, or fewer --folds.")
        return fold

    def latest(self, share: float, folds: int, delay: int = 0) -> list[Fold]:
        """Folds that cut the last `share` of the rows into equal test periods, each trained on all before it."""
        starts = self.order_at(self.natural, [1 - share + share * fold / folds for fold in range(folds)])
        return [self.fold(start, stop, delay) for start, stop in pairwise([*starts, END])]

    def last_of_shuffle(self, share: float) -> Fold:
        """The fold that tests the last `share` of the shuffled rows."""
        return self.fold(round((1 - share) * _PLACES))

    def for_tuning(self, folds: int, until: int = END, delay: int = 0) -> list[Fold]:
        """Folds like those of `latest`, but ending at `until`, and with equally many frauds in each test period."""
        frauds = np.sort(self.order[self.natural & (self.labels == 1) & (self.order < until)])
        if len(frauds) * _TUNED_ON < 2 * folds:
            raise FraudrayError(f"{len(frauds)} frauds are too few to tune on {folds} fold(s). Give more data.")
        starts = frauds[(len(frauds) * (1 - _TUNED_ON + _TUNED_ON * np.arange(folds) / folds)).astype(int)].tolist()
        return [self.fold(start, stop, delay) for start, stop in pairwise([*starts, until])]

    def learnt(self, fold: Fold, period: Period = "all") -> np.ndarray:
        """A mask of the fold's training rows, of their earlier or later part, or of them and the held-out rows."""
        start = fold.later_from if period == "later" else -END
        stops = {"earlier": fold.later_from, "with held-out": fold.validation_until}
        return self._within(start, stops.get(period, fold.validation_from))

    def held_out(self, fold: Fold) -> np.ndarray:
        """A mask of the fold's rows that stop the training and calibrate the model."""
        return self.natural & self._within(fold.validation_from, fold.validation_until)

    def tested(self, fold: Fold) -> np.ndarray:
        """A mask of the fold's test rows."""
        return self.natural & self._within(fold.test_from, fold.test_until)

    def _within(self, start: int, stop: int) -> np.ndarray:
        return (self.order >= start) & (self.order < stop)
