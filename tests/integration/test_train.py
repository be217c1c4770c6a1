"""`train` end to end, on the shared Ray."""

import numpy as np
import pandas as pd
import pytest

import fraudray
from fraudray import FraudrayError, Spec
from fraudray.api.cli.training import show_trained
from fraudray.config.specs import load_spec
from fraudray.history import read_plan
from fraudray.models.registry import configure
from fraudray.training.resources import TrainingResources
from tests.support.helpers import QUICK, TRAIN_UNTIL, manifest_of

TIME = "trans_date_trans_time"
pytestmark = pytest.mark.usefixtures("ray")


def test_only_the_training_rows_decide_the_model(model, all_rows, tmp_path, out, monkeypatch):
    """Not their order, files or partitions, and not the labels or categories of later rows."""
    monkeypatch.setattr(read_plan, "ROWS_A_PARTITION", 15_000)
    rows = all_rows.sample(frac=1, random_state=0)
    rows.loc[rows[TIME] >= TRAIN_UNTIL, ["is_fraud", "category"]] = 1, "only later"
    rows.to_parquet(tmp_path / "a.parquet")
    result = fraudray.train(tmp_path / "a.parquet", out=out, until=TRAIN_UNTIL, settings=QUICK)
    assert result.model_id == manifest_of(model)["id"]
    assert result.rows == (all_rows[TIME] < TRAIN_UNTIL).sum()


def test_a_large_table_is_sampled_by_its_content_and_counted_whole(model, dumps, all_rows, tmp_path, out, monkeypatch):
    options = {"until": TRAIN_UNTIL, "settings": QUICK, "sample_rows": 12_000}
    sampled = fraudray.train(dumps, out=out, **options)
    ours, whole = manifest_of(out), manifest_of(model)
    for fact in ("rows", "frauds", "first_time", "last_time"):
        assert ours["training"][fact] == whole["training"][fact]
    assert ours["training"]["workers"][0]["rows"] < 15_000 < sampled.rows / 2
    assert ours["validation"]["rows"] == pytest.approx(whole["validation"]["rows"], rel=0.05)
    assert ours["profile"]["alert_rate"] == pytest.approx(whole["profile"]["alert_rate"], rel=0.4)
    assert "with every fraud" in sampled.warnings[0]
    monkeypatch.setattr(read_plan, "ROWS_A_PARTITION", 15_000)
    all_rows.sample(frac=1, random_state=0).to_parquet(tmp_path / "a.parquet")
    assert fraudray.train(tmp_path / "a.parquet", out=tmp_path / "again", **options).model_id == sampled.model_id


def test_trees_on_a_loopback_ray_get_one_worker_however_many_are_asked_for(model, dumps, out):
    """tests/system/test_hosts.py has fits on several."""
    result = fraudray.train(dumps, out=out, until=TRAIN_UNTIL, workers=2, settings=QUICK)
    assert len(manifest_of(out)["training"]["workers"]) == 1
    one, two = (TrainingResources.checked(configure("lightgbm", {}), asked).sample_limit(None) for asked in (1, 2))
    assert one == two
    assert result.model_id == manifest_of(model)["id"]


def test_a_plain_table_with_no_card_time_or_id(tmp_path, out):
    random = np.random.default_rng(0)
    for name in ("old.csv", "new.csv"):
        table = pd.DataFrame({"x": random.normal(size=20_000), "kind": random.choice(list("abc"), 20_000)})
        table["bad"] = np.where((table["x"] > 1.5) & (table["kind"] == "c"), "yes", "no")
        table.sort_values("bad").to_csv(tmp_path / name, index=False)
    (tmp_path / "spec.yaml").write_text("label: bad\nnumeric: [x]\ncategorical: [kind]")
    options = {"spec": tmp_path / "spec.yaml", "model": "xgboost", "alert_rate": 0.1, "settings": QUICK}
    fraudray.train(tmp_path / "old.csv", out=tmp_path / "model", **options)
    scored = fraudray.score(tmp_path / "*.csv", model=tmp_path / "model", out=out)
    assert 0.02 < scored.alerts / scored.rows_scored < 0.12
    judged = fraudray.evaluate(out, labels=tmp_path / "*.csv", out=tmp_path / "judged").metrics
    assert judged["average_precision"] > 0.95
    assert (judged["rows"], judged["left_out"]["training_period"]) == (20_000, 20_000)


def test_frauds_not_yet_reported_are_refused_until_the_spec_leaves_them_out(all_rows, tmp_path, out):
    labels = (all_rows["amt"] > 300) & (all_rows[TIME] < "2025-03-02")
    all_rows.assign(is_fraud=labels).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(FraudrayError, match="label_maturity"):
        fraudray.train(tmp_path / "a.parquet", out=out)
    patient = load_spec("sparkov").model_copy(update={"label_maturity": "10d"})
    result = fraudray.train(tmp_path / "a.parquet", out=out, spec=patient, settings=QUICK)
    assert result.rows == pytest.approx((all_rows[TIME] < "2025-03-02").sum(), abs=10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workers": 500}, "500 CPU"),
        ({"sample_rows": 5}, "at least 1,000"),
        ({"gpus": 1}, "CPUs only"),
        ({"alert_rate": 5}, "between 0 and 1"),
        ({"since": "2030-01-01"}, "no row to train on"),
        ({"until": "last week"}, "not a time"),
        ({"spec": Spec(amount="amt")}, "no label"),
        ({"spec": Spec(amount="amt", label="zip")}, "'zip' is not 0/1"),
    ],
)
def test_refusals_leave_nothing(options, message, dumps, out):
    with pytest.raises(FraudrayError, match=message):
        fraudray.train(dumps, out=out, **options)
    assert list(out.parent.iterdir()) == []


def test_no_frauds(night, tmp_path, out):
    night.assign(is_fraud=0).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(FraudrayError, match="0 frauds"):
        fraudray.train(tmp_path / "a.parquet", out=out)


def test_an_identifier_listed_as_a_category_is_refused(tmp_path, out):
    pd.DataFrame({"key": np.arange(250_000), "y": 0}).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(FraudrayError, match=r"'key' has over 200,000"):
        fraudray.train(tmp_path / "a.parquet", out=out, spec=Spec(label="y", categorical=["key"]))


def test_it_shows_its_trees_its_lone_worker_and_its_time(dumps, out, capsys):
    steps, settings = [], {"trees": 7, "refit": False}
    options = {"until": "2025-01-25", "settings": settings, "progress": lambda *step: steps.append(step)}
    result = fraudray.train(dumps, out=out, workers=2, **options)
    assert any(stage == "Fitting lightgbm" and 0 < done <= total == 7 for stage, done, total in steps)
    assert result.seconds.keys() == {"Starting", *(stage for stage, _, _ in steps)}
    show_trained(result)
    shown = capsys.readouterr()
    assert "Note: lightgbm was fitted by one worker, not 2: this Ray keeps to loopback" in shown.out
    assert ("It took" in shown.out, "one worker" in shown.err) == (True, False)
