"""Values that stand in a key column for "no key", such as `unknown`, `XXXX`, or `0` among card numbers."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudray.data.reading.batch import matches, outer_bytes
from fraudray.data.reading.identifiers import to_categories
from fraudray.data.reading.values.whole_column import ENOUGH_EVIDENCE, WholeColumn

NEVER_ZERO = "never-zero"
_WORDS = (
    r"(?i)[(\[<#]?(n[./]?a\.?|nan|nat|null|nil|none|void|empty|blank|missing|unk|undefined|unspecified"
    r"|unknown([ _-]?(card|pan|id))?"
    r"|unavailable|redacted|masked|not[ _-]?(available|applicable|provided|set|found|known)|no[ _-]?(card|data|value)"
    r")[)\]>]?|\\n|__hive_default_partition__|x{3}[x -]*|xx|[-*?#._ ]*|9{12,}|-9{2,}"
)
_ZERO, _MINUS_ONE = r"0[0 -]*", r"-0*1"
_LONGEST_WORD = len("__hive_default_partition__")
_IS_FILLER = np.isin(np.arange(256), list(b"09xX*"))
_LARGEST_COUNTER = 10**9
_SMALL_KEY = 10**4  # a column with such a key may well count from 0
_FAR_FROM_ZERO = 10**7
_FEWEST_TO_SHOW_A_RANGE = 30


@dataclass(frozen=True)
class OtherKeys:
    """What a column's keys look like, placeholders apart."""

    count: int
    fits_zero: bool
    fits_minus_one: bool


def count_keys(chunks: Iterator[pa.Array]) -> OtherKeys:
    keys: set[str] = set()
    rows = 0
    for chunk in chunks:
        text = to_categories(chunk).dictionary_decode().drop_null()
        text = pc.utf8_trim(text, "'=\"")
        text = text.filter(~matches(text, f"{_ZERO}|{_MINUS_ONE}|{_WORDS}"))
        keys.update(text.unique().to_pylist())
        if (rows := rows + len(text)) >= ENOUGH_EVIDENCE:
            break
    numbers = np.array([float(key) for key in keys if key.removeprefix("-").isdecimal()])
    if len(numbers) * 2 <= len(keys) or np.median(np.abs(numbers)) >= _LARGEST_COUNTER:
        return OtherKeys(len(keys), False, False)
    low, high = np.abs(numbers).min(), max(np.abs(numbers).max(), 1)
    # The chance that so many keys would all miss the low numbers, if their range began at 0.
    starts_higher = len(numbers) >= _FEWEST_TO_SHOW_A_RANGE and (1 - low / high) ** len(numbers) < 1e-4
    fits_zero = low < _FAR_FROM_ZERO and not (starts_higher and low >= _SMALL_KEY)
    return OtherKeys(len(keys), bool(fits_zero), bool(np.mean(numbers < 0) >= 0.1))


def without_placeholder_words(text: pa.Array) -> pa.Array:
    """Text with null for each placeholder that is one in any column."""
    return pc.if_else(matches(text, _WORDS), None, text)


def without_placeholders(keys: pa.Array, column: WholeColumn) -> pa.Array:
    """Keys as text, which may be dictionary-encoded, with null for each placeholder."""
    is_coded = pa.types.is_dictionary(keys.type)
    text = keys.dictionary if is_coded else keys
    suspects = np.flatnonzero(_may_be_placeholders(text))
    if len(suspects):  # most are ordinary keys, which one pass rules out
        suspects = suspects[matches(text.take(suspects), f"{_ZERO}|{_MINUS_ONE}|{_WORDS}")]
    if not len(suspects):
        return keys
    suspect = text.take(suspects)
    is_placeholder = matches(suspect, _WORDS)
    zero, minus_one = matches(suspect, _ZERO), matches(suspect, _MINUS_ONE)
    if zero.any() or minus_one.any():
        others = column.found_by(count_keys)
        fits_zero = others.fits_zero if others.count else column.recorded != NEVER_ZERO
        is_placeholder = is_placeholder | (zero & (not fits_zero)) | (minus_one & (not others.fits_minus_one))
    if not is_placeholder.any():
        return keys
    mask = np.zeros(len(text), bool)
    mask[suspects[is_placeholder]] = True
    if not is_coded:
        return pc.if_else(mask, None, text)
    return pa.DictionaryArray.from_arrays(pc.if_else(pa.array(mask).take(keys.indices), None, keys.indices), text)


def _may_be_placeholders(text: pa.Array) -> np.ndarray:
    """A mask by each value's length and outer bytes, since a regular expression on every id would be slow."""
    sizes, first, last = outer_bytes(text)
    is_word = (sizes <= _LONGEST_WORD) & ((last < ord("0")) | (last > ord("9")))
    return is_word | (first == ord("-")) | ((first == last) & _IS_FILLER[first])
