"""Finding the lists of neighbours. The rows that want them are questions, and the rows that may fill them candidates.

Both are tables with a `time`, a `flag.N` for each key and category, and for candidates a `number.N` and an `id`. So
either can be cut by any key and sent elsewhere.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from fraudray import clock
from fraudray.columns import Col
from fraudray.config.specs import Spec
from fraudray.data.keys import NO_KEY, draws
from fraudray.features.feature import Key
from fraudray.features.inputs import Columns, taken
from fraudray.features.neighbour_lists import Kind, NeighbourLists, carried_numbers
from fraudray.features.neighbours import NO_NEIGHBOUR, KnownFrauds, last_places
from fraudray.features.rarities import as_bits
from fraudray.features.values import KeyedRows, evaluate, inputs_of

_SPELL = ("start", "stop", "expiry")  # the further columns of a known fraud
_FEWEST_ROWS_PRUNED = 500_000
_VALUES_A_STEP = 1 << 23


def key_column(key: int) -> str:
    """The column of a question or a candidate that holds the key with this number."""
    return f"flag.{key}"


@dataclass(frozen=True)
class NeighbourSearch:
    """The search for one model's lists."""

    spec: Spec
    lists: NeighbourLists

    @cached_property
    def key_roles(self) -> list[str]:
        roles = {key.name: key.column for key in Key.all_of(self.spec)}
        return [roles[key] for key in self.lists.keys]

    @property
    def roles(self) -> list[str]:
        """What narrow history must keep for it."""
        numbers = carried_numbers(self.spec)
        return [Col.ID, *sorted(inputs_of(numbers[name] for name in self.lists.numbers))]

    @cached_property
    def _flags(self) -> list[str]:
        return [key_column(number) for number in range(len(self.lists.keys) + len(self.lists.categories))]

    @cached_property
    def _numbers(self) -> list[str]:
        return [f"number.{number}" for number in range(len(self.lists.numbers))]

    def questions(self, rows: Columns) -> pa.Table:
        # Two missing categories are the same, and two missing keys are not.
        categories = (np.maximum(rows[role], NO_KEY + 1) for role in self.lists.categories)
        flags = [*(rows[role] for role in self.key_roles), *categories]
        return pa.table([rows[Col.TIME], *flags], [Col.TIME, *self._flags])

    def candidates(self, rows: Columns, ids: pa.Array) -> Iterator[pa.Table]:
        """These rows, and then those of them that are known frauds for a while."""
        table, values = self.questions(rows), carried_numbers(self.spec)
        everyone = KeyedRows(rows, np.arange(len(table)), rows)
        numbers = evaluate([values[name] for name in self.lists.numbers], everyone)
        for name, column in zip(self._numbers, numbers, strict=True):
            table = table.append_column(name, [column.astype(np.float32, copy=False)])
        yield (table := table.append_column(Col.ID, ids))
        if "frauds" in self.lists.kinds:
            frauds, *spell = KnownFrauds(self.spec, Col.KEY, ()).spells(rows)
            table = table.take(frauds)
            yield pa.table([*table.columns, *(days.astype(np.int64) for days in spell)], [*table.column_names, *_SPELL])

    def answers(self, key: int, questions: pa.Table, candidates: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
        """Each question with its `neighbours` and `neighbour_ids` for one key. The questions come in another order.

        The answers are many times as large as the candidates, so they come a few at a time.
        """
        order = np.lexsort([questions[name].to_numpy() for name in (Col.TIME, key_column(key))])
        questions = questions.take(order).combine_chunks()
        pools = self._pools(key, _arrays(questions, [Col.TIME, key_column(key)]), candidates)
        size = max(_VALUES_A_STEP * len(self.lists.keys) // math.prod(self.lists.shape), 1)
        return (self._answered(key, questions[start : start + size], pools) for start in range(0, len(order), size))

    def _answered(self, key: int, questions: pa.Table, pools: dict[bool, pa.Table]) -> pa.Table:
        asked = _arrays(questions, [Col.TIME, *self._flags])
        _, length, channels = self.lists.shape
        values = np.full((len(questions), len(self.lists.kinds), length, channels), np.nan, np.float32)
        places, ids = np.full(values.shape[:3], NO_NEIGHBOUR), [pa.array([], pa.string())]
        for number, kind in enumerate(self.lists.kinds):
            if pool := pools.get(kind == "frauds"):
                chosen = self._places(key, kind, asked, pool)
                row, place = np.nonzero(chosen != NO_NEIGHBOUR)
                values[row, number, place] = self._described(taken(asked, row), pool, chosen[row, place])
                places[row, number, place] = np.arange(len(row)) + sum(map(len, ids))
                ids += pool[Col.ID].take(chosen[row, place]).chunks
        named = pa.concat_arrays(ids).cast(pa.large_string()).take(pa.array(places.ravel(), mask=places.ravel() < 0))
        return questions.append_column(
            Col.NEIGHBOURS, pa.FixedSizeListArray.from_arrays(values.ravel(), values[0].size)
        ).append_column(Col.NEIGHBOUR_IDS, pa.FixedSizeListArray.from_arrays(named, places[0].size))

    def _pools(self, key: int, asked: Columns, candidates: Iterable[pa.RecordBatch]) -> dict[bool, pa.Table]:
        """The known frauds under True, and the rows under False. Only so many are held, however busy a key is."""
        parts: dict[bool, list[pa.RecordBatch]] = {False: [], True: []}
        held, most = 0, _FEWEST_ROWS_PRUNED
        for batch in filter(len, candidates):
            parts[are_frauds := _SPELL[0] in batch.column_names].append(batch)
            if (held := held + len(batch) * (not are_frauds)) > most:
                pool = self._in_order(key, parts[False])
                places = [self._places(key, kind, asked, pool) for kind in self.lists.kinds if kind != "frauds"]
                pool = pool.filter(np.isin(np.arange(len(pool)), places, kind="table"))
                parts[False], held, most = pool.to_batches(), len(pool), max(2 * len(pool), _FEWEST_ROWS_PRUNED)
        return {
            are_frauds: self._in_order(key, batches) for are_frauds, batches in parts.items() if sum(map(len, batches))
        }

    def _in_order(self, key: int, batches: list[pa.RecordBatch]) -> pa.Table:
        """Candidates by key and time, and those of one instant by their content.

        Keys are salted, so they cannot order twins that differ in nothing else. Those keep only the keys that all have.
        """
        pool, keys = pa.Table.from_batches(batches), self._flags[: len(self.lists.keys)]
        content = _arrays(pool, [*self._flags[len(keys) :], *self._numbers]).values()
        content_hash = draws(0, pool[Col.TIME].to_numpy(), *map(as_bits, content))
        ranks = [key_column(key), Col.TIME, "content", *(name for name in _SPELL[:1] if name in pool.column_names)]
        pool = pool.append_column("content", [content_hash]).sort_by([(name, "ascending") for name in (*ranks, Col.ID)])
        begins = np.append(
            True, np.any([column[1:] != column[:-1] for column in _arrays(pool, ranks).values()], axis=0)
        )
        if not begins.all():
            for name, column in _arrays(pool, keys).items():
                low, high = (extreme.reduceat(column, np.flatnonzero(begins)) for extreme in (np.minimum, np.maximum))
                shared = np.where(low == high, low, NO_KEY)[np.cumsum(begins) - 1]
                pool = pool.set_column(pool.column_names.index(name), name, [shared])
        return pool.drop_columns("content").combine_chunks()

    def _places(self, key: int, kind: Kind, asked: Columns, pool: pa.Table) -> np.ndarray:
        """For each question, the places in the pool of its nearest neighbours of one kind."""
        keys, times, length = asked[key_column(key)], asked[Col.TIME], self.lists.length
        listed, listed_times = _arrays(pool, [key_column(key), Col.TIME]).values()
        if kind == "frauds":
            days = clock.local_days(times, self.spec.timezone)
            return last_places(length, keys, times, days, listed, listed_times, *_arrays(pool, _SPELL).values())
        if kind == "earlier":
            expiry = listed_times + self.spec.lookback_span + 1
            return last_places(length, keys, times, times, listed, listed_times, listed_times, expiry, expiry)
        # The next rows are the last ones, with time running backwards.
        backwards, never = -listed_times[::-1], np.full(len(pool), np.iinfo(np.int64).max)
        mirrored = last_places(length, ~keys, -times, -times, ~listed[::-1], backwards, backwards, never, never)
        places = np.where(mirrored == NO_NEIGHBOUR, NO_NEIGHBOUR, len(pool) - 1 - mirrored)
        return np.where(listed_times[places] < clock.day_ends(times, self.spec.timezone)[:, None], places, NO_NEIGHBOUR)

    def _described(self, rows: Columns, pool: pa.Table, places: np.ndarray) -> np.ndarray:
        """The channels of some pairs of a row and a neighbour."""
        theirs = taken(_arrays(pool, [Col.TIME, *self._flags, *self._numbers]), places)
        seconds = np.abs(rows[Col.TIME] - theirs[Col.TIME]) / clock.SECOND
        flags = ((rows[name] == theirs[name]) & (rows[name] != NO_KEY) for name in self._flags)
        return np.stack([seconds, *flags, *(theirs[name] for name in self._numbers)], dtype=np.float32).T


def _arrays(table: pa.Table, names: Iterable[str]) -> dict[str, np.ndarray]:
    return {name: table[name].to_numpy() for name in names}
