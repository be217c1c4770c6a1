"""A feed with reversals, on a table with declines, through `train`, `score` and `backfill` on the shared Ray."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

import fraudray
from fraudray import FraudrayError, Spec
from fraudray.data.labels import indexing, shards
from tests.support.helpers import QUICK, assert_same_scores, manifest_of, scores_by_id

KEYS = {"id": "trans_num", "time": "time", "card": "card", "merchant": "shop", "amount": "amount", "lookback": "10d"}
KEYS |= {"label_delay": "2d", "label_applies": "result = 'approved'"}
SPEC = Spec(**KEYS, label_status="status", reversed=["reversed"])
START, UNTIL, DAY, END = "2025-01-01", "2025-02-15", "2025-02-20", "2025-03-01"


def days(values):
    return pd.to_timedelta(values, "D")


@pytest.fixture(scope="module")
def rows():
    random, size = np.random.default_rng(0), 12_000
    times = pd.Timestamp(START) + days(np.sort(random.random(size) * 59))
    columns = {"card": random.integers(1, 200, size), "shop": random.integers(1, 60, size)}
    results = random.choice(["approved", "declined"], size, p=[0.4, 0.6])
    return pd.DataFrame(columns).assign(
        trans_num=[f"t{n}" for n in range(size)],
        time=times.floor("s"),
        amount=random.integers(1, 99, size),
        result=results,
    )


@pytest.fixture(scope="module")
def events(rows):
    """Each shop is compromised for one week in eight. Some frauds are reversed, and some of those reported again."""
    random = np.random.default_rng(1)
    is_compromised = (rows["shop"] + rows["time"].dt.dayofyear // 7) % 8 == 0
    stage, stages = rows[is_compromised & (rows["result"] == "approved")], []
    for status, share in (("opened", 1), ("reversed", 0.3), ("opened", 0.3)):
        stage = stage.sample(frac=share, random_state=random)
        stages.append(
            stage := stage.assign(time=stage["time"] + days(random.uniform(0.5, 4, len(stage))), status=status)
        )
    return pd.concat(stages)[["trans_num", "status", "time"]].rename(columns={"time": "reported_at"})


@pytest.fixture(scope="module")
def folder(ray, rows, events, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reversals")
    rows.to_parquet(folder / "rows.parquet")
    events.to_parquet(folder / "feed.parquet")
    return folder


def train(folder, out, **options):
    options = {"labels": folder / "feed.parquet", "labels_until": UNTIL, "spec": SPEC, "settings": QUICK} | options
    return fraudray.train(options.pop("data", folder / "rows.parquet"), out=out, **options)


@pytest.fixture(scope="module")
def trained(folder):
    return train(folder, folder / "model")


@pytest.fixture(scope="module")
def score(folder, trained, tmp_path_factory):
    def with_feed(events, **options):
        place = tmp_path_factory.mktemp("night")
        events.to_parquet(place / "feed.parquet")
        options = {"date": DAY, "labels_until": DAY, "model": trained.out} | options
        return fraudray.score(folder / "rows.parquet", labels=place / "feed.parquet", out=place / "scores", **options)

    return with_feed


def test_training_learns_what_was_known_at_the_cut_off_and_records_it(rows, events, folder, trained, tmp_path):
    known = events[events["reported_at"] < UNTIL]
    latest = known.sort_values("reported_at").groupby("trans_num")["status"].last()
    lineage = manifest_of(folder / "model")["training"]["labels"]
    assert (lineage["frauds"], lineage["reversed"]) == ((latest == "opened").sum(), (latest == "reversed").sum())
    assert (lineage["maturity_days"], lineage["files"][0]["path"]) == (4, str(folder / "feed.parquet"))
    assert lineage["rows_left_out"]["outside label_applies"] == (rows["result"] == "declined").sum()
    learnt = rows[(rows["result"] == "approved") & (rows["time"] < "2025-02-11")]
    assert (trained.rows, trained.frauds) == (len(learnt), (learnt["trans_num"].map(latest) == "opened").sum())
    known.to_csv(tmp_path / "then.csv", index=False)
    assert train(folder, tmp_path / "model", labels=tmp_path / "then.csv").model_id == trained.model_id


@pytest.mark.parametrize("seed", range(2))
def test_no_event_after_the_start_of_a_day_changes_its_scores(seed, rows, events, score, monkeypatch):
    monkeypatch.setattr(shards, "ROWS_A_SHARD", 300)
    random = np.random.default_rng(seed)
    day = pd.Timestamp(DAY) + days(random.integers(0, 5))
    known, options = events[events["reported_at"] < day], {"date": day.date(), "labels_until": day.date()}
    ids = random.choice([*known["trans_num"], *rows["trans_num"][rows["time"] < day][-1000:]], 900)
    moments = day + days(random.choice([0, 0, 0.3, 1, 9], len(ids)))
    later = pd.DataFrame(
        {"trans_num": ids, "status": random.choice(["opened", "reversed"], 900), "reported_at": moments}
    )
    then = scores_by_id(score(known, **options).out)
    assert_same_scores(score(pd.concat([later, known]), **options).out, then)
    assert not scores_by_id(score(known[known["status"] == "opened"], **options).out).equals(then)


def test_a_day_is_stale_only_if_it_could_have_used_the_change(rows, events, folder, trained, tmp_path, out):
    def backfill(feed, until=END):
        feed.to_parquet(tmp_path / "feed.parquet")
        options = {"labels": tmp_path / "feed.parquet", "labels_until": until, "since": DAY, "until": "2025-02-23"}
        return fraudray.backfill(folder / "rows.parquet", model=trained.out, out=out, **options)

    done = list(backfill(events[events["reported_at"] < "2025-02-22"], "2025-02-22").scored)
    assert backfill(events[events["reported_at"] > "2025-01-20"]).current == done
    clean = rows[(rows["time"] > "2025-02-18") & ~rows["trans_num"].isin(events["trans_num"])]
    late = clean.groupby("result").head(1)[["trans_num"]].assign(status="opened")
    late["reported_at"] = pd.to_datetime(clean["result"].map({"approved": "2025-02-21", "declined": "2025-02-19"}))
    assert backfill(pd.concat([events, late])).stale == {date(2025, 2, 22): "labels"}
    assert sorted(path.name for path in out.iterdir() if "labels" in path.name) == []


def test_a_stored_model_is_told_of_statuses_and_of_a_stall(events, folder, score, tmp_path):
    events[events["status"] == "opened"].drop(columns="status").to_parquet(tmp_path / "frauds.parquet")
    model = train(folder, tmp_path / "model", labels=tmp_path / "frauds.parquet", spec=Spec(**KEYS)).out
    with pytest.raises(FraudrayError, match=r"looks like a status \(opened, reversed\).*--set"):
        score(events, model=model)
    stalled = events[events["reported_at"] < "2025-02-14"]
    options = {"model": model, "settings": {"label_status": "status", "reversed": "reversed"}}
    with pytest.raises(FraudrayError, match="last event is on 2025-02-13"):
        score(stalled, **options)
    manifest = score(stalled, **options, accept_stalled_labels=True).manifest
    assert "stalled" in manifest["accepted"][0]["finding"]
    assert manifest["label_counts"]["reversed"] > 0


def test_ids_that_restart_each_day_need_a_list(rows, events, folder, trained, tmp_path, out):
    table = rows.assign(day=rows["time"].dt.date, seq=lambda its: its.groupby("day").cumcount() + 1)
    table.to_parquet(tmp_path / "rows.parquet")
    events.merge(table[["trans_num", "day", "seq"]]).drop(columns="trans_num").to_csv(
        tmp_path / "feed.csv", index=False
    )
    options = {"data": tmp_path / "rows.parquet", "labels": tmp_path / "feed.csv"}
    with pytest.raises(FraudrayError, match="several different transactions"):
        train(folder, out, **options, spec=SPEC.model_copy(update={"id": "seq"}))
    cured = train(folder, out, **options, spec=Spec(**SPEC.model_dump() | {"id": ["day", "seq"]}))
    assert (cured.rows, cured.frauds) == (trained.rows, trained.frauds)


def test_labels_of_rows_outside_the_period_are_no_fault_and_a_hole_before_it_is_none(events, folder, tmp_path, out):
    events[~events["reported_at"].between("2025-01-12", "2025-01-19")].to_parquet(tmp_path / "feed.parquet")
    options = {"labels": tmp_path / "feed.parquet", "spec": SPEC.model_copy(update={"label_delay": None})}
    with pytest.raises(FraudrayError, match="no event from 2025-01-12 to 2025-01-18"):
        train(folder, out, **options)
    trained = train(folder, out, **options, since="2025-01-20", until="2025-02-05")
    assert not [warning for warning in trained.warnings if "match no" in warning]


def test_a_run_from_before_statuses_had_to_be_classed_is_explained(score, events, monkeypatch):
    worded = events.assign(
        status=events["status"].mask((events["status"] == "opened") & (events.index % 2 == 0), "lost")
    )
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(indexing, "refuse_unclassed", lambda *_: None)
        scored = score(worded)
    explained = fraudray.explain(scored.to_pandas()["trans_num"].iloc[-1], scores=scored.out)
    assert explained.recomputed_score == pytest.approx(explained.score) and not explained.warnings
