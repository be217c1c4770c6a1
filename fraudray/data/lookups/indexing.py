"""Building a lookup's index: its versions are divided by key into shards, and each shard is sorted and checked."""

import secrets
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from fraudray import clock
from fraudray.columns import Col
from fraudray.config.specs import Spec
from fraudray.data.labels.indexing import RowGroups
from fraudray.data.labels.shards import Runner, add_by_shard, in_this_process, read_shard
from fraudray.data.lookups.checksums import VersionChecksums
from fraudray.data.lookups.index import SLOT_ENDS, VALUE, LookupIndex, slots_of
from fraudray.data.lookups.reading import CHECKSUM, read_versions
from fraudray.data.lookups.tables import LookupTable
from fraudray.data.storage.batches import write_batches
from fraudray.data.storage.location import Location
from fraudray.data.storage.spills import Spill, SpillWriter
from fraudray.errors import FraudrayError

ROWS_A_SHARD = 1_000_000
_MOST_UNREADABLE = 0.01


def index_lookup(
    table: LookupTable,
    spec: Spec,
    scratch: Location,
    tasks: Sequence[RowGroups] | None = None,
    run: Runner = in_this_process,
) -> LookupIndex:
    """Read a table, refuse one that is ambiguous or ruined, and write its index. `tasks` share out the reading."""
    if tasks is None:
        tasks = [[(source, range(len(source.group_rows))) for source in table.sources]]
    count = sum(sum(source.group_rows) for source in table.sources) // ROWS_A_SHARD + 1
    shards = tuple(scratch / f"{table.name}-{shard}.arrow" for shard in range(count))
    builder = _Builder(table, spec, scratch / f"{table.name}-parts", shards, secrets.token_urlsafe(12))
    parts = run(builder.read, list(enumerate(tasks)), f"Reading {table.name}")
    spills = [spill for task_spills, _, _ in parts for spill in task_spills]
    warnings = _judge_unreadable(table, sum(rows for _, rows, _ in parts), sum((bad for *_, bad in parts), Counter()))
    checksums = VersionChecksums(spec.timezone)
    for part in run(builder.write_shard, [(shard, spills) for shard in range(count)], f"Indexing {table.name}"):
        checksums.add(part)
    builder.folder.remove()
    return LookupIndex(table, shards, builder.salt, checksums, [*table.listing.warnings, *warnings])


@dataclass(frozen=True)
class _Builder:
    """The work of the two rounds of tasks."""

    table: LookupTable
    spec: Spec
    folder: Location  # of the spills
    shards: Sequence[Location]
    salt: str

    def read(self, task: tuple[int, RowGroups]) -> tuple[list[Spill], int, Counter[str]]:
        """The spills of some row groups, their number of versions, and each file's number of unreadable records."""
        writer, usable, unreadable = SpillWriter(self.folder, str(task[0]), len(self.shards)), 0, Counter[str]()
        for source, groups in task[1]:
            for versions, left_out in read_versions(self.table, source, groups, self.spec, self.salt):
                add_by_shard(writer, versions)
                usable += len(versions)
                unreadable[str(source)] += left_out
        return writer.close(), usable, unreadable

    def write_shard(self, task: tuple[int, Sequence[Spill]]) -> VersionChecksums:
        shard, spills = task
        own = {Col.KEY: pa.uint64(), Col.TIME: pa.int64(), CHECKSUM: pa.uint64()}
        schema = pa.schema(own | {VALUE + name: kind for name, kind in self.table.types.items()})
        versions = read_shard(self.folder, spills, shard, schema)
        versions = versions.take(_order(versions[Col.KEY].to_numpy(), versions[Col.TIME].to_numpy()))
        keys, times, checksums = (versions[name].to_numpy() for name in own)
        is_replaced = keys[1:] == keys[:-1]
        if len(ties := times[1:][is_replaced & (times[1:] == times[:-1])]):
            raise self._ambiguous(int(ties.min()))
        ends = np.bincount(slots_of(keys, len(keys)), minlength=len(keys)).cumsum().astype(np.int32)
        write_batches(self.shards[shard], versions.drop_columns(CHECKSUM).append_column(SLOT_ENDS, [ends]))
        return VersionChecksums.of(times, is_replaced, checksums, self.spec.timezone)

    def _ambiguous(self, time: int) -> FraudrayError:
        """No message may show a key, so it says how to find them."""
        lookup, files = self.table.lookup, self.table.sources
        key, place = ", ".join(lookup.key), f"{files[0]}{' and more' if files[1:] else ''}"
        when = f" and one time, such as {clock.show(time, self.spec.timezone)}" if lookup.has_versions else ""
        cure = "" if lookup.has_versions else " If they are versions, name their column of times as as_of."
        return FraudrayError(
            f"The lookup '{self.table.name}' ({place}) has two rows for one '{key}'{when}. Keep one of each. Keys "
            f"match without leading zeros and outer spaces.{cure}"
        )


def _order(keys: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The order by key and time. Three plain sorts take a third of the time of one by two columns."""
    by_key = np.argsort(keys)
    ordered = keys[by_key]
    if (is_new := ordered[1:] != ordered[:-1]).all():
        return by_key
    by_time, key_ranks = np.argsort(times[by_key]), np.append(0, is_new.cumsum())
    time_ranks = np.sort(key_ranks[by_time] * len(keys) + np.arange(len(keys))) % len(keys)
    return by_key[by_time[time_ranks]]


def _judge_unreadable(table: LookupTable, usable: int, unreadable: Counter[str]) -> list[str]:
    """Refuse an empty table, and one with many records that cannot be placed in time. Warn of a few such."""
    if not (count := unreadable.total()):
        if not usable:
            raise FraudrayError(f"The lookup '{table.name}' has no rows with a key in {table.listing.files[0]}.")
        return []
    finding = (
        f"{count:,} row(s) of the lookup '{table.name}' have no readable as_of or the wrong number of fields, "
        f"most of them in {unreadable.most_common(1)[0][0]}."
    )
    if count > _MOST_UNREADABLE * (usable + count):
        raise FraudrayError(f"{finding} Fix the table. A version that has always held can have the date 1900-01-01.")
    return [f"{finding} They were left out."]
