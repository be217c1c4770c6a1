"""`_alerts.csv`: the ranked queue, safe to open in a spreadsheet."""

import codecs
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

MOST_ALERTS = 1_000_000  # a spreadsheet holds little more
_ALERTS_A_BAND = 25_000
# Applies a function to each partition's alerts, which it reads again on each call.
EachPart = Callable[[Callable[[pa.RecordBatch], Any]], Iterable[Any]]
_PLAIN_KINDS = (pa.types.is_floating, pa.types.is_decimal, pa.types.is_temporal, pa.types.is_boolean)
_RANKING = [("score", "descending"), ("source_file", "ascending"), ("source_row", "ascending")]
# A spreadsheet runs these, also after a separator of another locale's.
_FORMULA = r"(^|[;\t\r\n])(\s*\x22*[=+\-@])"
# It would round these, drop their zeros, or read them as a power of ten.
_NUMBER_LIKE = r"^(\d{16,}|0\d+|\d+[eE]\d+)$"


def ranked(read: EachPart) -> Iterator[pa.Table]:
    """The highest-scoring alerts, a band of scores at a time, so that they are never all held. At least one table."""
    top = np.zeros(0)
    for scores in read(lambda part: part["score"].to_numpy().copy()):
        top = np.append(top, scores)
        top = np.sort(top)[-MOST_ALERTS:] if len(top) > 2 * MOST_ALERTS else top
    top = np.sort(top)[-MOST_ALERTS:]
    floors, given = np.unique([*top[::-_ALERTS_A_BAND][1:], top.min(initial=1)])[::-1], 0
    for ceiling, floor in pairwise([np.inf, *floors]):
        band = _best(read(partial(_within, floor, ceiling)), len(top) - given)
        yield band.add_column(0, unused_name("rank", band.column_names), [given + 1 + np.arange(len(band))])
        given += len(band)


def _within(floor: float, ceiling: float, part: pa.RecordBatch) -> pa.Table:
    scores = part["score"].to_numpy()
    return pa.table(part.filter((scores >= floor) & (scores < ceiling)))


def _best(parts: Iterable[pa.Table], most: int) -> pa.Table:
    """The `most` highest alerts. They are trimmed on the way, since ties can make a band of any size."""
    held: list[pa.Table] = []
    for part in parts:
        held.append(part)
        if sum(map(len, held)) > 2 * max(most, _ALERTS_A_BAND):
            held = [pa.concat_tables(held).sort_by(_RANKING)[:most]]
    return pa.concat_tables(held).sort_by(_RANKING)[:most]


def unused_name(name: str, taken: Iterable[str]) -> str:
    """`name`, with underscores added until it is not taken."""
    taken = set(taken)
    while name in taken:
        name += "_"
    return name


def _as_text(values: pa.ChunkedArray) -> pa.ChunkedArray:
    for pattern, guarded in ((_FORMULA, r"\1'\2"), (_NUMBER_LIKE, r"'\1")):
        if pc.any(pc.match_substring_regex(values, pattern)).as_py():  # far quicker than replacing
            values = pc.replace_substring_regex(values, pattern, guarded)
    return values


def _cells(values: pa.ChunkedArray) -> pa.ChunkedArray:
    kind = values.type
    if pa.types.is_integer(kind):
        return pc.replace_substring_regex(values.cast(pa.string()), r"^(-?\d{16,})$", r"'\1")
    if any(is_kind(kind) for is_kind in _PLAIN_KINDS):
        return values.cast(pa.string())
    if not pa.types.is_string(kind):
        values = pa.array([None if value is None else str(value) for value in values.to_pylist()], pa.string())
    return _as_text(values)


def queue_csv(queue: pa.Table, is_first: bool = True) -> bytes:
    """A band of the queue as CSV. The first has the header, and the byte order mark that Excel needs for UTF-8."""
    names, stream = _as_text(pa.array(queue.column_names)).to_pylist(), pa.BufferOutputStream()
    csv.write_csv(pa.table(list(map(_cells, queue.columns)), names), stream, csv.WriteOptions(include_header=is_first))
    return (codecs.BOM_UTF8 if is_first else b"") + stream.getvalue().to_pybytes()
