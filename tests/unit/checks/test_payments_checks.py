"""The checks on a simulated payments lake, whose spec has entities, `derive` and `label_applies`. They need no Ray."""

from collections import Counter
from datetime import date

import numpy as np
import pandas as pd
import pytest

from fraudray import clock
from fraudray.checks.baseline import WEEKDAY_ROWS, Baseline
from fraudray.checks.counting import Summaries, summarise
from fraudray.checks.delivery import CompletenessCheck, usual_rows
from fraudray.checks.drift import accepted_columns
from fraudray.checks.key_order import KeyOrderCheck
from fraudray.checks.layout import RunLayout
from fraudray.checks.search import find_faults, find_training_faults
from fraudray.config.specs import load_spec
from fraudray.data.reading.rows import fields, read_rows
from fraudray.features.feature_set import FeatureSet
from fraudray.features.inputs import categorical_roles
from fraudray.features.profile import Profile
from tests.support.lakes import sources_of

NIGHT = "2025-01-30"
DAYS = [str(day.date()) for day in pd.date_range(end=NIGHT, periods=21)]
TONIGHT = f"dt={NIGHT}/part-0"


class Lake:
    """Three weeks of daily files, of which a test replaces some."""

    def __init__(self, payments, scratch):
        self.spec, self.scratch = load_spec(payments / "spec.yaml"), scratch
        self.rows = {day: pd.read_parquet(payments / f"payments/dt={day}/part-0.parquet") for day in DAYS}
        self.healthy = self.summaries({f"dt={day}/part-0": rows for day, rows in self.rows.items()})

    def source(self, rows):
        rows.to_parquet(path := self.scratch / f"{len(list(self.scratch.iterdir()))}.parquet", index=False)
        return sources_of(path, self.spec)[0]

    def summaries(self, files, spec=None):
        spec, by_name = spec or self.spec, {}
        roles = [field.role for field in fields(spec)]
        for name, rows in files.items():
            [typed] = read_rows(self.source(rows), [0], spec, roles, with_compared=True)
            by_name[name] = summarise(spec, name, typed, np.full(len(rows), NIGHT in name), np.ones(len(rows), bool))
        return by_name

    def run(self, files, history=True, spec=None):
        run = Summaries()
        for part in ((self.healthy if history else {}) | self.summaries(files, spec)).values():
            run.add(part)
        return run

    def baseline(self, spec=None, profile=None, rows_a_day=0, trained_on=()):
        spec = spec or self.spec
        features = FeatureSet.fit(spec, {role: Counter() for role in categorical_roles(spec)})
        return Baseline(features, profile, rows_a_day, without_card=0, files=trained_on)

    def blamed(self, files, history=True, spec=None):
        faults = find_faults(RunLayout(self.run(files, history, spec), {}), self.baseline(spec))
        return {(fault.column, fault.file) for fault in faults}

    def lacks(self, files, paths=(), history=True, **recorded):
        layout = RunLayout(self.run(files, history), {})
        return CompletenessCheck(layout, self.baseline(**recorded), None, paths).finding()


@pytest.fixture(scope="module")
def lake(payments, tmp_path_factory):
    return Lake(payments, tmp_path_factory.mktemp("changed"))


@pytest.fixture
def tonight(lake):
    return lake.rows[NIGHT]


def test_the_lake_is_healthy(lake):
    assert (lake.blamed({}), lake.lacks({})) == (set(), None)


@pytest.mark.parametrize("day", [NIGHT, DAYS[9]])
@pytest.mark.parametrize(
    ("column", "words"),
    [
        ("status", {"approved": "APPROVED", "declined": "DECLINED"}),
        ("status", {"approved": "authorised"}),
        ("status", {"declined": "refused"}),
        ("status", {"approved": None, "declined": None}),
        ("type", {"purchase": "sale"}),
    ],
)
def test_a_compared_word_is_replaced(column, words, day, lake):
    rows = lake.rows[day]
    changed = rows.assign(**{column: rows[column].map(lambda word: words.get(word, word))})
    assert lake.blamed({f"dt={day}/part-0": changed}) == {(column, f"dt={day}/part-0")}


def test_words_are_checked_without_history(lake, tonight):
    for words, column in [({"declined": "Declined"}, "status"), ({"approved": "ok"}, "label_applies")]:
        assert lake.blamed({TONIGHT: tonight.replace({"status": words})}, history=False) == {(column, TONIGHT)}
    assert {"status", "declined", "label_applies"} == set(accepted_columns(lake.spec, ["Status"]))


def test_changes_that_decide_nothing_pass(lake, tonight):
    assert lake.blamed({TONIGHT: tonight.replace({"type": {"refund": "REFUND"}})}) == set()
    assert lake.blamed({TONIGHT: tonight[tonight["status"] == "approved"]}) == set()
    assert lake.blamed({f"dt={NIGHT}/payouts": tonight[::3].assign(type="payout")}) == set()
    derive = lake.spec.derive | {"declined": "lower(status) = 'declined'"}
    caseless = lake.spec.model_copy(update={"derive": derive, "label_applies": "upper(trim(status)) = 'APPROVED'"})
    assert lake.blamed({TONIGHT: tonight.assign(status=tonight["status"].str.title())}, False, caseless) == set()


@pytest.mark.parametrize("word", ["DECLINED", "refused"])
@pytest.mark.parametrize(
    "test",
    [
        "status LIKE 'decl_n%'",
        "starts_with(status, 'decl')",
        "regexp_matches(status, '^decl')",
        "result.status = 'declined'",
    ],
)
def test_a_word_in_a_pattern_or_a_struct_is_replaced(test, word, lake):
    spec = lake.spec.model_copy(update={"derive": lake.spec.derive | {"declined": test}, "label_applies": None})

    def nested(rows):
        return rows.assign(result=[{"status": status} for status in rows["status"]])

    files = {f"dt={day}/part-0": nested(lake.rows[day]) for day in DAYS[-6:]}
    assert lake.blamed(files, False, spec) == set()
    files[TONIGHT] = nested(lake.rows[NIGHT].replace({"status": {"declined": word}}))
    assert lake.blamed(files, False, spec) == {("result" if "result" in test else "status", TONIGHT)}


def test_a_column_that_is_only_compared_with_another(lake, tonight):
    spec = lake.spec.model_copy(update={"categorical": ()})
    files = {f"dt={day}/part-0": lake.rows[day] for day in DAYS[-6:]}
    assert lake.blamed(files, False, spec) == set()
    files[TONIGHT] = tonight.assign(card_country=tonight["card_country"] + "X")
    assert lake.blamed(files, False, spec) == {("card_country", TONIGHT)}


@pytest.mark.parametrize("column", ["card_token", "ip", "device_id", "customer_id", "merchant_id"])
def test_a_key_turns_into_one_constant(column, lake, tonight):
    constant = tonight.assign(
        **{column: tonight[column].where(tonight[column].isna(), tonight[column].dropna().iloc[0])}
    )
    assert lake.blamed({TONIGHT: constant}) == {(column, TONIGHT)}
    shards = {TONIGHT: tonight[::2], f"dt={NIGHT}/part-1": constant[1::2]}
    assert lake.blamed(shards) == {(column, f"dt={NIGHT}/part-1")}


def test_an_attack_from_one_address_is_no_constant_key(lake, tonight):
    attack = pd.concat([tonight] * 12).assign(ip="192.0.2.1")
    assert lake.blamed({TONIGHT: pd.concat([tonight, attack])}) == lake.blamed({f"dt={NIGHT}/part-1": attack}) == set()


def with_new_keys(rows):
    return rows.assign(**{key: "x" + rows[key].str[1:] for key in ("card_token", "customer_id", "device_id")})


@pytest.mark.parametrize("days", [1, 2, 12])
def test_a_new_portfolio_comes_beside_the_usual_files(days, lake):
    assert lake.blamed({f"dt={day}/part-1": with_new_keys(lake.rows[day][::3]) for day in DAYS[-days:]}) == set()


def test_new_keys_in_the_place_of_the_usual_rows_are_refused(lake, tonight):
    shards = {TONIGHT: tonight[::2], f"dt={NIGHT}/part-1": with_new_keys(tonight[1::2])}
    assert ("card_token", f"dt={NIGHT}/part-1") in lake.blamed(shards)


@pytest.mark.parametrize("name", ["wallets", "part-1"])
@pytest.mark.parametrize("days", [4, 21])
def test_a_steady_file_without_cards(name, days, lake):
    files = {f"dt={day}/{name}": lake.rows[day][::4].assign(card_token=None) for day in DAYS[-days:]}
    assert lake.blamed(files) == set()
    assert "card_token" in dict(lake.blamed(files | {TONIGHT: lake.rows[NIGHT].assign(card_token=None)}))


@pytest.mark.parametrize(("start", "stop"), [(0, 13), (9, 12), (14, 15), (21, 24)])
def test_missing_hours(start, stop, lake, tonight):
    finding = lake.lacks({TONIGHT: tonight[~tonight["auth_time"].dt.hour.between(start, stop - 1)]})
    assert finding.startswith(f"stops by {start}:00" if stop == 24 else "has hardly a row from")
    assert stop == 24 or f"to {stop}:00 on {NIGHT}" in finding


def test_a_trickle_is_told_from_a_holiday_and_a_sale(lake, tonight):
    assert all("where" in lake.lacks({TONIGHT: tonight[::step]}) for step in (4, 33))
    for rows in (tonight.sample(frac=0.4, random_state=0), pd.concat([tonight] * 5)):
        assert lake.lacks({TONIGHT: rows}) is None
    weekly = {f"dt={day}/part-0": lake.rows[day][::8] for day in DAYS[::-7]}
    assert lake.lacks(weekly) is None


def test_without_history_a_trickle_is_judged_by_training(lake, tonight):
    no_past = lake.spec.model_copy(update={"card": None, "entities": {}, "tracked": ()})

    def lacks(step, spec=no_past, **recorded):
        return lake.lacks({TONIGHT: tonight[::step]}, history=False, spec=spec, rows_a_day=len(tonight), **recorded)

    assert not lacks(30, lake.spec)  # with a card, no history means a cold start
    weekdays = [len(tonight)] * 7
    assert lacks(5, profile=Profile(edges={}, counts={WEEKDAY_ROWS: weekdays})) and lacks(30) and not lacks(5)
    weekdays[clock.day_number(date.fromisoformat(NIGHT)) % 7] //= 5
    assert not lacks(5, profile=Profile(edges={}, counts={WEEKDAY_ROWS: weekdays}))


def test_usual_rows_follow_the_day_of_the_week_and_the_latest_days():
    sizes = {day: 2000 if day % 7 < 2 else 1000 for day in range(28)}
    assert (usual_rows(sizes, 28), usual_rows(sizes, 30)) == (2000, 1000)
    assert usual_rows(sizes | {21: 9000, 27: 9000}, 28) == usual_rows(sizes | {21: 800}, 28) == 2000
    assert usual_rows(sizes | dict.fromkeys([25, 26, 27], 400), 28) == 800


def test_without_history_a_region_is_judged_by_its_share_of_training(lake, tonight):
    no_past = lake.spec.model_copy(update={"card": None, "entities": {}, "tracked": ()})
    trained_on = [{"path": f"env=a/dt=1/region={name}/a", "size": size} for name, size in (("n", 1), ("s", 7))]
    profile = Profile(edges={}, counts={WEEKDAY_ROWS: [len(tonight)] * 7})

    def lacks(folder):
        paths = [f"env=a/dt={NIGHT}{folder}"]
        return lake.lacks({TONIGHT: tonight[::8]}, paths, False, spec=no_past, profile=profile, trained_on=trained_on)

    assert lacks("") and lacks("/region=s") and not lacks("/region=n") and not lacks("/region=new")


def test_a_delivery_of_one_part_is_compared_with_that_part(lake):
    files = {f"dt={day}/region=north/a": lake.rows[day][::6] for day in DAYS[-6:]}
    files |= {f"dt={day}/region=south/a": lake.rows[day] for day in DAYS[-6:-1]}
    assert lake.lacks(files, [f"dt={NIGHT}/region=north"], history=False) is None
    assert "has only" in lake.lacks(files, [f"dt={NIGHT}"], history=False)


@pytest.mark.parametrize("key", ["card_token", "merchant_id", "txn_id"])
def test_a_sorted_file_that_is_cut_short(key, lake, tonight):
    def finding(rows):
        return KeyOrderCheck(lake.spec, [lake.source(rows)], [(lake.source(lake.rows[DAYS[-2]]), 0)]).finding()

    in_order = tonight.sort_values(key)
    assert f"sorted by '{key}'" in finding(in_order[: len(tonight) * 6 // 10])
    assert finding(in_order) is finding(in_order[::2]) is finding(tonight.sample(frac=0.6, random_state=0)) is None
    assert lake.run({TONIGHT: in_order}).unordered_files == {TONIGHT} and not lake.run({}).unordered_files


@pytest.mark.parametrize(
    ("column", "change"),
    [
        ("amount", lambda values: values * 100),
        ("mcc", lambda values: values + 10_000),
        ("status", lambda values: values.str.upper()),
        ("device_id", lambda values: None),
    ],
)
def test_training_rows_are_compared_with_each_other(column, change, lake):
    def blamed(days):
        files = {f"dt={day}/part-0": lake.rows[day].assign(**{column: change(lake.rows[day][column])}) for day in days}
        _, faults = find_training_faults(lake.run(files), Baseline.for_training(lake.baseline().features))
        return {fault.column for fault in faults}

    assert (blamed([]), blamed(DAYS[-6:])) == (set(), {column})
    assert blamed(DAYS[:6]) == (set() if column == "device_id" else {column})  # a column may be added one day
