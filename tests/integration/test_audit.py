"""`features` and `explain` on a payments lake with entities, hindsight and labels as features."""

import json
import math
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import yaml
from deltalake import write_deltalake
from typer.testing import CliRunner

import fraudray
from fraudray import FraudrayError
from fraudray.api.cli import app
from fraudray.config.specs import load_spec
from fraudray.data.storage.location import Location
from fraudray.history import read_plan
from fraudray.models.bundle import load_bundle
from fraudray.scoring.auditing.lineage import reachable
from tests.support.helpers import FIXTURES, NIGHT, QUICK, TRAIN_UNTIL, manifest_of

DAYS = ["2025-02-20", "2025-02-21"]
KEYS = {"card": "card_token", "device": "device_id", "ip": "ip", "customer": "customer_id", "merchant": "merchant_id"}


@pytest.fixture(scope="module")
def lake(ray, tmp_path_factory):
    """A model, and two nights of scores in `scores`."""
    folder = tmp_path_factory.mktemp("audit") / "lake"
    fraudray.simulate(out=folder, layout="payments", cards=400, days=60, seed=2)
    spec = yaml.safe_load((folder / "spec.yaml").read_text())
    spec |= {"hindsight": "day", "lookback": "5d", "label_delay": "2d", "label_maturity": "20d"}
    (folder / "spec.yaml").write_text(yaml.safe_dump(spec))
    labels = {"labels": folder / "chargebacks", "labels_until": "2025-03-10"}
    data, model = folder / "payments", folder / "model"
    trained = fraudray.train(data, spec=folder / "spec.yaml", out=model, settings=QUICK, drop_entities=False, **labels)
    options = {"model": model, "since": DAYS[0], "until": "2025-02-22", "threshold": 0.02}
    fraudray.backfill(data, out=folder / "scores", **options, **labels)
    scores = pd.concat(pd.read_parquet(folder / f"scores/date={day}") for day in DAYS).set_index("txn_id")
    rows = pd.read_parquet(data).set_index("txn_id")
    return SimpleNamespace(
        folder=folder, data=data, model=model, labels=labels, trained=trained, scores=scores, rows=rows
    )


@pytest.fixture(scope="module")
def table(lake):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(read_plan, "FEWEST_ROWS_A_TASK", 1000)
        out = lake.folder.with_name("table")
        return fraudray.features(lake.data, model=lake.model, out=out, keep="channel", **lake.labels)


@pytest.fixture
def small_night(model, dumps, tmp_path):
    """A scored night whose files a test may spoil: the ids of an alert, and of another row whose card has a past."""
    shutil.copytree(dumps, tmp_path / "dumps")
    options = {"history": tmp_path / "dumps", "model": shutil.copytree(model, tmp_path / "model"), "threshold": 0.01}
    fraudray.score(tmp_path / f"dumps/{NIGHT}.parquet", out=tmp_path / "scores", **options)
    scores = pd.read_parquet(tmp_path / "scores").sort_values("score")
    return scores[scores.alert].trans_num.iloc[-1], scores[~scores.alert].trans_num.iloc[-1]


def test_the_table_has_the_rows_that_were_trained_on_and_the_features_that_were_scored(lake, table):
    found, names = table.to_pandas(), manifest_of(lake.model)["features"]["names"]
    assert list(found) == ["txn_id", "source_file", "source_row", "channel", table.label, *names]
    assert set(found.dtypes[names]) == {np.dtype("float32")}
    assert sorted(found.txn_id) == sorted(lake.rows.index)
    assert (found[table.label].count(), found[table.label].sum()) == (lake.trained.rows, lake.trained.frauds)
    assert (table.rows, table.labelled, table.frauds) == (len(found), lake.trained.rows, lake.trained.frauds)
    scored = found.set_index("txn_id").loc[lake.scores.index]
    np.testing.assert_array_equal(
        load_bundle(Location.parse(lake.model)).scores(scored[names].values), lake.scores.score
    )
    assert scored[["source_file", "source_row"]].equals(lake.scores[["source_file", "source_row"]])


def test_a_part_of_the_table_equals_the_whole_and_needs_its_history(ray, model, dumps, reference, out):
    night, names = dumps / f"{NIGHT}.parquet", manifest_of(model)["features"]["names"]
    with pytest.raises(FraudrayError, match="--cold-start"):
        fraudray.features(night, model=model, since=NIGHT, out=out)
    with pytest.raises(FraudrayError, match="two columns called 'category'"):
        fraudray.features(night, model=model, keep="category", out=out)
    assert not list(out.parent.iterdir())
    found = fraudray.features(night, history=dumps, model=model, out=out).to_pandas().set_index("trans_num")
    assert list(load_bundle(Location.parse(model)).scores(found[names].values)) == list(reference[found.index])
    assert found.is_fraud.to_dict() == pd.read_parquet(night).set_index("trans_num").is_fraud.to_dict()
    with pytest.raises(FraudrayError, match="--overwrite"):
        fraudray.features(night, history=dumps, model=model, out=out)


@pytest.mark.parametrize("is_alert", [True, False])
def test_any_score_is_recomputed_with_the_rows_that_it_rests_on(lake, table, is_alert, monkeypatch):
    monkeypatch.setattr(read_plan, "FEWEST_ROWS_A_TASK", 1000)
    rows = lake.rows.join(lake.scores[["score", "alert"]])
    row = rows[rows.alert == is_alert].dropna(subset=list(KEYS.values())).sort_values("score").iloc[-1]
    told = fraudray.explain(row.name, scores=lake.folder / "scores", rows=3)
    assert (told.score, told.recomputed_score, told.alert) == (row.score, row.score, is_alert)
    assert (told.source, told.verified, told.warnings) == ("recomputed", True, [])
    expected = table.to_pandas().set_index("txn_id").loc[row.name, table.names].astype(float)
    pd.testing.assert_series_equal(pd.Series(told.features, dtype=float), expected, check_names=False, check_exact=True)
    calibration, margin = told.model["calibration"], told.baseline + sum(told.contributions.values())
    assert 1 / (1 + math.exp(-calibration["slope"] * margin - calibration["intercept"])) == pytest.approx(row.score)
    assert list(told.words) == table.names
    assert sorted(told.to_pandas().feature) == sorted(table.names)

    today = row.auth_time.floor("D")
    for key, column in KEYS.items():
        own, related = rows[rows[column] == row[column]].drop(row.name).sort_values("auth_time"), told.related[key]
        earlier = own[(own.auth_time >= today - pd.Timedelta("7D")) & (own.auth_time < row.auth_time)]
        later = own[(own.auth_time >= row.auth_time) & (own.auth_time < today + pd.Timedelta("1D"))]
        assert (related["earlier_count"], related["later_count"]) == (len(earlier), len(later))
        assert related["later_count"] == told.features[f"{key}.count_later"]
        assert [its["id"] for its in related["earlier"]] == list(map(str, earlier.index[::-1][:3]))
        assert [pd.Timestamp(its["time"]) for its in related["later"]] == list(later.auth_time[:3])
    shown = json.dumps(told.to_dict())
    assert not any(str(row[column]) in shown for column in ("card_token", "device_id", "ip", "customer_id"))


def test_changed_or_lost_inputs_are_named_and_an_alert_is_still_explained(small_night, tmp_path):
    (alert, other), scores = small_night, tmp_path / "scores"
    before = fraudray.explain(alert, scores=scores)
    changed = Path(before.related["card"]["earlier"][-1]["source_file"])
    rows = pd.read_parquet(changed)
    rows.iloc[::-1].to_parquet(changed)
    told = fraudray.explain(alert, scores=scores)
    assert (told.source, told.changed, told.features) == ("recomputed", [str(changed)], before.features)
    rows.assign(amt=rows.amt * 50).to_parquet(changed)
    told = fraudray.explain(alert, scores=scores)
    assert (told.source, told.verified, told.features, told.related) == ("stored", True, before.features, {})
    assert f"changed since: {changed}" in told.warnings[0]

    (tmp_path / "dumps").rename(tmp_path / "moved")
    told = fraudray.explain(alert, scores=scores)
    assert (told.source, told.score, told.contributions) == ("stored", before.score, before.contributions)
    with pytest.raises(FraudrayError, match=r"served score is .* have gone.*--data"):
        fraudray.explain(other, scores=scores)

    (tmp_path / "model").rename(tmp_path / "old-model")
    told = fraudray.explain(alert, scores=scores)
    assert (told.verified, told.features, told.contributions) == (False, before.features, {})
    assert "--model" in told.warnings[0]
    with pytest.raises(FraudrayError, match="now holds model"):
        fraudray.explain(alert, scores=scores, model=FIXTURES / "format-1/model")


def test_an_edited_score_is_noticed(small_night, tmp_path):
    for part in (tmp_path / "scores").glob("*.parquet"):
        pd.read_parquet(part).eval("score = score / 2").to_parquet(part)
    with pytest.raises(FraudrayError, match="changed after it was published"):
        fraudray.explain(small_night[0], scores=tmp_path / "scores")
    with pytest.raises(FraudrayError, match="The files now give the score"):
        fraudray.explain(small_night[1], scores=tmp_path / "scores")


def test_the_command_shows_text_or_json_and_says_which_of_several_scores(small_night, tmp_path):
    shutil.copytree(tmp_path / "scores", tmp_path / "nights/a")
    shutil.copytree(tmp_path / "scores", tmp_path / "nights/b")
    row = pd.read_parquet(tmp_path / "scores").set_index("trans_num").loc[small_night[1]]
    shown = CliRunner().invoke(app, ["explain", row.name, "--scores", str(tmp_path / "nights"), "--all"])
    assert f"{row.name} scored {row.score:.6g}: no alert" in shown.stdout
    assert "The card has" in shown.stdout
    assert "made no difference" in shown.stdout and not re.search(r"[+-]0\.000 ", shown.stdout)
    assert "latest of 2 scores" in shown.stderr
    place = f"{NIGHT}.parquet:{row.source_row}"
    told = json.loads(
        CliRunner().invoke(app, ["explain", place, "--scores", str(tmp_path / "scores"), "--json"]).stdout
    )
    assert (told["id"], told["score"]) == (row.name, row.score)
    with pytest.raises(FraudrayError, match="No row '3' was scored"):
        fraudray.explain(3, scores=tmp_path / "nights")


def test_the_command_explains_an_alert_in_one_screen_without_its_inputs(small_night, tmp_path):
    recomputed = fraudray.explain(small_night[0], scores=tmp_path / "scores")
    shutil.rmtree(tmp_path / "dumps")
    shown = CliRunner().invoke(app, ["explain", small_night[0], "--scores", str(tmp_path / "scores")])
    lines = [line.strip() for line in shown.stdout.splitlines()]
    assert (shown.exit_code, shown.stderr) == (0, "") and len(lines) <= 24
    assert lines[3:6] == [reason["text"] for reason in recomputed.reasons] == recomputed.facts
    assert lines[8].startswith(f"this card made {recomputed.related['card']['earlier_count']} transaction")


@pytest.mark.slow
def test_a_corrected_row_of_a_table_is_explained_as_it_stood(ray, all_rows, tmp_path):
    rows, table = all_rows.assign(revision=1), tmp_path / "table"
    spec = load_spec("sparkov").model_copy(update={"version": "revision"})
    write_deltalake(table, rows)
    fraudray.train(table, spec=spec, until=TRAIN_UNTIL, out=tmp_path / "model", settings=QUICK)
    night = rows[pd.to_datetime(rows[spec.time]).dt.date.astype(str) == NIGHT]
    night.to_parquet(tmp_path / "night.parquet", index=False)
    write_deltalake(table, night.head(1).assign(revision=2, amt=77.5).reset_index(drop=True), mode="append")
    options = {"history": table, "model": tmp_path / "model", "out": tmp_path / "scores"}
    fraudray.score(tmp_path / "night.parquet", **options)
    write_deltalake(table, rows.assign(amt=1.0), mode="overwrite")
    told = fraudray.explain(night.trans_num.iloc[0], scores=tmp_path / "scores")
    assert (told.source, told.amount, told.warnings) == ("recomputed", 77.5, [])


def test_a_row_without_an_id_or_a_time_is_named_by_its_number(ray, tmp_path):
    values = np.random.default_rng(0).random(2000)
    pd.DataFrame({"x": values, "y": (values > 0.9).astype(int)}).to_csv(tmp_path / "rows.csv", index=False)
    data, model = tmp_path / "rows.csv", tmp_path / "model"
    fraudray.train(data, spec=fraudray.Spec(label="y", numeric=["x"]), out=model, settings=QUICK)
    fraudray.score(data, model=model, out=tmp_path / "scores")
    told = fraudray.explain(17, scores=tmp_path / "scores")
    assert (told.verified, told.features, told.related) == (True, {"input.x": np.float32(values[17])}, {})
    found = fraudray.features(data, model=model, out=tmp_path / "table").to_pandas().sort_values("source_row")
    assert list(found["input.x"]) == list(values.astype(np.float32))


@pytest.mark.parametrize("name", ["format-1", "format-2/label-features", "format-2/cascade"])
def test_scores_of_the_release_are_explained(ray, name):
    folder, data = FIXTURES / name, FIXTURES / name.partition("/")[0] / "rows.parquet"
    row = pd.read_parquet(folder / "scores").sort_values("score").iloc[-1]
    model = {} if name == "format-1" else {"model": folder / "model"}  # that one's command says where it is
    told = fraudray.explain(row.trans_num, scores=folder / "scores", data=data, **model)
    assert (told.score, told.source, told.verified) == (row.score, "recomputed", True)
    if model:
        told = fraudray.explain(row.trans_num, scores=folder / "scores")
        assert (told.source, told.reasons) == ("reasons", list(row.reasons))


@pytest.mark.parametrize(
    ("recorded", "scores", "expected"),
    [
        ("/lake/a.csv", "s3://b/scores", "/lake/a.csv"),
        ("s3://lake/a.csv", "s3://b/scores", "s3://lake/a.csv"),
        ("s3://lake/a.csv", "s3://key:se/cret@b/scores/?region=x", "s3://key:se/cret@lake/a.csv?region=x"),
        ("s3://lake/a.csv", "s3://b/s?endpoint_override=b/s", "s3://lake/a.csv?endpoint_override=b/s"),
        ("s3://lake/a.csv", "/scores", None),
    ],
)
def test_a_recorded_uri_is_followed_only_in_the_store_of_the_scores(recorded, scores, expected):
    assert reachable(recorded, scores) == expected
