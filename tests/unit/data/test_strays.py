"""The rule for stray times. It needs no Ray."""

import numpy as np
import pytest

from fraudray.clock import DAY, HOUR, NO_TIME
from fraudray.data.coverage import Activity
from fraudray.data.strays import newest_time, stray_days


def table(days, rows_a_day=500, **more):
    """Full days, and `more` as `on_DAY=rows`."""
    counts = dict.fromkeys(days, rows_a_day) | {int(name[3:]): rows for name, rows in more.items()}
    times = [day * DAY + np.arange(rows) * (DAY // rows) for day, rows in counts.items()]
    return Activity.of(np.concatenate(times), "UTC")


MONTH = range(1000, 1030)


@pytest.mark.parametrize("rows_a_day", [8, 500, 50_000])
@pytest.mark.parametrize("days", [[0], [980], [1033], [1055], [12_000], [0, 1055, 1056, 12_000]])
def test_a_row_far_from_the_others_is_a_stray(days, rows_a_day):
    assert stray_days(table(MONTH, rows_a_day, **{f"on_{day}": 1 for day in days})) == set(days)


@pytest.mark.parametrize(
    "found",
    [
        pytest.param(table(MONTH, on_1030=2), id="the first rows after midnight"),
        pytest.param(table([*MONTH, 1060]), id="a resumption"),
        pytest.param(table([*MONTH, 1061], on_1060=3, on_1045=1), id="a trickle in an outage"),
        pytest.param(table([day for day in MONTH if day % 7 < 5], on_1033=1), id="weekdays"),
        pytest.param(table(range(0, 700, 7), on_714=1), id="weekly"),
        pytest.param(table([5], 1), id="one row"),
        pytest.param(Activity(), id="no row"),
    ],
)
def test_ordinary_rows_are_no_strays(found):
    assert stray_days(found) == set()


@pytest.mark.parametrize("seed", range(20))
def test_a_sparse_table_has_strays_only_far_beyond_its_usual_gaps(seed):
    times = np.random.default_rng(seed).integers(0, 1000 * DAY, 200)
    assert stray_days(Activity.of(np.append(times, 9000 * DAY), "UTC")) == {9000}


def test_more_rows_are_strays_where_they_are_years_away():
    assert stray_days(table(MONTH, on_0=140, on_1060=140)) == {0}


def test_what_was_asked_for_and_what_may_be_late_are_no_strays():
    found = table(MONTH, on_980=1, on_1060=3, on_9000=1)
    assert stray_days(found, ordinary=[1060], behind=30 * DAY) == {9000}


def test_the_newest_time_is_no_stray():
    times = np.arange(1000) * HOUR
    assert newest_time(np.append(times, [NO_TIME, 9000 * DAY]), "UTC") == times[-1]
    assert newest_time(np.array([NO_TIME]), "UTC") == NO_TIME
