"""The features of entities, whose rows lie in every card's partition.

Each partition sends the rows of the keys in demand, in a few narrow columns, to buckets by entity and key. Most of the
look-back goes as totals. A task computes a bucket's features, and sends them back. A bucket with a very busy key is
split by time, and holds more of its rows as totals.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fraudray.arguments import Progress
from fraudray.columns import Col
from fraudray.data.coverage import Activity
from fraudray.data.keys import parts_by_key
from fraudray.data.reading.span import Span
from fraudray.data.storage.spills import Spill
from fraudray.features.across_cards import EntityPlan
from fraudray.features.feature_set import FeatureSet
from fraudray.features.inputs import Columns, LazyColumns, taken
from fraudray.features.totals import is_worth_adding_up, must_stay, rolled_up, summed_span, window_edges
from fraudray.features.windows import EXACT_SPAN
from fraudray.history import read_plan
from fraudray.history.buckets import Buckets, OrderedRows, PartitionSlice
from fraudray.history.shuffle import Shuffle
from fraudray.runtime.resources import cluster_cpus
from fraudray.runtime.tasks import run_tasks

_ORIGIN = ["slice", "place"]  # where a row's features go. History needs none, and is sent without them.
_SWOLLEN = 1.5  # times the rows that a task is sized for
_USUAL_WIDTH = 100  # an entity's features and own columns, past which a task takes fewer rows
_PAST_ROWS_A_WANTED = 3  # that take the same memory
_TOTALS_A_ROW = 0.3
Batches = list[pa.RecordBatch]


@dataclass(frozen=True)
class _Shuffled:
    """A shuffle and its finished spills."""

    shuffle: Shuffle
    spills: Sequence[Spill]

    def batches(self, partition: int) -> Iterator[pa.RecordBatch]:
        return filter(len, self.shuffle.batches(self.spills, partition))


@dataclass(frozen=True)
class EntityFeatures:
    """The features of a run's wanted rows, by entity, where each slice of the cards' partitions can fetch its own."""

    names: Sequence[Sequence[str]] = field(default_factory=list)
    values: Sequence[_Shuffled] = field(default_factory=list)

    def of(self, number: int, positions: np.ndarray) -> Columns:
        """The features of some rows of one slice, by their positions in its order. NaN where a row has no key."""
        features: dict[str, np.ndarray] = {}
        for names, shuffled in zip(self.names, self.values, strict=True):
            batches = list(shuffled.batches(number))
            places = np.concatenate([np.zeros(0, np.int32), *(batch["place"].to_numpy() for batch in batches)])
            blank = np.full(len(names), np.nan, np.float32)
            values = np.concatenate([*(batch["values"].flatten().to_numpy() for batch in batches), blank])
            lookup = np.full(max(places.max(initial=0), positions.max(initial=0)) + 1, len(places))
            lookup[places] = np.arange(len(places))
            features |= dict(zip(names, values.reshape(-1, len(names)).take(lookup[positions], axis=0).T, strict=True))
        return features


class _BucketTask(NamedTuple):
    """The wanted rows of one entity's bucket in a span of time."""

    entity: int
    bucket: int
    span: Span


def compute_entities(
    buckets: Buckets, slices: Sequence[PartitionSlice], features: FeatureSet, progress: Progress
) -> EntityFeatures:
    """The features of each entity that the model uses."""
    if not (entities := EntityPlan.all_in(features)):
        return EntityFeatures()
    scratch = buckets.shuffle.scratch / "entities"
    width = max(_USUAL_WIDTH, *(len(entity.features) + len(entity.own_only) for entity in entities))
    most_rows = max(read_plan.ROWS_A_PARTITION * _USUAL_WIDTH // width, 1)
    past_rows = int(buckets.history_rows * max(_share_sent(entity, buckets.demand.span) for entity in entities))
    size = buckets.wanted_rows + past_rows * _USUAL_WIDTH // (width * _PAST_ROWS_A_WANTED)
    count = read_plan.parts(size, most_rows, cluster_cpus())
    routes = _Routes(entities, count, max(len(entity.summaries) for entity in entities))
    rows = Shuffle.begun(scratch / "rows", count * len(entities))
    summaries = Shuffle.begun(scratch / "summaries", rows.partitions * routes.most_summaries)
    routed = run_tasks(_Router(buckets, routes, rows, summaries), list(enumerate(slices)), "Routing entities", progress)
    row_spills, summary_spills, wanted, wanted_days = zip(*routed, strict=True)
    days = Activity.merged(wanted_days)
    tasks = [
        _BucketTask(entity, bucket, span)
        for (entity, bucket), size in np.ndenumerate(np.sum(wanted, axis=0))
        for span in _time_slices(days, size / most_rows)
    ]
    results = [Shuffle.begun(scratch / f"features-{entity}", len(slices)) for entity in range(len(entities))]
    sent = _shuffled(rows, row_spills, progress), _shuffled(summaries, summary_spills, progress)
    compute = _BucketWorker(routes, *sent, results, int(_SWOLLEN * _PAST_ROWS_A_WANTED * read_plan.ROWS_A_PARTITION))
    done = list(zip(tasks, run_tasks(compute, list(enumerate(tasks)), "Computing entities", progress), strict=True))
    for shuffle in (rows, summaries):
        shuffle.scratch.remove()
    values = [
        _shuffled(shuffle, [spills for task, spills in done if task.entity == entity], progress)
        for entity, shuffle in enumerate(results)
    ]
    return EntityFeatures([[feature.name for feature in entity.features] for entity in entities], values)


def _share_sent(entity: EntityPlan, wanted: Span) -> float:
    """About how many rows a row of history becomes. If they are more, a bucket's task rolls them up further."""
    summed = summed_span(entity.aggregates, wanted)
    return entity.reads_history - (1 - _TOTALS_A_ROW) * (summed.stop - summed.start) / entity.model.spec.past_span


def _shuffled(shuffle: Shuffle, by_task: Sequence[Sequence[Spill]], progress: Progress) -> _Shuffled:
    return _Shuffled(shuffle, shuffle.divided([spill for spills in by_task for spill in spills], progress))


def _time_slices(days: Activity, size: float) -> list[Span]:
    """The spans of the tasks for a bucket whose wanted rows fill `size` tasks. Each has an equal share of the run's."""
    if not size:
        return []
    whole = Span(days.first, days.last + 1)
    if size <= _SWOLLEN:
        return [whole]
    counts, firsts, lasts = np.array([days.days[day] for day in sorted(days.days)]).T
    passed = np.cumsum(counts) / counts.sum()
    shares, times = np.ravel([passed - counts / counts.sum(), passed], "F"), np.ravel([firsts, lasts], "F")
    edges = np.interp(np.linspace(0, 1, int(np.ceil(size)) + 1)[1:-1], shares, times).astype(np.int64)
    return [Span(*ends) for ends in pairwise([whole.start, *np.unique(edges).tolist(), whole.stop])]


@dataclass(frozen=True)
class _Routes:
    """Which partitions of the two shuffles hold each entity's buckets. A bucket's number is added to the first."""

    entities: Sequence[EntityPlan]
    buckets: int  # for each entity
    most_summaries: int  # of any entity

    def first_of_rows(self, entity: int) -> int:
        return entity * self.buckets

    def first_of_summary(self, entity: int, summary: int) -> int:
        return (entity * self.most_summaries + summary) * self.buckets

    def routed(self, table: pa.Table, first: int) -> pa.Table:
        return table.append_column(Col.PARTITION, [parts_by_key(table[Col.KEY].to_numpy(), self.buckets) + first])


@dataclass(frozen=True)
class _Router:
    """The work of one task: it spills a slice's rows and summaries for every entity."""

    buckets: Buckets
    routes: _Routes
    rows: Shuffle
    summaries: Shuffle

    def __call__(self, task: tuple[int, PartitionSlice]) -> tuple[list[Spill], list[Spill], np.ndarray, Activity]:
        """The spills, and the counts of the slice's wanted rows by entity and bucket, and by day."""
        (number, part), routes = task, self.routes
        rows = self.buckets.read(part)
        in_slice, positions = rows.in_slice[rows.order], np.flatnonzero(rows.wanted[rows.order])
        own = rows.columns if in_slice.all() else taken(rows.columns, np.flatnonzero(in_slice))
        tables, summaries, wanted = [], [], np.zeros((len(routes.entities), routes.buckets), np.int64)
        for entity, plan in enumerate(routes.entities):
            first = routes.first_of_rows(entity)
            asking, *past = (routes.routed(table, first) for table in self._sent(plan, rows, positions, number))
            tables += [asking, *filter(len, past)]
            wanted[entity] = np.bincount(asking[Col.PARTITION].to_numpy() - first, minlength=routes.buckets)
            for place, summary in enumerate(plan.summaries):
                summaries.append(routes.routed(summary.summarise(own), routes.first_of_summary(entity, place)))
        spills = self.rows.spill(number, tables), self.summaries.spill(number, summaries)
        return *spills, wanted, Activity.of(rows.columns[Col.TIME][positions], "UTC")

    def _sent(self, plan: EntityPlan, rows: OrderedRows, wanted: np.ndarray, number: int) -> Iterator[pa.Table]:
        """An entity's wanted rows, and then any history that they may need: as rows, and as totals."""
        demand = self.buckets.demand
        places = np.flatnonzero(demand.may_need(keys := rows.columns[plan.column]))
        sent, in_table = plan.columns_to_send(taken(rows.columns, places)), rows.order[places]
        asking = np.flatnonzero(is_wanted := rows.wanted[in_table])
        origin = {"slice": np.full(len(asking), number, np.int32), "place": places[asking].astype(np.int32)}
        yield pa.table({**taken(sent, asking), **origin})
        assert len(asking) == np.count_nonzero(keys[wanted]), "a wanted row's key is not in demand"
        assert demand.span.holds(sent[Col.TIME][asking]).all(), "totals would stand for rows that a window cuts"
        if not plan.reads_history:
            return
        span, past, is_past = demand.span, plan.as_history(sent), rows.in_slice[in_table] & ~is_wanted
        summed = np.flatnonzero(is_past & summed_span(plan.aggregates, span).holds(sent[Col.TIME]))
        if is_worth_adding_up((old := taken(past, summed))[Col.KEY]):
            yield rolled_up(plan.as_events(old), window_edges(plan.aggregates, span))
            is_past[summed] = False
        yield pa.table(dict(taken(past, np.flatnonzero(is_past))))


@dataclass(frozen=True)
class _BucketWorker:
    """The work of one task: it computes a bucket's features, and spills them by the slice that each row is in."""

    routes: _Routes
    rows: _Shuffled
    summaries: _Shuffled
    results: Sequence[Shuffle]
    most_past_rows: int  # before the older ones are rolled up

    def __call__(self, numbered: tuple[int, _BucketTask]) -> list[Spill]:
        number, (entity, bucket, span) = numbered
        plan = self.routes.entities[entity]
        wanted, past, totals = self._read(plan, self.routes.first_of_rows(entity) + bucket, span)
        if not (count := sum(map(len, wanted))):
            return []
        firsts = (self.routes.first_of_summary(entity, place) for place in range(len(plan.summaries)))
        summaries = [self.summaries.batches(first + bucket) for first in firsts]
        matrix, lines = plan.compute(_joined([*wanted, *past]), count, summaries, totals)
        origins = pa.Table.from_batches(wanted).select(_ORIGIN).take(lines).rename_columns([Col.PARTITION, "place"])
        values = pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])
        return self.results[entity].spill(number, [origins.append_column("values", values)])

    def _read(self, plan: EntityPlan, partition: int, span: Span) -> tuple[Batches, Batches, pa.Table | None]:
        """The rows that get features, the others that they need, and totals. Too many old rows become totals too."""
        wanted, recent, past, totals = Batches(), Batches(), Batches(), Batches()
        past_rows = kept_rows = 0
        for batch in self.rows.batches(partition):
            if "place" in batch.column_names:
                wanted += _where(batch, is_wanted := span.holds(batch[Col.TIME].to_numpy()))
                batch = batch.drop_columns([*_ORIGIN, *plan.own_only]).filter(~is_wanted)
            (totals if plan.are_totals(batch) else past).append(batch)
            past_rows += len(batch)
            if past and past_rows > max(self.most_past_rows, kept_rows):
                held, reach = pa.record_batch(dict(_joined(past))), span.with_past(plan.model.spec)
                times, exact_from = held[Col.TIME].to_numpy(), span.start - EXACT_SPAN
                recent += _where(held, Span(exact_from, reach.stop).holds(times))
                older = _joined([held.filter(Span(reach.start, exact_from).holds(times))])
                stays = must_stay(plan.aggregates, older, span)
                events = pa.record_batch(plan.as_events(older)).filter(~stays)
                past = [pa.record_batch(dict(older)).filter(stays)]
                totals = rolled_up(_joined([*totals, events]), window_edges(plan.aggregates, span)).to_batches()
                past_rows, kept_rows = 0, sum(map(len, (*past, *totals)))
        return wanted, recent + past, pa.Table.from_batches(totals) if totals else None


def _where(batch: pa.RecordBatch, chosen: np.ndarray) -> Batches:
    return [] if not chosen.any() else [batch if chosen.all() else batch.filter(chosen)]


def _joined(batches: Batches) -> Columns:
    """The batches' columns. One that history lacks ends with the wanted rows."""
    named = [(batch, set(batch.column_names)) for batch in batches]

    def joined(name: str) -> np.ndarray:
        return np.concatenate([batch[name].to_numpy() for batch, own in named if name in own])

    return LazyColumns([name for name in batches[0].column_names if name not in _ORIGIN], joined)
