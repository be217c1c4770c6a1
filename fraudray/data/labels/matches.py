"""What a join showed: the labels that found no transaction or several, and the frauds that each day could see."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from fraudray.clock import HOUR, NO_TIME
from fraudray.columns import Col
from fraudray.config.specs import Spec
from fraudray.data.labels.changes import label_changes
from fraudray.data.labels.shards import read_shard
from fraudray.data.storage.batches import read_batch
from fraudray.data.storage.location import Location

MATCHES = pa.schema(
    {"key": pa.uint64(), Col.TIME: pa.int64(), Col.CARD: pa.uint64(), Col.APPLIES: pa.bool_(), "usable": pa.bool_()}
)


@dataclass
class Matches:
    """Counts of labels, by what they were joined to. Small, and mergeable."""

    unmatched: int = 0
    outside: int = 0  # only to rows outside `label_applies`
    shared: int = 0  # to several different transactions
    # Where labels make features: the sum of the frauds' keys, less the withdrawn, by their due and usable days.
    checksums: Counter[tuple[int, int]] = field(default_factory=Counter)
    accepted: list[str] = field(default_factory=list)  # the faults that an option let pass

    def add(self, other: "Matches") -> None:
        self.unmatched += other.unmatched
        self.outside += other.outside
        self.shared += other.shared
        self.checksums.update(other.checksums)

    def seen_on(self, day: int, spec: Spec) -> str:
        """A checksum of the frauds in a day's features. While it is unchanged, labels have not changed its scores."""
        first = day - spec.label_lookback_days
        total = sum(its for (due, usable), its in self.checksums.items() if due > first and usable <= day)
        return f"{total % 2**64:016x}"


def count_matches(spec: Spec, spills: Sequence[Location], task: tuple[int, Location]) -> Matches:
    """What one shard's matches add to the counts of an index that has matched nothing."""
    shard, place = task
    rows = read_shard(spills, shard, MATCHES).sort_by([("key", "ascending"), (Col.TIME, "ascending")])
    applying = rows.filter(rows[Col.APPLIES])
    matched, labelled = (len(part["key"].unique()) for part in (rows, applying))
    found = Matches(unmatched=-matched, outside=matched - labelled)
    if not spec.version:
        found.shared = _count_shared(applying.filter(applying["usable"]))
    if spec.uses_labels:
        found.checksums = _checksums(spec, applying, read_batch(place))
    return found


def _count_shared(rows: pa.Table) -> int:
    """How many keys have rows that are not all copies of one transaction (docs/reference/corrections.md)."""
    key, time, card = (rows[name].to_numpy() for name in ("key", Col.TIME, Col.CARD))
    differs = (card[1:] != card[:-1]) | (time[:-1] != NO_TIME) & (time[1:] > time[:-1] + HOUR)
    return len(np.unique(key[1:][(key[1:] == key[:-1]) & differs]))


def _checksums(spec: Spec, rows: pa.Table, index: pa.RecordBatch) -> Counter[tuple[int, int]]:
    rows = (
        rows.filter(rows[Col.TIME].to_numpy() != NO_TIME).group_by(["key", Col.TIME], use_threads=False).aggregate([])
    )
    keys = rows["key"].to_numpy()
    labels = index.take(np.searchsorted(index["key"].to_numpy(), keys))
    columns = {name: labels[name].to_numpy(False) for name in (Col.LABEL, Col.KNOWN, "changes")}
    changes = label_changes(spec, columns | {Col.TIME: rows[Col.TIME].to_numpy()})
    signed = pa.table(
        {"due": changes.due, "usable": changes.usable, "key": keys[changes.rows].view(np.int64) * changes.signs}
    )
    sums = signed.group_by(["due", "usable"], use_threads=False).aggregate([("key", "sum")]).to_pylist()
    return Counter({(its["due"], its["usable"]): its["key_sum"] for its in sums})
