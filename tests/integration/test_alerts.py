"""What the fraud team gets from a scoring run: reasons, the queue, drift and the reports."""

import csv
import json
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import fraudray
from fraudray import FraudrayError
from fraudray.data.storage.location import Location
from fraudray.models.bundle import load_bundle
from fraudray.reporting import queue as queues
from fraudray.reporting.measures.team import card_precision, money
from fraudray.reporting.queue import queue_csv
from tests.support.helpers import NIGHT, TRAIN_UNTIL, assert_same_scores

TIME = "trans_date_trans_time"


@pytest.fixture
def score_night(model, dumps, tmp_path, out):
    def score(rows, **options):
        if rows is not None:
            rows.to_parquet(tmp_path / "night.parquet")
        history = [file for file in sorted(dumps.glob("*.parquet")) if file.stem < NIGHT]
        return fraudray.score(
            tmp_path / "night.parquet", history=history, model=model, out=out, overwrite=True, **options
        )

    return score


def test_alerts_alone_have_three_reasons_and_the_queue_ranks_them(full_run, all_rows):
    scores = pd.read_parquet(full_run).merge(all_rows[["trans_num", TIME, "amt"]])
    assert scores["reasons"].notna().equals(scores["alert"])
    alerts = scores[scores["alert"]].sort_values("score", ascending=False).set_index("trans_num")
    for alert in alerts.itertuples():
        sizes = [reason["contribution"] for reason in alert.reasons]
        assert len(sizes) == 3 and sizes == sorted(sizes, reverse=True) and sizes[0] > 0
        assert all(float(reason["value"]) == alert.amt for reason in alert.reasons if reason["feature"] == "amount")
    queue = pd.read_csv(full_run / "_alerts.csv", float_precision="round_trip")
    assert list(queue["score"]) == list(alerts["score"])
    alerts = alerts.loc[queue["trans_num"]]
    assert (list(queue["time"]), list(queue["amount"])) == (list(alerts[TIME]), list(alerts["amt"]))
    assert list(queue["reason_3"]) == [reasons[2]["text"] for reasons in alerts["reasons"]]
    assert queue["reason_1"].str.contains(r"amount is [\d,.]+, [\d.]+x this card's 30-day mean").any()


def test_the_stored_features_of_every_alert_give_its_score(full_run, model):
    bundle, scores = load_bundle(Location.parse(model)), pd.read_parquet(full_run)
    stored, names = pd.read_parquet(full_run / "_features"), list(bundle.manifest.features.names)
    assert list(stored) == ["trans_num", "source_file", "source_row", *names]
    assert set(stored[names].dtypes) == {np.dtype("float32")}
    alerts = stored.merge(scores[scores["alert"]], validate="1:1")
    assert len(stored) == len(alerts) == scores["alert"].sum() > 0
    np.testing.assert_array_equal(bundle.scores(alerts[names].to_numpy()), alerts["score"])


def test_the_queue_keeps_text_as_text():
    cells = ["=1+1", " @SUM(A1)", "-2", "a;=b", "\t+x", "4000000000000000001", "007", "12e3", 'plain, "quoted" é']
    queue = pa.table({"=name": cells, "amount": [-2.5] * 9, "card": [4000000000000000001] * 9, "odd": [[1]] * 9})
    header, *rows = csv.reader(queue_csv(queue).decode("utf-8-sig").splitlines())
    assert header[0] == "'=name"
    assert [row[0].replace("'", "") for row in rows] == cells
    assert ["'" in row[0] for row in rows] == [True] * 8 + [False]
    assert rows[0][1:] == ["-2.5", "'4000000000000000001", "[1]"]


def test_an_ordinary_night_has_no_drift_and_users_text_is_escaped(score_night, night, tmp_path, out):
    night = night.assign(trans_num="<script>" + night["trans_num"], amount="<b>=1")
    result = score_night(night, threshold=0.01, keep=["amount"])
    assert (result.warnings, result.manifest["drift"]["changes"]) == ([], [])
    assert {"amount", "amount_"} < set(pd.read_csv(out / "_alerts.csv"))
    samples = [line for line in (out / "_metrics.prom").read_text().splitlines() if not line.startswith("#")]
    assert all(re.fullmatch(r'fraudray_\w+\{(\w+="[^"]*",?)+\} [\d.e-]+', line) for line in samples)
    assert f'outcome="scored"}} {len(night)}' in samples[0]
    assert all(f'out="{out}"' in line for line in samples)  # so that two folders' files share no series
    night.assign(is_fraud=night.index % 9 == 0).to_csv(tmp_path / "labels.csv")
    fraudray.evaluate(out, labels=tmp_path / "labels.csv", by=["amount"], out=tmp_path / "judged")
    pages = (out / "_report.html").read_text(), (tmp_path / "judged/report.html").read_text()
    assert "&lt;script&gt;" in pages[0] and "&lt;b&gt;=1" in pages[1]
    assert not any(re.search("<script|<b>=1|https?:", page) for page in pages)


@pytest.mark.parametrize(
    ("change", "column", "accepted_as", "message"),
    [
        (lambda rows: rows.assign(amt=rows["amt"] * 100), "amt", "Amount", "about 100 times larger"),
        (lambda rows: rows.assign(dob=None), "dob", "dob", "is empty in every row"),
    ],
)
def test_broken_input_is_held_back_until_accepted(change, column, accepted_as, message, score_night, night, out):
    with pytest.raises(FraudrayError, match=f"'{column}'.*{message}.*night.parquet.*--accept-drift {column}"):
        score_night(change(night))
    assert not out.exists()
    manifest = score_night(None, accept_drift=[accepted_as]).manifest
    assert manifest["drift"]["accepted"] == [column]
    [accepted] = manifest["accepted"]
    assert accepted["column"] == column and f"{accepted['finding']} Accepted." in manifest["warnings"]
    assert manifest["partitions_resumed"] == manifest["partitions"]
    assert len(pd.read_csv(out / "_alerts.csv")) == manifest["alerts"]


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        (lambda rows: rows.assign(amt=rows["amt"] * 3), "amount \\(PSI"),
        (lambda rows: rows.assign(category=rows["category"].where(rows.index % 3 == 0, "new")), "rare or unseen"),
        (lambda rows: rows.assign(amt=rows["amt"] * 100, city_pop=None)[:20], "typical day has 20 rows"),
    ],
)
def test_a_changed_world_only_warns(change, warning, score_night, night):
    assert re.search(warning, " ".join(score_night(change(night)).warnings))


def test_without_reasons(score_night, night, reference, out):
    score_night(night, reasons=False, cases=3)
    assert list(pd.read_csv(out / "_cases.csv")["reasons"].str.count("; ")) == [2, 2, 2]
    assert "reasons" not in pd.read_parquet(out)
    assert_same_scores(out, reference, len(night))


def test_the_teams_measures(full_run, dumps, all_rows, out):
    metrics = fraudray.evaluate(full_run, labels=dumps, by=["gender"], review_cost=10, out=out).metrics
    rows = all_rows[all_rows[TIME] >= TRAIN_UNTIL].merge(pd.read_parquet(full_run))
    frauds, honest, days = rows[rows["is_fraud"] == 1], rows[rows["is_fraud"] == 0], rows[TIME].str[:10]
    caught = frauds["amt"][frauds["alert"]].sum()
    assert metrics["money"]["share_caught"] == pytest.approx(caught / frauds["amt"].sum())
    assert metrics["money"]["net_saving"] == pytest.approx(caught - 10 * rows["alert"].sum())
    top = rows.sort_values("score").groupby(days).tail(10)
    assert metrics["by_budget"][0]["precision"] == pytest.approx(top["is_fraud"].mean(), abs=0.01)
    assert {day["group"]: day["rows"] for day in metrics["by_day"]} == dict(days.value_counts())
    rates = {group["group"]: group["false_alarm_rate"] for group in metrics["by_segment"]["gender"]}
    assert rates == pytest.approx(dict(honest.groupby("gender")["alert"].mean()))
    assert list(metrics["by_segment"]) == ["category", "gender", "amount band"]
    assert metrics["calibration"]["alerts"]["predicted"] == pytest.approx(rows["score"][rows["alert"]].mean())


def test_card_precision_skips_cards_caught_earlier_and_the_best_threshold_is_the_best():
    rows = pd.DataFrame(
        [
            (0, 1, 0.9, 0, 5),
            (0, 1, 0.2, 1, 100),
            (0, 2, 0.8, 0, 5),
            (0, 3, 0.1, 1, 1),
            (1, 1, 0.99, 1, 50),
            (1, 2, 0.7, 0, 5),
            (1, 3, 0.6, 0, 5),
            (1, 4, 0.5, 1, 9),
        ],
        columns=["day", "card", "score", "label", "amount"],
    ).assign(alert=False)
    assert card_precision(rows.astype({"card": np.uint64}), 2) == (1 / 2 + 0) / 2
    assert [money(rows, 10)[key] for key in ("best_threshold", "best_net_saving")] == [0.2, 159 - 70]


def test_a_challenger_against_a_champion(full_run, dumps, all_rows, tmp_path, out):
    """The weaker model trains for longer, so the rows between the two periods must not count."""
    spec = fraudray.Spec(id="trans_num", time=TIME, label="is_fraud", numeric=["city_pop"])
    fraudray.train(dumps, spec=spec, until="2025-02-27", settings={"trees": 5}, out=tmp_path / "model")
    weak = fraudray.score(sorted(dumps.glob("*.parquet"))[40:], model=tmp_path / "model", out=tmp_path / "weak").out
    won = fraudray.evaluate(full_run, champion=weak, require_better=True, labels=dumps, out=out).metrics["champion"]
    assert (won["rows"], won["is_better"]) == ((all_rows[TIME] >= "2025-02-27").sum(), True)
    for challenger, verdict in ((weak, "is worse than"), (full_run, "cannot be told apart")):
        with pytest.raises(FraudrayError, match=verdict):
            fraudray.evaluate(challenger, champion=full_run, require_better=True, labels=dumps, out=out, overwrite=True)
        assert not json.loads((out / "metrics.json").read_text())["champion"]["is_better"]


@pytest.mark.parametrize("rows", [0, 1, 40, 700])
@pytest.mark.parametrize("levels", [1, 5, 10_000])
def test_the_queue_in_bands_is_the_top_of_one_ranking(rows, levels, monkeypatch):
    monkeypatch.setattr(queues, "MOST_ALERTS", 200)
    monkeypatch.setattr(queues, "_ALERTS_A_BAND", 30)
    random = np.random.default_rng([rows, levels])
    scores = 1 - random.integers(0, levels, rows) / levels
    alerts = pa.record_batch(
        {"score": scores, "source_file": np.full(rows, "a"), "source_row": random.permutation(rows)}
    )
    bands = queues.ranked(lambda pick: (pick(alerts.slice(start, 100)) for start in range(0, rows + 1, 100)))
    found = pa.concat_tables(bands).to_pandas()
    expected = alerts.to_pandas().sort_values(["score", "source_row"], ascending=[False, True])[:200]
    assert list(found["source_row"]) == list(expected["source_row"])
    assert list(found["rank"]) == list(range(1, len(expected) + 1))
