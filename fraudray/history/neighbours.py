"""Fetching the lists of neighbours, whose rows lie in every card's partition.

Each slice sends the rows that want neighbours to buckets by key, as questions. Then each sends the rows that have a key
which was asked about. A task answers a bucket's questions, or those of one period if a key is very busy.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import or_
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fraudray.arguments import Progress
from fraudray.columns import Col
from fraudray.data.keys import parts_by_key
from fraudray.data.reading.span import Span
from fraudray.data.storage.spills import Spill
from fraudray.features.inputs import taken
from fraudray.features.neighbour_lists import NeighbourLists
from fraudray.features.neighbour_search import NeighbourSearch, key_column
from fraudray.history import read_plan
from fraudray.history.buckets import Buckets, OrderedRows, PartitionSlice
from fraudray.history.key_filter import KeyFilter
from fraudray.history.shuffle import Shuffle, Shuffled
from fraudray.runtime.resources import cluster_cpus
from fraudray.runtime.tasks import run_tasks

Choice = Callable[[int, OrderedRows], np.ndarray]  # the positions, in a slice's order, of the rows that get neighbours
_QUESTIONS_A_TASK = 200_000  # many, since each task of a bucket reads all its rows
_CELLS = 1 << 21  # of the filter that tells which keys were asked about


@dataclass(frozen=True)
class FetchedNeighbours:
    """The answers for a run's rows, where each slice can read its own."""

    lists: NeighbourLists
    answers: Shuffled

    def of(self, number: int, positions: np.ndarray) -> dict[str, pa.Array]:
        """The `neighbours` and `neighbour_ids` of a slice's rows at rising positions. Null for a row that got none."""
        batches = list(self.answers.batches(number))
        places, keys = (
            np.concatenate([np.zeros(0, np.int32), *(batch[name].to_numpy() for batch in batches)])
            for name in ("place", Col.KEY)
        )
        has_any, answers = np.isin(positions, places), np.flatnonzero(np.isin(places, positions))
        # For each row that has any, which answer has each key's lists; or else a blank one.
        lines = np.full((int(has_any.sum()), len(self.lists.keys)), len(places))
        lines[np.searchsorted(positions[has_any], places[answers]), keys[answers]] = answers
        neighbours = len(self.lists.kinds) * self.lists.length
        blanks = {
            Col.NEIGHBOURS: pa.array(np.full(neighbours * len(self.lists.channels), np.nan, np.float32)),
            Col.NEIGHBOUR_IDS: pa.nulls(neighbours, pa.large_string()),
        }
        columns = {}
        for name, blank in blanks.items():
            cells = pa.concat_arrays([*(batch[name].flatten() for batch in batches), blank])
            cells = pa.FixedSizeListArray.from_arrays(cells, len(blank)).take(lines.ravel()).flatten()
            offsets = np.append(0, np.cumsum(has_any)) * lines.shape[1] * len(blank)
            columns[name] = pa.LargeListArray.from_arrays(offsets, cells, mask=pa.array(~has_any))
        return columns


def fetch_neighbours(
    buckets: Buckets,
    slices: Sequence[PartitionSlice],
    lists: NeighbourLists,
    read: Callable[[int], OrderedRows],
    choose: Choice,
    progress: Progress,
) -> FetchedNeighbours:
    """The lists of the chosen rows of every slice. `read` gives a slice's wanted rows by its number."""
    scratch, numbered = buckets.shuffle.scratch / "neighbours", list(enumerate(slices))
    count = read_plan.parts(buckets.wanted_rows + buckets.history_rows, read_plan.ROWS_A_PARTITION, cluster_cpus())
    questions, candidates = (Shuffle.begun(scratch / name, count * len(lists.keys)) for name in ("asked", "offered"))
    router = _Router(buckets, NeighbourSearch(buckets.spec, lists), count, questions, candidates)
    ask = partial(router.ask, read, choose)
    asked = run_tasks(ask, range(len(slices)), "Choosing the rows for neighbours", progress)
    keys = reduce(or_, (part.keys for part in asked))
    offered = run_tasks(lambda task: router.offer(*task, keys), numbered, "Routing neighbours", progress)
    periods = -(-np.sum([part.counts for part in asked], axis=0) // _QUESTIONS_A_TASK)
    tasks = [(bucket, period, count) for bucket, count in enumerate(periods.tolist()) for period in range(count)]
    answers = Shuffle.begun(scratch / "answers", len(slices))
    answerer = _Answerer(
        router,
        questions.divided([spill for part in asked for spill in part.spills], progress),
        candidates.divided([spill for spills in offered for spill in spills], progress),
        answers,
    )
    done = run_tasks(answerer, list(enumerate(tasks)), "Finding neighbours", progress)
    for shuffle in (questions, candidates):
        shuffle.scratch.remove()
    return FetchedNeighbours(lists, answers.finished(done, progress))


class _Asked(NamedTuple):
    """One slice's questions."""

    spills: list[Spill]
    counts: np.ndarray  # by bucket
    keys: KeyFilter


@dataclass(frozen=True)
class _Router:
    """The work of the tasks that send a slice's rows to the buckets. Each key has `count` of those."""

    buckets: Buckets
    search: NeighbourSearch
    count: int
    questions: Shuffle
    candidates: Shuffle

    def ask(self, read: Callable[[int], OrderedRows], choose: Choice, number: int) -> _Asked:
        rows = read(number)
        chosen = taken(rows.columns, places := choose(number, rows).astype(np.int32))
        keys = KeyFilter.of(_CELLS, (chosen[role] for role in self.search.key_roles))
        table = self.search.questions(chosen).append_column("place", [places])
        tables = list(self._by_key(table.append_column("slice", [np.full(len(places), number, np.int32)]), keys))
        counts = sum(np.bincount(own[Col.PARTITION].to_numpy(), minlength=self.questions.partitions) for own in tables)
        return _Asked(self.questions.spill(number, tables), np.asarray(counts), keys)

    def offer(self, number: int, part: PartitionSlice, keys: KeyFilter) -> list[Spill]:
        rows = self.buckets.read(part)
        is_asked = np.any([keys.holds(rows.columns[role]) for role in self.search.key_roles], axis=0)
        positions = np.flatnonzero(is_asked & rows.in_slice[rows.order])
        ids = pa.nulls(len(positions), pa.string())
        if Col.ID in rows.table.column_names:
            ids = rows.table[Col.ID].take(rows.order[positions]).cast(pa.string())
        tables = self.search.candidates(taken(rows.columns, positions), ids)
        return self.candidates.spill(number, (own for table in tables for own in self._by_key(table, keys)))

    def _by_key(self, table: pa.Table, keys: KeyFilter) -> Iterator[pa.Table]:
        """For each key, the rows in which it was asked about, with their buckets."""
        for key in range(len(self.search.key_roles)):
            rows = table.filter(keys.holds(table[key_column(key)].to_numpy()))
            buckets = parts_by_key(rows[key_column(key)].to_numpy(), self.count) + key * self.count
            yield rows.append_column(Col.PARTITION, [buckets])


@dataclass(frozen=True)
class _Answerer:
    """The work of one task: it answers a bucket's questions of one period, and spills the answers by slice."""

    router: _Router
    questions: Sequence[Spill]
    candidates: Sequence[Spill]
    answers: Shuffle

    def __call__(self, task: tuple[int, tuple[int, int, int]]) -> list[Spill]:
        (number, (bucket, period, periods)), router = task, self.router
        times = [batch[Col.TIME].to_numpy().copy() for batch in router.questions.batches(self.questions, bucket)]
        ranked = np.sort(np.concatenate(times))
        edges = np.append(ranked[len(ranked) * np.arange(periods) // periods], ranked[-1] + 1).tolist()
        span, key = Span(*edges[period : period + 2]), bucket // router.count
        if span.start == span.stop:  # the rows of one instant fill several periods
            return []
        questions = pa.Table.from_batches(_within(span, router.questions.batches(self.questions, bucket)))
        offered = _within(span.with_past(router.search.spec), router.candidates.batches(self.candidates, bucket))
        answers = router.search.answers(key, questions, offered)
        return self.answers.spill(number, (_to_slices(key, table) for table in answers))


def _to_slices(key: int, answers: pa.Table) -> pa.Table:
    answers = answers.select(["place", Col.NEIGHBOURS, Col.NEIGHBOUR_IDS, "slice"])
    answers = answers.rename_columns({"slice": Col.PARTITION})
    return answers.append_column(Col.KEY, [np.full(len(answers), key, np.int32)])


def _within(span: Span, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    return (batch.filter(span.holds(batch[Col.TIME].to_numpy())) for batch in batches)
