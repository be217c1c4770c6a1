"""What trials keep from one fit to the next, what they are given, and what they say. Without Ray."""

from dataclasses import replace

import lightgbm
import numpy as np
import pytest

from fraudray import FraudrayError
from fraudray.config.options.training import TuneOptions
from fraudray.data.storage.location import Location
from fraudray.models import lightgbm as lightgbm_family
from fraudray.models.registry import configure
from fraudray.runtime import resources as cluster
from fraudray.training import progress
from fraudray.training.experiments import feature_store
from fraudray.training.experiments.cache import FitCache
from fraudray.training.experiments.design import Design
from fraudray.training.experiments.runs import Run
from fraudray.training.experiments.search import Search
from fraudray.training.experiments.trainers import FoldRows, LocalTrainer
from fraudray.training.progress import StepFile, Stopwatch
from fraudray.training.resources import TrainingResources
from fraudray.training.searching import SearchPlan
from fraudray.training.trials import Trial, TrialLog, TrialPlan
from tests.support.helpers import can_run, wait_for
from tests.unit.training.test_experiments import store_of

ROOMY = 2**30


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return store_of(tmp_path_factory.mktemp("store"))


@pytest.fixture(scope="module")
def folds(store):
    return Design.of("rolling", 2).cut(store)[0]


def margins_of(rows, model="lightgbm", device="cpu", **settings):
    trainer = LocalTrainer(rows, {"": {}}, device=device)
    return Run.of(configure(model, {"trees": 8} | settings), rows, trainer).margins


@pytest.mark.parametrize("frauds_for_a_pilot", [1, 10**6])
def test_a_cache_changes_no_result(frauds_for_a_pilot, store, folds, monkeypatch):
    monkeypatch.setattr(lightgbm_family, "_FRAUDS_FOR_A_PILOT", frauds_for_a_pilot)
    cache = FitCache(ROOMY)
    trials = [{"min_data_in_leaf": 500}, {"min_data_in_leaf": 5, "extra_trees": True}, {"goss": True}, {"seed": 1}]
    for settings in [*trials, {"max_bin": 7}, {"sampler": "smote"}, {"adapt": False}, {}]:
        for fold in folds:
            cached, fresh = (margins_of(FoldRows(store, fold, kept), **settings) for kept in (cache, FitCache()))
            np.testing.assert_array_equal(cached, fresh, str(settings))
    assert cache.seconds_spared > 0


def test_a_later_trial_neither_reads_nor_bins(store, folds, monkeypatch):
    monkeypatch.setattr(lightgbm_family, "_FRAUDS_FOR_A_PILOT", 1)
    rows = FoldRows(store, folds[0], FitCache(ROOMY))
    first = margins_of(rows)
    monkeypatch.setattr(feature_store, "read_batch", None)
    monkeypatch.setattr(lightgbm, "Dataset", None)
    assert not np.array_equal(margins_of(rows, num_leaves=4), first)


def test_a_model_that_overwrites_its_rows_spoils_no_other(store, folds):
    rows, [family] = FoldRows(store, folds[0], FitCache(ROOMY)), configure("lightgbm", {})
    for _ in range(3):
        features = rows.fitting(family, "all", None, 0, 1).train.features
        assert features.any()
        features[:] = 0


def test_a_full_cache_keeps_what_it_has():
    cache, made = FitCache(2500), []
    for key in "abcabc":
        cache.get(key, lambda key=key: made.append(key) or (np.zeros(100), [np.zeros(25)]))
    assert ("".join(made), cache.used) == ("abcc", 2000)


@pytest.mark.parametrize(
    ("model", "family"),
    [("xgboost", "xgboost"), ("lightgbm+mlp", "mlp"), ("xgb-lstm", "lstm"), ("lightgbm+xgboost", None), ("svm", None)],
)
def test_asha_looks_early_at_a_network_or_at_boosted_trees_that_stand_alone(model, family):
    plans = (SearchPlan.checked(TuneOptions("dumps", model=model, asha=asha)) for asha in (True, False))
    assert [plan.looked_at for plan in plans] == [family, None]


@pytest.mark.parametrize(
    ("model", "settings", "step"),
    [(model, {"trees": 12, "learning_rate": 1}, 10) for model in ("lightgbm", "xgboost")] + [("mlp", {"epochs": 5}, 2)],
)
def test_the_first_look_comes_once_in_mid_fit_and_changes_nothing(model, settings, step, store, folds):
    [family], steps, looks = configure(model, settings), [], []
    fitting = FoldRows(store, folds[0]).fitting(family, "all", None, 0, 1)
    watched = replace(
        fitting, on_step=lambda done, _: steps.append(done), look=lambda margins: looks.append((steps[-1], margins))
    )
    assert family.fit(watched) == family.fit(fitting)
    [(looked_after, margins)] = looks
    assert (looked_after, margins.shape) == (step, fitting.validation.labels.shape) and margins.std() > 0


@pytest.mark.parametrize(
    ("gpus", "workers", "at_once"), [(0, 1, 64), (0.1, 1, 20), (0.4, 1, 4), (1 / 3, 1, 6), (1.0, 1, 2), (2.0, 2, 1)]
)
def test_trials_share_gpus(gpus, workers, at_once, monkeypatch):
    monkeypatch.setattr(cluster, "cluster_capacity", {"CPU": 64, "GPU": 2}.get)
    resources = TrainingResources.checked(configure("lightgbm+xgboost", {}), gpus=gpus)
    assert (resources.workers, resources.fits_at_once()) == (workers, at_once)
    assert list(map(resources.gpus_for, resources.families)) == [0, min(gpus, 1)]


@pytest.mark.parametrize(
    ("gpus", "workers"), [(1.5, 1), (-1, 1), (0.001, 1), (float("nan"), 1), (float("inf"), 1), (0.5, 2)]
)
def test_gpus_that_cannot_be_shared_out_are_refused(gpus, workers):
    with pytest.raises(FraudrayError, match="--gpus"):
        TrainingResources.checked(configure("xgboost", {}), workers, gpus)


@pytest.mark.skipif(can_run("nvidia-smi"), reason="needs a machine without a GPU")
def test_xgboost_does_not_fall_back_to_the_cpu(store, folds):
    with pytest.raises(FraudrayError, match=r"was given a GPU, but XGBoost .* cannot use it.*--gpus 0"):
        margins_of(FoldRows(store, folds[0]), "xgboost", device="cuda")


def test_each_trial_is_a_line_with_the_best_so_far():
    log = TrialLog(TrialPlan("Tuning", None, None, 5, steps=2, search=Search({})))
    trials = [
        Trial(1, {"rate": 0.123456, "leaves": 7}, [0.9], 1),
        Trial(0, {}, [0.1, 0.5], 2),
        Trial(2, {}, [0.95], 3, error="No\nluck"),
        Trial(3, {}, [0.1, 0.6], 4),
        Trial(4, {}, [0.1, 0.55], 5),
    ]
    assert list(map(log.line_for, trials)) == [
        "Trial 1: stopped after step 1 of 2, at 0.9000, 1.0 s. rate=0.1235 leaves=7",
        "Trial 0: average precision 0.5000, 2.0 s. Best so far: 0.5000 (trial 0).",
        "Trial 2: failed (No luck), 3.0 s. Best so far: 0.5000 (trial 0).",
        "Trial 3: average precision 0.6000, 4.0 s. Best so far: 0.6000 (trial 3).",
        "Trial 4: average precision 0.5500, 5.0 s. Best so far: 0.6000 (trial 3).",
    ]


@pytest.mark.parametrize(("model", "setting"), [("lightgbm", "trees"), ("xgboost", "trees"), ("mlp", "epochs")])
def test_a_fit_reports_each_tree_or_epoch(model, setting, store, folds):
    [family], steps = configure(model, {setting: 3}), []
    fitting = FoldRows(store, folds[0]).fitting(family, "all", None, 0, 1)
    family.fit(replace(fitting, on_step=lambda *step: steps.append(step)))
    assert steps == [(1, 3), (2, 3), (3, 3)]


def test_steps_reach_the_driver_during_the_fit(tmp_path, monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_UPDATES", 0.01)
    file, shown = Location.parse(tmp_path / "fit/steps.json"), []
    with StepFile(file).shown("Fitting", lambda *step: shown.append(step)):
        StepFile(file).write(1, 9)
        wait_for(lambda: len(shown) == 2, 10)
        StepFile(file).write(9, 9)
    assert shown == [("Fitting", 0, 0), ("Fitting", 1, 9), ("Fitting", 9, 9)]


def test_a_stage_that_comes_twice_has_both_of_its_times(monkeypatch):
    times, calls = iter([0, 1, 3, 7, 15, 31]), []
    with monkeypatch.context() as patched:
        patched.setattr(progress.time, "monotonic", lambda: next(times))
        stopwatch = Stopwatch(lambda *call: calls.append(call))
        for stage in "aaba":
            stopwatch(stage, 0, 1)
        seconds = stopwatch.seconds()
    assert (seconds, len(calls)) == ({"Starting": 1, "a": 22, "b": 8}, 4)
