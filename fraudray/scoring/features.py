"""The pipeline's source: one partition's rows with their features, as an Arrow table.

Its columns are `partition`; `period`, the number of the folder that a row goes to; the row's `address`;
`source_file` and `source_row`; the `id`, `time`, `amount` and `kept.NAME` columns; a `feature.N` for each of the
model's features; and `records`, the partition's counts so far. Those are the same in every row, and so are stored
once, as a dictionary.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudray import clock
from fraudray.evaluation.profile import Profile, count_inputs
from fraudray.features.feature_set import FeatureSet
from fraudray.history.buckets import Buckets, OrderedRows, PartitionSlice
from fraudray.history.copies import CONFLICT
from fraudray.history.entities import EntityFeatures
from fraudray.history.read_stats import TIMELESS
from fraudray.history.selection import span_numbers
from fraudray.history.set_aside import WITHOUT_HISTORY, causes, count_faults
from fraudray.runtime.allocator import keep_freed_memory
from fraudray.scoring.addresses import addresses_of
from fraudray.scoring.faults import stage_faults
from fraudray.scoring.output import FEATURE, RECORDS, REJECT_SCHEMA, Output, PartitionRecord


@dataclass(frozen=True)
class FeatureBuilder:
    """Builds any partition's table. Rejected rows get no score, so they are staged from here."""

    buckets: Buckets
    slices: Sequence[PartitionSlice]  # the output has a partition for each
    entities: EntityFeatures
    features: FeatureSet
    profile: Profile | None
    files: Sequence[str]
    stray_days: Sequence[int]
    output: Output

    def __call__(self, partition: int) -> pa.Table:
        keep_freed_memory()
        found = self.buckets.read(self.slices[partition])
        rows, order, problem = found.rows, found.order, self._problems(found)
        wanted, span = rows["wanted"].to_numpy() & found.in_slice, span_numbers(rows, self.output.spans)
        positions = np.flatnonzero((wanted & (problem == 0))[order])
        columns = self.features.columns_of(rows, order)
        matrix = self.features.matrix(columns, positions, self.entities.of(partition, positions))
        scored = order[positions]

        origins = self.buckets.rule.origins
        # A stray lies in no scored row's look-back, so in the history only conflicts cost anything.
        history_faults = count_faults(rows, problem, found.is_history & (problem == CONFLICT), origins)
        records, has_past = [], self.features.has_past(matrix)
        for number, destination in enumerate(self.output.destinations):
            its_own = (span == number) | (span == TIMELESS) & np.isin(rows["file"].to_numpy(), destination.files)
            rejects = self._rejects(rows, np.flatnonzero(wanted & its_own & (problem != 0)), problem)
            self.output.stage_rejects(destination, partition, rejects)
            stage_faults(destination, partition, count_faults(rows, problem, wanted & its_own, origins), history_faults)
            by_cause = Counter(zip(rejects["column"].to_pylist(), rejects["reason"].to_pylist(), strict=True))
            chosen = span[scored] == number
            counts = count_inputs(self.features.spec, columns, positions[chosen])
            if self.profile:
                its_rows = matrix if chosen.all() else np.asfortranarray(matrix[chosen])
                counts |= self.profile.count(self.features, its_rows)
            causes_listed = [(*cause, count) for cause, count in by_cause.items()]
            records.append(PartitionRecord(causes_listed, int(np.sum(chosen & ~has_past)), counts))
        if not len(scored):  # Ray Data passes no empty table on
            self.output.commit_empty(partition, records)

        carried = [name for name in ("time", "amount", *self.output.passthrough) if name in rows.column_names]
        table = {"partition": np.full(len(scored), partition, np.int32), "period": span[scored].astype(np.int32)}
        table |= {"address": addresses_of(rows)[scored]}
        table |= self._places(rows, scored) | {name: rows[name].take(scored) for name in carried}
        table["records"] = pa.DictionaryArray.from_arrays(np.zeros(len(scored), np.int32), [RECORDS.dump_json(records)])
        return pa.table(table | {f"{FEATURE}{number}": values for number, values in enumerate(matrix.T)})

    def _problems(self, found: OrderedRows) -> np.ndarray:
        """Each row's problem code. A row that is rejected for want of history still serves as history itself."""
        problem = found.rows["problem"].to_numpy().copy()
        if self.stray_days:
            days = clock.local_days(found.rows["time"].to_numpy()[found.order], self.features.spec.timezone)
            problem[found.order[np.isin(days, self.stray_days)]] = WITHOUT_HISTORY
        return problem

    def _places(self, rows: pa.Table, chosen: np.ndarray) -> dict[str, pa.Array]:
        files = pa.DictionaryArray.from_arrays(rows["file"].to_numpy()[chosen], pa.array(self.files, pa.string()))
        return {"source_file": files, "source_row": rows["row"].take(chosen)}

    def _rejects(self, rows: pa.Table, chosen: np.ndarray, problem: np.ndarray) -> pa.Table:
        known = causes(self.features.spec)
        places = pc.index_in(problem[chosen], pa.array(list(known), pa.int16()))
        texts = (pa.array(texts, pa.string()).take(places) for texts in zip(*known.values(), strict=True))
        return pa.table([*self._places(rows, chosen).values(), *texts], REJECT_SCHEMA.names).cast(REJECT_SCHEMA)
