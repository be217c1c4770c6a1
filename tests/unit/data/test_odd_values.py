"""Values that are written in a misleading way: empty dates, minor units, nested fields, zones and letter case."""

from datetime import date, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

import fraudray
from fraudray import FraudrayError, Spec
from fraudray.data.reading.unit_check import refuse_minor_units
from fraudray.data.storage.location import Location
from fraudray.models.bundle import load_bundle
from fraudray.models.old_formats import spec_to_inherit
from fraudray.runtime.tables import write_table
from tests.support.helpers import FIXTURES, typed_rows
from tests.support.lakes import sources_of

SIZE = 600


@pytest.fixture
def purchases():
    random = np.random.default_rng(0)
    seconds = np.sort(random.integers(0, 60 * 86400, SIZE))
    return pd.DataFrame(
        {
            "txn_id": [f"t{number}" for number in range(SIZE)],
            "created_at": pd.Timestamp("2025-01-05") + pd.to_timedelta(seconds, unit="s"),
            "card_token": [f"tok_{card}q" for card in random.integers(0, 40, SIZE)],
            "amount": np.exp(random.normal(3.3, 0.8, SIZE)).round(2),
            "is_fraud": random.random(SIZE) < 0.1,
        }
    )


def saved(rows, path):
    if path.suffix == ".jsonl":
        pd.DataFrame(rows).to_json(path, orient="records", lines=True)
    elif path.suffix == ".csv":
        pd.DataFrame(rows).to_csv(path, index=False)
    else:
        pq.write_table(pa.table(rows), path)
    return path


def column(path, spec, role):
    rows = pa.concat_tables(typed_rows(path, spec))
    assert not any(rows["problem"].to_pylist())
    return rows[role].to_pylist()


def proposed(path, **keys):
    return Spec.model_validate(yaml.safe_load(fraudray.init(path).text) | keys)


@pytest.mark.parametrize(
    ("real", "empty"),
    [
        ("2025-03-01 10:00:00", "0000-00-00 00:00:00"),
        ("2025-03-01", "0000-00-00"),
        ("2025-03-01T10:00:00Z", "0001-01-01T00:00:00Z"),
        ("3/21/2025 10:00:00 AM", "1/1/0001 12:00:00 AM"),
        ("21.03.2025", "00.00.0000"),
        ("20250301", "00000000"),
        ("2025-03-01", "NaT"),
        ("2025-03-01", "N/A"),
        ("2025-03-01 10:00:00", "1970-01-01 00:00:00"),
        (1740823200, 0),
        (datetime(2025, 3, 1), datetime(1, 1, 1)),
        (date(2025, 3, 1), date(1, 1, 1)),
    ],
)
def test_an_empty_date_makes_no_fraud(real, empty, tmp_path):
    spec = Spec(amount="amount", label="fraud", derive={"fraud": "chargeback_date IS NOT NULL"})
    for dates in ([real, empty, None], [empty] * 3):
        path = saved({"amount": [1, 2, 3], "chargeback_date": dates}, tmp_path / "a.parquet")
        assert column(path, spec, "label") == [value == real for value in dates]


def test_an_empty_date_costs_no_row_and_other_zeros_stay(tmp_path):
    rows = {"at": ["2025-03-02"] * 2, "born": ["1980-01-01", "0000-00-00"], "seen": ["2025-03-01", "0001-01-01"]}
    path = saved(rows | {"fee": [0, 5], "wait_time": [0, 12]}, tmp_path / "a.csv")
    derive = {"age": "date_diff('day', seen, \"at\")", "own": "seen <> '0000-00-00'"}
    derive |= {"both": "fee IS NOT NULL AND wait_time IS NOT NULL"}
    spec = Spec(time="at", birth_date="born", numeric=list(derive), derive=derive)
    np.testing.assert_array_equal(column(path, spec, "input.age"), [1, np.nan])
    assert column(path, spec, "input.both") == [1, 1]
    assert column(path, spec, "input.own") == [1, 0]


def test_init_sees_no_label_in_empty_dates(purchases, tmp_path):
    dates = (purchases.created_at + pd.Timedelta("9D")).astype(str).where(purchases.is_fraud, "0000-00-00 00:00:00")
    path = saved(purchases.drop(columns="is_fraud").assign(chargeback_date=dates), tmp_path / "a.csv")
    assert column(path, proposed(path), "label") == list(purchases.is_fraud)


@pytest.mark.parametrize("name", ["amount_minor", "amount"])
def test_minor_units_differ_by_currency(name, purchases, tmp_path):
    codes, rates = np.resize(["usd", "jpy", "kwd"], SIZE), {"USD": 1, "JPY": 0.005, "KWD": 4}
    minor = (purchases.amount * np.resize([100, 200, 250], SIZE)).round().astype(int)
    path = saved(purchases.drop(columns="amount").assign(currency=codes, **{name: minor}), tmp_path / "a.csv")
    spec = proposed(path, rates=rates)
    np.testing.assert_allclose(column(path, spec, "amount"), purchases.amount, atol=0.003)
    for derive in ({}, {name: f"{name} / 100"}):
        silent = spec.model_copy(update={"minor_units": None, "derive": derive})
        with pytest.raises(FraudrayError, match=r"one in JPY.*minor_units"):
            refuse_minor_units(sources_of(path, silent), silent)


def test_whole_units_are_not_taken_for_minor_ones(purchases, tmp_path):
    rows = purchases.assign(
        currency=np.resize(["USD", "JPY"], SIZE), amount=purchases.amount * np.resize([1, 70], SIZE)
    )
    path = saved(rows, tmp_path / "a.csv")
    spec = proposed(path, rates={"USD": 1, "JPY": 0.005})
    assert spec.minor_units is None
    refuse_minor_units(sources_of(path, spec), spec)


@pytest.mark.parametrize("kind", ["parquet", "jsonl", "pandas"])
def test_nested_values_are_structs_in_any_form(kind, tmp_path):
    rows = {
        "payment": [{"cents": 1250, "card": {"id": 4000000000000000001}}, {"cents": 5, "card": None}],
        "device": [{"os": "ios"}, None],
        "items": [[{"price": 1.5}, {"price": 2.0}], []],
        "fees": [[1, 2], [4]],
    }
    if kind == "pandas":
        [path] = write_table(pd.DataFrame(rows), Location.parse(tmp_path))
    else:
        path = saved(rows, tmp_path / f"a.{kind}")
    derive = {"amount": "payment.cents / 100", "pan": "payment.card.id", "os": "device.OS", "count": "len(items)"}
    derive |= {"first": "coalesce(items[1].price, 0)", "fee": "list_aggregate(fees, 'sum')"}
    spec = Spec(amount="amount", card="pan", categorical=["os"], numeric=["count", "first", "fee"], derive=derive)
    assert column(path, spec, "amount") == pytest.approx([12.5, 0.05])
    assert column(path, spec, "card") == ["4000000000000000001", None]
    expected = {"os": ["ios", None], "count": [2, 0], "first": [1.5, 0], "fee": [3, 4]}
    assert {name: column(path, spec, f"input.{name}") for name in expected} == expected


def test_a_json_file_without_an_inner_key_has_missing_values(tmp_path):
    spec = Spec(categorical=["os"], derive={"os": "device.os"})
    for devices in ([{"ip": "a"}, {}], [None, None]):
        assert column(saved({"device": devices}, tmp_path / "a.jsonl"), spec, "input.os") == [None, None]


def test_init_proposes_the_same_for_nested_json_as_for_structs(purchases, tmp_path):
    rows = purchases.assign(created_at=[{"$date": f"{time.isoformat()}Z"} for time in purchases.created_at])
    paths = [saved(rows, tmp_path / name) for name in ("a.jsonl", "a.parquet")]
    from_json, from_structs = map(proposed, paths)
    assert (from_json.time, from_json.derive) == (from_structs.time, from_structs.derive)
    assert column(paths[0], from_json, "time") == list(purchases.created_at.astype("int64") // 1000)


def test_init_says_that_a_name_is_in_the_header_twice(purchases, tmp_path):
    rows = purchases.assign(to=7).rename(columns={"card_token": "Account", "to": "Account"})
    assert "2 columns are named 'Account'" in fraudray.init(saved(rows, tmp_path / "a.csv")).text


@pytest.mark.parametrize(
    "zones", [("Asia/Tokyo", "America/Bogota"), ("+09:00", "-05:00"), ("UTC+09:00", "UTC-05:00"), ("Asia/Tokyo",) * 2]
)
def test_init_reads_local_times_in_their_own_zone(zones, purchases, tmp_path):
    hours = np.resize([9, 9 if zones[0] == zones[1] else -5], SIZE)
    local = purchases.created_at + pd.to_timedelta(hours, unit="h")
    path = saved(purchases.assign(created_at=local, timezone=np.resize(zones, SIZE)), tmp_path / "a.csv")
    assert column(path, proposed(path), "time") == list(purchases.created_at.astype("int64") // 1000)


@pytest.mark.parametrize(
    ("first", "are_equal"),
    [
        ("a0B5g000001XyZa", False),
        ("aB", False),
        ("Ann.Lee@Example.com", True),
        ("9F86D081884C7D65", True),
        ("0xAbC", True),
        ("6F9619FF-8B86-D011-B42D-00C04FC964FF", True),
        ("FE80::1", True),
    ],
)
def test_letter_case_tells_entity_keys_apart(first, are_equal, tmp_path):
    path = saved({"at": ["2025-03-01"] * 2, "key": [first, first.swapcase()], "shop": [1, 1]}, tmp_path / "a.csv")
    for key, name in (("key", "key"), (["shop", "key"], "shop+key")):
        for ignored in ([], [name]):
            spec = Spec(time="at", entities={"account": key}, ignore_case=ignored)
            assert len(set(column(path, spec, "entity.account"))) == (1 if are_equal or ignored else 2)


def test_init_ignores_the_case_of_street_addresses(purchases, tmp_path):
    streets = np.resize([f"{number} High Street" for number in range(70)], SIZE)
    spec = proposed(saved(purchases.assign(shipping_address=streets), tmp_path / "a.csv"))
    assert spec.ignore_case == tuple(spec.entities.values()) == ("shipping_address",)


def test_a_stored_model_keeps_ignoring_case_and_its_successor_does_not():
    manifest = load_bundle(Location.parse(FIXTURES / "format-3/hindsight/model")).manifest
    spec = manifest.features.spec
    assert spec.entities and set(spec.ignore_case) == set(spec.entities.values())
    assert spec_to_inherit(spec, manifest.format_version).ignore_case == ()
