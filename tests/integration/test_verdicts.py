"""What the checks by file and by day do to `score` and `backfill`."""

import shutil

import numpy as np
import pandas as pd
import pytest

import fraudray
from fraudray import FraudrayError, NotDeliveredError
from fraudray.api import backfill as backfill_verb
from fraudray.data.storage.location import Location
from fraudray.models.bundle import load_bundle, save_bundle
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


def test_a_backfill_publishes_the_days_that_do_not_depend_on_a_hole(model, dumps, out):
    files = [file for file in dumps.glob("*.parquet") if not "2025-02-05" <= file.stem <= "2025-02-07"]
    with pytest.raises(FraudrayError, match=r"2025-03-07 to 2025-03-09 were not published.*none from.*--allow-gaps"):
        fraudray.backfill(files, model=model, out=out, since="2025-03-07", until="2025-03-12", reasons=False)
    assert sorted(folder.name[-5:] for folder in out.glob("date=*")) == ["03-10", "03-11"]


def test_late_rows_are_scored_from_an_archive_of_one_look_back_and_counted_by_date(model, all_rows, tmp_path):
    recent = all_rows[all_rows[TIME].between("2025-02-03", f"{NIGHT} 24")]
    late = recent[recent[TIME].between("2025-03-01", NIGHT)][::150]
    arrival = recent[TIME].str[:10].mask(recent.index.isin(late.index), NIGHT)
    recent.assign(dt=arrival).to_parquet(lake := tmp_path / "lake", partition_cols=["dt"])
    delivered = fraudray.score(lake / f"dt={NIGHT}", history=lake, expect_rows=True, model=model)
    assert delivered.rows_scored == (arrival == NIGHT).sum() and "late row(s) whose look-back" in delivered.warnings[0]
    by_date = fraudray.score(lake, date=NIGHT, model=model)
    assert by_date.manifest["rows_passed_over"] == len(late) == delivered.rows_scored - by_date.rows_scored
    assert f"passed over {len(late)} late row(s)" in by_date.warnings[0]


def test_a_broken_file_stops_nothing_once_it_is_corrected(model, before_night, night, reference, tmp_path, out):
    day, history = pd.read_parquet(before_night[-3]), [*before_night[:-3], *before_night[-2:], tmp_path / "lake"]
    for folder in ("dt=2025-03-02", "dt=2025-03-03"):
        (tmp_path / "lake" / folder).mkdir(parents=True)
    day.assign(amt=day["amt"] * 100).to_parquet(tmp_path / "lake/dt=2025-03-02/a.parquet")
    day[::2].to_parquet(correction := tmp_path / "lake/dt=2025-03-03/a.parquet")
    with pytest.raises(FraudrayError, match=r"100 times larger.*dt=2025-03-02"):
        fraudray.score(night, history=history, model=model)
    day.to_parquet(correction)
    fraudray.score(night, history=history, model=model, out=out)
    assert_same_scores(out, reference, len(night))


def test_a_sorted_file_that_is_cut_short_is_not_delivered(model, before_night, night):
    cut = night.sort_values("cc_num").head(len(night) // 2)
    with pytest.raises(NotDeliveredError, match="is sorted by 'cc_num'"):
        fraudray.score(cut, history=before_night, expect_rows=True, model=model)


def test_an_hour_s_run_is_not_compared_with_a_whole_day(model, dumps):
    assert fraudray.score(dumps, since=f"{NIGHT}T14:00", until=f"{NIGHT}T16:00", model=model).warnings == []


def test_training_refuses_days_in_another_unit_until_accepted(ray, all_rows):
    rows = all_rows[all_rows[TIME] < "2025-01-22"]
    rows = rows.assign(amt=rows["amt"].mask(rows[TIME] > "2025-01-18", rows["amt"] * 100))
    with pytest.raises(
        FraudrayError, match=r"'amt' is about 100 times larger.*01-18 to 2025-01-21.*--accept-drift amt"
    ):
        fraudray.train(rows)
    trained = fraudray.train(rows, accept_drift="amt", settings={"trees": 5, "adapt": False})
    assert any(warning.startswith("'amt'") and warning.endswith("Accepted.") for warning in trained.warnings)


def test_a_dropped_entity_s_column_is_not_needed_and_rejects_are_told(payments, payments_model, tmp_path):
    bundle, rows = (
        load_bundle(Location.parse(payments_model)),
        pd.read_parquet(payments / "payments").drop(columns="dt"),
    )
    features = bundle.manifest.features
    spec = features.spec.model_copy(update={"entities": features.spec.entities | {"noise": "noise"}})
    with_dropped = bundle.manifest.model_copy(update={"features": features.model_copy(update={"spec": spec})})
    save_bundle(with_dropped, bundle.files, Location.parse(trained := tmp_path / "model"))
    rows.loc[rows.index[-3:], "currency"] = "CHF"
    scored = fraudray.score(rows, since="2025-02-08", model=trained)
    assert scored.rows_rejected == 3 and "Rejected 3 row(s): column 'currency' is not a" in " ".join(scored.warnings)
    with_column = fraudray.score(rows.assign(noise="a"), since="2025-02-08", model=trained)
    assert scored.to_pandas()["score"].equals(with_column.to_pandas()["score"])

    (policy := tmp_path / "policy.yaml").write_text("rules: [{name: busy, when: noise.cards_1h > 2, then: block}]")
    with pytest.raises(FraudrayError, match=r"no column.* 'noise'"):
        fraudray.score(rows, since="2025-02-08", model=trained, policy=policy)


def test_a_dropped_entity_s_column_is_needed_only_by_a_shadow_that_kept_it(ray, tmp_path):
    random, size = np.random.default_rng(0), 3000
    rows = pd.DataFrame({"id": range(size), "device": random.integers(1, 50, size), "amount": random.random(size)})
    rows = rows.assign(time=pd.date_range("2025-01-01", periods=size, freq="10min"), label=rows["amount"] > 0.7)
    spec = fraudray.Spec(
        id="id", time="time", amount="amount", label="label", lookback="2d", entities={"device": "device"}
    )
    kept = fraudray.train(rows, spec=spec, drop_entities=False, settings={"trees": 5, "adapt": False})
    dropped = fraudray.train(rows, spec=spec, out=tmp_path / "model", settings={"trees": 5, "adapt": False})
    assert not dropped.choices["entities"]["device"]["kept"]
    rows.assign(time=rows["time"] + pd.Timedelta("90D")).drop(columns="device").to_parquet(
        data := tmp_path / "a.parquet"
    )
    scored = fraudray.score(data, since="2025-04-15", model=dropped, shadow=kept, out=tmp_path / "scores")
    assert "'device'" in scored.manifest["shadow"]["error"] and scored.to_pandas()["shadow_score"].isna().all()
    explained = fraudray.explain("2999", scores=scored.out)
    assert (explained.warnings, explained.recomputed_score) == ([], pytest.approx(explained.score))
    assert fraudray.evaluate(scored, labels=data).metrics["rows"] == scored.rows_scored


@pytest.mark.parametrize("fault", ["unusable", "conflicting"])
def test_a_day_with_too_many_rejects_stops_only_the_days_that_need_it(fault, model, dumps, tmp_path, out):
    archive = shutil.copytree(dumps, tmp_path / "archive")
    day = pd.read_parquet(broken := archive / "2025-03-05.parquet")
    few = day[::25]
    rows = [day.drop(few.index), few.assign(amt=np.nan)] if fault == "unusable" else [day, few.assign(amt=1.5)]
    pd.concat(rows).to_parquet(broken)
    with pytest.raises(FraudrayError, match=r"date=2025-03-05 was not published.*cannot be used"):
        fraudray.backfill(archive, model=model, out=out, since="2025-03-04", until="2025-03-07", reasons=False)
    assert sorted(folder.name[-5:] for folder in out.glob("date=*")) == ["03-04", "03-06"]


def test_a_day_that_is_all_rejects_stops_the_days_after_it_too(model, dumps, tmp_path, out):
    archive = shutil.copytree(dumps, tmp_path / "archive")
    pd.read_parquet(broken := archive / "2025-03-05.parquet").assign(amt=np.nan).to_parquet(broken)
    with pytest.raises(FraudrayError, match=r"2025-03-05 (to|and) 2025-03-06 were not published.*cannot be used"):
        fraudray.backfill(archive, model=model, out=out, since="2025-03-04", until="2025-03-07", reasons=False)
    assert [folder.name[-5:] for folder in out.glob("date=*")] == ["03-04"]
