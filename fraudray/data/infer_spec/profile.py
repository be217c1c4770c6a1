"""What a sample shows about each column of an unknown table."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudray.data.infer_spec.names import words_in
from fraudray.data.reading.batch import ColumnError, clean_text, is_text, matches
from fraudray.data.reading.numbers import to_numbers
from fraudray.data.reading.values.currencies import count_codes, is_currency_column
from fraudray.data.reading.values.decimal_marks import count_marks, decimal_mark
from fraudray.data.reading.values.placeholders import without_placeholder_words
from fraudray.data.reading.values.recording import format_of
from fraudray.data.reading.values.whole_column import WholeColumn

NEARLY_ALL = 0.98
_MOST_CURRENCIES = 300
_MOST_STATUSES = 30
_MAY_BE_A_NUMBER = r"\D{0,6}\d[^\pL:/]*([eE][+-]?\d+)?\D{0,6}|\pL{1,5}"  # it spares the slow parser most text


@dataclass(frozen=True, eq=False)
class Column:
    """A sample of one column, and what it shows. `share` is the part of the table's rows that was sampled."""

    name: str
    values: pa.Array
    share: float = 1.0

    @cached_property
    def words(self) -> list[str]:
        return words_in(self.name)

    def says(self, pattern: str) -> bool:
        """Whether the name has one of these words or phrases, given as a regular expression."""
        return bool(re.search(rf"\b({pattern})\b", " ".join(self.words)))

    def says_only(self, pattern: str) -> bool:
        """Whether each word of the name is one of these."""
        return bool(self.words) and all(re.fullmatch(pattern, word) for word in self.words)

    @cached_property
    def whole(self) -> WholeColumn:
        return WholeColumn.of(self.values)

    @cached_property
    def text(self) -> pa.Array:
        with suppress(pa.ArrowException):
            return clean_text(self.values)
        return pa.nulls(len(self.values), pa.string())

    @cached_property
    def filled(self) -> int:
        return len(self.text) - int(self.text.null_count)

    @property
    def is_full(self) -> bool:
        return self.filled >= len(self.values) * NEARLY_ALL

    @property
    def presence(self) -> "Column":
        """Whether each row has a value."""
        return Column("", self.text.is_valid())

    @cached_property
    def codes(self) -> np.ndarray:
        """A number for each different value, from 1, and 0 where there is none."""
        return np.asarray(self.text.dictionary_encode().indices.fill_null(-1), np.int64) + 1

    @cached_property
    def counts(self) -> np.ndarray:
        """The number of rows of each different value, commonest first."""
        return -np.sort(-np.bincount(self.codes)[1:])

    @property
    def distinct(self) -> int:
        return len(self.counts)

    @property
    def is_unique(self) -> bool:
        return self.distinct >= self.filled * NEARLY_ALL

    @cached_property
    def other_rows(self) -> float:
        """As a key, how many other rows of the whole table share a row's value, on average."""
        counts = without_placeholder_words(self.text).drop_null().value_counts().field("counts").to_numpy()
        return float(np.sum(counts * (counts - 1)) / max(counts.sum(), 1) / self.share)

    @cached_property
    def statuses(self) -> list[str]:
        """The values in lower case, if they are a few short texts without long numbers. Else nothing."""
        if self.distinct > _MOST_STATUSES:
            return []
        words = pc.utf8_lower(self.text.drop_null()).unique()
        return sorted(words.to_pylist()) if matches(words, r"[^@]{1,40}").all() and not self.has(r"\d{5}") else []

    def statuses_like(self, pattern: str) -> list[str]:
        """Those of the `statuses` that have one of these words."""
        return [value for value in self.statuses if re.search(rf"\b({pattern})\b", re.sub(r"[\W_]+", " ", value))]

    def has(self, pattern: str) -> bool:
        return bool(pc.match_substring_regex(self.text.drop_null().unique(), pattern).to_numpy(False).any())

    def looks_like(self, pattern: str, share: float = NEARLY_ALL) -> bool:
        """Whether this share of the values match a regular expression as a whole."""
        some = self.text.drop_null()
        some = some[:: len(some) // 2000 + 1]
        return bool(len(some) and matches(some, pattern).mean() >= share)

    @cached_property
    def decimal(self) -> str | None:
        """The decimal mark, or None if it cannot be told."""
        with suppress(ColumnError):
            return decimal_mark(self.whole) if is_text(self.values.type) else "."
        return None

    @property
    def notable_format(self) -> str | None:
        """The order of its dates, or its decimal mark unless that is a point and no comma is in sight."""
        form = format_of(self.whole)
        return None if form == "decimal-point" and not self.whole.found_by(count_marks).unclear_commas else form

    @cached_property
    def currencies(self) -> Counter[str]:
        """How many rows have each currency, if this is evidently a column of currencies."""
        counts = count_codes([self.text]) if self.distinct <= _MOST_CURRENCIES else Counter()
        return counts if is_currency_column(self.name, counts) else Counter()

    @cached_property
    def numbers(self) -> np.ndarray:
        """The values as numbers, with NaN where one is none. Yes and no count as 1 and 0."""
        with suppress(ColumnError):
            if not pa.types.is_temporal(self.values.type) and self.looks_like(_MAY_BE_A_NUMBER, 0.5):
                return to_numbers(self.values, self.decimal or ".", column=WholeColumn.unseen())[0]
        return np.full(len(self.values), np.nan)

    @cached_property
    def not_numbers(self) -> int:
        return int(np.sum(np.isnan(self.numbers) & (self.codes > 0)))

    @cached_property
    def is_numeric(self) -> bool:
        return bool(np.isfinite(self.numbers).any()) and self.not_numbers <= self.filled * (1 - NEARLY_ALL)

    @cached_property
    def is_whole(self) -> bool:
        return self.is_numeric and not np.any(self.numbers[np.isfinite(self.numbers)] % 1)

    def is_within(self, low: float, high: float) -> bool:
        """Whether the values are whole numbers in this range."""
        return self.is_whole and bool(low <= np.nanmin(self.numbers) and np.nanmax(self.numbers) <= high)

    @property
    def is_flag(self) -> bool:
        return self.is_within(0, 1)


def count_together(*codes: np.ndarray) -> int:
    """The number of different combinations of some columns' values."""
    names = [str(place) for place in range(len(codes))]
    return len(pa.table(codes, names).group_by(names).aggregate([]))
