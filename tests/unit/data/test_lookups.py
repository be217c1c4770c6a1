"""Lookups without Ray: the spec, the index, and the join against DuckDB's ASOF JOIN."""

from datetime import UTC, datetime

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pydantic import ValidationError

from fraudray import FraudrayError, Spec, clock
from fraudray.config.specs import load_spec
from fraudray.data.lookups import indexing
from fraudray.data.lookups.tables import open_tables
from fraudray.data.reading.listing import list_files
from fraudray.data.reading.rows import fields, read_rows, spec_columns
from fraudray.data.reading.source import inspect_all
from fraudray.data.reading.span import Span
from fraudray.data.reading.values.compared import compared_columns
from fraudray.data.storage.location import Location

START = int(datetime(2025, 3, 1, tzinfo=UTC).timestamp()) * clock.SECOND
SHOPS = "merchant,valid_from,risk,tier\n7,2025-03-01,1.5,low\n7,2025-03-03,2.5,high\n8,2025-03-02,4,low\n"
PAYMENTS = """time,merchant,amount
2025-03-02 10:00,7,10
2025-03-03 00:00,007,10
2025-03-01 23:59,8,10
2025-03-04 10:00,9,10
"""


def shop_spec(folder, shops=SHOPS, lookup=None, **keys):
    if shops:
        (folder / "shops.csv").write_text(shops)
    shop = {"from": folder / "shops.csv", "key": "merchant", "as_of": "valid_from"} | (lookup or {})
    return Spec(**{"time": "time", "amount": "amount", "lookups": {"shop": shop}, "numeric": ["shop.risk"]} | keys)


def indexes_for(spec, folder, keep=()):
    tables = open_tables(spec, [*spec_columns(spec), *keep])
    return {
        name: indexing.index_lookup(table, spec, Location.parse(folder / "scratch")) for name, table in tables.items()
    }


def joined(spec, folder, payments=PAYMENTS, keep=()):
    if isinstance(payments, str):
        (path := folder / "payments.csv").write_text(payments)
    else:
        pq.write_table(payments, path := folder / "payments.parquet", row_group_size=700)
    [source], roles = inspect_all(list_files(path).files, spec), [field.role for field in fields(spec)]
    batches = read_rows(
        source, range(len(source.group_rows)), spec, roles, keep, lookups=indexes_for(spec, folder, keep)
    )
    return pa.concat_tables(batches)


def risks(rows):
    return [None if np.isnan(risk) else risk for risk in rows["input.shop.risk"].to_pylist()]


def test_words_compared_with_a_lookups_column_are_read_for_the_spelling_check(tmp_path):
    spec = shop_spec(tmp_path, derive={"is_high": "shop.tier = 'high'"}, numeric=["is_high"])
    [compared] = compared_columns(spec)
    assert (compared.column, compared.words) == ("shop.tier", {"high"})
    (path := tmp_path / "payments.csv").write_text(PAYMENTS)
    [source], roles = inspect_all(list_files(path).files, spec), [field.role for field in fields(spec)]
    [rows] = read_rows(source, [0], spec, roles, with_compared=True, lookups=indexes_for(spec, tmp_path))
    assert rows[compared.role].to_pylist() == ["low", "high", None, None]


@pytest.mark.parametrize("seed", range(8))
def test_the_join_equals_an_asof_join(tmp_path, monkeypatch, seed):
    random = np.random.default_rng(seed)
    monkeypatch.setattr(indexing, "ROWS_A_SHARD", [10**6, 400, 7][seed % 3])
    key, keys, size = ["merchant", "region"][: 1 + seed % 2], int(random.choice([3, 60, 2500])), 3000

    def drawn(time, microseconds):
        """Few instants, so that many rows fall on a version's very time, or a microsecond beside it."""
        times = START + random.integers(0, 12, size) * 7 * clock.HOUR + random.choice(microseconds, size)
        merchants = pd.Series(random.integers(1, keys + 1, size), dtype="Int64").mask(random.random(size) < 0.05)
        regions = random.choice(np.array(["NA", "eu", "Eu", None]), size)
        return pd.DataFrame(
            {"merchant": merchants, "region": regions, time: pd.to_datetime(times, unit="us", utc=True)}
        )

    shops = drawn("valid_from", [0, 0, 1]).drop_duplicates([*key, "valid_from"])
    shops["risk"] = pd.Series(random.integers(0, 999, len(shops)) / 4, shops.index).mask(lambda risk: risk < 20)
    shops["tier"] = random.choice(np.array(["low", "high", None]), len(shops))
    payments = drawn("time", [-1, 0, 0, 1]).assign(amount=2.0, place=range(size))
    (tmp_path / "shops").mkdir()
    shops[::2].to_parquet(tmp_path / "shops/a.parquet", row_group_size=500, index=False)
    if seed < 4:
        shops[1::2].to_parquet(tmp_path / "shops/b.parquet", index=False)
    else:
        shops[1::2].to_csv(tmp_path / "shops/b.csv", index=False)
    derive = {"exposure": "CASE WHEN shop.tier = 'high' THEN shop.risk * amount ELSE -1 END"}
    lookup, numeric = {"from": tmp_path / "shops", "key": key}, ["shop.risk", "exposure"]
    spec = shop_spec(tmp_path, None, lookup, derive=derive, numeric=numeric, categorical=["shop.tier"])

    ours = joined(spec, tmp_path, pa.Table.from_pandas(payments))

    same_key = " AND ".join(f"payments.{name} = shop.{name}" for name in key)
    expected = duckdb.sql(
        f"""SELECT risk, tier, {derive["exposure"]} AS exposure
        FROM payments ASOF LEFT JOIN shops AS shop ON {same_key} AND time >= valid_from ORDER BY place"""
    ).to_arrow_table()
    assert 0 < expected["risk"].null_count < size and not ours["problem"].to_numpy().any()
    assert risks(ours) == expected["risk"].to_pylist()
    assert ours["input.shop.tier"].to_pylist() == expected["tier"].to_pylist()
    np.testing.assert_array_equal(ours["input.exposure"], expected["exposure"].to_numpy())


def test_a_looked_up_column_serves_in_every_role(tmp_path):
    (tmp_path / "tiers.jsonl").write_text('{"name": "low", "limits": {"daily": 5}}\n{"name": "high", "limits": null}\n')
    lookups = shop_spec(tmp_path).lookups | {
        "tier": {"from": tmp_path / "tiers.jsonl", "key": "name", "by": "shop.tier", "as_of": "none"}
    }
    roles = {"entities": {"band": "shop.tier"}, "label_applies": "shop.risk < 2", "amount": "converted"}
    roles["aggregates"] = {
        "peak": {"by": "band", "op": "max", "of": "shop.risk", "last": "1d", "where": "shop.risk > 2"}
    }
    derive = {"converted": "amount * coalesce(shop.risk, 1)", "is_over": "amount > tier.limits.daily"}
    spec = shop_spec(tmp_path, lookups=lookups, derive=derive, numeric=["shop.risk", "is_over"], **roles)

    rows = joined(spec, tmp_path, keep=["Shop.Valid_From", "shop.merchant"])

    assert spec.input_columns == ["time", "amount", "merchant"]
    assert risks(rows) == [1.5, 2.5, None, None]
    assert rows["amount"].to_pylist() == [15, 25, 10, 10]
    assert rows["entity.band"].to_pylist() == ["low", "high", None, None]
    assert rows["where.peak"].to_pylist() == [0, 1, 0, 0] and rows["tracked.shop.risk"][1].as_py() == 2.5
    assert rows["applies"].to_pylist() == [True, False, False, False]
    np.testing.assert_array_equal(rows["input.is_over"], [1, np.nan, np.nan, np.nan])
    assert rows["kept.Shop.Valid_From"].to_pylist() == ["2025-03-01", "2025-03-03", None, None]


@pytest.mark.parametrize(
    ("folder", "as_of"), [("dt=2025-03-0{}", "dt"), ("day=2025030{}", "day"), ("2025-03-0{}", "folder")]
)
def test_a_dated_folder_holds_from_the_start_of_its_local_day(tmp_path, folder, as_of):
    for day, lines in {1: "7,1.5", 2: "8,4", 3: "7,2.5"}.items():
        (place := tmp_path / "shops" / folder.format(day)).mkdir(parents=True)
        (place / "shops.csv").write_text(f"merchant,risk\n{lines}\n")
    spec = shop_spec(tmp_path, None, {"from": tmp_path / "shops", "as_of": as_of}, timezone="Asia/Tokyo")
    assert risks(joined(spec, tmp_path)) == [1.5, 2.5, None, None]


def test_times_of_a_table_are_read_as_warehouses_write_them(tmp_path):
    shops = "merchant,valid_from,risk\n7,0001-01-01,1\n7,9999-12-31 00:00:00,2\n8,1900-01-01,3\n"
    assert risks(joined(shop_spec(tmp_path, shops), tmp_path)) == [1, 1, 3, None]
    # In the transactions' unit, these seconds would be in 1970, and so long before any row.
    shops, seconds = "merchant,valid_from,risk\n7,1740960000,2\n", (1740959999, 1740960000)
    payments = "time,merchant,amount\n" + "".join(f"{second}000,7,1\n" for second in seconds)
    assert risks(joined(shop_spec(tmp_path, shops, time_unit="ms"), tmp_path, payments)) == [None, 2]


def test_the_whole_table_decides_its_decimal_mark(tmp_path):
    shops = "merchant;valid_from;risk\n7;2025-03-01;1,500\n99;2025-03-01;0,25\n"
    assert risks(joined(shop_spec(tmp_path, shops), tmp_path)) == [1.5, 1.5, None, None]


@pytest.mark.parametrize(
    ("shops", "lookup", "message"),
    [
        (SHOPS + "4111111111111111,2025-03-02,1,a\n04111111111111111,2025-03-02,2,b\n", {}, "two rows.*2025-03-02"),
        (SHOPS, {"as_of": "none"}, "two rows for one 'merchant'. .*name their column of times"),
        (SHOPS + "9,,1,low\n", {}, r"1 row\(s\) of the lookup 'shop' have no readable as_of"),
        (SHOPS.replace("risk", "hazard"), {}, "no column 'risk'"),
        (SHOPS, {"as_of": "since"}, "no column 'since'. It is the as_of"),
        (SHOPS, {"as_of": "folder"}, "no date in the path"),
        (SHOPS.splitlines()[0] + "\n", {}, "has no rows"),
        (SHOPS, {"from": "absent.csv"}, "matches no file.*--lookup shop=PATH"),
    ],
)
def test_a_table_that_cannot_be_used_is_refused(tmp_path, shops, lookup, message):
    with pytest.raises(FraudrayError, match=message) as refusal:
        joined(shop_spec(tmp_path, shops, lookup), tmp_path)
    assert "4111" not in str(refusal.value)


def test_a_few_rows_without_a_time_cost_only_themselves(tmp_path):
    spec = shop_spec(tmp_path, SHOPS + "7,soon,9,low\n" + "".join(f"m{n},2025-01-01,1,low\n" for n in range(200)))
    assert "1 row(s)" in indexes_for(spec, tmp_path)["shop"].warnings[0]
    assert risks(joined(spec, tmp_path)) == [1.5, 2.5, None, None]


@pytest.mark.parametrize(
    ("changed", "spoilt_days"),
    [
        (SHOPS + "7,2025-03-04,3,high\n", [4]),
        (SHOPS.replace("1.5", "1.6"), [1, 2]),
        (SHOPS.replace("7,2025-03-01,1.5,low\n", ""), [1, 2]),
        (SHOPS.replace("8,", "9,"), [2, 3, 4]),
        (SHOPS.replace("low", "unread"), []),
        ("\n".join([SHOPS.splitlines()[0], *SHOPS.splitlines()[:0:-1]]), []),
    ],
)
def test_a_days_checksum_covers_only_the_versions_that_held_on_it(tmp_path, changed, spoilt_days):
    zone = "America/Chicago"
    before, after = (
        indexes_for(shop_spec(tmp_path, shops, timezone=zone), tmp_path)["shop"].checksums for shops in (SHOPS, changed)
    )
    spans = {day: Span.of_day(datetime(2025, 3, day).date(), zone) for day in (1, 2, 3, 4)}
    assert [day for day, span in spans.items() if before.during(span) != after.during(span)] == spoilt_days


@pytest.mark.parametrize(
    ("lookup", "keys", "message"),
    [
        ({"as_of": None}, {}, "needs as_of"),
        ({"by": ["a", "b"]}, {}, "as many columns"),
        ({}, {"time": None}, "needs 'time'"),
        ({}, {"label": "shop.is_fraud"}, "cannot come from a lookup"),
        ({"by": "shop.parent"}, {}, "comes from that lookup"),
        ({"by": "is_fraud"}, {"label": "is_fraud"}, "would reveal the label"),
        ({"key": "number", "by": "pan"}, {"card": "pan", "categorical": ["shop.number"]}, "would reveal the card"),
        (
            {},
            {"entities": {"owner": "shop.email"}, "derive": {"x": "shop.email || ''"}, "categorical": ["x"]},
            "reveal",
        ),
    ],
)
def test_a_spec_that_misuses_a_lookup_is_refused(tmp_path, lookup, keys, message):
    with pytest.raises(ValidationError, match=message):
        shop_spec(tmp_path, None, lookup, **keys)


def test_what_is_looked_up_by_the_card_does_not_reveal_it(tmp_path):
    assert shop_spec(tmp_path, None, {"key": "pan"}, card="pan").input_columns == ["time", "pan", "amount"]


def test_a_relative_path_starts_at_the_specs_folder_and_no_secret_is_stored(tmp_path):
    (file := tmp_path / "spec.yaml").write_text("amount: a\nlookups:\n  shop: {from: d/shops.csv, key: m, as_of: none}")
    spec = load_spec(file)
    assert spec.lookups["shop"].path == str(tmp_path / "d/shops.csv")
    assert Spec.model_validate_json(spec.model_dump_json()) == spec
    for uri in ("s3://me:hunter2@bucket/shops", "abfss://box@account/shops?sig=hunter2"):
        moved = spec.with_lookups_at({"shop": uri})
        assert Spec.model_validate(moved.model_dump()) == moved and "hunter2" not in repr(moved)
        assert Spec.model_validate_json(moved.model_dump_json()) == spec.without_lookup_paths()
