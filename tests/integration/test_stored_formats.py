"""Folders that released versions wrote. Never regenerate these fixtures: they stand for what users have stored."""

import json

import numpy as np
import pandas as pd
import pytest

import fraudray
from fraudray.config.specs import load_spec
from fraudray.data.storage.location import Location
from fraudray.features.wording import Wording
from fraudray.history import read_plan
from fraudray.models.bundle import load_bundle
from tests.support.helpers import FIXTURES

FORMAT_2, FORMAT_3 = FIXTURES / "format-2", FIXTURES / "format-3"
# Only trees score bit for bit on every CPU. The vote has a logistic member, whose asinh is NumPy's vector one.
TOLERANCES = {"trees": 0, "label-features": 0, "vote": 1e-5, "network": 1e-5, "cascade": 1e-5}
FORMAT_3_TOLERANCES = {"hindsight": 0, "label-features": 0, "imported": 0, "network": 1e-5}
CHARGEBACKS = {"labels": FORMAT_3 / "chargebacks.parquet", "labels_until": "2025-04-15"}


def in_row_order(folder):
    return pd.read_parquet(folder).sort_values("source_row", ignore_index=True)


def test_a_model_of_format_1_scores_as_it_did(ray, out):
    fixture = FIXTURES / "format-1"
    fraudray.score(fixture / "rows.parquet", model=fixture / "model", out=out, cold_start=True)
    found, stored = in_row_order(out), in_row_order(fixture / "scores")
    np.testing.assert_allclose(found["score"], stored["score"], rtol=1e-12)
    assert list(found["alert"]) == list(stored["alert"])
    judged = fraudray.evaluate(fixture / "scores", labels=fixture / "rows.parquet", out=out.with_name("judged"))
    assert judged.metrics["rows"] == len(stored)


@pytest.mark.parametrize("name", TOLERANCES)
@pytest.mark.any_ray
def test_a_model_of_format_2_scores_as_it_did(name, ray, out, capfd, monkeypatch):
    monkeypatch.setattr(read_plan, "FEWEST_ROWS_A_TASK", 100)  # so that there are several partitions
    options = {"since": "2025-03-25", "allow_gaps": True, "keep": ["category"]}
    manifest = fraudray.score(FORMAT_2 / "rows.parquet", model=FORMAT_2 / name / "model", out=out, **options).manifest
    assert capfd.readouterr() == ("", "")
    found, stored = in_row_order(out), in_row_order(FORMAT_2 / name / "scores")
    np.testing.assert_allclose(found["score"], stored["score"], rtol=0, atol=TOLERANCES[name])
    same = stored.columns.drop(["source_file", "score", "reasons"])
    pd.testing.assert_frame_equal(found[same], stored[same])
    # Reasons that say the same thing have been merged since, but each feature keeps its value.
    assert found["reasons"].notna().equals(stored["reasons"].notna())
    features = load_bundle(Location.parse(FORMAT_2 / name / "model")).manifest.features
    rows, wording = pd.read_parquet(out / "_features").set_index("source_row"), Wording(features)
    for row, reason in stored.set_index("source_row")["reasons"].dropna().explode().items():
        column, value = features.names.index(reason["feature"]), float(rows.at[row, reason["feature"]])
        assert reason["value"] == wording.value(column, value)

    stored_manifest = json.loads((FORMAT_2 / name / "scores/_manifest.json").read_text())
    assert stored_manifest.keys() <= manifest.keys()
    # A backfill compares these two, so a day that an earlier release scored is not stale.
    assert (manifest["model_id"], manifest["options"]) == (stored_manifest["model_id"], stored_manifest["options"])


@pytest.mark.parametrize("name", TOLERANCES)
def test_stored_scores_can_be_judged(name, out):
    judged = fraudray.evaluate(FORMAT_2 / name / "scores", labels=FORMAT_2 / "rows.parquet", out=out)
    assert judged.metrics["rows"] == 412


def test_a_stored_spec_loads():
    spec = load_spec(FORMAT_2 / "spec.yaml")
    assert (spec.card, spec.label_delay, spec.lookback) == ("cc_num", "3d", "14d")


@pytest.mark.parametrize("name", FORMAT_3_TOLERANCES)
def test_a_model_of_format_3_scores_as_it_did(name, ray, out):
    fixture = FORMAT_3 / name
    stored_manifest = json.loads((fixture / "scores/_manifest.json").read_text())
    options = {"since": "2025-02-26", "keep": ["channel"], "cases": stored_manifest["options"].get("cases")}
    options |= CHARGEBACKS if name == "label-features" else {}
    manifest = fraudray.score(FORMAT_3 / "rows.parquet", model=fixture / "model", out=out, **options).manifest
    scores, stored = in_row_order(out), in_row_order(fixture / "scores")
    np.testing.assert_allclose(scores["score"], stored["score"], rtol=0, atol=FORMAT_3_TOLERANCES[name])
    same = stored.columns.drop(["source_file", "score", "reasons"])
    pd.testing.assert_frame_equal(scores[same], stored[same])
    features, stored_features = (in_row_order(folder / "_features") for folder in (out, fixture / "scores"))
    same = stored_features.columns.drop("source_file")
    pd.testing.assert_frame_equal(features[same], stored_features[same], check_exact=True)
    assert (manifest["model_id"], manifest["options"]) == (stored_manifest["model_id"], stored_manifest["options"])


@pytest.mark.parametrize("name", FORMAT_3_TOLERANCES)
def test_stored_scores_of_format_3_can_be_judged(name, out):
    stored = in_row_order(FORMAT_3 / name / "scores")
    judged = fraudray.evaluate(FORMAT_3 / name / "scores", data=FORMAT_3 / "rows.parquet", out=out, **CHARGEBACKS)
    assert 0.8 * len(stored) < judged.metrics["rows"] <= len(stored)


def test_a_stored_score_of_format_3_can_be_explained(ray):
    fixture = FORMAT_3 / "label-features"
    alert = in_row_order(fixture / "scores").query("alert").iloc[0]
    data = [FORMAT_3 / "rows.parquet", FORMAT_3 / "chargebacks.parquet"]
    explained = fraudray.explain(alert["txn_id"], scores=fixture / "scores", model=fixture / "model", data=data)
    assert explained.to_dict()["score"] == alert["score"]
    assert explained.warnings == []
