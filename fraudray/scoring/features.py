"""The pipeline's source: one partition's rows with their features, as an Arrow table.

Its columns are `partition`; `period`, the number of the folder that a row goes to; the row's `address`, `source_file`
and `source_row`; the `id`, `time`, `amount`, `applies` and `kept.NAME` columns; `case` and `shadow_score`, if they
are wanted; a `feature.N` for each of the model's features; `neighbours` and `neighbour_ids`, if it reads those; a
policy's operands; and `records`, the partition's counts so far.
Those are the same in every row, and so are stored once, as a dictionary.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudray.columns import Col
from fraudray.features.feature_set import FeatureSet
from fraudray.features.inputs import Columns, columns_of
from fraudray.features.profile import Profile, count_inputs
from fraudray.history.buckets import Buckets, OrderedRows, PartitionSlice
from fraudray.history.feature_pipeline import FeaturePipeline
from fraudray.history.read_stats import TIMELESS
from fraudray.history.selection import span_numbers
from fraudray.history.set_aside import causes
from fraudray.models.batch import Batch
from fraudray.models.bundle import Bundle
from fraudray.models.cascade import Cascade
from fraudray.runtime.allocator import keep_freed_memory
from fraudray.scoring.addresses import addresses_of
from fraudray.scoring.faults import stage_faults
from fraudray.scoring.output import FEATURE, RECORDS, REJECT_SCHEMA, Output, PartitionRecord
from fraudray.scoring.policy.rules import Rules
from fraudray.scoring.review.candidates import case_of
from fraudray.scoring.review.groups import spill_keys
from fraudray.scoring.scorer import loaded
from fraudray.scoring.shadowing.challenger import SHADOW_SCORE, Shadow
from fraudray.scoring.shadowing.shared_features import features_to_build, narrowed_to, shadow_scores


def identify_rows(buckets: Buckets, output: Output, partition: int, rows: OrderedRows) -> pa.Table:
    """The `partition`, `period`, `address` and `case` of a slice's scored rows. It spills the keys that group cases."""
    table, chosen, part = rows.table, rows.order[rows.positions], output.slices[partition]
    period = span_numbers(table, output.spans, chosen)
    scored = pa.table({Col.PARTITION: np.full(len(chosen), partition, np.int32), Col.PERIOD: period})
    scored = scored.append_column(Col.ADDRESS, [addresses_of(table, chosen)])
    if output.cases:
        whole = table if part.of == 1 else buckets.read(PartitionSlice(part.partition)).table
        scored = scored.append_column(Col.CASE, [case_of(table, chosen, whole)])
        spill_keys(output, partition, table, chosen, scored)
    return scored


def spill_resumed_keys(buckets: Buckets, output: Output, partition: int) -> None:
    """Spill the keys of a partition that an earlier attempt scored, under another salt."""
    identify_rows(buckets, output, partition, buckets.read(output.slices[partition], every_key=False))


def all_features(served: FeatureSet, shadow: Shadow | None, rules: Rules | None) -> FeatureSet:
    """The served model's features, followed by those that only its shadow or the policy reads."""
    built = features_to_build(served, shadow)
    return rules.features_beside(built) if rules else built


def needing_neighbours(
    bundle: Bundle, pipeline: FeaturePipeline, number: int, rows: OrderedRows, among: np.ndarray | None = None
) -> np.ndarray:
    """The positions of a slice's scored rows, or `among` some, that reach the network. A cascade's forest decides."""
    positions, features = rows.positions if among is None else among, bundle.manifest.features
    if not bundle.is_cascade:
        return positions
    cascade = cast(Cascade, loaded("served", bundle.id, lambda: bundle).predictor)
    matrix = narrowed_to(features, pipeline.matrix(number, rows, positions))
    return positions[cascade.passes(Batch.of(matrix, features.layout.up_to(0)))]


@dataclass(frozen=True)
class FeatureBuilder:
    """Builds any partition's table. Rejected rows get no score, so they are staged from here."""

    pipeline: FeaturePipeline
    output: Output
    features: FeatureSet  # the served model's
    profile: Profile | None
    files: Sequence[str]
    shadow: Shadow | None
    rules: Rules | None

    def __call__(self, partition: int) -> pa.Table:
        keep_freed_memory()
        read, built = self.pipeline.read(partition), all_features(self.features, self.shadow, self.rules)
        rows, scored, shadow_error = read.table, read.order[read.positions], None
        table, columns = identify_rows(self.pipeline.buckets, self.output, partition, read), columns_of(rows, scored)
        matrix = replace(self.pipeline, features=built).matrix(partition, read, read.positions, columns)
        operands = self.rules.columns(rows, scored, built, matrix) if self.rules else {}
        if self.shadow:
            scores, shadow_error = shadow_scores(self.shadow, built, matrix, table[Col.ADDRESS].to_numpy())
            table, matrix = table.append_column(SHADOW_SCORE, scores), narrowed_to(self.features, matrix)
        matrix = matrix[:, : len(self.features.names)]
        records = self._records(partition, read, table[Col.PERIOD].to_numpy(), columns, matrix)
        records = [replace(record, shadow_error=shadow_error) for record in records]
        if not len(scored):  # Ray Data passes no empty table on
            self.output.commit_empty(partition, records)

        carried = (Col.TIME, Col.AMOUNT, Col.APPLIES, *self.output.passthrough)
        own = dict(zip(table.column_names, table.columns, strict=True)) | self._places(rows, scored)
        own |= {name: rows[name].take(scored) for name in carried if name in columns}
        own |= self.pipeline.neighbours_of(partition, read.positions)
        own[Col.RECORDS] = pa.DictionaryArray.from_arrays(np.zeros(len(scored), np.int32), [RECORDS.dump_json(records)])
        return pa.table(own | operands | {f"{FEATURE}{number}": values for number, values in enumerate(matrix.T)})

    def _records(
        self, partition: int, read: OrderedRows, periods: np.ndarray, columns: Columns, matrix: np.ndarray
    ) -> list[PartitionRecord]:
        """Stage each period's rejects and faults, and count its rows. The other arguments are of the scored rows."""
        rows, rejected, buckets = read.table, read.rejected, self.pipeline.buckets
        span, files = span_numbers(rows, self.output.spans, rejected), rows[Col.FILE].to_numpy()[rejected]
        records, has_past, history_faults = [], self.features.has_past(matrix), buckets.history_faults(read)
        for number, destination in enumerate(self.output.destinations):
            of_period = rejected[(span == number) | (span == TIMELESS) & np.isin(files, destination.files)]
            rejects = self._rejects(rows, of_period, read.problem)
            self.output.stage_rejects(destination, partition, rejects)
            stage_faults(destination, partition, buckets.faults(read, of_period), history_faults)
            by_cause = Counter(zip(rejects["column"].to_pylist(), rejects["reason"].to_pylist(), strict=True))
            chosen = periods == number
            counts = count_inputs(self.features.spec, columns, np.flatnonzero(chosen))
            if self.profile:
                period_matrix = matrix if chosen.all() else np.asfortranarray(matrix[chosen])
                counts |= self.profile.count(self.features, period_matrix)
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
