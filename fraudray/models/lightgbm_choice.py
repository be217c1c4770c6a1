"""LightGBM's candidate parameters, and how the held-out rows choose among them and stop each one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Parameters = dict[str, Any]
FRAUDS_TO_CHOOSE = 100  # held out; with fewer, average precision is mostly chance

# Nearly separable classes leave small Hessians, which a strong penalty would drown.
SEPARABLE: Parameters = {"num_leaves": 15, "lambda_l2": 1.0, "learning_rate": 0.06, "feature_fraction": 1.0}
# Large trees can learn single accounts and gangs, which come back.
PLAIN: Parameters = {"num_leaves": 255, "lambda_l2": 0.0, "min_sum_hessian_in_leaf": 0.001, "feature_fraction": 0.5}
PLAIN |= {"cat_smooth": 10.0, "cat_l2": 10.0, "learning_rate": 0.05, "trees": 1000, "patience": 100, "goss": False}
# Many weak signals want small trees, and most of all a brake on splits by category, which fit noise best.
PENALISED: Parameters = {"num_leaves": 8, "lambda_l2": 50.0, "feature_fraction": 0.3, "learning_rate": 0.1}
PENALISED |= {"cat_smooth": 300.0, "cat_l2": 1000.0, "trees": 3000, "goss": False}
# Fraud drifts, so old rows may mislead.
RECENT: Parameters = {"half_life": 45.0}
# Each is tried only while the average precision is below this. Above, it has too little left to gain.
_BELOW = {"recent": 0.99, "plain": 0.99, "penalised": 0.7}
_SMALLEST_GAIN, _FRAUDS_GAINED = 0.003, 1
_SMALLEST_RISE = 0.0005  # of average precision, that keeps the boosting going


def clear_gain(frauds: int) -> float:
    """The gain in average precision that is worth larger trees, or more of them: at least one fraud's worth."""
    return max(_SMALLEST_GAIN, _FRAUDS_GAINED / frauds)


@dataclass
class Stopping:
    """A held-out learning curve.

    Lightly penalised trees go on ranking better long after their log loss has turned, as they grow too sure.
    Calibration mends that, so with enough frauds the boosting goes on while either measure improves.
    """

    patience: int
    frauds: int
    fewest: int = 1  # trees
    losses: list[float] = field(default_factory=list)
    precisions: list[float] = field(default_factory=list)
    _by_loss: int = 0
    _by_precision: int = 0

    def add(self, loss: float, average_precision: float) -> bool:
        """Record one more tree, and say whether to go on."""
        tree = len(self.losses)
        self.losses.append(loss)
        self.precisions.append(average_precision)
        if tree < self.fewest:
            self._by_loss = self._by_precision = tree
        if loss < self.losses[self._by_loss]:
            self._by_loss = tree
        if self.frauds >= FRAUDS_TO_CHOOSE and average_precision > self.precisions[self._by_precision] + _SMALLEST_RISE:
            self._by_precision = tree
        return tree - max(self._by_loss, self._by_precision) < self.patience

    @property
    def trees(self) -> int:
        """How many to keep: up to the lowest loss, unless more of them rank clearly better."""
        gain = self.precisions[self._by_precision] - self.precisions[self._by_loss]
        is_later = self._by_precision > self._by_loss and gain > clear_gain(self.frauds)
        return 1 + (self._by_precision if is_later else self._by_loss)


@dataclass(frozen=True)
class Attempt:
    """One candidate after its fit."""

    parameters: Parameters  # those that differ from the family's, with the number of trees that it kept
    text: str  # the model
    loss: float  # on the held-out rows, as is the next
    average_precision: float


def best_attempt(
    usual: Mapping[str, Any],
    attempt: Callable[[Mapping[str, Any]], Attempt],
    labels: np.ndarray,
    try_recent: bool = False,
) -> tuple[Attempt, dict[str, Any]]:
    """The usual fit, unless another is clearly better on the held-out rows; and a record of the choice.

    Weights by recency are tried on the usual trees, which are the quickest. If they win, later candidates keep them.
    """
    frauds, tried = int(np.sum(labels)), {"usual": attempt(usual)}
    challengers = ({"recent": {**usual, **RECENT}} if try_recent else {}) | {"plain": PLAIN, "penalised": PENALISED}
    chosen = "usual"
    for name, parameters in challengers.items() if frauds >= FRAUDS_TO_CHOOSE else ():
        if (to_beat := tried[chosen].average_precision) < _BELOW[name]:
            tried[name] = attempt(parameters | (RECENT if "half_life" in tried[chosen].parameters else {}))
            chosen = name if tried[name].average_precision > to_beat + clear_gain(frauds) else chosen
    precisions = {name: fit.average_precision for name, fit in tried.items()}
    return tried[chosen], {"chosen": chosen, "average_precision": precisions}
