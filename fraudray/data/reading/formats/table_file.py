"""A data file of a Delta or Iceberg table: a Parquet file with the table's columns, and without its deleted rows."""

import hashlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from fraudray.config.specs import Spec
from fraudray.data.reading.batch import RawBatch
from fraudray.data.reading.formats.base import Identity
from fraudray.data.reading.formats.parquet import ParquetSource, group_bounds, open_parquet, stored_types
from fraudray.data.reading.formats.views import ordinary_type
from fraudray.data.reading.pruning import UNBOUNDED, time_bounds, time_column
from fraudray.data.reading.tables.snapshot import TableColumn, TableFile

_FIELD_ID = b"PARQUET:field_id"


@dataclass(frozen=True, kw_only=True)
class TableSource(ParquetSource):
    """A live data file of a table. Its `group_rows` count live rows, and its digest covers its deletes."""

    table: str
    version: int
    deleted: np.ndarray = field(compare=False, repr=False)  # the positions of its deleted records, rising

    @classmethod
    def of(cls, file: TableFile, identity: Identity, stream: pa.NativeFile, spec: Spec | None) -> "TableSource":
        parquet, deleted = open_parquet(stream), file.deleted_rows()
        stored, footer = stored_types(parquet), parquet.metadata
        origins = {column.name: _origin(column, file, parquet) for column in file.columns}
        names = {name: origin if isinstance(origin, str) else "" for name, origin in origins.items()}
        types = [_common_type(column.type, stored.get(names[column.name])) for column in file.columns]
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
            table=file.table,
            version=file.version,
            deleted=deleted,
        )
        # Only the columns in use, so that adding another to the table changes no file's identity.
        used = source.find(spec.input_columns).values() if spec else ()
        renamed = [names[source.header[position]] for position in used]
        content = f"{source.digest}{renamed}".encode() + deleted.tobytes()
        return replace(source, digest=hashlib.sha256(content).hexdigest()[:32])

    def fingerprint(self) -> dict[str, Any]:
        return super().fingerprint() | {"table": self.table, "table_version": self.version}

    def _is_unchanged(self, info: fs.FileInfo) -> bool:
        return bool(info.size == self.size)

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
    schema = parquet.schema_arrow
    ids = {int(own.metadata[_FIELD_ID]): own.name for own in schema if _FIELD_ID in (own.metadata or {})}
    if ids and column.field_id is not None:
        found = ids.get(column.field_id)
    else:
        names = {name.casefold(): name for name in schema.names}
        found = next((names[name.casefold()] for name in column.stored_names if name.casefold() in names), None)
    return found or pa.scalar(column.default, column.type)


def _common_type(declared: pa.DataType, stored: pa.DataType | None) -> pa.DataType:
    """The type to read a column as. The table's counts for numbers, which may have been widened, and for zones."""
    if stored is None or pa.types.is_integer(declared) or pa.types.is_decimal(declared) or declared == pa.float64():
        return ordinary_type(declared)
    if pa.types.is_timestamp(declared) and pa.types.is_timestamp(stored):
        return pa.timestamp(stored.unit, declared.tz)
    return stored
