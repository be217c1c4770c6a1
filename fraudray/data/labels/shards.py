"""Tables that are divided by the key of an id, so that no task needs all of their rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from fraudray.data.keys import parts_by_key
from fraudray.data.storage.batches import read_batch, read_each, write_batches
from fraudray.data.storage.location import Location

ROWS_A_SHARD = 2_000_000
# Takes some work, its items and the stage's name, and returns each item's outcome.
Runner = Callable[[Callable[[Any], Any], Sequence[Any], str], list[Any]]


def in_this_process(work: Callable[[Any], Any], items: Sequence[Any], stage: str) -> list[Any]:
    """A `Runner` that needs no Ray."""
    return [work(item) for item in items]


@dataclass
class ShardWriter:
    """Writes tables that have a `key` to files with one record batch for each shard."""

    folder: Location
    name: str
    shards: int
    spills: list[Location] = field(default_factory=list)
    held: list[pa.Table] = field(default_factory=list)

    def add(self, rows: pa.Table) -> None:
        if len(rows):
            self.held.append(rows)
        if sum(map(len, self.held)) >= ROWS_A_SHARD:
            self.flush()

    def flush(self) -> None:
        if self.held:
            rows, self.held = pa.concat_tables(self.held), []
            self.spills.append(self.folder / f"{self.name}-{len(self.spills)}.arrow")
            write_batches(self.spills[-1], rows, parts_by_key(rows["key"].to_numpy(), self.shards), self.shards)


def read_shard(spills: Sequence[Location], shard: int, schema: pa.Schema) -> pa.Table:
    """One shard's rows from the files of some `ShardWriter`s."""
    return pa.Table.from_batches(read_each(lambda spill: read_batch(spill, shard), spills), schema)
