"""Dates that stand for "no date": MySQL's 0000-00-00, the year 1 of .NET and Go, and a plain 0."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudray.data.reading.batch import clean_text, decoded, is_text, matches, outer_bytes
from fraudray.data.reading.values.whole_column import WholeColumn

# A zone's offset, or the Julian calendar, moves the first day of the year 1 a little.
_NO_DATE = r"(-?000[01][-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]000[01]|00[-/.]00[-/.]00)([Tt ,][^']*)?"
_YEAR_2 = -62_104_060_800  # in seconds
# These are no date only in a column of dates, where they are the zero of Unix time, SQL Server or a spreadsheet.
_ZERO = r"0+(\.0+)?|000101010*|(1970-01-01|1900-01-01|1899-12-30)([T ]00:00(:00(\.0+)?)?(Z|\+00(:?00)?)?)?"
_DATE = r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}.*|(19|20)\d{6}(\d{6})?|[1-4]\d{9}(\d{3}){0,3}(\.\d+)?"
_DATE_NAME = re.compile(r"(?i:(?!.*birth))(.*(?i:date|time|stamp|[_ .-](at|on|dt|ts)$).*|.*[a-z](At|On))")


def without_empty_dates(values: pa.Array) -> pa.Array:
    """The values with null for each date that is written as zeros or lies in the year 1."""
    if pa.types.is_dictionary(values.type):
        distinct = without_empty_dates(values.dictionary)
        return values if distinct.null_count == values.dictionary.null_count else distinct.take(values.indices)
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        seconds = values.cast(pa.timestamp("s", getattr(values.type, "tz", None)), safe=False).cast(pa.int64())
        is_empty = pc.less(seconds, _YEAR_2).fill_null(False).to_numpy(False)
    elif is_text(values.type):
        text = values.cast(pa.string())
        sizes, first, _ = outer_bytes(text)
        is_empty = (sizes >= len("1/1/0001")) & (first <= ord("1"))  # which spares most values the pattern
        is_empty[is_empty] = matches(text.filter(is_empty), rf"\s*{_NO_DATE}")
    else:
        return values
    return _without(values, is_empty)


def without_zero_dates(values: pa.Array, name: str, column: WholeColumn) -> pa.Array:
    """The values with null for each 0 or N/A, if the column's name and other values show that it holds dates."""
    if not _DATE_NAME.fullmatch(name) or not _may_be_dates((values := decoded(values)).type):
        return values
    text = clean_text(values)
    is_blank = matches(text, _ZERO) | pc.xor(text.is_null(), values.is_null()).to_numpy(False)
    return _without(values, is_blank) if bool(is_blank.any()) and column.found_by(_holds_dates) else values


def empty_dates_for(sql: str, values: pa.Array, *, is_compared: bool) -> pa.Array:
    """An expression's operand with null for each empty date, unless the expression looks for such dates itself.

    Where it is compared with one, as in `paid <> '0000-00-00'`, every empty date is written as that one is.
    """
    if not re.search("'000[01][-%]", sql):
        return without_empty_dates(values)
    literal, values = re.search(f"'({_NO_DATE})'", sql), decoded(values)
    if not (literal and is_compared):
        return values
    is_empty = pc.xor(values.is_null(), without_empty_dates(values).is_null())
    return pc.if_else(is_empty, literal[1], values.cast(pa.string())) if pc.any(is_empty).as_py() else values


def _may_be_dates(kind: pa.DataType) -> bool:
    return bool(is_text(kind) or pa.types.is_temporal(kind) or pa.types.is_integer(kind) or pa.types.is_floating(kind))


def _holds_dates(chunks: Iterator[pa.Array]) -> bool:
    """Whether most of the first values other than zeros are dates, or there are no others."""
    for chunk in chunks:
        if pa.types.is_floating(chunk.type):  # whose text would have an exponent
            chunk = chunk.filter(pc.is_finite(chunk)).cast(pa.int64(), safe=False)
        text = clean_text(chunk).drop_null()
        if len(others := text.filter(~matches(text, _ZERO))):
            return bool(matches(others, _DATE).mean() > 0.5)
    return True


def _without(values: pa.Array, mask: np.ndarray) -> pa.Array:
    return pc.if_else(mask, None, values) if mask.any() else values
