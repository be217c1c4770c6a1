"""History without the columns that only a scored row needs. Most rows of a night are such history.

Its id and those columns are replaced by two hashes, which still tell copies and conflicts apart.
"""

from collections.abc import Collection, Iterable, Sequence

import numpy as np
import pyarrow as pa

from fraudray.columns import Col
from fraudray.config.specs import Spec
from fraudray.data.keys import ID_KEY, ODD, id_keys
from fraudray.data.reading.rows import KEPT, fields
from fraudray.features.inputs import role_types
from fraudray.features.ordering import ROW_ONLY_HASH, row_only_columns

# Any other column stays in pieces until it is put in order, which is several times faster just after they are joined.
_OFTEN_READ = {Col.CARD, Col.TIME, Col.PROBLEM, Col.WANTED, Col.FILE, Col.ROW, ID_KEY}


def narrowed(rows: pa.Table, compared: Collection[str]) -> pa.Table:
    """Keyed rows as history needs them, with the `compared` roles. Rows that are narrow already stay as they are."""
    if ROW_ONLY_HASH in rows.column_names:
        return rows
    rows = _with_hashes(rows)
    shown = [name for name in rows.column_names if name == Col.ID or name.startswith(KEPT)]
    return rows.drop_columns([name for name in (*shown, *row_only_columns(rows)) if name not in compared])


def widened(batches: Iterable[pa.RecordBatch], spec: Spec) -> pa.Table:
    """A partition's whole and narrow rows in one table. What narrow rows lack is zero, or null if it is no number."""
    tables = _by_width(list(batches))
    if not (narrow := tables.get(True)):
        return (tables[False] if False in tables else tables[True]).combine_chunks()
    types, zeros, own = role_types(spec), np.zeros(len(narrow), np.int64), set(narrow.column_names)
    for field in fields(spec):
        if field.role not in (*own, Col.ID, Col.LABEL):
            narrow = narrow.append_column(field.role, [zeros.view(types[field.role])[: len(narrow)]])
    if (whole := tables.get(False)) is None:  # as when the dump is empty
        return narrow.combine_chunks()
    whole = _with_hashes(whole)

    def joined(column: pa.Field) -> pa.Array | pa.ChunkedArray:
        """One column of both. History is first, as nearly sorted times sort fastest. Its zeros share their memory."""
        past = (
            narrow[column.name].chunks if column.name in narrow.column_names else [pa.nulls(len(narrow), column.type)]
        )
        values = pa.chunked_array([*past, *whole[column.name].chunks])
        return values.combine_chunks() if column.name in _OFTEN_READ else values

    return pa.table(list(map(joined, whole.schema)), schema=whole.schema)


def _by_width(batches: Sequence[pa.RecordBatch]) -> dict[bool, pa.Table]:
    """The narrow rows under True, and the whole ones under False."""
    groups: dict[bool, list[pa.RecordBatch]] = {}
    for batch in batches:
        groups.setdefault(ROW_ONLY_HASH in batch.schema.names, []).append(batch)
    return {is_narrow: pa.Table.from_batches(group) for is_narrow, group in groups.items()}


def _with_hashes(rows: pa.Table) -> pa.Table:
    state = np.zeros(len(rows), np.uint64)
    for name in row_only_columns(rows):
        values = rows[name].to_numpy()
        if values.dtype.kind == "f":  # one spelling of zero, and one of NaN
            values = np.where(values == values, values + np.float32(0), np.float32(np.nan))
        state ^= values.view(f"u{values.itemsize}")
        state *= ODD
        state ^= state >> np.uint64(29)
    rows = rows.append_column(ID_KEY, [id_keys(rows)]) if Col.ID in rows.column_names else rows
    return rows.append_column(ROW_ONLY_HASH, [(state >> np.uint64(32)).astype(np.uint32)])  # compared only in pairs
