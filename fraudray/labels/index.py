"""The label index, a table sorted by the key of each id, and the join of transactions to it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from fraudray.clock import NO_TIME
from fraudray.errors import FraudrayError
from fraudray.features.keys import NO_KEY
from fraudray.labels.files import FRAUDS_ONLY, SCHEMA, LabelFiles
from fraudray.labels.maturity import Delays, count_delays


def build_index(parts: Sequence[pa.Table], files: LabelFiles, among: np.ndarray | None = None) -> pa.Table:
    """Merge tables of `SCHEMA` into one label for each key. A fraud that is reported twice counts from the first time.

    Labels that contradict each other are refused: all of them, or only those whose keys are in `among`.
    """
    labels = pa.concat_tables([SCHEMA.empty_table(), *(part.select(SCHEMA.names) for part in parts)])
    key, label, known = (column.to_numpy() for column in labels.columns)
    order = np.lexsort([known, known == NO_TIME, -label, key])
    key, label, known = key[order], label[order], known[order]
    is_first = np.append(True, key[1:] != key[:-1])[: len(key)]
    first = np.maximum.accumulate(np.arange(len(key)) * is_first)
    # A payment that passed as legitimate until its chargeback came is no contradiction.
    contradicts = (label == 0) & (label[first] == 1) & ((known == NO_TIME) | (known >= known[first])) & (key != NO_KEY)
    conflicts = np.unique(key[contradicts])
    if count := len(conflicts) if among is None else np.isin(conflicts, among).sum():
        raise FraudrayError(
            f"{count:,} value(s) of '{files.spec.id}' are labelled both fraud and legitimate in --labels. "
            f"Keep one label for each{'' if among is None else ', or pass the very files that were scored'}."
        )
    kept = is_first | (key == NO_KEY)
    if files.complete_until is None and not np.any(label[kept] == 0):
        raise FraudrayError(f"--labels has no legitimate transaction. {FRAUDS_ONLY}")
    return pa.table([key[kept], label[kept], known[kept]], schema=SCHEMA)


@dataclass(frozen=True)
class JoinedLabels:
    """What the index says of some transactions."""

    labels: np.ndarray  # for each transaction; -1 where there is none
    known: np.ndarray  # when each label became known, or NO_TIME
    places: np.ndarray  # the rows of the index that matched

    def days_until_known(self, times: np.ndarray) -> Delays:
        """How many frauds took each number of days, rounded up, to be reported."""
        return count_delays(self.labels, self.known, times)


def join_labels(index: pa.RecordBatch | pa.Table, keys: np.ndarray, is_due: np.ndarray | bool) -> JoinedLabels:
    """Find each transaction's label by its key. One that `is_due` and is not in the index is legitimate."""
    listed = index["key"].to_numpy()
    places = np.searchsorted(listed, keys)
    rows = np.flatnonzero((places < len(listed)) & (keys != NO_KEY))
    rows = rows[listed[places[rows]] == keys[rows]]
    labels, known = np.where(is_due & (keys != NO_KEY), 0, -1).astype(np.int8), np.full(len(keys), NO_TIME)
    labels[rows], known[rows] = (index[name].to_numpy()[places[rows]] for name in ("label", "known"))
    return JoinedLabels(labels, known, places[rows])
