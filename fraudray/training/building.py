"""The labelled rows with their features, written to the feature store by partition. Of a large table, a sample."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa

from fraudray.arguments import Progress
from fraudray.clock import DAY, EARLIEST, LATEST
from fraudray.columns import Col
from fraudray.config.specs import Spec
from fraudray.data.keys import NO_KEY, draws
from fraudray.data.reading.rows import DUPLICATE
from fraudray.data.reading.values.weights import checked_weights
from fraudray.features.inputs import Columns, taken
from fraudray.features.new_cards import new_card_features
from fraudray.features.profile import Counts, count_filtered, count_inputs
from fraudray.history.buckets import OrderedRows
from fraudray.history.copies import SUPERSEDED
from fraudray.history.feature_pipeline import FeaturePipeline
from fraudray.runtime.tasks import run_tasks
from fraudray.training.experiments.feature_store import FeatureStore
from fraudray.training.folds import STANDS_FOR
from fraudray.training.sample import TrainingSample

# The pilot's rows and the sample each only estimate where the test rows begin.
_SURELY_UNTESTED = 0.9


def learnable(spec: Spec, columns: Columns, mature_until: int) -> np.ndarray:
    """The positions of the wanted rows that have a label to learn from."""
    mature = columns[Col.TIME] <= mature_until if spec.time else np.True_
    counts = columns.get(Col.APPLIES, np.True_) & (columns.get(Col.WEIGHT, 1) != 0)
    return np.flatnonzero(columns[Col.WANTED] & counts & mature & (columns[Col.LABEL] >= 0))


@dataclass(frozen=True)
class Totals:
    """Exact counts of the rows to learn from, whether or not the sample has them."""

    rows: int
    frauds: int
    without_card: int
    first_time: int
    last_time: int

    @classmethod
    def of(cls, spec: Spec, rows: Columns) -> "Totals":
        labels, times = rows[Col.LABEL], rows[Col.TIME] if spec.time else np.zeros(0, np.int64)
        without_card = np.count_nonzero(rows[Col.CARD] == NO_KEY) if spec.card else len(labels)
        first, last = times.min(initial=LATEST), times.max(initial=EARLIEST)
        return cls(*map(int, (len(labels), np.count_nonzero(labels), without_card, first, last)))

    @classmethod
    def merged(cls, parts: Iterable["Totals"]) -> "Totals":
        rows, frauds, without_card, firsts, lasts = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(sum(rows), sum(frauds), sum(without_card), min(firsts), max(lasts))


@dataclass(frozen=True)
class BuiltPartition:
    """What a task counted in its partition."""

    totals: Totals
    kept: int  # of those rows
    left_out: dict[str, int]  # the others, by reason
    inputs: Counts


@dataclass(frozen=True)
class PartitionBuilder:
    """Writes any partition's part of a sample to the feature store, as the work of one task."""

    pipeline: FeaturePipeline
    store: FeatureStore
    mature_until: int
    seed: int
    sample: TrainingSample = field(default_factory=TrainingSample)

    def __call__(self, partition: int) -> BuiltPartition:
        spec, (rows, chosen) = self.pipeline.features.spec, self._read(partition)
        columns, kept = rows.columns, self._write(partition, rows, chosen)
        labels, wanted, applies = columns[Col.LABEL], columns[Col.WANTED], columns.get(Col.APPLIES, np.True_)
        mature = columns[Col.TIME] <= self.mature_until if spec.time else np.True_
        left_out = {
            "duplicate": int(np.sum(rows.wanted & (rows.problem == DUPLICATE))),
            "superseded": int(np.sum(rows.wanted & (rows.problem == SUPERSEDED))),
            "outside label_applies": int(np.sum(wanted & ~applies)),
            "unlabelled": int(np.sum(wanted & applies & mature & (labels < 0))),
            "weightless": int(np.sum(wanted & applies & mature & (labels >= 0))) - len(chosen),
            "too young": int(np.sum(wanted & applies & ~mature)),
        }
        # A filter often picks rows that get no label, such as declined ones.
        inputs = count_inputs(spec, columns, chosen) | count_filtered(spec, columns, wanted & mature)
        return BuiltPartition(Totals.of(spec, taken(columns, chosen)), kept, left_out, inputs)

    def count(self, partition: int) -> Totals:
        rows, chosen = self._read(partition)
        return Totals.of(self.pipeline.features.spec, taken(rows.columns, chosen))

    def write(self, partition: int) -> None:
        self._write(partition, *self._read(partition))

    def in_sample(self, partition: int, rows: OrderedRows) -> np.ndarray:
        """The positions of the rows that will be written, or whose copies will."""
        chosen = learnable(self.pipeline.features.spec, rows.columns, self.mature_until)
        return chosen if self.sample.is_whole else np.unique(self._sampled(partition, rows, chosen)[2])

    def _read(self, partition: int) -> tuple[OrderedRows, np.ndarray]:
        """A partition's rows, and the positions of those to learn from."""
        spec, rows = self.pipeline.features.spec, self.pipeline.read(partition)
        chosen = learnable(spec, rows.columns, self.mature_until)
        if spec.weight:
            checked_weights(rows.columns[Col.WEIGHT][chosen], spec)
        return rows, chosen

    def _write(self, partition: int, rows: OrderedRows, chosen: np.ndarray) -> int:
        """Write the sample's part of the chosen rows, and of their copies as new cards. Return how many real rows."""
        matrix, index, _ = self._sampled(partition, rows, chosen)
        self.store.write(partition, list(matrix.T), pa.table(index))
        return int(np.count_nonzero(~index["copy"]))

    def _sampled(
        self, partition: int, rows: OrderedRows, chosen: np.ndarray
    ) -> tuple[np.ndarray, dict[str, np.ndarray], np.ndarray]:
        """That part's matrix and index, and the position of the row behind each line."""
        features, columns = self.pipeline.features, rows.columns
        spec, own = features.spec, self.store.layout.own
        origins = drawn = chosen[self.sample.drawn(spec, taken(columns, chosen), self.seed)]
        matrix = self.pipeline.whole_matrix(partition, rows, drawn)
        if spec.uses_history:
            copies, copied = new_card_features(features, columns, chosen, drawn, matrix, self.seed)
            matrix, origins = np.concatenate([matrix.T, copies.T], axis=1).T, np.append(drawn, copied)
        content = matrix[:, :own].view(np.uint32).sum(axis=1, dtype=np.uint64)
        # Without a time, equal rows are told apart by place, or they would all fall on one side of the split.
        moment = columns[Col.TIME] if spec.time else columns[Col.ROW]
        draw = draws(self.seed, content, moment[origins]) >> np.uint64(1)
        index = {
            "order": columns[Col.TIME][origins] if spec.time else draw.astype(np.int64),
            "draw": draw,
            "origin": draw[np.searchsorted(drawn, origins)],
            Col.LABEL: columns[Col.LABEL][origins],
            Col.CARD: columns[Col.CARD][origins] if spec.card else np.zeros(len(origins), np.uint64),
            "has_past": features.has_past(matrix),
            "copy": np.arange(len(origins)) >= len(drawn),
        }
        if spec.time:
            index["day"] = (index["order"] / DAY).astype(np.float32)
        if spec.weight:
            index[Col.WEIGHT] = columns[Col.WEIGHT][origins].astype(np.float64)
        if not self.sample.is_whole:
            index[STANDS_FOR] = self.sample.stands_for(matrix[:, :own], index[Col.LABEL], draw)
            kept = np.flatnonzero(index[STANDS_FOR])
            return matrix.T.take(kept, axis=1).T, dict(taken(index, kept)), origins[kept]
        return matrix, index, origins


def choose_sample(
    builder: PartitionBuilder, most_rows: Callable[[int, int], int], untested: float, progress: Progress
) -> TrainingSample:
    """The sample of a table that may be too large. `most_rows` gives its size from the legitimate rows and frauds.

    A pilot model finds the rows that matter most. It learns from only the earliest `untested` share of the rows.
    """
    partitions = range(builder.store.partitions)
    totals = Totals.merged(run_tasks(builder.count, partitions, "Counting labels", progress))
    counts = totals.rows - totals.frauds, totals.frauds
    even = TrainingSample.even(*counts, most_rows(*counts))
    if even.is_whole or not (untested and totals.frauds):
        return even
    store = replace(builder.store, folder=builder.store.folder / "pilot")
    for_pilot = replace(builder, store=store, sample=TrainingSample.for_pilot(*counts))
    run_tasks(for_pilot.write, partitions, "Drawing a pilot's rows", progress)
    [sample] = run_tasks(partial(_with_pilot, even, untested), [store], "Fitting a pilot", progress)
    store.folder.remove()
    return sample


def _with_pilot(even: TrainingSample, untested: float, store: FeatureStore) -> TrainingSample:
    timeline, layout = store.timeline(), store.layout.up_to(0)
    is_known = np.ones(len(timeline.labels), bool)
    if untested < 1:
        is_known = timeline.order < timeline.order_at(timeline.natural, [untested * _SURELY_UNTESTED])[0]
    return even.with_pilot(store.examples(timeline, [is_known], layout.width)[0], layout)
