"""`--shadow`: a challenger scores as it would alone, and its failures cost nothing."""

import json
import os
import shutil
import time
from collections import Counter

import numpy as np
import pandas as pd
import pytest

import fraudray
from fraudray.data.keys import keys_of
from fraudray.data.storage.location import Location
from fraudray.features.feature_set import FeatureSet
from fraudray.history import read_plan
from fraudray.models.bundle import Bundle, load_bundle
from fraudray.scoring import setup
from fraudray.scoring.shadowing.challenger import Shadow
from fraudray.scoring.shadowing.shared_features import features_to_build, narrowed_to, shadow_scores
from tests.support.features import matrix_of
from tests.support.helpers import NIGHT, QUICK, TRAIN_UNTIL, assert_same_scores, manifest_of, scores_by_id


@pytest.fixture
def score_night(model, dumps, out, reference, night):
    """The night's shadow scores and the shadow's error, once the served scores are seen to be untouched."""

    def score(shadow):
        history = dumps.glob("*.parquet")
        result = fraudray.score(dumps / f"{NIGHT}.parquet", history=history, model=model, shadow=shadow, out=out)
        assert_same_scores(out, reference, len(night))
        scores, error = pd.read_parquet(out).set_index("trans_num")["shadow_score"], result.manifest["shadow"]["error"]
        assert scores.dtype == np.float64 and any(str(error) in text for text in result.warnings) == bool(error)
        return scores.sort_index(), error

    return score


def test_each_model_gets_its_own_matrix_from_the_shared_one():
    spec = fraudray.Spec(time="t", card="c", amount="a", category="k", entities={"device": "d", "ip": "i"})
    served = FeatureSet.fit(spec, {"category": Counter(a=9, b=8, c=7)}, steps=2).without(["ip"])
    own = FeatureSet.fit(spec, {"category": Counter(d=9, c=8, a=7)}).without(["device"])
    random, rows, seen = np.random.default_rng(0), np.arange(300), []
    columns = {"time": rows * 10**9, "card": rows.astype(np.uint64) // 30, "amount": random.random(300, np.float32)}
    for role in ("category", "entity.device", "entity.ip"):
        columns[role] = keys_of(list(random.choice([*"abcde", None], 300)))

    class Challenger:
        id, manifest = "seeing", type("Manifest", (), {"features": own})

        def scores(self, matrix):
            seen.append(matrix)
            return np.zeros(len(matrix))

    built = features_to_build(served, shadow := Shadow(Challenger()))
    matrix = matrix_of(built, columns)
    assert shadow_scores(shadow, built, matrix, rows)[1] is None
    np.testing.assert_array_equal(seen[0], matrix_of(own, columns))
    np.testing.assert_array_equal(narrowed_to(served, matrix), matrix_of(served, columns))


def test_a_challenger_with_the_same_spec_shares_the_reading(payments, payments_model, tmp_path):
    data, other, stages = payments / "payments", tmp_path / "other", set()
    options = {"spec": payments / "spec.yaml", "labels": payments / "chargebacks", "labels_until": "2025-03-04"}
    fraudray.train(data, out=other, until="2025-01-25", settings=QUICK, **options)
    assert manifest_of(other)["features"]["vocabularies"] != manifest_of(payments_model)["features"]["vocabularies"]

    def score(name, model, shadow):
        options = {"since": "2025-02-08", "progress": lambda stage, *_: stages.add(stage)}
        result = fraudray.score(data, model=model, shadow=shadow, out=tmp_path / name, **options)
        assert result.manifest["shadow"].items() >= {"model_id": manifest_of(shadow)["id"], "error": None}.items()
        return pd.read_parquet(result.out).set_index("txn_id").sort_index()

    first, second = score("first", payments_model, other), score("second", other, payments_model)
    assert first["shadow_score"].equals(second["score"]) and first["score"].equals(second["shadow_score"])
    assert not any("Shadow" in stage for stage in stages)


def test_a_challenger_with_another_spec_runs_by_itself(score_night, model, dumps, tmp_path):
    keys = {"time": "trans_date_trans_time", "card": "merchant", "amount": "amt", "label": "is_fraud"}
    spec = fraudray.Spec(id="trans_num", lookback="40d", **keys)
    fraudray.train(dumps, spec=spec, until=TRAIN_UNTIL, settings=QUICK, out=(other := tmp_path / "other"))
    fraudray.score(dumps, date=NIGHT, model=other, out=tmp_path / "alone")
    alone, (scores, error) = scores_by_id(tmp_path / "alone"), score_night(other)
    assert error is None and scores.equals(alone)
    fraudray.backfill(dumps, since="2025-03-04", until="2025-03-06", model=model, shadow=other, out=tmp_path / "days")
    days = pd.read_parquet(tmp_path / "days").set_index("trans_num")["shadow_score"]
    assert days.notna().all() and days[alone.index].equals(alone)


def test_a_challenger_that_lacks_a_column(score_night, payments_model):
    scores, error = score_night(payments_model)
    assert "auth_time" in error and scores.isna().all()


def test_a_missing_or_damaged_challenger(score_night, model, tmp_path, out):
    scores, error = score_night(tmp_path / "none")
    assert "no manifest.json" in error and scores.isna().all()
    assert "fraudray_shadow_failed" in (out / "_metrics.prom").read_text()
    (shutil.copytree(model, tmp_path / "damaged") / "manifest.json").write_text(json.dumps([]))
    assert "damaged" in Shadow.load(type("Options", (), {"shadow": tmp_path / "damaged"})).error


@pytest.mark.parametrize(
    ("failure", "message"),
    [("raises", "ZeroDivisionError"), ("nan", "not a number"), pytest.param("dies", "dying", marks=pytest.mark.slow)],
)
def test_a_challenger_that_fails_in_the_workers(failure, message, score_night, model, monkeypatch):
    class Failing(Bundle):
        def scores(self, features):
            if failure == "dies":
                os._exit(1)
            return 1 / 0 if failure == "raises" else np.where(np.arange(len(features)) % 2, np.nan, 0.5)

    bundle = load_bundle(Location.parse(model))
    monkeypatch.setattr(Shadow, "load", lambda _: Shadow(Failing(failure, bundle.manifest, bundle.files)))
    monkeypatch.setattr(read_plan, "ROWS_A_PARTITION", 15_000)
    scores, error = score_night(model)
    assert message in error and scores.notna().mean() == pytest.approx(0.5 * (failure == "nan"), abs=0.01)


@pytest.mark.parametrize("shares", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_challenger_that_hangs_is_given_up(shares, score_night, model, monkeypatch, tmp_path):
    driver = os.getpid()

    class Hanging(Bundle):
        def reading_with(self, *_):
            return self

        @property
        def predictor(self):
            while os.getpid() != driver and not (tmp_path / "ended").exists():
                time.sleep(0.01)
            return super().predictor

    bundle = load_bundle(Location.parse(model))
    hanging, open_model = Hanging("hangs", bundle.manifest, bundle.files), setup.open_model
    monkeypatch.setattr(Shadow, "load", lambda its: its.shadow and Shadow(hanging, reference="hangs", time_limit=0.5))
    monkeypatch.setattr(Shadow, "can_share_features", lambda *_: shares)
    monkeypatch.setattr(setup, "open_model", lambda it, **k: (hanging, None) if it == "hangs" else open_model(it, **k))
    monkeypatch.setattr(read_plan, "ROWS_A_PARTITION", 15_000)
    try:
        scores, error = score_night(model)
    finally:
        (tmp_path / "ended").touch()
    assert "more than 0.5 seconds" in error and scores.isna().all()


@pytest.mark.slow
def test_a_network_in_the_shadow_of_trees(score_night, deep_model, dumps, tmp_path):
    scores, error = score_night(deep_model)
    fraudray.score(dumps, date=NIGHT, model=deep_model, out=tmp_path / "alone", cases=3)
    assert error is None and len(pd.read_csv(tmp_path / "alone/_cases.csv").dropna()) == 3
    np.testing.assert_allclose(scores, scores_by_id(tmp_path / "alone"), rtol=0, atol=1e-5)
