"""`--cases`: the cards most worth reviewing, against pandas."""

import shutil

import numpy as np
import pandas as pd
import pytest
import yaml

import fraudray
from fraudray.history import read_plan
from fraudray.scoring import summary
from tests.support.helpers import FIXTURES, QUICK

SINCE, CASES = "2025-02-03", 60
KEYS = ["card_token", "device_id", "ip", "customer_id", "merchant_id"]


def read_cases(folder):
    return pd.read_csv(folder / "_cases.csv", dtype={"ids": str}, float_precision="round_trip")


def assert_top_cards(folder, lake, count):
    rates = yaml.safe_load((lake / "spec.yaml").read_text())["rates"]
    rows = pd.read_parquet(folder).merge(pd.read_parquet(lake / "payments")).sort_values("auth_time")
    rows["amount"] *= rows["currency"].map(rates)
    can_be_lost = (rows["status"] == "approved") & (rows["type"] == "purchase")
    rows["loss"] = rows["score"] * rows["amount"].clip(0) * can_be_lost
    cards = rows.groupby(rows["card_token"].fillna(rows["txn_id"]))
    top = cards.agg({"loss": "sum", "amount": "sum", "alert": "sum", "score": "max", "txn_id": set})
    top, cases = top.nlargest(count, "loss"), read_cases(folder)
    assert list(cases["rank"]) == list(range(1, count + 1))
    assert list(cases["transactions"]) == list(top["txn_id"].map(len))
    for listed, ids in zip(cases["ids"].str.split("; "), top["txn_id"], strict=True):
        assert set(listed) <= ids and len(listed) == min(len(ids), 500)
    np.testing.assert_allclose(cases[["expected_loss", "amount"]], top[["loss", "amount"]], rtol=1e-6, atol=0.006)
    assert (list(cases["alerts"]), list(cases["highest_score"])) == (list(top["alert"]), list(top["score"]))
    assert cases["reasons"].str.count("; ").eq(2).all()
    listed = set(cases["ids"].str.split("; ").explode())
    review = pd.read_csv(folder / "_review.csv")
    assert review.groupby("case_id", sort=False)["txn_id"].agg("; ".join).to_dict() == dict(
        zip(cases["case_id"], cases["ids"], strict=True)
    )
    assert review["outcome"].isna().all() and cases["case_id"].is_unique
    assert sorted(pd.read_parquet(folder / "_features")["txn_id"]) == sorted(listed | {*rows["txn_id"][rows["alert"]]})


@pytest.fixture(scope="module")
def lake(payments, tmp_path_factory):
    """One card has half of the last week's rows, and some rows have no card. Ids look like formulas and markup."""
    folder = shutil.copytree(payments, tmp_path_factory.mktemp("cases") / "lake")
    for file in sorted(folder.glob("payments/*/*.parquet"))[-7:]:
        rows = pd.read_parquet(file)
        busy = rows[::2].assign(txn_id=rows["txn_id"] + "b", card_token="tok_busy")
        rows = pd.concat([rows.assign(card_token=rows["card_token"].mask(rows.index % 97 == 0)), busy])
        rows.assign(txn_id="<i>" + rows["txn_id"]).to_parquet(file, index=False)
    return folder


@pytest.fixture(scope="module")
def score(lake, payments_model):
    options = {"since": SINCE, "model": payments_model, "cases": CASES, "reasons": False}
    return lambda out: fraudray.score(lake / "payments", out=out, accept_drift=KEYS, **options)


@pytest.fixture(scope="module")
def week(score, tmp_path_factory):
    score(out := tmp_path_factory.mktemp("cases") / "week")
    return out


def test_cases_are_the_cards_with_the_greatest_expected_loss(week, lake):
    assert_top_cards(week, lake, CASES)
    assert 0 in set(read_cases(week)["alerts"])


def test_groups_share_an_entity_and_no_key_is_shown(week, lake):
    cases, rows = read_cases(week), pd.read_parquet(lake / "payments").drop_duplicates("txn_id")
    spec = {"lookback": "30d"} | yaml.safe_load((lake / "spec.yaml").read_text())
    listed = cases.assign(txn_id=cases["ids"].str.split("; ")).explode("txn_id").merge(rows, on="txn_id")
    assert cases["group"].nunique() > 1 and cases["group"].value_counts().max() < CASES * 0.6
    for _, its in listed.groupby("group"):
        sharing = [its.dropna(subset=key).groupby(key)["rank"].transform("nunique") > 1 for key in KEYS[1:]]
        assert set(its["rank"][pd.concat(sharing, axis=1).any(axis=1)]) == set(its["rank"])
    page = (week / "_report.html").read_text()
    assert page.index("Cases to review") < page.index("<svg") and "&lt;i&gt;" in page and "<i>" not in page
    assert page.count('<details class="case"') >= 25 and page.count('class="ties"') == page.count("<h3>Group ") > 0
    top = listed[listed["rank"] == 1]
    first, card = top["auth_time"].min(), rows[rows["card_token"] == top["card_token"].iloc[0]]
    is_past = card["auth_time"].between(first - pd.Timedelta(spec["lookback"]), first, inclusive="left")
    opened = page.partition(" open>")[2].partition("</details>")[0]
    assert (f"<li>{is_past.sum():,} transaction" if is_past.any() else "<li>No transaction") in opened
    assert cases["case_id"][0] in opened and opened.count("<td>&lt;i&gt;") == min(len(top), 30)
    shown = page + (week / "_review.csv").read_text() + (week / "_cases.csv").read_text()
    assert not any(key in shown for column in KEYS for key in listed[column].dropna().unique())


def test_time_slices_and_a_resumed_run_give_the_same_file(week, score, out, monkeypatch):
    monkeypatch.setattr(read_plan, "ROWS_A_PARTITION", 12_000)
    monkeypatch.setattr(read_plan, "FEWEST_ROWS_A_TASK", 500)
    with monkeypatch.context() as interrupted, pytest.raises(ZeroDivisionError):
        interrupted.setattr(summary, "_drift", lambda *_: 1 / 0)
        score(out)
    [division] = out.parent.glob(".out.staging/*/done/division.json")
    for record in sorted(division.parent.glob("part-*.json"))[::2]:
        record.unlink()
    manifest = score(out).manifest
    assert 0 < manifest["partitions_resumed"] < manifest["partitions"]
    assert (out / "_cases.csv").read_text() == (week / "_cases.csv").read_text()


def test_each_day_of_a_backfill_has_its_own(payments, payments_model, out):
    days = {"since": "2025-02-05", "until": "2025-02-07"}
    fraudray.backfill(payments / "payments", model=payments_model, out=out, cases=9, **days)
    for day in ("2025-02-05", "2025-02-06"):
        assert_top_cards(out / f"date={day}", payments, 9)


def test_a_filled_review_file_makes_its_frauds_known_the_next_day(ray, tmp_path):
    fixture = FIXTURES / "format-3"
    options = {"model": fixture / "label-features/model", "labels_until": "2025-04-15", "cases": 500}

    def score(day, name, *reviews):
        labels = [fixture / "chargebacks.parquet", *reviews]
        fraudray.score(fixture / "rows.parquet", date=day, labels=labels, out=tmp_path / name, **options)
        return pd.read_parquet(tmp_path / name / "_features").set_index("txn_id").sort_index()

    first = score("2025-02-26", "first")
    (reviews := tmp_path / "reviews").mkdir()
    review = pd.read_csv(tmp_path / "first/_review.csv")
    review.assign(outcome="Fraud").to_csv(reviews / "_review.csv", sep=";", index=False)
    pd.testing.assert_frame_equal(score("2025-02-26", "again", reviews), first)
    assert pd.read_csv(tmp_path / "again/_review.csv").equals(review)

    rows = pd.read_parquet(fixture / "rows.parquet").drop_duplicates("txn_id").set_index("txn_id")
    confirmed = rows.loc[review["txn_id"]].query("status == 'approved' and type == 'purchase'")
    before, after = (score("2025-02-27", *given)["known.card.frauds_all"] for given in (["a"], ["b", reviews]))
    expected = rows["card_token"][after.index].map(confirmed["card_token"].value_counts()).fillna(0)
    assert list(after - before) == list(expected) and expected.sum() > 0


def test_without_a_card_an_amount_or_a_row(ray, payments, tmp_path, out):
    rows = pd.read_parquet(payments / "payments")[:9000]
    rows.assign(txn_id="=" + rows["txn_id"], y=rows["status"] == "declined").to_parquet(data := tmp_path / "a.parquet")
    spec = fraudray.Spec(id="txn_id", time="auth_time", label="y", entities={"device": "device_id"}, lookback="1d")
    fraudray.train(data, spec=spec, out=tmp_path / "model", settings=QUICK, drop_entities=False)
    options = {"model": tmp_path / "model", "cases": 5, "cold_start": True}
    fraudray.score(data, out=out, **options)
    cases, top = read_cases(out), pd.read_parquet(out).sort_values(["score", "source_row"], ascending=[False, True])[:5]
    assert list(cases["ids"]) == list("'" + top["txn_id"])
    np.testing.assert_allclose(cases["expected_frauds"], top["score"], atol=1e-6)
    assert fraudray.score(data, since="2026-01-01", out=tmp_path / "empty", **options).manifest["cases"] == 0
    assert list(read_cases(tmp_path / "empty")) == list(cases) and "amount" not in cases
