"""Whether a column of dates such as 05/09/2020 has the day or the month first."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudray.data.reading.batch import ColumnError, clean_text
from fraudray.data.reading.values.whole_column import ENOUGH_EVIDENCE, WholeColumn, are_stray

DAY_FIRST, MONTH_FIRST = ORDERS = "day-first", "month-first"
_YEAR_LAST = r"^(?P<first>\d{1,2})[/.\-] ?(?P<second>\d{1,2})[/.\-] ?(?P<year>\d{4}|\d\d)\b,?(?P<rest>.*)$"
_NEAR_DAYS = 7


@dataclass
class DateCounts:
    """A column's dates that end in the year. Days are ordinals, as each order would read them."""

    clear: dict[str, Counter[int]] = field(default_factory=lambda: {order: Counter() for order in ORDERS})
    unclear: dict[str, Counter[int]] = field(default_factory=lambda: {order: Counter() for order in ORDERS})
    short_years: int = 0
    filled: int = 0

    @property
    def ambiguous(self) -> int:
        return self.unclear[DAY_FIRST].total()

    @property
    def shown(self) -> list[str]:
        """The orders that the unambiguous dates show. Both, if more than strays show each."""
        support = {order: self._support(order) for order in ORDERS}
        less, more = sorted(ORDERS, key=support.__getitem__)
        if support[less] and (support[less] == support[more] or not are_stray(support[less], self.filled)):
            return [more, less]
        return [more] if support[more] else []

    def _support(self, order: str) -> int:
        """The number of dates that show an order, leaving out those that may be odd rows."""
        if not self.ambiguous:
            return self.clear[order].total()
        unclear, clear = np.array(sorted(self.unclear[order])), self.clear[order]
        days, counts = np.array(list(clear), int), np.array(list(clear.values()), int)
        after = np.searchsorted(unclear, days).clip(max=len(unclear) - 1)
        gaps = np.minimum(np.abs(unclear[after] - days), np.abs(unclear[(after - 1).clip(0)] - days))
        # A placeholder such as 12/31/1899 is written in its own way, however many rows have it.
        support, near = int(counts[gaps <= 2 * 366].sum()), int(counts[gaps <= _NEAR_DAYS].sum())
        # A few dates do count if they continue the others, as when a day's file runs past midnight.
        continues = near > 1 or bool(np.any(gaps <= 1))
        return support if continues or not are_stray(support, support + self.ambiguous) else 0


def count_dates(chunks: Iterator[pa.Array]) -> DateCounts:
    counts = DateCounts()
    for chunk in chunks:
        text = clean_text(chunk).drop_null()
        counts.filled += len(text)
        parts = pc.extract_regex(text, _YEAR_LAST).drop_null().flatten()[:3]
        dates, sizes = pc.binary_join_element_wise(*parts, "/").value_counts().flatten()
        for written, size in zip(dates.to_pylist(), sizes.to_pylist(), strict=True):
            first, second, year = written.split("/")
            if len(year) < 4:
                counts.short_years += size
            elif int(first) != int(second):
                readings = _readings(int(first), int(second), int(year))
                for order, day in readings.items():
                    (counts.unclear if len(readings) > 1 else counts.clear)[order][day] += size
        if any(counts.clear[order].total() >= ENOUGH_EVIDENCE for order in ORDERS) and len(counts.shown) == 1:
            break
    return counts


def _readings(first: int, second: int, year: int) -> dict[str, int]:
    readings = {}
    for order, month, day in ((DAY_FIRST, second, first), (MONTH_FIRST, first, second)):
        with suppress(ValueError):
            readings[order] = date(year, month, day).toordinal()
    return readings


def _order_of(column: WholeColumn, format_key: str) -> str | None:
    """The order that a column shows, or else the recorded one. None if only stray rows depend on it."""
    counts = column.found_by(count_dates)
    shown = counts.shown
    if len(shown) < 2 and are_stray(counts.short_years, counts.filled):
        if shown:
            return shown[0]
        if are_stray(counts.ambiguous, counts.filled):
            return None
        if column.recorded in ORDERS:
            return column.recorded
    raise ColumnError(
        f"has dates whose order of day, month and year is ambiguous. Set {format_key} in the "
        "spec, such as '%d/%m/%Y %H:%M' or '%m/%d/%Y %H:%M'"
    )


def year_first(text: pa.Array, column: WholeColumn, format_key: str) -> pa.Array:
    """The text with dates such as 21/06/2020 and 6/21/2020 rewritten, and null where one does not fit its column."""
    parts = pc.extract_regex(text, _YEAR_LAST)
    if parts.null_count == len(parts):
        return text
    order = _order_of(column, format_key)
    first, second, year, rest = parts.flatten()
    month, day = (pc.utf8_lpad(part, 2, "0") for part in ((second, first) if order == DAY_FIRST else (first, second)))
    fits = pc.and_(pc.equal(pc.utf8_length(year), 4), pc.less_equal(month, "12") if order else pc.equal(month, day))
    rewritten = pc.binary_join_element_wise(pc.binary_join_element_wise(year, month, day, "-"), rest, "")
    return pc.if_else(parts.is_valid(), pc.if_else(fits, rewritten, None), text)
