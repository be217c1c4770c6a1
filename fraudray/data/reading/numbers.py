"""Numbers and labels, however they were typed."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudray.data.reading.batch import ColumnError, clean_text, decoded, has_byte, is_text, matches
from fraudray.data.reading.values.decimal_marks import PATTERNS, bare_numbers, decimal_mark, refuse_other_mark
from fraudray.data.reading.values.whole_column import WholeColumn

FLAG_WORDS = {"true": 1, "yes": 1, "t": 1, "y": 1, "false": 0, "no": 0, "f": 0, "n": 0}
_PLAIN = r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|[+-]?inf(inity)?"


def to_numbers(
    values: pa.Array,
    decimal: str | None = None,
    *,
    flags: bool = True,
    column: WholeColumn | None = None,
    is_amount: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Float64 with NaN where there is no number, and a mask of the values that are there but unreadable.

    With `flags`, yes and no count as 1 and 0. Without `decimal`, the `column` that the values are part of decides.
    """
    values = decoded(values)
    column = column or WholeColumn.of(values)
    if pa.types.is_boolean(values.type) and not flags:
        raise ColumnError("holds true and false, not numbers")
    mark = "."
    if pa.types.is_decimal(values.type):
        values = values.cast(pa.string())  # Arrow's direct cast can be off by one bit
    elif is_text(values.type) and _has_mark(values):
        mark = decimal or decimal_mark(column, is_amount=is_amount)
    try:
        with suppress(pa.ArrowInvalid):
            if mark == ".":
                return values.cast(pa.float64(), safe=False).to_numpy(False), np.zeros(len(values), bool)
    except pa.ArrowNotImplementedError:
        raise ColumnError(f"holds {values.type}, not numbers") from None
    numbers, unreadable = _from_text(values, mark, flags)
    if decimal and unreadable.any() and _has_mark(values.filter(unreadable)):
        refuse_other_mark(column, decimal)
    return numbers, unreadable


def _has_mark(text: pa.Array) -> bool:
    may_have = has_byte(text, ".") or has_byte(text, ",")
    # `has_byte` also sees the bytes outside a slice.
    return may_have and any(matches(part, r"(?s).*[.,].*").any() for part in (text[:100], text))


def _from_text(values: pa.Array, decimal: str, flags: bool) -> tuple[np.ndarray, np.ndarray]:
    given = pc.utf8_lower(clean_text(values))
    text = bare_numbers(given)
    plain = pc.replace_substring(pc.replace_substring(text, "." if decimal == "," else ",", ""), ",", ".")
    readable = matches(text, rf"{PATTERNS[decimal]}|[+-]?inf(inity)?") & matches(plain, _PLAIN)
    numbers = pc.if_else(readable, plain, None).cast(pa.float64())
    words = pa.array(FLAG_WORDS.values(), pa.float64()).take(pc.index_in(given, pa.array(list(FLAG_WORDS))))
    result = (pc.coalesce(numbers, words) if flags else numbers).to_numpy(False)
    return result, np.isnan(result) & given.is_valid().to_numpy(False)


def to_labels(values: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """1 for fraud, 0 for legitimate and -1 for unknown, and a mask of the values that are none of these."""
    values = decoded(values)
    if is_text(values.type) and has_byte(values, ","):
        values = pc.replace_substring(values, ",", ".")  # a label has no thousands
    numbers, unreadable = to_numbers(values, ".", column=WholeColumn.unseen())
    known = (numbers == 0) | (numbers == 1)
    return np.where(known, numbers, -1).astype(np.int8), unreadable | ~(known | np.isnan(numbers))
