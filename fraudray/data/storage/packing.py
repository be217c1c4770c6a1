"""Rows divided among a spill's readers, with their numbers in fewer bytes. Every bit comes back.

A column's bits are taken as integers. If they lie on a short grid, as times in whole seconds and flags do, each is
stored as its step on the grid. If they have few different values, as hashed categories do, as its place among those.
"""

import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fraudray.compiling import compiled, read_only
from fraudray.data.numbering import numbered

_FEWEST_ROWS_A_READER = 512  # below this, unpacking costs more than the bytes
_SAMPLED, _NEIGHBOURS, _MOST_VALUES = 4096, 16, 1024
_ROWS_A_VALUE = 8  # at least, since each reader gets the whole list of values
_PACKED = b"packed"
_MODULUS = 2**64
Chunks = Sequence[np.ndarray]


class _Grid(NamedTuple):
    """The integers `first + step * n`, modulo 2**64, for each n of an unsigned type."""

    dtype: np.dtype
    first: int = 0
    step: int = 1


def packed(rows: pa.Table, readers: np.ndarray, count: int) -> list[pa.RecordBatch]:
    """A batch for each of `count` readers, in which rows keep their order."""
    places, edges = _places(read_only(readers.astype(np.int32, copy=False)), count)
    batch = packed_at(rows, places, len(rows) // count)
    return [batch.slice(start, size) for start, size in zip(edges, np.diff(edges), strict=False)]


def packed_at(rows: pa.Table, places: np.ndarray, rows_each: int) -> pa.RecordBatch:
    """The rows, each moved to its place, as a batch that is to be stored in slices of about `rows_each`."""
    columns, packings, order = [], {}, None
    for number, column in enumerate(rows.columns):
        is_numeric = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
        if column.null_count or not (len(rows) and is_numeric):
            order = _moved([np.arange(len(rows), dtype=np.uint32)], places) if order is None else order
            columns.append(column.take(order).combine_chunks())
            continue
        dtype = column.chunk(0).to_numpy().dtype
        chunks = [chunk.to_numpy().view(f"u{dtype.itemsize}") for chunk in column.chunks]
        values, grid = _smaller(chunks, places, rows_each)
        if values is None:
            columns.append(pa.array(_moved(chunks, places).view(dtype)))
        else:
            columns.append(values)
            packings[number] = dtype.str, *grid
    return pa.record_batch(columns, rows.column_names, metadata={_PACKED: json.dumps(packings)})


def unpacked(batch: pa.RecordBatch) -> pa.RecordBatch:
    """The rows of a `packed` batch, as they were."""
    columns = batch.columns
    for number, (dtype, *grid) in json.loads(batch.schema.metadata[_PACKED]).items():
        column = columns[int(number)]
        if grid:
            first, step = np.array(grid, np.uint64).astype(f"u{np.dtype(dtype).itemsize}")
            bits = np.multiply(column.to_numpy(), step, dtype=step.dtype)
            bits += first
        else:
            bits = column.dictionary.to_numpy().take(column.indices.to_numpy())
        columns[int(number)] = pa.array(bits.view(dtype))
    return pa.record_batch(columns, batch.schema.names)


def _smaller(chunks: Chunks, places: np.ndarray, rows_each: int) -> tuple[pa.Array | None, Sequence[int]]:
    """A column in its places and in a smaller type, if one fits; and the first point and the step of any grid."""
    if rows_each < _FEWEST_ROWS_A_READER:
        return None, ()
    # With some neighbours, or a column that counts the rows would seem to have the sample's step.
    sample = np.concatenate([chunks[0][:_NEIGHBOURS], *(chunk[:: len(places) // _SAMPLED + 1] for chunk in chunks)])
    if grid := _grid_around(sample):
        steps, fits = _on_grid(chunks, places, grid)
        if fits:
            return pa.array(steps), grid[1:]
    most = min(rows_each // _ROWS_A_VALUE, _MOST_VALUES)
    if sample.dtype == np.uint64 and len(numbered(sample)[1]) <= most:
        kinds, values = numbered(np.concatenate(chunks))
        if len(values) <= most:
            codes, _ = _on_grid([kinds.view(np.uint32)], places, _Grid(np.min_scalar_type(len(values))))
            return pa.DictionaryArray.from_arrays(codes, values, safe=False), ()
    return None, ()


def _grid_around(sample: np.ndarray) -> _Grid | None:
    """A grid of a smaller type through some integers, with room on both sides for those that they miss."""
    lowest, span = int(sample.min()), int(np.ptp(sample))
    step = int(np.gcd.reduce(sample - sample.min())) or 1
    dtype = np.min_scalar_type(2 * span // step)
    if dtype.itemsize >= sample.itemsize or step >= 2**32:
        return None
    room = (np.iinfo(dtype).max - span // step) // 2
    return _Grid(dtype, (lowest - room * step) % _MODULUS, step)


def _moved(chunks: Chunks, places: np.ndarray) -> np.ndarray:
    return _on_grid(chunks, places, _Grid(chunks[0].dtype))[0]


def _on_grid(chunks: Chunks, places: np.ndarray, grid: _Grid) -> tuple[np.ndarray, bool]:
    """Each integer's step on a grid, in its place; and whether all lie on it."""
    steps, start, bits_set = np.empty(len(places), grid.dtype), 0, 0
    twos = (grid.step & -grid.step).bit_length() - 1
    terms = np.array([grid.first, pow(grid.step >> twos, -1, _MODULUS), twos], np.uint64)
    for chunk in chunks:
        bits_set |= _scatter(steps, places[start : (start := start + len(chunk))], read_only(chunk), terms)
    return steps, bits_set <= np.iinfo(grid.dtype).max


@compiled
def _scatter(steps: np.ndarray, places: np.ndarray, values: np.ndarray, terms: np.ndarray) -> int:
    """Put each value's step in its place, and return the bits that any step has set.

    It divides by multiplying with the inverse and rotating, which gives a huge result for a value off the grid.
    """
    first, inverse, twos, bits_set = terms[0], terms[1], terms[2], np.uint64(0)
    for row in range(len(values)):
        product = (np.uint64(values[row]) - first) * inverse
        step = product >> twos | product << (np.uint64(64) - twos & np.uint64(63))
        steps[places[row]] = step
        bits_set |= step
    return bits_set  # type: ignore[return-value]


@compiled
def _places(readers: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's place in the order of the readers, and the readers' edges."""
    edges = np.zeros(count + 1, np.int64)
    for reader in readers:
        edges[np.uint32(reader + 1)] += 1
    edges = np.cumsum(edges)
    free, places = edges.astype(np.uint32), np.empty(len(readers), np.uint32)
    for row, reader in enumerate(readers):
        places[row] = free[np.uint32(reader)]
        free[np.uint32(reader)] += 1
    return places, edges
