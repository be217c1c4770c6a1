"""Rows in key and time order, whatever order the files had."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudray.compiling import compiled
from fraudray.features.keys import ID_KEY
from fraudray.features.known_labels import LABEL_COLUMNS
from fraudray.reading.rows import KEPT

_NOT_CONTENT = {"file", "row", "problem", "rival", "wanted", "id", ID_KEY, "version", *LABEL_COLUMNS}
ROW_ONLY_HASH = "row_only_hash"


def row_only_columns(rows: pa.Table) -> list[str]:
    """The columns that give features only to their own row, and none to later ones. Categories make a card's habits."""
    own = (column for column in rows.schema if column.name.startswith(("input.", "home_", "birth_date")))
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
    order = np.flatnonzero(among & (rows["problem"].to_numpy() == 0))
    sort_by = [rows[name].to_numpy() for name in ("time", key) if name in names]
    if "time" in names:
        order = order[np.argsort(sort_by[0][order], kind="stable")]
    if key in names:
        order = _grouped(order, *_ranks(sort_by[-1][order]))
    same_as_previous = np.arange(len(order)) > 0
    for values in sort_by:
        in_sequence = values[order]
        same_as_previous[1:] &= in_sequence[1:] == in_sequence[:-1]
    tied = np.flatnonzero(same_as_previous | np.roll(same_as_previous, -1))
    if not len(tied) or not {key, "id"} & set(names):
        return order

    content = [name for name in content_columns(rows) if name not in (key, "time")]
    content += [name for name in ("id", "label", "file", "row") if name in names]
    ties = rows.select(content).take(order[tied]).append_column("instant", [np.cumsum(~same_as_previous)[tied]])
    ranked = pc.sort_indices(ties, [(name, "ascending") for name in ("instant", *content)]).to_numpy()
    order[tied] = order[tied][ranked]
    return order


def by_key_and_time(keys: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Positions that bring each key's rows together in time order. The keys themselves are in no order."""
    coded = pa.array(keys).dictionary_encode()
    order = np.argsort(times)
    return _grouped(order, coded.indices.to_numpy()[order], len(coded.dictionary))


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
    coded = pa.array(keys).dictionary_encode()
    ranks = np.argsort(np.argsort(coded.dictionary.to_numpy())).astype(np.int32)
    return ranks[coded.indices.to_numpy()], len(ranks)
