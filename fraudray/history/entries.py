"""The file of one cache entry: its rows in segments, and a footer with their facts. Each part is encrypted by itself.

In a bucketed entry the rows are in the order of their routes, so a task can fetch just those of its partition.
"""

import os
import pickle
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Self

import numpy as np
import pyarrow as pa
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from fraudray.checks.summary import Summary
from fraudray.clock import EARLIEST, LATEST, NO_TIME
from fraudray.columns import Col
from fraudray.data.coverage import Activity
from fraudray.data.reading.span import Span
from fraudray.data.storage.location import Location
from fraudray.data.storage.packing import packed_at, unpacked
from fraudray.history.routes import ROUTE, ROUTES, routes_of

_ROWS_A_SEGMENT = 4096
_SIZE_BYTES, _NONCE_BYTES, _STAMP_BYTES = 8, 12, 16
_FIRST_READ = 1 << 18  # which holds a usual footer


@dataclass(frozen=True)
class RowFacts:
    """What a run needs to know about some rows of history. Mergeable."""

    days: dict[int, Summary]  # what the checks know about the usable ones
    usable: Activity
    problems: Counter[int]  # of the others
    span: Span  # of all that have a time
    timeless: int

    @classmethod
    def of(cls, rows: pa.Table, days: dict[int, Summary], zone: str) -> Self:
        times, problems = rows[Col.TIME].to_numpy(), rows[Col.PROBLEM].to_numpy()
        first, last = times.min(where=times != NO_TIME, initial=LATEST), times.max(initial=EARLIEST)
        usable, others = Activity.of(times[problems == 0], zone), Counter(problems[problems != 0].tolist())
        return cls(days, usable, others, Span(int(first), int(last) + 1), int(np.count_nonzero(times == NO_TIME)))

    def __add__(self, other: "RowFacts") -> "RowFacts":
        both = {day: self.days[day] + other.days[day] for day in self.days.keys() & other.days.keys()}
        span = Span(min(self.span.start, other.span.start), max(self.span.stop, other.span.stop))
        usable, problems = Activity.merged([self.usable, other.usable]), self.problems + other.problems
        return RowFacts(self.days | other.days | both, usable, problems, span, self.timeless + other.timeless)

    @property
    def rows(self) -> int:
        return self.usable.rows + self.problems.total()


@dataclass(frozen=True)
class Segments:
    """Where an entry's rows lie. Reading raises if any byte that it needs is not as it was written."""

    place: Location
    key: bytes = field(repr=False)
    stamp: bytes  # of this very file, as another job may write the entry again
    edges: np.ndarray
    first_routes: np.ndarray | None = field(repr=False)  # if it is bucketed

    def within(self, routes: range) -> pa.RecordBatch:
        """The usable rows with these routes."""
        assert self.first_routes is not None
        ends = [routes.start, routes.stop]
        first, last = np.searchsorted(self.first_routes[1:], ends).tolist()
        own = (rows[slice(*np.searchsorted(rows[ROUTE].to_numpy(), ends))] for rows in self._read(first, last + 1))
        return unpacked(pa.concat_batches(own))

    def whole(self) -> pa.RecordBatch:
        """All rows, by their cards' secret keys. They are spilt so, and their routes' order would tell of the cards."""
        rows = unpacked(pa.concat_batches(self._read(0, len(self.edges) - 1)))
        if self.first_routes is not None and Col.CARD in rows.schema.names:
            rows = rows.take(_order_of(routes_of(rows[Col.CARD].to_numpy())))
        return rows

    def _read(self, first: int, stop: int) -> Iterator[pa.RecordBatch]:
        edges, cipher = self.edges[first : stop + 1].tolist(), AESGCM(self.key)
        content = self.place.read_range(edges[0], edges[-1], self.stamp)
        for number, (start, end) in enumerate(pairwise(edges), first):
            plain = _opened(cipher, content[start - edges[0] : end - edges[0]], _segment_name(self.stamp, number))
            yield pa.ipc.open_stream(plain).read_next_batch()


@dataclass(frozen=True)
class Entry:
    """One row group as narrow history."""

    facts: RowFacts
    lookups: dict[str, str]  # for each, a checksum of the versions that these rows could have found
    segments: Segments


def open_entry(place: Location, key: bytes) -> Entry:
    """Read an entry's footer. It raises unless that was written under this name and key."""

    def footer_of(file: pa.NativeFile) -> bytes:
        def last(count: int) -> bytes:
            return bytes(file.read_at(min(count, file.size()), max(file.size() - count, 0)))

        size = int.from_bytes((tail := last(_FIRST_READ))[-_SIZE_BYTES:]) + _SIZE_BYTES
        return (tail if size <= len(tail) else last(size))[-size:-_SIZE_BYTES]

    # Only a holder of the key can have written what opens, so it is as safe to unpickle as a Ray task.
    facts, lookups, *index = pickle.loads(_opened(AESGCM(key), place.read(footer_of), place.name.encode()))
    return Entry(facts, lookups, Segments(place, key, *index))


def write_entry(
    place: Location, key: bytes, rows: pa.Table, facts: RowFacts, lookups: dict[str, str], bucketed: bool
) -> None:
    cipher, stamp, batch, edges = AESGCM(key), os.urandom(_STAMP_BYTES), _in_order(rows, bucketed), [0]
    options = pa.ipc.IpcWriteOptions(compression=None if place.is_local else "lz4")
    with place.writing(durable=False) as file:
        for number, start in enumerate(range(0, len(batch), _ROWS_A_SEGMENT)):
            with pa.ipc.new_stream(sink := pa.BufferOutputStream(), batch.schema, options=options) as writer:
                writer.write_batch(batch.slice(start, _ROWS_A_SEGMENT))
            edges.append(edges[-1] + file.write(_sealed(cipher, sink.getvalue(), _segment_name(stamp, number))))
        first_routes = batch[ROUTE].to_numpy()[::_ROWS_A_SEGMENT].copy() if bucketed else None
        footer = pickle.dumps((facts, lookups, stamp, np.array(edges), first_routes))
        file.write(file.write(_sealed(cipher, footer, place.name.encode())).to_bytes(_SIZE_BYTES))


def _in_order(rows: pa.Table, bucketed: bool) -> pa.RecordBatch:
    """The rows, packed. A card's lie side by side, so that a partition gathers them from neighbouring places."""
    routes = rows[ROUTE].to_numpy()
    if bucketed:  # the rows that cannot be used lie beyond every partition
        routes = ranks = np.where(rows[Col.PROBLEM].to_numpy() == 0, routes, np.uint32(ROUTES))
    else:
        ranks = routes_of(rows[Col.CARD].to_numpy()) if Col.CARD in rows.column_names else np.zeros_like(routes)
    order, places = _order_of(ranks), np.empty(len(rows), np.uint32)
    places[order] = np.arange(len(rows))
    batch = packed_at(rows.drop_columns(ROUTE), places, min(len(rows), _ROWS_A_SEGMENT))
    return batch.append_column(ROUTE, routes[order])


def _order_of(ranks: np.ndarray) -> np.ndarray:
    """A stable argsort of 32-bit numbers, several times faster than NumPy's."""
    return np.sort(ranks.astype(np.int64) * len(ranks) + np.arange(len(ranks))) % len(ranks)


def _segment_name(stamp: bytes, number: int) -> bytes:
    """What a segment is bound to, so that none can be moved unseen."""
    return stamp + number.to_bytes(_SIZE_BYTES)


def _sealed(cipher: AESGCM, plain: pa.Buffer | bytes, name: bytes) -> bytes:
    return (nonce := os.urandom(_NONCE_BYTES)) + cipher.encrypt(nonce, memoryview(plain).cast("B"), name)


def _opened(cipher: AESGCM, sealed: pa.Buffer | bytes, name: bytes) -> bytes:
    content = memoryview(sealed).cast("B")
    return cipher.decrypt(content[:_NONCE_BYTES], content[_NONCE_BYTES:], name)
