"""Iceberg's position deletes and deletion vectors.

`pyiceberg` may attach all of a partition's delete files to each of its data files, so each is read once and kept.
"""

import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow.parquet as pq
from pyiceberg.manifest import DataFile, FileFormat
from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
from pyiceberg.table.puffin import PuffinFile

from fraudray.data.reading.tables.snapshot import NO_ROWS
from fraudray.data.storage.location import Location

# Shared by all tables, since a listing may be pickled and a lock cannot be.
_LOCKS = [threading.Lock() for _ in range(64)]


@dataclass(frozen=True)
class DeleteFiles:
    """The delete files of one snapshot."""

    locate: Callable[[str], Location]
    _read: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)

    def deleted_rows(self, data_path: str, delete_files: Collection[DataFile]) -> np.ndarray:
        """The positions of a data file's deleted records."""
        # Each data file begins at another place, so that threads do not all wait for the same read.
        ordered = sorted(delete_files, key=lambda file: hash((data_path, file.file_path)))
        return np.unique(np.concatenate([NO_ROWS, *(self._of(file).get(data_path, NO_ROWS) for file in ordered)]))

    def _of(self, file: DataFile) -> dict[str, np.ndarray]:
        """The positions that a delete file marks, by the path of their data file."""
        with _LOCKS[hash(file.file_path) % len(_LOCKS)]:
            if file.file_path not in self._read:
                read = _read_vectors if file.file_format == FileFormat.PUFFIN else _read_positions
                self._read[file.file_path] = read(self.locate(file.file_path))
            return self._read[file.file_path]


def _read_vectors(file: Location) -> dict[str, np.ndarray]:
    positions: dict[str, np.ndarray] = {}
    for vector in deletion_vectors_from_puffin_file(PuffinFile(file.read_bytes())):
        path = vector.referenced_data_file
        positions[path] = np.append(positions.get(path, NO_ROWS), vector.to_vector().to_numpy()).astype(np.int64)
    return positions


def _read_positions(file: Location) -> dict[str, np.ndarray]:
    rows = file.read(partial(pq.read_table, columns=["file_path", "pos"], read_dictionary=["file_path"]))
    paths, positions = rows.unify_dictionaries().group_by("file_path").aggregate([("pos", "list")]).columns
    return {path.as_py(): marked.values.to_numpy() for path, marked in zip(paths, positions, strict=True)}
