"""Values that name something (cards, ids, merchants, categories), in one spelling whatever their type."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudray.config.specs import Spec, normalize_name
from fraudray.data.reading.batch import (
    ColumnError,
    clean_text,
    decoded,
    encoded,
    has_byte,
    matches,
    outer_bytes,
    trimmed,
)

_ADVICE = "so different ones can no longer be told apart. Export the data again with this column as text"
_RUINED = (
    f"holds identifiers that were rounded to floating-point numbers (like 2.29E+15), as spreadsheets do, {_ADVICE}"
)
_ZEROED = f"holds long card numbers that nearly all end in 0: a spreadsheet keeps only 15 digits, {_ADVICE}"
# With neither a point nor a plus, as in 1e15, it may be hexadecimal.
_SCIENTIFIC = r"\d([.,]\d+[Ee]\+?|[Ee]\+)\d\d?"
# As on the card, or as a spreadsheet writes thousands.
_GROUPED = r"\d{4}([ \xa0-]\d{3,6}){2,4}|\d{1,3}([ \xa0\x{202f},]\d{3}){3,}"
# An e-mail address; a digest, UUID or MAC address, too long to be hexadecimal by chance; or an IPv6 address.
_CASELESS = r"[^@|]+@[^@|]+|(0x|\{)?[0-9a-f][0-9a-f.:-]{7,}\}?|0x[0-9a-f]+|[0-9a-f]*:[0-9a-f]*:[0-9a-f.:]*"
_FEWEST_TO_SHOW_ZEROING = 20


def to_cards(values: pa.Array) -> pa.DictionaryArray:
    """Card keys as text, without the spaces or dashes of a card number, and without leading zeros."""
    coded = encoded(values)
    if pa.types.is_integer(coded.dictionary.type):
        text = coded.dictionary.cast(pa.string())
    else:
        text = clean_text(_identifiers(coded.dictionary))
        may_be_grouped = _begins_with(text, "0", "9") and any(has_byte(text, mark) for mark in " -,\xa0\x80")
        if may_be_grouped and (is_grouped := matches(text, _GROUPED)).any():
            text = pc.if_else(is_grouped, pc.replace_substring_regex(text, r"\D", ""), text)
        text = whole_numbers(text)
    _refuse_zeroed(text)
    return pa.DictionaryArray.from_arrays(coded.indices, text)


def to_entities(values: pa.Array) -> pa.DictionaryArray:
    """The keys of devices, addresses and accounts: as cards are, and in lower case where case means nothing."""
    keys = to_cards(values)
    return pa.DictionaryArray.from_arrays(keys.indices, without_idle_case(keys.dictionary))


def to_caseless_keys(values: pa.Array) -> pa.DictionaryArray:
    """Keys as cards are, and in lower case."""
    keys = to_cards(values)
    return pa.DictionaryArray.from_arrays(keys.indices, pc.utf8_lower(keys.dictionary))


def ignores_case(spec: Spec, column: str) -> bool:
    """Whether the spec lists a key's column under `ignore_case`."""
    return normalize_name(column) in map(normalize_name, spec.ignore_case)


def without_idle_case(keys: pa.Array) -> pa.Array:
    """Keys with e-mail addresses and hexadecimal ids in lower case. Elsewhere, case may be all that tells two apart."""
    lower = pc.utf8_lower(keys)
    return keys if lower.equals(keys) else pc.if_else(matches(lower, _CASELESS), lower, keys)


def to_categories(values: pa.Array) -> pa.DictionaryArray:
    """Categories as lower-case text. Only empty text is missing: NA is a country, and None may be a category."""
    coded = encoded(values)
    text = pc.utf8_lower(pc.utf8_trim_whitespace(_as_text(coded.dictionary)))
    text = pc.if_else(pc.equal(text, ""), None, text)
    return pa.DictionaryArray.from_arrays(coded.indices, whole_numbers(text))


def to_ids(values: pa.Array) -> pa.Array:
    """Transaction ids as text."""
    values = decoded(values)
    if pa.types.is_integer(values.type):
        return values.cast(pa.string())
    return clean_text(_identifiers(values))


def _identifiers(values: pa.Array) -> pa.Array:
    """Trimmed text, less a spreadsheet's guards ('123 and ="123") and the zero decimals of 123.0."""
    if pa.types.is_floating(values.type):
        _refuse_rounded_floats(values)
        return _as_text(values)
    text = trimmed(_as_text(values))
    if has_byte(text, "'") or has_byte(text, "="):
        text = pc.replace_substring_regex(text, '^(?:\'(.*)|="(.*)")$', r"\1\2")
    if (has_byte(text, ".") or has_byte(text, "+")) and not pa.types.is_decimal(values.type):
        _refuse_rounded_text(text)
    return pc.replace_substring_regex(text, r"^(-?\d+)\.0+$", r"\1") if _has_zero_decimals(text) else text


def _begins_with(text: pa.Array, lowest: str, highest: str) -> bool:
    """Whether some value may begin with a character of this range."""
    _, first, _ = outer_bytes(text)
    return bool(np.any((first >= ord(lowest)) & (first <= ord(highest))))


def _has_zero_decimals(text: pa.Array) -> bool:
    return has_byte(text, ".") and bool(matches(text.filter(outer_bytes(text)[2] == ord("0")), r"-?\d+\.0+").any())


def _as_text(values: pa.Array) -> pa.Array:
    if pa.types.is_floating(values.type):
        numbers = values.cast(pa.float64()).to_numpy(False)
        whole = (numbers == np.rint(numbers)) & (np.abs(numbers) < 2.0**63)
        digits = pa.array(np.where(whole, numbers, 0).astype(np.int64)).cast(pa.string())
        return pc.if_else(whole, digits, pc.if_else(np.isnan(numbers), None, values.cast(pa.string())))
    try:
        return values.cast(pa.string())
    except pa.ArrowInvalid:  # bytes, such as a UUID or a token
        return pa.array([value and value.hex() for value in values.to_pylist()], pa.string())
    except pa.ArrowNotImplementedError:
        raise ColumnError(f"holds {values.type}, not text or numbers") from None


def whole_numbers(text: pa.Array) -> pa.Array:
    """Whole numbers in one spelling: 0742, 742 and 742.0 are one value, saved as text, an integer and a float."""
    if not (_begins_with(text, "0", "0") or _has_zero_decimals(text)):
        return text
    return pc.replace_substring_regex(text, r"^0*(\d+?)(?:\.0+)?$", r"\1")


def _refuse_rounded_floats(values: pa.Array) -> None:
    sizes = np.abs(values.to_numpy(False))
    long = sizes[sizes >= 1e11]
    exact_below = 2.0 ** (np.finfo(sizes.dtype).nmant + 1)
    if (sizes >= exact_below).any() or (len(long) > 2 and not (long % 1e5).any()):
        raise ColumnError(_RUINED)


def _refuse_rounded_text(text: pa.Array) -> None:
    if (has_byte(text, "e") or has_byte(text, "E")) and matches(text, _SCIENTIFIC).any():
        raise ColumnError(_RUINED)
    text = text.filter(outer_bytes(text)[2] == ord("0"))
    _refuse_rounded_floats(text.filter(matches(text, r"\d{16,}\.0")).cast(pa.float64()))


def _refuse_zeroed(cards: pa.Array) -> None:
    """Refuse card numbers that a spreadsheet has cut to 15 digits. Only one real one in ten ends in 0."""
    sizes, _, last = outer_bytes(cards)
    is_long = (sizes >= 16) & (sizes <= 19) & pc.ascii_is_decimal(cards).fill_null(False).to_numpy(False)
    if np.sum(is_long & (last == ord("0"))) >= 0.95 * is_long.sum() and (
        len(cards.filter(is_long).unique()) >= _FEWEST_TO_SHOW_ZEROING
    ):
        raise ColumnError(_ZEROED)
