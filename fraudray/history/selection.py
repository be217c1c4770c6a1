"""Which of the rows that were read are wanted, which serve as history, and what is counted about them."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from fraudray.checks.counting import Summaries, summarise
from fraudray.clock import NO_TIME, local_days
from fraudray.columns import Col
from fraudray.data.coverage import Activity
from fraudray.data.reading.passthrough import types_that_fit
from fraudray.data.reading.rows import KEPT
from fraudray.data.reading.span import Span
from fraudray.features.inputs import categorical_roles
from fraudray.history.read_plan import HISTORY, Piece, ReadPlan
from fraudray.history.read_stats import TIMELESS, ReadStats


def span_numbers(rows: pa.Table, spans: Sequence[Span], chosen: np.ndarray) -> np.ndarray:
    """For the rows at some positions, which of the rising `spans` holds each; TIMELESS; or len(spans) if none does."""
    if Col.TIME not in rows.column_names:
        return np.zeros(len(chosen), np.int64)
    edges = [NO_TIME + 1, *(edge for span in spans for edge in (span.start, span.stop))]
    between = np.full(len(edges) + 1, len(spans))
    between[0], between[2::2] = TIMELESS, range(len(spans))
    return between[np.searchsorted(edges, rows[Col.TIME].to_numpy()[chosen], side="right")]


def _is_from_text(plan: ReadPlan, piece: Piece, column: str) -> bool:
    looked_up = plan.spec.lineage.looked_up(column)
    return (plan.lookups[looked_up.lookup] if looked_up else piece.source).is_text


def select_rows(
    plan: ReadPlan, piece: Piece, rows: pa.Table, summaries: Summaries | None
) -> tuple[pa.Table, ReadStats]:
    """The wanted rows, usable or not, and the usable history, with the columns `file` and `wanted`; and their stats."""
    spec, name = plan.spec, str(piece.source)
    problem, wanted = rows[Col.PROBLEM].to_numpy(), np.zeros(len(rows), bool)
    usable, stats = problem == 0, ReadStats(seen=Counter({name: len(rows)}))
    if piece.file != HISTORY:
        span = span_numbers(rows, plan.spans, np.arange(len(rows)))
        wanted = span < len(plan.spans)
        counts = pa.table({"span": span[wanted], Col.PROBLEM: problem[wanted]})
        for count in (
            counts.group_by(["span", Col.PROBLEM], use_threads=False).aggregate([([], "count_all")]).to_pylist()
        ):
            stats.rows[count["span"], piece.file, count[Col.PROBLEM]] = count["count_all"]
    history = ~wanted & spec.uses_past
    checked = usable & (wanted | history)
    if spec.time:
        times = rows[Col.TIME].to_numpy()
        if not summaries and len(beyond := np.flatnonzero(checked & ~wanted & ~plan.reach.holds(times))):
            is_on_first_day = local_days(times[beyond], spec.timezone) == plan.first_day
            checked[beyond] = is_on_first_day & (times[beyond] < plan.reach.stop)
        history &= plan.reach.holds(times) | (times == NO_TIME)
        stats.wanted = Activity.of(times[wanted & usable], spec.timezone)
        stats.usable = stats.wanted if wanted.all() else Activity.of(times[usable], spec.timezone)
    if spec.uses_labels:
        applies = usable & (rows[Col.APPLIES].to_numpy() if spec.label_applies else True)
        labels = rows[Col.LABEL].to_numpy()
        stats.applying, stats.labelled, stats.frauds = (
            Activity.of(times[applies & (labels >= least)], spec.timezone) for least in (-1, 0, 1)
        )
    stats.history_problems.update((name, code) for code in problem[history & ~usable].tolist())
    history &= usable
    stats.history_rows = int(np.count_nonzero(history))
    stats.summaries = summaries or summarise(spec, name, rows, wanted, checked)
    for role in categorical_roles(spec) if plan.training else ():
        values, sizes = rows[role].filter(wanted & usable).drop_null().value_counts().flatten()
        for value, size in zip(values.to_pylist(), sizes.to_pylist(), strict=True):
            stats.categories[role][value] += size
        del stats.categories[role][None]
    stats.matches.count(spec, rows, wanted & usable)
    for column in (Col.ID, *(KEPT + name for name in plan.keep)) if wanted.any() else ():
        if column in rows.column_names and _is_from_text(plan, piece, column.removeprefix(KEPT)):
            stats.text_types[column] = types_that_fit(rows[column].filter(wanted).combine_chunks())
    rows = rows.append_column(Col.FILE, [np.full(len(rows), piece.file, np.int32)]).append_column(Col.WANTED, [wanted])
    return (rows if (wanted | history).all() else rows.filter(wanted | history)), stats
