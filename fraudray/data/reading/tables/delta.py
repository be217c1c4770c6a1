"""Delta Lake tables. `deltalake` replays a local copy of the log, so it needs no keys and reaches no store."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable

from fraudray.data.reading.tables.deletion_vectors import deleted_rows
from fraudray.data.reading.tables.snapshot import (
    Snapshot,
    TableColumn,
    TableFile,
    TableVersion,
    cannot_apply,
    inner_types,
    locate,
    table_name,
)
from fraudray.data.storage.location import Location
from fraudray.data.storage.overlap import overlapped
from fraudray.errors import FraudrayError

_LOG = "_delta_log"
_LOG_FILE = re.compile(r"(\d{20})\.(?:json|(checkpoint)\.(?:\d{10}\.(\d{10})\.|[\w-]+\.)?(?:parquet|json))")
_NEWEST_READER = 3
_READER_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
}


def load_delta(root: Location, version: int | None) -> Snapshot:
    """A Delta table at a version, by default its latest."""
    with TemporaryDirectory() as copy:
        _copy_log(root, version, Path(copy, _LOG))
        table = DeltaTable(copy)
        if version not in (None, table.version()):
            raise FraudrayError(f"The table {table_name(root)} no longer has version {version}.")
        _require_known_features(root, table)
        held, columns, actions = (
            TableVersion(table_name(root), table.version()),
            _columns(table),
            pa.table(table.get_add_actions()),
        )
        partitioned = table.metadata().partition_columns
    files = []
    facts = [column for column in ("path", "size_bytes", "deletion_vector") if column in actions.column_names]
    for number, action in enumerate(actions.select(facts).to_pylist()):
        path = unquote(action["path"])
        files.append(
            TableFile(
                locate(root, path) if re.match(r"/|\w+:/", action["path"]) else root / path,
                action["size_bytes"],
                modified_ns=0,
                version=held,
                columns=columns,
                partition={key: actions["partition"][number][key] for key in partitioned},
                deleted_rows=partial(deleted_rows, root, action.get("deletion_vector")),
                value_range=partial(_value_range, actions, number),
            )
        )
    return Snapshot(root, held, files)


def _copy_log(root: Location, version: int | None, copy: Path) -> None:
    log = root / _LOG

    def fetch(name: str) -> None:
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        (copy / name).write_bytes((log / name).read_bytes())

    sizes = {name: info.size for name, info in log.files(recursive=False).items()}
    if not (names := _needed_for(version, sizes)):
        wanted = "a finished commit" if version is None else f"version {version}"
        raise FraudrayError(f"The log of the table {table_name(root)} does not hold {wanted}.")
    list(overlapped(fetch, names, 8))
    checkpoints = [copy / name for name in names if ".checkpoint." in name]
    list(overlapped(fetch, {sidecar for checkpoint in checkpoints for sidecar in _sidecars(checkpoint)}, 8))


def _needed_for(version: int | None, sizes: Mapping[str, int]) -> list[str]:
    """The log's files from the last whole checkpoint up to `version`. An empty checkpoint is one that failed."""
    named = filter(None, map(_LOG_FILE.fullmatch, sizes))
    files = [file for file in named if (version is None or int(file[1]) <= version) and (sizes[file[0]] or not file[2])]
    parts = Counter((file[1], int(file[3] or 1)) for file in files if file[2])
    start = max((number for (number, expected), count in parts.items() if count >= expected), default="")
    return [file[0] for file in files if file[1] == start or (file[1] > start and not file[2])]


def _sidecars(checkpoint: Path) -> Iterator[str]:
    """The files in which a checkpoint keeps its actions, by their names in the log."""
    if checkpoint.suffix == ".json":
        actions = [json.loads(line).get("sidecar") for line in checkpoint.read_text().splitlines() if line.strip()]
    else:
        parquet = pq.ParquetFile(checkpoint)
        actions = parquet.read(["sidecar"])["sidecar"].to_pylist() if "sidecar" in parquet.schema_arrow.names else []
    return (f"_sidecars/{unquote(action['path']).rpartition('/')[2]}" for action in actions if action)


def _require_known_features(root: Location, table: DeltaTable) -> None:
    protocol = table.protocol()
    if protocol.min_reader_version > _NEWEST_READER:
        raise cannot_apply(root, f"version {protocol.min_reader_version} of Delta's reader protocol")
    if unknown := {name.removesuffix("-preview") for name in protocol.reader_features or ()} - _READER_FEATURES:
        raise cannot_apply(root, f"the feature {', '.join(sorted(unknown))}")


def _columns(table: DeltaTable) -> list[TableColumn]:
    mapping, schema = table.metadata().configuration.get("delta.columnMapping.mode", "none").lower(), table.schema()

    def column(field: dict[str, Any], kind: pa.DataType) -> TableColumn:
        metadata = field.get("metadata") or {}
        stored = field["name"] if mapping == "none" else metadata.get("delta.columnMapping.physicalName", "")
        field_id = metadata.get("delta.columnMapping.id") if mapping == "id" else None
        inner = zip(_inner_fields(field["type"]), inner_types(kind), strict=False)
        parts = tuple(column(*part) for part in inner)
        return TableColumn(field["name"], kind, (stored,), None if field_id is None else int(field_id), parts=parts)

    fields = json.loads(schema.to_json())["fields"]
    return [column(field, kind) for field, kind in zip(fields, pa.schema(schema.to_arrow()).types, strict=True)]


def _inner_fields(declared: str | dict[str, Any]) -> list[dict[str, Any]]:
    """The parts of a type in Delta's schema, each as a struct's field is described there."""
    if isinstance(declared, str):
        return []
    unnamed = [declared[key] for key in ("elementType", "keyType", "valueType") if key in declared]
    return declared.get("fields") or [{"name": "", "type": inner} for inner in unnamed]


def _value_range(actions: pa.Table, number: int, column: TableColumn) -> pa.Array | None:
    least, greatest, nulls = (
        (actions[name][number].as_py() or {}).get(column.stored_names[0]) if name in actions.column_names else None
        for name in ("min", "max", "null_count")
    )
    return pa.array([least, greatest], column.type) if nulls == 0 and None not in (least, greatest) else None
