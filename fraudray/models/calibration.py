"""From a model's log-odds to a probability and an alert, fitted on held-out rows at their natural rate."""

import math

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from fraudray.compiling import compiled

# Beyond these log-odds float64 can no longer tell probabilities apart, and ranks would be lost.
_LARGEST_LOG_ODDS = 30.0


@compiled
def sigmoid(log_odds: np.ndarray) -> np.ndarray:
    """Probabilities from log-odds. It loops, since NumPy's vector exp differs in the last bit between CPUs."""
    probabilities = np.empty(len(log_odds))
    for i, value in enumerate(log_odds):
        probabilities[i] = 1 / (1 + math.exp(-value))
    return probabilities


class Calibration(BaseModel):
    """Platt scaling. Its slope is positive, so it never reorders or ties two scores."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    slope: float = Field(1.0, gt=0)
    intercept: float = 0.0

    def log_odds(self, margins: np.ndarray) -> np.ndarray:
        return margins * self.slope + self.intercept

    def __call__(self, margins: np.ndarray) -> np.ndarray:
        return sigmoid(self.log_odds(margins))

    @classmethod
    def fit(cls, margins: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None) -> "Calibration":
        [slope], intercept = fit_logistic(margins[:, None], labels, weights)
        return cls(slope=slope, intercept=intercept)


def fit_logistic(
    inputs: np.ndarray, labels: np.ndarray, row_weights: np.ndarray | None = None, pull: float = 0
) -> tuple[list[float], float]:
    """A positive weight for each column, and an intercept, that give the labels' log-odds.

    `pull` is the penalty on the squared distances of the weights from their mean.
    """
    from scipy.optimize import minimize  # slow to import, and scoring does not need it

    frauds, others = float(labels.sum()), float(len(labels) - labels.sum())
    if row_weights is not None and frauds:  # in frauds' weights, or the softening would add many frauds and not one
        others = row_weights[labels == 0].sum() / row_weights[labels == 1].mean()
    # Platt's softened targets keep the weights finite when the classes separate perfectly.
    targets = np.where(labels == 1, (frauds + 1) / (frauds + 2), 1 / (others + 2))
    shares = 1.0 if row_weights is None else row_weights / row_weights.mean()
    columns = np.vstack([inputs.T, np.ones(len(labels))])

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        log_odds = np.sum(columns * weights[:, None], axis=0)
        total = np.sum(shares * (np.logaddexp(0, log_odds) - targets * log_odds))
        slopes = np.sum(columns * (shares * (sigmoid(log_odds) - targets)), axis=1)
        apart = np.append(weights[:-1] - weights[:-1].mean(), 0)
        return float(total + pull * np.sum(apart**2)), slopes + 2 * pull * apart

    bounds = [(0.01, max(_LARGEST_LOG_ODDS / max(np.ptp(column), 1), 1.0)) for column in inputs.T]
    best = minimize(loss, [1.0] * len(bounds) + [0.0], jac=True, bounds=[*bounds, (None, None)], tol=1e-12)
    return best.x[:-1].tolist(), float(best.x[-1])


def choose_threshold(
    scores: np.ndarray, labels: np.ndarray, alert_rate: float | None = None, weights: np.ndarray | None = None
) -> float:
    """The threshold with the best F1, or the lowest that alerts on no more than `alert_rate` of the rows."""
    levels, level = np.unique(-scores, return_inverse=True)
    frauds = labels if weights is None else labels * weights
    alerts, caught = np.cumsum(np.bincount(level, weights)), np.cumsum(np.bincount(level, frauds))
    if alert_rate is None:
        alerting = int(np.argmax(caught / (alerts + caught[-1]))) + 1
    else:
        alerting = int(np.searchsorted(alerts, alert_rate * alerts[-1], side="right"))
    edges = np.concatenate([[1.0], -levels, [0.0]])
    return float(edges[alerting] + edges[alerting + 1]) / 2
