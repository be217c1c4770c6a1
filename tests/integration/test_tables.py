"""Delta Lake and Iceberg tables give their live rows and no others."""

import json
import shutil

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.manifest import DataFileContent
from pyiceberg.transforms import DayTransform
from pyiceberg.types import StringType

import fraudray
from fraudray import FraudrayError, clock, extras
from fraudray.data.reading.formats.base import same_content
from fraudray.data.reading.listing import NoFilesError, list_again, list_files
from fraudray.data.reading.pruning import UNBOUNDED, time_bounds
from tests.support.helpers import NIGHT, TRAIN_UNTIL, scores_by_id
from tests.support.lakes import (
    SPEC,
    commit_delta,
    create_iceberg,
    delete_by_position,
    delete_by_vector,
    in_catalog,
    plainly,
    read,
    sources_of,
)

pytestmark = pytest.mark.filterwarnings("ignore:Delete operation did not match")
TIME, VECTORS = SPEC.time, {"delta.enableDeletionVectors": "true"}


@pytest.fixture
def rows(night):
    return night[:120].assign(**{TIME: pd.to_datetime(night[TIME][:120]).astype("datetime64[us]")})


@pytest.fixture
def table(tmp_path):
    return tmp_path / "table"


def arrow(rows):
    return pa.Table.from_pandas(rows, preserve_index=False)


def rewritten(kind, folder, rows):
    """A table in `folder`/table, by category, that held other amounts and more rows before. Returns its live rows."""
    first, live = rows.assign(amt=rows.amt + 1), rows[rows.index % 40 > 0]
    if kind == "delta":
        write_deltalake(folder / "table", arrow(first), partition_by=["category"])
        write_deltalake(folder / "table", arrow(live), mode="overwrite")
    else:
        table = create_iceberg(folder, arrow(rows).schema)
        with table.update_spec() as partitioning:
            partitioning.add_identity("category")
        table.append(arrow(first))
        table.overwrite(arrow(live))
    return live


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_only_live_rows_are_read_however_a_table_is_met(kind, rows, table, tmp_path):
    live = rewritten(kind, tmp_path, rows)
    expected, data = plainly(live, tmp_path), table if kind == "delta" else table / "data"
    globs = [table / "*", table / "**/*.parquet", tmp_path / "**/*.parquet", tmp_path / "tab*", data / "category=*/*"]
    for paths in (table, tmp_path, *globs, sorted(table.rglob("*.parquet")), sorted(table.iterdir())):
        assert read(paths) == expected, paths
    partition, chosen = data / f"category={live.category.iloc[0]}", live[live.category == live.category.iloc[0]]
    (tmp_path / "links").mkdir()
    (tmp_path / "links/part").symlink_to(partition)
    for path in (partition, tmp_path / "links/part", tmp_path / "links"):
        assert read(path) == plainly(chosen, tmp_path)
    dead = set(map(str, partition.iterdir())) - {file.location.path for file in list_files(table).files}
    for path in (dead.pop(), data / "category=none"):
        with pytest.raises(NoFilesError, match="has no live rows in the table"):
            list_files(path)


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_a_copied_table_is_read_where_it_is(kind, rows, table, tmp_path):
    live = rewritten(kind, tmp_path, rows)
    assert read(shutil.move(table, tmp_path / "50% moved #1")) == plainly(live, tmp_path)


@pytest.mark.parametrize("mapping", ["none", "name", "id"])
def test_delta_partition_values_and_column_mapping(mapping, rows, table, tmp_path):
    rows = rows.assign(category=["a b/c%d=é", None, "plain"] * 40)
    write_deltalake(table, arrow(rows), partition_by=["category"], configuration={"delta.columnMapping.mode": mapping})
    assert read(table) == plainly(rows, tmp_path)
    assert read(table / "category=plain") == plainly(rows[2::3], tmp_path)
    assert UNBOUNDED not in [time_bounds(file, SPEC) for file in list_files(table).files]


def test_delta_updates_deletes_and_checkpoints(rows, table, tmp_path):
    write_deltalake(table, arrow(rows))
    DeltaTable(table).update({"amt": "amt * 2"}, predicate="amt > 50")
    DeltaTable(table).create_checkpoint()
    DeltaTable(table).delete("amt < 10")
    (table / "_delta_log" / f"{0:020}.json").unlink()
    live = rows.assign(amt=rows.amt.mask(rows.amt > 50, rows.amt * 2))
    assert read(table) == plainly(live[live.amt >= 10], tmp_path)
    assert read(table, versions={str(table): 1}) == plainly(live, tmp_path)
    for gone in (0, 3):
        with pytest.raises(FraudrayError, match=f"version {gone}"):
            list_files(table, versions={str(table): gone})


@pytest.mark.parametrize("kind", ["vector", "inline vector", "iceberg"])
def test_deleted_records_go_and_the_others_keep_their_places(kind, rows, table, tmp_path):
    deleted = [0, 7, 8, 119]
    if kind == "iceberg":
        iceberg = create_iceberg(tmp_path, arrow(rows).schema)
        iceberg.append(arrow(rows))
        [before] = sources_of(table)
        delete_by_position(iceberg, deleted)
    else:
        write_deltalake(table, arrow(rows), configuration=VECTORS)
        [before] = sources_of(table)
        delete_by_vector(table, deleted, inline=kind == "inline vector")
        [mask] = pa.table(DeltaTable(table).deletion_vectors())["selection_vector"].to_pylist()
        assert [place for place, is_live in enumerate(mask) if not is_live] == deleted
    live, [after] = rows.drop(deleted), sources_of(table)
    assert read(table) == plainly(live, tmp_path) and sum(after.group_rows) == len(live)
    assert {row["id"]: row["row"] for row in read(table, places=True)} == dict(
        zip(live.trans_num, live.index, strict=True)
    )
    assert not same_content(before.fingerprint(), after.fingerprint())
    [again] = list_again([before.fingerprint()])
    assert len(again.deleted_rows()) == 0


def test_a_damaged_deletion_vector_is_refused(rows, table):
    write_deltalake(table, arrow(rows), configuration=VECTORS)
    delete_by_vector(table, [3])
    [vector] = table.glob("ab/*.bin")
    vector.write_bytes(vector.read_bytes()[:-6] + bytes(6))
    with pytest.raises(FraudrayError, match="deletion vector fails its checksum"):
        read(table)


def test_iceberg_columns_are_found_by_id(rows, table, tmp_path):
    old = rows[:60].drop(columns="merchant").rename(columns={"amt": "lat", "lat": "amt"})
    iceberg = create_iceberg(tmp_path, arrow(old).schema)
    iceberg.append(arrow(old))
    for before, after in (("amt", "spare"), ("lat", "amt"), ("spare", "lat")):
        iceberg.update_schema().rename_column(before, after).commit()
    iceberg.update_schema().add_column("merchant", StringType()).commit()
    iceberg.append(arrow(rows[60:]))
    assert read(table) == plainly(rows.assign(merchant=rows.merchant.where(rows.index >= 60)), tmp_path)


def test_iceberg_files_that_were_imported_are_found_by_name(rows, table, tmp_path):
    old = arrow(rows.rename(columns={"amt": "total"}))
    pq.write_table(old, tmp_path / "outside.parquet")
    iceberg = create_iceberg(tmp_path, old.schema)
    iceberg.add_files([str(tmp_path / "outside.parquet")])
    iceberg.update_schema().rename_column("total", "amt").commit()
    assert read(table) == plainly(rows, tmp_path)


def test_a_partition_of_a_repartitioned_table_is_refused(rows, table, tmp_path):
    iceberg = create_iceberg(tmp_path, arrow(rows).schema)
    iceberg.append(arrow(rows[:60]))
    iceberg.update_spec().add_field(TIME, DayTransform(), "day").commit()
    iceberg.append(arrow(rows[60:]))
    assert read(table) == plainly(rows, tmp_path)
    with pytest.raises(FraudrayError, match=r"partitioning of .* has changed"):
        list_files(table / f"data/day={NIGHT}")


def test_rival_iceberg_metadata_must_be_named(rows, table, tmp_path):
    live = rewritten("iceberg", tmp_path, rows)
    *_, older, newest = sorted(table.glob("metadata/*.json"))
    shutil.copy(older, newest.with_name(f"{newest.name[:5]}-failed.metadata.json"))
    with pytest.raises(FraudrayError, match="name the metadata file"):
        list_files(table)
    assert read(newest) == plainly(live, tmp_path)


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
@pytest.mark.parametrize("as_text", [False, True])
def test_statistics_bound_a_file_that_is_not_opened(kind, as_text, rows, table, tmp_path):
    rows = rows.assign(**{TIME: rows[TIME].astype(str)}) if as_text else rows
    append = create_iceberg(tmp_path, arrow(rows).schema).append if kind == "iceberg" else None
    for part in (rows[:60], rows[60:].assign(**{TIME: rows[TIME][60:119]})):
        append(arrow(part)) if append else write_deltalake(table, arrow(part), mode="append")
    for file in table.rglob("*.parquet"):
        file.unlink()
    # The file with a missing time has to be read, so that its row is rejected.
    unknown, (first, last) = sorted(time_bounds(file, SPEC) for file in list_files(table).files)
    midnight = pd.Timestamp(NIGHT).value // 1000
    assert unknown == UNBOUNDED and midnight - 2 * clock.DAY < first < midnight < last < midnight + 3 * clock.DAY


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_a_version_is_recorded_and_held(kind, rows, table, tmp_path):
    iceberg = create_iceberg(tmp_path, arrow(rows).schema) if kind == "iceberg" else None
    append = iceberg.append if iceberg else lambda part: write_deltalake(table, part, mode="append")
    append(arrow(rows[:60]))
    first, [before] = list_files(table), sources_of(table)
    version = iceberg.current_snapshot().snapshot_id if iceberg else 0
    assert first.table_versions == {str(table): version}
    assert before.fingerprint().items() >= {"table": str(table), "table_version": version}.items()
    append(arrow(rows[60:]))
    assert list_files(table, but_not=first).files == []
    assert read(table, versions=first.table_versions) == plainly(rows[:60], tmp_path)
    [after] = [source.fingerprint() for source in sources_of(table) if source.location == before.location]
    assert after != before.fingerprint() and same_content({"inputs": [after]}, {"inputs": [before.fingerprint()]})


@pytest.mark.parametrize("feature", ["catalogManaged", "somethingNew"])
def test_an_unknown_delta_feature_is_refused_by_name(feature, rows, table):
    write_deltalake(table, arrow(rows))
    features = {"readerFeatures": [feature, "timestampNtz"], "writerFeatures": [feature, "timestampNtz"]}
    commit_delta(table, {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7} | features})
    with pytest.raises(FraudrayError, match=f"(?i){feature[:7]}.?{feature[7:]}"):
        list_files(table)


def test_equality_deletes_are_refused(rows, table, tmp_path):
    iceberg = create_iceberg(tmp_path, arrow(rows).schema)
    iceberg.append(arrow(rows))
    delete_by_position(iceberg, [3], DataFileContent.EQUALITY_DELETES)
    with pytest.raises(FraudrayError, match="uses equality deletes"):
        list_files(table)


def test_hudi_a_damaged_log_and_a_missing_extra_are_refused(rows, table, tmp_path, monkeypatch):
    (tmp_path / "hudi/.hoodie").mkdir(parents=True)
    rows.to_parquet(tmp_path / "hudi/a.parquet")
    for path in (tmp_path, tmp_path / "hudi/a.parquet", tmp_path / "*/*.parquet"):
        with pytest.raises(FraudrayError, match="is a Hudi table"):
            list_files(path)
    write_deltalake(table, arrow(rows))
    (table / "_delta_log" / f"{1:020}.json").write_text('{"add": {"pa')
    with pytest.raises(FraudrayError, match="Cannot read the Delta table"):
        list_files(table)
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    with pytest.raises(FraudrayError, match=r"pip install '\.\[delta\]'"):
        list_files(table)


def test_a_table_whose_first_commit_is_unfinished_is_refused(rows, table, tmp_path):
    (table / "_delta_log").mkdir(parents=True)
    rows.to_parquet(table / "part-0.parquet")
    with pytest.raises(FraudrayError, match="does not hold a finished commit"):
        list_files(tmp_path)


def test_a_delta_table_scores_as_its_live_rows_do(all_rows, model, reference, table, out):
    extra = all_rows[-50:].assign(trans_num=[f"deleted{number}" for number in range(50)])
    write_deltalake(table, arrow(all_rows.assign(amt=1.0)), configuration=VECTORS)
    write_deltalake(table, arrow(pd.concat([extra, all_rows])), mode="overwrite")
    DeltaTable(table).delete("trans_num LIKE 'deleted%'")
    scored = fraudray.score(table, date=NIGHT, model=model, out=out)
    scores = scores_by_id(scored.out)
    assert len(scores) > 100 and scores.equals(reference[scores.index])
    assert {file["table_version"] for file in json.loads((out / "_manifest.json").read_text())["inputs"]} == {2}


def test_a_table_in_a_catalog_is_scored_judged_and_explained(all_rows, model, reference, tmp_path, out, monkeypatch):
    iceberg = create_iceberg(tmp_path, arrow(all_rows).schema, hints=False)
    iceberg.append(arrow(all_rows))
    name = in_catalog(tmp_path, monkeypatch)
    scores = scores_by_id(fraudray.score(name, since=TRAIN_UNTIL, model=model, out=out).out)
    both = scores.index.intersection(reference.index)
    assert len(both) > 100 and scores[both].equals(reference[both])
    assert fraudray.evaluate(out, labels=name).metrics["rows"] == len(scores)
    iceberg.update_schema().rename_column("amt", "total").commit()
    iceberg.delete("total > 50")
    explained = fraudray.explain(scores.index[0], scores=out)
    assert (explained.recomputed_score, explained.warnings) == (scores.iloc[0], [])


@pytest.mark.parametrize(("ending", "version"), [(KeyboardInterrupt, 0), (FraudrayError, 1)])
def test_a_resumed_run_keeps_its_version_and_a_refused_one_sees_the_mended_table(
    ending, version, rows, model, table, out
):
    def end(stage, done, total):
        if stage == "Scoring" and done == total:
            raise ending

    write_deltalake(table, arrow(rows))
    with pytest.raises(ending):
        fraudray.score(table, model=model, out=out, cold_start=True, progress=end)
    write_deltalake(table, arrow(rows[:10]), mode="overwrite")
    manifest = fraudray.score(table, model=model, out=out, cold_start=True).manifest
    assert {file["table_version"] for file in manifest["inputs"]} == {version}
    assert (manifest["rows_scored"], manifest["partitions_resumed"]) == ((10, 0) if version else (len(rows), 1))
    assert not list(out.parent.glob(".out*"))
