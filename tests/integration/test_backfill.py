import shutil
from datetime import date

import pandas as pd
import pytest

import fraudray
from fraudray.history import read_plan
from tests.support.helpers import assert_same_scores, scores_by_id

DAYS = [date(2025, 3, day) for day in (8, 9, 10, 11)]


def test_days_are_scored_once_and_redone_only_when_stale(model, dumps, all_rows, reference, tmp_path, out):
    archive = shutil.copytree(dumps, tmp_path / "archive")
    stages = []

    def backfill(since="2025-03-08", **options):
        stages.clear()
        return fraudray.backfill(
            archive,
            model=model,
            out=out,
            since=since,
            until="2025-03-13",
            progress=lambda *now: stages.append(now[:2]),
            **options,
        )

    first = backfill(since="2025-03-10")
    assert (list(first.scored), first.empty) == (DAYS[2:], [date(2025, 3, 12)])
    assert stages.count(("Reading", 0)) == 1  # once for all the days
    second = backfill()
    assert (list(second.scored), second.current) == (DAYS[:2], DAYS[2:])
    assert_same_scores(out, reference, (all_rows["trans_date_trans_time"] >= "2025-03-08").sum())
    for day in DAYS:
        assert set(pd.read_parquet(out / f"date={day}")["source_file"]) == {str(archive / f"{day}.parquet")}

    pd.read_parquet(archive / "2025-03-10.parquet").head(1).assign(trans_num="late").to_csv(archive / "late.csv")
    (archive / "2025-01-02.parquet").unlink()  # older than any look-back
    third = backfill()
    assert (third.scored, third.current, third.stale) == ({}, DAYS[:2], {DAYS[2]: "input", DAYS[3]: "history"})
    assert list(backfill(redo_stale=True).scored) == DAYS[2:]
    assert "late" in set(pd.read_parquet(out / "date=2025-03-10")["trans_num"])
    assert backfill().current == DAYS
    assert set(backfill(threshold=0.9).stale.values()) == {"options"}


def test_a_range_without_rows_is_not_a_success(model, dumps, out):
    with pytest.raises(fraudray.NotDeliveredError):
        fraudray.backfill(dumps, model=model, out=out, since="2026-01-01", until="2026-01-05")


def test_one_bad_day_cannot_hide_among_good_ones(model, dumps, tmp_path, out):
    archive = shutil.copytree(dumps, tmp_path / "archive")
    day = pd.read_parquet(archive / "2025-03-10.parquet")
    day.assign(amt=day["amt"].where(day.index % 30 > 0)).to_parquet(archive / "2025-03-10.parquet")
    with pytest.raises(fraudray.FraudrayError, match=r"over the limit of 1%.*2025-03-10\.parquet"):
        fraudray.backfill(archive, model=model, out=out, since="2025-03-01", until="2025-03-12")


def test_a_busy_card_s_work_is_not_resumed_for_other_days(model, all_rows, tmp_path, out, monkeypatch):
    monkeypatch.setattr(read_plan, "ROWS_A_PARTITION", 6000)
    monkeypatch.setattr(read_plan, "FEWEST_ROWS_A_TASK", 500)
    all_rows.assign(cc_num=all_rows["cc_num"][0]).to_parquet(busy := tmp_path / "busy.parquet")
    options = {"model": model, "since": "2025-03-01", "reasons": False}

    def interrupt(stage, done, total):
        if stage == "Scoring" and done == total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fraudray.backfill(busy, out=out, until="2025-03-04", progress=interrupt, **options)
    assert len({part.name for part in out.glob(".*.staging/*/result/*.staged")}) > 2
    assert not list(out.rglob("*.parquet"))  # DuckDB and Polars look into hidden folders too
    fraudray.backfill(busy, out=out, until="2025-03-10", **options)
    fraudray.score(busy, out=tmp_path / "at once", until="2025-03-10", **options)
    assert_same_scores(out, scores_by_id(tmp_path / "at once"))
