"""One run: a model trained on one fold as `train` would, and judged on that fold's test rows."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from fraudray.columns import Col
from fraudray.data.keys import NO_KEY
from fraudray.features.examples import Examples, Layout, at
from fraudray.models.batch import Batch
from fraudray.models.calibration import Calibration, choose_threshold, sigmoid
from fraudray.models.contract import Model, Trainer, layout_read
from fraudray.models.ensemble import load_predictor, train_members
from fraudray.models.neural import CURVE_FILE
from fraudray.reporting.measures.metrics import (
    FALSE_POSITIVE_RATES,
    RECALLS,
    curve_of,
    measure,
    resampled_average_precision,
)
from fraudray.training.experiments.feature_store import in_draw_order
from fraudray.training.experiments.trainers import FoldRows

_ROWS_TO_WARM_UP = 8


@dataclass
class Run:
    """A trained model's outputs on a fold's test rows, and what they cost."""

    margins: np.ndarray  # of the test rows
    labels: np.ndarray
    weights: np.ndarray | None
    clusters: np.ndarray
    calibration: Calibration
    threshold: float
    training_seconds: float
    scoring_seconds: float
    losses: list[dict[str, float]]  # a network's, by epoch

    @classmethod
    def of(cls, members: Sequence[Model], rows: FoldRows, trainer: Trainer, device: str = "cpu") -> "Run":
        for member in members:
            member.check_frauds(rows.fold.frauds_to_learn_from)
        started, spared = time.monotonic(), rows.cache.seconds_spared
        fitted = train_members(members, trainer)
        calibration = Calibration.fit(fitted.margins, trainer.labels, trainer.weights)
        threshold = choose_threshold(calibration(fitted.margins), trainer.labels, weights=trainer.weights)
        # Loading counts for every run, or the first to use the rows would seem slower than the rest.
        training_seconds = time.monotonic() - started + rows.cache.seconds_spared - spared

        layout = layout_read((family for member in members for family in member.families), rows.store.layout)
        test, clusters = rows.cached(("tested", layout.width), partial(_tested, rows, layout))
        predictor = load_predictor([member.name for member in members], fitted.files)
        predictor.log_odds(Batch.of(test.features[:_ROWS_TO_WARM_UP], layout), device)
        started = time.monotonic()
        margins = predictor.log_odds(Batch.of(test.features, layout), device)
        scoring_seconds = time.monotonic() - started
        losses: list[dict[str, float]] = next(
            (json.loads(text) for name, text in fitted.files.items() if name.endswith(CURVE_FILE)), []
        )
        return cls(
            margins,
            test.labels,
            test.weights,
            clusters,
            calibration,
            threshold,
            training_seconds,
            scoring_seconds,
            losses,
        )

    @property
    def average_precision(self) -> float:
        return curve_of(self.margins, self.labels, self.weights).measures()["average_precision"]

    def summary(self, at_half: bool = False) -> dict[str, Any]:
        """The run's measures, small enough for the driver to hold. `at_half` alerts where the raw model says 0.5."""
        log_odds = self.margins if at_half else self.calibration.log_odds(self.margins)
        threshold = 0.5 if at_half else self.threshold
        alerts, labels = sigmoid(log_odds) >= threshold, self.labels.astype(np.int64)
        # The rows are in random order, so the first of each class are a fair sample.
        fewest = np.bincount(labels).min()
        balanced = np.concatenate([np.flatnonzero(labels == label)[:fewest] for label in (0, 1)])
        weights, curve = self.weights, curve_of(self.margins, labels, self.weights)
        alike, _ = Examples(balanced, labels[balanced], weights=at(weights, balanced)).with_classes_alike()
        return {
            "natural": measure(self.margins, alerts, labels, weights),
            "balanced": measure(self.margins[balanced], alerts[balanced], alike.labels, alike.weights),
            "log_loss": float(np.average(np.logaddexp(0, log_odds) - labels * log_odds, weights=weights)),
            "f1_at_half": measure(self.margins, self.margins >= 0, labels, weights)["f1"],
            "threshold": threshold,
            "training_seconds": self.training_seconds,
            "scoring_rows_a_second": len(labels) / self.scoring_seconds,
            "losses": self.losses,
            "precisions": curve.precision[np.searchsorted(curve.recall, RECALLS - 1e-12)].tolist(),
            "recalls": np.interp(FALSE_POSITIVE_RATES, curve.false_positive_rate, curve.recall).tolist(),
            "resampled": resampled_average_precision(self.margins, labels, self.clusters, weights).tolist(),
        }


def _tested(rows: FoldRows, layout: Layout) -> tuple[Examples, np.ndarray]:
    """A fold's test rows, and the cluster of each."""
    timeline = rows.timeline()
    tested = timeline.tested(rows.fold)
    [test] = rows.examples(timeline, [tested], layout)
    return test, _clusters(timeline.index)[in_draw_order(timeline.index, tested)]


def _clusters(index: pa.Table) -> np.ndarray:
    """One number for all of a card's rows, and the same in every run, which card keys are not."""
    cards, draws = index[Col.CARD].to_numpy(), index["draw"].to_numpy()
    _, card = np.unique(cards, return_inverse=True)
    lowest = np.full(card.max() + 1, draws.max())
    np.minimum.at(lowest, card, draws)
    return np.where(cards == NO_KEY, draws, lowest[card])
