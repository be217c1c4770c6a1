"""Tables as their libraries write them, and what the libraries cannot write, built from the formats' specifications."""

import base64
import json
import struct
import uuid
import zlib
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestWriterV2,
    write_manifest_list,
)
from pyroaring import BitMap64

from fraudray.config.specs import built_in_specs
from fraudray.data.reading.listing import list_files
from fraudray.data.reading.rows import fields, read_rows
from fraudray.data.reading.source import inspect_all

SPEC = built_in_specs()["sparkov"]
Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
BASE85 = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~"


def sources_of(paths, spec=SPEC, **options):
    return inspect_all(list_files(paths, **options).files, spec)


def read(paths, spec=SPEC, places=False, **options):
    """The typed rows of all that `paths` name, in the order of their ids."""
    rows = []
    for source in sources_of(paths, spec, **options):
        source.require(spec.input_columns, "")
        roles = [field.role for field in fields(spec) if source.find([field.column])]
        for table in read_rows(source, range(len(source.group_rows)), spec, roles):
            rows += (table if places else table.drop_columns("row")).to_pylist()
    return sorted(rows, key=lambda row: row["id"] or "")


def plainly(rows, folder, spec=SPEC):
    """The typed rows of a frame, by way of one plain Parquet file."""
    path = folder / f".{uuid.uuid4().hex[:8]}.parquet"
    rows.to_parquet(path, index=False)
    return read(path, spec)


def commit_delta(table, *actions):
    log = table / "_delta_log"
    (log / f"{len(list(log.glob('*.json'))):020}.json").write_text("\n".join(map(json.dumps, actions)))


def delete_by_vector(table, positions, inline=False):
    """Delete records of a Delta table's first file, as Databricks does."""
    lines = (table / "_delta_log" / f"{0:020}.json").read_text().splitlines()
    add = next(action["add"] for action in map(json.loads, lines) if "add" in action)
    bitmap, name = struct.pack("<I", 1681511377) + BitMap64(positions).serialize(), uuid.uuid4()
    encoded = base64.b85encode(bitmap if inline else name.bytes, pad=True).decode()
    text = encoded.translate(str.maketrans(BASE85, Z85))
    vector = {"storageType": "i", "pathOrInlineDv": text, "sizeInBytes": len(bitmap), "cardinality": len(positions)}
    if not inline:
        vector |= {"storageType": "u", "pathOrInlineDv": "ab" + text, "offset": 1}
        (table / "ab").mkdir(exist_ok=True)
        framed = struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
        (table / "ab" / f"deletion_vector_{name}.bin").write_bytes(b"\1" + framed)
    remove = {"path": add["path"], "dataChange": True, "deletionTimestamp": 1}
    commit_delta(table, {"remove": remove}, {"add": add | {"deletionVector": vector}})


def create_iceberg(folder, schema, location=None, **properties):
    """An empty Iceberg table, by default in `folder`/table."""
    catalog = SqlCatalog("test", uri=f"sqlite:///{folder}/catalog.db", warehouse=folder.as_uri(), **properties)
    catalog.create_namespace("bank")
    return catalog.create_table("bank.payments", schema, location or (folder / "table").as_uri())


class _DeleteManifest(ManifestWriterV2):
    def content(self):
        return ManifestContent.DELETES

    @property
    def _meta(self):
        return super()._meta | {"content": "deletes"}


def delete_by_position(table, positions, content=DataFileContent.POSITION_DELETES):
    """Delete records of a local Iceberg table's only file, as Spark does in merge-on-read mode."""
    [task], parent = table.scan().plan_files(), table.current_snapshot()
    root, snapshot, sequence = table.location(), parent.snapshot_id + 1, parent.sequence_number + 1
    path = Path(root.removeprefix("file://"), "data", "deletes.parquet")
    pq.write_table(
        pa.table(
            {
                "file_path": [task.file.file_path, "other"] * len(positions),
                "pos": [p for position in positions for p in (position, 1)],
            }
        ),
        path,
    )
    deletes = DataFile.from_args(
        content=content,
        file_path=path.as_uri(),
        file_format=FileFormat.PARQUET,
        partition=task.file.partition,
        record_count=2 * len(positions),
        file_size_in_bytes=path.stat().st_size,
    )
    output = table.io.new_output(f"{root}/metadata/deletes.avro")
    with _DeleteManifest(table.spec(), table.schema(), output, snapshot, "null") as writer:
        writer.add(ManifestEntry.from_args(status=ManifestEntryStatus.ADDED, snapshot_id=snapshot, data_file=deletes))
    manifests = f"{root}/metadata/snap-deletes.avro"
    with write_manifest_list(2, table.io.new_output(manifests), snapshot, parent.snapshot_id, sequence, "null") as out:
        out.add_manifests([writer.to_manifest_file(), *parent.manifests(table.io)])
    metadata = json.loads(table.metadata.model_dump_json())
    added = {"snapshot-id": snapshot, "sequence-number": sequence, "manifest-list": manifests}
    metadata["snapshots"].append(metadata["snapshots"][-1] | added)
    metadata |= {"current-snapshot-id": snapshot, "last-sequence-number": sequence}
    metadata["refs"]["main"]["snapshot-id"] = snapshot
    (path.parents[1] / "metadata" / f"00099-{uuid.uuid4()}.metadata.json").write_text(json.dumps(metadata))
