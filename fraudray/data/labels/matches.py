"""What a join showed: the labels that found no transaction or several, and the frauds that each day could see."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, fields

import numpy as np
import pyarrow as pa

from fraudray.clock import DAY, HOUR, NO_TIME
from fraudray.columns import Col
from fraudray.config.specs import Spec
from fraudray.data.labels.changes import label_changes
from fraudray.data.labels.maturity import Delays, count_delays, delay_at
from fraudray.data.labels.shards import read_shard
from fraudray.data.storage.batches import read_batch
from fraudray.data.storage.location import Location
from fraudray.data.storage.spills import Spill

MATCHES = pa.schema(
    {"key": pa.uint64(), Col.TIME: pa.int64(), Col.CARD: pa.uint64(), Col.APPLIES: pa.bool_(), "usable": pa.bool_()}
)
_UNTIMED = NO_TIME // DAY
# This share or number of the labels may be slow reports of transactions that are older than those read.
_SLOW_SHARE, _FEW_SLOW = 0.1, 5


@dataclass
class Matches:
    """Counts of labels, by what they were joined to. Small, and mergeable."""

    unmatched: int = 0
    outside: int = 0  # only to rows outside `label_applies`
    shared: int = 0  # to several different transactions
    # Where labels make features: the sum of the frauds' keys, less the withdrawn, by their due and usable days.
    checksums: Counter[tuple[int, int]] = field(default_factory=Counter)
    delays: Delays = field(default_factory=Counter)  # of the matched frauds
    unmatched_by_day: Counter[int] = field(default_factory=Counter)  # by the UTC day on which they became known
    rows_by_day: Counter[int] = field(default_factory=Counter)  # the transactions that can get a label, by local day
    frauds_by_day: Counter[int] = field(default_factory=Counter)
    accepted: list[str] = field(default_factory=list)  # the faults that an option let pass

    def add(self, other: "Matches") -> None:
        for name in (declared.name for declared in fields(self)):
            if isinstance(counts := getattr(self, name), Counter):
                counts.update(getattr(other, name))
            else:
                setattr(self, name, counts + getattr(other, name))

    def seen_on(self, day: int, spec: Spec) -> str:
        """A checksum of the frauds in a day's features. While it is unchanged, labels have not changed its scores."""
        first = day - spec.label_lookback_days
        total = sum(keys for (due, usable), keys in self.checksums.items() if due > first and usable <= day)
        return f"{total % 2**64:016x}"

    def unexplained(self, period: tuple[int, int] | None, is_all_read: bool) -> int:
        """How many unmatched labels should have found a transaction, since they cannot be of one outside the `period`.

        A label without a time could be of any transaction, so it counts only if all of them were read.
        """
        untimed = self.unmatched_by_day[_UNTIMED] * is_all_read
        if not period:
            return self.unmatched_by_day.total() * is_all_read
        first, last = (time // DAY for time in period)

        def unmatched_after(wait: int) -> int:
            return sum(count for day, count in self.unmatched_by_day.items() if first + wait < day < last)

        usual = delay_at(self.delays, 0.95)
        matched = sum(count for (day, lag), count in self.delays.items() if first + usual < day + lag < last)
        is_too_many = unmatched_after(usual) > max(_FEW_SLOW, _SLOW_SHARE * matched)
        return untimed + unmatched_after(usual if is_too_many else 2 * delay_at(self.delays, 1))


def count_matches(spec: Spec, spills: Sequence[Spill], task: tuple[int, Location]) -> Matches:
    """What one shard's matches add to the counts of an index that has matched nothing."""
    shard, place = task
    index = read_batch(place)
    rows = read_shard(place.parent, spills, shard, MATCHES).sort_by([("key", "ascending"), (Col.TIME, "ascending")])
    applying = rows.filter(rows[Col.APPLIES])
    matched, labelled = (len(part["key"].unique()) for part in (rows, applying))
    counts = Matches(unmatched=-matched, outside=matched - labelled)
    known = index[Col.KNOWN].to_numpy()[~np.isin(index["key"].to_numpy(), rows["key"].to_numpy())]
    counts.unmatched_by_day = Counter((known // DAY).tolist())
    if not spec.version:
        counts.shared = _count_shared(applying.filter(applying["usable"]))
    keys, labels = _labels_of(applying, index)
    counts.delays = count_delays(labels[Col.LABEL], labels["reported"], labels[Col.TIME])
    if spec.uses_labels:
        counts.checksums = _checksums(spec, keys, labels)
    return counts


def _count_shared(rows: pa.Table) -> int:
    """How many keys have rows that are not all copies of one transaction (docs/reference/corrections.md)."""
    key, time, card = (rows[name].to_numpy() for name in ("key", Col.TIME, Col.CARD))
    differs = (card[1:] != card[:-1]) | (time[:-1] != NO_TIME) & (time[1:] > time[:-1] + HOUR)
    return len(np.unique(key[1:][(key[1:] == key[:-1]) & differs]))


def _labels_of(rows: pa.Table, index: pa.RecordBatch) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The keys of the different transactions among some matches, and their times and labels."""
    rows = rows.filter(rows[Col.TIME].to_numpy() != NO_TIME)
    rows = rows.group_by(["key", Col.TIME], use_threads=False).aggregate([])
    keys = rows["key"].to_numpy()
    labels = index.take(np.searchsorted(index["key"].to_numpy(), keys))
    names = (Col.LABEL, Col.KNOWN, "changes", "reported")
    return keys, {Col.TIME: rows[Col.TIME].to_numpy()} | {name: labels[name].to_numpy(False) for name in names}


def _checksums(spec: Spec, keys: np.ndarray, labels: dict[str, np.ndarray]) -> Counter[tuple[int, int]]:
    changes = label_changes(spec, labels)
    signed = pa.table(
        {"due": changes.due, "usable": changes.usable, "key": keys[changes.rows].view(np.int64) * changes.signs}
    )
    sums = signed.group_by(["due", "usable"], use_threads=False).aggregate([("key", "sum")]).to_pylist()
    return Counter({(days["due"], days["usable"]): days["key_sum"] for days in sums})
