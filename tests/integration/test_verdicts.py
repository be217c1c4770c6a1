"""What the checks by file and by day do to `score` and `backfill`."""

import shutil

import pandas as pd
import pytest

import fraudray
from fraudray import FraudrayError, NotDeliveredError
from fraudray.api import backfill as backfill_verb
from tests.support.helpers import NIGHT, assert_same_scores

TIME = "trans_date_trans_time"


@pytest.fixture
def before_night(dumps):
    return [file for file in sorted(dumps.glob("*.parquet")) if file.stem < NIGHT]


def test_one_file_in_cents_is_named_under_date(model, all_rows, night, tmp_path, out):
    (folder := tmp_path / "in").mkdir()
    all_rows[all_rows[TIME].between("2025-02-01", NIGHT)].to_parquet(folder / "history.parquet")
    for part in (0, 1):
        half = night[part::2][:350]
        half.assign(amt=half["amt"] * 100**part).to_parquet(folder / f"part-{part}.parquet")
    with pytest.raises(FraudrayError, match=r"100 times larger.*part-1\.parquet") as refusal:
        fraudray.score(folder, date=NIGHT, model=model, out=out)
    assert refusal.value.exit_status == 2 and "part-0" not in str(refusal.value)


def test_a_delivery_that_is_cut_short_waits_until_accepted(model, before_night, night, reference, tmp_path, out):
    (morning := night[night[TIME] < f"{NIGHT} 13"]).to_parquet(tmp_path / "a.parquet")
    options = {"data": tmp_path / "a.parquet", "history": before_night, "model": model, "out": out}
    for expecting in ({"expect_rows": True}, {"date": NIGHT}):
        with pytest.raises(NotDeliveredError, match=rf"a\.parquet\) stops by 13:00 on {NIGHT}.*--accept-delivery"):
            fraudray.score(**options, **expecting)
    manifest = fraudray.score(**options, expect_rows=True, accept_delivery=True).manifest
    [accepted] = manifest["accepted"]
    assert accepted["column"] is None and "stops by 13:00" in accepted["finding"]
    assert_same_scores(out, reference, len(morning))


@pytest.mark.parametrize(("delivery", "scores"), [(f"dt={NIGHT}", "scores"), ("incoming", f"scores/{NIGHT}")])
def test_yesterday_s_dump_is_not_tonight_s(delivery, scores, model, before_night, tmp_path):
    (tmp_path / delivery).mkdir()
    again = shutil.copy(before_night[-1], tmp_path / delivery / "part-0.parquet")
    with pytest.raises(NotDeliveredError, match=f"is for {NIGHT}, but its rows are from 2025-03-04"):
        fraudray.score(again, history=before_night, model=model, out=tmp_path / scores, expect_rows=True)


def test_a_backfill_publishes_the_days_that_do_not_depend_on_a_broken_one(model, dumps, tmp_path, out, monkeypatch):
    monkeypatch.setattr(backfill_verb, "_DAYS_A_READING", 20)
    archive = shutil.copytree(dumps, tmp_path / "archive")
    day = pd.read_parquet(broken := archive / "2025-02-06.parquet")
    day.assign(amt=-day["amt"]).to_parquet(broken)
    options = {"model": model, "out": out, "since": "2025-02-04", "until": "2025-03-11", "reasons": False}
    with pytest.raises(
        FraudrayError, match=r"sign flipped.*2025-02-06\.parquet\. So 2025-02-06 to 2025-02-23 were not"
    ):
        fraudray.backfill(archive, **options)
    assert sorted(folder.name[-5:] for folder in out.glob("date=*")) == ["02-04", "02-05", "03-09", "03-10"]
    accepted = fraudray.backfill(archive, accept_drift=["amt"], **options)
    assert (len(accepted.scored), len(accepted.current), accepted.stale) == (31, 4, {})
    assert all(day.manifest["drift"]["accepted"] == ["amt"] for day in accepted.scored.values())
