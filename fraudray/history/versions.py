"""The second shuffle of a spec with `version`, whose copies may differ in any column but the id.

Rows are first bucketed by id, where their copies are settled, and only then by their key.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from fraudray.columns import Col
from fraudray.config.specs import Spec
from fraudray.data.coverage import Activity
from fraudray.data.reading.span import Span
from fraudray.data.storage.spills import Spill
from fraudray.history.copies import CONFLICT, CopyRule
from fraudray.history.demand import Demand
from fraudray.history.shuffle import Shuffle

KEY_PARTITION = "key_partition"  # each row's partition in the second shuffle
PARTITIONS_A_TASK = 4


@dataclass
class Settled:
    """The result of settling some partitions. Its counts replace those of reading, which include every copy."""

    spills: list[Spill] = field(default_factory=list)
    by_partition: Counter[int] = field(default_factory=Counter)
    wanted: Activity = field(default_factory=Activity)
    usable: Activity = field(default_factory=Activity)
    demand: Demand = field(default_factory=Demand)


@dataclass(frozen=True)
class Settler:
    """The work of one task: it settles the copies in some partitions by id, and spills their rows by key."""

    spec: Spec
    rule: CopyRule
    reach: Span
    by_id: Shuffle
    spills: Sequence[Spill]
    by_key: Shuffle
    filter_cells: int  # for the keys in demand

    def __call__(self, partitions: Sequence[int]) -> Settled:
        settled = Settled()
        settled.spills = self.by_key.spill(partitions[0], self._routed(partitions, settled))
        return settled

    def _routed(self, partitions: Sequence[int], settled: Settled) -> Iterator[pa.Table]:
        for partition in partitions:
            rows = self.by_id.read(self.spills, partition).combine_chunks()
            routes = rows[KEY_PARTITION].to_numpy()
            rows = self.rule.apply(rows.drop_columns(KEY_PARTITION))
            wanted, problem = rows[Col.WANTED].to_numpy(), rows[Col.PROBLEM].to_numpy()
            history = np.isin(problem, (0, CONFLICT)) & self.spec.uses_past
            if self.spec.time:
                times, zone = rows[Col.TIME].to_numpy(), self.spec.timezone
                history &= self.reach.holds(times)
                settled.wanted = Activity.merged([settled.wanted, Activity.of(times[wanted & (problem == 0)], zone)])
                settled.usable = Activity.merged([settled.usable, Activity.of(times[problem == 0], zone)])
            settled.demand.note(self.spec, rows, wanted, self.filter_cells)
            numbers, sizes = np.unique(routes[wanted], return_counts=True)
            settled.by_partition.update(dict(zip(numbers.tolist(), sizes.tolist(), strict=True)))
            if (needed := wanted | history).any():
                yield rows.append_column(Col.PARTITION, [routes]).filter(needed)
