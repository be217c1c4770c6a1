"""Card numbers inside text, which are masked as it is read so that no model, output or message can hold them."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudray.reading.batch import matches, outer_bytes

MASK = "[card]"
# Twelve digits or more, however they are spaced. No check digit is asked for: tokens and test cards have none.
# Colons only count between groups of four, so that a timestamp is not one.
LONG_NUMBER = r"\d(?:[^A-Za-z\d:]{0,3}\d){11,}|\d{4}(?::\d{4}){2,}[\d:]*"
_FRACTION = r"-?\d{1,3}\.\d+"
_MERCHANT_NUMBER = r"\d{1,15}"
SHORTEST_CARD = 6  # a shorter key would be found inside other values by chance


def mask_long_numbers(text: pa.Array, *, are_merchants: bool = False) -> pa.Array:
    """The text with each number that could be a card's masked. A merchant may have a bare number of 15 digits."""
    if not matches(text, r"(\D*\d){12}(?s:.*)").any():
        return text
    masked = pc.replace_substring_regex(text, LONG_NUMBER, MASK)
    return pc.if_else(matches(text, f"{_FRACTION}|{_MERCHANT_NUMBER}" if are_merchants else _FRACTION), text, masked)


def mask_cards(values: pa.DictionaryArray, cards: pa.DictionaryArray | None, are_merchants: bool) -> pa.DictionaryArray:
    """Lower-case categories without their own row's card, in whatever form it has, and without long numbers."""
    if cards is not None:
        values = _without_own_card(values, cards)
    text = mask_long_numbers(values.dictionary, are_merchants=are_merchants)
    return pa.DictionaryArray.from_arrays(values.indices, text)


def _squeezed(text: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(pc.utf8_lower(text), "[^a-z0-9]+", "")


def _is_long(text: pa.Array) -> np.ndarray:
    return pc.binary_length(text).fill_null(0).to_numpy() >= SHORTEST_CARD


def _all_have_digits(text: pa.Array) -> bool:
    _, _, last = outer_bytes(text)
    return bool(matches(text.filter((last < ord("0")) | (last > ord("9"))).drop_null(), r"(?s).*\d.*").all())


def _without_own_card(values: pa.DictionaryArray, cards: pa.DictionaryArray) -> pa.DictionaryArray:
    texts = _squeezed(values.dictionary)
    if not (may_hold := _is_long(texts)).any():
        return values
    if not (may_hold & matches(texts, r".*\d.*")).any() and _all_have_digits(cards.dictionary):
        return values
    keys = _squeezed(cards.dictionary)
    is_long = _is_long(keys)
    if _all_have_digits(keys.filter(is_long)):
        may_hold = may_hold & matches(texts, r".*\d.*")
    if not may_hold.any() or not is_long.any():
        return values
    value_at, card_at = (one.indices.cast(pa.int64()).fill_null(-1).to_numpy() for one in (values, cards))
    rows = np.flatnonzero(np.append(may_hold, False)[value_at] & np.append(is_long, False)[card_at])
    pairs = zip(rows, texts.take(value_at[rows]).to_pylist(), keys.take(card_at[rows]).to_pylist(), strict=True)
    if not (found := [(row, key) for row, text, key in pairs if key in text]):
        return values
    written = values.to_pylist()
    masked: dict[tuple[str, str], str] = {}
    for row, key in found:
        if (pair := (written[row], key)) not in masked:
            masked[pair] = re.sub("0*" + "[^a-z0-9]*".join(key), MASK, written[row])
        written[row] = masked[pair]
    return pa.array(written, pa.string()).dictionary_encode()
