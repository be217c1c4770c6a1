"""Rows in key and time order, whatever order the files had."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudray.columns import Col
from fraudray.compiling import compiled
from fraudray.data.keys import ID_KEY
from fraudray.data.numbering import numbered
from fraudray.data.reading.rows import KEPT
from fraudray.features.inputs import LABEL_COLUMNS, few_rows_of

_NOT_CONTENT = {Col.FILE, Col.ROW, Col.PROBLEM, Col.RIVAL, Col.WANTED, Col.ID, ID_KEY, Col.VERSION, *LABEL_COLUMNS}
_NOT_CONTENT |= {Col.WEIGHT}
ROW_ONLY_HASH = "row_only_hash"
_MOVES_A_ROW, _FREE_MOVES = 4, 1000  # past which a sort by insertion gives up


def row_only_columns(rows: pa.Table) -> list[str]:
    """The columns that give features only to their own row, and none to later ones. Categories make a card's habits."""
    own = (column for column in rows.schema if column.name.startswith(("input.", "home_", Col.BIRTH_DATE)))
    return [column.name for column in own if column.type != pa.uint64()]


def content_columns(rows: pa.Table) -> list[str]:
    """The columns that a model reads, as against those that say which row it is, or what became of it."""
    names = [name for name in rows.column_names if name not in _NOT_CONTENT and not name.startswith(KEPT)]
    # The row's own come last, so that history has one order with them or without.
    own = row_only_columns(rows)
    return [name for name in names if name not in own] + ([] if ROW_ONLY_HASH in names else own)


def usable_in_order(rows: pa.Table, key: str, chosen: np.ndarray | None = None, every_key: bool = True) -> np.ndarray:
    """Positions of the usable rows, by key and time. Rows of one key at one instant are ordered by content.

    Keys without a row in the mask `chosen` end the order, or are left out of it.
    """
    names, absent = rows.column_names, np.zeros(len(rows), np.int64)
    keys, times = (rows[name].to_numpy() if name in names else absent for name in (key, Col.TIME))
    if not {key, Col.ID} & set(names):  # such rows keep their order within an instant
        usable = np.flatnonzero(rows[Col.PROBLEM].to_numpy() == 0)
        return usable[np.argsort(times[usable], kind="stable")]
    kinds, distinct = numbered(keys)
    turns = np.argsort(distinct)
    if chosen is not None and key in names:
        is_chosen = np.zeros(len(distinct), bool)
        is_chosen[kinds[chosen]] = True
        turns = np.concatenate([turns[is_chosen[turns]], turns[~is_chosen[turns] & every_key]])
    kinds[rows[Col.PROBLEM].to_numpy() != 0] = len(distinct)
    order, ordered_times, edges = _by_kind_and_time(kinds, len(distinct) + 1, turns, times)
    same_as_previous = np.zeros(len(order) + 1, bool)
    same_as_previous[1:-1] = ordered_times[1:] == ordered_times[:-1]
    same_as_previous[edges] = False
    tied = np.flatnonzero(same_as_previous[:-1] | same_as_previous[1:])
    if not len(tied):
        return order

    content = [name for name in content_columns(rows) if name not in (key, Col.TIME)]
    content += [name for name in (Col.ID, Col.LABEL, Col.WEIGHT, Col.FILE, Col.ROW) if name in names]
    ties = few_rows_of(rows.select(content), order[tied]).append_column("instant", [np.cumsum(~same_as_previous[tied])])
    ranked = pc.sort_indices(ties, [(name, "ascending") for name in ("instant", *content)]).to_numpy()
    order[tied] = order[tied][ranked]
    return order


def by_key_and_time(keys: np.ndarray, times: np.ndarray, count: int) -> np.ndarray:
    """Positions of the rows of the first `count` rows' keys, key by key in time order. The keys are in no order."""
    kinds, distinct = numbered(keys)
    return _by_kind_and_time(kinds, len(distinct), np.arange(kinds[:count].max(initial=-1) + 1), times)[0]


def _by_kind_and_time(
    kinds: np.ndarray, kind_count: int, turns: np.ndarray, times: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The positions of the rows of the kinds in `turns`, in that order and then by time; their times; and the edges."""
    order, edges = _grouped(kinds, kind_count, turns)
    times = times.take(order)
    if (is_unsorted := _sort_short_runs(order, times, edges)).any():
        sizes = np.diff(edges)
        places, sizes = np.flatnonzero(np.repeat(is_unsorted, sizes)), sizes[is_unsorted]
        by_time, runs = np.argsort(times[places]), np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
        moved = places[by_time[_grouped(runs[by_time], len(sizes), np.arange(len(sizes)))[0]]]
        order[places], times[places] = order[moved], times[moved]
    return order, times, edges


@compiled
def _grouped(kinds: np.ndarray, kind_count: int, turns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A counting sort: the positions of each kind in `turns`, and where each begins and the last one ends."""
    sizes = np.zeros(kind_count, np.int32)
    for kind in kinds:
        sizes[np.uint32(kind)] += 1
    edges = np.zeros(len(turns) + 1, np.int64)
    for turn, kind in enumerate(turns):
        edges[turn + 1] = edges[turn] + sizes[kind]
    # All other kinds go to one spare place at the end, which spares a branch.
    total = edges[-1]
    places, order = np.full(kind_count, total, np.uint32), np.empty(total + 1, np.int64)
    for turn, kind in enumerate(turns):
        places[kind] = edges[turn]
    for row, kind in enumerate(kinds):
        place = places[np.uint32(kind)]
        order[place] = row
        places[np.uint32(kind)] = place + (place < total)
    return order[:total], edges


@compiled
def _sort_short_runs(order: np.ndarray, times: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Sort by time between each two edges, where that takes few moves, as it mostly does. A mask of the other runs."""
    is_unsorted = np.zeros(len(edges) - 1, np.bool_)
    for run in range(len(edges) - 1):
        start, moves = edges[run], 0
        for row in range(start + 1, edges[run + 1]):
            time = times[np.uint64(row)]
            if time >= times[np.uint64(row - 1)]:
                continue
            place, position = row, order[row]
            while place > start and times[np.uint64(place - 1)] > time:
                times[np.uint64(place)] = times[np.uint64(place - 1)]
                order[np.uint64(place)] = order[np.uint64(place - 1)]
                place -= 1
            times[place], order[place] = time, position
            moves += row - place
            if moves > _FREE_MOVES + _MOVES_A_ROW * (row - start):
                is_unsorted[run] = True
                break
    return is_unsorted
