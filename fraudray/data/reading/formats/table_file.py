"""A data file of a Delta or Iceberg table: a Parquet file with the table's columns, and without its deleted rows."""

import hashlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from fraudray.config.specs import Spec
from fraudray.data.reading.batch import RawBatch
from fraudray.data.reading.formats.base import Identity
from fraudray.data.reading.formats.nested_fields import as_declared, moved_fields, stored_field, type_to_read
from fraudray.data.reading.formats.parquet import ParquetSource, group_bounds, open_parquet, stored_types
from fraudray.data.reading.formats.views import as_ordinary
from fraudray.data.reading.pruning import UNBOUNDED, time_bounds, time_column
from fraudray.data.reading.tables.snapshot import TableColumn, TableFile, TableVersion


@dataclass(frozen=True, kw_only=True)
class TableSource(ParquetSource):
    """A live data file of a table. Its `group_rows` count live rows, and its digest covers its deletes."""

    version: TableVersion
    nested: Mapping[int, TableColumn] = field(compare=False, repr=False)  # by position in the header
    deleted: np.ndarray = field(compare=False, repr=False)  # the positions of its deleted records, rising

    @classmethod
    def of(cls, file: TableFile, identity: Identity, stream: pa.NativeFile, spec: Spec | None) -> "TableSource":
        parquet, deleted = open_parquet(stream), file.deleted_rows()
        stored, footer = stored_types(parquet), parquet.metadata
        origins = {column.name: _origin(column, file, parquet) for column in file.columns}
        names = {name: origin if isinstance(origin, str) else "" for name, origin in origins.items()}
        types = [type_to_read(column, stored.get(names[column.name])) for column in file.columns]
        edges = np.cumsum([0, *(footer.row_group(group).num_rows for group in range(footer.num_row_groups))])
        rows = tuple(np.diff(edges - np.searchsorted(deleted, edges)).tolist())
        times = (UNBOUNDED,) * len(rows)
        if spec and (time := time_column(file, spec)) and names[time.name]:
            whole_file = time_bounds(file, spec)
            times = tuple(
                whole_file if own == UNBOUNDED else own for own in group_bounds(parquet, names[time.name], spec)
            )
        source = cls(
            **identity,
            header=tuple(origins),
            types=tuple(types),
            group_rows=rows,
            group_times=times,
            constants={name: origin for name, origin in origins.items() if not isinstance(origin, str)},
            stored_names=tuple(names.values()),
            nested={position: column for position, column in enumerate(file.columns) if column.parts},
            version=file.version,
            deleted=deleted,
        )
        # Only the columns in use, so that adding another to the table changes no file's identity.
        used = source.find(spec.input_columns).values() if spec else ()
        columns = [file.columns[position] for position in used]
        renamed: list[object] = [names[column.name] for column in columns]
        renamed += [
            move for column in columns if (name := names[column.name]) for move in moved_fields(column, stored[name])
        ]
        content = f"{source.digest}{renamed}".encode() + deleted.tobytes()
        return replace(source, digest=hashlib.sha256(content).hexdigest()[:32])

    def fingerprint(self) -> dict[str, Any]:
        return super().fingerprint() | self.version.as_fingerprint

    def _is_unchanged(self, info: fs.FileInfo) -> bool:
        return bool(info.size == self.size)

    def _as_read(self, values: pa.Array, position: int) -> pa.Array:
        column = self.nested.get(position)
        return as_declared(as_ordinary(values), column) if column else super()._as_read(values, position)

    def _read(
        self, file: pa.NativeFile, positions: dict[str, int], groups: Sequence[int], repetitive: Collection[str]
    ) -> Iterator[RawBatch]:
        for batch in super()._read(file, positions, groups, repetitive):
            first, last = np.searchsorted(self.deleted, [batch.first_row, batch.first_row + batch.size])
            yield _without(batch, self.deleted[first:last]) if first < last else batch


def _without(batch: RawBatch, deleted: np.ndarray) -> RawBatch:
    live = ~np.isin(batch.rows, deleted)
    columns = {name: values.filter(live) for name, values in batch.columns.items()}
    return replace(batch, columns=columns, size=int(live.sum()), places=batch.rows[live])


def _origin(column: TableColumn, file: TableFile, parquet: pq.ParquetFile) -> str | pa.Scalar:
    """The name under which a file stores a table's column, or else the value that all of its rows have."""
    if column.name in file.partition:
        return file.partition[column.name]
    stored = stored_field(column, parquet.schema_arrow)
    return stored.name if stored else pa.scalar(column.default, type_to_read(column, None))
