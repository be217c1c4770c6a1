"""How well scores find fraud, with bootstrap intervals. With `weights`, each row counts as that many rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

HEADLINES = {
    "average_precision": "Average precision",
    "roc_auc": "ROC AUC",
    "recall_at_1pct_fpr": "Recall at 1% false positives",
    "precision": "Precision of alerts",
    "recall": "Recall of alerts",
    "f1": "F1 of alerts",
}
FALSE_POSITIVE_RATE = 0.01
RESAMPLES = 400
# Where curves are read, so that those of several runs can be averaged.
RECALLS, FALSE_POSITIVE_RATES = np.linspace(0.01, 1, 100), np.geomspace(1e-5, 1, 101)
_MOST_CLUSTERS, _PAIRED_CLUSTERS = 100_000, 20_011
_TINY = 1e-30  # in place of a divisor of 0
_ROWS_A_STEP, _RESAMPLES_A_PASS = 4_000_000, 16


@dataclass(frozen=True)
class Curve:
    """The counts behind a precision-recall or ROC curve: rows of each class by level of score, highest first."""

    frauds: np.ndarray
    others: np.ndarray

    @property
    def recall(self) -> np.ndarray:
        return np.cumsum(self.frauds) / self.frauds.sum()

    @property
    def precision(self) -> np.ndarray:
        return np.cumsum(self.frauds) / np.maximum(np.cumsum(self.frauds + self.others), _TINY)

    @property
    def false_positive_rate(self) -> np.ndarray:
        return np.cumsum(self.others) / self.others.sum()

    @property
    def average_precision(self) -> float:
        """The area under the precision-recall curve, or 0 where there is no fraud."""
        return float(np.sum(self.frauds * self.precision) / max(self.frauds.sum(), _TINY))

    def measures(self) -> dict[str, float]:
        recall = self.recall
        outranking = recall - self.frauds / self.frauds.sum() / 2  # a tie counts half
        return {
            "average_precision": self.average_precision,
            "roc_auc": float(np.sum(self.others * outranking) / self.others.sum()),
            "recall_at_1pct_fpr": float(recall[self.false_positive_rate <= FALSE_POSITIVE_RATE].max(initial=0)),
        }


def distinct(values: np.ndarray) -> np.ndarray:
    """The different values, rising. For many different integers it needs far less memory than `np.unique`."""
    rising = np.sort(values)
    return rising[np.append(True, rising[1:] != rising[:-1])[: len(rising)]]


def _fraud_steps(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The frauds' different scores, rising. Ranks depend only on a level for each, and one for each stretch between."""
    return np.unique(scores[labels == 1])


def _levels(scores: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Each score's level, counted from the highest."""
    below = np.searchsorted(steps, scores)
    return 2 * (len(steps) - below) - (np.append(steps, np.nan)[below] == scores)


def curve_of(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None) -> Curve:
    """The curve of some scores against their 0/1 labels."""
    steps = _fraud_steps(scores, labels)

    def by_level(rows: np.ndarray) -> np.ndarray:
        chosen = scores[rows]
        if weights is not None:
            return np.bincount(_levels(chosen, steps), weights[rows], 2 * len(steps) + 1)
        chosen.sort()  # several times as fast as finding each row's level
        edges = np.stack([np.searchsorted(chosen, steps, side) for side in ("left", "right")], axis=1)
        return np.diff(edges.ravel(), prepend=0, append=len(chosen))[::-1]

    return Curve(by_level(labels == 1), by_level(labels == 0))


def whole(weight: float) -> int:
    """Some rows' weight, rounded to a count to show. Only a weight of 0 gives 0."""
    return max(round(weight), int(weight > 0))


def outcomes(alerts: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None) -> list[float]:
    """How many rows were rightly passed, false alarms, missed frauds and caught frauds."""
    if weights is not None:
        return list(np.bincount(2 * labels + alerts, weights, 4).tolist())
    alerted, frauds, caught = (int(np.count_nonzero(mask)) for mask in (alerts, labels, alerts[labels == 1]))
    return [len(labels) - alerted - frauds + caught, alerted - caught, frauds - caught, caught]


def _precision_recall_f1(hits: float, false_alarms: float, misses: float) -> dict[str, float]:
    return {
        "precision": hits / max(hits + false_alarms, _TINY),
        "recall": hits / max(hits + misses, _TINY),
        "f1": 2 * hits / max(2 * hits + false_alarms + misses, _TINY),
    }


def measure(
    scores: np.ndarray, alerts: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None
) -> dict[str, Any]:
    """The measures of ranking, of the alerts, and the confusion matrix."""
    passed, false_alarms, missed, caught = counts = outcomes(alerts, labels, weights)
    fraud = _precision_recall_f1(caught, false_alarms, missed)
    legitimate = _precision_recall_f1(passed, missed, false_alarms)
    return {
        **curve_of(scores, labels, weights).measures(),
        **fraud,
        "accuracy": (caught + passed) / sum(counts),
        "rows": whole(sum(counts)),
        "frauds": whole(caught + missed),
        "per_class": {
            "fraud": fraud | {"support": whole(caught + missed)},
            "legitimate": legitimate | {"support": whole(passed + false_alarms)},
        },
        "confusion_matrix": {
            "true_positives": whole(caught),
            "false_positives": whole(false_alarms),
            "false_negatives": whole(missed),
            "true_negatives": whole(passed),
        },
    }


def _count(
    places: Callable[[slice], tuple[np.ndarray, np.ndarray]],
    rows: int,
    shape: tuple[int, int],
    weights: np.ndarray | None,
) -> sparse.csr_array:
    """The rows in each cell and cluster. `places` gives both for a slice of the rows, so that memory stays low."""
    counts = sparse.csr_array(shape, dtype=np.int32)
    for start in range(0, rows, _ROWS_A_STEP):
        cells, clusters = (numbers.astype(np.int32) for numbers in places(slice(start, start + _ROWS_A_STEP)))
        sizes = (
            np.ones(len(cells), np.int32) if weights is None else weights[start : start + _ROWS_A_STEP].astype(float)
        )
        counts += sparse.csr_array((sizes, (cells, clusters)), shape)
    return counts


def _resampled(by_cluster: sparse.csr_array) -> Iterator[np.ndarray]:
    """The rows in each cell, for each bootstrap sample. Several samples at once take one pass over the counts."""
    random = np.random.default_rng(0)
    for _ in range(RESAMPLES // _RESAMPLES_A_PASS):
        weights = random.poisson(1, (_RESAMPLES_A_PASS, by_cluster.shape[1])).T.astype(np.int32, order="C")
        yield from (by_cluster @ weights).T.astype(np.float64, order="C")


def resampled_average_precision(
    scores: np.ndarray, labels: np.ndarray, clusters: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """AP on each bootstrap sample. A cluster has the same weights in every call, so differences are paired."""
    steps = _fraud_steps(scores, labels)

    def places(rows: slice) -> tuple[np.ndarray, np.ndarray]:
        return _levels(scores[rows], steps) * 2 + labels[rows], clusters[rows] % _PAIRED_CLUSTERS

    by_cluster = _count(places, len(labels), (2 * (2 * len(steps) + 1), _PAIRED_CLUSTERS), weights)
    # A sample without a fraud gives every model 0, and so tells none apart.
    return np.array([Curve(drawn[1::2], drawn[::2]).average_precision for drawn in _resampled(by_cluster)])


def intervals(
    scores: np.ndarray,
    alerts: np.ndarray,
    labels: np.ndarray,
    cards: np.ndarray | None = None,
    weights: np.ndarray | None = None,
) -> dict[str, list[float]]:
    """95% intervals by Poisson bootstrap. Whole cards are resampled, because a card's frauds come together."""
    if cards is None and weights is not None:
        cards = np.arange(len(labels))  # a heavy row is still one draw
    steps, known_cards = _fraud_steps(scores, labels), np.zeros(1) if cards is None else distinct(cards)

    def places(rows: slice) -> tuple[np.ndarray, np.ndarray]:
        cells = (_levels(scores[rows], steps) * 2 + labels[rows]) * 2 + alerts[rows]
        return cells, 0 * cells if cards is None else np.searchsorted(known_cards, cards[rows]) % _MOST_CLUSTERS

    by_card = _count(places, len(labels), (4 * (2 * len(steps) + 1), min(len(known_cards), _MOST_CLUSTERS)), weights)
    counts, random, samples = by_card.sum(axis=1), np.random.default_rng(0), []
    for cells in (random.poisson(counts) for _ in range(RESAMPLES)) if cards is None else _resampled(by_card):
        drawn = cells.reshape(-1, 2, 2)
        (passed, false_alarms), (missed, caught) = [[cell.sum() for cell in pair] for pair in drawn.transpose(1, 2, 0)]
        if passed + false_alarms and missed + caught:
            curve = Curve(drawn[:, 1, 0] + drawn[:, 1, 1], drawn[:, 0, 0] + drawn[:, 0, 1])
            samples.append(curve.measures() | _precision_recall_f1(caught, false_alarms, missed))
    return {name: np.quantile([s[name] for s in samples], [0.025, 0.975]).tolist() for name in samples[0]}
