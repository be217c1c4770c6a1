"""Whether a column holds dates, and in which format if that cannot be read unaided."""

from contextlib import suppress
from datetime import datetime
from itertools import product

import numpy as np
import pyarrow as pa

from fraudray.clock import NO_TIME
from fraudray.data.infer_spec.profile import NEARLY_ALL, Column
from fraudray.data.reading.batch import ColumnError
from fraudray.data.reading.times import TimeRules, to_times

_DATE_WORDS = r"time|date|epoch|at|on|day|created|signup|since"
_DATE_SHAPE = r"\d{1,4}[/.-]\d\d?[/.-]\d{2,4}\b.*|\d\d?[ -]?[A-Za-z]{3}[ -]?\d\d.*|(19|20)\d{6}([ T]?[\d:]{4,8})?"
_ORDERS = ("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%y/%m/%d")
_DATES = [order.replace("/", mark) for order in _ORDERS for mark in "/.-"]
_DATES += ["%Y%m%d", "%d-%b-%y", "%d %b %y", "%d%b%y", "%d%b%Y"]
_CLOCKS = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p", ":%H:%M:%S", "%H%M", "%H%M%S"]
_CLOCKS += [" %H%M%S", "T%H%M%S"]


def times_of(column: Column, form: str | None = None) -> np.ndarray | None:
    """The values in microseconds, with NaN for none, if nearly all are times. Numbers need a name that says so."""
    if column.is_numeric and column.name and not column.says(_DATE_WORDS):
        return None
    with suppress(ColumnError, pa.ArrowException):
        rules, filled = TimeRules(format=form), column.values.filter(column.codes > 0)
        if np.any(to_times(filled[:200], rules, column.whole) != NO_TIME):
            times = to_times(column.values, rules, column.whole)
            if np.sum(times != NO_TIME) >= column.filled * NEARLY_ALL:
                return np.where(times == NO_TIME, np.nan, times)
    return None


def readings_of(column: Column) -> list[tuple[str | None, np.ndarray]]:
    """Each `time_format` that reads a column, with its times, the shortest period first. None if it needs none."""
    if (times := times_of(column)) is not None:
        return [(None, times)]
    if not column.looks_like(_DATE_SHAPE, 0.9):
        return []
    some = column.text.drop_null()[:5].to_pylist()
    forms = [
        date + clock for date, clock in product(_DATES, _CLOCKS) if any(_fits(text, date + clock) for text in some)
    ]
    readings = [(form, times) for form in forms if (times := times_of(column, form)) is not None]
    return sorted(readings, key=lambda reading: period_of(reading[1]))


def period_of(times: np.ndarray) -> float:
    """The time from the first row to the last, strays apart."""
    first, last = np.nanquantile(times, [0.005, 0.995])
    return float(last - first)


def _fits(text: str, form: str) -> bool:
    with suppress(ValueError):
        # Digits without separators would also be read as fewer or more fields.
        return len(datetime.strptime(text, form).strftime(form)) == len(text) or not text.isdigit()
    return False
