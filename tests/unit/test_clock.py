"""Time zones: one set of rules for reading times, for days and hours, and for `derive`."""

from datetime import date

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from fraudray import Spec, clock
from tests.support.helpers import typed_rows


@pytest.mark.parametrize("zone", ["Europe/Paris", "America/Sao_Paulo", "Australia/Lord_Howe", "Asia/Kathmandu"])
def test_settled_years_agree_with_arrow(zone):
    start = clock.start_of(date(2015, 1, 1), "UTC")
    times = start + np.arange(4 * 365 * 96) * clock.HOUR // 4
    expected = pc.local_timestamp(pa.array(times, pa.timestamp("us", zone))).cast(pa.int64())
    np.testing.assert_array_equal(clock.wall_clock(times, zone), expected)
    expected = pc.assume_timezone(pa.array(times, pa.timestamp("us")), zone, ambiguous="earliest", nonexistent="latest")
    np.testing.assert_array_equal(clock.from_wall_clock(times, zone), expected.cast(pa.int64()))


def test_no_time_stays_no_time():
    for times in ([], [clock.NO_TIME], [clock.NO_TIME, 0]):
        for convert in (clock.wall_clock, clock.from_wall_clock):
            converted = convert(np.array(times, np.int64), "Asia/Tokyo")
            assert list(converted == clock.NO_TIME) == [time == clock.NO_TIME for time in times]


@pytest.mark.parametrize("zone", ["America/Vancouver", "America/Asuncion", "Africa/Casablanca", "America/Edmonton"])
def test_derive_sees_the_hour_that_was_written(zone, tmp_path):
    """These zones changed their rules lately, so that two copies of the rules are likely to differ."""
    written = pd.date_range("2024-01-01 23:30", "2029-01-01", freq="7D")
    pd.DataFrame({"ts": written}).to_csv(tmp_path / "a.csv")
    [rows] = typed_rows(tmp_path / "a.csv", Spec(time="ts", timezone=zone, numeric=["h"], derive={"h": "hour(ts)"}))
    times = rows["time"].to_numpy()
    assert set(rows["input.h"].to_pylist()) == set(clock.wall_clock(times, zone) // clock.HOUR % 24) == {23}
    assert clock.to_datetime(times[-1], zone).replace(tzinfo=None) == written[-1]
    query = "SELECT epoch_us(timezone(?, ?::TIMESTAMP))"
    assert duckdb.execute(query, [zone, str(written[-1])]).fetchall() == [(times[-1],)]
