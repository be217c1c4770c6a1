"""Every path as a URI, against a real S3-compatible server on loopback."""

import json
import shutil
import subprocess
from contextlib import suppress

import pandas as pd
import pytest
from helpers import NIGHT, QUICK, TRAIN_UNTIL, free_ports, scores_by_id, wait_for
from pyarrow import fs

import fraudray
from fraudray import FraudrayError
from fraudray.storage import locks
from fraudray.storage.location import Location
from fraudray.storage.publishing import Staging, claim

pytestmark = pytest.mark.skipif(not shutil.which("weed"), reason="SeaweedFS (`weed`) is not on PATH")
KEY, SECRET = "testkey", "verysecret"


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """A function from a path in the bucket to its URI."""
    folder = tmp_path_factory.mktemp("seaweedfs")
    user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    names = [f"{service}.port{kind}" for service in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(8), strict=True))
    command = ["weed", "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    command += ["-s3", f"-s3.config={folder}/s3.json", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=64"]
    command += ["-volume.max=100", *(f"-{name}={port}" for name, port in ports.items())]
    settings = f"endpoint_override=127.0.0.1:{ports['s3.port']}&scheme=http&region=us-east-1"

    def uri(path):
        return f"s3://{KEY}:{SECRET}@cards/{path}?{settings}"

    def is_up():
        with suppress(OSError):
            probe = Location.parse(f"{uri('probe')}&allow_bucket_creation=true")
            probe.filesystem.create_dir("cards")
            probe.write_bytes(b"up")
            return True

    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_for(is_up, 120)
            yield uri
        finally:
            server.kill()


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
    with (folder / "_alerts.csv").open() as queue:
        assert len(pd.read_csv(queue)) == result.alerts > 0
    assert SECRET not in repr(result)
    assert not [name for name in folder.parent.files() if name.startswith(".")]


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
