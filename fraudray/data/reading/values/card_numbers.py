"""Card numbers inside text, which are masked as it is read so that no model, output or message can hold them."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudray.data.reading.batch import decoded, matches, text_bytes

MASK = "[card]"
# Twelve digits or more, however they are spaced. No check digit is asked for: tokens and test cards have none.
# Colons only count between groups of four, so that a timestamp is not one.
LONG_NUMBER = r"\d(?:[^A-Za-z\d:]{0,3}\d){11,}|\d{4}(?::\d{4}){2,}[\d:]*"
_FRACTION = r"-?\d{1,3}\.\d+"
_MERCHANT_NUMBER = r"\d{1,15}"
SHORTEST_CARD = 6  # a shorter key would be found inside other values by chance
# For each byte, a bit for its letter or digit in either case.
_BITS = np.array([1 << int(byte, 36) if byte.isalnum() else 0 for byte in map(int.to_bytes, range(256))], np.uint64)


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


def _lengths(text: pa.Array) -> np.ndarray:
    return pc.binary_length(text).fill_null(0).to_numpy()


def _rows_that_may_hold(texts: pa.DictionaryArray, cards: pa.DictionaryArray) -> np.ndarray:
    """The rows whose squeezed text has their card's last few letters and digits, in any order. Few have."""
    if not len(long := np.flatnonzero(_lengths(texts.dictionary) >= SHORTEST_CARD)) or not len(cards.dictionary):
        return np.zeros(0, np.int64)
    (edges, content), has = text_bytes(texts.dictionary.take(long)), np.zeros(len(texts.dictionary) + 1, np.uint64)
    has[long] = np.bitwise_or.reduceat(_BITS[content[: edges[-1]]], edges[:-1])
    # A card of fewer bytes borrows some of its neighbour's, but is too short to be looked for anyway.
    edges, content = text_bytes(cards.dictionary)
    padded = np.append(content, np.uint8(0))  # since all may be empty
    ends = (padded.take(edges[1:] - back, mode="clip") for back in (1, 2, 3))
    needs = np.append(np.bitwise_or.reduce([_BITS.take(end) for end in ends]), ~np.uint64(0))
    if (needs & ~np.bitwise_or.reduce(has)).all():
        return np.zeros(0, np.int64)
    text_at, card_at = (coded.indices.cast(pa.int64()).fill_null(-1).to_numpy() for coded in (texts, cards))
    return np.flatnonzero(needs[card_at] & ~has[text_at] == 0)


def _without_own_card(values: pa.DictionaryArray, cards: pa.DictionaryArray) -> pa.DictionaryArray:
    texts = pa.DictionaryArray.from_arrays(values.indices, _squeezed(values.dictionary), safe=False)
    if not len(rows := _rows_that_may_hold(texts, cards)):
        return values
    keys = _squeezed(decoded(cards.take(rows)))
    held = decoded(texts.take(rows))
    fits = (_lengths(keys) >= SHORTEST_CARD) & (_lengths(held) >= _lengths(keys))
    pairs = zip(rows[fits], held.filter(fits).to_pylist(), keys.filter(fits).to_pylist(), strict=True)
    if not (leaks := [(row, key) for row, text, key in pairs if key in text]):
        return values
    written = values.to_pylist()
    masked: dict[tuple[str, str], str] = {}
    for row, key in leaks:
        if (pair := (written[row], key)) not in masked:
            masked[pair] = re.sub("0*" + "[^a-z0-9]*".join(key), MASK, written[row])
        written[row] = masked[pair]
    return pa.array(written, pa.string()).dictionary_encode()
