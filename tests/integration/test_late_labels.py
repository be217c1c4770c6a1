"""Chargebacks in their own file, through `train`, `score` and `evaluate` on the shared Ray."""

import numpy as np
import pandas as pd
import pytest

import fraudray
from fraudray import FraudrayError
from fraudray.config.specs import load_spec
from fraudray.history import read_plan, shuffle
from tests.support.helpers import NIGHT, QUICK, TRAIN_UNTIL, assert_same_scores, scores_by_id

TIME, END = "trans_date_trans_time", "2025-03-12"
SPEC = load_spec("sparkov").model_copy(update={"label_delay": "3d"})


@pytest.fixture(scope="module")
def rows(all_rows):
    """A few merchants are compromised, which only their past labels show."""
    compromised = all_rows["merchant"].drop_duplicates()[5:400:60]
    return all_rows.assign(is_fraud=all_rows["merchant"].isin(compromised).astype(int))


@pytest.fixture(scope="module")
def folder(ray, rows, tmp_path_factory):
    folder = tmp_path_factory.mktemp("late")
    rows.drop(columns="is_fraud").to_parquet(folder / "unlabelled.parquet")
    pd.DataFrame({"trans_num": [*rows["trans_num"][rows["is_fraud"] == 1], "unheard of"]}).to_csv(
        folder / "frauds.csv", index=False
    )
    return folder


@pytest.fixture(scope="module")
def listed(folder):
    return {"labels": folder / "frauds.csv", "labels_until": END}


@pytest.fixture(scope="module")
def trained(folder, listed):
    options = listed | {"labels_until": "2025-02-28", "spec": SPEC, "settings": QUICK}
    return fraudray.train(folder / "unlabelled.parquet", out=folder / "model", **options)


@pytest.fixture(scope="module")
def scored(folder, listed, trained):
    return fraudray.score(
        folder / "unlabelled.parquet", model=trained.out, since=TRAIN_UNTIL, out=folder / "scores", **listed
    )


def test_young_rows_are_neither_learnt_from_nor_judged(rows, trained, scored, listed, out):
    assert trained.rows == (rows[TIME] < TRAIN_UNTIL).sum()
    assert any(warning.startswith("1 of") and "match no transaction" in warning for warning in trained.warnings)
    assert scored.manifest["label_counts"]["unmatched"] == 1
    metrics = fraudray.evaluate(scored.out, out=out, **listed).metrics
    assert metrics["left_out"]["immature"] == (rows[TIME] >= "2025-03-09").sum()
    assert metrics["frauds"] == rows["is_fraud"][rows[TIME].between(TRAIN_UNTIL, "2025-03-09")].sum()
    assert metrics["average_precision"] > 0.9
    assert metrics["card_precision_at_k"] > 0
    reasons = pd.read_parquet(scored.out)["reasons"].dropna()
    assert np.mean([its[0]["feature"].startswith(("known.merchant", "alike.merchant")) for its in reasons]) > 0.9


def test_a_night_needs_only_the_labels_known_by_then(rows, trained, scored, tmp_path, out, monkeypatch):
    """From the dumps' own column this time, in many partitions, with some history delivered twice."""
    monkeypatch.setattr(read_plan, "ROWS_A_PARTITION", 5000)
    monkeypatch.setattr(shuffle, "_WIDEST_ON_DISK", 4)
    past, night = rows[rows[TIME] < NIGHT], rows[rows[TIME].str.startswith(NIGHT)]
    past = past.assign(is_fraud=past["is_fraud"].where(past[TIME] < "2025-03-02", 1 - past["is_fraud"]))
    pd.concat([past[::3].assign(is_fraud=None), past]).astype({"is_fraud": float}).to_parquet(tmp_path / "past.parquet")
    night.assign(is_fraud="pending").to_csv(tmp_path / "night.csv")
    fraudray.score(tmp_path / "night.csv", history=tmp_path / "past.parquet", model=trained.out, out=out)
    assert_same_scores(out, scores_by_id(scored.out), len(night))


def test_the_wait_for_chargebacks_is_learnt_from_their_times(full_run, all_rows, tmp_path, out):
    """The spec has no delay here. A blank label is pending, and a fraud cannot be known before it happens."""
    frauds, pending = all_rows[all_rows["is_fraud"] == 1], all_rows[all_rows["is_fraud"] == 0][-4000:-3990]
    listed = frauds.assign(reported=pd.to_datetime(frauds[TIME]) + pd.Timedelta("4d"))[lambda r: r["reported"] < END]
    listed = pd.concat([listed, pending.assign(is_fraud=None)])[["trans_num", "is_fraud", "reported"]]
    options = {"labels": tmp_path / "a.csv", "labels_until": END, "label_time": "reported", "out": out}
    listed.to_csv(tmp_path / "a.csv")
    metrics = fraudray.evaluate(full_run, **options).metrics
    assert metrics["frauds"] == frauds[TIME].between(TRAIN_UNTIL, "2025-03-08").sum()
    assert metrics["left_out"]["without_label"] == len(pending)
    listed.assign(reported="2024-01-01").to_csv(tmp_path / "a.csv")
    with pytest.raises(FraudrayError, match="known before their transactions"):
        fraudray.evaluate(full_run, **options, overwrite=True)


def test_without_its_labels_a_model_refuses(folder, listed, trained, tmp_path, out):
    options = {"data": folder / "unlabelled.parquet", "date": NIGHT, "model": trained.out, "out": out}
    (tmp_path / "other.csv").write_text("trans_num\n" + "\n".join(map(str, range(30))))
    (tmp_path / "empty.csv").write_text("trans_num\n")
    for labels, message in (
        (listed | {"labels": tmp_path / "empty.csv"}, "hold 0 frauds"),
        ({"allow_gaps": True}, "needs the labels.*--labels"),
        (listed | {"labels_until": "2025-03-01"}, r"4 day\(s\) from 2025-02-26 to 2025-03-01.*newer"),
        (listed | {"labels": tmp_path / "other.csv"}, "none of the --labels matches"),
    ):
        with pytest.raises(FraudrayError, match=message):
            fraudray.score(**options, **labels)
    assert not out.exists()
