"""The pipeline's sink: each partition's scores, rejects and alerts, and the record that commits them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic import TypeAdapter

from fraudray import clock
from fraudray.columns import Col
from fraudray.config.specs import Spec
from fraudray.data.reading.passthrough import common_type, narrowest
from fraudray.data.reading.rows import KEPT
from fraudray.data.reading.source import Source
from fraudray.data.reading.span import Span
from fraudray.data.storage.batches import read_batch, read_each, write_batches
from fraudray.data.storage.location import Location
from fraudray.data.storage.overlap import writing_behind
from fraudray.data.storage.publishing import STAGED
from fraudray.features.profile import Counts, count_scores
from fraudray.history.buckets import PartitionSlice
from fraudray.history.read_stats import ReadStats
from fraudray.models.reasons import REASONS, REASONS_A_ROW
from fraudray.reporting.queue import unused_name
from fraudray.runtime.resources import this_node
from fraudray.scoring.plan import ScorePlan
from fraudray.scoring.policy.loading import ACTION, RULE
from fraudray.scoring.shadowing.challenger import SHADOW_SCORE
from fraudray.scoring.table_rows import MODEL_ID, TABLE_EXTENSION, TableRows

# One Parquet file without an extension, so that `OUT/**/*.parquet` matches only scores.
REJECTS = "_rejects"
FEATURE = "feature."  # and its number, for a column in the pipeline
SCORES_EXTENSION = f"parquet{STAGED}"
REJECT_SCHEMA = pa.schema(
    {"source_file": pa.string(), "source_row": pa.int64(), "column": pa.string(), "reason": pa.string()}
)


@dataclass(frozen=True)
class PartitionRecord:
    """The counts of one partition of one period. It is written last, so a partition that has one is whole."""

    rejects: list[tuple[str | None, str, int]] = field(default_factory=list)  # column, reason, rows
    without_past: int = 0
    counts: Counts = field(default_factory=dict)
    shadow_error: str | None = None
    scored: int = 0
    alerts: int = 0
    usual_alerts: int = 0  # by the model's own threshold
    by_rule: list[int] = field(default_factory=list)  # up to the last rule that decided a row
    node: str = ""  # that scored it


RECORDS = TypeAdapter(list[PartitionRecord])


def part_name(partition: int, extension: str) -> str:
    return f"part-{partition:05}.{extension}"


@dataclass(frozen=True)
class Destination:
    """The staged folders of one period."""

    result: Location
    done: Location
    files: Sequence[int]  # the input files whose rows without a time count against this period


@dataclass(frozen=True)
class Output:
    """Where scored rows go, and in which columns."""

    spec: Spec
    spans: Sequence[Span]
    destinations: Sequence[Destination]
    slices: Sequence[PartitionSlice]  # it has a partition for each
    scratch: Location  # lasts until the last period is published
    passthrough: dict[str, pa.DataType]  # the output types of `id` and the `kept.` columns
    with_reasons: bool
    with_shadow: bool
    cases: int  # 0 for none
    usual_threshold: float
    with_policy: bool = False
    table_rows: TableRows | None = None  # for --append-to

    def _named(self, role: str) -> str:
        return str(self.spec.id) if role == Col.ID else role.removeprefix(KEPT)

    @property
    def _types(self) -> dict[str, pa.DataType]:
        """The output's columns, by their names in the pipeline."""
        own = {"source_file": pa.string(), "source_row": pa.int64(), "score": pa.float64(), "alert": pa.bool_()}
        own |= {ACTION: pa.string(), RULE: pa.string()} if self.with_policy else {}
        own |= {"reasons": REASONS} if self.with_reasons else {}
        own |= {SHADOW_SCORE: pa.float64()} if self.with_shadow else {}
        return ({Col.ID: self.passthrough[Col.ID]} if self.spec.id else {}) | own | self.passthrough

    @property
    def schema(self) -> pa.Schema:
        """The columns of the scores."""
        return pa.schema({self._named(role): kind for role, kind in self._types.items()})

    @property
    def queue_names(self) -> dict[str, str]:
        """The alert queue's names for its own columns, which give way to the user's."""
        own = [role for role in (Col.TIME, Col.AMOUNT) if getattr(self.spec, role)]
        own += ["currency"] if self.spec.reporting_currency else []
        own += [f"reason_{place + 1}" for place in range(REASONS_A_ROW) if self.with_reasons]
        taken = list(map(self._named, self._types))
        return ({Col.ID: self.spec.id} if self.spec.id else {}) | {name: unused_name(name, taken) for name in own}

    def uncommitted(self, partitions: Sequence[int]) -> list[int]:
        """Those of `partitions` that some period has no record of."""
        done = set.intersection(*(set(destination.done.files()) for destination in self.destinations))
        return [partition for partition in partitions if part_name(partition, "json") not in done]

    def stage_rejects(self, destination: Destination, partition: int, rejects: pa.Table) -> None:
        if len(rejects):
            write_batches(destination.done / part_name(partition, "rejects"), rejects, durable=True)

    def commit(self, scored: pa.Table) -> None:
        """Commit a partition, given all of its rows."""
        rows = scored.take(
            np.argsort(scored[Col.ADDRESS].to_numpy())
        )  # file order, which shows no card's rows together
        first = rows.select([Col.PARTITION, Col.RECORDS, Col.NODE])[:1].to_pylist()[0]
        self._commit(first[Col.PARTITION], rows, RECORDS.validate_json(first[Col.RECORDS]), first[Col.NODE])

    def commit_empty(self, partition: int, records: Sequence[PartitionRecord]) -> None:
        """Commit a partition without a row to score."""
        facts = {Col.PERIOD: pa.int32(), Col.TIME: pa.int64(), Col.AMOUNT: pa.float32(), Col.RULE_NUMBER: pa.int32()}
        self._commit(partition, pa.schema(self._types | facts).empty_table(), records, this_node())

    def _commit(self, partition: int, scored: pa.Table, records: Sequence[PartitionRecord], node: str) -> None:
        schema = self.schema
        finished = []
        with writing_behind():
            for period, (destination, record) in enumerate(zip(self.destinations, records, strict=True)):
                rows = _where(scored, scored[Col.PERIOD].to_numpy() == period)
                table = rows.select(list(self._types)).rename_columns(schema.names).cast(schema)
                if len(table) or partition == 0:  # an empty result still shows its columns
                    self._write_scores(destination.result / part_name(partition, SCORES_EXTENSION), table)
                if len(table) and self.table_rows:
                    for_table = self.table_rows.of(table, rows[Col.TIME] if self.spec.time else None)
                    self._write_scores(destination.done / part_name(partition, TABLE_EXTENSION), for_table)
                if self.with_policy:
                    record = replace(record, by_rule=np.bincount(rows[Col.RULE_NUMBER].to_numpy()).tolist())
                alerts, scores = rows["alert"].to_numpy(), rows["score"].to_numpy()
                queue = self._queue(table.filter(alerts), rows.filter(alerts))
                write_batches(destination.done / part_name(partition, "arrow"), queue, durable=True)
                usual, counts = int(np.sum(scores >= self.usual_threshold)), record.counts | count_scores(scores)
                record = replace(record, scored=len(rows), alerts=len(queue), usual_alerts=usual, counts=counts)
                finished.append(vars(record) | {"node": node})
        with writing_behind():  # the records come after all that they vouch for
            for destination, counted in zip(self.destinations, finished, strict=True):
                (destination.done / part_name(partition, "json")).write_json(counted)

    def _write_scores(self, file: Location, table: pa.Table) -> None:
        # Ids and scores hardly shrink, and trying to compress them takes most of the writing's time.
        names = [*table.column_names, *(f"reasons.list.element.{part.name}" for part in REASONS.value_type)]
        compression = {name: "snappy" for name in names if name not in (self.spec.id, "score", SHADOW_SCORE)}
        with file.writing() as stream:
            pq.write_table(
                table, stream, use_dictionary=["source_file", ACTION, RULE, MODEL_ID], compression=compression
            )

    def _queue(self, alerts: pa.Table, facts: pa.Table) -> pa.Table:
        """A partition's lines of the alert queue. `facts` has each alert's time and amount."""
        names = self.queue_names
        columns = {self.spec.id: alerts[self.spec.id]} if self.spec.id else {}
        if self.spec.time:
            seconds = clock.wall_clock(facts[Col.TIME].to_numpy(), self.spec.timezone) // clock.SECOND
            columns[names[Col.TIME]] = pa.array(seconds, pa.timestamp("s"))
        if self.spec.amount:
            columns[names[Col.AMOUNT]] = facts[Col.AMOUNT]
        if "currency" in names:
            columns[names["currency"]] = pa.repeat(self.spec.reporting_currency, len(alerts))
        columns |= {name: alerts[name] for name in ("score", *((ACTION, RULE) if self.with_policy else ()))}
        for place in range(REASONS_A_ROW if self.with_reasons else 0):
            reason = pc.list_slice(alerts["reasons"], place, place + 1, return_fixed_size_list=True)
            columns[names[f"reason_{place + 1}"]] = pc.struct_field(pc.list_flatten(reason), "text")
        kept = [self._named(role) for role in self.passthrough if role != Col.ID]
        return pa.table(columns | {name: alerts[name] for name in (*kept, "source_file", "source_row")})


def write_rejects(destination: Destination, records: Sequence[PartitionRecord]) -> None:
    """Gather the partitions' rejects into the result's one file of them."""
    parts = [
        destination.done / part_name(partition, "rejects") for partition, record in enumerate(records) if record.rejects
    ]
    with (destination.result / REJECTS).writing() as stream, pq.ParquetWriter(stream, REJECT_SCHEMA) as writer:
        for rejects in read_each(read_batch, parts):
            writer.write_batch(rejects)


def _where(table: pa.Table, chosen: np.ndarray) -> pa.Table:
    return table if chosen.all() else table.filter(chosen)


def _holders(plan: ScorePlan, column: str) -> tuple[Sequence[Source], str]:
    """The files that hold a column, which are the inputs or a lookup's, and its name there."""
    looked_up = plan.setup.spec.lineage.looked_up(column)
    return (plan.setup.lookups[looked_up.lookup].sources, looked_up.column) if looked_up else (plan.inputs, column)


def stored_type(plan: ScorePlan, column: str) -> pa.DataType:
    """The type that the files agree on for a column, or else text."""
    inputs, column = _holders(plan, column)
    filled = [source for source in inputs if any(source.group_rows)] or inputs
    return common_type(source.types[place] for source in filled for place in source.find([column]).values())


def output_for(plan: ScorePlan, stats: ReadStats, slices: Sequence[PartitionSlice]) -> Output:
    """A plan's output. Parquet columns keep their type, and text columns become numbers where that loses nothing."""
    spec, options, types = plan.setup.spec, plan.setup.options, {}
    for role, column in (({Col.ID: spec.id} if spec.id else {}) | {KEPT + name: name for name in options.keep}).items():
        holders, name = _holders(plan, column)
        typed = [source for source in holders if not source.is_text and any(source.group_rows)]
        kinds = [source.types[place] for source in typed for place in source.find([name]).values()]
        if role in stats.text_types:
            kinds.append(narrowest(stats.text_types[role] - ({pa.float64()} if role == Col.ID else set())))
        kind = common_type(kinds) if kinds else stored_type(plan, column)
        types[role] = kind if role != Col.ID or pa.types.is_integer(kind) else pa.string()
    places = [Destination(staging.result, staging.done, plan.file_numbers(period)) for period, staging in plan.targets]
    spans = [period.span for period, _ in plan.targets]
    return Output(
        spec,
        spans,
        places,
        slices,
        scratch=plan.targets[-1][1].scratch,
        passthrough=types,
        with_reasons=options.reasons,
        with_shadow=plan.setup.shadow is not None,
        cases=options.cases or 0,
        usual_threshold=plan.setup.bundle.manifest.threshold,
        with_policy=plan.setup.policy is not None,
        table_rows=plan.setup.table.rows if plan.setup.table else None,
    )
