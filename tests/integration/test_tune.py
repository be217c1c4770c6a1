"""`tune`, `compare` and `reproduce` end to end, on the shared Ray."""

import json
import os
import signal
import time
from dataclasses import replace

import pandas as pd
import pytest

import fraudray
from fraudray import FraudrayError, RunError
from fraudray.arguments import no_progress
from fraudray.data.storage.location import Location
from fraudray.runtime.resources import cluster_cpus
from fraudray.runtime.tasks import run_tasks
from fraudray.training.experiments.search import Search
from fraudray.training.experiments.spaces import Range
from fraudray.training.resources import TrainingResources
from fraudray.training.side_by_side import side_by_side
from fraudray.training.trial_runner import run_trials
from fraudray.training.trials import TrialPlan, Workspace
from tests.support.helpers import NIGHT, TRAIN_UNTIL, manifest_of, wait_for

pytestmark = pytest.mark.usefixtures("ray")
FEW_TREES = {"trees": 15}


def records(out):
    return [json.loads(file.read_text()) for file in out.parent.glob(".out.staging/*/done/trial-*.json")]


def signalling(number, after):
    """A progress function that sends this process a signal once so many trials have ended."""

    def progress(stage, done, total):
        if stage.startswith("Tuning") and done >= after:
            signal.raise_signal(number)

    return progress


@pytest.mark.any_ray
def test_an_interrupted_search_resumes_and_ends_in_a_ready_model(dumps, tmp_path, out):
    import ray

    # One of the values is refused only in a trial: goss cannot go with bagging.
    space = {"learning_rate": {"low": 0.01, "high": 0.3}, "goss": [False, True], "bagging_fraction": [1.0, 0.5]}
    options = {"data": dumps, "out": out, "until": TRAIN_UNTIL, "space": space, "search": "grid", "settings": FEW_TREES}
    with pytest.raises(KeyboardInterrupt):
        fraudray.tune(**options, progress=signalling(signal.SIGINT, 3))
    wait_for(lambda: ray.available_resources().get("CPU") == ray.cluster_resources()["CPU"], 10)
    before, counts = records(out), []
    assert 3 <= len(before) < 7 and not out.exists()
    result = fraudray.tune(**options, progress=lambda stage, done, _: counts.append((stage, done)))
    assert min(done for stage, done in counts if stage.startswith("Tuning")) >= 3  # Tune has restored them
    pairs = [(earlier, result.trials[earlier["number"]]) for earlier in before]
    assert all(a["seconds"] == b["seconds"] for a, b in pairs if (a["rungs"], a["error"]) == (b["rungs"], b["error"]))
    assert sum(a["seconds"] == b["seconds"] for a, b in pairs) >= 3
    states = [trial["state"] for trial in result.trials]
    assert (len(states), states[0], result.trials[0]["settings"]) == (13, "complete", {})
    assert states.count("failed") == 3 and "stopped" in states
    assert result.best["average_precision"] == max(trial["average_precision"] or 0 for trial in result.trials)
    assert result.best["settings"].items() <= manifest_of(out)["members"]["lightgbm"].items()
    assert json.loads((out / "trials.json").read_text())["trials"] == result.trials
    assert any("3 trial(s) failed" in warning for warning in result.warnings)
    assert not list(out.rglob("*.pkl"))
    assert "cannot be combined" in (out / "trials.html").read_text()
    assert fraudray.score(dumps, date=NIGHT, model=out, out=tmp_path / "scores").rows_scored > 500


@pytest.mark.slow
def test_optuna_resumes_after_sigterm_and_with_more_trials(dumps, out):
    options = {"data": dumps, "out": out, "until": "2025-01-25", "folds": 1, "asha": False, "settings": FEW_TREES}
    for after in (1, 3):
        with pytest.raises(SystemExit) as stop:
            fraudray.tune(**options, trials=7, progress=signalling(signal.SIGTERM, after))
        assert stop.value.code == 143
    before = records(out)
    result = fraudray.tune(**options, trials=8, workers=2)
    assert len(before) >= 3 and all(trial.items() <= result.trials[trial["number"]].items() for trial in before)
    assert [(trial["number"], trial["state"]) for trial in result.trials] == [(n, "complete") for n in range(8)]
    assert len({json.dumps(trial["settings"]) for trial in result.trials}) == 8
    assert len(manifest_of(out)["training"]["workers"]) == 1  # trees on a loopback Ray


def trials_of(next_value, folder, count, **plan):
    """A plan for trials that fit no model."""
    workspace = Workspace(None, TrainingResources.checked([]), Location.parse(folder / "done"))
    search = Search({"x": list(range(count - 1))}, "grid")
    return TrialPlan("Tuning", workspace, lambda trial, _: next_value(trial), count, search=search, **plan)


def test_asha_remembers_earlier_attempts_and_never_stops_trial_0(tmp_path):
    def value(trial):
        time.sleep(0.1)
        return {0: 0.1, 1: 0.9, 2: 0.9, 3: 0.9}.get(trial.number, 0.1 + trial.number / 100)

    plan = trials_of(value, tmp_path, 9, steps=3, asha=True)
    with pytest.raises(KeyboardInterrupt):
        run_trials(plan, signalling(signal.SIGINT, 5))
    # Each later trial beats all since the interruption, but not those before it.
    assert [len(trial.rungs) for trial in run_trials(plan, no_progress)] == [3] * 4 + [1] * 5


def test_a_trial_that_is_behind_at_the_first_look_does_not_finish_its_fit(tmp_path):
    def value(trial, reached):
        reached(1 / (trial.number + 1))
        (tmp_path / f"finished-{trial.number}").touch()
        return 0.5

    trials = run_trials(replace(trials_of(None, tmp_path, 8, steps=2, asha=True), next_value=value), no_progress)
    finished = {int(file.name[-1]) for file in tmp_path.glob("finished-*")}
    assert finished == {trial.number for trial in trials if len(trial.rungs) == 2} and 7 not in finished
    assert len(trials) == 8 and 0 in finished


def test_a_fit_that_holds_every_cpu_lends_them_to_its_candidates():
    def fit(_):
        return os.getpid(), side_by_side(2, lambda item, threads: (item, os.getpid()), "abc")

    [(caller, outcomes)] = run_tasks(fit, [0], "Fitting", no_progress, cluster_cpus())
    items, processes = zip(*outcomes, strict=True)
    assert items == tuple("abc") and (caller in processes) == (cluster_cpus() == 1)


def test_the_time_budget_counts_across_attempts(tmp_path):
    plan = trials_of(lambda trial: time.sleep(0.3) or 0.5, tmp_path, 200, seconds=3600)
    with pytest.raises(KeyboardInterrupt):
        run_trials(plan, signalling(signal.SIGINT, 3))
    spent, before = json.loads((tmp_path / "done/seconds-spent.json").read_text()), len(plan.workspace.trials())
    assert spent > 0.3
    assert len(run_trials(replace(plan, seconds=spent), no_progress)) == before


def test_a_trial_whose_process_dies_is_recorded_and_a_failing_cluster_ends_the_search(tmp_path):
    def value(trial):
        if trial.number == 1:
            os._exit(1)
        if trial.number == 2 and not (tmp_path / "mended").exists():
            raise RunError("The store is down.")
        return 0.5

    plan = trials_of(value, tmp_path, 3)
    with pytest.raises(RunError, match="The store is down"):
        run_trials(plan, no_progress)
    (tmp_path / "mended").touch()
    assert [trial.error for trial in run_trials(plan, no_progress)] == [None, "Its process died; out of memory?", None]


def test_a_search_gives_up_when_its_first_ten_trials_fail(tmp_path):
    trials = run_trials(trials_of(lambda trial: 1 / 0, tmp_path, 200), no_progress)
    assert 10 <= len(trials) < 200
    assert {trial.error for trial in trials} == {"ZeroDivisionError: division by zero"}


@pytest.mark.slow
def test_deep_trials_on_two_workers_each_share_a_sample_and_finish_within_their_budget(dumps, all_rows, out):
    options = {"model": "mlp", "workers": 2, "folds": 1, "asha": False, "settings": {"epochs": 1, "r_maj": 20}}
    result = fraudray.tune(dumps, out=out, until="2025-01-25", time_budget="1s", sample_rows=6000, **options)
    assert [trial["state"] for trial in result.trials] == ["complete"]
    first, second = manifest_of(out)["training"]["workers"]
    assert first["weights"] == second["weights"] and first["rows"] + second["rows"] < 7000
    assert result.trained.rows == (all_rows.trans_date_trans_time < "2025-01-25").sum() > 12_000
    assert result.trained.validation["rows"] > 0.08 * result.trained.rows


def test_a_comparison_on_a_sample_measures_the_whole_tables_test_rows(dumps, all_rows, out):
    compared = fraudray.compare(dumps, models="lightgbm", repeats=1, settings=FEW_TREES, sample_rows=12_000, out=out)
    [entry], [[fold]] = compared.results["leaderboard"], compared.results["folds"]
    labels = all_rows.is_fraud[all_rows.trans_date_trans_time >= str(pd.Timestamp(fold["test_from"], unit="us"))]
    assert len(labels) == pytest.approx(len(all_rows) / 5, rel=0.1)
    assert entry["mean"]["rows"] == pytest.approx(len(labels), rel=0.1) and entry["mean"]["frauds"] == labels.sum()
    assert "A weighted sample" in compared.warnings[0]


@pytest.mark.any_ray
def test_a_search_frees_what_its_trials_reserved_and_nothing_else(ray):
    from ray.util import placement_group, placement_group_table, remove_placement_group

    from fraudray.training.tuner import _freeing_reservations

    callers = placement_group([{"memory": 2**20}])
    with _freeing_reservations():
        held, waiting = placement_group([{"CPU": 1}]), placement_group([{"CPU": 1000}])
        assert held.wait(60)
    removed = [placement_group_table(group)["state"] == "REMOVED" for group in (callers, held, waiting)]
    remove_placement_group(callers)
    assert removed == [False, True, True]


@pytest.mark.slow
def test_a_backtest_of_models_samplers_and_seeds(dumps, out):
    options = {"split": "rolling", "folds": 2, "repeats": 2, "label_delay": "2d", "samplers": "none,undersample"}
    results = fraudray.compare(dumps, models="lightgbm, decision-tree", settings=FEW_TREES, out=out, **options).results
    assert results == json.loads((out / "results.json").read_text())
    assert [len(entry["runs"]) for entry in results["leaderboard"]] == [4] * 4
    precision, area = (
        {entry["name"]: sum(run[measure] for run in entry["runs"]) for entry in results["leaderboard"]}
        for measure in ("average_precision", "roc_auc")
    )
    assert list(precision.values()) == sorted(precision.values(), reverse=True)
    assert area["lightgbm (none)"] > area["decision-tree (none)"]
    assert len(results["pairs"]) == 6
    assert all(fold["test_from"] - fold["validation_until"] == 2 * 86_400e6 for fold in results["folds"][0])
    assert "A balanced test set" in (out / "report.html").read_text()


@pytest.mark.slow
def test_a_study_has_three_columns_and_no_model(dumps, out):
    settings = {"trees": 10, "epochs": 1, "svm.max_rows": 500}
    results = fraudray.reproduce("hybrid-voting", dumps, quick=True, settings=settings, out=out).results
    [experiment] = results["experiments"]
    rows = {(row["model"], row["measure"]): row for row in experiment["table"]}
    vote = rows["lightgbm+xgboost", "F1"]
    assert vote["paper"] == 0.9846 and vote["paper_protocol"] > vote["leak_free"] + 0.2
    assert rows["svm", "F1"]["shown"][0] == "not given"
    assert not experiment["paper_protocol"]["failed"] and not experiment["leak_free"]["failed"]
    assert sum(group["rows"] for group in results["exhibits"]["fraud_by"]["age"]) == 30_000
    assert {file.name for file in out.iterdir()} == {"results.json", "report.html", "_SUCCESS", "_files.json"}


@pytest.mark.parametrize(
    ("verb", "options", "message"),
    [
        ("tune", {"cpus": 500}, "500 CPU"),
        ("tune", {"time_budget": "soon"}, "--time-budget"),
        ("tune", {"search": "gird"}, "did you mean 'grid'"),
        ("compare", {"models": "lightgbm", "split": "kfold", "trials": 3}, "rows that no fold tests on"),
        ("compare", {"models": "lightgbm", "folds": 3}, "needs --split"),
        ("compare", {"models": "lightgbm", "repeats": 10**6}, "the limit"),
    ],
)
def test_refusals_leave_nothing(verb, options, message, dumps, out):
    with pytest.raises(FraudrayError, match=message):
        getattr(fraudray, verb)(dumps, out=out, **options)
    assert list(out.parent.iterdir()) == []


@pytest.mark.slow
def test_trials_reuse_their_actors_and_what_those_have_loaded(tmp_path):
    def value(trial):
        from fraudray.training.trials import _actor_cache

        _actor_cache(1).get("rows", lambda: (tmp_path / f"load-{trial.number}").touch())
        return 1 / (trial.number + 1)

    plan = replace(trials_of(value, tmp_path, 16, steps=2, asha=True), search=Search({"x": Range(low=0, high=1)}))
    assert len(run_trials(plan, no_progress)) == 16
    assert len(list(tmp_path.glob("load-*"))) <= plan.workspace.resources.fits_at_once() + 2
