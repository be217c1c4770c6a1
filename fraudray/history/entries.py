"""The file of one cache entry: a header with the facts of its rows, and then the rows in the order of their routes.

The rows are cut into segments, which are encrypted one by one. So a task can fetch just those of its partition.
"""

import os
import pickle
from collections import Counter
from dataclasses import dataclass, field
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
from fraudray.history.routes import ROUTE, ROUTES, with_rest_spread

_ROWS_A_SEGMENT = 4096
_SIZE_BYTES, _NONCE_BYTES, _STAMP_BYTES = 8, 12, 16
_FIRST_READ = 1 << 18  # which holds a usual header
_EVERY_ROUTE = range(ROUTES + 1)  # the last is that of the rows that cannot be used


@dataclass(frozen=True)
class Facts:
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

    def __add__(self, other: "Facts") -> "Facts":
        both = {day: self.days[day] + other.days[day] for day in self.days.keys() & other.days.keys()}
        span = Span(min(self.span.start, other.span.start), max(self.span.stop, other.span.stop))
        usable, problems = Activity.merged([self.usable, other.usable]), self.problems + other.problems
        return Facts(self.days | other.days | both, usable, problems, span, self.timeless + other.timeless)

    @property
    def rows(self) -> int:
        return self.usable.rows + self.problems.total()


@dataclass(frozen=True)
class StoredRows:
    """Where an entry's segments lie."""

    place: Location
    key: bytes = field(repr=False)
    stamp: bytes  # of this very file, as another job may write the entry again
    first_routes: np.ndarray = field(repr=False)
    edges: np.ndarray

    def read(self, routes: range = _EVERY_ROUTE) -> pa.RecordBatch:
        """The rows with these routes. It raises if any byte of their segments is not as it was written."""
        first, stop = np.searchsorted(self.first_routes[1:], [routes.start, routes.stop]).tolist()
        start, *ends = self.edges[first : stop + 2].tolist()
        content, cipher = self.place.read_range(start, ends[-1], int(self.edges[-1])), AESGCM(self.key)
        batches = []
        for number, (begin, end) in enumerate(zip([start, *ends], ends, strict=False), first):
            plain = _opened(cipher, content[begin - start : end - start], _segment_name(self.stamp, number))
            batch = pa.ipc.open_stream(plain).read_next_batch()
            batches.append(batch[slice(*np.searchsorted(batch[ROUTE].to_numpy(), [routes.start, routes.stop]))])
        return unpacked(pa.concat_batches(batches))


@dataclass(frozen=True)
class Entry:
    """One row group as narrow history."""

    facts: Facts
    lookups: dict[str, str]  # for each, a checksum of the versions that these rows could have found
    rows: StoredRows


def open_entry(place: Location, key: bytes) -> Entry:
    """Read an entry's header. It raises unless that was written under this name and key, and the file is whole."""

    def header_of(file: pa.NativeFile) -> tuple[pa.Buffer, int]:
        size, stream = file.size(), pa.BufferedInputStream(file, _FIRST_READ)
        return stream.read_buffer(min(int.from_bytes(stream.read(_SIZE_BYTES)), size)), size

    header, size = place.read(header_of)
    # Only a holder of the key can have written what opens, so it is as safe to unpickle as a Ray task.
    facts, lookups, stamp, first_routes, sizes = pickle.loads(_opened(AESGCM(key), header, place.name.encode()))
    edges = np.cumsum([_SIZE_BYTES + len(header), *sizes])
    if edges[-1] != size:
        raise OSError(f"{place} is not whole")
    return Entry(facts, lookups, StoredRows(place, key, stamp, first_routes, edges))


def write_entry(place: Location, key: bytes, rows: pa.Table, facts: Facts, lookups: dict[str, str]) -> None:
    cipher, stamp, batch = AESGCM(key), os.urandom(_STAMP_BYTES), _by_route(rows)
    options = pa.ipc.IpcWriteOptions(compression=None if place.is_local else "lz4")
    segments = []
    for number, start in enumerate(range(0, len(batch), _ROWS_A_SEGMENT)):
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), batch.schema, options=options) as writer:
            writer.write_batch(batch.slice(start, _ROWS_A_SEGMENT))
        segments.append(_sealed(cipher, sink.getvalue(), _segment_name(stamp, number)))
    index = stamp, batch[ROUTE].to_numpy()[::_ROWS_A_SEGMENT].copy(), list(map(len, segments))
    header = _sealed(cipher, pickle.dumps((facts, lookups, *index)), place.name.encode())
    with place.writing(durable=False) as stream:
        for part in (len(header).to_bytes(_SIZE_BYTES), header, *segments):
            stream.write(part)


def _by_route(rows: pa.Table) -> pa.RecordBatch:
    """The rows, packed. A card's lie side by side and keep their order, and those that cannot be used come last."""
    routes = with_rest_spread(rows[ROUTE].to_numpy(), rows[Col.ROW].to_numpy())
    routes = np.where(rows[Col.PROBLEM].to_numpy() == 0, routes, np.uint32(ROUTES))
    # Several times faster than a stable argsort.
    routes, order = np.divmod(np.sort(routes.astype(np.int64) * len(rows) + np.arange(len(rows))), len(rows))
    places = np.empty(len(rows), np.uint32)
    places[order] = np.arange(len(rows))
    batch = packed_at(rows.drop_columns(ROUTE), places, min(len(rows), _ROWS_A_SEGMENT))
    return batch.append_column(ROUTE, routes.astype(np.uint32))


def _segment_name(stamp: bytes, number: int) -> bytes:
    """What a segment is bound to, so that none can be moved unseen."""
    return stamp + number.to_bytes(_SIZE_BYTES)


def _sealed(cipher: AESGCM, plain: pa.Buffer | bytes, name: bytes) -> bytes:
    return (nonce := os.urandom(_NONCE_BYTES)) + cipher.encrypt(nonce, memoryview(plain).cast("B"), name)


def _opened(cipher: AESGCM, sealed: pa.Buffer, name: bytes) -> bytes:
    content = memoryview(sealed).cast("B")
    return cipher.decrypt(content[:_NONCE_BYTES], content[_NONCE_BYTES:], name)
