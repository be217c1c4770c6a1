"""A weighted sum of several models' log-odds. The held-out rows choose the weights, and drop a useless member."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fraudray.models.batch import Batch
from fraudray.models.calibration import fit_logistic, sigmoid
from fraudray.models.contract import BatchPredictor, StandIn, in_probability

_PULL = 10.0  # towards equal weights. It counts as much as a few dozen held-out frauds, which say little by themselves.
_SMALLEST_SHARE = 0.1  # of the weights
_NEGLIGIBLE = 0.01  # of the log loss


@dataclass(frozen=True)
class LearntVote(BatchPredictor):
    """A logistic regression on the members' log-odds or, as in `xgb-lstm`'s paper, on their probabilities."""

    members: Sequence[BatchPredictor]
    weights: Sequence[float]
    intercept: float
    of_probabilities: bool = False

    def log_odds(self, batch: Batch, device: str = "cpu") -> np.ndarray:
        margins = [member.log_odds(batch, device) for member in self.members]
        return weighted_sum(
            list(map(sigmoid, margins)) if self.of_probabilities else margins, self.weights, self.intercept
        )

    def attributions(self, batch: Batch, device: str = "cpu") -> np.ndarray:
        parts = [
            in_probability(member, batch, device)[1] if self.of_probabilities else member.attributions(batch, device)
            for member in self.members
        ]
        return weighted_sum(parts, self.weights)

    def with_networks(self, stand_in: StandIn) -> BatchPredictor:
        return replace(self, members=[member.with_networks(stand_in) for member in self.members])


def weighted_sum(terms: Sequence[np.ndarray], weights: Sequence[float], intercept: float = 0) -> np.ndarray:
    """Added one by one, since a matrix product would round differently on other CPUs."""
    return np.asarray(sum(weight * term for weight, term in zip(weights, terms, strict=True)) + intercept)


def learn_weights(
    margins: Mapping[str, np.ndarray], labels: np.ndarray, row_weights: np.ndarray | None = None
) -> tuple[dict[str, float], float]:
    """The weights of the members worth keeping, and the intercept. `margins` has the cheapest member first.

    A member goes if the others clearly do as well without it. One with next to no weight must clearly help to stay.
    """
    counts = np.ones(len(labels)) if row_weights is None else row_weights / row_weights[labels == 1].mean()

    def fit(names: Sequence[str]) -> tuple[dict[str, float], float, np.ndarray]:
        """These members' weights, the intercept, and each row's loss."""
        columns = [margins[name] for name in names]
        weights, intercept = fit_logistic(np.transpose(columns), labels, counts, _PULL / counts.mean())
        log_odds = weighted_sum(columns, weights, intercept)
        return (
            dict(zip(names, weights, strict=True)),
            intercept,
            counts * (np.logaddexp(0, log_odds) - labels * log_odds),
        )

    weights, intercept, losses = fit(list(margins))
    for name in reversed(list(margins)):
        if len(weights) > 1:
            without = fit([other for other in weights if other != name])
            gains = without[2] - losses
            # A small weight alone says little, since the members' log-odds may be on very different scales.
            errors = -2 if weights[name] < _SMALLEST_SHARE * sum(weights.values()) else 1
            if gains.sum() + errors * np.sqrt(np.sum(gains**2)) < _NEGLIGIBLE * losses.sum():
                weights, intercept, losses = without
    return weights, intercept
