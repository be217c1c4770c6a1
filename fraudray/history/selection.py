"""Which of the rows that were read are wanted, which serve as history, and what is counted about them."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from fraudray.checks.counting import Summaries, summarise
from fraudray.clock import NO_TIME
from fraudray.features.coverage import Activity
from fraudray.features.feature_set import categorical_roles
from fraudray.history.read_plan import HISTORY, Piece, ReadPlan
from fraudray.history.read_stats import TIMELESS, ReadStats
from fraudray.reading.passthrough import types_that_fit
from fraudray.reading.rows import KEPT
from fraudray.reading.span import Span


def span_numbers(rows: pa.Table, spans: Sequence[Span]) -> np.ndarray:
    """For each row, which of the rising `spans` holds it; TIMELESS; or len(spans) if none does."""
    if "time" not in rows.column_names:
        return np.zeros(len(rows), np.int64)
    times = rows["time"].to_numpy()
    edges = np.searchsorted([edge for span in spans for edge in (span.start, span.stop)], times, side="right")
    return np.where(times == NO_TIME, TIMELESS, np.where(edges % 2, edges // 2, len(spans)))


def select_rows(
    plan: ReadPlan, piece: Piece, rows: pa.Table, summaries: Summaries | None
) -> tuple[pa.Table, ReadStats]:
    """The wanted rows, usable or not, and the usable history, with the columns `file` and `wanted`; and their stats."""
    spec, name = plan.spec, str(piece.source)
    span, problem = span_numbers(rows, plan.spans), rows["problem"].to_numpy()
    wanted, usable = (span < len(plan.spans)) & (piece.file != HISTORY), problem == 0
    history = ~wanted & spec.uses_past
    stats = ReadStats(seen=Counter({name: len(rows)}))
    if spec.time:
        times = rows["time"].to_numpy()
        history &= plan.reach.holds(times) | (span == TIMELESS)
        stats.wanted = Activity.of(times[wanted & usable], spec.timezone)
        stats.found = stats.wanted if wanted.all() else Activity.of(times[usable], spec.timezone)
    if spec.uses_labels:
        applies = usable & (rows["applies"].to_numpy() if spec.label_applies else True)
        labels = rows["label"].to_numpy()
        stats.applying, stats.labelled, stats.frauds = (
            Activity.of(times[applies & (labels >= least)], spec.timezone) for least in (-1, 0, 1)
        )
    counts = pa.table({"span": span[wanted], "problem": problem[wanted]})
    for count in counts.group_by(["span", "problem"], use_threads=False).aggregate([([], "count_all")]).to_pylist():
        stats.rows[count["span"], piece.file, count["problem"]] = count["count_all"]
    stats.history_problems.update((name, code) for code in problem[history & ~usable].tolist())
    history &= usable
    stats.history_rows = int(history.sum())
    if not plan.training:
        stats.summaries = summaries or summarise(spec, name, rows, wanted, wanted & usable | history)
    for role in categorical_roles(spec) if plan.training else ():
        values, sizes = rows[role].filter(wanted & usable).drop_null().value_counts().flatten()
        for value, size in zip(values.to_pylist(), sizes.to_pylist(), strict=True):
            stats.categories[role][value] += size
        del stats.categories[role][None]
    for column in rows.column_names if piece.source.is_text and wanted.any() else ():
        if column == "id" or column.startswith(KEPT):
            stats.text_types[column] = types_that_fit(rows[column].filter(wanted).combine_chunks())
    rows = rows.append_column("file", [np.full(len(rows), piece.file, np.int32)]).append_column("wanted", [wanted])
    return (rows if (wanted | history).all() else rows.filter(wanted | history)), stats
