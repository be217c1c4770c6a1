"""A real two-node cluster from cluster/start_local.py, used through `ray job submit`."""

import json
import platform
import re
import secrets
import shutil
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from datetime import UTC, datetime, timedelta
from functools import partial
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import lightgbm
import numpy as np
import pandas as pd
import psutil
import pytest
import yaml

from fraudray import FraudrayError
from fraudray.data.storage.location import Location
from fraudray.runtime import resources as nodes
from tests.support.helpers import (
    ENVIRONMENT,
    FIXTURES,
    NIGHT,
    QUICK,
    REPOSITORY,
    TRAIN_UNTIL,
    assert_same_scores,
    can_run,
    cli,
    free_ports,
    mlflow_server,
    run,
    wait_for,
)
from tests.support.object_store import seaweedfs, uri

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder, [port] = tmp_path_factory.mktemp("cluster"), free_ports(1)
    checkout = shutil.copytree(
        REPOSITORY,
        folder / "checkout",
        ignore=shutil.ignore_patterns(".venv", ".git", ".*_cache", "build", "__pycache__"),
    )
    for name in ("cards.csv", "cards.parquet", "cards.CSV.gz"):
        (checkout / name).write_text("must stay here")
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    signed = {"Authorization": f"Bearer {token['RAY_AUTH_TOKEN']}"}
    command = [sys.executable, "cluster/start_local.py", "--nodes", "2", "--cpus", "1", "--gpus", "1", f"--port={port}"]
    with subprocess.Popen(command, cwd=checkout, env=ENVIRONMENT | token, stdout=subprocess.PIPE, text=True) as head:
        try:
            address = re.search(r"running at (\S+)\.", head.stdout.readline())[1]

            def submit(*entrypoint, **variables):
                ray = [Path(sys.executable).with_name("ray"), "job", "submit", "--address", f"http://127.0.0.1:{port}"]
                ray += ["--runtime-env-json", json.dumps({"env_vars": variables})]
                done = run(*ray, "--working-dir", ".", "--", "python", *entrypoint, cwd=checkout, env=token)
                return done.returncode, done.stdout + done.stderr

            def start(*command):
                scheduler = {"RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{port}", "PYTHONUNBUFFERED": "1"}
                scheduler["PATH"] = f"{Path(sys.executable).parent}:{ENVIRONMENT['PATH']}"
                options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
                return subprocess.Popen(command, cwd=checkout, env=ENVIRONMENT | token | scheduler, **options)

            def get(path, headers=signed):
                request = urllib.request.Request(f"http://127.0.0.1:{port}/api/{path}", headers=headers)
                with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
                    return json.load(answer)

            yield SimpleNamespace(
                submit=submit, start=start, get=get, address=address, token=token, head=psutil.Process(head.pid)
            )
        finally:
            head.terminate()


@pytest.mark.any_ray
def test_it_listens_on_loopback_and_wants_a_token(cluster):
    sockets = [one for process in cluster.head.children(recursive=True) for one in process.net_connections()]
    listening = {one.laddr.ip for one in sockets if one.status == psutil.CONN_LISTEN}
    assert listening and listening <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    with pytest.raises(urllib.error.HTTPError, match="401"):
        cluster.get("jobs/", headers={})


def test_jobs_get_the_code_and_the_real_home_but_no_data(cluster):
    status, log = cluster.submit(
        "-c", "import os, fraudray; print(os.listdir(), fraudray.__file__, os.environ['HOME'] + '!')"
    )
    assert status == 0, log
    assert "'jobs'" in log and "cards." not in log
    assert re.search(rf"working_dir_files/\S+/fraudray/__init__.py {ENVIRONMENT['HOME']}!", log)


@pytest.mark.any_ray
@pytest.mark.parametrize("change", ["", "IS_NEWER = True"])
def test_only_nodes_without_the_drivers_code_are_sent_it(change, cluster, tmp_path):
    package = shutil.copytree(REPOSITORY / "fraudray", tmp_path / "driver/fraudray")
    (package / "errors.py").write_text((package / "errors.py").read_text() + change)
    program = (
        f"import fraudray\nwith fraudray.ray_session({cluster.address!r}):\n"
        "    import ray; print(ray.get(ray.remote(lambda: __import__('fraudray').__file__).remote()))"
    )
    done = run(sys.executable, "-c", program, cwd=tmp_path, env=cluster.token | {"PYTHONPATH": _before(package.parent)})
    assert done.returncode == 0, done.stderr
    assert ("/py_modules_files/" in done.stdout) == bool(change)


def _before(folder):
    return f"{folder}:{ENVIRONMENT.get('PYTHONPATH', '')}".rstrip(":")


def test_the_train_and_score_jobs(cluster, model, dumps, reference, tmp_path, out):
    settings = [f"--set={key}={value}" for key, value in QUICK.items()]
    status, log = cluster.submit(
        "jobs/train.py", dumps, "--until", TRAIN_UNTIL, "--workers", 2, *settings, "--out", tmp_path / "model"
    )
    assert (status, "Trained lightgbm" in log) == (0, True), log
    # The nodes are on loopback, so the trees get one worker. tests/system/test_hosts.py has fits on several.
    assert len(json.loads((tmp_path / "model/manifest.json").read_text())["training"]["workers"]) == 1

    cluster.get("data/datasets/none")  # starts the actor behind this page, which so short a job could outrun
    status, log = cluster.submit("jobs/score.py", dumps, "--cold-start", "--model", model, "--out", out)
    assert (status, f"Scored {len(reference):,} of" in log) == (0, True), log
    assert len(json.loads((out / "_manifest.json").read_text())["nodes"]) == 2
    [job] = [job for job in cluster.get("jobs/") if "jobs/score.py" in job["entrypoint"]]
    [dataset] = cluster.get(f"data/datasets/{job['job_id']}")["datasets"]
    assert [step["name"] for step in dataset["operators"]][1:] == ["ReadFeatures->MapBatches(score)->Write"]
    assert_same_scores(out, reference)


def test_the_nightly_and_backfill_jobs(cluster, model, dumps, night, reference, tmp_path, out):
    options = ["--history", dumps, "--model", model, "--out", out]
    status, log = cluster.submit("jobs/nightly.py", dumps / "2030-01-01.parquet", *options)
    assert (status != 0, "exit code 3" in log, out.exists()) == (True, True, False), log
    assert cluster.submit("jobs/nightly.py", dumps / f"{NIGHT}.parquet", *options)[0] == 0
    assert_same_scores(out, reference, len(night))
    days = ["--since", NIGHT, "--until", "2025-03-06", "--model", model, "--out", tmp_path / "days"]
    assert cluster.submit("jobs/backfill.py", dumps, *days)[0] == 0
    assert_same_scores(tmp_path / "days", reference, len(night))


def start_as_kuberay_does(cluster, entrypoint, lake):
    """KubeRay gives the entrypoint to a shell, after `ray job submit`."""
    entrypoint = entrypoint.replace("/opt/fraudray/", "").replace("s3://cards", str(lake))
    return cluster.start("bash", "-c", f"ray job submit --working-dir . -- {entrypoint}")


def test_the_manifests_train_and_then_wait_for_the_rest_of_a_dump(cluster, all_rows, tmp_path):
    train, nightly = (
        yaml.safe_load((REPOSITORY / f"cluster/kuberay/{name}.yaml").read_text())["spec"]
        for name in ("train-job", "nightly")
    )
    due = datetime.now(UTC)
    day, column = due.date() - timedelta(days=1), "trans_date_trans_time"
    times = pd.to_datetime(all_rows[column]) + (pd.Timestamp(day) - pd.Timestamp(NIGHT))
    rows = all_rows.assign(**{column: times}, date=times.dt.date)
    rows[rows["date"] < day].to_parquet(tmp_path / "dumps", partition_cols=["date"])
    (tmp_path / "labelled").symlink_to(tmp_path / "dumps")
    with start_as_kuberay_does(cluster, f"{train['entrypoint']} --set trees=10", tmp_path) as job:
        assert "Trained lightgbm" in (log := job.stdout.read()), log

    entrypoint = nightly["jobTemplate"]["entrypoint"].replace("--at 03:00", f"--at {due:%H:%M} --pause-minutes 0.1")
    tonight, dump = rows[rows["date"] == day].drop(columns="date"), tmp_path / f"dumps/date={day}/rows.parquet"
    dump.parent.mkdir()
    tonight[tonight[column].dt.hour < 9].to_parquet(dump)
    with start_as_kuberay_does(cluster, entrypoint, tmp_path) as job:
        assert any(f"for the delivery of {day}" in line for line in job.stdout)
        tonight.to_parquet(tmp_path / "whole")
        (tmp_path / "whole").replace(dump)
        log = job.stdout.read()
    assert job.returncode == 0, log
    assert len(pd.read_parquet(tmp_path / f"scores/date={day}")) == len(tonight)


@pytest.mark.parametrize(("program", "status"), [("print('it is' ' done')", 0), ("raise SystemExit(3)", 3)])
def test_a_scheduler_gets_the_jobs_own_exit_status(program, status, cluster):
    with cluster.start("python", "cluster/submit.py", "python", "-c", program) as submitter:
        log = submitter.stdout.read()
    assert (submitter.returncode, "it is done" in log) == (status, status == 0), log


@pytest.mark.parametrize("stopped", ["job", "submitter"])
def test_a_stopped_job_is_no_success(stopped, cluster):
    program = "import time; print('Asleep', flush=True); time.sleep(200)"
    with cluster.start("python", "cluster/submit.py", "python", "-c", program) as submitter:
        job = next(found[1] for line in submitter.stdout if (found := re.match(r"Job (\S+): submitted", line)))
        assert "Asleep\n" in submitter.stdout
        if stopped == "job":
            cluster.start("ray", "job", "stop", job).communicate()
        else:
            submitter.terminate()
        assert submitter.wait(60) == 143
    wait_for(lambda: cluster.get(f"jobs/{job}")["status"] == "STOPPED")


def test_a_job_scores_tables_on_both_nodes(cluster, model, dumps, night, reference, tmp_path, out):
    (script := tmp_path / "tables.py").write_text(
        "import sys, pandas, ray.data, fraudray\n"
        "night, dumps, model, out = sys.argv[1:]\n"
        "with fraudray.ray_session():\n"
        "    fraudray.score(ray.data.read_parquet(night), history=pandas.read_parquet(dumps), model=model, out=out)\n"
    )
    status, log = cluster.submit(script, dumps / f"{NIGHT}.parquet", dumps, model, out)
    assert status == 0, log
    assert_same_scores(out, reference, len(night))
    assert all(Path(file).is_relative_to(tmp_path) for file in pd.read_parquet(out)["source_file"])
    assert not list(tmp_path.glob(".*"))


@pytest.mark.skipif(not shutil.which("weed"), reason="SeaweedFS (`weed`) is not on PATH")
def test_cases_a_shadow_and_an_audit_as_jobs_on_s3(cluster, model, dumps, night, tmp_path):
    with seaweedfs(tmp_path) as port:
        s3 = partial(uri, port)
        for file in sorted(dumps.glob("*.parquet"))[30:]:
            Location.parse(s3(f"dumps/{file.name}")).write_bytes(file.read_bytes())
        tonight = [s3("dumps"), "--since", NIGHT, "--model", model]
        row = night["trans_num"].iloc[0]
        for job, says in (
            (["jobs/nightly.py", *tonight, "--cases", 5, "--shadow", model, "--out", s3("scores")], "Cases: 5"),
            (["jobs/features.py", *tonight, "--out", s3("features")], "features of"),
            (["jobs/explain.py", row, "--scores", s3("scores")], "recomputed from the run's files"),
            (["-m", "fraudray", "evaluate", s3("scores"), "--labels", s3("dumps"), "--out", s3("judged")], "shadow"),
        ):
            status, log = cluster.submit(*job)
            assert (status, says in log) == (0, True), log


@pytest.mark.skipif(not shutil.which("weed"), reason="SeaweedFS (`weed`) is not on PATH")
def test_importing_registering_and_retraining_as_jobs_on_s3(cluster, dumps, night, tmp_path, tmp_path_factory):
    stump = lightgbm.train(
        {"objective": "binary", "verbose": -1}, lightgbm.Dataset(night[["amt"]], night["amt"] < 9), 1
    )
    with seaweedfs(tmp_path) as port, mlflow_server(tmp_path_factory.mktemp("mlflow")) as address:
        s3 = partial(uri, port)
        for file in dumps.glob("*.parquet"):
            Location.parse(s3(f"dumps/{file.name}")).write_bytes(file.read_bytes())
        Location.parse(s3("own.txt")).write_bytes(stump.model_to_string().encode())
        command, quick = ["-m", "fraudray"], ["--spec", "sparkov", "--set=trees=20", "--until", "2025-03-12"]
        for job in (
            [*command, "import-model", s3("own.txt"), "--spec", "sparkov", "--out", s3("own")],
            [*command, "register", s3("own"), "--name", "cards", "--alias", "champion"],
            ["jobs/retrain.py", s3("dumps"), "--name", "cards", *quick, "--out", s3("retrained")],
            [
                "jobs/nightly.py",
                s3("dumps"),
                "--date",
                NIGHT,
                "--model",
                "models:/cards@champion",
                "--out",
                s3("scores"),
            ],
        ):
            status, log = cluster.submit(*job, MLFLOW_TRACKING_URI=address)
            assert status == 0, log
        manifest = Location.parse(s3("scores/_manifest.json")).read_json()
    assert (int(manifest["model"]["registry"]["version"]), manifest["rows_scored"]) == (2, len(night))


def test_the_tune_and_compare_jobs(cluster, dumps, tmp_path, out):
    quick = [dumps, "--until", TRAIN_UNTIL, "--set=trees=10"]
    status, log = cluster.submit("jobs/tune.py", *quick, "--trials", 4, "--out", tmp_path / "model")
    assert (status, "Ran 4 trial(s)" in log, "Trained lightgbm" in log) == (0, True, True), log
    status, log = cluster.submit(
        "jobs/compare.py", *quick, "--models", "lightgbm,xgboost", "--repeats", 2, "--out", out
    )
    assert status == 0, log
    assert [len(entry["runs"]) for entry in json.loads((out / "results.json").read_text())["leaderboard"]] == [2, 2]


def test_what_can_never_work_is_refused(cluster, model, dumps, out):
    status, log = cluster.submit("jobs/score.py", dumps, "--model", model, "--out", "scores")
    assert (status != 0, "temporary working folder" in log) == (True, True), log
    joined = ["--out", out, "--address", cluster.address]
    done = cli("train", dumps, "--workers", 3, *joined, env=cluster.token, timeout=60)
    assert (done.returncode, "at most 2" in done.stderr) == (2, True), done.stderr
    # A path that exists for the driver alone, as a laptop's disk does.
    done = cli(
        "score", f"/proc/self/cwd/{NIGHT}.parquet", "--model", model, *joined, env=cluster.token, cwd=dumps, timeout=60
    )
    assert (done.returncode, "cannot see" in done.stderr) == (2, True), done.stderr


@pytest.mark.skipif(can_run("nvidia-smi"), reason="needs a GPU that is only logical")
def test_a_worker_that_cannot_use_its_gpu_says_so(cluster, dumps, out):
    deep_model = FIXTURES / "format-2/network/model"
    for job in (
        ["jobs/score.py", dumps, "--date", NIGHT, "--model", deep_model],
        ["jobs/train.py", dumps, "--model=mlp", "--gpus=1"],
    ):
        status, log = cluster.submit(*job, "--out", out)
        assert (status != 0, "exit code 2" in log, "was given a GPU, but torch" in log) == (True, True, True), log


def test_the_gpu_check_trains_and_scores_on_the_node_with_the_gpu(cluster, out):
    """The GPU is logical: Ray places the work by it, and the CPU stands in for it."""
    program = (
        "import runpy, fraudray.runtime.resources as n\n"
        "import fraudray.history.read_plan as r\n"
        "n._GPU_DEVICE, r.ROWS_A_PARTITION = 'cpu:0', 15_000\n"
        "runpy.run_path('jobs/gpu_check.py', run_name='__main__')"
    )
    status, log = cluster.submit("-c", program, "--cards=200", "--model=xgb-lstm", "--model=xgboost", "--out", out)
    assert (status, "Rows/s, whole run" in log, "results are the CPU's" in log) == (0, True, True), log
    assert log.index("xgb-lstm  ") < log.rindex("Fitting xgboost") < log.index("xgboost  Held-out average precision")
    worker = json.loads((out / "xgb-lstm/model/manifest.json").read_text())["training"]["workers"][-1]
    on_gpu, on_cpu = (json.loads((out / f"xgb-lstm/on-{name}/_manifest.json").read_text()) for name in ("gpu", "cpu"))
    [second] = [raylet for raylet in cluster.head.children() if "GPU,1" in " ".join(raylet.cmdline())]
    assert on_gpu["nodes"] == [worker["node"]]
    assert f"--node_id={worker['node']}" in " ".join(second.cmdline())
    assert (on_gpu["gpus"], on_cpu["gpus"]) == (1, 0)


FIND_GPU_ACTORS = """
import sys, psutil

def gpu_actors():
    ours = psutil.Process(int(sys.argv[-1])).children(recursive=True)  # the head's
    return [p for p in psutil.process_iter(["name"]) if p in ours and str(p.info["name"]).startswith("ray::GpuNet")]
"""
GPU_ACTOR_KILLED = """
import time, ray, fraudray
from pathlib import Path
from fraudray.history import read_plan
from fraudray.runtime import resources
resources._GPU_DEVICE, read_plan.ROWS_A_PARTITION, seen = "cpu:0", 4000, []

def loaded_actors():
    return [actor for actor in gpu_actors() if "libtorch" in Path(f"/proc/{actor.pid}/maps").read_text()]

def watch(stage, done, total):
    if stage.startswith("Reading") and not seen:
        while not loaded_actors():
            time.sleep(0.1)
        seen.append("loaded while reading")
    if stage == "Scoring" and 0 < done < total and len(seen) == 1:
        loaded_actors()[0].kill()
        seen.append("killed")

fraudray.score(sys.argv[1], model=sys.argv[2], out=sys.argv[3], cold_start=True, progress=watch)
print(*seen, sep=", then ")
"""


@pytest.mark.any_ray
def test_a_gpu_actor_loads_during_the_reading_and_may_die(cluster, dumps, all_rows, tmp_path, out):
    network = FIXTURES / "format-2/network/model"
    status, log = cluster.submit("-c", FIND_GPU_ACTORS + GPU_ACTOR_KILLED, dumps, network, out, cluster.head.pid)
    assert (status, "loaded while reading, then killed" in log, "core_worker.cc" in log) == (0, True, False), log
    options = ["--cold-start", "--model", network, "--gpus=0", "--out", tmp_path / "on-cpu"]
    assert cluster.submit("jobs/score.py", dumps, *options)[0] == 0
    on_gpu, on_cpu = (pd.read_parquet(run).sort_values("trans_num") for run in (out, tmp_path / "on-cpu"))
    assert len(on_gpu) == len(all_rows) and on_gpu["trans_num"].is_unique
    np.testing.assert_allclose(on_gpu["score"], on_cpu["score"], rtol=0, atol=1e-5)
    first_reasons = ([row[0]["text"] for row in run["reasons"].dropna()] for run in (on_gpu, on_cpu))
    assert np.mean(np.equal(*first_reasons)) > 0.99


@pytest.mark.parametrize(
    ("change", "version"),
    [("ray.__version__ = '2.0.0'", "Ray: 2.0.0"), ("sys.version_info = (3, 11, 99, 'final', 0)", "Python: 3.11.99")],
)
@pytest.mark.any_ray
def test_a_driver_of_another_version_is_told_both(change, version, cluster, model, dumps, out):
    program = f"import sys, ray, fraudray.api.cli, fraudray.api.score; {change}; fraudray.api.cli.main()"
    score = ["score", dumps, "--model", model, "--out", out, "--address", cluster.address]
    done = run(sys.executable, "-c", program, *score, env=cluster.token | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"})
    assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
    assert (
        version in done.stderr and f"Ray: {metadata.version('ray')} Python: {platform.python_version()}" in done.stderr
    )


GPU_TAKEN = """
import ray, fraudray
from contextlib import suppress
from fraudray.runtime import resources
from fraudray.scoring.gpu_actors import GpuPool
resources._GPU_DEVICE, loaded, frozen = "cpu:0", GpuPool.loaded, []

def freeze_the_actors(pool):
    loaded(pool)
    resources.GROWTH_SECONDS = 2
    actors = loaded(pool)
    for process in gpu_actors():
        process.suspend()
        frozen.append(process)
    return actors

def score(when):
    try:
        fraudray.score(sys.argv[1], date=sys.argv[2], model=sys.argv[3], out=sys.argv[4])
    except fraudray.RunError as error:
        print(when, error)

with fraudray.ray_session():
    GpuPool.loaded = freeze_the_actors
    score("lost")
    for process in frozen:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    GpuPool.loaded, group = loaded, ray.util.placement_group([{"GPU": 1}])
    ray.get(group.ready(), timeout=60)
    score("never came")
"""


def test_scoring_ends_when_its_gpu_is_lost_or_never_comes(cluster, dumps, out):
    _, log = cluster.submit(
        "-c", FIND_GPU_ACTORS + GPU_TAKEN, dumps, NIGHT, FIXTURES / "format-2/network/model", out, cluster.head.pid
    )
    assert "lost No GPU was available" in log and "never came No GPU was available" in log, log
    assert not out.exists()


def test_a_node_killed_while_scoring(cluster, model, dumps, reference, tmp_path, out):
    """Last in this file, since it leaves one node."""
    raylets = [process for process in cluster.head.children() if process.name() == "raylet"]
    [second] = [raylet for raylet in raylets if "--head" not in raylet.cmdline()]

    def kill_the_node():
        wait_for(lambda: list(tmp_path.glob(".out.staging/*/done/*.json")), 120)
        for process in [second, *second.children(recursive=True)]:
            process.kill()

    killer = threading.Thread(target=kill_the_node)
    killer.start()
    program = "import fraudray.api.cli as c, fraudray.history.read_plan as p; p.ROWS_A_PARTITION = 1000; c.main()"
    status, log = cluster.submit("-c", program, "score", dumps, "--cold-start", "--model", model, "--out", out)
    killer.join()
    assert status == 0, log
    assert_same_scores(out, reference)


def test_an_autoscaling_cluster_gets_time_to_grow(ray, monkeypatch):
    """The autoscaler's part is played here: its ceiling, and the nodes that it adds."""
    sizes, stages = iter([1, 1, 1, 1, 8]), []
    monkeypatch.setattr(nodes, "_at_full_size", lambda _: 16)
    monkeypatch.setattr(nodes, "cluster_total", lambda _: next(sizes, 8))
    nodes.require("CPU", 8, "--workers", lambda stage, *_: stages.append(stage))
    assert stages == ["Waiting for the cluster to grow"]
    with pytest.raises(FraudrayError, match="at most 16"):
        nodes.require("CPU", 17, "--workers", print)
    monkeypatch.setattr(nodes, "GROWTH_SECONDS", 0.1)
    with pytest.raises(FraudrayError, match="did not grow"):
        nodes.require("CPU", 9, "--workers", print)
