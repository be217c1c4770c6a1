"""What rows look like, as counts that add up across partitions."""

from collections.abc import Iterable, Mapping

import numpy as np
from pydantic import BaseModel, ConfigDict

from fraudray.clock import NO_TIME
from fraudray.columns import Col
from fraudray.config.specs import Spec
from fraudray.data.keys import NO_KEY
from fraudray.data.reading.rows import WHERE, fields
from fraudray.features.feature_set import FeatureSet
from fraudray.features.inputs import Columns

# By feature: rows in each bin, and then the missing ones. There are also ROWS, AMOUNTS, SCORES, `empty.COLUMN`,
# and the rows that meet each `where.NAME`.
Counts = dict[str, list[int]]
ROWS, AMOUNTS, SCORES, EMPTY = "all.rows", "all.amounts", "all.scores", "empty."
SCORE_EDGES = np.geomspace(1e-6, 1, 25)[1:-1]
BINS_A_DECADE, _SMALLEST_DECADE, _DECADES = 10, -4, 17
AMOUNT_BINS = _DECADES * BINS_A_DECADE
_BINS = 10
# The card is checked before scoring.
_NEVER_EMPTY = (Col.ID, Col.LABEL, Col.TIME, Col.AMOUNT, Col.VERSION, Col.APPLIES, Col.CARD)


class Profile(BaseModel):
    """Histograms of the training rows, to measure drift by. A category's last bin is its rare and unseen values."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    edges: dict[str, list[float]]
    counts: Counts
    alert_rate: float = 0

    @classmethod
    def of(cls, features: FeatureSet, matrix: np.ndarray, inputs: Counts) -> "Profile":
        edges = {}
        for name, codes, values in zip(features.names, features.layout.codes, matrix.T, strict=False):
            known = values[~np.isnan(values)]
            if codes:
                edges[name] = sorted({*range(min(codes - 1, _BINS)), codes - 2})
            elif name != "weekday":  # every night has just one
                deciles = np.quantile(known if len(known) else [0], np.arange(1, _BINS) / _BINS, method="lower")
                edges[name] = np.unique(deciles).tolist()
        return cls(edges=edges, counts=cls(edges=edges, counts={}).count(features, matrix) | inputs)

    def with_scores(self, scores: np.ndarray, threshold: float, stands_for: np.ndarray | None = None) -> "Profile":
        """This profile with the histogram and alert rate of the held-out scores, which may be a weighted sample."""
        counts, alert_rate = count_scores(scores, stands_for), np.average(scores >= threshold, weights=stands_for)
        return Profile(edges=self.edges, counts=self.counts | counts, alert_rate=float(alert_rate))

    def count(self, features: FeatureSet, matrix: np.ndarray) -> Counts:
        """Histograms of other rows, in this profile's bins."""
        counts = {}
        for name, values in zip(features.names, matrix.T, strict=False):
            if name in self.edges:
                missing = np.count_nonzero(np.isnan(values))
                above = [len(values) - missing, *(np.count_nonzero(values > edge) for edge in self.edges[name]), 0]
                counts[name] = [*(-np.diff(np.array(above))).tolist(), int(missing)]
        return counts


def count_scores(scores: np.ndarray, stands_for: np.ndarray | None = None) -> Counts:
    """The histogram of some scores."""
    counts = np.bincount(np.searchsorted(SCORE_EDGES, scores), stands_for, len(SCORE_EDGES) + 1)
    return {SCORES: counts.astype(int).tolist()}


def amount_bins(amounts: np.ndarray) -> np.ndarray:
    """Each amount's bin, by its size whatever its sign. Zero is in the first."""
    with np.errstate(divide="ignore"):
        decades = np.log10(np.abs(amounts)).clip(min=_SMALLEST_DECADE) - _SMALLEST_DECADE
    return np.minimum((decades * BINS_A_DECADE).astype(int), AMOUNT_BINS - 1)


def count_inputs(spec: Spec, columns: Columns, rows: np.ndarray) -> Counts:
    """Counts of the filled and empty rows of each input column, and a histogram of the amounts that are not zero."""
    counts = {ROWS: [len(rows)]}
    if spec.amount:
        amounts = columns[Col.AMOUNT][rows]
        counts[AMOUNTS] = np.bincount(amount_bins(amounts[amounts != 0]), minlength=AMOUNT_BINS).tolist()
    for field in fields(spec):
        if field.role not in _NEVER_EMPTY and not field.role.startswith(WHERE):
            values = columns[field.role][rows]
            blank = NO_KEY if values.dtype.kind == "u" else NO_TIME
            is_empty = np.isnan(values) if values.dtype.kind == "f" else values == blank
            empty = int(np.count_nonzero(is_empty))
            counts[EMPTY + field.column] = [len(rows) - empty, empty]
    return counts


def count_filtered(spec: Spec, columns: Columns, rows: np.ndarray) -> Counts:
    """How many of the rows meet each aggregate's `where`."""
    return {WHERE + name: [int(np.count_nonzero(columns[WHERE + name][rows]))] for name in spec.filters.values()}


def added(parts: Iterable[Mapping[str, list[int]]]) -> Counts:
    """The sum of several sets of counts."""
    totals: dict[str, np.ndarray] = {}
    for part in parts:
        for key, counts in part.items():
            totals[key] = totals.get(key, 0) + np.array(counts)
    return {key: counts.tolist() for key, counts in totals.items()}
