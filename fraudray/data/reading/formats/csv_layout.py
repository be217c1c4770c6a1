"""How a file of delimited text is laid out, as its first lines show: header, separator and number of fields."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from fraudray.config.specs import Spec, built_in_specs, normalize_name
from fraudray.data.reading.formats.escapes import Escapes
from fraudray.errors import FraudrayError

HIVE_DELIMITER = "\x01"
_DELIMITERS = ",;\t|"
_HEADER_WITHIN_LINES = 50
_RECORDS_JUDGED = 200


@dataclass(frozen=True)
class CsvLayout:
    """The layout of one file."""

    names: tuple[str, ...]  # one for each field of most lines; that of a stray last field is empty
    delimiter: str
    lines_before_data: int
    escapes: Escapes | None  # None in Hive's text, where a quote is an ordinary character
    strays: int = 0  # the fields after those that the header has, which must be empty
    last_is_filled: bool = False  # whether the last named column had a value in every line that was judged

    @property
    def named(self) -> int:
        """The number of fields up to the last that has a name."""
        return _filled_width(self.names)

    def repair(self, line: str) -> list[str] | None:
        """The fields of a line that only has too few or too many separators at its end, or else None."""
        with suppress(csv.Error):
            cells = next(csv.reader(io.StringIO(line), delimiter=self.delimiter, strict=True), [])
            # Where the last column may be empty, one separator too many could lie anywhere in the line.
            if _filled_width(cells) == self.named and (self.last_is_filled or len(cells) < len(self.names)):
                return cells[: self.named] + [""] * (len(self.names) - self.named)
        return None


def find_layout(file: str, sample: str, spec: Spec | None, is_spark: bool) -> CsvLayout:
    """The layout of a file that begins with `sample`. Without a spec, the built-in specs' columns mark its header."""
    specs = [spec] if spec else built_in_specs().values()
    expected = [name for known in specs for name in (*known.input_columns, known.label or "label", *known.columns)]
    names, delimiter, lines = _find_header(file, sample, expected)
    if spec and spec.columns and not _is_header(names, expected, spec):
        names, delimiter, lines = spec.columns, _find_delimiter(file, sample, len(spec.columns)), 0
    data = "".join(islice(io.StringIO(sample, newline=""), lines, None))
    is_hive = delimiter == HIVE_DELIMITER and not lines and not is_spark
    records = _records(data, delimiter, is_hive)
    named = _filled_width(names)
    # Some writers end each record with a separator but not the header, or the other way round.
    widths = Counter(len(cells) for cells in records if _filled_width(cells) <= named <= len(cells))
    whole = sum(len(cells) == len(names) for cells in records)
    width = next((width for width, count in widths.most_common(1) if count > whole), len(names))
    escapes = None if is_hive else Escapes(delimiter, width).learnt_from(data)
    is_filled = all(cells[named - 1].strip() for cells in records if len(cells) == width)
    return CsvLayout((*names, *[""] * width)[:width], delimiter, lines, escapes, max(width - len(names), 0), is_filled)


def _filled_width(cells: Collection[str]) -> int:
    return max((number for number, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _records(text: str, delimiter: str, is_hive: bool = False) -> list[list[str]]:
    lines = io.StringIO(text, newline="")
    records: list[list[str]] = []
    reader = csv.reader(lines, delimiter=delimiter, quoting=csv.QUOTE_NONE if is_hive else csv.QUOTE_MINIMAL)
    with suppress(csv.Error):  # the records before it are kept
        records.extend(islice(reader, _RECORDS_JUDGED))
    return [cells for cells in records if _filled_width(cells)]


def _is_header(cells: Collection[str], expected: Collection[str], spec: Spec) -> bool:
    """Whether a line names columns. A label file's header may have only the id in common with the spec."""
    named = set(map(normalize_name, cells)) & set(map(normalize_name, expected))
    return len(named) * 2 > min(len(cells), len(spec.input_columns)) or normalize_name(spec.id or "") in named


def _find_delimiter(file: str, sample: str, width: int) -> str:
    """The separator that cuts most lines of a file without a header into `width` fields."""
    counts = {}
    for delimiter in HIVE_DELIMITER + _DELIMITERS:
        records = _records(Escapes(delimiter, width).rewrite(sample), delimiter, delimiter == HIVE_DELIMITER)
        counts[delimiter] = sum(_filled_width(cells) <= width <= len(cells) for cells in records)
    if not any(counts.values()):
        raise FraudrayError(
            f"{file} has no header, and its lines do not have the {width} fields that the spec's 'columns' names. "
            "List every column of the file there, in order."
        )
    return max(counts, key=counts.__getitem__)


def _find_header(file: str, sample: str, expected: Collection[str]) -> tuple[tuple[str, ...], str, int]:
    """The header's names, its delimiter, and the number of lines up to the data.

    The header is the line that names most `expected` columns, or else the first of the widest.
    """
    names = {normalize_name(name) for name in expected}
    candidates = []
    for number, line in enumerate(islice(io.StringIO(sample, newline=None), _HEADER_WITHIN_LINES)):
        delimiter = HIVE_DELIMITER if HIVE_DELIMITER in line else _sniff(line)
        with suppress(csv.Error):
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter), [])]
            rank = len(names & {normalize_name(cell) for cell in cells}), sum(map(bool, cells)) > 1
            if any(cells):
                candidates.append((rank, number, delimiter, cells))
    if not candidates:
        raise FraudrayError(f"{file} is empty: it has not even a header. Was it delivered whole?")
    _, number, delimiter, cells = max(candidates, key=lambda candidate: candidate[0])
    return tuple(cells), delimiter, number + 1


def _sniff(line: str) -> str:
    with suppress(csv.Error):
        # Quoted names would mislead the sniffer, which only has to find the separator.
        delimiter = csv.Sniffer().sniff(re.sub(r'"[^"]*"', "x", line), _DELIMITERS).delimiter
        return delimiter if delimiter in _DELIMITERS else ","
    return ","
