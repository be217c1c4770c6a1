"""Where a large text file can be split, so that several tasks read it and still know their rows' numbers."""

from itertools import pairwise

import numpy as np

from fraudray.compiling import compiled
from fraudray.data.reading.formats.base import Source, Split, explain_read_errors

SPLIT_BYTES = 15 << 20  # one block of the CSV reader
_FEWEST_SPLITS = 4
_LONGEST_LINE = 1 << 20
_NEWLINE, _RETURN, _QUOTE, _SPACE, _COMMA, _SEMICOLON, _BAR, _BACKSLASH = b'\n\r" ,;|\\'


def byte_ranges(size: int) -> list[tuple[int, int]]:
    """Even ranges that cover a file, or none if it is small."""
    count = -(-size // SPLIT_BYTES)
    return list(pairwise(size * edge // count for edge in range(count + 1))) if count >= _FEWEST_SPLITS else []


def find_lines(source: Source, start: int, stop: int, lines_before_data: int) -> Split | None:
    """The lines that follow the line ends in a range of bytes. None unless each is plainly one record, or empty."""
    with explain_read_errors(source):
        text = source.location.read(lambda file: file.read_at(stop - start + _LONGEST_LINE, start))
    first, end = 0, text.find(b"\n", stop - start) + 1
    for _ in range(1 if start else lines_before_data):
        first = text.find(b"\n", first) + 1
    if not first or (not end and start + len(text) < source.size) or b"\r" in text[:first].replace(b"\r\n", b""):
        return None
    records = _count_records(np.frombuffer(text, np.uint8)[first : end or len(text)])
    return (start + first, records) if records > 0 else None


@compiled
def _count_records(text: np.ndarray) -> int:
    """The number of records; -1 if a value may span lines, or a line has a bare return or only separators."""
    records = start = 0
    while start < len(text):
        end, quotes, returns = start, 0, 0
        while end < len(text) and text[end] != _NEWLINE:
            quotes += text[end] == _QUOTE
            returns += text[end] == _RETURN
            end += 1
        ends_in_return = end > start and text[end - 1] == _RETURN
        is_continued = end - ends_in_return > start and text[end - ends_in_return - 1] == _BACKSLASH
        has_value = False
        for byte in text[start:end]:
            if has_value := byte > _SPACE and byte not in (_QUOTE, _COMMA, _SEMICOLON, _BAR):
                break
        if quotes % 2 or is_continued or returns > ends_in_return or not (has_value or end - start == ends_in_return):
            return -1
        records += has_value
        start = end + 1
    return records
