"""A lookup's index, and the join of a batch of transactions to it.

The index is a few Arrow files, each sorted by the hash of the key and by time. A task maps them into memory, so the
tasks of a node share one copy.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudray.columns import Col
from fraudray.compiling import compiled, read_only
from fraudray.config.specs import Spec, normalize_name
from fraudray.data.keys import NO_KEY, parts_by_key
from fraudray.data.lookups.checksums import NEVER, VersionChecksums
from fraudray.data.lookups.keys import hashed, spelled
from fraudray.data.lookups.tables import LookupTable
from fraudray.data.reading.batch import decoded
from fraudray.data.reading.span import Span
from fraudray.data.reading.values.whole_column import WholeColumn
from fraudray.data.storage.batches import read_batch
from fraudray.data.storage.location import Location

VALUE = "value."  # the prefix of the table's own columns
SLOT_ENDS = "slot_ends"  # for each slot, the position after its last version


def slots_of(keys: np.ndarray, count: int) -> np.ndarray:
    """Which of `count` equal ranges of hashes holds each key. A search need look only at the key's own slot."""
    return ((keys >> np.uint64(32)) * np.uint64(count) >> np.uint64(32)).view(np.int64)


@dataclass(frozen=True)
class JoinedVersions:
    """The version that each row of a batch has found, if any."""

    shards: Sequence[pa.RecordBatch]
    positions: Sequence[np.ndarray]  # in each shard, of the versions that were found
    order: pa.Array  # each row's place among all those; null without a version
    has_key: np.ndarray

    def column(self, name: str) -> pa.Array:
        """The rows' values of one of the table's columns."""
        parts = zip(self.shards, self.positions, strict=True)
        return pa.concat_arrays([shard[VALUE + normalize_name(name)].take(at) for shard, at in parts]).take(self.order)

    @property
    def outcomes(self) -> pa.Array:
        """Whether each row has found a version; null for a row without a key."""
        return pa.array(self.order.is_valid().to_numpy(False), mask=~self.has_key)


@dataclass(frozen=True)
class LookupIndex:
    """An index in a scratch folder, where any task can join to it."""

    table: LookupTable
    shards: tuple[Location, ...]
    salt: str = field(repr=False)
    checksums: VersionChecksums
    warnings: Sequence[str]
    _findings: dict[str, dict[Callable[..., Any], Any]] = field(default_factory=dict)

    def join(self, key: Sequence[pa.Array], times: np.ndarray | None, spec: Spec) -> JoinedVersions:
        """Find each row's version: its key's latest that is not after its time."""
        keys = hashed(spelled(key, spec, self.table.lookup), self.salt)
        times = np.full(len(keys), NEVER) if times is None else times
        numbers = parts_by_key(keys, len(self.shards))
        by_shard = np.split(pc.sort_indices(numbers).to_numpy().view(np.int64), np.bincount(numbers).cumsum())
        order, positions, count = np.full(len(keys), -1), [], 0
        for shard, rows in zip(self._batches, by_shard, strict=False):
            versions = _search(shard, keys[rows], times[rows])
            rows, versions = rows[versions >= 0], versions[versions >= 0]
            order[rows] = np.arange(count, count := count + len(rows))
            positions.append(versions)
        return JoinedVersions(
            self._batches[: len(positions)], positions, pa.array(order, mask=order < 0), keys != NO_KEY
        )

    def whole(self, name: str) -> WholeColumn:
        """One of the table's columns. Its own values decide how it is written, whichever of them a file looks up."""

        def batches() -> Iterator[pa.Array]:
            for source in self.table.sources:
                for raw in source.read([name], range(len(source.group_rows))):
                    yield decoded(raw.columns[name]).cast(self.table.types[normalize_name(name)])

        return WholeColumn(batches, None, self._findings.setdefault(normalize_name(name), {}))

    @cached_property
    def _batches(self) -> list[pa.RecordBatch]:
        return list(map(read_batch, self.shards)) if self.shards[0].is_local else _fetched(self.shards, self.salt)


LookupIndexes = Mapping[str, LookupIndex]


def checksums_during(indexes: LookupIndexes, span: Span) -> dict[str, str]:
    """For each lookup, a checksum of the versions that a row in the span could have found."""
    return {name: index.checksums.during(span) for name, index in indexes.items()}


@lru_cache(maxsize=4)
def _fetched(shards: tuple[Location, ...], salt: str) -> list[pa.RecordBatch]:
    """An object store cannot be mapped, so a worker keeps its copy between tasks. The salt tells runs apart."""
    return list(map(read_batch, shards))


def _search(shard: pa.RecordBatch, keys: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The position of each row's version in a shard, or -1."""
    if not len(shard):
        return np.full(len(keys), -1)
    listed, since, ends = (read_only(shard[name].to_numpy()) for name in (Col.KEY, Col.TIME, SLOT_ENDS))
    slots = slots_of(keys, len(shard))
    # These reads miss the CPU's cache, and overlap only when no branch waits for them.
    starts, stops = np.where(slots > 0, ends[slots - 1], 0), ends[slots]
    positions = _last_not_after(listed, since, keys, times, starts, stops)
    return np.where((listed[positions] == keys) & (positions >= 0), positions, -1)


@compiled
def _last_not_after(
    listed: np.ndarray, since: np.ndarray, keys: np.ndarray, times: np.ndarray, starts: np.ndarray, stops: np.ndarray
) -> np.ndarray:
    """For each row, the last position whose key and time do not sort after its own. It is sought from start to stop."""
    positions = np.empty(len(keys), np.int64)
    for row in range(len(keys)):
        low, high = np.int64(starts[row]), np.int64(stops[row])
        while low < high:
            middle = (low + high) // 2
            if listed[middle] < keys[row] or (listed[middle] == keys[row] and since[middle] <= times[row]):
                low = middle + 1
            else:
                high = middle
        positions[row] = low - 1
    return positions
