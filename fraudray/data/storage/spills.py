"""Spills: the scratch files through which many tasks send rows to many others."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa

from fraudray.data.storage.batches import divided, read_each
from fraudray.data.storage.location import Location

_BYTES_A_SPILL = 96 << 20
_BYTES_A_WRITE = 1 << 20
_ROWS_A_STEP, _FEWEST_ROWS_A_BATCH = 1 << 17, 1 << 12


@dataclass(frozen=True)
class Spill:
    """A file with an Arrow stream for each reader. Its index is here, so that a stream costs one read."""

    name: str
    edges: np.ndarray

    @classmethod
    def written(cls, place: Location, rows: pa.Table, readers: np.ndarray, count: int) -> "Spill":
        """Write `count` streams. `readers` has each row's stream, within which rows keep their order."""
        # Rows are divided a few at a time, which keeps them in the CPU's cache.
        step, edges = max(_ROWS_A_STEP, count * _FEWEST_ROWS_A_BATCH), [0]
        parts = [divided(rows[at : at + step], readers[at : at + step], count) for at in range(0, len(rows) or 1, step)]
        with place.writing(durable=False) as file:
            stream = pa.BufferedOutputStream(file, _BYTES_A_WRITE)
            for batches in zip(*parts, strict=True):
                with pa.ipc.new_stream(stream, rows.schema) as writer:
                    for batch in batches:
                        writer.write_batch(batch)
                edges.append(stream.tell())
            stream.detach()
        return cls(place.name, np.array(edges))

    def read(self, folder: Location, reader: int) -> list[pa.RecordBatch]:
        start, stop, size = self.edges[[reader, reader + 1, -1]].tolist()
        return list(pa.ipc.open_stream((folder / self.name).read_range(start, stop, size)))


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
        if self._sizes[columns] >= _BYTES_A_SPILL:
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
    return chain.from_iterable(read_each(lambda place: by_place[place].read(folder, reader), list(by_place)))
