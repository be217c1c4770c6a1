"""What Delta's and Iceberg's specifications allow and a simple reader gets wrong, and stores that fail."""

import json
import shutil
from collections import Counter
from datetime import datetime, timedelta
from itertools import count

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from fsspec.implementations.local import LocalFileSystem
from pyarrow import fs
from pyiceberg.transforms import DayTransform
from pyiceberg.types import StringType

from fraudray import FraudrayError, Spec
from fraudray.data.reading.listing import NoFilesError, list_again, list_files
from fraudray.data.reading.tables.snapshot import locate
from fraudray.data.storage import retries
from fraudray.data.storage.location import Location
from fraudray.errors import RunError
from tests.support.lakes import commit_delta, create_iceberg, delete_by_puffin, in_catalog, read, sources_of

SPEC = Spec(id="id", time="ts", amount="amount")


def payments(first, last, **columns):
    numbers = range(first, last)
    times = [datetime(2025, 3, 5) + timedelta(days=number % 2, minutes=number) for number in numbers]
    return pa.table({"id": [f"t{number:03}" for number in numbers], "ts": times, "amount": list(numbers), **columns})


def amounts(paths, **options):
    return [row["amount"] for row in read(paths, SPEC, **options)]


def values_of(paths, name):
    """A column as the table's files give it, in the order of the ids."""
    batches = [batch.columns for source in sources_of(paths, SPEC) for batch in source.read(["id", name], [0])]
    pairs = (zip(batch["id"].to_pylist(), batch[name].to_pylist(), strict=True) for batch in batches)
    return [value for _, value in sorted(pair for batch in pairs for pair in batch)]


@pytest.fixture
def iceberg(tmp_path):
    table = create_iceberg(tmp_path, payments(0, 1).schema, hints=False)
    table.append(payments(0, 4))
    return table


def test_only_the_catalog_knows_that_a_commit_failed(iceberg, tmp_path, monkeypatch):
    committed = iceberg.metadata_location
    before = (tmp_path / "catalog.db").read_bytes()
    iceberg.append(payments(4, 8))
    iceberg.catalog.close()
    (tmp_path / "catalog.db").write_bytes(before)
    assert amounts(in_catalog(tmp_path, monkeypatch)) == amounts(committed) == [0, 1, 2, 3]
    for path in (tmp_path, tmp_path / "table", tmp_path / "table/data/*"):
        with pytest.raises(FraudrayError, match="iceberg://CATALOG/NAMESPACE"):
            list_files(path)


@pytest.mark.parametrize(
    ("uri", "words"),
    [
        ("iceberg://other/bank.payments", "no catalog called 'other'"),
        ("iceberg://test/bank.refunds", "does not exist"),
        ("iceberg://test/payments", "CATALOG/NAMESPACE.TABLE"),
        ("iceberg://test/bank.payments/day=1", "no live rows"),
    ],
)
def test_a_wrong_name_is_refused(uri, words, iceberg, tmp_path, monkeypatch):
    in_catalog(tmp_path, monkeypatch)
    with pytest.raises(FraudrayError, match=words) as refusal:
        list_files(uri)
    assert refusal.value.exit_status == 2


def test_a_hadoop_table_is_read_past_a_stale_hint_unless_a_catalog_took_it_over(iceberg, tmp_path):
    iceberg.append(payments(4, 6))
    folder = tmp_path / "table/metadata"
    for number, file in enumerate(sorted(folder.glob("*.json")), 1):
        file.rename(folder / f"v{number}.metadata.json")
    (folder / "version-hint.text").write_text("2\n")
    assert amounts(folder.parent) == list(range(6))
    shutil.copy(folder / "v2.metadata.json", folder / "00000-abc.metadata.json")
    with pytest.raises(FraudrayError, match="catalog"):
        list_files(folder.parent)


@pytest.mark.parametrize("in_paths", ["true", "false"])
def test_a_partition_is_whole_under_hash_prefixes(in_paths, tmp_path, monkeypatch):
    table = create_iceberg(tmp_path, payments(0, 1).schema)
    table.update_spec().add_field("ts", DayTransform(), "ts_day").commit()
    table.append(payments(0, 4))
    hashed = {"write.object-storage.enabled": "true", "write.object-storage.partitioned-paths": in_paths}
    table.transaction().set_properties(hashed).commit_transaction()
    table.append(payments(4, 8))
    name = in_catalog(tmp_path, monkeypatch)
    for path in (tmp_path / "table/data/ts_day=2025-03-05", f"{name}/ts_day=2025-03-05", f"{name}/ts_day=*-05"):
        assert amounts(path) == [0, 2, 4, 6]


@pytest.mark.parametrize("rename_first", [False, True])
@pytest.mark.parametrize("append_after", [False, True])
def test_a_held_version_keeps_its_column_names(rename_first, append_after, tmp_path, monkeypatch):
    rows = payments(0, 4).rename_columns({"amount": "total"} if rename_first else {})
    table, name = create_iceberg(tmp_path, rows.schema, hints=False), in_catalog(tmp_path, monkeypatch)
    table.append(rows)
    if rename_first:
        table.update_schema().rename_column("total", "amount").commit()
    versions, [source] = list_files(name).table_versions, sources_of(name, SPEC)
    table.update_schema().rename_column("amount", "gross").commit()
    if append_after:
        table.append(payments(4, 8).rename_columns({"amount": "gross"}))
    assert amounts(name, versions=versions) == [0, 1, 2, 3]
    assert [file.columns[-1].name for file in list_again([source.fingerprint()])] == ["amount"]


def test_each_puffin_file_is_read_once(tmp_path, monkeypatch):
    table, reads, read_bytes = create_iceberg(tmp_path, payments(0, 1).schema), Counter(), Location.read_bytes
    for first in range(0, 20, 2):
        table.append(payments(first, first + 2))
    delete_by_puffin(table, 0)
    monkeypatch.setattr(Location, "read_bytes", lambda file: reads.update([file.name]) or read_bytes(file))
    assert amounts(tmp_path / "table") == list(range(1, 20, 2))
    assert [times for name, times in reads.items() if name.endswith(".puffin")] == [1] * 10


def test_an_unused_variant_column_does_not_block_a_table(iceberg, tmp_path, monkeypatch):
    file = Location.parse(iceberg.metadata_location)
    metadata = file.read_json()
    listed = {"type": "list", "element-id": 6, "element": "variant", "element-required": False}
    for field_id, kind in ((4, "variant"), (5, listed)):
        metadata["schemas"][0]["fields"].append(
            {"id": field_id, "name": f"v{field_id}", "type": kind, "required": False}
        )
    file.write_json(metadata)
    assert amounts(file) == [0, 1, 2, 3]
    with pytest.raises(FraudrayError, match=r"variant column.*metadata file"):
        list_files(in_catalog(tmp_path, monkeypatch))


def test_icebergs_nested_fields_are_found_by_id(tmp_path):
    old, new = {"os": "ios", "ip": "a"}, {"address": "b", "os": "new"}
    tags = pa.map_(pa.string(), pa.struct(dict.fromkeys(old, pa.string()).items()))
    rows = payments(0, 2, device=[old, None], seen=[[old, None], None], tags=pa.array([[("k", old)], None], tags))
    table = create_iceberg(tmp_path, rows.schema)
    table.append(rows)
    for parent in ("device", "seen.element", "tags.value"):
        table.update_schema().delete_column(f"{parent}.os").commit()
        table.update_schema().rename_column(f"{parent}.ip", "address").commit()
        table.update_schema().add_column((parent.partition(".")[0], "os"), StringType()).commit()
    table.append(pa.Table.from_pylist([payments(2, 3).to_pylist()[0] | {"device": new}], table.schema().as_arrow()))
    now = {"address": "a", "os": None}
    assert values_of(tmp_path / "table", "device") == [now, None, new]
    assert values_of(tmp_path / "table", "seen")[0] == [now, None]
    assert values_of(tmp_path / "table", "tags")[0] == [("k", now)]


@pytest.mark.parametrize("mapping", ["name", "id"])
def test_deltas_nested_fields_follow_its_column_mapping(mapping, tmp_path):
    rows = payments(0, 3, device=[{"os": "ios", "ip": "a"}] * 3, seen=[None, [{"os": "ios"}], []])
    tags = [None, [("k", {"os": "ios"})], []]
    rows = rows.append_column("tags", pa.array(tags, pa.map_(pa.string(), pa.struct([("os", pa.string())]))))
    write_deltalake(tmp_path, rows, configuration={"delta.columnMapping.mode": mapping})
    assert values_of(tmp_path, "tags") == tags
    assert values_of(tmp_path, "seen") == [None, [{"os": "ios"}], []]
    spec = Spec(categorical=["os"], derive={"os": "device.os"})
    [before], actions = sources_of(tmp_path, spec), (tmp_path / f"_delta_log/{0:020}.json").read_text().splitlines()
    metadata = next(action["metaData"] for action in map(json.loads, actions) if "metaData" in action)
    schema = json.loads(metadata["schemaString"])
    added_again, renamed = schema["fields"][3]["type"]["fields"]
    added_again["metadata"] = {"delta.columnMapping.id": 99, "delta.columnMapping.physicalName": "col-new"}
    renamed["name"], metadata["configuration"]["delta.columnMapping.maxColumnId"] = "address", "99"
    commit_delta(tmp_path, {"metaData": metadata | {"schemaString": json.dumps(schema)}})
    assert values_of(tmp_path, "device") == [{"os": None, "address": "a"}] * 3
    assert sources_of(tmp_path, spec)[0].digest != before.digest


def test_a_field_that_was_added_is_null_in_older_files_and_leaves_them_unchanged(tmp_path):
    spec = Spec(id="id", categorical=["os"], derive={"os": "device.os"})
    write_deltalake(tmp_path, payments(0, 1, device=[{"os": "ios"}]))
    [before] = sources_of(tmp_path, spec)
    write_deltalake(tmp_path, payments(1, 2, device=[{"os": "ios", "app": "a"}]), mode="append", schema_mode="merge")
    assert values_of(tmp_path, "device") == [{"os": "ios", "app": None}, {"os": "ios", "app": "a"}]
    assert before.digest in [source.digest for source in sources_of(tmp_path, spec)]


def test_a_delta_table_with_an_unused_variant_column_is_read(tmp_path):
    write_deltalake(tmp_path, payments(0, 2))
    actions = (tmp_path / f"_delta_log/{0:020}.json").read_text().splitlines()
    metadata = next(action["metaData"] for action in map(json.loads, actions) if "metaData" in action)
    schema, features = json.loads(metadata["schemaString"]), ["timestampNtz", "variantType"]
    schema["fields"].append({"name": "payload", "type": "variant", "nullable": True, "metadata": {}})
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": features}
    commit_delta(tmp_path, {"protocol": protocol}, {"metaData": metadata | {"schemaString": json.dumps(schema)}})
    assert amounts(tmp_path) == [0, 1]


def test_an_empty_checkpoint_is_skipped_and_only_the_last_ones_sidecars_are_fetched(tmp_path, monkeypatch):
    features, log = ["timestampNtz", "v2Checkpoint"], tmp_path / "_delta_log"
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": features}
    write_deltalake(tmp_path, payments(0, 2))
    DeltaTable(tmp_path).create_checkpoint()
    [classic] = log.glob("*.checkpoint.parquet")
    (log / "_sidecars").mkdir()
    pq.write_table(pq.read_table(classic, columns=["add", "remove"]), log / "_sidecars/new.parquet")
    (log / "_sidecars/old.parquet").write_text("of an older checkpoint")
    actions = [json.loads(line) for line in (log / f"{0:020}.json").read_text().splitlines()]
    sidecar = {"path": "new.parquet", "sizeInBytes": (log / "_sidecars/new.parquet").stat().st_size}
    lines = [
        {"checkpointMetadata": {"version": 0}},
        {"protocol": protocol},
        {"sidecar": sidecar | {"modificationTime": 1}},
    ]
    lines += [action for action in actions if "metaData" in action]
    write_deltalake(tmp_path, payments(2, 4), mode="append")
    classic.unlink()
    (log / f"{0:020}.checkpoint.80a083e8-7026-4e79-81be-64bd76c43a11.json").write_text(
        "\n".join(map(json.dumps, lines))
    )
    (log / f"{1:020}.checkpoint.parquet").touch()
    fetched, read_bytes = [], Location.read_bytes
    monkeypatch.setattr(Location, "read_bytes", lambda file: fetched.append(file.name) or read_bytes(file))
    assert amounts(tmp_path) == [0, 1, 2, 3]
    assert "new.parquet" in fetched and "old.parquet" not in fetched


class FailingStore(fs.FSSpecHandler):
    """Local files, as a store that fails the requests at some `positions` with a message."""

    def __init__(self, message, positions):
        super().__init__(LocalFileSystem())
        self.message, self.positions, self.requests = message, positions, count()

    def get_file_info(self, paths):
        if next(self.requests) in self.positions:
            raise OSError(self.message)
        return super().get_file_info(paths)


def in_store(path, message, positions):
    return Location(fs.PyFileSystem(FailingStore(message, positions)), str(path), "abfss")


@pytest.fixture
def rewritten(tmp_path, monkeypatch):
    monkeypatch.setattr(retries, "FIRST_PAUSE", 0.001)
    monkeypatch.setattr(retries, "RETRY_SECONDS", 0.05)
    write_deltalake(tmp_path / "table", payments(0, 6))
    write_deltalake(tmp_path / "table", payments(0, 2), mode="overwrite")
    return tmp_path / "table"


@pytest.mark.parametrize("position", range(6))
def test_a_stores_failure_never_makes_a_table_loose_files(position, rewritten):
    for path in (rewritten, rewritten / "*.parquet", rewritten.parent):
        for passing in ("Azure Error: [] 502 Bad Gateway", "Azure Error: [] Fail to get a new connection"):
            assert len(list_files(in_store(path, passing, [position])).files) == 1
        try:
            files = list_files(in_store(path, "a failure without a name", [position])).files
        except FraudrayError as error:
            assert "a failure without a name" in str(error) and not isinstance(error, NoFilesError)
        else:
            assert len(files) == 1


def test_a_store_that_goes_on_failing_stops_the_run_and_a_refusal_is_not_retried(rewritten):
    with pytest.raises(RunError, match="kept failing"):
        list_files(in_store(rewritten, "Azure Error: [] 502 Bad Gateway", range(10**6)))
    with pytest.raises(OSError, match="404"):
        in_store(rewritten, "Azure Error: [] 404 Not Found", [0]).info()


def test_a_table_that_a_listing_shows_is_one_even_if_its_marker_was_denied(rewritten):
    assert len(list_files(in_store(rewritten.parent, "AWS Error ACCESS_DENIED", range(1, 4))).files) == 1


def test_a_partition_is_refused_if_its_tables_root_may_not_be_listed(tmp_path):
    class OnePartition(FailingStore):
        def get_file_info(self, paths):
            if not all("shop=" in path for path in paths):
                raise OSError("AWS Error ACCESS_DENIED")
            return super().get_file_info(paths)

    rows = pa.table({"amount": [1], "shop": ["a"]})
    for _ in range(2):
        write_deltalake(tmp_path / "table", rows, mode="overwrite", partition_by=["shop"])
    pq.write_to_dataset(rows, tmp_path / "plain", ["shop"], basename_template="part-{i}.parquet")
    store = Location(fs.PyFileSystem(OnePartition("", ())), str(tmp_path), "s3")
    with pytest.raises(FraudrayError, match=r"may be part of a table.*permission to list s3://.*table or"):
        list_files(store / "table/shop=a")
    assert [len(list_files(store / path).files) for path in ("table/shop=a/*.parquet", "plain/shop=a")] == [2, 1]


def test_a_file_called_metadata_is_no_table(tmp_path):
    (tmp_path / "metadata").touch()
    pq.write_table(payments(0, 2), tmp_path / "a.parquet")
    assert amounts(tmp_path) == amounts(tmp_path / "a.parquet") == [0, 1]


@pytest.mark.parametrize(
    ("scheme", "uri", "path"),
    [
        ("abfss", "abfss://lake@bank.dfs.core.windows.net/t/a@b.parquet", "lake/t/a@b.parquet"),
        ("abfs", "wasbs://lake@bank.blob.core.windows.net/t/a", "lake/t/a"),
        ("s3", "s3a://lake/t/a", "lake/t/a"),
        ("hdfs", "hdfs://master:8020/t/a", "/t/a"),
        ("", "file:/t/a", "/t/a"),
        ("", "file:///t/a", "/t/a"),
    ],
)
def test_absolute_paths_in_a_table(scheme, uri, path):
    assert locate(Location(fs.LocalFileSystem(), "lake/t", scheme), uri).path == path


def test_gcs_gives_up_long_before_a_lease_ends():
    """Opening a filesystem sends no request."""
    for query, limit in (("", 5), ("&retry_limit_seconds=60", 60)):
        location = Location.parse(f"gs://anonymous@lake/t?scheme=http&endpoint_override=127.0.0.1:9{query}")
        assert location.filesystem.__reduce__()[1][0]["retry_time_limit"] == timedelta(seconds=limit)
