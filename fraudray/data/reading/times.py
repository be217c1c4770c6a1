"""Timestamps from Arrow types, epoch numbers and text."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fraudray.clock import DAY, MICROSECONDS_IN, NO_TIME, SECOND, from_wall_clock
from fraudray.config.specs import Spec
from fraudray.data.reading.batch import ColumnError, clean_text, decoded, is_text, matches
from fraudray.data.reading.numbers import to_numbers
from fraudray.data.reading.values.date_orders import year_first
from fraudray.data.reading.values.whole_column import ENOUGH_EVIDENCE, WholeColumn
from fraudray.data.reading.zones import MONTHS, names_no_other_zone, respelled, states_offset

_YEAR_FIRST = r"\d{4}[/.\-]\d{1,2}[/.\-]\d{1,2}([T ].*)?|\d{8}[T ].*"
_MONTH_NAMED = rf".*({MONTHS}).*\d{{4}}.*"
_NUMBER = r"[+-]?(\d+|\d{1,3}([.,]\d{3})+)([.,]\d+)?(E[+-]?\d+)?"
_ZONE_IN_FORMAT = re.compile(r"%z|(Z|UTC|GMT)(?![+-])")
# Epoch numbers between 1990 and 2100 have one possible unit.
_EPOCH_SECONDS = 631_152_000, 4_102_444_800
# Years 1700 to 2250. Beyond them a value is a placeholder or a wrong unit.
_PLAUSIBLE = -98_615 * DAY, 102_268 * DAY


@dataclass(frozen=True)
class TimeRules:
    """What the spec says about reading a column of times."""

    zone: str = "UTC"
    unit: str | None = None
    format: str | None = None
    format_key: str = "time_format"
    decimal: str | None = None
    epochs: bool = True  # whether numbers can be times: near 1970 their unit cannot be told

    @classmethod
    def of(cls, spec: Spec) -> "TimeRules":
        return cls(spec.timezone, spec.time_unit, spec.time_format, decimal=spec.decimal)


def to_times(values: pa.Array, rules: TimeRules, column: WholeColumn | None = None) -> np.ndarray:
    """Microseconds in UTC, with NO_TIME where a value is missing or unreadable.

    Where the `rules` are silent, the `column` that the values are part of decides.
    """
    values = decoded(values)
    column = column or WholeColumn.of(values)
    if values.null_count == len(values):
        return np.full(len(values), NO_TIME)
    if pa.types.is_nested(values.type):
        raise ColumnError(f"holds {values.type}, not times")
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        times = _from_timestamps(values, rules.zone)
    elif is_text(values.type) or rules.format:
        times = _from_text(values.cast(pa.string()), rules, column)
    else:
        times = _from_numbers(values, rules, column)
    return np.where((times > _PLAUSIBLE[0]) & (times < _PLAUSIBLE[1]), times, NO_TIME)


def _from_timestamps(values: pa.Array, zone: str) -> np.ndarray:
    own_zone = getattr(values.type, "tz", None)
    values = values.cast(pa.timestamp("us", own_zone), safe=False)
    times = values.cast(pa.int64()).fill_null(NO_TIME).to_numpy()
    return times if own_zone else from_wall_clock(times, zone)


def _from_numbers(values: pa.Array, rules: TimeRules, column: WholeColumn) -> np.ndarray:
    numbers, _ = to_numbers(values, rules.decimal, flags=False, column=column)
    if not rules.epochs and np.isfinite(numbers).any():
        raise ColumnError(
            "holds numbers, whose unit cannot be told. Export it as dates, "
            f"or set {rules.format_key} in the spec if they are digits such as '%Y%m%d'"
        )
    if rules.unit:
        scale = np.full(len(numbers), float(MICROSECONDS_IN[rules.unit]))
    else:
        scale = _epoch_units(numbers)
        if np.any(np.isnan(scale) & np.isfinite(numbers)) and not column.found_by(_has_epochs):
            raise ColumnError(
                "holds numbers that are not epoch times. In the spec, set time_unit (such as s), "
                f"or {rules.format_key} (such as '%Y%m%d')"
            )
    times = np.rint(numbers * scale)
    times = np.where(np.abs(times) < 2.0**62, times, NO_TIME).astype(np.int64)
    if (nanoseconds := (scale < 1) & (times != NO_TIME)).any():
        with suppress(pa.ArrowInvalid):  # float64 cannot hold nanoseconds exactly
            times[nanoseconds] = values.filter(nanoseconds).cast(pa.int64()).to_numpy() // 1000
    return times


def _epoch_units(numbers: np.ndarray) -> np.ndarray:
    """The microseconds in each number's unit, or NaN if it is no epoch time."""
    scale = np.full(len(numbers), np.nan)
    for unit in ("s", "ms", "us", "ns"):
        seconds = numbers * MICROSECONDS_IN[unit] / SECOND
        scale[(seconds >= _EPOCH_SECONDS[0]) & (seconds < _EPOCH_SECONDS[1])] = MICROSECONDS_IN[unit]
    return scale


def _has_epochs(chunks: Iterator[pa.Array]) -> bool:
    marks = (".", ",")
    readings = (to_numbers(chunk, mark, column=WholeColumn.unseen())[0] for chunk in chunks for mark in marks)
    return any(np.isfinite(_epoch_units(numbers)).any() for numbers in readings)


def _is_numeric(chunks: Iterator[pa.Array]) -> bool:
    numbers = filled = 0
    for chunk in chunks:
        text = pc.utf8_upper(clean_text(chunk).drop_null())
        numbers, filled = numbers + int(matches(text, _NUMBER).sum()), filled + len(text)
        if filled >= ENOUGH_EVIDENCE:
            break
    return numbers * 2 > filled


def _from_text(text: pa.Array, rules: TimeRules, column: WholeColumn) -> np.ndarray:
    if not rules.format:
        for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
            with suppress(pa.ArrowInvalid):
                text[:1].cast(kind)  # a failing cast is slow, so try one value first
                return _from_timestamps(text.cast(kind), rules.zone)
    text = pc.utf8_upper(clean_text(text))
    times = np.full(len(text), NO_TIME)
    if rules.format:
        try:
            times[:] = _parse(text, rules.format, "UTC" if _ZONE_IN_FORMAT.search(rules.format) else rules.zone)
        except ValueError as error:
            raise ColumnError(f"cannot be read by the spec's {rules.format_key}: {error}") from None
    else:
        numeric = matches(text, _NUMBER)
        if bool(numeric.any()) and column.found_by(_is_numeric):
            times[numeric] = _from_numbers(text.filter(numeric), rules, column)
        text = year_first(text, column, rules.format_key)
    text = respelled(pc.if_else(times == NO_TIME, text, None))
    zoned = states_offset(text)
    dated = matches(text, f"{_YEAR_FIRST}|{_MONTH_NAMED}") & names_no_other_zone(text)
    if rules.format:  # only ISO 8601 is safe to read beside a stated format
        dated &= matches(text, r"\d{4}-\d\d-\d\d.*") & ("%Y-%d" not in rules.format)
    for spelling in ("ISO8601", "mixed"):
        for chosen, zone in ((zoned, "UTC"), (~zoned, rules.zone)):
            if (pending := dated & chosen & (times == NO_TIME)).any():
                times[pending] = _parse(text.filter(pending), spelling, zone)
    return times


def _parse(text: pa.Array, spelling: str, zone: str) -> np.ndarray:
    parsed = pd.to_datetime(text.to_numpy(False), format=spelling, errors="coerce", utc=True)
    return _from_timestamps(pa.array(parsed.tz_localize(None)), zone)
