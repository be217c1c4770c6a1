"""Killed workers, killed drivers and full disks. Every row comes out exactly once."""

import json
import shutil
import signal
import sys
import tempfile

import pytest

import fraudray
from fraudray.history import read_plan
from tests.support.helpers import (
    QUICK,
    TRAIN_UNTIL,
    assert_same_scores,
    can_run,
    killing_one,
    processes_with,
    run,
    wait_for,
)

pytestmark = pytest.mark.slow
KILLED_WHILE_SCORING = """
import os, sys, fraudray, fraudray.history.read_plan as plan
plan.ROWS_A_PARTITION = 2000

def die(stage, done, total):
    if stage == "Scoring" and done >= 3:
        os.kill(os.getpid(), 9)

fraudray.score(sys.argv[1], model=sys.argv[2], out=sys.argv[3], cold_start=True, progress=die)
"""


@pytest.mark.parametrize(("stage", "task"), [("Reading", "Reading"), ("Scoring", "ReadFeatures")])
def test_a_killed_worker(stage, task, model, dumps, reference, out, monkeypatch):
    monkeypatch.setattr(read_plan, "ROWS_A_PARTITION", 2000)
    monkeypatch.setattr(read_plan, "_MOST_ROWS_A_TASK", 2000)
    stages = []
    with killing_one(f"ray::{task}", lambda: stage in stages):
        fraudray.score(dumps, model=model, out=out, cold_start=True, progress=lambda now, *_: stages.append(now))
    assert_same_scores(out, reference)
    assert not list(out.rglob(".*"))


def test_a_killed_training_worker(model, dumps, out):
    with killing_one("ray::Fitting", lambda: True):
        result = fraudray.train(dumps, out=out, until=TRAIN_UNTIL, settings=QUICK)
    assert result.model_id == json.loads((model / "manifest.json").read_text())["id"]


def test_a_killed_driver_resumes_unless_its_input_changed(model, dumps, reference, tmp_path, out):
    archive = shutil.copytree(dumps, tmp_path / "archive")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        done = run(sys.executable, "-c", KILLED_WHILE_SCORING, archive, model, out, env={"RAY_TMPDIR": folder})
        assert done.returncode == -signal.SIGKILL
        # A worker that was just connecting waits 60 s for its dead head, by Ray's own rule, and only then exits.
        wait_for(lambda: not processes_with("RAY_TMPDIR", folder), seconds=150)
    assert not out.exists()
    spills = [file.read_bytes() for file in (tmp_path / ".out.staging/scratch").rglob("*") if file.is_file()]
    assert spills and not any(b"99990000000000" in spill for spill in spills)
    shutil.copytree(tmp_path / ".out.staging", tmp_path / ".changed.staging")
    finished = {file.stem: file.stat().st_mtime_ns for file in tmp_path.glob(".out.staging/*/result/part-0000[01]*")}

    manifest = fraudray.score(archive, model=model, out=out, cold_start=True).manifest
    assert 3 <= manifest["partitions_resumed"] < manifest["partitions"]
    assert finished and finished == {name: (out / name).stat().st_mtime_ns for name in finished}
    assert_same_scores(out, reference)

    (archive / "2025-01-09.parquet").touch()
    manifest = fraudray.score(archive, model=model, out=tmp_path / "changed", cold_start=True).manifest
    assert manifest["partitions_resumed"] == 0
    assert_same_scores(tmp_path / "changed", reference)


def test_a_staged_result_that_lost_a_file_is_not_published(model, dumps, reference, out):
    def lose_one(stage, done, total):
        for part in out.parent.glob(".out.staging/*/result/part-00000.*") if done == total else ():
            part.unlink()

    with pytest.raises(RuntimeError, match="Nothing was published"):
        fraudray.score(dumps, model=model, out=out, cold_start=True, progress=lose_one)
    fraudray.score(dumps, model=model, out=out, cold_start=True)
    assert_same_scores(out, reference)


FULL_DISK = """
import os, shutil, subprocess, sys, fraudray, fraudray.history.read_plan as plan
plan.ROWS_A_PARTITION = 2000
dumps, model, disk, copy = sys.argv[1:]
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", disk], check=True)

def fill(stage, done, total):
    if stage == "Scoring" and done >= 3:
        subprocess.run(f"cat /dev/zero > {disk}/filler", shell=True)

with fraudray.ray_session():
    try:
        fraudray.score(dumps, model=model, out=f"{disk}/out", cold_start=True, progress=fill)
    except fraudray.FraudrayError as error:
        print(error, os.path.exists(f"{disk}/out"))
    os.remove(f"{disk}/filler")
    print(fraudray.score(dumps, model=model, out=f"{disk}/out", cold_start=True).manifest["partitions_resumed"])
shutil.copytree(f"{disk}/out", copy)
"""
OWN_MOUNTS = ["unshare", "--map-root-user", "--mount"]


@pytest.mark.skipif(not can_run(*OWN_MOUNTS, "true"), reason="needs a mount namespace")
def test_a_full_disk(model, dumps, reference, tmp_path, out):
    (disk := tmp_path / "disk").mkdir()
    done = run(*OWN_MOUNTS, sys.executable, "-c", FULL_DISK, dumps, model, disk, out)
    assert done.returncode == 0, done.stderr
    refusal, resumed = done.stdout.splitlines()
    assert "is full" in refusal and refusal.endswith("False")
    assert int(resumed) >= 3
    assert_same_scores(out, reference)
