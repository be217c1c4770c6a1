"""Every path as a URI, against a real S3-compatible server on loopback."""

import gzip
import json
import shutil
import signal
from collections import Counter
from functools import partial
from uuid import uuid4

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import yaml
from deltalake import write_deltalake
from pyarrow import fs

import fraudray
from fraudray import FraudrayError
from fraudray.data.reading.formats import csv, line_splits, parquet
from fraudray.data.reading.listing import Listed, list_files
from fraudray.data.reading.source import inspect
from fraudray.data.storage import locks, overlap, retries
from fraudray.data.storage.batches import read_batch, write_batches
from fraudray.data.storage.location import Location
from fraudray.data.storage.publishing import Staging, claim
from fraudray.data.storage.spills import Spill
from fraudray.errors import RunError
from fraudray.history import read_plan, shuffle
from fraudray.runtime.signals import Terminated
from tests.support.faulty_proxy import FAULTS, FaultyProxy
from tests.support.helpers import NIGHT, QUICK, TRAIN_UNTIL, scores_by_id
from tests.support.lakes import create_iceberg, delete_by_vector, in_catalog, plainly, read
from tests.support.object_store import KEY, SECRET, seaweedfs, uri

pytestmark = pytest.mark.skipif(not shutil.which("weed"), reason="SeaweedFS (`weed`) is not on PATH")


@pytest.fixture(scope="module")
def store_port(tmp_path_factory):
    with seaweedfs(tmp_path_factory.mktemp("seaweedfs")) as port:
        yield port


@pytest.fixture
def s3(store_port):
    """A function from a path in the bucket to its URI."""
    return partial(uri, store_port)


@pytest.fixture
def proxy(store_port, monkeypatch):
    monkeypatch.setattr(retries, "FIRST_PAUSE", 0.001)
    with FaultyProxy(store_port) as proxy:
        yield proxy


def behind(proxy, path):
    """A location whose requests pass the proxy. Arrow's own slow retries are off, so that every fault reaches ours."""
    filesystem = fs.S3FileSystem(
        access_key=KEY,
        secret_key=SECRET,
        endpoint_override=f"http://127.0.0.1:{proxy.server_port}",
        region="us-east-1",
        allow_delayed_open=True,
        retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=1),
    )
    return Location(filesystem, f"cards/{path}", "s3")


def test_train_score_and_evaluate(s3, model, dumps, night, reference):
    for file in dumps.glob("*.parquet"):
        Location.parse(s3(f"dumps/date={file.stem}/part.parquet")).write_bytes(file.read_bytes())
    trained = fraudray.train(s3("dumps"), out=s3("model"), until=TRAIN_UNTIL, settings=QUICK)
    assert trained.model_id == json.loads((model / "manifest.json").read_text())["id"]

    options = {"history": s3("dumps/*/*.parquet"), "model": s3("model"), "out": s3("scores")}
    first = fraudray.score(s3("dumps/date=2025-03-08"), **options)
    assert fraudray.evaluate(s3("scores"), labels=s3("dumps"), out=s3("judged")).metrics["rows"] == first.rows_scored
    with pytest.raises(FraudrayError, match="--overwrite"):
        fraudray.score(s3(f"dumps/date={NIGHT}"), **options)
    result = fraudray.score(s3(f"dumps/date={NIGHT}"), **options, overwrite=True)
    folder = Location.parse(s3("scores"))
    assert scores_by_id(folder.path, folder.filesystem).equals(reference[night["trans_num"]].sort_index())
    files = pd.read_parquet(folder.path, filesystem=folder.filesystem)["source_file"]
    assert set(files) == {f"s3://cards/dumps/date={NIGHT}/part.parquet"}
    assert len((folder / "_alerts.csv").read(pd.read_csv)) == result.alerts > 0
    assert SECRET not in repr(result)
    assert not [name for name in folder.parent.files() if name.startswith(".")]


@pytest.mark.slow
def test_a_search_resumes_from_the_store_and_leaves_no_key_in_it(s3, dumps):
    def interrupt(stage, done, total):
        if stage.startswith("Tuning") and done >= 2:
            signal.raise_signal(signal.SIGINT)

    options = {"until": "2025-01-25", "trials": 6, "folds": 1, "settings": {"trees": 5}, "out": s3("search/tuned")}
    with pytest.raises(KeyboardInterrupt):
        fraudray.tune(dumps, **options, progress=interrupt)
    folder, counts = Location.parse(s3("search")), []
    saved = {name: (folder / name).read_bytes() for name in folder.files()}
    assert any(name.endswith("tuner.pkl") for name in saved)
    for secret in (SECRET.encode(), SECRET.encode().hex().encode()):  # Tune writes pickles into JSON as hex
        assert not [name for name, content in saved.items() if secret in content]
    result = fraudray.tune(dumps, **options, progress=lambda stage, done, _: counts.append((stage, done)))
    assert min(done for stage, done in counts if stage.startswith("Tuning")) >= 2
    assert len(result.trials) == 6
    assert all(name.startswith("tuned/") and not name.endswith(".pkl") for name in folder.files())


def test_wrong_keys_are_explained_but_not_shown(s3, model, out):
    with pytest.raises(FraudrayError, match="s3://cards/dumps") as refusal:
        fraudray.score(s3("dumps").replace(SECRET, "mistyped"), model=model, out=out)
    assert "mistyped" not in str(refusal.value)


def test_a_live_lease_blocks_and_a_dead_one_expires(s3, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 4)
    folder = Location.parse(s3("leased"))
    with locks.locked(folder), pytest.raises(FraudrayError, match="Another run"), locks.locked(folder):
        pass
    (locks.lock_of(folder) / "killed-run").write_bytes(b"")
    with locks.locked(folder) as confirm:
        confirm()
        assert "killed-run" not in locks.lock_of(folder).files()


def test_an_interrupted_publish_shows_no_marker_and_the_next_run_completes_it(s3, monkeypatch):
    folder = Location.parse(s3("interrupted"))

    def publish(names, confirm=None):
        with claim(folder, "scores", overwrite=True) as staging:
            staging.begin({"names": names})
            for name in names:
                (staging.result / name).write_bytes(name.encode())
            staging._confirm_lock = confirm or staging._confirm_lock
            staging.publish()

    def die_between_copies():
        if (folder / "new-1").exists():
            raise KeyboardInterrupt

    publish(["old"])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Staging, "leave", lambda *_, **__: None)
        publish(["new-1", "new-2"], die_between_copies)
    assert (folder / "_SUCCESS").info().type == fs.FileType.NotFound
    with claim(folder, "scores", overwrite=False):
        assert set(folder.files()) == {"new-1", "new-2", "_SUCCESS", "_files.json"}


ROWS = pd.DataFrame({"id": range(6000), "amount": np.random.default_rng(0).bytes(6000 * 16).hex(" ", 16).split()})
FILES = {
    "a.parquet": ROWS.to_parquet(row_group_size=3000),
    "a.csv": ROWS.to_csv(index=False).encode(),
    "a.csv.gz": gzip.compress(ROWS.to_csv(index=False).encode()),
}
ALWAYS = range(10**9)


def ids_of(location):
    source = inspect(Listed(location, *location.stamp(location.info())))
    source = source.split_at([source.find_split(*span) for span in source.split_ranges()])
    batches = source.read(["id", "amount"], range(len(source.group_rows)))
    return [int(value) for batch in batches for value in batch.columns["id"].to_pylist()]


def with_each_request_failing_once(proxy, fault, work):
    work()
    requests = proxy.requests
    assert requests > 5
    for position in range(requests):
        proxy.fail(fault, [position])
        work()


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", FILES)
def test_reading_outlasts_a_fault_at_any_request(name, fault, s3, proxy, monkeypatch):
    monkeypatch.setattr(parquet, "_BATCH_ROWS", 1000)
    for module in (parquet, overlap):
        monkeypatch.setattr(module, "BLOCK_BYTES", 100_000)
    monkeypatch.setattr(csv, "_BLOCK_BYTES", 40_000)
    monkeypatch.setattr(line_splits, "SPLIT_BYTES", 60_000)
    Location.parse(s3(f"read/{name}")).write_bytes(FILES[name])
    location = behind(proxy, f"read/{name}")

    def read():
        assert ids_of(location) == list(ROWS["id"])

    with_each_request_failing_once(proxy, fault, read)


@pytest.mark.parametrize("fault", FAULTS)
def test_each_operation_outlasts_a_fault_at_any_request(fault, proxy):
    folder, table = behind(proxy, f"operations-{fault}"), pa.table({"n": [1, 2, 3]})

    def operate():
        (folder / "a.parquet").write_bytes(FILES["a.parquet"])
        assert len(folder.read_parquet(["id"])) == len(ROWS)
        write_batches(folder / "spill", table)
        (folder / "spill").copy_to(folder / "copy")
        (folder / "spill").remove()
        assert list(folder.files()) == ["a.parquet", "copy"]
        assert read_batch(folder / "copy").to_pydict() == table.to_pydict()
        spill = Spill.written(folder / uuid4().hex, table, np.array([1, 0, 1]), 3)
        assert [spill.read(folder, reader)["n"].to_pylist() for reader in range(3)] == [[2], [1, 3], []]
        folder.remove()
        assert not folder.files()

    with_each_request_failing_once(proxy, fault, operate)


@pytest.mark.parametrize("fault", FAULTS)
def test_publishing_outlasts_a_store_that_keeps_faltering(fault, proxy):
    folder = behind(proxy, f"faltering-{fault}")
    proxy.fail(fault, ALWAYS[::11])
    for text in ("old", "new"):
        with claim(folder, "scores", overwrite=True) as staging:
            staging.begin({"text": text})
            (staging.result / text).write_bytes(text.encode())
            staging.publish()
    assert set(folder.files()) == {"new", "_SUCCESS", "_files.json"}
    assert (folder / "new").read_bytes() == b"new"
    assert not locks.lock_of(folder).files()


@pytest.mark.parametrize("name", FILES)
def test_a_store_that_goes_down_during_a_read_is_blamed_and_not_the_file(name, s3, proxy, monkeypatch):
    monkeypatch.setattr(retries, "RETRY_SECONDS", 0.01)
    Location.parse(s3(f"read/{name}")).write_bytes(FILES[name])
    location = behind(proxy, f"read/{name}")
    ids_of(location)
    for position in range(proxy.requests):
        proxy.fail(FAULTS[position % len(FAULTS)], ALWAYS[position:])
        with pytest.raises(RunError, match=f"object store kept failing at s3://cards/read/{name}") as failure:
            ids_of(location)
        assert "damaged" not in str(failure.value)


def test_a_store_that_stays_down_is_named_without_its_keys(proxy, out, monkeypatch):
    monkeypatch.setattr(retries, "RETRY_SECONDS", 0)
    proxy.fail("503", ALWAYS)
    with pytest.raises(RunError, match="s3://cards/dumps") as failure:
        fraudray.init(uri(proxy.server_port, "dumps"), out=out)
    assert failure.value.exit_status == 1
    assert SECRET not in str(failure.value)


def test_work_that_an_outage_stops_is_resumed(proxy, monkeypatch):
    for limit in ("RETRY_SECONDS", "HURRIED_SECONDS"):
        monkeypatch.setattr(retries, limit, 0.05)
    folder = behind(proxy, "outage")
    with pytest.raises(RunError), claim(folder, "scores", False) as staging:
        staging.begin({"n": 1})
        (staging.done / "step").write_bytes(b"")
        proxy.fail("503", ALWAYS)
        staging.publish()
    proxy.fail(None, ())
    locks.lock_of(folder).remove()  # in place of waiting for the lease to expire
    with claim(folder, "scores", False) as staging:
        staging.begin({"n": 1})
        assert list(staging.done.files()) == ["step"]


def test_permanent_failures_are_not_retried(proxy):
    with pytest.raises(FileNotFoundError):
        behind(proxy, "absent").read_bytes()
    with pytest.raises(OSError, match="ACCESS_DENIED"):
        Location.parse(uri(proxy.server_port, "probe").replace(SECRET, "mistyped")).read_bytes()
    assert proxy.requests == 2


def test_sigterm_releases_the_lease_in_a_few_requests(proxy):
    folder = behind(proxy, "terminated")
    with pytest.raises(Terminated), claim(folder, "scores", False) as staging:
        (staging.scratch / "spill").write_bytes(b"")
        proxy.fail(None, ())
        raise Terminated
    assert proxy.requests <= 4
    assert not locks.lock_of(folder).files()
    assert (staging.scratch / "spill").exists()


def test_scoring_outlasts_a_store_that_keeps_faltering(s3, proxy, model, night):
    """Through Ray's tasks, and with Arrow's own retries on, as in production."""
    Location.parse(s3("faltering/night.parquet")).write_bytes(night.to_parquet())
    proxy.fail("503", ALWAYS[::37])
    data, out = (uri(proxy.server_port, f"faltering/{name}") for name in ("night.parquet", "scores"))
    fraudray.score(data, model=model, out=out, cold_start=True)
    assert proxy.requests > 37
    scored = Location.parse(s3("faltering/scores")).read_parquet()
    assert sorted(scored["trans_num"].to_pylist()) == sorted(night["trans_num"])


def test_a_delta_table_needs_only_the_keys_in_its_uri(s3, night, tmp_path):
    write_deltalake(tmp_path / "table", night, configuration={"delta.enableDeletionVectors": "true"})
    delete_by_vector(tmp_path / "table", [1, 5])
    for name in Location.parse(tmp_path).files():
        Location.parse(s3(f"delta/{name}")).write_bytes((tmp_path / name).read_bytes())
    for path in ("delta", "delta/table", "delta/table/*.parquet", "delta/*/*.parquet"):
        assert read(s3(path)) == plainly(night.drop([1, 5]), tmp_path)
    assert list_files(s3("delta")).table_versions == {"s3://cards/delta/table": 1}


def test_an_iceberg_table_needs_only_the_keys_in_its_uri(s3, store_port, night, tmp_path, monkeypatch):
    keys = {"s3.access-key-id": KEY, "s3.secret-access-key": SECRET, "s3.region": "us-east-1"}
    keys |= {"s3.endpoint": f"http://127.0.0.1:{store_port}", "s3.resolve-region": "false"}
    rows = pa.Table.from_pandas(night.astype({"trans_date_trans_time": str}))
    table = create_iceberg(tmp_path, rows.schema, "s3://cards/iceberg/table", **keys)
    table.append(rows)
    table.delete("amt < 10")
    for path in ("iceberg", "iceberg/table", "iceberg/table/data/*.parquet"):
        assert read(s3(path)) == plainly(night[night.amt >= 10], tmp_path)
    assert read(in_catalog(tmp_path, monkeypatch, **keys)) == plainly(night[night.amt >= 10], tmp_path)
    with pytest.raises(FraudrayError) as refusal:
        list_files(s3("iceberg/table").replace(SECRET, "wrong/secret+"))
    assert "wrong" not in str(refusal.value)


def test_features_and_explain(s3, model, dumps, reference):
    for file in [*dumps.glob("*.parquet"), *(file for file in model.rglob("*") if file.is_file())]:
        name = f"dumps/{file.name}" if file.parent == dumps else f"model/{file.relative_to(model)}"
        Location.parse(s3(f"audit/{name}")).write_bytes(file.read_bytes())
    night, options = s3(f"audit/dumps/{NIGHT}.parquet"), {"history": s3("audit/dumps"), "model": s3("audit/model")}
    row = fraudray.features(night, out=s3("audit/table"), **options).to_pandas().iloc[0]
    fraudray.score(night, out=s3(f"audit/scores/{NIGHT}"), **options)
    told = fraudray.explain(row.trans_num, scores=s3("audit/scores"), scratch=s3("audit/scratch"))
    assert (told.source, told.recomputed_score, told.warnings) == ("recomputed", reference[row.trans_num], [])
    assert told.features["card.count_all"] == row["card.count_all"] == told.related["card"]["earlier_count"]
    assert SECRET not in json.dumps(told.to_dict())
    assert not Location.parse(s3("audit/scratch")).files()


def upload(folder, target):
    for name in Location.parse(folder).files():
        (Location.parse(target) / name).write_bytes((folder / name).read_bytes())


def kinds(proxy, part=""):
    """How many requests of each kind were for paths that hold `part`."""
    return Counter(kind for kind, path in proxy.log if part in path)


def scores_in(out):
    return Location.parse(out).read_parquet().to_pandas().pipe(lambda its: its.set_index(its.columns[0])["score"])


def test_a_spill_costs_one_request_to_write_and_one_for_each_batch(proxy):
    layout = shuffle.Shuffle.begun(Location.parse(uri(proxy.server_port, "counted")), 10)
    spills = layout.spill(0, [pa.table({"n": range(30), "partition": np.arange(30) % 10})])
    assert set(proxy.log) == {("PUT", f"/cards/counted/{spills[0].name}")}  # Arrow repeats it if the server is slow
    proxy.log.clear()
    for partition in range(10):
        assert layout.read(spills, partition)["n"].to_pylist() == list(range(partition, 30, 10))
    assert kinds(proxy) == {"HEAD": 1, "GET": 10}


def test_a_cached_night_reads_less_of_the_store_and_keeps_its_shuffle_off_it(
    s3, proxy, model, dumps, night, reference, monkeypatch
):
    monkeypatch.setenv("FRAUDRAY_KEY", "a secret")
    upload(dumps, s3("cached/dumps"))
    place, reads = partial(uri, proxy.server_port), []
    options = {"history": place("cached/dumps"), "cache": place("cached/cache"), "model": model}
    for state in ("cold", "warm", "damaged"):
        proxy.log.clear()
        fraudray.score(place(f"cached/dumps/{NIGHT}.parquet"), out=place(f"cached/{state}"), **options)
        assert scores_in(s3(f"cached/{state}")).sort_index().equals(reference[night["trans_num"]].sort_index())
        assert not kinds(proxy, ".arrows") and not kinds(proxy)["MULTIPART"]
        reads.append(kinds(proxy, "/dumps/")["GET"])
        if state == "warm":
            entries = Location.parse(s3("cached/cache/_entries"))
            for name in list(entries.files())[::2]:
                (entries / name).write_bytes((entries / name).read_bytes()[:-1])
    assert reads[1] < reads[2] < reads[0]


@pytest.mark.slow
def test_partitions_fetch_their_history_from_a_cache_on_the_store(s3, large_days, model, in_place, out, monkeypatch):
    monkeypatch.setenv("FRAUDRAY_KEY", "a secret")
    (*history, night), scores = sorted(large_days.glob("*.parquet")), []
    for cache in (None, s3("in-place"), s3("in-place")):
        fraudray.score(night, history=history, model=model, out=out, cache=cache, cold_start=True, overwrite=True)
        scores.append(scores_by_id(out))
    assert scores[0].equals(scores[1]) and scores[0].equals(scores[2]) and in_place == [3]


@pytest.mark.slow
def test_entities_labels_and_two_passes_with_scratch_on_the_store(ray, s3, proxy, payments, out, monkeypatch):
    def given(place):
        return {"data": place("payments"), "labels": place("chargebacks"), "labels_until": "2025-03-04"}

    upload(payments, s3("lake"))
    stored = given(lambda name: s3(f"lake/{name}"))
    spec = fraudray.Spec(**yaml.safe_load((payments / "spec.yaml").read_text()), label_delay="3d")
    fraudray.train(**stored, spec=spec, out=s3("wide/model"), drop_entities=False, settings=QUICK)
    options = {"date": "2025-02-09", "model": s3("wide/model"), "cases": 5}
    fraudray.score(**given(payments.joinpath), out=out, **options)

    monkeypatch.setattr(read_plan, "ROWS_A_PARTITION", 5000)
    monkeypatch.setattr(shuffle, "_WIDEST_REMOTE", 3)
    fraudray.score(**stored, out=s3("wide/scores"), scratch=uri(proxy.server_port, "wide/scratch"), **options)
    assert scores_in(s3("wide/scores")).sort_index().equals(scores_in(out).sort_index())
    assert len(Location.parse(s3("wide/scores/_cases.csv")).read(pd.read_csv)) == len(pd.read_csv(out / "_cases.csv"))
    for part in ("/entities/rows/run-", "/entities/summaries/run-", "/entities/features-0/run-", "label"):
        assert kinds(proxy, part)["GET"], part
    assert not Location.parse(s3("wide/scratch")).files()
