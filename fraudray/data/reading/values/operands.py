"""The columns that an expression reads, with the same types and values whether the file is text or typed."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudray.clock import NO_TIME, local_days
from fraudray.data.reading.batch import ColumnError, clean_text, decoded, has_byte, is_text, matches
from fraudray.data.reading.numbers import FLAG_WORDS, to_numbers
from fraudray.data.reading.times import TimeRules, to_times
from fraudray.data.reading.values.decimal_marks import PATTERNS, bare_numbers
from fraudray.data.reading.values.whole_column import ENOUGH_EVIDENCE, WholeColumn
from fraudray.data.reading.zones import MONTHS

SQL_TYPES = ("VARCHAR", "DOUBLE", "BIGINT", "TIMESTAMPTZ", "DATE", "TIME", "BOOLEAN")
_DATE = r"\d{4}[/.-]\d\d?[/.-]\d\d?|\d\d?[/.-]\d\d?[/.-]\d{2,4}"
_CLOCK = r"^(?P<hours>[01]?\d|2[0-3]):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:\.\d+)?))? ?(?P<half>[ap]m)?$"
_FORMS = {
    "DATE": _DATE,
    "TIMESTAMPTZ": rf"({_DATE})[t, ].*|.*\b({MONTHS.lower()})[a-z]*\b.*\d{{4}}.*",
    "TIME": _CLOCK,
    "BOOLEAN": "|".join(FLAG_WORDS),
}
_LONG_INTEGER = r"-?\d{14,19}"  # such as card numbers, of which a DOUBLE would round the longest
_INT64 = r"-?(\d{1,18}|[1-8]\d{18})"
_NULLS = pa.array(["", "\\N", "NULL", "null"])
_ARROW_TYPES = {
    pa.types.is_boolean: "BOOLEAN",
    pa.types.is_integer: "DOUBLE",
    pa.types.is_floating: "DOUBLE",
    pa.types.is_decimal: "DOUBLE",
    pa.types.is_timestamp: "TIMESTAMPTZ",
    pa.types.is_date: "DATE",
    pa.types.is_time: "TIME",
}


def own_type(chunks: Iterator[pa.Array]) -> str | None:
    """The SQL type of most of a column's values, or None if it has none. Only long whole numbers are no DOUBLE."""
    counts, filled = Counter[str](), 0
    for chunk in chunks:
        if pa.types.is_integer(chunk.type) or is_text(chunk.type):
            digits = clean_text(chunk).drop_null()
            if len(digits) and matches(digits, _LONG_INTEGER).mean() > 0.5:
                return "BIGINT"
        if not is_text(chunk.type):
            return next((name for is_kind, name in _ARROW_TYPES.items() if is_kind(chunk.type)), None)
        text = pc.utf8_lower(clean_text(chunk).drop_null())
        counts.update({name: int(matches(text, form).sum()) for name, form in _FORMS.items()})
        counts["DOUBLE"] += int(matches(bare_numbers(text), "|".join(PATTERNS.values())).sum())
        if (filled := filled + len(text)) >= ENOUGH_EVIDENCE:
            break
    if counts["TIMESTAMPTZ"]:  # some exports leave out the clock at midnight
        counts["TIMESTAMPTZ"] += counts.pop("DATE")
    return next((name for name, count in counts.items() if count * 2 > filled), "VARCHAR" if filled else None)


def as_text(values: pa.Array, *, comparable: bool = False) -> pa.Array:
    """The values as a CSV file would spell them. If `comparable`, 12.50 is written as 12.5."""
    values = decoded(values)
    if pa.types.is_floating(values.type):
        numbers = values.to_numpy(False)
        whole = (numbers == np.rint(numbers)) & (np.abs(numbers) < 2.0**63)
        digits = pa.array(np.where(whole, numbers, 0).astype(np.int64)).cast(pa.string())
        values = pc.if_else(whole, digits, pc.if_else(np.isnan(numbers), None, values.cast(pa.string())))
    try:
        text = pc.utf8_trim_whitespace(values.cast(pa.string()))
    except pa.ArrowException:
        raise ColumnError(f"holds {values.type}, not text or numbers") from None
    if has_byte(text, "."):
        text = pc.replace_substring_regex(text, r"^(-?\d+)\.0$|(:\d\d)\.0+(Z|[+-][\d:]+)?$", r"\1\2\3")
    if comparable and (has_byte(text, ".") or has_byte(text, ",")):
        text = pc.replace_substring_regex(text, r"^(-?\d+)(?:[.,]0+|([.,]\d*[1-9])0+)$", r"\1\2")
    return pc.if_else(pc.is_in(text, _NULLS), None, text)


def as_type(
    values: pa.Array, kind: str, column: WholeColumn, rules: TimeRules, *, is_amount: bool = False
) -> tuple[pa.Array, np.ndarray]:
    """The values in a SQL type other than VARCHAR, and a mask of those that are there but do not have it."""
    values = decoded(values)
    given = clean_text(values) if is_text(values.type) else values
    if kind == "TIME":
        typed = values if pa.types.is_time(values.type) else _clock_times(as_text(values))
    elif kind in ("TIMESTAMPTZ", "DATE"):
        times = to_times(values, rules, column)
        typed = pa.array(times, pa.timestamp("us", "UTC"), mask=times == NO_TIME)
        if kind == "DATE":
            typed = pa.array(local_days(times, rules.zone).astype(np.int32), pa.date32(), mask=times == NO_TIME)
    elif kind == "BIGINT" and (pa.types.is_signed_integer(values.type) or _are_digits(given)):
        typed = given.cast(pa.int64())
    elif kind == "BIGINT" and is_text(given.type) and matches(given, _LONG_INTEGER).any():
        typed = pc.if_else(matches(given, _INT64), given, None).cast(pa.int64())
    else:
        if pa.types.is_float32(values.type):  # by its shortest spelling, as in a CSV file
            values = values.cast(pa.string()).cast(pa.float64())
        numbers, _ = to_numbers(values, rules.decimal, column=column, is_amount=is_amount)
        typed = _from_numbers(numbers, kind)
    return typed, typed.is_null().to_numpy(False) & ~given.is_null(nan_is_null=True).to_numpy(False)


def _are_digits(text: pa.Array) -> bool:
    """Whether the values can become integers without passing through floating point, which would round long ones."""
    return is_text(text.type) and bool(matches(text.drop_null(), _INT64).all())


def _from_numbers(numbers: np.ndarray, kind: str) -> pa.Array:
    if kind == "BOOLEAN":
        return pa.array(numbers == 1, mask=~np.isin(numbers, (0, 1)))
    if kind == "BIGINT":
        whole = (numbers == np.rint(numbers)) & (np.abs(numbers) < 2.0**63)
        return pa.array(np.where(whole, numbers, 0).astype(np.int64), mask=~whole)
    return pa.array(numbers, mask=np.isnan(numbers))


def _clock_times(text: pa.Array) -> pa.Array:
    *parts, half = pc.extract_regex(pc.utf8_lower(text), _CLOCK).flatten()
    hours, minutes, seconds = (pc.utf8_lpad(part, 1, "0").cast(pa.float64()).to_numpy(False) for part in parts)
    hours = np.where(matches(half, "[ap]m"), hours % 12 + 12 * matches(half, "pm"), hours)
    microseconds = np.rint((hours * 3600 + minutes * 60 + seconds) * 1e6)
    return _from_numbers(microseconds, "BIGINT").cast(pa.time64("us"))
