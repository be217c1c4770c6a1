"""Corrections and stray times end to end, on the shared Ray."""

from datetime import date

import pandas as pd
import pytest

import fraudray
from fraudray import FraudrayError
from fraudray.config.specs import load_spec
from fraudray.history import read_plan
from tests.support.helpers import NIGHT, assert_same_scores, manifest_of, scores_by_id

TIME, NEXT = "trans_date_trans_time", "2025-03-06"
SUPERSEDED, STRAY = "superseded by a correction", "far from the times of all other rows"
FEW_TREES = {"trees": 5}


def put(rows, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows.to_parquet(path, **options)
    return path


def moved(rows, by):
    return rows.assign(**{TIME: (pd.to_datetime(rows[TIME]) + pd.Timedelta(by)).astype(str)})


def with_rows_at(rows, *times):
    extra = rows.head(len(times)).assign(trans_num=[f"extra {time}" for time in times], **{TIME: times})
    return pd.concat([rows, extra])


def reasons_in(folder):
    return pd.read_parquet(folder / "_rejects")["reason"].value_counts().to_dict()


def spec_with(**keys):
    return load_spec("sparkov").model_copy(update=keys)


@pytest.fixture
def past(all_rows):
    return all_rows[all_rows[TIME].between("2025-02-01", NIGHT)]


@pytest.fixture
def lake(past, tmp_path):
    put(past, tmp_path / "lake/date=2025-03-04/a.parquet", row_group_size=3000)
    return tmp_path / "lake"


@pytest.fixture
def early(all_rows):
    """A few weeks, for quick trainings."""
    return all_rows[all_rows[TIME] < "2025-01-29"].reset_index(drop=True)


def test_a_later_folder_corrects_amounts_and_times(model, lake, night, reference, tmp_path):
    night = night.assign(is_fraud=(night.index % 50 == 0).astype(int))
    wrong = night[100:400:3]
    delivery = put(
        pd.concat([night.drop(wrong.index), moved(wrong, "-1s").assign(amt=1.0, is_fraud=0)]),
        lake / f"date={NIGHT}/a.parquet",
    )
    put(wrong, lake / f"date={NEXT}/a.parquet")
    as_input = fraudray.score(lake, date=NIGHT, model=model, out=tmp_path / "input")
    assert_same_scores(tmp_path / "input", reference, len(night))
    assert (as_input.rows_read, reasons_in(tmp_path / "input")) == (len(night) + 100, {SUPERSEDED: 100})

    as_history = fraudray.score(delivery, history=lake, model=model, out=tmp_path / "history")
    assert_same_scores(tmp_path / "history", reference, len(night))
    assert as_history.rows_read == len(night)
    assert set(pd.read_parquet(tmp_path / "history")["source_file"]) == {str(delivery)}

    fraudray.score(
        put(night, tmp_path / "plain.parquet"), history=lake / "date=2025-03-04", model=model, out=tmp_path / "plain"
    )
    judged = [
        fraudray.evaluate(tmp_path / name, labels=labels, out=tmp_path / f"judged {name}").metrics
        for name, labels in (("plain", tmp_path / "plain.parquet"), ("input", lake), ("history", lake))
    ]
    for metrics in judged:
        del metrics["scores"], metrics["unmatched_labels"], metrics["intervals"], metrics["calibration"]
        del metrics["by_night"][0]["scores"]
    plain, *corrected = (pd.json_normalize(metrics) for metrics in judged)
    for found in corrected:
        pd.testing.assert_frame_equal(found, plain)


def test_copies_with_no_order_are_a_conflict(model, lake, past, night, reference, tmp_path, out):
    files = [
        put(night, tmp_path / "a.parquet"),
        put(night.assign(amt=night["amt"].clip(upper=100)), tmp_path / "b.parquet"),
    ]
    with pytest.raises(FraudrayError, match=r"input rows.*a\.parquet and .*b\.parquet.*'trans_num' disagree"):
        fraudray.score(files, history=lake, model=model, out=out)
    assert not out.exists()

    put(night.tail(1).assign(amt=0.5), files[1])
    fraudray.score(files, history=lake, model=model, out=out)
    assert_same_scores(out, reference, len(night) - 1)
    assert reasons_in(out) == {"in conflict with another copy": 2}

    put(past.tail(2000).assign(amt=lambda rows: rows["amt"] + 1), lake / "date=2025-03-04/b.parquet")
    with pytest.raises(FraudrayError, match=r"history rows.*04/a\.parquet and .*04/b\.parquet"):
        fraudray.score(files[0], history=lake, model=model, out=out, overwrite=True)


def test_a_correction_across_midnight_moves_the_row_and_makes_its_day_stale(
    model, lake, all_rows, night, reference, tmp_path, out
):
    following = all_rows[all_rows[TIME].str.startswith(NEXT)]
    first = following.sort_values(TIME).head(1)
    put(pd.concat([night, first.assign(**{TIME: f"{NIGHT} 23:59:59"})]), lake / f"date={NIGHT}/a.parquet")
    options = {"since": NIGHT, "until": "2025-03-07", "model": model, "out": out}
    assert fraudray.backfill(lake, **options).scored[date(2025, 3, 5)].rows_scored == len(night) + 1
    put(following.drop(first.index), lake / f"date={NEXT}/a.parquet")
    assert fraudray.backfill(lake, **options).current == [date(2025, 3, 5)]
    put(first, lake / "date=2025-03-07/a.parquet")
    assert fraudray.backfill(lake, **options).stale == {date(2025, 3, 5): "history", date(2025, 3, 6): "input"}
    fraudray.backfill(lake, **options | {"until": NEXT}, redo_stale=True)
    fraudray.backfill(lake, **options, redo_stale=True)
    assert_same_scores(out, reference, len(night) + len(following))
    fraudray.score(lake, date=NIGHT, model=model, out=tmp_path / "night")
    assert_same_scores(tmp_path / "night", reference, len(night))


def test_copies_meet_where_a_busy_card_is_split_by_time(model, past, tmp_path, monkeypatch):
    monkeypatch.setattr(read_plan, "ROWS_A_PARTITION", 4000)
    monkeypatch.setattr(read_plan, "FEWEST_ROWS_A_TASK", 500)
    rows = past.tail(6000).assign(cc_num=past["cc_num"].iloc[0])
    put(moved(rows, "59min"), tmp_path / "in/date=2025-03-06/a.parquet")
    right = put(rows, tmp_path / "in/date=2025-03-07/a.parquet")
    options = {"model": model, "cold_start": True, "reasons": False}
    fraudray.score(right, out=tmp_path / "plain", **options)
    fraudray.score(tmp_path / "in", out=tmp_path / "both", **options)
    assert_same_scores(tmp_path / "both", scores_by_id(tmp_path / "plain"))


def test_the_highest_version_wins_whatever_its_card_and_time(ray, early, tmp_path, monkeypatch):
    monkeypatch.setattr(read_plan, "ROWS_A_PARTITION", 8000)
    spec, day = spec_with(version="revision", lookback="5d"), "2025-01-20"
    right = early.assign(revision=2)
    wrong = right[::40].assign(revision=1)
    first = pd.concat(
        [
            wrong[0::4].assign(cc_num=wrong["cc_num"].iloc[1]),
            moved(wrong[1::4], "9d"),
            moved(wrong[2::4], "-9d"),
            wrong[3::4].assign(amt=1.0),
        ]
    )
    delivered = pd.concat([right.drop(wrong.index), first])
    for name, rows in delivered.groupby(delivered[TIME].str[:10]):
        put(rows, tmp_path / f"lake/{name}.parquet")
    put(right.loc[wrong.index].sort_values(TIME), tmp_path / "lake/corrections.parquet", row_group_size=20)
    put(right, tmp_path / "plain.parquet")
    options = {"spec": spec, "until": "2025-01-25", "settings": FEW_TREES}
    for name in ("plain.parquet", "lake"):
        fraudray.train(tmp_path / name, out=tmp_path / f"model of {name}", **options)
    model = tmp_path / "model of lake"
    assert manifest_of(model)["id"] == manifest_of(tmp_path / "model of plain.parquet")["id"]

    fraudray.score(tmp_path / "plain.parquet", model=model, out=tmp_path / "plain", cold_start=True)
    reference, rows_that_day = scores_by_id(tmp_path / "plain"), right[TIME].str.startswith(day).sum()
    fraudray.score(tmp_path / "lake", date=day, model=model, out=tmp_path / "day")
    assert_same_scores(tmp_path / "day", reference, rows_that_day)
    fraudray.backfill(tmp_path / "lake", since=day, until="2025-01-21", model=model, out=tmp_path / "days")
    assert_same_scores(tmp_path / "days", reference, rows_that_day)
    assert [folder.name for folder in (tmp_path / "days").iterdir()] == [f"date={day}"]
    delivery = tmp_path / "lake/2025-01-18.parquet"
    fraudray.score(delivery, history=tmp_path / "lake", model=model, out=tmp_path / "night")
    assert_same_scores(tmp_path / "night", reference, len(pd.read_parquet(delivery)))


def test_a_row_weeks_ahead_or_behind_costs_only_itself(model, lake, night, reference, tmp_path, out):
    plain = fraudray.score(put(night, tmp_path / "a.parquet"), history=lake, model=model, out=tmp_path / "plain")
    options = {"data": tmp_path / "a.parquet", "history": lake, "model": model, "out": out}
    put(ahead := with_rows_at(night, "2025-03-30 12:00:00"), options["data"])
    with pytest.raises(FraudrayError, match=r"limit of 0%.*a\.parquet.*far from"):
        fraudray.score(**options, max_rejects=0)
    put(with_rows_at(ahead, "1970-01-01 00:00:00", "2025-01-10 12:00:00"), options["data"])
    result = fraudray.score(**options, expect_rows=True)
    assert_same_scores(out, reference, len(night))
    assert reasons_in(out) == {STRAY: 2, "dated where no history is at hand": 1}
    for key in ("history", "first_time", "last_time"):
        assert result.manifest[key] == plain.manifest[key]


def test_a_backfill_passes_over_a_day_of_strays(model, lake, night, reference, out):
    put(with_rows_at(night, "2025-03-30 12:00:00"), lake / "night.parquet")
    result = fraudray.backfill(lake, since=NIGHT, until="2025-04-05", model=model, out=out)
    assert_same_scores(out, reference, len(night))
    assert result.warnings[-1].startswith("2025-03-30 was not scored")


@pytest.mark.parametrize("until", [None, "2025-01-25"])
def test_strays_and_copies_change_no_model(until, ray, early, tmp_path):
    options = {"spec": spec_with(label_maturity="7d", label_delay="2d"), "until": until, "settings": FEW_TREES}
    plain = fraudray.train(put(early, tmp_path / "plain.parquet"), out=tmp_path / "plain", **options)
    # The first copies have a category that would lead the vocabulary if they were counted.
    wrong = moved(early[early.index % 4 == 0], "1s").assign(category="wrong", is_fraud=None)
    put(pd.concat([early.drop(wrong.index), wrong]), tmp_path / "lake/date=2025-01-29/a.parquet")
    put(early.loc[wrong.index], tmp_path / "lake/date=2025-01-30/a.parquet")
    put(with_rows_at(early, "2024-12-10 00:00:00")[-1:], tmp_path / "lake/behind.parquet")
    put(with_rows_at(early, "2052-01-01 00:00:00", "2025-02-20 00:00:00")[-2:], tmp_path / "lake/ahead.parquet")
    trained = fraudray.train(tmp_path / "lake", out=tmp_path / "model", **options)
    manifests = [manifest_of(tmp_path / name) for name in ("plain", "model")]
    assert manifests[0]["id"] == manifests[1]["id"]
    for key in ("first_time", "last_time", "rows", "rows_a_day", "longest_gap"):
        assert manifests[0]["training"][key] == manifests[1]["training"][key]
    left_out = f"Left out {1 if until else 3} row(s) dated far from all others."
    assert left_out in set(trained.warnings) - set(plain.warnings)


def test_training_refuses_a_conflict_and_evaluation_ignores_a_stray(ray, early, tmp_path):
    files = [put(early, tmp_path / "a.parquet"), put(early[::20].assign(amt=1.0), tmp_path / "b.parquet")]
    options = {"spec": spec_with(label_maturity="3d"), "until": "2025-01-18", "settings": FEW_TREES}
    with pytest.raises(FraudrayError, match=r"a\.parquet and .*b\.parquet.*disagree"):
        fraudray.train(files, out=tmp_path / "model", **options)
    fraudray.train(files[0], out=tmp_path / "model", **options)
    stray = put(with_rows_at(early, "2052-01-01 00:00:00"), tmp_path / "stray.parquet")
    scores = fraudray.score(
        stray, since="2025-01-18", model=tmp_path / "model", out=tmp_path / "scores", cold_start=True
    )
    left_out = fraudray.evaluate(scores.out, labels=stray, out=tmp_path / "judged").metrics["left_out"]
    times = pd.to_datetime(early[TIME])
    assert left_out["immature"] == (times > times.max() - pd.Timedelta("3d")).sum()


@pytest.mark.parametrize("time", [TIME, None])
def test_a_model_without_history_takes_corrections_from_the_archive(time, ray, early, night, tmp_path, out):
    spec = fraudray.Spec(id="trans_num", time=time, amount="amt", category="category", label="is_fraud")
    labelled = put(early.assign(is_fraud=early["amt"] > 200), tmp_path / "early.parquet")
    fraudray.train(labelled, spec=spec, out=tmp_path / "model", settings=FEW_TREES)
    fraudray.score(put(night, tmp_path / "plain.parquet"), model=tmp_path / "model", out=tmp_path / "plain")
    wrong = night.assign(amt=night["amt"].mask(night.index < 30, 900.0))
    delivery = put(wrong, tmp_path / f"lake/date={NIGHT}/a.parquet")
    put(night[:40], tmp_path / f"lake/date={NEXT}/a.parquet")
    fraudray.score(delivery, history=tmp_path / "lake", model=tmp_path / "model", out=out, keep=["first"])
    assert_same_scores(out, scores_by_id(tmp_path / "plain"))
    assert pd.read_parquet(out)["first"].notna().all()
