"""The history that stays in the cache, where it is bucketed already. Each partition's task fetches its own share."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa

from fraudray.data.storage.overlap import AT_ONCE, overlapped
from fraudray.history.entries import Segments
from fraudray.history.read_plan import Piece
from fraudray.history.reader import Reader
from fraudray.history.routes import routes_in


@dataclass(frozen=True)
class RowsInPlace:
    """Gives a partition's rows of some cache entries, as if they had been spilt."""

    reader: Reader
    entries: Sequence[tuple[Piece, Segments]]

    def __call__(self, partition: int) -> Iterator[pa.RecordBatch]:
        routes = routes_in(partition, self.reader.shuffle.partitions)
        at_once = 1 if all(segments.place.is_local for _, segments in self.entries) else AT_ONCE
        fetched = overlapped(lambda entry: self._fetched(*entry, routes), self.entries, at_once)
        for (piece, _), rows in zip(self.entries, fetched, strict=True):
            yield from self.reader.read_again(piece, partition) if rows is None else [self.reader.as_spilt(piece, rows)]

    def _fetched(self, piece: Piece, segments: Segments, routes: range) -> pa.RecordBatch | None:
        with suppress(Exception):  # whatever has become of the entry, the file itself is still there
            return segments.within(routes)
        with suppress(Exception):
            if (cached := self.reader.cached) and (entry := cached.entry_of(piece)):  # written again meanwhile
                return entry.segments.within(routes)
        return None
