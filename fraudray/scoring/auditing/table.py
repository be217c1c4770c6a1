"""The feature table: the stages of scoring up to the model, with each partition written as Parquet."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from fraudray.columns import Col
from fraudray.data.coverage import Activity
from fraudray.data.labels.maturity import Maturity, maturity_of
from fraudray.data.reading.rows import KEPT
from fraudray.data.reading.span import Span
from fraudray.data.storage.location import Location
from fraudray.data.strays import stray_days
from fraudray.errors import FraudrayError
from fraudray.features.feature_set import FeatureSet
from fraudray.features.inputs import columns_of
from fraudray.history.bucketing import History, bucket_rows
from fraudray.history.feature_pipeline import FeaturePipeline
from fraudray.history.file_days import days_in_files
from fraudray.history.read_plan import pieces_within
from fraudray.history.set_aside import RowFault, causes, refuse_too_many_faults
from fraudray.runtime.tasks import run_tasks
from fraudray.scoring.checks import check_input
from fraudray.scoring.manifest import RejectCount
from fraudray.scoring.output import SCORES_EXTENSION, output_for, part_name
from fraudray.scoring.plan import ScorePlan
from fraudray.scoring.stages import begin_reading
from fraudray.scoring.verdicts import check_matches


class TableCounts(BaseModel):
    """The counts of a staged table."""

    rows: int
    labelled: int
    frauds: int
    rejects: list[RejectCount]
    warnings: list[str]


class _Counts(NamedTuple):
    labels: Counter[int]
    problems: Counter[int]
    faults: Counter[RowFault]
    history_faults: Counter[RowFault]


def label_column(features: FeatureSet) -> str:
    """The table's name for the label."""
    return features.spec.label or "label"


def refuse_shared_names(features: FeatureSet, keep: Sequence[str]) -> None:
    """Refuse a table in which a feature and another column would have one name."""
    own = [*filter(None, [features.spec.id]), label_column(features), *features.names]
    if shared := [name for name, count in Counter([*own, *keep]).items() if count > 1]:
        cure = "Leave it out of --keep." if shared[0] in keep else "Give it another name with 'derive' in the spec."
        raise FraudrayError(f"The table would have two columns called '{shared[0]}'. {cure}")


def write_table(plan: ScorePlan) -> TableCounts:
    """Stage the features of the plan's rows. Labels are read as in training."""
    options, features, [(_, staging)] = plan.setup.options, plan.setup.bundle.manifest.features, plan.targets
    history = bucket_rows(replace(begin_reading(plan), training=True), options.progress)
    checked, maturity = check_input(plan, history), _maturity(plan, history)
    findings = check_matches(plan.setup, history)
    slices = history.buckets.slices(history.stats.by_partition)
    if not (history.buckets.has_rows and history.stats.by_partition):
        raise FraudrayError("There is no row to write. Check the files, --since and --until.")
    buckets = history.buckets.rejecting(checked.stray_days)
    pipeline = FeaturePipeline.prepare(buckets, slices, features, options.progress)
    files, types = list(map(str, plan.inputs)), output_for(plan, history.stats, slices).passthrough
    staging.result.remove()  # of an interrupted run
    writer = _Writer(pipeline, files, types, maturity, staging.result)
    parts = run_tasks(writer, range(len(slices)), "Writing features", options.progress)
    labels, problems, faults, history_faults = (sum(counts, Counter[Any]()) for counts in zip(*parts, strict=True))
    warnings = [*plan.warnings, *checked.warnings[0], *history.lookup_warnings, *findings, *maturity.warnings]
    warnings += refuse_too_many_faults(features.spec, history.stats, [faults], history_faults, options.max_rejects)
    warnings += [f"{maturity.sentence} Their labels are empty."] if maturity.sentence else []
    known = causes(features.spec)
    rejects = [RejectCount(column=known[code][0], reason=known[code][1], rows=n) for code, n in problems.most_common()]
    return TableCounts(
        rows=labels.total(), labelled=labels[0] + labels[1], frauds=labels[1], rejects=rejects, warnings=warnings
    )


def _maturity(plan: ScorePlan, history: History) -> Maturity:
    """From when on rows are too young to have had their labels. The newest row may lie after --until."""
    setup, days, newest = plan.setup, history.stats.usable, None
    if setup.spec.label_maturity and days.days:
        later = pieces_within(Span(start=plan.targets[0][0].span.stop), plan.inputs, [])
        days = Activity.merged([days, *days_in_files(setup.spec, later, setup.options.progress).values()])
        newest = days.without(stray_days(days)).last
    trained = setup.bundle.manifest.training.labels
    return maturity_of(
        setup.spec, newest, setup.labels, history.stats.label_lags, trained.maturity_days if trained else 0
    )


@dataclass(frozen=True)
class _Writer:
    """Writes any slice as a Parquet file, as the work of one task."""

    pipeline: FeaturePipeline
    files: Sequence[str]
    passthrough: dict[str, pa.DataType]  # the types of `id` and the `kept.` columns
    maturity: Maturity
    folder: Location

    def __call__(self, number: int) -> _Counts:
        features, buckets, rows = self.pipeline.features, self.pipeline.buckets, self.pipeline.read(number)
        chosen = rows.order[rows.positions]
        own = columns_of(rows.table, chosen)
        is_mature = own[Col.TIME] < self.maturity.before if features.spec.time else np.True_
        labels = np.where(is_mature & own.get(Col.APPLIES, np.True_), own[Col.LABEL], -1)

        table = self._identities(rows.table.take(chosen))
        table[label_column(features)] = pa.array(labels, pa.int8(), mask=labels < 0)
        filterable = list(table)  # the features' statistics would take a third of the writing's time
        table |= dict(zip(features.names, self.pipeline.matrix(number, rows, rows.positions, own).T, strict=True))
        if len(chosen) or not number:
            in_file_order = pa.table(table).take(np.argsort(chosen))  # which shows no card's rows together
            with (self.folder / part_name(number, SCORES_EXTENSION)).writing() as stream:
                pq.write_table(in_file_order, stream, use_dictionary=["source_file"], write_statistics=filterable)
        return _Counts(
            Counter(dict(enumerate(np.bincount(labels + 1).tolist(), -1))),
            Counter(rows.problem[rows.rejected].tolist()),
            buckets.faults(rows, rows.rejected),
            buckets.history_faults(rows),
        )

    def _identities(self, rows: pa.Table) -> dict[str, pa.Array]:
        """The columns that say which row it is, and those to keep."""
        carried = {role: rows[role].cast(kind) for role, kind in self.passthrough.items()}
        ids = {str(self.pipeline.features.spec.id): carried.pop(Col.ID)} if Col.ID in carried else {}
        places = {"source_file": pa.array(self.files, pa.string()).take(rows[Col.FILE]), "source_row": rows[Col.ROW]}
        return ids | places | {role.removeprefix(KEPT): values for role, values in carried.items()}
