"""The history that stays in the cache, where it is bucketed already. Each partition's task fetches its own share."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa

from fraudray.data.storage.batches import read_each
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
        by_place = {segments.place: (piece, segments) for piece, segments in self.entries}
        fetched = read_each(lambda place: self._fetched(*by_place[place], routes), list(by_place))
        for (piece, _), rows in zip(self.entries, fetched, strict=True):
            yield from self.reader.read_again(piece, partition) if rows is None else [self.reader.as_spilt(piece, rows)]

    def _fetched(self, piece: Piece, segments: Segments, routes: range) -> pa.RecordBatch | None:
        with suppress(Exception):  # whatever has become of the entry, the file itself is still there
            return segments.within(routes)
        with suppress(Exception):
            if entry := self.reader.parser.entry_of(piece):  # which another task or job has written again
                return entry.segments.within(routes)
        return None
