"""Finding transactions' labels in the index, one shard at a time."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from fraudray.clock import NO_TIME, local_days
from fraudray.columns import Col
from fraudray.data.keys import NO_KEY, parts_by_key
from fraudray.data.labels.matches import MATCHES
from fraudray.data.labels.shards import add_by_shard
from fraudray.data.storage.batches import read_batch
from fraudray.data.storage.location import Location
from fraudray.data.storage.spills import Spill, SpillWriter


@dataclass(frozen=True)
class JoinedLabels:
    """What the index says of each of some transactions."""

    labels: np.ndarray  # -1 where there is none
    known: np.ndarray  # when a fraud was first reported, or NO_TIME
    changes: np.ndarray  # as in `LABELS`, or None
    listed: np.ndarray  # whether its id is in the index
    reported: np.ndarray  # as `known`, but without analysts' outcomes


@dataclass(frozen=True)
class JoinRecord:
    """What one task's join saw: the transactions that it found in the index, and the counts of all by day."""

    spills: Sequence[Spill]
    rows_by_day: Counter[int]
    frauds_by_day: Counter[int]


@dataclass(frozen=True)
class Joiner:
    """One task's join to the index. It writes down each transaction that it finds there, and counts all by day."""

    shards: Sequence[Location]
    matches: SpillWriter
    zone: str
    rows_by_day: Counter[int] = field(default_factory=Counter)
    frauds_by_day: Counter[int] = field(default_factory=Counter)

    @property
    def record(self) -> JoinRecord:
        """It is complete once the writer of matches is closed."""
        return JoinRecord(self.matches.spills, self.rows_by_day, self.frauds_by_day)

    def __call__(
        self,
        keys: np.ndarray,
        times: np.ndarray,
        is_due: np.ndarray | bool,
        cards: np.ndarray | None = None,
        applies: np.ndarray | bool = True,
        usable: np.ndarray | bool = True,
    ) -> JoinedLabels:
        """Find the labels by the keys of the ids. A transaction that `is_due` and is not listed is legitimate.

        One that `applies` is false for gets no label. Only the `usable` ones can show that an id is shared.
        """
        size = len(keys)
        applies, usable = np.broadcast_to(applies, size), np.broadcast_to(usable, size)
        labels = np.where(applies & is_due & (keys != NO_KEY), 0, -1).astype(np.int8)
        known, reported, changes = np.full(size, NO_TIME), np.full(size, NO_TIME), np.full(size, None)
        joined = JoinedLabels(labels, known, changes, np.zeros(size, bool), reported)
        shards = parts_by_key(keys, len(self.shards))
        for shard, place in enumerate(self.shards):
            index, rows = read_batch(place), np.flatnonzero(shards == shard)
            if len(index):
                listed = index["key"].to_numpy()
                places = np.minimum(np.searchsorted(listed, keys[rows]), len(index) - 1)
                is_listed = listed[places] == keys[rows]
                joined.listed[rows[is_listed]] = True
                rows, places = (column[is_listed & applies[rows]] for column in (rows, places))
                for name, column in {
                    Col.LABEL: labels,
                    Col.KNOWN: known,
                    "changes": changes,
                    "reported": reported,
                }.items():
                    column[rows] = index[name].take(places).to_numpy(False)
        columns = keys, times, np.zeros(size, np.uint64) if cards is None else cards, applies, usable
        add_by_shard(self.matches, pa.table([column[joined.listed] for column in columns], schema=MATCHES))
        for counts, mask in ((self.rows_by_day, applies), (self.frauds_by_day, labels == 1)):
            days, sizes = np.unique(
                local_days(times[mask & usable & (times != NO_TIME)], self.zone), return_counts=True
            )
            counts.update(dict(zip(days.tolist(), sizes.tolist(), strict=True)))
        return joined
