"""When totals are made, and for which days. That they change no feature is tested with whole nights."""

import numpy as np
import pytest

from fraudray.clock import DAY, HOUR
from fraudray.data.reading.span import Span
from fraudray.features.aggregates import AMOUNT, Aggregate
from fraudray.features.totals import is_worth_adding_up, summed_span
from fraudray.features.windows import Past

NIGHT = Span(100 * DAY + HOUR, 101 * DAY - HOUR)


@pytest.mark.parametrize(
    ("declared", "days"),
    [(None, (11, 93)), (("sum", 60), (41, 93)), (("max", 60), (11, 40)), (("max", 90), (0, 0))],
)
def test_the_summed_days_are_those_that_no_window_cuts_or_picks_a_row_from(declared, days):
    aggregates = [Aggregate("device", "count", None, Past.in_days(length * DAY)) for length in (1, 7, 90)]
    aggregates += [Aggregate("device", declared[0], AMOUNT, Past(declared[1] * DAY))] if declared else []
    assert summed_span(aggregates, NIGHT) == Span(days[0] * DAY, days[1] * DAY)


@pytest.mark.parametrize(("rows_a_key", "expected"), [(0, False), (1, False), (10, False), (40, True)])
def test_only_keys_with_many_rows_are_added_up(rows_a_key, expected):
    keys = np.random.default_rng(0).integers(0, 2**64, 2000, np.uint64)
    assert is_worth_adding_up(keys.repeat(rows_a_key), 20) == expected
