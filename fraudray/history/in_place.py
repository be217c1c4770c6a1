"""The history that stays in the cache, where it is bucketed already. Each partition's task fetches its own share."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa

from fraudray.data.storage.batches import read_each
from fraudray.data.storage.location import Location
from fraudray.history.entries import StoredRows
from fraudray.history.read_plan import Piece
from fraudray.history.reader import Reader
from fraudray.history.routes import routes_in


@dataclass(frozen=True)
class RowsInPlace:
    """Gives a partition's rows of some cache entries, as if they had been spilt."""

    reader: Reader
    entries: Sequence[tuple[Piece, StoredRows]]

    def __call__(self, partition: int) -> Iterator[pa.RecordBatch]:
        routes = routes_in(partition, self.reader.shuffle.partitions)
        by_place = {stored.place: stored for _, stored in self.entries}

        def read(place: Location) -> pa.RecordBatch | None:
            with suppress(Exception):  # whatever has become of the entry, the file itself is still there
                return by_place[place].read(routes)
            return None

        fetched = read_each(read, [stored.place for _, stored in self.entries])
        for (piece, _), rows in zip(self.entries, fetched, strict=True):
            yield from self.reader.read_again(piece, partition) if rows is None else [self.reader.as_spilt(piece, rows)]
