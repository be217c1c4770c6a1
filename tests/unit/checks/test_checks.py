"""The checks by file and by day, on simulated rows and without Ray."""

import pickle
from datetime import date
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fraudray import clock
from fraudray.checks.baseline import Baseline
from fraudray.checks.counting import Summaries, summarise
from fraudray.checks.delivery import CompletenessCheck, repeated_delivery
from fraudray.checks.drift import Drift
from fraudray.checks.faults import describe
from fraudray.checks.layout import RunLayout
from fraudray.checks.rhythm import RhythmCheck
from fraudray.checks.search import find_faults, find_training_faults
from fraudray.clock import DAY, HOUR
from fraudray.data.storage.location import Location
from fraudray.models.bundle import load_bundle
from tests.support.helpers import FIXTURES, typed_rows

MODELS = {1: "format-1/model", 2: "format-2/trees/model"}
NIGHT = clock.day_number(date(2025, 3, 5))
DAYS = range(NIGHT - 14, NIGHT + 1)
NAMES = ["card", "merchant", "category", "input.gender"]


@cache
def baseline(model_format=2):
    model = load_bundle(Location.parse(FIXTURES / MODELS[model_format])).manifest
    return Baseline(model.features, model.profile, model.training.rows_a_day, model.training.without_card)


@pytest.fixture(scope="module")
def rows(dumps):
    """Typed rows of 300 cards, which is about 600 a day."""
    days = [table for day in DAYS for table in typed_rows(dumps / f"{clock.day_of(day)}.parquet", baseline().spec)]
    rows = pa.concat_tables(days).to_pandas().astype(dict.fromkeys(NAMES, object))
    return rows[rows["card"].str[-3:] < "300"].assign(day=lambda its: its["time"] // DAY).reset_index(drop=True)


@pytest.fixture(scope="module")
def daily(rows):
    return {name: summarised_file(name, its) for name, its in lake(rows).items()}


@pytest.fixture(scope="module")
def halves(rows):
    return {name: summarised_file(name, its) for name, its in lake(rows, rows.index % 2).items()}


def summarised(name, rows, is_input):
    table = {role: rows[role].to_numpy() for role in rows.columns.drop(NAMES)}
    table |= {role: pa.array(rows[role], pa.string()).dictionary_encode() for role in NAMES}
    return summarise(baseline().spec, name, pa.table(table), np.full(len(rows), is_input), np.ones(len(rows), bool))


def summarised_file(name, rows):
    return summarised(name, rows, is_input=name.startswith(name_of(NIGHT, "")))


def lake(rows, by=None, named="part-{}"):
    """Files by their names, in a folder for each day."""
    groups = rows.groupby(["day", np.zeros(len(rows), int) if by is None else by])
    return {f"date={clock.day_of(day)}/{named.format(key)}": its for (day, key), its in groups}


def name_of(day, part="part-0"):
    return f"date={clock.day_of(day)}/{part}"


def layout_of(files, model_format=2):
    """The run that reads these files, each given by its rows or by their summaries."""
    run = Summaries()
    for name, rows in files.items():
        run.add(rows if isinstance(rows, Summaries) else summarised_file(name, rows))
    return RunLayout(run, baseline(model_format).features.vocabularies)


def blamed(files, model_format=2):
    """The columns at fault, each with the files that are named."""
    layout, named = layout_of(files, model_format), {}
    for fault in find_faults(layout, baseline(model_format)):
        named.setdefault(fault.column, set()).update([fault.file] if fault.file else layout.holders(fault.days))
    return named


def times(factor):
    return lambda rows: rows.assign(amount=rows["amount"] * np.float32(factor))


def emptied(role):
    return lambda rows: rows.assign(**{role: None})


def respelt(role):
    """Of the same length, so that only the values show it."""
    return lambda rows: rows.assign(**{role: "x" + rows[role].str[1:]})


def shifted(hours):
    return lambda rows: rows.assign(time=rows["time"] + hours * HOUR)


BREAKAGES = {
    "cents": ("amt", times(100)),
    "thousands": ("amt", times(0.001)),
    "flipped sign": ("amt", times(-1)),
    "zero": ("amt", times(0)),
    "cards respelt": ("cc_num", respelt("card")),
    "cards emptied": ("cc_num", emptied("card")),
    "merchants respelt": ("merchant", respelt("merchant")),
    "merchants emptied": ("merchant", emptied("merchant")),
    "categories respelt": ("category", respelt("category")),
    "categories with spaces": ("category", lambda rows: rows.assign(category=rows["category"].str.replace("_", " "))),
    "one placeholder": ("category", lambda rows: rows.assign(category="unknown")),
    "categories emptied": ("category", emptied("category")),
}


@pytest.mark.parametrize("model_format", MODELS)
@pytest.mark.parametrize("way", BREAKAGES)
def test_the_broken_one_of_two_files_is_named_in_the_input_and_in_the_history(way, model_format, rows, halves):
    (column, change), files = BREAKAGES[way], lake(rows, rows.index % 2)
    for name in (name_of(NIGHT, "part-1"), name_of(NIGHT - 6)):
        assert blamed(halves | {name: change(files[name])}, model_format) == {column: {name}}


@pytest.mark.parametrize("model_format", MODELS)
@pytest.mark.parametrize(
    "way", ["cents", "flipped sign", "cards respelt", "merchants emptied", "categories respelt", "clock"]
)
@pytest.mark.parametrize("broken_days", [DAYS[-1:], DAYS[:7], DAYS[7:14]], ids=["night", "older half", "newer half"])
def test_broken_days_are_named_and_healthy_ones_are_not(broken_days, way, model_format, rows, daily):
    (column, change), files = BREAKAGES.get(way, ("trans_date_trans_time", shifted(6))), lake(rows)
    broken = {name_of(day): change(files[name_of(day)]) for day in broken_days}
    assert blamed(daily | broken, model_format) == {column: set(broken)}


@pytest.mark.parametrize("way", ["cents", "flipped sign", "cards respelt"])
def test_a_broken_day_inside_one_large_file_is_named_by_its_date(way, rows):
    (column, change), is_broken = BREAKAGES[way], rows["day"] == NIGHT - 3
    layout = layout_of({"archive": pd.concat([rows[~is_broken], change(rows[is_broken])])})
    told = describe(find_faults(layout, baseline()), layout)
    assert list(told) == [column] and told[column].endswith(" 2025-03-02 (archive).")


@pytest.mark.parametrize(
    ("way", "model_format"), [("cents", 1), ("cents", 2), ("flipped sign", 2), ("cards emptied", 2)]
)
def test_a_lone_night_is_judged_too(way, model_format, rows):
    night, (column, change), name = rows[rows["day"] == NIGHT], BREAKAGES[way], name_of(NIGHT, "part-1")
    files = lake(night, night.index % 2)
    assert blamed(files | {name: change(files[name])}, model_format) == {column: {name}}


@pytest.mark.parametrize("hour", [8, 12, 17])
def test_a_change_to_cents_in_mid_day(hour, rows, daily):
    night = rows[rows["day"] == NIGHT]
    is_later = night["time"] // HOUR % 24 >= hour
    assert blamed(daily | {name_of(NIGHT): pd.concat([night[~is_later], times(100)(night[is_later])])}) == {
        "amt": {name_of(NIGHT)}
    }
    assert blamed(daily | {name_of(NIGHT): pd.concat([night[~is_later], times(4)(night[is_later])])}) == {}


def test_a_sparse_table_is_judged_as_a_whole(rows):
    assert list(blamed(lake(times(100)(rows[::40])))) == ["amt"]
    assert blamed(lake(rows[::40])) == {}


@pytest.mark.parametrize("named", ["kind={}/part-0", "{}", "part-{:.0}"], ids=["folder", "name", "content"])
def test_a_slice_is_compared_with_its_like(named, rows):
    kind = np.select(
        [rows["category"] == "home", rows.index % 12 == 0, rows.index % 3 == 1], ["home", "back", "pos"], "web"
    )
    rows = rows.assign(
        amount=rows["amount"] * np.select([kind == "home", kind == "back"], [12, -1], 1).astype(np.float32),
        merchant=rows["merchant"].where(kind != "pos"),
    )
    if named.startswith("part"):
        kind, named = pd.factorize(kind)[0], "part-{}"
    files = lake(rows, kind, named)
    assert blamed(files, 1) == {}
    web = list(files)[-1] if named != "part-{}" else max(list(files)[-4:], key=lambda name: len(files[name]))
    assert blamed(files | {web: times(100)(files[web])}, 1) == {"amt": {web}}


def test_a_slice_that_loses_a_column_is_named_although_others_never_had_it(rows):
    channel = np.where(rows.index % 2, "pos", "web")
    files = lake(rows.assign(merchant=rows["merchant"].where(channel == "web")), channel, "channel={}/part-0")
    assert blamed(files) == {}
    web = name_of(NIGHT, "channel=web/part-0")
    assert blamed({name: its for name, its in files.items() if name != web}) == {}
    assert blamed(files | {web: emptied("merchant")(files[web])}) == {"merchant": {web}}


def test_hourly_files_and_a_first_file_of_refunds_are_ordinary(rows):
    assert blamed(lake(rows, rows["time"] // HOUR % 24, "hour={}/part-0")) == {}
    night = rows[rows["day"] == NIGHT]
    assert blamed(lake(rows) | {name_of(NIGHT, "part-1"): times(-1)(night[::8])}) == {}
    assert blamed({name_of(NIGHT, "refunds"): times(-1)(night)}) == {}


def test_a_wave_of_card_testing_is_ordinary(rows):
    wave = rows.sample(3000, random_state=0).assign(day=NIGHT, amount=np.float32(0.5), merchant="new", category="home")
    wave = wave.assign(card=np.arange(3000).astype(str), time=NIGHT * DAY + 3 * HOUR + np.arange(3000) * 10**6)
    rows = pd.concat([rows, wave], ignore_index=True)
    assert blamed(lake(rows)) == blamed(lake(rows, rows["time"] // HOUR % 24, "hour={}/part-0")) == {}


def test_a_small_wave_that_fills_one_hour_s_file_is_ordinary(rows):
    files, name = lake(rows, rows["time"] // HOUR % 24, "hour={}/part-0"), name_of(NIGHT, "hour=14/part-0")
    assert blamed(files | {name: times(0.01)(files[name])}) == {"amt": {name}}
    wave = times(0.01)(files[name]).assign(merchant=np.where(np.arange(len(files[name])) % 20, "shop", "other"))
    assert blamed(files | {name: respelt("card")(wave)}) == {}


def test_summer_time_and_late_weekends_are_ordinary(rows):
    def moved(hours):
        return lake(rows.assign(time=rows["day"] * DAY + (rows["time"] + hours * HOUR) % DAY))

    assert blamed(moved((rows["day"] > NIGHT - 3) * 1)) == blamed(moved((rows["day"] % 7 == NIGHT % 7) * 4)) == {}


def test_scores_that_need_only_one_spelling_are_not_spoilt(rows):
    rows = rows.assign(card=rows["card"].where(rows["day"] < NIGHT - 3, "x" + rows["card"]))
    [fault] = find_faults(layout_of(lake(rows)), baseline())
    spans = range(NIGHT - 9, NIGHT - 3), range(NIGHT - 4, NIGHT), range(NIGHT - 3, NIGHT + 1)
    assert [fault.spoils(days) for days in spans] == [False, True, False]


def delivered(rows, start, stop, cut=0, extra=None):
    """What is said of a delivery of the night's hours from `start` to `stop`, after dumps that were cut at `cut`."""
    hour = (rows["time"] - NIGHT * DAY) / HOUR
    history = rows[hour < start].assign(day=((hour - cut) // 24).astype(int) + NIGHT - 1)
    layout = layout_of(lake(history) | {name_of(NIGHT): pd.concat([rows[hour.between(start, stop)], extra])})
    return CompletenessCheck(layout, baseline(), None).finding()


def test_a_delivery_that_stops_in_mid_day(rows):
    assert delivered(rows, 0, 13).startswith("stops by 13:00 on 2025-03-05")
    assert delivered(rows, -6, 11, cut=18).startswith("stops by 11:00")
    assert delivered(rows, -48, 15).startswith("stops by 15:00")
    assert delivered(rows, 0, 13, extra=rows[:5000:300]).startswith("stops by 13:00")


def test_ordinary_deliveries_are_complete(rows):
    after_midnight = rows[-9:].assign(time=(NIGHT + 1) * DAY + np.arange(9) * 10**8)
    assert delivered(rows, 0, 24, extra=pd.concat([rows[:5000:300], after_midnight])) is None
    assert [delivered(rows, cut - 24, cut, cut) for cut in range(1, 24, 3)] == [None] * 8
    assert delivered(rows[::60], 0, 15) is None
    in_office_hours = rows[(rows["time"] // HOUR % 24).between(8, 16)]
    assert delivered(in_office_hours, 0, 24) is None


def test_yesterday_s_dump_is_told_from_new_rows_of_yesterday(rows):
    past = rows[rows["day"] < NIGHT]
    yesterday = past[past["day"] == NIGHT - 1]
    again = layout_of(lake(past) | {name_of(NIGHT): yesterday})
    assert "its rows are from 2025-03-04" in repeated_delivery(again, NIGHT)
    assert repeated_delivery(again, NIGHT - 1) is None
    other_region = layout_of(lake(past.drop(yesterday.index[::3])) | {name_of(NIGHT): yesterday[::3]})
    assert repeated_delivery(other_region, NIGHT) is None


def test_summaries_are_small_and_do_not_depend_on_batches(rows):
    rows = rows.assign(card=(rows.index % 5000).astype(str))
    whole, pieces = summarised("a", rows, True), Summaries()
    for start in range(7):
        pieces.add(summarised("a", rows.sample(frac=1, random_state=0)[start::7], True))

    def plain(summary):
        samples = {role: (list(its.hashes), list(its.rows), its.lengths) for role, its in summary.samples.items()}
        return list(summary.counts), samples

    assert plain(whole.files["a"]) == plain(pieces.files["a"])
    assert list(map(plain, whole.days().values())) == list(map(plain, pieces.days().values()))
    assert len(pickle.dumps(whole.files["a"])) < 6000
    assert str(whole.files["a"].samples["card"].hashes[0]) not in repr(whole)


def test_a_history_or_an_input_of_some_cards_that_begins_in_mid_day_is_no_shifted_clock(shared_data):
    past, future = (
        pa.concat_tables(typed_rows(shared_data / f"sparkov/fraud{part}.parquet", baseline().spec))[cut].to_pandas()
        for part, cut in (("Train", slice(-60_000, None)), ("Test", slice(60_000)))
    )
    past, future = (rows.astype(dict.fromkeys(NAMES, object)) for rows in (past, future))
    future = future[future["card"].isin(future["card"].unique()[::5])]
    files = {"past": summarised("past", past, False), "future": summarised("future", future, True)}
    assert not list(RhythmCheck("time", layout_of(files), None).faults())


def drift_warnings(moved=(), rows=100_000, alert_times=1, **options):
    """What is said of a run like training, but with every row of the `moved` features in their last bin."""
    profile = baseline().profile
    counts = profile.counts | {name: [0] * (len(profile.counts[name]) - 2) + [rows, 0] for name in moved}
    drift = Drift(baseline().features, profile, counts, rows, **options)
    return " ".join(drift.report(profile.alert_rate * alert_times, rows, 100_000, [])["changes"])


def test_drift_warns_of_the_row_s_own_features_and_not_of_the_age_of_the_data():
    assert drift_warnings() == drift_warnings(["card.count_all", "card.sum_all"]) == ""
    assert "amount (PSI" in drift_warnings(["amount"])
    assert "hour (PSI" in drift_warnings(["hour"], 4000) and "typical day" in drift_warnings(rows=4000)
    assert drift_warnings(["hour"], 4000, is_whole_day=False) == ""
    assert drift_warnings(alert_times=2.5, rows=500, is_whole_day=False) == ""
    assert "threshold alerts on" in drift_warnings(alert_times=30)


def test_the_last_training_day_may_have_any_rhythm_but_an_inner_one_may_not(rows):
    def faults(day):
        moved = rows["day"] * DAY + (rows["time"] + 8 * HOUR) % DAY
        archive = summarised("archive", rows.assign(time=rows["time"].where(rows["day"] != day, moved)), True)
        return find_training_faults(archive, Baseline.for_training(baseline().features))[1]

    assert faults(NIGHT) == [] and [fault.days for fault in faults(NIGHT - 3)] == [{NIGHT - 3}]
