"""The files that bring each partition's rows together.

A reading task writes Arrow files (spills) to the run's scratch folder, with a stream for each partition, and
a partition's task reads its stream from each. Nothing waits in the object store, so memory stays flat and a
lost node loses no rows.

Those reads grow with the square of the input. So a wide shuffle first spills by runs of partitions, and a second
pass divides each run.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import isqrt

import pyarrow as pa

from fraudray.arguments import Progress
from fraudray.columns import Col
from fraudray.data.storage.location import Location
from fraudray.data.storage.spills import Spill, SpillWriter, read_spills
from fraudray.runtime.resources import refuse_unseen
from fraudray.runtime.tasks import run_tasks

# About where reading a spill in so many batches costs more than writing it again.
_WIDEST_ON_DISK, _WIDEST_REMOTE = 2048, 256
_PROBE = "probe"


@dataclass(frozen=True)
class Shuffle:
    """The layout of one run's spills."""

    scratch: Location
    partitions: int
    run_length: int  # 1 where one pass is enough

    @classmethod
    def begun(cls, scratch: Location, partitions: int) -> "Shuffle":
        if scratch.is_local:  # a node may lack the mount
            (scratch / _PROBE).write_bytes(b"")
        is_wide = partitions > (_WIDEST_ON_DISK if scratch.is_local else _WIDEST_REMOTE)
        return cls(scratch, partitions, isqrt(partitions) if is_wide else 1)

    @property
    def _runs(self) -> int:
        return -(-self.partitions // self.run_length)

    def spill(self, task: int, tables: Iterable[pa.Table]) -> list[Spill]:
        """Write tables that have a partition column as spills."""
        refuse_unseen([self.scratch / _PROBE])  # this node may have joined since the run began
        writer = SpillWriter(self.scratch, f"rows-{task}", self._runs)
        for rows in tables:
            runs = rows[Col.PARTITION].to_numpy() // self.run_length
            writer.add(rows if self.run_length > 1 else rows.drop_columns(Col.PARTITION), runs)
        return writer.close()

    def divided(self, spills: list[Spill], progress: Progress) -> list[Spill]:
        """The spills that `read` takes. Each task gets about one spill's worth of rows."""
        if self.run_length == 1:
            return spills
        starts = range(0, len(spills), self._runs)
        groups = [spills[start : start + self._runs] for start in starts]
        tasks = [(run, number, group) for run in range(self._runs) for number, group in enumerate(groups)]
        return [spill for part in run_tasks(self._divide, tasks, "Dividing", progress) for spill in part]

    def finished(self, by_task: Iterable[Sequence[Spill]], progress: Progress) -> "Shuffled":
        """This shuffle with its tasks' spills, ready to be read."""
        return Shuffled(self, self.divided([spill for spills in by_task for spill in spills], progress))

    def read(self, spills: Sequence[Spill], partition: int) -> pa.Table:
        """One partition's rows, in the order in which they were spilt."""
        return pa.Table.from_batches(self.batches(spills, partition))

    def batches(self, spills: Sequence[Spill], partition: int) -> Iterator[pa.RecordBatch]:
        """The same, a batch at a time."""
        if self.run_length > 1:
            run, partition = divmod(partition, self.run_length)
            spills = [spill for spill in spills if spill.name.startswith(f"run-{run}-")]
        return self._batches(spills, partition)

    def _divide(self, task: tuple[int, int, Sequence[Spill]]) -> list[Spill]:
        run, number, spills = task
        writer = SpillWriter(self.scratch, f"run-{run}-{number}", self.run_length)
        for rows in map(pa.table, self._batches(spills, run)):
            writer.add(rows.drop_columns(Col.PARTITION), rows[Col.PARTITION].to_numpy() % self.run_length)
        return writer.close()

    def _batches(self, spills: Sequence[Spill], batch: int) -> Iterator[pa.RecordBatch]:
        refuse_unseen([self.scratch / _PROBE])
        return read_spills(self.scratch, spills, batch)


@dataclass(frozen=True)
class Shuffled:
    """A shuffle and its finished spills."""

    shuffle: Shuffle
    spills: Sequence[Spill]

    def batches(self, partition: int) -> Iterator[pa.RecordBatch]:
        return filter(len, self.shuffle.batches(self.spills, partition))
