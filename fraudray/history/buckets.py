"""Bucketed rows, and reading one partition of them back in key and time order."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from fraudray.clock import LATEST, NO_TIME, local_days
from fraudray.columns import Col
from fraudray.config.specs import Spec
from fraudray.data.keys import NO_KEY
from fraudray.data.reading.span import Span
from fraudray.data.storage.spills import Spill
from fraudray.features.inputs import Columns, columns_of
from fraudray.features.ordering import usable_in_order
from fraudray.history import read_plan
from fraudray.history.copies import CONFLICT, CopyRule
from fraudray.history.demand import Demand
from fraudray.history.narrowing import widened
from fraudray.history.set_aside import STRAY, WITHOUT_HISTORY, RowFault, count_faults
from fraudray.history.shuffle import Shuffle

_SKEWED = 1.5  # times the mean partition


@dataclass(frozen=True)
class PartitionSlice:
    """One task's part of a partition. If a key has very many rows, its partition is split by time across tasks."""

    partition: int
    number: int = 0
    of: int = 1


@dataclass(frozen=True)
class OrderedRows:
    """A slice's rows, with the earlier rows that they need."""

    table: pa.Table  # strays, and copies that do not count, have their `problem`
    order: np.ndarray  # positions of the usable rows, by key and time
    in_slice: np.ndarray  # false for the rows that are there only as another slice's past
    is_history: np.ndarray  # the slice's rows that are not wanted, less those that were read only as possible copies
    problem: np.ndarray  # as in the table, and also for the rows that lack their history, which still serve as history

    @cached_property
    def columns(self) -> Columns:
        """The columns of the usable rows, in order."""
        return columns_of(self.table, self.order)

    @cached_property
    def wanted(self) -> np.ndarray:
        """A mask of the slice's own input rows, usable or not."""
        return self.table[Col.WANTED].to_numpy() & self.in_slice

    @cached_property
    def positions(self) -> np.ndarray:
        """Where the rows that get features lie in the order."""
        return np.flatnonzero((self.wanted & (self.problem == 0))[self.order])

    @cached_property
    def ranks(self) -> np.ndarray:
        """For each wanted row in the order, how many come before it."""
        return np.cumsum(self.wanted[self.order], dtype=np.int32) - 1

    @property
    def rejected(self) -> np.ndarray:
        """Where the wanted rows that get none lie in the table."""
        return np.flatnonzero(self.wanted & (self.problem != 0))


@dataclass(frozen=True)
class Buckets:
    """A run's rows, where all rows of one key are in one partition."""

    spec: Spec
    rule: CopyRule
    reach: Span
    shuffle: Shuffle
    spills: Sequence[Spill]
    in_place: Callable[[int], Iterable[pa.RecordBatch]] | None  # a partition's history that stays in the cache
    wanted_rows: int  # that are usable
    history_rows: int
    demand: Demand
    stray_days: Collection[int] = ()
    days_without_history: Sequence[int] = ()  # whose rows get no features

    @property
    def has_rows(self) -> bool:
        return bool(self.spills or self.in_place)

    def rejecting(self, days_without_history: Sequence[int]) -> "Buckets":
        """The same rows, of which those on these days get no features."""
        return replace(self, days_without_history=days_without_history)

    def slices(self, wanted_rows: Mapping[int, int]) -> list[PartitionSlice]:
        """Every partition's slices. The rows alone decide them, so that a run resumes on a cluster of any size."""
        partitions = range(self.shuffle.partitions)
        usual = max(sum(wanted_rows.values()) / len(partitions), read_plan.FEWEST_ROWS_A_TASK)
        sizes = [wanted_rows.get(partition, 0) / usual for partition in partitions]
        counts = [int(np.ceil(size)) if self.spec.time and size > _SKEWED else 1 for size in sizes]
        return [PartitionSlice(partition, n, count) for partition, count in enumerate(counts) for n in range(count)]

    def read(self, part: PartitionSlice, every_key: bool = True) -> OrderedRows:
        """One slice's rows and their past. Keys without a wanted row end the order, or are left out of it."""
        return self._ordered(self._batches(part.partition), part, every_key)

    def read_cards(self, partition: int, choose: Callable[[pa.RecordBatch], np.ndarray]) -> OrderedRows:
        """The rows of a partition that are in the masks from `choose`, with all other rows of their cards."""
        batches = list(self._batches(partition))
        masks = list(map(choose, batches))
        if self.spec.card:
            cards = [rows[Col.CARD].to_numpy() for rows in batches]
            chosen = np.concatenate([keys[mask & (keys != NO_KEY)] for keys, mask in zip(cards, masks, strict=True)])
            masks = [mask | np.isin(keys, chosen) for keys, mask in zip(cards, masks, strict=True)]
        return self._ordered(map(pa.RecordBatch.filter, batches, masks), PartitionSlice(partition), every_key=True)

    def _batches(self, partition: int) -> Iterator[pa.RecordBatch]:
        yield from self.shuffle.batches(self.spills, partition)
        yield from self.in_place(partition) if self.in_place else ()

    def _ordered(self, batches: Iterable[pa.RecordBatch], part: PartitionSlice, every_key: bool) -> OrderedRows:
        rows = widened(batches, self.spec)
        # Before the partition is split by time, since copies may lie on both sides of an edge.
        rows = self._with_strays_marked(rows if self.rule.by_version else self.rule.apply(rows))
        in_slice = np.ones(len(rows), bool)
        if part.of > 1:
            times = rows[Col.TIME].to_numpy()
            wanted = times[rows[Col.WANTED].to_numpy()]
            places = len(wanted) * np.arange(1, part.of) // part.of
            edges = [NO_TIME, *np.partition(wanted, places)[places].tolist(), LATEST]
            own = Span(*edges[part.number : part.number + 2])
            needed = own.with_past(self.spec).holds(times)
            rows, in_slice = rows.filter(needed), own.holds(times[needed])
        is_history = in_slice & ~rows[Col.WANTED].to_numpy() & self.spec.uses_past
        if self.spec.time:
            is_history &= self.reach.holds(rows[Col.TIME].to_numpy())
        order = usable_in_order(rows, self.rule.key, rows[Col.WANTED].to_numpy(), every_key)
        problem = rows[Col.PROBLEM].to_numpy().copy()
        if self.days_without_history:
            days = local_days(rows[Col.TIME].to_numpy()[order], self.spec.timezone)
            problem[order[np.isin(days, self.days_without_history)]] = WITHOUT_HISTORY
        return OrderedRows(rows, order, in_slice, is_history, problem)

    def faults(self, rows: OrderedRows, among: np.ndarray) -> Counter[RowFault]:
        """The conflicts and strays among the rows at some places in a slice's table."""
        return count_faults(rows.table, rows.problem, among, self.rule.origins)

    def history_faults(self, rows: OrderedRows) -> Counter[RowFault]:
        """The conflicts in a slice's history. A stray lies in no wanted row's look-back, so it costs nothing."""
        return self.faults(rows, np.flatnonzero(rows.is_history & (rows.problem == CONFLICT)))

    def _with_strays_marked(self, rows: pa.Table) -> pa.Table:
        if not self.stray_days:
            return rows
        problem = rows[Col.PROBLEM].to_numpy().copy()
        usable = np.flatnonzero(problem == 0)
        days = local_days(rows[Col.TIME].to_numpy()[usable], self.spec.timezone)
        problem[usable[np.isin(days, list(self.stray_days))]] = STRAY
        return rows.set_column(rows.column_names.index(Col.PROBLEM), Col.PROBLEM, [problem])
