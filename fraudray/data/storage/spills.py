"""Spills: the scratch files through which many tasks send rows to many others."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from fraudray.data.storage.batches import read_each
from fraudray.data.storage.location import Location
from fraudray.data.storage.packing import packed, unpacked

_FEWEST_BYTES_A_SPILL, _MOST_BYTES_A_SPILL = 96 << 20, 192 << 20
_BYTES_A_READ = 1 << 20  # each costs about as much as a few thousand rows
_BYTES_A_WRITE = 1 << 20


@dataclass(frozen=True)
class Spill:
    """A file with an Arrow stream for each reader. Its index is here, so that a stream costs one read."""

    name: str
    edges: np.ndarray

    @classmethod
    def written(cls, place: Location, rows: pa.Table, readers: np.ndarray, count: int) -> "Spill":
        """Write `count` streams. `readers` has each row's stream, within which rows keep their order."""
        edges = [0]
        with place.writing(durable=False) as file:
            stream = pa.BufferedOutputStream(file, _BYTES_A_WRITE)
            for batch in packed(rows, readers, count):
                with pa.ipc.new_stream(stream, batch.schema) as writer:
                    writer.write_batch(batch)
                edges.append(stream.tell())
            stream.detach()
        return cls(place.name, np.array(edges))

    def read(self, folder: Location, reader: int) -> pa.RecordBatch:
        start, stop, size = self.edges[[reader, reader + 1, -1]].tolist()
        return unpacked(pa.ipc.open_stream((folder / self.name).read_range(start, stop, size)).read_next_batch())


class SpillWriter:
    """Gathers one task's rows, and writes them as spills of a bounded size for `readers` other tasks."""

    def __init__(self, folder: Location, name: str, readers: int) -> None:
        self.folder, self.name, self.readers = folder, name, readers
        self.spills: list[Spill] = []
        # By their columns, since whole rows and narrow history go to different files.
        self._held = defaultdict[tuple[str, ...], list[tuple[pa.Table, np.ndarray]]](list)
        self._sizes = Counter[tuple[str, ...]]()

    def add(self, rows: pa.Table, readers: np.ndarray) -> None:
        """Take some rows, with the reader of each."""
        self._held[columns := tuple(rows.column_names)].append((rows, readers))
        self._sizes[columns] += rows.nbytes + readers.nbytes
        if self._sizes[columns] >= np.clip(self.readers * _BYTES_A_READ, _FEWEST_BYTES_A_SPILL, _MOST_BYTES_A_SPILL):
            self._write(columns)

    def close(self) -> list[Spill]:
        """Write the rows that are left, and return all the spills."""
        for columns in list(self._held):
            self._write(columns)
        return self.spills

    def _write(self, columns: tuple[str, ...]) -> None:
        tables, readers = zip(*self._held.pop(columns), strict=True)
        del self._sizes[columns]
        place = self.folder / f"{self.name}-{len(self.spills)}.arrows"
        self.spills.append(Spill.written(place, pa.concat_tables(tables), np.concatenate(readers), self.readers))


def read_spills(folder: Location, spills: Sequence[Spill], reader: int) -> Iterator[pa.RecordBatch]:
    """One reader's rows from the spills in a folder, in the order in which they were added."""
    by_place = {folder / spill.name: spill for spill in spills}
    return read_each(lambda place: by_place[place].read(folder, reader), list(by_place))
