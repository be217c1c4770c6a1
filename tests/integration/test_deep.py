"""Neural models end to end, on the shared Ray. tests/system/test_cluster.py has their placement on GPUs."""

import os
import shutil
import signal

import numpy as np
import pandas as pd
import pytest

import fraudray
from fraudray import FraudrayError, RunError, extras
from fraudray.history import read_plan
from fraudray.models.registry import configure
from fraudray.training.experiments.trainers import FoldRows
from fraudray.training.fitting import RayTrainer
from fraudray.training.resources import TrainingResources
from tests.support.helpers import NIGHT, QUICK, TRAIN_UNTIL, killing_one, manifest_of, scores_by_id
from tests.unit.training.test_experiments import store_of

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("ray")]


def test_two_workers_survive_a_kill_and_end_with_the_same_weights(deep_model, model):
    first, second = manifest_of(deep_model)["training"]["workers"]
    [whole] = manifest_of(model)["training"]["workers"]
    assert first["weights"] == second["weights"]
    assert first["resumed"] and second["resumed"]
    assert first["rows"] + second["rows"] < whole["rows"]  # only the trees learn from the held-out rows too
    assert first["rows"] == pytest.approx(second["rows"], rel=0.1)
    assert manifest_of(deep_model)["validation"]["average_precision"] > 0.2


def test_workers_that_keep_dying_end_the_fit_with_a_message(tmp_path):
    class Dying(type(configure("mlp", {})[0])):
        def fit(self, fitting):
            os._exit(1)

    store = store_of(tmp_path)
    trainer = RayTrainer(FoldRows(store, store.timeline().fold()), TrainingResources.checked([Dying()]))
    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(RunError, match="The workers that fit mlp failed 3 times"):
        trainer.fit(Dying())
    assert signal.getsignal(signal.SIGINT) == handler  # Ray Train sets its own, which would swallow Ctrl-C


def test_a_night_equals_that_day_in_a_full_run_that_loses_a_worker(deep_model, dumps, all_rows, tmp_path, monkeypatch):
    fraudray.score(dumps / f"{NIGHT}.parquet", history=dumps, model=deep_model, out=tmp_path / "night")
    monkeypatch.setattr(read_plan, "ROWS_A_PARTITION", 2000)
    with killing_one("ray::ReadFeatures", lambda: list(tmp_path.glob(".full.staging/*/done/*.json"))):
        fraudray.score(dumps, model=deep_model, out=tmp_path / "full", cold_start=True)
    night, full = scores_by_id(tmp_path / "night"), scores_by_id(tmp_path / "full")
    assert len(full) == len(all_rows)
    np.testing.assert_allclose(night, full[night.index], rtol=0, atol=1e-5)


def test_a_cascade_of_gan_bert_and_stacked_xgb_lstm_needs_no_encoder(encoder, dumps, all_rows, tmp_path, out):
    copy = shutil.copytree(encoder, tmp_path / "encoder")
    settings = {
        "encoder": str(copy),
        "gan-bert.sampler": "smote",
        "epochs": 2,
        "r_maj": 20,
        "fusion": "stacked",
        "screen.trees": 40,
    }
    settings |= {f"xgboost.{key}": value for key, value in QUICK.items()}
    options = {"until": TRAIN_UNTIL, "model": "gan-bert+xgb-lstm", "cascade": True, "settings": settings}
    trained = fraudray.train(dumps, out=tmp_path / "model", **options)
    shutil.rmtree(copy)
    assert set(trained.sampling["gan-bert"]["fidelity"]) == {"smote"}
    _, earlier, later, screen = (worker["rows"] for worker in manifest_of(tmp_path / "model")["training"]["workers"])
    assert screen / 2 < earlier + later < screen  # only the screen learns from the held-out rows too

    fraudray.score(dumps, since=TRAIN_UNTIL, model=tmp_path / "model", out=out, keep=["is_fraud"])
    scores = pd.read_parquet(out)
    assert scores["score"].mean() == pytest.approx(scores["is_fraud"].mean(), rel=0.6)
    assert fraudray.evaluate(out, labels=dumps, out=tmp_path / "judged").metrics["average_precision"] > 0.3


@pytest.mark.parametrize(
    ("options", "message", "last_stage"),
    [
        ({"model": "gan-bert", "settings": {"encoder": "/no/such/folder"}}, "Cannot load.*--set encoder=", None),
        ({"model": "clst", "gpus": 64}, "needs 64", None),
        ({"model": "clst", "gpus": 1, "workers": 2}, "one GPU", None),
        ({"cascade": True}, "before a neural model", None),
        (
            {"settings": {"sampler": "ctgan"}},
            "ctgan needs at least 10 frauds",
            "Holding out the latest rows, and weighing entities",
        ),
    ],
)
def test_refusals_come_before_any_fit(options, message, last_stage, night, tmp_path, out):
    night.assign(is_fraud=night.index % (len(night) // 12) == 1).to_parquet(tmp_path / "a.parquet")
    stages = [None]
    with pytest.raises(FraudrayError, match=message):
        fraudray.train(tmp_path / "a.parquet", out=out, progress=lambda stage, *_: stages.append(stage), **options)
    assert stages[-1] == last_stage


def test_missing_extras_and_gpus_are_refused(deep_model, model, dumps, out, monkeypatch):
    for folder, gpus, message in ((model, 1, "Leave out --gpus"), (deep_model, 64, "needs 64 GPU")):
        with pytest.raises(FraudrayError, match=message):
            fraudray.score(dumps, model=folder, out=out, gpus=gpus)
    monkeypatch.setattr(extras, "find_spec", lambda name: name != "torch")
    with pytest.raises(FraudrayError, match=r"pip install '.\[deep\]'"):
        fraudray.train(dumps, model="clst", out=out)
    with pytest.raises(FraudrayError, match=r"pip install '.\[deep\]'"):
        fraudray.score(dumps, model=deep_model, out=out)
