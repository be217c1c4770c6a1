"""Neighbours: the last rows of a row's key that meet a condition, with their columns.

A subclass of `Neighbours` says which rows can be neighbours, and when. Only those rows travel to an entity's bucket.
"""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fraudray import clock
from fraudray.columns import Col
from fraudray.compiling import compiled, read_only
from fraudray.config.specs import Spec
from fraudray.data.keys import NO_KEY
from fraudray.data.labels.changes import label_changes
from fraudray.features.inputs import LABEL_COLUMNS, Columns, role_types
from fraudray.features.values import KeySummary, Value, apply, own

NO_NEIGHBOUR = -1


class Spells(NamedTuple):
    """The periods in which rows can be neighbours: from `start` until `stop` or `expiry`. A row may have several."""

    rows: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    expiry: np.ndarray  # the end of the look-back, which is never earlier for a later row


_PLACE = (Col.KEY, Col.TIME, *Spells._fields[1:])


@dataclass(frozen=True, eq=False)
class Neighbours(KeySummary):
    """The rows that can be neighbours, with the columns of some roles. Ties in time are ordered by those columns."""

    spec: Spec
    by: str
    roles: tuple[str, ...]

    @abstractmethod
    def spells(self, columns: Columns) -> Spells: ...

    @property
    @abstractmethod
    def moments(self) -> Value:
        """When each row looks for its neighbours, in the unit of the spells. Rows of one moment have the same ones."""

    @property
    def columns_read(self) -> Iterable[str]:
        return [self.by, Col.TIME, *self.roles]

    def last(self, count: int) -> Value:
        """For each row, the places in this table of its key's last `count` neighbours, newest first."""
        return apply(_last, count, own(self.by), own(Col.TIME), self.moments, self)

    def summarise(self, columns: Columns) -> pa.Table:
        rows, *edges = self.spells(columns)
        keys, times, *values = (columns[name][rows] for name in (self.by, Col.TIME, *self.roles))
        table = pa.table([keys, times, *edges, *values], schema=self._schema)
        return self.merge(table.filter(keys != NO_KEY).to_batches())

    def merge(self, parts: Iterable[pa.RecordBatch]) -> pa.Table:
        table = pa.Table.from_batches(parts, self._schema).combine_chunks()
        return table.sort_by([(name, "ascending") for name in (Col.KEY, Col.TIME, *self.roles)]).combine_chunks()

    @property
    def _schema(self) -> pa.Schema:
        types = dict.fromkeys(_PLACE, np.int64) | {Col.KEY: np.uint64} | role_types(self.spec)
        return pa.schema({name: pa.from_numpy_dtype(types[name]) for name in (*_PLACE, *self.roles)})


@dataclass(frozen=True, eq=False)
class KnownFrauds(Neighbours):
    """The frauds that count on a row's day, by the rules of the label features."""

    @property
    def columns_read(self) -> Iterable[str]:
        return [*super().columns_read, *LABEL_COLUMNS, *([Col.APPLIES] if self.spec.label_applies else [])]

    def spells(self, columns: Columns) -> Spells:
        changes = label_changes(self.spec, columns)
        expiry = changes.due + self.spec.label_lookback_days
        stop = np.where(np.roll(changes.signs, -1) < 0, np.roll(changes.usable, -1), expiry)  # a reversal comes next
        return Spells(*(values[changes.signs > 0] for values in (changes.rows, changes.usable, stop, expiry)))

    @property
    def moments(self) -> Value:
        return apply(clock.local_days, own(Col.TIME), self.spec.timezone)


def _last(count: int, keys: np.ndarray, times: np.ndarray, moments: np.ndarray, table: pa.Table) -> np.ndarray:
    return last_places(count, keys, times, moments, *(table[name].to_numpy() for name in _PLACE))


def last_places(
    count: int, keys: np.ndarray, times: np.ndarray, moments: np.ndarray, *listed: np.ndarray
) -> np.ndarray:
    """For each row, the places of its key's last `count` earlier entries that are in a spell at its moment.

    `listed` has the entries' keys and times, by which they are sorted, and their spells' starts, stops and expiries.
    """
    places = np.full((len(keys), count), NO_NEIGHBOUR, np.int32)
    columns = (keys, times, moments.astype(np.int64), *listed)
    _search(places, *(read_only(np.ascontiguousarray(column)) for column in columns))
    return places


@compiled
def _search(
    places: np.ndarray,
    keys: np.ndarray,
    times: np.ndarray,
    moments: np.ndarray,
    listed: np.ndarray,
    listed_times: np.ndarray,
    start: np.ndarray,
    stop: np.ndarray,
    expiry: np.ndarray,
) -> None:
    """Fill in `places`. A key is searched once a moment, however many rows it has then."""
    for row in range(len(keys)):
        key, now = keys[row], moments[row]
        if row and key == keys[row - 1] and now == moments[row - 1]:
            for number in range(places.shape[1]):
                places[row, number] = places[row - 1, number]
            continue
        end, high = 0, len(listed)
        while end < high:
            middle = (end + high) // 2
            if listed[middle] < key or (listed[middle] == key and listed_times[middle] < times[row]):
                end = middle + 1
            else:
                high = middle
        number = 0
        for entry in range(end - 1, -1, -1):
            if number == places.shape[1] or listed[entry] != key or expiry[entry] <= now:
                break
            if start[entry] <= now < stop[entry]:
                places[row, number] = entry
                number += 1
