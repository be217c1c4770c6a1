"""Runs that cannot succeed end with a message, and leave the caller and its work whole."""

import os
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

import fraudray
from fraudray import FraudrayError, RunError
from fraudray.history import read_plan
from fraudray.runtime import shipping
from fraudray.runtime.signals import Terminated, exiting_on_sigterm
from fraudray.runtime.tasks import RETRIES, run_tasks
from tests.support.helpers import ENVIRONMENT, assert_same_scores, run, wait_for


def test_many_refusals_in_one_session_leave_the_caller_alive(model, night, tmp_path, out, monkeypatch):
    """Each comes from one reading task, while others are under way."""
    monkeypatch.setattr(read_plan, "_MOST_ROWS_A_TASK", 20)
    (folder := tmp_path / "in").mkdir()
    night[:20].assign(cc_num=2.29e17).to_parquet(folder / "a.parquet")
    night[20:200].to_parquet(folder / "b.parquet", row_group_size=20)
    for _ in range(200):
        with pytest.raises(FraudrayError, match="rounded"):
            fraudray.score(folder, model=model, out=out, cold_start=True)
    assert list(tmp_path.iterdir()) == [folder]
    assert fraudray.score(folder / "b.parquet", model=model, out=out, cold_start=True).rows_scored == 180


@pytest.mark.slow
@pytest.mark.any_ray
def test_a_task_that_always_dies_is_given_up(ray, tmp_path):
    def die(folder):
        (folder / str(os.getpid())).touch()
        os._exit(1)

    with pytest.raises(RunError, match="part 0 of the stage 'Dying'"):
        run_tasks(die, [tmp_path], "Dying", lambda *_: None)
    assert len(list(tmp_path.iterdir())) == RETRIES + 1


OUT_OF_MEMORY = """
import os, time, fraudray.api.cli
from ray._common.utils import get_system_memory
from ray._private.utils import get_used_memory
from fraudray.scoring import pipeline

class Hungry(pipeline.FeatureBuilder):
    def __call__(self, partition):
        if partition == 1:
            held = []
            for _ in range(60):
                held.append(b"x" * (100 << 20))
                time.sleep(0.05)
        return super().__call__(partition)

# Ray's monitor judges the whole machine, so its limit is put 2 GiB above what is in use now.
os.environ["RAY_memory_usage_threshold"] = str((get_used_memory() + (2 << 30)) / get_system_memory())
pipeline.FeatureBuilder = Hungry
fraudray.api.cli.main()
"""


@pytest.mark.slow
def test_a_partition_that_the_memory_monitor_kills_is_given_up(model, dumps, out):
    done = run(sys.executable, "-c", OUT_OF_MEMORY, "score", dumps, "--cold-start", "--model", model, "--out", out)
    assert (done.returncode, "Gave up on partition 1," in done.stderr) == (1, True), done.stderr
    assert "Traceback" not in done.stderr and not out.exists()


@pytest.mark.slow
def test_sigterm_releases_the_lock_and_leaves_work_that_resumes(model, dumps, reference, tmp_path, out):
    program = "import fraudray.api.cli as c, fraudray.history.read_plan as p; p.ROWS_A_PARTITION = 1000; c.main()"
    command = [sys.executable, "-c", program, "score", dumps, "--cold-start", "--model", model, "--out", out]
    with subprocess.Popen(command, env=ENVIRONMENT, stderr=subprocess.PIPE, text=True) as job:
        wait_for(lambda: list(tmp_path.glob(".out.staging/*/done/*.json")), 120)
        job.send_signal(signal.SIGTERM)
        errors = job.communicate(timeout=60)[1]
    assert (job.returncode, errors.splitlines()[2:]) == (
        143,
        ["Error: Stopped by SIGTERM. Run the same command to resume."],
    )
    assert [path.name for path in tmp_path.iterdir()] == [".out.staging"]
    assert fraudray.score(dumps, model=model, out=out, cold_start=True).manifest["partitions_resumed"] > 0
    assert_same_scores(out, reference)


def test_sigterm_while_waiting_for_a_task_keeps_its_exit_status(ray):
    def stop_the_driver(driver):
        time.sleep(0.2)
        os.kill(driver, signal.SIGTERM)
        time.sleep(0.5)

    with pytest.raises(Terminated) as stop, exiting_on_sigterm():
        run_tasks(stop_the_driver, [os.getpid()], "Fitting", lambda *_: None)
    assert stop.value.code == 143


def test_a_task_refuses_another_node_s_other_code(ray, monkeypatch):
    def from_elsewhere():
        with monkeypatch.context() as patch:
            patch.setattr("ray.get_runtime_context", lambda: SimpleNamespace(get_node_id=lambda: "elsewhere"))
            return shipping.code_check()

    monkeypatch.setattr("fraudray.runtime.tasks.code_check", from_elsewhere)
    assert run_tasks(abs, [-1], "Reading", lambda *_: None) == [1]
    monkeypatch.setattr(shipping, "code_digest", lambda: "newer")
    with pytest.raises(FraudrayError, match="another copy of fraudray"):
        run_tasks(abs, [-1], "Reading", lambda *_: None)
