"""An Iceberg snapshot's files and columns. `pyiceberg` gets its bytes through our own storage."""

import io
from collections.abc import Collection, Iterable
from functools import partial
from typing import NoReturn

import pyarrow as pa
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.conversions import from_bytes
from pyiceberg.io import FileIO, InputFile, InputStream
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import DataFile, FileFormat
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import FileScanTask, StaticTable
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.name_mapping import MappedField
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import ListType, MapType, NestedField, PrimitiveType, StructType

from fraudray.data.reading.tables.iceberg_deletes import DeleteFiles
from fraudray.data.reading.tables.snapshot import (
    Snapshot,
    TableColumn,
    TableFile,
    TableVersion,
    cannot_apply,
    inner_types,
    locate,
)
from fraudray.data.storage.location import Location
from fraudray.errors import FraudrayError

_NO_SNAPSHOT = -1


class _Input(InputFile):
    """A manifest, as `pyiceberg` opens it."""

    def __init__(self, uri: str, file: Location) -> None:
        super().__init__(uri)
        self._file = file

    def __len__(self) -> int:
        return int(self._file.info().size)

    def exists(self) -> bool:
        return self._file.exists()

    def open(self, seekable: bool = True) -> InputStream:
        return io.BytesIO(self._file.read_bytes())


class _TableFiles(FileIO):
    """The files of a table, where they are now: its metadata has absolute paths, which a copy leaves behind."""

    def __init__(self, root: Location, recorded_root: str) -> None:
        super().__init__()
        self._root, self._recorded_root = root, recorded_root.rstrip("/") + "/"

    def find(self, uri: str) -> Location:
        if uri.startswith(self._recorded_root):
            return self._root / uri.removeprefix(self._recorded_root)
        return locate(self._root, uri)

    def new_input(self, location: str) -> InputFile:
        return _Input(location, self.find(location))

    def new_output(self, location: str) -> NoReturn:
        raise PermissionError("tables are only read")

    def delete(self, location: object) -> NoReturn:
        raise PermissionError("tables are only read")


def load_iceberg(root: Location, name: str, metadata: TableMetadata, held: TableVersion | None) -> Snapshot:
    """An Iceberg table as some metadata describes it: at the `held` version, or else at its current one."""
    snapshot = metadata.snapshot_by_id(held.number) if held else metadata.current_snapshot()
    if snapshot is None:
        if held and held.number != _NO_SNAPSHOT:
            raise FraudrayError(f"The table {name} no longer has snapshot {held.number}.")
        return Snapshot(root, TableVersion(name, _NO_SNAPSHOT), [])
    # Renaming a column makes no snapshot, so a version is a snapshot and a schema.
    was_altered = snapshot.schema_id != metadata.current_schema_id
    version = held or TableVersion(name, snapshot.snapshot_id, metadata.current_schema_id if was_altered else None)
    schema_id = snapshot.schema_id if version.schema is None else version.schema
    schema = next((schema for schema in metadata.schemas if schema.schema_id == schema_id), metadata.schema())
    storage = _TableFiles(root, metadata.location)
    table = StaticTable((name,), metadata, metadata.location, storage, NoopCatalog(name))
    try:
        tasks = list(table.scan(snapshot_id=snapshot.snapshot_id).plan_files())
    except ValueError as error:
        if "equality deletes" in str(error):
            raise cannot_apply(root, "equality deletes") from None
        raise
    columns = _columns(schema.fields, schema_to_pyarrow(schema).types, metadata.name_mapping() or ())
    deletes, specs, files = DeleteFiles(storage.find), metadata.specs(), []
    for task in tasks:
        _require_readable(root, task)
        files.append(
            TableFile(
                storage.find(task.file.file_path),
                task.file.file_size_in_bytes,
                modified_ns=0,
                version=version,
                columns=columns,
                partition=_partition(specs[task.file.spec_id], columns, task.file),
                partition_path=specs[task.file.spec_id].partition_to_path(task.file.partition, schema),
                deleted_rows=partial(deletes.deleted_rows, task.file.file_path, task.delete_files),
                value_range=partial(_value_range, schema, task.file),
            )
        )
    was_repartitioned = len({task.file.spec_id for task in tasks}) > 1
    return Snapshot(root, version, files, was_repartitioned, data_folder="data")


def _require_readable(root: Location, task: FileScanTask) -> None:
    for file in (task.file, *task.delete_files):
        if file.file_format not in (FileFormat.PARQUET, FileFormat.PUFFIN):
            raise cannot_apply(root, f"{file.file_format.name} files")
        if file.key_metadata:
            raise cannot_apply(root, "encryption")


def _columns(
    fields: Iterable[NestedField], types: Iterable[pa.DataType], mapping: Iterable[MappedField]
) -> tuple[TableColumn, ...]:
    """Files that were imported have no ids, so the name `mapping` says what their columns were called."""
    by_id, columns = {mapped.field_id: mapped for mapped in mapping}, []
    for field, kind in zip(fields, types, strict=True):
        mapped = by_id.get(field.field_id, MappedField(names=[field.name]))
        parts = _columns(_inner_fields(field), inner_types(kind), mapped.fields)
        columns.append(TableColumn(field.name, kind, tuple(mapped.names), field.field_id, field.initial_default, parts))
    return tuple(columns)


def _inner_fields(field: NestedField) -> tuple[NestedField, ...]:
    match field.field_type:
        case StructType() as struct:
            return struct.fields
        case ListType() as items:
            return (items.element_field,)
        case MapType() as pairs:
            return pairs.key_field, pairs.value_field
    return ()


def _partition(spec: PartitionSpec, columns: Collection[TableColumn], file: DataFile) -> dict[str, pa.Scalar]:
    """The values that a file's partition gives its columns. A day or a bucket is not a column's value."""
    return {
        column.name: pa.scalar(file.partition[position], column.type)
        for position, field in enumerate(spec.fields)
        if isinstance(field.transform, IdentityTransform)
        for column in columns
        if column.field_id == field.source_id
    }


def _value_range(schema: Schema, file: DataFile, column: TableColumn) -> pa.Array | None:
    field = schema.find_field(column.name)
    ends = [(known or {}).get(field.field_id, b"") for known in (file.lower_bounds, file.upper_bounds)]
    has_nulls = (file.null_value_counts or {}).get(field.field_id) != 0
    if has_nulls or not all(ends) or not isinstance(field.field_type, PrimitiveType):
        return None
    return pa.array([from_bytes(field.field_type, end) for end in ends], column.type)
