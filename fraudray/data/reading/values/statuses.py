"""Status words, classed by the spec's `reported`, `reversed` and `ignored`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudray.config.specs import Spec
from fraudray.data.reading.batch import ColumnError, clean_text, encoded
from fraudray.data.reading.identifiers import to_categories

BLANK = "blank"  # the name of an empty status
HOW_TO_CLASS = (
    "List each status in the spec under `reported` (a fraud), `reversed` (it withdraws one) or `ignored` (it says "
    "nothing). For a trained model or its scores, use --set, as in --set reported=opened,lost."
)
_MOST_SHOWN = 12


def status_words(values: pa.Array) -> pa.DictionaryArray:
    """Statuses in lower case, with BLANK for an empty one."""
    coded = encoded(values)
    words = clean_text(to_categories(coded.dictionary).dictionary_decode()).fill_null(BLANK)
    places = coded.indices.cast(pa.int32()).fill_null(len(words))
    return pa.DictionaryArray.from_arrays(places, pa.concat_arrays([words, pa.array([BLANK])]))


def words_among(words: pa.DictionaryArray, rows: np.ndarray) -> set[str]:
    """The different statuses of the rows in a mask."""
    return set(words.dictionary.take(words.indices.filter(rows).unique()).to_pylist())


def shown(words: Iterable[str]) -> str:
    """Statuses for a message, without any that could be a card number or an address."""
    safe = sorted({word if re.fullmatch(r"[^@]{1,40}", word) and not _has_key(word) else "***" for word in words})
    return ", ".join(safe[:_MOST_SHOWN]) + (" and more" if safe[_MOST_SHOWN:] else "")


def _has_key(word: str) -> bool:
    return sum(map(str.isdigit, word)) > 4 or not word.isprintable()


@dataclass(frozen=True)
class Statuses:
    """A column of statuses, with a mask of the rows in each of the spec's classes."""

    words: pa.DictionaryArray
    reported: np.ndarray
    reversed: np.ndarray
    ignored: np.ndarray
    blank: np.ndarray

    @classmethod
    def of(cls, values: pa.Array, spec: Spec) -> "Statuses":
        words = status_words(values)

        def mask(listed: tuple[str, ...]) -> np.ndarray:
            members = status_words(pa.array(listed, pa.string())).dictionary_decode()
            return pc.is_in(words.dictionary, members).take(words.indices).to_numpy(False)

        return cls(words, *map(mask, (spec.reported, spec.reversed, spec.ignored, (BLANK,))))

    @property
    def unclassed(self) -> np.ndarray:
        return ~(self.reported | self.reversed | self.ignored)


def labels_from_statuses(values: pa.Array, spec: Spec) -> tuple[np.ndarray, None]:
    """The labels of a table that holds each dispute's status. An empty one means that there was no dispute."""
    statuses = Statuses.of(values, spec)
    if unclassed := words_among(statuses.words, statuses.unclassed & ~statuses.blank):
        raise ColumnError(f"holds statuses that are not classed: {shown(unclassed)}. {HOW_TO_CLASS.removesuffix('.')}")
    return statuses.reported.astype(np.int8), None
