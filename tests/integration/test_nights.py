"""`evaluate` on many nights of made-up scores, without Ray."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

import fraudray
from fraudray import FraudrayError, Spec
from fraudray.api.cli import main
from fraudray.evaluation import served
from fraudray.reporting.measures import metrics as measures
from tests.support.made_scores import write_scores

NIGHTS = [f"2025-05-{day:02}" for day in range(1, 7)]
PLAIN = {"id": "id", "time": "time", "card": "card", "amount": "amount", "label": "label"}
KEYS = PLAIN | {"entities": {"device": "device", "merchant": "shop", "home": ["street", "country"]}}
KEYS |= {"categorical": ["country"], "label_applies": "status = 'approved'", "label_maturity": "10d"}
KEYS |= {"label_status": "status", "reversed": ["reversed"]}


class Lake:
    """Six nights of transactions, and a feed in which every fifth fraud is reversed."""

    def __init__(self, root):
        random, size = np.random.default_rng(0), 200 * len(NIGHTS)
        rows = pd.DataFrame({"night": np.repeat(NIGHTS, 200), "number": np.arange(size) % 200})
        rows["id"], rows["score"] = "t" + rows.index.astype(str), random.random(size) ** 3
        rows["time"] = pd.to_datetime(rows["night"]) + pd.to_timedelta(rows["number"] * 7, "min")
        rows["status"] = np.where(rows.index % 10 == 3, "declined", "approved")
        rows["reported"] = (random.random(size) < rows["score"] / 2) & (rows["status"] == "approved")
        rows["label"] = rows["reported"] & (rows["reported"].cumsum() % 5 > 0)
        rows["card"], rows["amount"] = random.integers(1, 300, size), random.integers(1, 500, size)
        self.rows = rows.assign(device="d", shop="s", street="x", country=np.where(rows.index % 2, "DE", "FR"))
        self.root, self.scores, self.out = root, root / "scores", root / "out"
        (root / "dumps").mkdir()

    @property
    def approved(self):
        return self.rows[self.rows["status"] == "approved"]

    def serve(self, nights=NIGHTS, keys=KEYS, rows=None, to="scores", **model):
        spec = Spec(**keys)
        for night in nights:
            its = (self.rows[self.rows["night"] == night] if rows is None else rows).reset_index(drop=True)
            dump, names = self.root / f"dumps/{night}.parquet", [spec.id, "time", "score", "shadow_score"]
            its.drop(columns=["score", "shadow_score", "reported"], errors="ignore").to_parquet(dump)
            if spec.id == "night+number":
                its[spec.id] = its["night"] + "|" + its["number"].astype(str)
            write_scores(self.root / to / f"date={night}", dump, spec, its.filter(filter(None, names)), **model)

    def feed(self, ids=("id",)):
        frauds = self.rows[self.rows["reported"]]
        events = [(frauds, "opened", "2D"), (frauds[~frauds["label"]], "reversed", "4D")]
        feed = pd.concat(
            its[list(ids)].assign(status=status, reported_at=its["time"] + pd.Timedelta(delay))
            for its, status, delay in events
        )
        later = feed[:1].assign(**dict.fromkeys(ids, "later"), status="opened")
        days = pd.date_range("2025-05-09", "2025-05-20")
        pd.concat([feed, *(later.assign(reported_at=day) for day in days)]).to_csv(self.root / "feed.csv", index=False)
        return self.root / "feed.csv"

    def evaluate(self, scores=None, **options):
        if "labels" not in options:
            options = {"labels": self.feed(), "labels_until": "2025-05-20"} | options
        return fraudray.evaluate(scores or self.scores, out=self.out, overwrite=True, **options)

    def written(self):
        return json.loads((self.out / "metrics.json").read_text()), (self.out / "report.html").read_text()


@pytest.fixture
def lake(tmp_path, monkeypatch):
    monkeypatch.setattr(served, "_ROWS_A_STEP", 500)
    monkeypatch.setattr(measures, "_ROWS_A_STEP", 500)
    monkeypatch.setattr(measures, "RESAMPLES", 32)
    return Lake(tmp_path)


def assert_measures(found, rows, score="score", key="average_precision"):
    assert (found["rows"], found["frauds"]) == (len(rows), rows["label"].sum())
    assert found[key] == pytest.approx(average_precision_score(rows["label"], rows[score]))


def test_nights_are_judged_across_a_change_of_model(lake):
    lake.serve(NIGHTS[:3], PLAIN)  # a spec from before the team knew of declines and reversals
    lake.serve(NIGHTS[3:], model="second", trained_until="2025-05-04 12:00")
    result = lake.evaluate(by="country")
    metrics, learnt = result.metrics, lake.approved["time"].between("2025-05-04", "2025-05-04 11:59")
    rows = lake.approved[~learnt]
    assert_measures(metrics, rows)
    for night in metrics["by_night"]:
        assert_measures(night, rows[rows["night"] == night["night"]])
    for found, its in zip(metrics["by_model"], (NIGHTS[:3], NIGHTS[3:]), strict=True):
        assert_measures(found, rows[rows["night"].isin(its)])
    assert_measures(metrics["by_segment"]["country"][0], rows[rows["country"] == "DE"])
    left_out = {why: count for why, count in metrics["left_out"].items() if count}
    assert left_out == {"not_applicable": 120, "training_period": learnt.sum()}
    assert metrics["reversed_labels"] == (lake.rows["reported"] & ~lake.rows["label"]).sum()
    assert (metrics["model_id"], metrics["scores"], len(result.warnings)) == (None, str(lake.scores), 1)
    assert "Change of model" in lake.written()[1] and "120 scored row(s) outside label_applies" in lake.written()[1]


def test_a_parent_a_glob_and_a_list_name_the_same_nights(lake, capsys):
    lake.serve()
    (lake.scores / "latest").symlink_to(lake.scores / f"date={NIGHTS[-1]}")
    expected = lake.evaluate().metrics
    assert_measures(expected, lake.approved)
    for scores in (lake.scores / "date=*", lake.root / "**/date=2025-05-0[1-6]"):
        assert lake.evaluate(scores).metrics == expected
    arguments = ["evaluate", *sorted(lake.scores.iterdir()), "--labels", lake.feed(), lake.feed(), "--overwrite"]
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, [*arguments, "--labels-until", "2025-05-20", "--out", lake.out])))
    assert (stop.value.code, lake.written()[0]) == (0, expected)
    assert "Labels mature in 10 days" in capsys.readouterr().out
    with pytest.raises(FraudrayError, match="not a finished result"):
        lake.evaluate([lake.scores, lake.root / "mistyped"])


@pytest.mark.parametrize("from_dumps", [False, True])
def test_a_transaction_counts_at_its_first_score(lake, from_dumps):
    again = lake.rows[:50].assign(score=0.999)
    lake.serve(NIGHTS[1:2], PLAIN, pd.concat([again, lake.rows[200:400]]))
    lake.serve(NIGHTS[:1], PLAIN)  # written later, as by a backfill
    shutil.copytree(lake.scores / f"date={NIGHTS[0]}", lake.scores / "date=2025-05-03")
    options = {"labels": lake.root / "dumps"} if from_dumps else {"settings": {"label_status": "status"}}
    options.get("settings", {}).update(reversed="reversed")
    metrics = lake.evaluate(**options).metrics
    assert_measures(metrics, lake.rows[:400])
    assert [night["left_out"]["repeated"] for night in metrics["by_night"]] == [0, 50, 200]


def test_missing_unfinished_and_young_nights_are_listed(lake):
    lake.serve([night for night in NIGHTS if night != "2025-05-02"])
    (lake.scores / "date=2025-05-03/_SUCCESS").unlink()
    (lake.scores / ".date=2025-05-07.staging").mkdir()
    result = lake.evaluate(labels_until="2025-05-15 12:00")
    assert result.metrics["nights"] == {
        "missing": ["2025-05-02"],
        "unfinished": ["2025-05-03", "2025-05-07"],
        "too_young": ["2025-05-06"],
        "partly_too_young": ["2025-05-05"],
    }
    rows = lake.approved[~lake.approved["night"].isin(NIGHTS[1:3])]
    assert_measures(result.metrics, rows[rows["time"] < "2025-05-05 12:00"])
    assert "1 night(s) have no folder of scores: 2025-05-02." in result.warnings
    days = result.metrics["over_time"]
    assert [day["mature"] for day in days] == [True, True, False, False]
    assert_measures(days[-1], rows[rows["night"] == NIGHTS[-1]])
    mature = rows[rows["night"] < "2025-05-05"]
    assert days[1]["week_average_precision"] == pytest.approx(average_precision_score(mature["label"], mature["score"]))
    assert 'class="shaded"' in lake.written()[1]
    assert any("took over 1 days" in text for text in lake.evaluate(settings={"label_maturity": "1d"}).warnings)
    with pytest.raises(FraudrayError, match=r"too young to be judged: 2025-05-01, 2025-05-04 to 2025-05-06"):
        lake.evaluate(labels_until="2025-05-10")


def test_min_ap_fails_after_writing(lake):
    lake.serve()
    reached = average_precision_score(lake.approved["label"], lake.approved["score"])
    with pytest.raises(FraudrayError, match=f"is {reached:.4f} .* below --min-ap"):
        lake.evaluate(min_ap=reached + 0.001)
    assert_measures(lake.written()[0], lake.approved)
    lake.evaluate(min_ap=reached - 0.001)
    with pytest.raises(FraudrayError, match="between 0 and 1"):
        lake.evaluate(min_ap=60)


def test_a_feed_that_would_mislead_is_refused(lake):
    lake.serve(keys=PLAIN)
    with pytest.raises(FraudrayError, match="--set label_status"):
        lake.evaluate()
    settings = {"label_status": "status", "reversed": "reversed", "label_applies": "status = 'approved'"}
    assert_measures(lake.evaluate(settings=settings).metrics, lake.approved)
    with pytest.raises(FraudrayError, match=r"stalled.*2025-05-20"):
        lake.evaluate(settings=settings, labels_until="2025-09-01")
    [finding] = lake.evaluate(settings=settings, labels_until="2025-09-01", accept_stalled_labels=True).metrics[
        "accepted"
    ]
    assert "stalled" in finding
    shutil.move(lake.root / "dumps", lake.root / "moved")
    with pytest.raises(FraudrayError, match=r"label_applies.*--data"):
        lake.evaluate(settings=settings)
    assert_measures(lake.evaluate(settings=settings, data=lake.root / "moved").metrics, lake.approved)
    lake.rows[::-1].to_parquet(lake.root / "compacted.parquet")
    assert_measures(lake.evaluate(settings=settings, data=lake.root / "compacted.parquet").metrics, lake.approved)


def test_ids_that_restart_each_day(lake):
    lake.serve(keys=PLAIN | {"id": "number"})
    assert_measures(lake.evaluate(labels=lake.root / "dumps").metrics, lake.rows)
    with pytest.raises(FraudrayError, match="several different"):
        lake.evaluate(labels=lake.feed(["number"]), labels_until="2025-05-20", settings={"label_status": "none"})
    pd.read_parquet(lake.root / "dumps").to_parquet(lake.root / "export.parquet")
    with pytest.raises(FraudrayError, match="several different"):
        lake.evaluate(labels=lake.root / "export.parquet")
    shutil.rmtree(lake.root / "dumps")
    with pytest.raises(FraudrayError, match="several different"):
        lake.evaluate(labels=lake.root / "export.parquet")
    (lake.root / "dumps").mkdir()

    lake.serve(keys=KEYS | {"id": ["night", "number"]}, to="cured")
    lake.rows[["night", "number", "amount"]].rename(columns={"amount": "points"}).to_csv(lake.root / "rules.csv")
    options = {"labels": lake.feed(["night", "number"]), "labels_until": "2025-05-20"}
    options |= {"champion": lake.root / "rules.csv", "champion_score": "points"}
    metrics = lake.evaluate(lake.root / "cured", **options).metrics
    assert_measures(metrics, lake.approved)
    assert_measures(metrics["champion"], lake.approved, "amount", "champion_average_precision")


def test_the_id_and_the_keys_of_the_feed_may_change_between_nights(lake):
    lake.serve(NIGHTS[:3], PLAIN | {"id": "number"})
    lake.serve(NIGHTS[3:], KEYS | {"id": ["night", "number"], "reversed": ["won"]}, model="second")
    options = {"labels": lake.feed(["night", "number"]), "labels_until": "2025-05-20"}
    options |= {"settings": {"reversed": "reversed"}}
    assert_measures(lake.evaluate(**options).metrics, lake.approved)
    (lake.root / f"dumps/{NIGHTS[0]}.parquet").unlink()
    with pytest.raises(FraudrayError, match="scored under another id"):
        lake.evaluate(**options)


def test_the_champion_may_be_a_plain_file(lake):
    lake.serve(keys=KEYS | {"hindsight": "day"})
    lake.rows["Risk Score"] = (lake.rows["amount"] + 900 * lake.rows["score"].round()) / 8
    vendor, file = lake.rows[100:][["Risk Score", "id", "status"]].sample(frac=1, random_state=0), lake.root / "v.csv"
    vendor.rename(columns={"id": "ID"}).to_csv(file, sep=";", decimal=",", index=False)
    result = lake.evaluate(champion=file)
    duel, shared = result.metrics["champion"], lake.approved.loc[100:]
    assert_measures(duel, shared, "Risk Score", "champion_average_precision")
    assert_measures(duel, shared, "score", "challenger_average_precision")
    assert any("leaves out 90 judged row(s)" in warning for warning in result.warnings)
    assert (result.metrics["hindsight"], duel["champion_hindsight"]) == ("day", None)
    assert "Only the challenger is known to use hindsight" in duel["verdict"]
    assert "do not compare with those of real-time scores" in lake.written()[1]
    for rows, message in (
        (pd.concat([vendor, vendor[:1].assign(**{"Risk Score": -1})]), "several different scores"),
        (vendor.assign(probability=1), "--champion-score"),
        (vendor.assign(**{"Risk Score": "high"}), "not a number"),
        (vendor.drop(columns="id"), "no column 'id'"),
    ):
        rows.to_csv(file, index=False)
        with pytest.raises(FraudrayError, match=message):
            lake.evaluate(champion=file)


def test_the_champion_may_be_many_nights(lake):
    lake.serve()
    ours, lake.rows["score"] = lake.rows["score"].copy(), lake.rows["amount"] / 500
    lake.serve(NIGHTS[1:], KEYS | {"hindsight": "day"}, to="old", trained_until="2025-05-03")
    lake.rows["ours"] = ours
    metrics = lake.evaluate(champion=lake.root / "old", require_better=True).metrics
    shared = lake.approved[lake.approved["night"] >= "2025-05-03"]
    assert_measures(metrics["champion"], shared, "score", "champion_average_precision")
    assert_measures(metrics["champion"], shared, "ours", "challenger_average_precision")
    assert metrics["hindsight"] is None and "Only the champion" in metrics["champion"]["verdict"]


def test_the_shadow_is_compared_and_can_be_the_one_judged(lake):
    lake.serve(NIGHTS[:1])
    with pytest.raises(FraudrayError, match="score --shadow"):
        lake.evaluate(shadow=True)
    lake.rows["shadow_score"] = (lake.rows["score"] / 2 + lake.rows["label"] / 2).where(lake.rows.index % 7 > 0)
    lake.serve(NIGHTS[1:])
    for night in NIGHTS[1:]:
        manifest = lake.scores / f"date={night}/_manifest.json"
        shadow = {"model_id": "older" if night == NIGHTS[1] else "new", "name": "mlp", "threshold": 0.7, "error": None}
        manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"shadow": shadow}))
    both = lake.approved[lake.approved["night"] >= NIGHTS[2]].dropna()
    metrics = lake.evaluate().metrics
    assert_measures(metrics, lake.approved)
    assert_measures(metrics["shadow"], both, "shadow_score", "challenger_average_precision")
    assert (metrics["shadow"]["model_id"], metrics["shadow"]["is_better"], metrics["champion"]) == ("new", True, None)
    metrics = lake.evaluate(shadow=True, require_better=True).metrics
    assert_measures(metrics, both, "shadow_score")
    assert_measures(metrics["champion"], both, "score", "champion_average_precision")
    assert metrics["recall"] == (both["shadow_score"][both["label"]] >= 0.7).mean()
    assert (metrics["model_id"], metrics["champion"]["model_id"]) == ("new", "first")

    lake.rows["shadow_score"] = lake.rows["amount"] / 500
    lake.serve(to="weak")
    with pytest.raises(FraudrayError, match="The shadow is worse than the served model"):
        lake.evaluate(lake.root / "weak", shadow=True, require_better=True)


def test_groups_never_show_a_key(lake):
    lake.serve(NIGHTS[:1])
    lake.serve(NIGHTS[1:2], PLAIN)
    for column in ("card", "id", "Device", "street"):
        with pytest.raises(FraudrayError, match="Cannot group"):
            lake.evaluate(by=column)
    assert list(lake.evaluate(by=["shop", "country"]).metrics["by_segment"]) == ["shop", "country", "amount band"]


@pytest.mark.parametrize(
    ("column", "form"),
    [
        ("email", "holder{}@mail.example"),
        ("contact", "holder{}@mail.example"),
        ("x1", "10.0.0.{}"),
        ("customer_id", "{}"),
        ("billing_address", "{} High Street"),
        ("last_name", "Name{}"),
        ("phone", "+44 20 {}"),
    ],
)
def test_groups_never_show_a_key_that_the_spec_does_not_know(column, form, lake):
    lake.rows[column] = (lake.rows["card"] % 40).map(form.format)
    lake.rows = lake.rows.assign(email_domain="mail.example", region_name="North")
    lake.serve(NIGHTS[:1])
    with pytest.raises(FraudrayError, match=f"Cannot group --by '{column}'"):
        lake.evaluate(by=column)
    assert not lake.out.exists()
    assert "region_name" in lake.evaluate(by=["email_domain", "region_name"]).metrics["by_segment"]


def test_set_classes_the_statuses_of_stored_scores(lake):
    lake.serve()
    reviews = lake.approved[::3][["id"]].assign(status="cleared", reported_at="2025-05-08")
    reviews.to_csv(lake.root / "reviews.csv", index=False)
    options = {"labels": [lake.feed(), lake.root / "reviews.csv"], "labels_until": "2025-05-20"}
    with pytest.raises(FraudrayError, match="not classed: cleared, opened"):
        lake.evaluate(**options)
    assert_measures(lake.evaluate(**options, settings={"ignored": "cleared"}).metrics, lake.approved)


def test_money_is_not_added_across_currencies(lake):
    lake.rows["code"] = "EUR"
    lake.serve(NIGHTS[:1], KEYS | {"currency": "code", "rates": {"EUR": 1}})
    lake.serve(NIGHTS[1:2], KEYS | {"currency": "code", "rates": {"EUR": 1.1, "USD": 1}})
    result = lake.evaluate()
    assert result.metrics["money"] is None and "different currencies" in result.warnings[-1]


@pytest.mark.slow
@pytest.mark.usefixtures("ray")
def test_may_of_the_payments_data(shared_data, tmp_path, out):
    lake, model, nights = shared_data / "payments", tmp_path / "model", tmp_path / "scores"
    known = [folder for folder in (lake / "chargebacks").iterdir() if folder.name < "dt=2025-05-01"]
    options = {"labels": known, "labels_until": "2025-05-01", "settings": {"trees": 60, "learning_rate": 0.2}}
    fraudray.train(lake / "payments", spec=lake / "spec.yaml", until="2025-05-01", out=model, **options)
    fraudray.backfill(lake / "payments", since="2025-05-01", until="2025-06-01", model=model, out=nights)
    result = fraudray.evaluate(nights, labels=lake / "chargebacks", labels_until="2025-08-30", out=out)

    rows, events = (pd.read_parquet(lake / name) for name in ("payments", "chargebacks"))
    rows = rows[(rows["status"] == "approved") & (rows["type"] == "purchase")].drop_duplicates("txn_id")
    rows = rows[rows["auth_time"].dt.month == 5]
    scores = pd.concat(pd.read_parquet(night, columns=["txn_id", "score"]) for night in sorted(nights.glob("date=*")))
    rows = rows.merge(scores.drop_duplicates("txn_id"), how="left")
    reversals = events["txn_id"][events["status"] == "reversed"]
    rows["label"] = rows["txn_id"].isin(events["txn_id"]) & ~rows["txn_id"].isin(reversals)
    assert_measures(result.metrics, rows)
    assert (len(result.metrics["by_night"]), any(result.metrics["nights"].values())) == (31, False)
    assert result.warnings == [] and result.metrics["left_out"]["not_applicable"]
