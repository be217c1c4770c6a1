"""Computing the features of one bucket of an entity's keys."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fraudray.columns import Col
from fraudray.data.reading.span import Span
from fraudray.data.storage.spills import Spill
from fraudray.features.across_cards import EntityPlan
from fraudray.features.inputs import Columns, LazyColumns, taken
from fraudray.features.totals import is_worth_adding_up, must_stay, rolled_up, window_edges
from fraudray.features.windows import EXACT_SPAN
from fraudray.history.entity_routing import ORIGIN, BucketNumbering
from fraudray.history.shuffle import Shuffle, Shuffled

_ROWS_A_BUSY_KEY = 100  # from which adding rows up is quicker than ordering them
Batches = list[pa.RecordBatch]


class BucketTask(NamedTuple):
    """The wanted rows of one entity's bucket in a span of time."""

    entity: int
    bucket: int
    span: Span


@dataclass(frozen=True)
class BucketWorker:
    """The work of one task: it computes a bucket's features, and spills them by the slice that each row is in."""

    numbering: BucketNumbering
    rows: Shuffled
    summaries: Shuffled
    results: Sequence[Shuffle]
    most_past_rows: int  # before the older ones are rolled up

    def __call__(self, numbered: tuple[int, BucketTask]) -> list[Spill]:
        number, (entity, bucket, span) = numbered
        plan = self.numbering.entities[entity]
        wanted, past = self._read(plan, self.numbering.first_of_rows(entity) + bucket, span)
        if not (count := sum(map(len, wanted))):
            return []
        firsts = (self.numbering.first_of_summary(entity, place) for place in range(len(plan.summaries)))
        summaries = [self.summaries.batches(first + bucket) for first in firsts]
        totals = pa.Table.from_batches(past.totals) if past.totals else None
        matrix, lines = plan.compute(_joined([*wanted, *past.recent, *past.rows]), count, summaries, totals)
        origins = pa.Table.from_batches(wanted).select(ORIGIN).take(lines).rename_columns([Col.PARTITION, "place"])
        values = pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])
        return self.results[entity].spill(number, [origins.append_column("values", values)])

    def _read(self, plan: EntityPlan, partition: int, span: Span) -> tuple[Batches, "_Past"]:
        """The rows that get features, and what they need of the others."""
        wanted, past = Batches(), _Past(plan, span)
        for batch in self.rows.batches(partition):
            if "place" in batch.column_names:
                wanted += _where(batch, is_wanted := span.holds(batch[Col.TIME].to_numpy()))
                batch = batch.drop_columns([*ORIGIN, *plan.own_only]).filter(~is_wanted)
            past.add(batch, self.most_past_rows)
        if past.rows and is_worth_adding_up(_joined(past.rows)[Col.KEY], _ROWS_A_BUSY_KEY):
            past.roll_up()
        return wanted, past


@dataclass
class _Past:
    """A bucket's history, as it arrives. Its older rows can be turned into totals."""

    plan: EntityPlan
    span: Span  # of the rows that get features
    recent: Batches = field(default_factory=list)  # which stay as they are
    rows: Batches = field(default_factory=list)
    totals: Batches = field(default_factory=list)
    added: int = 0  # rows, since the last roll-up
    kept: int = 0  # rows and totals, by that one

    def add(self, batch: pa.RecordBatch, most: int) -> None:
        (self.totals if self.plan.are_totals(batch) else self.rows).append(batch)
        self.added += len(batch)
        if self.rows and self.added > max(most, self.kept):
            self.roll_up()

    def roll_up(self) -> None:
        plan, span, held = self.plan, self.span, _joined(self.rows)
        reach, exact_from = span.with_past(plan.model.spec), span.start - EXACT_SPAN
        older = taken(held, np.flatnonzero(Span(reach.start, exact_from).holds(held[Col.TIME])))
        stays = must_stay(plan.aggregates, older, span)
        self.recent.append(_batch(held, Span(exact_from, reach.stop).holds(held[Col.TIME])))
        self.rows = [_batch(older, stays)]
        events = plan.as_events(taken(older, np.flatnonzero(~stays)) if stays.any() else older)
        both = _joined([*self.totals, pa.record_batch(events)])
        self.totals = rolled_up(both, window_edges(plan.aggregates, span)).to_batches()
        self.added, self.kept = 0, sum(map(len, (*self.rows, *self.totals)))


def _batch(columns: Columns, chosen: np.ndarray) -> pa.RecordBatch:
    return pa.record_batch(dict(taken(columns, np.flatnonzero(chosen))))


def _where(batch: pa.RecordBatch, chosen: np.ndarray) -> Batches:
    return [] if not chosen.any() else [batch if chosen.all() else batch.filter(chosen)]


def _joined(batches: Batches) -> Columns:
    """The batches' columns. One that history lacks ends with the wanted rows."""
    named = [(batch, set(batch.column_names)) for batch in batches]

    def joined(name: str) -> np.ndarray:
        return np.concatenate([batch[name].to_numpy() for batch, own in named if name in own])

    return LazyColumns([name for name in batches[0].column_names if name not in ORIGIN], joined)
