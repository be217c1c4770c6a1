"""`_alerts.csv`: the ranked queue, safe to open in a spreadsheet."""

import codecs
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

MOST_ALERTS = 1_000_000  # a spreadsheet holds little more
_RANKING = [("score", "descending"), ("source_file", "ascending"), ("source_row", "ascending")]
# A spreadsheet runs these, also after a separator of another locale's.
_FORMULA = r"(^|[;\t\r\n])(\s*\x22*[=+\-@])"
# It would round these, drop their zeros, or read them as a power of ten.
_NUMBER_LIKE = r"^(\d{16,}|0\d+|\d+[eE]\d+)$"


def ranked(parts: Iterable[pa.Table]) -> pa.Table:
    """The highest-scoring alerts. No more than twice the limit is held at once."""
    held: list[pa.Table] = []
    for part in parts:
        held.append(part)
        if sum(map(len, held)) > 2 * MOST_ALERTS:
            held = [pa.concat_tables(held).sort_by(_RANKING)[:MOST_ALERTS]]
    queue = pa.concat_tables(held).sort_by(_RANKING)[:MOST_ALERTS]
    return queue.add_column(0, unused_name("rank", queue.column_names), [np.arange(1, len(queue) + 1)])


def unused_name(name: str, taken: Iterable[str]) -> str:
    taken = set(taken)
    while name in taken:
        name += "_"
    return name


def _as_text(values: pa.ChunkedArray) -> pa.ChunkedArray:
    guarded = pc.replace_substring_regex(values, _FORMULA, r"\1'\2")
    return pc.replace_substring_regex(guarded, _NUMBER_LIKE, r"'\1")


def _cells(values: pa.ChunkedArray) -> pa.ChunkedArray:
    kind = values.type
    if pa.types.is_integer(kind):
        return pc.replace_substring_regex(values.cast(pa.string()), r"^(-?\d{16,})$", r"'\1")
    if (
        pa.types.is_floating(kind)
        or pa.types.is_decimal(kind)
        or pa.types.is_temporal(kind)
        or pa.types.is_boolean(kind)
    ):
        return values.cast(pa.string())
    if not pa.types.is_string(kind):
        values = pa.chunked_array(
            [[None if value is None else str(value) for value in values.to_pylist()]], pa.string()
        )
    return _as_text(values)


def queue_csv(queue: pa.Table) -> bytes:
    """With a byte order mark, without which Excel does not read UTF-8."""
    names, stream = _as_text(pa.array(queue.column_names)).to_pylist(), pa.BufferOutputStream()
    csv.write_csv(pa.table(list(map(_cells, queue.columns)), names), stream)
    return codecs.BOM_UTF8 + stream.getvalue().to_pybytes()
