"""Training and tuning on a private Ray with one logical GPU, for which the CPU stands in."""

import json
import re
import sys

import pytest

from tests.support.helpers import can_run, manifest_of, run

ON_A_LOGICAL_GPU = """
import sys, fraudray, ray
from fraudray.api.cli.terminal import progress_bar
from fraudray.runtime import resources
from fraudray.runtime.private_ray import private_ray

dumps, folder = sys.argv[1:]
small = dict(until="2025-01-25", drop_entities=False)
with private_ray(num_cpus=2, num_gpus=1), fraudray.ray_session(), progress_bar() as progress:
    try:
        fraudray.train(dumps, model="xgboost", gpus=1, out=f"{folder}/refused", **small)
    except fraudray.FraudrayError as error:
        print(type(error).__name__, error)
    resources._GPU_DEVICE, small["settings"] = "cpu:0", dict(trees=10, refit=False)
    fraudray.train(dumps, model="lightgbm+xgboost", gpus=1, out=f"{folder}/vote", **small)
    search = dict(trials=4, folds=1, progress=progress)
    fraudray.tune(dumps, model="xgboost", gpus=0.5, out=f"{folder}/tuned", **search, **small)
    assert ray.util.placement_group([dict(GPU=1)]).wait(60)
    resources.GROWTH_SECONDS = 2
    try:
        fraudray.train(dumps, model="xgboost", gpus=1, out=f"{folder}/waiting", **small)
    except fraudray.RunError as error:
        print(error)
"""


@pytest.mark.slow
@pytest.mark.skipif(can_run("nvidia-smi"), reason="needs a GPU that is only logical")
def test_xgboost_takes_a_gpu_or_a_share_of_one(dumps, tmp_path):
    done = run(sys.executable, "-c", ON_A_LOGICAL_GPU, dumps, tmp_path)
    assert done.returncode == 0, done.stderr
    assert re.match("FraudrayError A worker .* was given a GPU, but XGBoost", done.stdout), done.stdout
    assert "No GPU was available to this job" in done.stdout
    assert not (tmp_path / "refused").exists()
    devices = {
        name: [(worker["fitted"], worker["device"]) for worker in manifest_of(tmp_path / name)["training"]["workers"]]
        for name in ("vote", "tuned")
    }
    assert devices == {"vote": [("lightgbm", "cpu"), ("xgboost", "cpu:0")], "tuned": [("xgboost", "cpu:0")]}
    lines = re.findall(r"^Trial (\d): .*?(?:Best so far: (\S+) .*)?$", done.stderr, re.MULTILINE)
    best = max(
        trial["average_precision"] or 0 for trial in json.loads((tmp_path / "tuned/trials.json").read_text())["trials"]
    )
    assert (sorted(number for number, _ in lines), lines[-1][1]) == (list("0123"), f"{best:.4f}"), done.stderr
