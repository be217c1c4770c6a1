"""Tables as their libraries write them, and what the libraries cannot write, built from the formats' specifications."""

import base64
import json
import struct
import uuid
import zlib
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import yaml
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


class _HintingCatalog(SqlCatalog):
    """A catalog that leaves a version hint after each commit, so that a table's folder can be read without it."""

    def commit_table(self, table, requirements, updates):
        response = super().commit_table(table, requirements, updates)
        folder, _, name = response.metadata_location.rpartition("/")
        with table.io.new_output(f"{folder}/version-hint.text").create(overwrite=True) as hint:
            hint.write(name.encode())
        return response


def create_iceberg(folder, schema, location=None, hints=True, **properties):
    """An empty Iceberg table bank.payments, by default in `folder`/table. Its catalog is called test."""
    kind = _HintingCatalog if hints else SqlCatalog
    catalog = kind("test", uri=f"sqlite:///{folder}/catalog.db", warehouse=folder.as_uri(), **properties)
    catalog.create_namespace("bank")
    return catalog.create_table("bank.payments", schema, location or (folder / "table").as_uri())


def in_catalog(folder, monkeypatch, **properties):
    """Configure pyiceberg for the catalog of `create_iceberg`, and give its table's name."""
    settings = {"uri": f"sqlite:///{folder}/catalog.db", **properties}
    (folder / ".pyiceberg.yaml").write_text(yaml.safe_dump({"catalog": {"test": settings}}))
    monkeypatch.setenv("PYICEBERG_HOME", str(folder))
    return "iceberg://test/bank.payments"


class _DeleteManifest(ManifestWriterV2):
    def content(self):
        return ManifestContent.DELETES

    @property
    def _meta(self):
        return super()._meta | {"content": "deletes"}


def delete_by_position(table, positions, content=DataFileContent.POSITION_DELETES):
    """Delete records of a local Iceberg table's only file, as Spark does in merge-on-read mode."""
    [task] = table.scan().plan_files()
    path = Path(table.location().removeprefix("file://"), "data", "deletes.parquet")
    marked = [number for position in positions for number in (position, 1)]
    pq.write_table(pa.table({"file_path": [task.file.file_path, "other"] * len(positions), "pos": marked}), path)
    _commit_deletes(table, [path], FileFormat.PARQUET, content)


def delete_by_puffin(table, position):
    """Delete one record of each file, with a deletion vector each and no path bounds, as Java's writer does."""
    paths = []
    for task in table.scan().plan_files():
        vector = bytes.fromhex("d1d33964") + BitMap64([position]).serialize()
        blob = struct.pack(">I", len(vector)) + vector + struct.pack(">I", zlib.crc32(vector))
        facts = {"type": "deletion-vector-v1", "fields": [], "snapshot-id": -1, "sequence-number": -1, "offset": 4}
        facts |= {"length": len(blob), "properties": {"referenced-data-file": task.file.file_path}}
        footer = json.dumps({"blobs": [facts]}).encode()
        paths.append(Path(table.location().removeprefix("file://"), "data", f"{uuid.uuid4()}.puffin"))
        paths[-1].write_bytes(b"PFA1" + blob + b"PFA1" + footer + struct.pack("<II", len(footer), 0) + b"PFA1")
    _commit_deletes(table, paths, FileFormat.PUFFIN, DataFileContent.POSITION_DELETES)


def _commit_deletes(table, paths, file_format, content):
    parent, partition = table.current_snapshot(), next(iter(table.scan().plan_files())).file.partition
    root, snapshot, sequence = table.location(), parent.snapshot_id + 1, parent.sequence_number + 1
    facts = {"content": content, "file_format": file_format, "partition": partition, "record_count": 1}
    files = [
        DataFile.from_args(file_path=path.as_uri(), file_size_in_bytes=path.stat().st_size, **facts) for path in paths
    ]
    output = table.io.new_output(f"{root}/metadata/deletes.avro")
    with _DeleteManifest(table.spec(), table.schema(), output, snapshot, "null") as writer:
        for file in files:
            writer.add(ManifestEntry.from_args(status=ManifestEntryStatus.ADDED, snapshot_id=snapshot, data_file=file))
    manifests = f"{root}/metadata/snap-deletes.avro"
    with write_manifest_list(2, table.io.new_output(manifests), snapshot, parent.snapshot_id, sequence, "null") as out:
        out.add_manifests([writer.to_manifest_file(), *parent.manifests(table.io)])
    metadata = json.loads(table.metadata.model_dump_json())
    added = {"snapshot-id": snapshot, "sequence-number": sequence, "manifest-list": manifests}
    metadata["snapshots"].append(metadata["snapshots"][-1] | added)
    metadata |= {"current-snapshot-id": snapshot, "last-sequence-number": sequence}
    metadata["refs"]["main"]["snapshot-id"] = snapshot
    folder, name = paths[0].parents[1] / "metadata", f"00099-{uuid.uuid4()}.metadata.json"
    (folder / name).write_text(json.dumps(metadata))
    (folder / "version-hint.text").write_text(name)
