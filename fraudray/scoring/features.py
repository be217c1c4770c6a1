"""The pipeline's source: one partition's rows with their features, as an Arrow table.

Its columns are `partition`; `period`, the number of the folder that a row goes to; the row's `address`, `source_file`
and `source_row`; the `id`, `time`, `amount`, `applies` and `kept.NAME` columns; `case` and `shadow_score`, if they
are wanted; a `feature.N` for each of the model's features; and `records`, the partition's counts so far. Those are
the same in every row, and so are stored once, as a dictionary.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudray import clock
from fraudray.columns import Col
from fraudray.features.feature_set import FeatureSet
from fraudray.features.ordering import row_only_columns
from fraudray.features.profile import Profile, count_inputs
from fraudray.features.row import Columns
from fraudray.history.buckets import Buckets, OrderedRows, PartitionSlice
from fraudray.history.entities import EntityFeatures
from fraudray.history.read_stats import TIMELESS
from fraudray.history.selection import span_numbers
from fraudray.history.set_aside import WITHOUT_HISTORY, causes, count_faults
from fraudray.runtime.allocator import keep_freed_memory
from fraudray.scoring.addresses import addresses_of
from fraudray.scoring.faults import stage_faults
from fraudray.scoring.output import FEATURE, RECORDS, REJECT_SCHEMA, Output, PartitionRecord
from fraudray.scoring.review.candidates import case_of
from fraudray.scoring.review.groups import spill_keys
from fraudray.scoring.shadowing.challenger import SHADOW_SCORE, Shadow
from fraudray.scoring.shadowing.shared_features import features_to_build, narrowed_to, shadow_scores


@dataclass(frozen=True)
class SliceRows:
    """One slice's rows and their past, and which of them get a score."""

    found: OrderedRows
    problem: np.ndarray  # each row's code
    wanted: np.ndarray
    positions: np.ndarray  # of the rows to score, within `found.order`
    scored: pa.Table  # their `partition`, `period`, `address` and `case`


@dataclass(frozen=True)
class SliceReader:
    """Reads any of the output's partitions. For cases, it also spills the keys that group them."""

    buckets: Buckets
    stray_days: Sequence[int]
    output: Output

    def __call__(self, partition: int) -> SliceRows:
        part = self.output.slices[partition]
        found = self.buckets.read(part, every_key=False)
        rows, problem = found.rows, self._problems(found)
        wanted = rows[Col.WANTED].to_numpy() & found.in_slice
        positions = np.flatnonzero((wanted & (problem == 0))[found.order])
        chosen = found.order[positions]
        period = span_numbers(rows, self.output.spans, chosen)
        scored = pa.table({Col.PARTITION: np.full(len(chosen), partition, np.int32), Col.PERIOD: period})
        scored = scored.append_column(Col.ADDRESS, [addresses_of(rows, chosen)])
        if self.output.cases:
            whole = rows if part.of == 1 else self.buckets.read(PartitionSlice(part.partition)).rows
            scored = scored.append_column(Col.CASE, [case_of(rows, chosen, whole)])
            spill_keys(self.output, partition, rows, chosen, scored)
        return SliceRows(found, problem, wanted, positions, scored)

    def spill_keys(self, partition: int) -> None:
        """For a partition that an earlier attempt scored, under another salt."""
        self(partition)

    def _problems(self, found: OrderedRows) -> np.ndarray:
        """Each row's problem code. A row that is rejected for want of history still serves as history itself."""
        problem = found.rows[Col.PROBLEM].to_numpy().copy()
        if self.stray_days:
            days = clock.local_days(found.rows[Col.TIME].to_numpy()[found.order], self.output.spec.timezone)
            problem[found.order[np.isin(days, self.stray_days)]] = WITHOUT_HISTORY
        return problem


@dataclass(frozen=True)
class FeatureBuilder:
    """Builds any partition's table. Rejected rows get no score, so they are staged from here."""

    reader: SliceReader
    entities: EntityFeatures
    features: FeatureSet
    profile: Profile | None
    files: Sequence[str]
    shadow: Shadow | None

    @property
    def output(self) -> Output:
        return self.reader.output

    def __call__(self, partition: int) -> pa.Table:
        keep_freed_memory()
        read, built = self.reader(partition), features_to_build(self.features, self.shadow)
        rows, scored, table, shadow_error = read.found.rows, read.found.order[read.positions], read.scored, None
        past = built.columns_of(rows, read.found.order, without=row_only_columns(rows))
        columns = built.columns_of(rows, scored)
        matrix = built.matrix(past, read.positions, self.entities.of(partition, read.positions), columns)
        if self.shadow:
            scores, shadow_error = shadow_scores(self.shadow, built, matrix, table[Col.ADDRESS].to_numpy())
            table, matrix = table.append_column(SHADOW_SCORE, scores), narrowed_to(self.features, matrix)
        records = [replace(its, shadow_error=shadow_error) for its in self._records(partition, read, columns, matrix)]
        if not len(scored):  # Ray Data passes no empty table on
            self.output.commit_empty(partition, records)

        carried = [
            name for name in (Col.TIME, Col.AMOUNT, Col.APPLIES, *self.output.passthrough) if name in rows.column_names
        ]
        own = dict(zip(table.column_names, table.columns, strict=True)) | self._places(rows, scored)
        own |= {name: rows[name].take(scored) for name in carried}
        own[Col.RECORDS] = pa.DictionaryArray.from_arrays(np.zeros(len(scored), np.int32), [RECORDS.dump_json(records)])
        return pa.table(own | {f"{FEATURE}{number}": values for number, values in enumerate(matrix.T)})

    def _records(self, partition: int, read: SliceRows, columns: Columns, matrix: np.ndarray) -> list[PartitionRecord]:
        """Stage each period's rejects and faults, and count its rows. `columns` are those of the scored rows."""
        found, problem, rows = read.found, read.problem, read.found.rows
        rejected = np.flatnonzero(read.wanted & (problem != 0))
        span, files = span_numbers(rows, self.output.spans, rejected), rows[Col.FILE].to_numpy()[rejected]
        origins, history_faults = self.reader.buckets.rule.origins, self.reader.buckets.history_faults(found)
        records, has_past = [], self.features.has_past(matrix)
        for number, destination in enumerate(self.output.destinations):
            its_own = rejected[(span == number) | (span == TIMELESS) & np.isin(files, destination.files)]
            rejects = self._rejects(rows, its_own, problem)
            self.output.stage_rejects(destination, partition, rejects)
            stage_faults(destination, partition, count_faults(rows, problem, its_own, origins), history_faults)
            by_cause = Counter(zip(rejects["column"].to_pylist(), rejects["reason"].to_pylist(), strict=True))
            chosen = read.scored[Col.PERIOD].to_numpy() == number
            counts = count_inputs(self.features.spec, columns, np.flatnonzero(chosen))
            if self.profile:
                its_rows = matrix if chosen.all() else np.asfortranarray(matrix[chosen])
                counts |= self.profile.count(self.features, its_rows)
            causes_listed = [(*cause, count) for cause, count in by_cause.items()]
            records.append(PartitionRecord(causes_listed, int(np.sum(chosen & ~has_past)), counts))
        return records

    def _places(self, rows: pa.Table, chosen: np.ndarray) -> dict[str, pa.Array]:
        files = pa.DictionaryArray.from_arrays(rows[Col.FILE].to_numpy()[chosen], pa.array(self.files, pa.string()))
        return {"source_file": files, "source_row": rows[Col.ROW].take(chosen)}

    def _rejects(self, rows: pa.Table, chosen: np.ndarray, problem: np.ndarray) -> pa.Table:
        known = causes(self.features.spec)
        places = pc.index_in(problem[chosen], pa.array(list(known), pa.int16()))
        texts = (pa.array(texts, pa.string()).take(places) for texts in zip(*known.values(), strict=True))
        return pa.table([*self._places(rows, chosen).values(), *texts], REJECT_SCHEMA.names).cast(REJECT_SCHEMA)
