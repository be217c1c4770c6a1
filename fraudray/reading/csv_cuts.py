"""Where a large CSV file can be cut, so that several tasks read it and still know their rows' numbers."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from fraudray.compiling import compiled
from fraudray.reading.csv_file import is_seekable
from fraudray.reading.pruning import UNBOUNDED
from fraudray.reading.source import Source, naming

BYTES_A_CUT = 15 << 20  # one block of the reader
_FEWEST_CUTS = 4
_LONGEST_LINE = 1 << 20
_NEWLINE, _RETURN, _QUOTE, _SPACE, _COMMA, _SEMICOLON, _BAR = b'\n\r" ,;|'
# Where the first record starts, and how many there are.
Cut = tuple[int, int]


def byte_ranges(source: Source) -> list[tuple[int, int]]:
    """Nothing for a file that is small, or can only be read from its start."""
    count = -(-source.size // BYTES_A_CUT)
    if count < _FEWEST_CUTS or not source.csv or not is_seekable(source.location, source.csv):
        return []
    return list(pairwise(source.size * edge // count for edge in range(count + 1)))


def find_cut(source: Source, start: int, stop: int) -> Cut | None:
    """Of the lines that follow the line ends in a range of bytes. None unless each is plainly one record, or empty."""
    assert source.csv
    with naming(source.location), source.location.open() as file:
        text = file.read_at(stop - start + _LONGEST_LINE, start)
    first, end = 0, text.find(b"\n", stop - start) + 1
    for _ in range(1 if start else source.csv.lines_before_data):
        first = text.find(b"\n", first) + 1
    if not first or (not end and start + len(text) < source.size) or b"\r" in text[:first].replace(b"\r\n", b""):
        return None
    records = _count_records(np.frombuffer(text, np.uint8)[first : end or len(text)])
    return (start + first, records) if records > 0 else None


def with_cuts(source: Source, cuts: Sequence[Cut | None]) -> Source:
    """Each cut becomes a row group. One doubtful range leaves the file whole."""
    if not cuts or None in cuts or not source.csv:
        return source
    starts, rows = zip(*filter(None, cuts), strict=True)
    layout = replace(source.csv, group_starts=(*starts, source.size))
    return replace(source, csv=layout, group_rows=rows, group_times=(UNBOUNDED,) * len(rows))


@compiled
def _count_records(text: np.ndarray) -> int:
    """-1 where a quote spans lines, a line ends in a bare return, or has only separators and spaces."""
    records = start = 0
    while start < len(text):
        end, quotes, returns = start, 0, 0
        while end < len(text) and text[end] != _NEWLINE:
            quotes += text[end] == _QUOTE
            returns += text[end] == _RETURN
            end += 1
        ends_in_return = end > start and text[end - 1] == _RETURN
        has_value = False
        for byte in text[start:end]:
            if has_value := byte > _SPACE and byte not in (_QUOTE, _COMMA, _SEMICOLON, _BAR):
                break
        if quotes % 2 or returns > ends_in_return or not (has_value or end - start == ends_in_return):
            return -1
        records += has_value
        start = end + 1
    return records
