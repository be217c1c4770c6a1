"""Iceberg tables, read from their folder without a catalog. `pyiceberg` gets its bytes through our own storage."""

import gzip
import io
from collections.abc import Collection
from functools import partial
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.conversions import from_bytes
from pyiceberg.io import FileIO, InputFile, InputStream
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import DataFile, FileFormat
from pyiceberg.schema import Schema
from pyiceberg.table import FileScanTask, StaticTable
from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
from pyiceberg.table.metadata import TableMetadata, TableMetadataUtil
from pyiceberg.table.puffin import PuffinFile
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import PrimitiveType

from fraudray.data.reading.tables.finder import ICEBERG_METADATA
from fraudray.data.reading.tables.snapshot import (
    NO_ROWS,
    Snapshot,
    TableColumn,
    TableFile,
    cannot_apply,
    locate,
    table_name,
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


def load_iceberg(root: Location, snapshot_id: int | None, metadata_file: Location | None) -> Snapshot:
    """An Iceberg table at a snapshot, by default the current one of its newest metadata file."""
    metadata = _read_metadata(metadata_file) if metadata_file else _newest_metadata(root)
    snapshot = metadata.current_snapshot() if snapshot_id is None else metadata.snapshot_by_id(snapshot_id)
    if snapshot is None:
        if snapshot_id not in (None, _NO_SNAPSHOT):
            raise FraudrayError(f"The table {table_name(root)} no longer has snapshot {snapshot_id}.")
        return Snapshot(root, _NO_SNAPSHOT, [])
    storage, name = _TableFiles(root, metadata.location), table_name(root)
    table = StaticTable((name,), metadata, metadata.location, storage, NoopCatalog(name))
    is_current = snapshot.snapshot_id == metadata.current_snapshot_id
    scan = table.scan(snapshot_id=None if is_current else snapshot.snapshot_id)
    try:
        tasks = list(scan.plan_files())
    except ValueError as error:
        if "equality deletes" in str(error):
            raise cannot_apply(root, "equality deletes") from None
        raise
    schema = scan.projection()
    columns = _columns(metadata, schema)
    files = []
    for task in tasks:
        _require_readable(root, task)
        files.append(
            TableFile(
                storage.find(task.file.file_path),
                task.file.file_size_in_bytes,
                modified_ns=0,
                table=name,
                version=snapshot.snapshot_id,
                columns=columns,
                partition=_partition(metadata, columns, task.file),
                deleted_rows=partial(_deleted_rows, storage, task),
                value_range=partial(_value_range, schema, task.file),
            )
        )
    was_repartitioned = len({task.file.spec_id for task in tasks}) > 1
    return Snapshot(root, snapshot.snapshot_id, files, was_repartitioned, data_folder="data")


def _newest_metadata(root: Location) -> TableMetadata:
    """The metadata with the highest number. Only a catalog could choose between rivals, so they are refused."""
    folder = root / "metadata"
    files = folder.files(recursive=False)
    numbers = {name: int(found[1]) for name in files if (found := ICEBERG_METADATA.fullmatch(name))}
    last = max(numbers.values())
    highest, *rivals = (name for name, number in numbers.items() if number == last)
    metadata = _read_metadata(folder / highest)
    # A table that was dropped and made again in one folder counts from zero again.
    latest = max(numbers, key=lambda name: (files[name].mtime_ns or 0, numbers[name]))
    if not rivals and latest != highest and _read_metadata(folder / latest).table_uuid != metadata.table_uuid:
        rivals = [latest]
    if rivals:
        raise FraudrayError(
            f"Either {highest} or {rivals[0]} could be the current metadata of the table {table_name(root)}. "
            "In place of the folder, name the metadata file that your catalog points to."
        )
    return metadata


def _read_metadata(file: Location) -> TableMetadata:
    content = file.read_bytes()
    return TableMetadataUtil.parse_raw((gzip.decompress(content) if ".gz" in file.name else content).decode())


def _require_readable(root: Location, task: FileScanTask) -> None:
    for file in (task.file, *task.delete_files):
        if file.file_format not in (FileFormat.PARQUET, FileFormat.PUFFIN):
            raise cannot_apply(root, f"{file.file_format.name} files")
        if file.key_metadata:
            raise cannot_apply(root, "encryption")


def _columns(metadata: TableMetadata, schema: Schema) -> list[TableColumn]:
    # Files that were imported have no ids; the name mapping says what their columns were called.
    names = {field.field_id: tuple(field.names) for field in metadata.name_mapping() or ()}
    return [
        TableColumn(field.name, kind, names.get(field.field_id, (field.name,)), field.field_id, field.initial_default)
        for field, kind in zip(schema.fields, schema_to_pyarrow(schema).types, strict=True)
    ]


def _partition(metadata: TableMetadata, columns: Collection[TableColumn], file: DataFile) -> dict[str, pa.Scalar]:
    """The values that a file's partition gives its columns. A day or a bucket is not a column's value."""
    return {
        column.name: pa.scalar(file.partition[position], column.type)
        for position, field in enumerate(metadata.specs()[file.spec_id].fields)
        if isinstance(field.transform, IdentityTransform)
        for column in columns
        if column.field_id == field.source_id
    }


def _deleted_rows(storage: _TableFiles, task: FileScanTask) -> np.ndarray:
    path, found = task.file.file_path, [NO_ROWS]
    for deletes in task.delete_files:
        file = storage.find(deletes.file_path)
        if deletes.file_format == FileFormat.PUFFIN:
            vectors = deletion_vectors_from_puffin_file(PuffinFile(file.read_bytes()))
            found += [vector.to_vector().to_numpy() for vector in vectors if vector.referenced_data_file == path]
        else:
            rows = file.read(partial(pq.read_table, columns=["pos"], filters=[("file_path", "=", path)]))
            found.append(rows["pos"].to_numpy())
    return np.unique(np.concatenate(found))


def _value_range(schema: Schema, file: DataFile, column: TableColumn) -> pa.Array | None:
    field = schema.find_field(column.name)
    ends = [(known or {}).get(field.field_id, b"") for known in (file.lower_bounds, file.upper_bounds)]
    has_nulls = (file.null_value_counts or {}).get(field.field_id) != 0
    if has_nulls or not all(ends) or not isinstance(field.field_type, PrimitiveType):
        return None
    return pa.array([from_bytes(field.field_type, end) for end in ends], column.type)
