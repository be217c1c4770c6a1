"""`tune`, `compare` and `reproduce` end to end, on the shared Ray."""

import json
import signal

import pytest
from helpers import NIGHT, TRAIN_UNTIL, manifest_of

import fraudray
from fraudray import FraudrayError

pytestmark = pytest.mark.usefixtures("ray")
FEW_TREES = {"trees": 15}


def test_an_interrupted_search_resumes_and_ends_in_a_ready_model(dumps, tmp_path, out):
    def interrupt(stage, done, total):
        if stage.startswith("Tuning") and done >= 3:
            signal.raise_signal(signal.SIGINT)

    # One of the values is refused only in a trial: goss cannot go with bagging.
    space = {"learning_rate": {"low": 0.01, "high": 0.3}, "goss": [False, True], "bagging_fraction": [1.0, 0.5]}
    options = {"data": dumps, "out": out, "until": TRAIN_UNTIL, "space": space, "search": "grid", "settings": FEW_TREES}
    with pytest.raises(KeyboardInterrupt):
        fraudray.tune(**options, progress=interrupt)
    before = [json.loads(file.read_text()) for file in tmp_path.glob(".out.staging/*/done/trial-*.json")]
    assert 3 <= len(before) < 6 and not out.exists()
    result = fraudray.tune(**options)
    assert all(trial["seconds"] == result.trials[trial["number"]]["seconds"] for trial in before)
    states = [trial["state"] for trial in result.trials]
    assert (len(states), states[0], result.trials[0]["settings"]) == (13, "complete", {})
    assert states.count("failed") == 3 and "stopped" in states
    assert result.best["average_precision"] == max(trial["average_precision"] or 0 for trial in result.trials)
    assert result.best["settings"].items() <= manifest_of(out)["members"]["lightgbm"].items()
    assert "cannot be combined" in (out / "trials.html").read_text()
    assert fraudray.score(dumps, date=NIGHT, model=out, out=tmp_path / "scores").rows_scored > 500


@pytest.mark.slow
def test_deep_trials_on_two_workers_each_finish_on_two_cpus_within_their_budget(dumps, out):
    options = {"model": "mlp", "workers": 2, "folds": 1, "asha": False, "settings": {"epochs": 1, "r_maj": 20}}
    result = fraudray.tune(dumps, out=out, time_budget="1s", **options)
    assert [trial["state"] for trial in result.trials] == ["complete"]
    assert len(manifest_of(out)["training"]["workers"]) == 2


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
