"""Labels in the order of their ids' keys, for any reading task to look up."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from fraudray.clock import DAY, NO_TIME
from fraudray.errors import FraudrayError
from fraudray.features.keys import NO_KEY, keys_of

SCHEMA = pa.schema({"key": pa.uint64(), "label": pa.int8(), "known": pa.int64()})


def keyed(labels: pa.Table) -> pa.Table:
    return pa.table([keys_of(labels["id"].combine_chunks()), labels["label"], labels["known"]], schema=SCHEMA)


def merged(parts: Sequence[pa.Table], id_column: str) -> pa.Table:
    """One label for each id. A fraud that is reported twice has been known since the first time."""
    labels = pa.concat_tables([SCHEMA.empty_table(), *parts])
    key, label, known = (column.to_numpy() for column in labels.columns)
    order = np.lexsort([known, known == NO_TIME, -label, key])
    key, label, known = key[order], label[order], known[order]
    is_first = np.append(True, key[1:] != key[:-1])[: len(key)]
    first = np.maximum.accumulate(np.arange(len(key)) * is_first)
    # A payment that passed as legitimate until its chargeback came is no contradiction.
    contradicts = (label == 0) & (label[first] == 1) & ((known == NO_TIME) | (known >= known[first])) & (key != NO_KEY)
    if contradicts.any():
        raise FraudrayError(
            f"{len(np.unique(key[contradicts])):,} value(s) of '{id_column}' are labelled both fraud and legitimate "
            "in --labels. Keep one label for each."
        )
    return pa.table([column[is_first | (key == NO_KEY)] for column in (key, label, known)], schema=SCHEMA)


@dataclass(frozen=True)
class Found:
    labels: np.ndarray  # -1 where there is none
    known: np.ndarray
    places: np.ndarray  # in the book, of those that it has

    def days_until_known(self, times: np.ndarray) -> Counter[int]:
        """How many frauds took each number of days, rounded up, to be reported."""
        timed = (self.labels == 1) & (self.known != NO_TIME) & (times != NO_TIME)
        return Counter((-((times[timed] - self.known[timed]) // DAY)).tolist())


def look_up(book: pa.RecordBatch | pa.Table, ids: pa.Array, is_settled: np.ndarray) -> Found:
    """A settled transaction that is not in the book is legitimate."""
    keys, listed = keys_of(ids), book["key"].to_numpy()
    places = np.searchsorted(listed, keys)
    rows = np.flatnonzero((places < len(listed)) & (keys != NO_KEY))
    rows = rows[listed[places[rows]] == keys[rows]]
    labels, known = np.where(is_settled & (keys != NO_KEY), 0, -1).astype(np.int8), np.full(len(keys), NO_TIME)
    labels[rows], known[rows] = (book[name].to_numpy()[places[rows]] for name in ("label", "known"))
    return Found(labels, known, places[rows])
