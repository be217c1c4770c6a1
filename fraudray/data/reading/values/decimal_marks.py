"""Whether a column of numbers in text has a decimal point or a decimal comma."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudray.data.reading.batch import ColumnError, clean_text, matches
from fraudray.data.reading.values.currencies import SIGN
from fraudray.data.reading.values.whole_column import ENOUGH_EVIDENCE, WholeColumn, are_stray

PATTERNS = {
    ".": r"[+-]?(\d*|[1-9]\d{0,2}(,\d{2,3})*,\d{3})(\.\d*)?(e[+-]?\d+)?",
    ",": r"[+-]?(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?(e[+-]?\d+)?",
}
FORMATS = {".": "decimal-point", ",": "decimal-comma"}
_MANY_WHOLE = 20


def bare_numbers(text: pa.Array) -> pa.Array:
    """Lower-case numbers without currency signs, spaces and apostrophes, and with any minus sign in front."""
    has_words = matches(text, r".*[^\d.,+\-e].*").any()
    text = pc.replace_substring_regex(text, rf"{SIGN}|[\p{{Zs}}'\x{{2019}}]", "") if has_words else text
    return pc.replace_substring_regex(text, r"^(?:\((.*)\)|(.*)-|\x{2212}(.*))$", r"-\1\2\3")


@dataclass
class MarkCounts:
    """How many of a column's numbers are written in each way."""

    points: int = 0  # 12.5 or 1,234,567
    commas: int = 0  # 12,5 or 1.234.567
    unclear_points: int = 0  # 1.234
    unclear_commas: int = 0  # 1,234
    whole: int = 0  # other than 0
    filled: int = 0

    @property
    def unclear(self) -> int:
        return self.unclear_points + self.unclear_commas

    @property
    def shown(self) -> str | None:
        """The mark that the unambiguous values show, unless they are strays among the ambiguous ones."""
        most = max(self.points, self.commas)
        if self.points == self.commas or are_stray(most, most + self.unclear):
            return None
        if most == 1 and self.unclear and are_stray(most, self.filled):
            return None
        return "." if self.points > self.commas else ","


def count_marks(chunks: Iterator[pa.Array]) -> MarkCounts:
    counts = MarkCounts()
    for chunk in chunks:
        # Most columns begin with plain decimals, and need no closer look.
        if (
            not counts.filled
            and len(chunk) >= ENOUGH_EVIDENCE
            and matches(chunk, r"-?\d+\.(\d\d?|\d{4,})").mean() > 0.5
        ):
            return MarkCounts(points=len(chunk), filled=len(chunk))
        text = bare_numbers(pc.utf8_lower(clean_text(chunk).drop_null()))
        text = text.filter(matches(text, r".*\d.*"))
        as_point, as_comma = matches(text, PATTERNS["."]), matches(text, PATTERNS[","])
        either = text.filter(as_point & as_comma)
        counts.points += int(np.sum(as_point & ~as_comma))
        counts.commas += int(np.sum(as_comma & ~as_point))
        counts.unclear_points += int(matches(either, r".*\..*").sum())
        counts.unclear_commas += int(matches(either, ".*,.*").sum())
        counts.whole += int(matches(either, r"[+-]?0*[1-9]\d*").sum())
        counts.filled += len(text)
        if counts.shown and max(counts.points, counts.commas) >= ENOUGH_EVIDENCE:
            break
    return counts


def decimal_mark(column: WholeColumn, *, is_amount: bool = False) -> str:
    """The mark that a column's values show, or else the recorded one. A column that stays ambiguous is refused."""
    counts = column.found_by(count_marks)
    if counts.shown:
        return counts.shown
    recorded = next((mark for mark, name in FORMATS.items() if name == column.recorded), None)
    if not counts.unclear:
        return recorded or "."
    # Whole amounts with a few such as 1.168 are not how decimals are written, whatever training saw.
    as_decimals = counts.unclear_points if recorded == "." else counts.unclear_commas
    if recorded and not (is_amount and as_decimals and counts.whole >= max(_MANY_WHOLE, as_decimals)):
        return recorded
    # Where all values have three digits after a point, they are decimals: else none would be under a thousand.
    if not counts.unclear_commas and counts.whole <= max(1, counts.unclear // 100):
        return "."
    example, mark = ("1,234", "comma") if counts.unclear_commas else ("1.234", "point")
    raise ColumnError(
        f"has values such as {example}, whose {mark} could mark decimals or thousands. "
        "Set decimal: ',' or decimal: '.' in the spec"
    )


def refuse_other_mark(column: WholeColumn, decimal: str) -> None:
    """Refuse a column with more than stray values that contradict the spec, since 40.123 could then be either."""
    counts = column.found_by(count_marks)
    if not are_stray(counts.points if decimal == "," else counts.commas, counts.filled):
        raise ColumnError(
            f"has numbers whose decimal mark is not the spec's (decimal: '{decimal}'). "
            "Export them with that mark, or change the key"
        )
