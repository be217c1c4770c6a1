"""The features of entities, whose rows lie in every card's partition.

Each partition sends its rows, in a few narrow columns, to buckets by entity and key. A task computes a bucket's
features, and sends them back. A bucket with a very busy key is split by time, and holds its older rows as daily totals.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa

from fraudray.arguments import Progress
from fraudray.columns import Col
from fraudray.data.coverage import Activity
from fraudray.data.keys import NO_KEY, parts_by_key
from fraudray.data.reading.span import Span
from fraudray.data.storage.batches import Spill
from fraudray.features.across_cards import Entity
from fraudray.features.events import EXACT_SPAN, as_events, rolled_up
from fraudray.features.feature_set import FeatureSet, categorical_roles
from fraudray.features.known_labels import summed
from fraudray.features.ordering import by_key_and_time, row_only_columns, shares_key
from fraudray.features.row import Columns
from fraudray.history import read_plan
from fraudray.history.bucketing import History
from fraudray.history.buckets import Buckets, PartitionSlice
from fraudray.history.shuffle import Shuffle
from fraudray.runtime.resources import cluster_cpus
from fraudray.runtime.tasks import run_tasks

_ORIGIN = ["slice", "place"]  # where a row's features go. History needs none, and is sent without them.
_SWOLLEN = 1.5  # times the rows that a task is sized for
Batches = list[pa.RecordBatch]


@dataclass(frozen=True)
class _Spilt:
    """Rows that have been shuffled."""

    shuffle: Shuffle
    spills: Sequence[Spill]

    def batches(self, partition: int) -> Iterator[pa.RecordBatch]:
        return filter(len, self.shuffle.batches(self.spills, partition))


@dataclass(frozen=True)
class EntityFeatures:
    """The features of a run's wanted rows, by entity, where each slice of the cards' partitions can fetch its own."""

    names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    values: Mapping[str, _Spilt] = field(default_factory=dict)

    def of(self, number: int, rows: np.ndarray) -> Columns:
        """The features of some rows of one slice, by their places in its order. NaN where a row has no key."""
        found: dict[str, np.ndarray] = {}
        for entity, names in self.names.items():
            batches = list(self.values[entity].batches(number))
            places = np.concatenate([np.zeros(0, np.int32), *(batch["place"].to_numpy() for batch in batches)])
            blank = np.full(len(names), np.nan, np.float32)
            values = np.concatenate([*(batch["values"].flatten().to_numpy() for batch in batches), blank])
            lookup = np.full(max(places.max(initial=0), rows.max(initial=0)) + 1, len(places))
            lookup[places] = np.arange(len(places))
            found |= dict(zip(names, values.reshape(-1, len(names)).take(lookup[rows], axis=0).T, strict=True))
        return found


def compute_entities(
    history: History, slices: Sequence[PartitionSlice], features: FeatureSet, progress: Progress
) -> EntityFeatures:
    """The features of each entity that the model uses."""
    names, buckets, stats = features.names_across_cards, history.buckets, history.stats
    entities = [entity for entity in Entity.all_in(features.spec) if entity.name in names]
    if not entities:
        return EntityFeatures()
    scratch = buckets.shuffle.scratch / "entities"
    each = read_plan.parts(stats.wanted.rows + stats.history_rows, read_plan.ROWS_A_PARTITION, cluster_cpus())
    rows, labels = (Shuffle.begun(scratch / name, each * len(entities)) for name in ("rows", "labels"))
    route = partial(_route, buckets, features, entities, rows, labels)
    routed = run_tasks(route, list(enumerate(slices)), "Routing entities", progress)
    row_spills, label_spills, wanted, wanted_days = zip(*routed, strict=True)
    days = Activity.merged(wanted_days)
    results = {entity.name: Shuffle.begun(scratch / f"features-{n}", len(slices)) for n, entity in enumerate(entities)}
    spilt = _spilt(rows, row_spills, progress), _spilt(labels, label_spills, progress)
    bucket = _Bucket(*spilt, names, results, 2 * read_plan.ROWS_A_PARTITION)
    tasks = [
        (entities[partition // each], partition, span)
        for partition, count in enumerate(np.sum(wanted, axis=0).tolist())
        for span in _time_slices(days, count)
    ]
    spills = run_tasks(bucket, list(enumerate(tasks)), "Computing entities", progress)
    for shuffle in (rows, labels):
        shuffle.scratch.remove()
    values = {
        name: _spilt(shuffle, [its for its, task in zip(spills, tasks, strict=True) if task[0].name == name], progress)
        for name, shuffle in results.items()
    }
    return EntityFeatures(names, values)


def _spilt(shuffle: Shuffle, by_task: Sequence[Sequence[Spill]], progress: Progress) -> _Spilt:
    return _Spilt(shuffle, shuffle.divided([spill for its in by_task for spill in its], progress))


def _time_slices(days: Activity, wanted: int) -> list[Span]:
    """The spans of the tasks for a bucket with this many wanted rows. Each holds an equal share of the run's rows."""
    if not wanted:
        return []
    size, whole = wanted / read_plan.ROWS_A_PARTITION, Span(days.first, days.last + 1)
    if size <= _SWOLLEN:
        return [whole]
    counts, firsts, lasts = np.array([days.days[day] for day in sorted(days.days)]).T
    passed = np.cumsum(counts) / counts.sum()
    shares, times = np.ravel([passed - counts / counts.sum(), passed], "F"), np.ravel([firsts, lasts], "F")
    edges = np.interp(np.linspace(0, 1, int(np.ceil(size)) + 1)[1:-1], shares, times).astype(np.int64)
    return [Span(*ends) for ends in pairwise([whole.start, *np.unique(edges).tolist(), whole.stop])]


def _route(
    buckets: Buckets,
    features: FeatureSet,
    entities: Sequence[Entity],
    rows: Shuffle,
    labels: Shuffle,
    task: tuple[int, PartitionSlice],
) -> tuple[list[Spill], list[Spill], np.ndarray, Activity]:
    """Spill one slice's rows and label totals for every entity, and count its wanted rows by bucket and by day."""
    number, part = task
    found, each = buckets.read(part), rows.partitions // len(entities)
    unsent = *row_only_columns(found.rows), *categorical_roles(features.spec)
    columns, in_slice = features.columns_of(found.rows, found.order, unsent), found.in_slice[found.order]
    is_wanted = in_slice & found.rows[Col.WANTED].to_numpy()[found.order]
    is_history = in_slice & ~is_wanted

    def routed(table: pa.Table, entity: Entity) -> pa.Table:
        bucket = parts_by_key(table["key"].to_numpy(), each)
        return table.append_column(Col.PARTITION, [bucket + entities.index(entity) * each])

    tables, totals, wanted = [], [], np.zeros(rows.partitions, np.int64)
    for entity in entities:
        own, has_key = entity.rows_of(columns), columns[entity.role] != NO_KEY
        places = np.flatnonzero(is_wanted & has_key).astype(np.int32)
        origin = {"slice": np.full(len(places), number, np.int32), "place": places}
        tables.append(routed(pa.table(_taken(own, places) | origin), entity))
        wanted += np.bincount(tables[-1][Col.PARTITION].to_numpy(), minlength=len(wanted))
        if entity.has_windows and len(past := np.flatnonzero(is_history & has_key)):
            tables.append(routed(pa.table(_taken(own, past)), entity))
        if features.spec.uses_labels:
            totals.append(routed(entity.label_totals({role: its[in_slice] for role, its in columns.items()}), entity))
    days = Activity.of(columns[Col.TIME][is_wanted], "UTC")
    return rows.spill(number, tables), labels.spill(number, totals), wanted, days


@dataclass(frozen=True)
class _Bucket:
    """The work of one task: the features of one bucket's wanted rows in a span of time."""

    rows: _Spilt
    labels: _Spilt
    names: Mapping[str, Sequence[str]]
    results: Mapping[str, Shuffle]
    most_older_rows: int  # before they are rolled up

    def __call__(self, task: tuple[int, tuple[Entity, int, Span]]) -> list[Spill]:
        number, (entity, partition, span) = task
        wanted, past, rolled = self._read(entity, partition, span)
        if not (count := sum(map(len, wanted))):
            return []
        read = _joined([*wanted, *past])
        events = as_events(_taken(read, np.flatnonzero(shares_key(read["key"], np.arange(count)))))
        if rolled:
            events = {name: np.append(values, rolled[name].to_numpy()) for name, values in events.items()}
        order = by_key_and_time(events["key"], events[Col.TIME])
        ordered, rows = _taken(events, order), np.flatnonzero(order < count)
        totals = list(self.labels.batches(partition))
        found = dict(entity.features(ordered, rows, [summed(pa.Table.from_batches(totals))] if totals else []))

        names = self.names[entity.name]
        values = np.stack([found.pop(name) for name in names], dtype=np.float32).T.ravel()
        origins = (
            pa.Table.from_batches(wanted).select(_ORIGIN).take(order[rows]).rename_columns([Col.PARTITION, "place"])
        )
        result = origins.append_column("values", pa.FixedSizeListArray.from_arrays(values, len(names)))
        return self.results[entity.name].spill(number, [result])

    def _read(self, entity: Entity, partition: int, span: Span) -> tuple[Batches, Batches, pa.Table | None]:
        """The rows that get features, the others that they need, and daily totals in place of too many of those."""
        reach = span.with_past(entity.spec)
        exact, before = Span(span.start - EXACT_SPAN, reach.stop), Span(reach.start, span.start - EXACT_SPAN)
        wanted, recent, older, rolled = Batches(), Batches(), Batches(), None
        older_rows = 0
        for batch in self.rows.batches(partition):
            times = batch[Col.TIME].to_numpy()
            is_wanted = span.holds(times) & ("place" in batch.column_names)
            wanted += _where(batch, is_wanted)
            recent += _where(batch, exact.holds(times) & ~is_wanted)
            older += _where(batch, is_older := before.holds(times))
            older_rows += int(np.count_nonzero(is_older))
            if older_rows > max(self.most_older_rows, len(rolled or ())):
                events, older, older_rows = pa.table(as_events(_joined(older))), [], 0
                rolled = rolled_up(pa.concat_tables([rolled, events]) if rolled else events)
        return wanted, recent + older, rolled


def _where(batch: pa.RecordBatch, chosen: np.ndarray) -> Batches:
    return [] if not chosen.any() else [batch if chosen.all() else batch.filter(chosen)]


def _joined(batches: Batches) -> Columns:
    names = (name for name in batches[0].column_names if name not in _ORIGIN)
    return {name: np.concatenate([batch[name].to_numpy() for batch in batches]) for name in names}


def _taken(columns: Columns, positions: np.ndarray) -> dict[str, np.ndarray]:
    return {name: values.take(positions) for name, values in columns.items()}
