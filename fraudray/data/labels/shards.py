"""Tables that are divided by the key of an id, so that no task needs all of their rows."""

from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa

from fraudray.columns import Col
from fraudray.data.keys import parts_by_key
from fraudray.data.storage.location import Location
from fraudray.data.storage.spills import Spill, SpillWriter, read_spills

ROWS_A_SHARD = 2_000_000
# Takes some work, its items and the stage's name, and returns each item's outcome.
Runner = Callable[[Callable[[Any], Any], Sequence[Any], str], list[Any]]


def in_this_process(work: Callable[[Any], Any], items: Sequence[Any], stage: str) -> list[Any]:
    """A `Runner` that needs no Ray."""
    return [work(item) for item in items]


def add_by_shard(writer: SpillWriter, rows: pa.Table) -> None:
    """Send rows that have a `key` to their shards, which are the writer's readers."""
    if len(rows):
        writer.add(rows, parts_by_key(rows[Col.KEY].to_numpy(), writer.readers))


def read_shard(folder: Location, spills: Sequence[Spill], shard: int, schema: pa.Schema) -> pa.Table:
    """One shard's rows from the spills in a folder."""
    return pa.Table.from_batches(read_spills(folder, spills, shard), schema)
