"""LightGBM's candidate parameters, and how the held-out rows choose among them and stop each one."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Parameters = dict[str, Any]
FRAUDS_TO_CHOOSE = 100  # held out; with fewer, average precision is mostly chance

# Nearly separable classes leave small Hessians, which a strong penalty would drown, and few rows that teach anything.
SEPARABLE: Parameters = {"num_leaves": 15, "lambda_l2": 1.0, "learning_rate": 0.15, "feature_fraction": 1.0}
SEPARABLE |= {"thin_to": 4.0}
# Large trees can learn single accounts and gangs, which come back. So they need the easy rows too.
PLAIN: Parameters = {"num_leaves": 255, "lambda_l2": 0.0, "min_sum_hessian_in_leaf": 0.001, "feature_fraction": 0.5}
PLAIN |= {"cat_smooth": 10.0, "cat_l2": 10.0, "learning_rate": 0.05, "trees": 1000, "patience": 100, "thin_to": 30.0}
# Many weak signals want small trees, and most of all a brake on splits by category, which fit noise best.
PENALISED: Parameters = {"num_leaves": 8, "lambda_l2": 50.0, "feature_fraction": 0.3, "learning_rate": 0.1}
PENALISED |= {"cat_smooth": 300.0, "cat_l2": 1000.0, "trees": 3000}
PENALISED |= {"patience": 200}  # each tree adds so little that a shorter wait ends the boosting by chance
# Fraud drifts, so old rows may mislead.
RECENT: Parameters = {"half_life": 45.0}
# Each is tried only while the average precision is below this. Above, it has too little left to gain.
_BELOW = {"usual": math.inf, "recent": 0.99, "plain": 0.99, "penalised": 0.7}
_SMALLEST_GAIN, _FRAUDS_GAINED = 0.003, 1
_SMALLEST_RISE = 0.0005  # of average precision, that keeps the boosting going
_FAR_BEHIND = 0.1  # of the average precision to beat, or of what that lacks to 1


def clear_gain(frauds: int) -> float:
    """The gain in average precision that is worth larger trees, or more of them: at least one fraud's worth."""
    return max(_SMALLEST_GAIN, _FRAUDS_GAINED / frauds)


class Point(NamedTuple):
    """How so many trees do on the held-out rows."""

    trees: int
    loss: float
    average_precision: float


@dataclass
class Stopping:
    """A held-out learning curve.

    Lightly penalised trees go on ranking better long after their log loss has turned, as they grow too sure.
    Calibration mends that, so with enough frauds the boosting goes on while either measure improves.
    """

    patience: int
    frauds: int
    fewest: int = 1  # trees, as is the next
    most: int = 100_000
    to_beat: float = 0  # the average precision of an earlier candidate
    curve: list[Point] = field(default_factory=list)
    _by_loss: Point = field(init=False)
    _by_precision: Point = field(init=False)

    def add(self, point: Point) -> bool:
        """Record the next point, and say whether to go on."""
        if not self.curve or self.curve[-1].trees < self.fewest:
            self._by_loss = self._by_precision = point
        self.curve.append(point)
        if point.loss < self._by_loss.loss:
            self._by_loss = point
        rise = point.average_precision - self._by_precision.average_precision
        if self.frauds >= FRAUDS_TO_CHOOSE and rise > _SMALLEST_RISE:
            self._by_precision = point
        return point.trees - max(self._by_loss.trees, self._by_precision.trees) < self.patience and not self.has_lost

    @property
    def has_lost(self) -> bool:
        """Whether it would end far behind `to_beat`, even if each doubling of its trees gained as much as the last."""
        trees = self.curve[-1].trees
        if not self.to_beat or not self.fewest / 2 <= trees < self.most:
            return False
        now, halfway = (
            max((point.average_precision for point in self.curve if point.trees <= until), default=0)
            for until in (trees, trees / 2)
        )
        margin = max(_FAR_BEHIND * min(self.to_beat, 1 - self.to_beat), clear_gain(self.frauds))
        return now + (now - halfway) * math.log2(self.most / trees) < self.to_beat - margin

    @property
    def kept(self) -> Point:
        """The point of the lowest loss, unless more trees rank clearly better."""
        gain = self._by_precision.average_precision - self._by_loss.average_precision
        is_later = self._by_precision.trees > self._by_loss.trees and gain > clear_gain(self.frauds)
        return self._by_precision if is_later else self._by_loss


@dataclass(frozen=True)
class Attempt:
    """One candidate after its fit."""

    parameters: Parameters  # those that differ from the family's, with the number of trees that it kept
    text: str  # the model
    average_precision: float = math.nan  # on the held-out rows
    has_lost: bool = False  # and was stopped for that


def best_attempt(
    usual: Mapping[str, Any],
    attempts: Callable[[Sequence[Parameters], float], list[Attempt]],
    frauds: int,
    try_recent: bool = False,
    is_separable: bool = False,
) -> tuple[Attempt, dict[str, Any]]:
    """The usual fit, unless another is clearly better on the held-out rows; and a record of the choice.

    `attempts` fits a round of candidates, given the average precision to beat. That comes from earlier rounds alone, so
    it does not matter which fit of a round ends first. Weights by recency are tried on the usual trees, which are the
    quickest. If they win, later candidates keep them.
    """
    candidates = {"usual": dict(usual), "recent": {**usual, **RECENT}, "plain": PLAIN, "penalised": PENALISED}
    recent, others = ["recent"] if try_recent else [], ["plain", "penalised"]
    # With separable classes, the usual fit will probably leave no room for another.
    rounds = [["usual"], recent, others] if is_separable else [["usual", *recent], others]
    tried: dict[str, Attempt] = {}
    chosen = "usual"
    for names in rounds if frauds >= FRAUDS_TO_CHOOSE else [["usual"]]:
        to_beat, weights = tried[chosen].average_precision if tried else 0, RECENT if chosen == "recent" else {}
        if not (names := [name for name in names if to_beat < _BELOW[name]]):
            continue
        for name, fit in zip(names, attempts([candidates[name] | weights for name in names], to_beat), strict=True):
            tried[name] = fit
            chosen = name if fit.average_precision > tried[chosen].average_precision + clear_gain(frauds) else chosen
    precisions = {name: fit.average_precision for name, fit in tried.items()}
    stopped = [name for name, fit in tried.items() if fit.has_lost]
    return tried[chosen], {"chosen": chosen, "average_precision": precisions, "stopped": stopped}
