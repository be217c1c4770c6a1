"""`--append-to`: every row is in the table once or not at all."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, QueryBuilder, write_deltalake

import fraudray
from fraudray.data.storage.delta_writing import DataFile, DeltaTarget
from fraudray.data.storage.publishing import Staging
from fraudray.errors import FraudrayError
from tests.support.object_store import seaweedfs, uri

DAYS = ["2025-03-01", "2025-03-02", "2025-03-03"]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS is not installed")
    with seaweedfs(tmp_path_factory.mktemp("store")) as port:
        yield port


@pytest.fixture(params=["disk", pytest.param("s3", marks=pytest.mark.slow)])
def table(request, tmp_path):
    return uri(request.getfixturevalue("store"), tmp_path.name) if request.param == "s3" else tmp_path / "a table"


def rows_of(table):
    opened = DeltaTarget.parse(table, "run").open()
    return pa.table(QueryBuilder().register("scores", opened).execute("SELECT * FROM scores").read_all()).to_pandas()


def ids_on(dumps, *days):
    return sorted(pd.concat(pd.read_parquet(dumps / f"{day}.parquet") for day in days)["trans_num"])


def test_each_run_is_one_commit_and_a_rerun_replaces_its_own_rows(model, dumps, table, tmp_path):
    options = {"model": model, "append_to": table, "out": tmp_path / "days"}
    days = fraudray.backfill(dumps, since=DAYS[0], until=DAYS[2], **options)
    assert [day.manifest["appended"]["version"] for day in days.scored.values()] == [0, 1]
    first = rows_of(table).set_index("trans_num")
    scores = pd.read_parquet(tmp_path / "days").set_index("trans_num").loc[first.index]
    assert first["score"].equals(scores["score"])
    assert first["event_time"].dt.strftime("%F").tolist() == scores["date"].tolist()
    assert (first["model_id"].nunique(), first["run"].nunique()) == (1, 2)

    (policy := tmp_path / "policy.yaml").write_text("rules: [{name: all, when: 'true', then: ignore}]")
    fraudray.backfill(dumps, since=DAYS[1], until=DAYS[2], policy=policy, keep="amt", redo_stale=True, **options)
    rows = rows_of(table)
    assert sorted(rows["trans_num"]) == ids_on(dumps, *DAYS[:2])
    assert sorted(rows["trans_num"][rows["action"] == "ignore"]) == ids_on(dumps, DAYS[1])
    assert set(rows["run"]) == set(first["run"])


def test_a_folder_that_is_overwritten_each_night_keeps_every_night(model, dumps, out, tmp_path):
    options = {"history": dumps, "model": model, "out": out, "overwrite": True, "append_to": tmp_path / "table"}
    corrected = pd.read_parquet(dumps / f"{DAYS[1]}.parquet")[3:]
    for delivery in (dumps / f"{DAYS[0]}.parquet", dumps / f"{DAYS[1]}.parquet", corrected):
        fraudray.score(delivery, accept_delivery=True, **options)
    assert sorted(rows_of(tmp_path / "table")["trans_num"]) == sorted(
        [*ids_on(dumps, DAYS[0]), *corrected["trans_num"]]
    )


@pytest.mark.parametrize(
    ("owner", "step", "is_committed"), [(DeltaTarget, "commit", False), (Staging, "publish", True)]
)
def test_a_run_that_dies_around_its_commit_resumes(model, dumps, out, table, monkeypatch, owner, step, is_committed):
    def die(*_):
        raise SystemExit  # which cleans nothing up

    options = {"date": DAYS[0], "model": model, "out": out, "append_to": table}
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(owner, step, die)
        fraudray.score(dumps, **options)
    assert bool(DeltaTarget.parse(table, "run").files()) == is_committed
    assert fraudray.score(dumps, **options).manifest["partitions_resumed"]
    assert sorted(rows_of(table)["trans_num"]) == ids_on(dumps, DAYS[0])


def test_jobs_that_commit_at_once_lose_nothing(table):
    jobs, together = range(4), Barrier(4, timeout=60)

    def append(job):
        target, rows = DeltaTarget.parse(table, "run"), pa.table({"job": [job], f"own_{job % 2}": [1]})
        for attempt in range(3):  # the first makes the table, and the others replace it
            with (place := target.place / f"{job}-{attempt}.parquet").writing() as stream:
                pq.write_table(rows, stream)
            file = DataFile(place.name, place.info().size, f"run {job}", {"numRecords": 1})
            together.wait()
            target.commit([file], rows.schema, {file.partition})

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(append, jobs))
    assert sorted(rows_of(table)["job"]) == list(jobs)


def test_a_table_or_folder_of_other_data_is_refused(model, dumps, out, tmp_path):
    write_deltalake(tmp_path / "other", pa.table({"a": [1]}))
    for table, message in ((tmp_path / "other", "partitioned by 'run'"), (dumps, "neither"), (out / "t", "inside")):
        with pytest.raises(FraudrayError, match=message):
            fraudray.score(dumps, date=DAYS[0], model=model, out=out, append_to=table)
    assert DeltaTable(tmp_path / "other").version() == 0
