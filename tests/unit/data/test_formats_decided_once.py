"""A file's date order and decimal mark are decided for the whole column, whatever its batches and odd rows."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import yaml

import fraudray
from fraudray import FraudrayError, Spec
from fraudray.data.keys import with_keys
from fraudray.data.reading.listing import list_files
from fraudray.data.reading.rows import fields, read_rows
from fraudray.data.reading.source import inspect_all
from fraudray.data.reading.values import file_columns
from fraudray.data.reading.values.recording import with_recorded_formats
from tests.support.helpers import keyed_rows

TIME = "trans_date_trans_time"
SPEC = Spec(id="trans_num", time=TIME, card="cc_num", amount="amt")
DAY_FIRST, MONTH_FIRST = "%d/%m/%Y %H:%M:%S", "%m/%d/%Y %H:%M:%S"


@pytest.fixture
def read(tmp_path):
    def rows(frame, spec=SPEC, **recorded):
        frame.to_csv(tmp_path / "a.csv", index=False)
        return keyed_rows(tmp_path / "a.csv", spec.model_copy(update={"recorded_formats": recorded})).to_pandas()

    return rows


def spelt(rows, form):
    return rows.assign(**{TIME: pd.to_datetime(rows[TIME]).dt.strftime(form)})


def with_times(rows, *times):
    return pd.concat([rows, rows[: len(times)].assign(**{TIME: times})])


def with_commas(amounts, digits=2):
    return [f"{amount:,.{digits}f}".translate(str.maketrans(".,", ",.")) for amount in amounts]


def test_dotted_thousands_are_never_read_as_decimals(night, read):
    night["amt"] = night["amt"].round().mask(night.index % 97 == 0, 1168)
    dotted = night.assign(amt=with_commas(night["amt"], 0))
    for recorded in ({}, {"amt": "decimal-point"}):
        with pytest.raises(FraudrayError, match=r"'amt'.*decimal"):
            read(dotted, **recorded)
    assert read(dotted, amt="decimal-comma").equals(read(night))
    dotted.loc[5, "amt"] = "12.5"
    with pytest.raises(FraudrayError, match=r"'amt'.*decimal"):
        read(dotted)
    assert np.flatnonzero(read(dotted, amt="decimal-comma")["problem"]).tolist() == [5]


@pytest.mark.parametrize("odd", [["12/31/1899 00:00:00"], ["03/25/2025 00:00:00"], ["12/31/1899 00:00:00"] * 30])
def test_odd_dates_do_not_decide_the_order(odd, night, read):
    rows = with_times(spelt(night, DAY_FIRST), *odd)
    with pytest.raises(FraudrayError, match="time_format"):
        read(rows)
    found = read(rows, **{TIME: "day-first"})
    assert found[: len(night)].equals(read(night))
    assert found["problem"][len(night) :].all()


def test_a_day_that_runs_past_midnight_shows_its_order(night, read):
    night[TIME] = night[TIME].str.replace("03-05", "03-12")
    rows = with_times(night, "2025-03-13 00:00:02")
    assert read(spelt(rows, DAY_FIRST), **{TIME: "month-first"}).equals(read(rows))


@pytest.mark.parametrize("odd", ["03/04/2025 10:00", "13/03/25 10:00", "20250305"])
def test_one_odd_date_among_iso_dates_costs_its_row(odd, night, read):
    assert np.flatnonzero(read(with_times(night, odd))["problem"]).tolist() == [len(night)]


def test_a_file_that_mixes_orders_is_refused(night, read):
    night[TIME] = night[TIME].str.replace("03-05", "03-25")
    with pytest.raises(FraudrayError, match="time_format"):
        read(pd.concat([spelt(night[:300], DAY_FIRST), spelt(night[300:], MONTH_FIRST)]))


def test_a_plain_file_overrules_what_was_recorded(all_rows, read):
    rows = all_rows[::40]
    found = read(
        spelt(rows, MONTH_FIRST).assign(amt=with_commas(rows["amt"])), amt="decimal-point", **{TIME: "day-first"}
    )
    assert found.equals(read(rows))


def test_training_and_init_record_what_they_read(all_rows, tmp_path):
    rows = all_rows[::8]
    rows = spelt(rows, DAY_FIRST).assign(amt=with_commas(rows["amt"]))
    rows.to_csv(tmp_path / "a.csv", index=False)
    expected = {TIME: "day-first", "amt": "decimal-comma"}
    assert yaml.safe_load(fraudray.init(tmp_path / "a.csv").text)["recorded_formats"] == expected

    def recorded():
        return with_recorded_formats(SPEC, inspect_all(list_files(tmp_path).files, SPEC)).recorded_formats

    assert recorded() == expected | {"cc_num": "never-zero"}
    spelt(all_rows[::8], MONTH_FIRST).to_parquet(tmp_path / "b.parquet")
    assert recorded() == {"amt": "decimal-comma", "cc_num": "never-zero"}


@pytest.mark.parametrize("seed", range(8))
def test_a_file_cut_into_any_batches_reads_the_same(seed, all_rows, tmp_path):
    random = np.random.default_rng(seed)
    rows = all_rows[:: random.choice([30, 600])].reset_index(drop=True)
    amounts = (rows["amt"] * 30).round(2).mask(rows.index < len(rows) * 0.9, (rows["amt"] * 30).round())
    text = spelt(rows, (DAY_FIRST, MONTH_FIRST)[seed // 4]).astype(str)
    text["amt"] = ["€" * (seed % 2) + amount.removesuffix(",00") for amount in with_commas(amounts)]
    for column, odd in (("amt", "12.5"), ("amt", "¥5"), (TIME, "13/13/1899"), (TIME, "17"), ("cc_num", "0")):
        text.loc[random.integers(len(rows) * 0.9), column] = odd
    roles, found = [field.role for field in fields(SPEC)], []
    for size in (len(rows), random.integers(len(rows) // 12, len(rows) // 2)):
        text.to_parquet(tmp_path / "a.parquet", row_group_size=size)
        [source] = inspect_all(list_files(tmp_path / "a.parquet").files, SPEC)
        tables = []
        for group in range(len(source.group_rows)):
            file_columns._findings.cache_clear()  # as in another process
            tables += [with_keys(table, {}) for table in read_rows(source, [group], SPEC, roles)]
        found.append(pa.concat_tables(tables).to_pandas())
    assert found[0].equals(found[1])
    usable = (found[0]["problem"] == 0) & (text["amt"] != "¥5")
    assert usable.sum() >= len(rows) - 4
    assert found[0]["amount"][usable].equals(amounts[usable].astype("float32"))
    assert found[0]["time"][usable].equals(pd.to_datetime(rows[TIME][usable]).astype("datetime64[us]").astype(int))
