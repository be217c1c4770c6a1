"""Versions of a transaction, as integers that sort as the versions do."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudray.clock import NO_TIME, SECOND
from fraudray.data.reading.batch import clean_text, decoded, is_text, matches
from fraudray.data.reading.numbers import to_numbers
from fraudray.data.reading.times import TimeRules, to_times
from fraudray.data.reading.values.empty_dates import without_empty_dates
from fraudray.data.reading.values.whole_column import WholeColumn

NO_VERSION = np.iinfo(np.int64).min
# Below this a number keeps six decimals, which also makes epoch seconds equal their time. Above, it keeps each unit.
_WITH_DECIMALS = 10**10
_OFFSET = _WITH_DECIMALS * (SECOND - 1)
_LARGEST = 9_210_000_000_000_000_000


def to_versions(rules: TimeRules, values: pa.Array, column: WholeColumn) -> tuple[np.ndarray, np.ndarray]:
    """Int64 with NO_VERSION where there is none, and a mask of the values that are there but unreadable."""
    values = without_empty_dates(decoded(values))
    if is_text(values.type):
        values = clean_text(values)
    versions = (
        np.full(len(values), NO_VERSION) if pa.types.is_temporal(values.type) else _from_numbers(values, rules, column)
    )
    given = ~values.is_null(nan_is_null=True).to_numpy(False)
    for attempt in (rules, replace(rules, format=None)):  # the spec's format may be for the time column only
        if (pending := given & (versions == NO_VERSION)).any() and not pa.types.is_floating(values.type):
            times = to_times(values.filter(pending), attempt, column)
            versions[pending] = np.where(times == NO_TIME, NO_VERSION, times)
    return versions, given & (versions == NO_VERSION)


def _from_numbers(values: pa.Array, rules: TimeRules, column: WholeColumn) -> np.ndarray:
    numbers, _ = to_numbers(values, rules.decimal, flags=False, column=column)
    known = np.isfinite(numbers)
    numbers = np.where(known, numbers, 0).clip(-_LARGEST, _LARGEST)
    versions = np.rint(numbers.clip(-_WITH_DECIMALS, _WITH_DECIMALS) * SECOND).astype(np.int64)
    if (large := np.abs(numbers) > _WITH_DECIMALS).any():
        whole = numbers[large].astype(np.int64)
        # Float64 cannot tell apart neighbours such as nanoseconds.
        text = pc.replace_substring_regex(values.filter(large).cast(pa.string()), r"\.0*$", "")
        exact = matches(text, r"-?\d+") & (np.abs(whole) < _LARGEST)
        whole[exact] = text.filter(exact).cast(pa.int64()).to_numpy()
        versions[large] = whole + np.sign(whole) * _OFFSET
    return np.where(known, versions, NO_VERSION)
