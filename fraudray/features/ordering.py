"""Rows in key and time order, whatever order the files had."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudray.columns import Col
from fraudray.compiling import compiled, read_only
from fraudray.data.keys import ID_KEY, ODD
from fraudray.data.reading.rows import KEPT
from fraudray.features.inputs import LABEL_COLUMNS

_NOT_CONTENT = {Col.FILE, Col.ROW, Col.PROBLEM, Col.RIVAL, Col.WANTED, Col.ID, ID_KEY, Col.VERSION, *LABEL_COLUMNS}
_NOT_CONTENT |= {Col.WEIGHT}
ROW_ONLY_HASH = "row_only_hash"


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


def usable_in_order(rows: pa.Table, key: str, among: np.ndarray | np.bool_ = np.True_) -> np.ndarray:
    """Positions of the usable rows, by key and time. Rows of one key at one instant are ordered by content."""
    names = rows.column_names
    order = np.flatnonzero(among & (rows[Col.PROBLEM].to_numpy() == 0))
    sort_by = [rows[name].to_numpy() for name in (Col.TIME, key) if name in names]
    if Col.TIME in names:
        order = order[np.argsort(sort_by[0].take(order), kind="stable")]
    if key in names:
        order = _grouped(order, *_ranks(sort_by[-1].take(order)))
    same_as_previous = np.arange(len(order)) > 0
    for values in sort_by:
        in_sequence = values.take(order)
        same_as_previous[1:] &= in_sequence[1:] == in_sequence[:-1]
    tied = np.flatnonzero(same_as_previous | np.roll(same_as_previous, -1))
    if not len(tied) or not {key, Col.ID} & set(names):
        return order

    content = [name for name in content_columns(rows) if name not in (key, Col.TIME)]
    content += [name for name in (Col.ID, Col.LABEL, Col.WEIGHT, Col.FILE, Col.ROW) if name in names]
    ties = rows.select(content).take(order[tied]).append_column("instant", [np.cumsum(~same_as_previous)[tied]])
    ranked = pc.sort_indices(ties, [(name, "ascending") for name in ("instant", *content)]).to_numpy()
    order[tied] = order[tied][ranked]
    return order


def by_key_and_time(keys: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Positions that bring each key's rows together in time order. The keys themselves are in no order."""
    order, (kinds, distinct) = np.argsort(times), numbered(keys)
    return _grouped(order, kinds.take(order), len(distinct))


def shares_key(keys: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """A mask of the rows that have the key of some `chosen` row."""
    kinds, distinct = numbered(keys)
    is_chosen = np.zeros(len(distinct), bool)
    is_chosen[kinds[chosen]] = True
    return is_chosen.take(kinds)


def numbered(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each key's place among the different keys, and those. Arrow's `dictionary_encode` takes twice as long or more."""
    return _numbered(read_only(keys.view(np.uint64)), (2 * len(keys) + 1).bit_length())


@compiled
def _numbered(keys: np.ndarray, bits: int) -> tuple[np.ndarray, np.ndarray]:
    slots, kinds, distinct = np.full(1 << bits, -1, np.int32), np.empty(len(keys), np.int32), np.empty_like(keys)
    count, shift, last = 0, np.uint64(64 - bits), np.uint64(len(slots) - 1)
    for row, key in enumerate(keys):
        slot = key * ODD >> shift
        while slots[slot] >= 0 and distinct[np.uint32(slots[slot])] != key:
            slot = (slot + np.uint64(1)) & last
        if slots[slot] < 0:
            slots[slot], distinct[count] = count, key
            count += 1
        kinds[row] = slots[slot]
    return kinds, distinct[:count]


@compiled
def _grouped(order: np.ndarray, kinds: np.ndarray, kind_count: int) -> np.ndarray:
    """A counting sort of `order` by the kind of each of its entries."""
    places, grouped = np.zeros(kind_count + 1, np.int64), np.empty_like(order)
    for kind in kinds:
        places[kind + 1] += 1
    places = np.cumsum(places)
    for entry, kind in enumerate(kinds):
        grouped[places[kind]] = order[entry]
        places[kind] += 1
    return grouped


def _ranks(keys: np.ndarray) -> tuple[np.ndarray, int]:
    """Each key's rank among the different keys, and how many those are."""
    kinds, distinct = numbered(keys)
    ranks = np.argsort(np.argsort(distinct)).astype(np.int32)
    return ranks.take(kinds), len(ranks)
