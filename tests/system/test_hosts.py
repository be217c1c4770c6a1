"""Fits and scoring across two hosts with addresses of their own, the path that every real cluster takes."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest

from tests.support.helpers import QUICK, TRAIN_UNTIL, assert_same_scores, manifest_of, wait_for
from tests.support.hosts import can_make_hosts, two_hosts

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not can_make_hosts(), reason="needs ip and network namespaces")]
SMALL = ["--until", "2025-01-25"]
# The CPU stands in for the logical GPU, and a fit waits for seconds in place of minutes.
IMPATIENT = """
import sys, fraudray, fraudray.api.cli, fraudray.runtime.resources as resources
resources._GPU_DEVICE = "cpu"
require_equipped = resources.require_equipped
resources.GROWTH_SECONDS = 5

def patient_check(*arguments):
    resources.GROWTH_SECONDS = 300
    require_equipped(*arguments)

resources.require_equipped = patient_check
"""


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    with two_hosts(tmp_path_factory.mktemp("home")) as both:
        yield both


@pytest.fixture
def command(hosts):
    def on_the_head(*arguments):
        done = hosts[0].python("-m", "fraudray", *arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return on_the_head


def workers_of(model):
    """Their reports, once it is clear that they fitted one model on two hosts."""
    workers = manifest_of(model)["training"]["workers"]
    for first, second in zip(workers[::2], workers[1::2], strict=True):
        assert first["node"] != second["node"]
        assert first["weights"] == second["weights"]
    return workers


def test_two_workers_share_the_rows_and_learn_as_well_as_one(command, model, all_rows, tmp_path, out):
    (tmp_path / "in").mkdir()
    for label, rows in all_rows.groupby("is_fraud"):  # every fraud in one file
        rows.to_parquet(tmp_path / "in" / f"{label}.parquet")
    options = ["--model", "lightgbm+xgboost", "--workers", 2, *(f"--set={key}={value}" for key, value in QUICK.items())]
    assert "Trained lightgbm" in command("train", tmp_path / "in", "--until", TRAIN_UNTIL, *options, "--out", out)
    one, two = manifest_of(model), manifest_of(out)
    [whole], shards = one["training"]["workers"], [worker["rows"] for worker in workers_of(out)]
    assert sum(shards[:2]) == sum(shards[2:]) == whole["rows"]
    assert min(shards) > 0.45 * whole["rows"]
    assert two["validation"]["average_precision"] > one["validation"]["average_precision"] - 0.05
    # Workers that trained apart would each have had half the weight at the root.
    covers = [np.load(path)["cover"][0] for path in (model / "lightgbm/forest.npz", *out.glob("*/forest.npz"))]
    assert covers[1:] == pytest.approx([covers[0]] * 2, rel=0.1)


def test_faint_signals_get_a_model_to_suit(command, tmp_path, out):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(30_000, 4)), columns=list("abcd"))
    table["kind"] = random.integers(0, 200, 30_000)
    table.assign(y=random.random(30_000) < 0.05 * np.exp(table["a"] / 2)).to_parquet(tmp_path / "a.parquet")
    (tmp_path / "spec.yaml").write_text("label: y\nnumeric: [a, b, c, d]\ncategorical: [kind]")
    options = ["--spec", tmp_path / "spec.yaml", "--workers", 2, "--set=lambda_l2=7", "--set=trees=30"]
    command("train", tmp_path / "a.parquet", *options, "--out", out)
    chosen = manifest_of(out)["members"]["lightgbm"]
    [choice] = manifest_of(out)["training"]["choices"]["candidates"].values()
    assert list(choice["average_precision"]) == ["usual", "plain", "penalised"]
    assert chosen["lambda_l2"] == 7
    assert chosen["num_leaves"] == {"usual": 31, "plain": 255, "penalised": 8}[choice["chosen"]]
    assert manifest_of(out)["validation"]["roc_auc"] > 0.55
    assert len(workers_of(out)) == 2


def test_plain_signals_are_learnt_from_thinned_rows(command, tmp_path, out):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(100_000, 2)), columns=["a", "b"])
    table.assign(y=table["a"] > 2.1).to_parquet(tmp_path / "a.parquet")
    (tmp_path / "spec.yaml").write_text("label: y\nnumeric: [a, b]")
    command("train", tmp_path / "a.parquet", "--spec", tmp_path / "spec.yaml", "--workers", 2, "--out", out)
    manifest = manifest_of(out)
    assert manifest["members"]["lightgbm"]["num_leaves"] == 15
    assert manifest["validation"]["average_precision"] > 0.98
    assert len(workers_of(out)) == 2
    rows_at_root = re.search(r"internal_count=(\d+)", (out / "lightgbm/model.txt").read_text())[1]
    assert manifest["training"]["frauds"] < int(rows_at_root) < manifest["training"]["rows"] / 2


def test_a_network_learns_from_its_shards_alone(hosts, dumps, tmp_path, out):
    """The feature files are hidden during the fit, so no worker can have read them."""
    program = f"""
import pathlib, fraudray

def hide_features(stage, *_):
    old, new = (".arrow", ".hidden") if stage == "Fitting mlp" else (".hidden", ".arrow")
    for file in list(pathlib.Path({str(tmp_path)!r}).glob(".out.staging/scratch/*/features-*" + old)):
        file.rename(file.with_suffix(new))
        print(new)

options = dict(until={TRAIN_UNTIL!r}, model="mlp", workers=2, settings=dict(epochs=3, r_maj=20))
fraudray.train({str(dumps)!r}, out={str(out)!r}, progress=hide_features, **options)
"""
    done = hosts[0].python("-c", program)
    assert (done.returncode, ".hidden" in done.stdout) == (0, True), done.stderr
    assert len(workers_of(out)) == 2
    assert manifest_of(out)["validation"]["roc_auc"] > 0.8


def test_a_trial_has_workers_on_both_hosts(command, dumps, out):
    options = ["--models=lightgbm", "--repeats=1", "--split=stratified", "--workers=2", "--set=trees=10"]
    command("compare", dumps, *SMALL, *options, "--out", out)
    [entry] = json.loads((out / "results.json").read_text())["leaderboard"]
    assert entry["mean"]["roc_auc"] > 0.8


def test_both_hosts_score_as_one_machine_does(hosts, model, dumps, reference, out):
    program = "import fraudray.api.cli as c, fraudray.history.read_plan as p; p.ROWS_A_PARTITION = 5000; c.main()"
    done = hosts[0].python("-c", program, "score", dumps, "--cold-start", "--model", model, "--out", out)
    assert done.returncode == 0, done.stderr
    assert len(json.loads((out / "_manifest.json").read_text())["nodes"]) == 2
    assert_same_scores(out, reference)


def test_a_fit_and_a_trial_do_not_wait_for_ever_for_a_gpu_that_is_held(hosts, dumps, out):
    program = f"""{IMPATIENT}
import ray

def take_the_gpu(stage, done, total):
    if stage.startswith("Holding out") and not held:
        held.append(ray.util.placement_group([dict(GPU=1)]))
        assert held[0].wait(60)

with fraudray.ray_session():
    for verb in (fraudray.train, fraudray.tune):
        held, resources.GROWTH_SECONDS = [], 5
        try:
            verb({str(dumps)!r}, until={SMALL[1]!r}, model="mlp", gpus=1, out={str(out)!r}, progress=take_the_gpu)
        except fraudray.RunError as error:
            print(error)
        ray.util.remove_placement_group(held[0])
"""
    done = hosts[0].python("-c", program)
    assert done.stdout.count("No GPU was available to this job") == 2, done.stdout + done.stderr


def test_a_fit_that_loses_its_gpu_ends_with_a_message(hosts, dumps, tmp_path, out):
    """Last in this file, since it leaves one host."""

    def has_checkpoint():
        with suppress(FileNotFoundError):  # Ray deletes old ones
            return list(tmp_path.glob(".out.staging/scratch/*/fit-*/ray-train-*/*/state.pt"))

    train = ["train", dumps, *SMALL, "--model=mlp", "--gpus=1", "--set=epochs=10000", "--set=patience=10000"]
    with ThreadPoolExecutor() as threads:
        training = threads.submit(hosts[0].python, "-c", f"{IMPATIENT}fraudray.api.cli.main()", *train, "--out", out)
        wait_for(lambda: has_checkpoint() or training.done(), 240)
        assert not training.done(), training.result().stderr
        hosts[1].kill_node()
    done = training.result()
    assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stderr
    assert "No GPU was available to this job" in done.stderr
