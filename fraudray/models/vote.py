"""The weighted mean of several models' probabilities."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fraudray.compiling import compiled
from fraudray.models.batch import Batch
from fraudray.models.contract import BatchPredictor, StandIn, in_probability, rescaled


@compiled
def _log_odds_of_mean(margins: np.ndarray, weights: np.ndarray) -> np.ndarray:
    result = np.empty(margins.shape[1])
    for row in range(len(result)):
        fraud = legitimate = 0.0  # summed apart, so that neither is lost by taking it from 1
        for member, weight in enumerate(weights):
            fraud += weight / (1 + math.exp(-margins[member, row]))
            legitimate += weight / (1 + math.exp(margins[member, row]))
        result[row] = math.log(fraud / legitimate)
    return result


def vote(margins: Sequence[np.ndarray], weights: Sequence[float]) -> np.ndarray:
    return margins[0] if len(margins) == 1 else _log_odds_of_mean(np.stack(margins), np.array(weights, float))


@dataclass(frozen=True)
class SoftVote(BatchPredictor):
    members: Sequence[BatchPredictor]
    weights: Sequence[float]

    def log_odds(self, batch: Batch, device: str = "cpu") -> np.ndarray:
        return vote([member.log_odds(batch, device) for member in self.members], self.weights)

    def attributions(self, batch: Batch, device: str = "cpu") -> np.ndarray:
        if len(self.members) == 1:
            return self.members[0].attributions(batch, device)
        each = zip(*(in_probability(member, batch, device) for member in self.members), strict=True)
        probabilities, parts = (np.average(values, axis=0, weights=self.weights) for values in each)
        ends = np.clip([probabilities, probabilities - parts.sum(axis=1)], 1e-15, 1 - 1e-15)
        return rescaled(parts, np.subtract(*np.log(ends / (1 - ends))))

    def with_networks(self, stand_in: StandIn) -> BatchPredictor:
        return replace(self, members=[member.with_networks(stand_in) for member in self.members])
