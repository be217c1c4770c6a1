"""Daily totals in place of an entity's older rows, so that a key with very many rows is never held whole.

Sums are of integers, and a built-in window of over 24 hours begins at a UTC midnight, so nothing is lost. A declared
window is exact, so some rows stay as they are: the days in which it begins, and the rows that decide its result.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from fraudray.clock import DAY
from fraudray.columns import Col
from fraudray.data.reading.span import Span
from fraudray.features.aggregates import PREVIOUS, Aggregate, has_value
from fraudray.features.inputs import Columns
from fraudray.features.values import Input, Value, apply, series_of
from fraudray.features.windows import TIME

NOT_ADDED = (Col.KEY, Col.TIME, PREVIOUS)


def must_stay(aggregates: Sequence[Aggregate], rows: Columns, span: Span) -> np.ndarray:
    """A mask of the rows that daily totals cannot stand for, if the rows in a later `span` are to get features."""
    days = rows[Col.TIME] // DAY
    stays = np.zeros(len(days), bool)
    for aggregate in aggregates:
        if (length := aggregate.last.span) and aggregate.last.cuts_old_days:
            stays |= (days >= (span.start - length) // DAY) & (days <= (span.stop - 1 - length) // DAY)
            if contest := _contest(aggregate):
                stays[_winners(rows, *contest)] = True
    return stays


def _contest(aggregate: Aggregate) -> tuple[Value, list[Value], list[Value]] | None:
    """For an operation that picks rows: which take part, what groups a key's rows, and what ranks each group's."""
    match aggregate.op:
        case "min" | "max":
            ranks = aggregate.series if aggregate.op == "max" else apply(np.negative, aggregate.series)
            return has_value(aggregate.filtered), [apply(np.floor_divide, TIME, DAY)], [ranks]
        case "distinct":
            return has_value(aggregate.filtered), [aggregate.series], [TIME]
        case "last":
            return has_value(aggregate.filtered), [], [TIME, aggregate.series]
        case "seconds_since" if aggregate.where:
            return aggregate.where, [], [TIME]
    return None


def _winners(rows: Columns, takes_part: Value, groups: list[Value], ranks: list[Value]) -> np.ndarray:
    """The position of each group's highest row."""
    mask, *series = series_of([takes_part, Input(Col.KEY), *groups, *ranks], rows)
    positions = np.flatnonzero(mask)
    positions = positions[np.lexsort([values[positions] for values in reversed(series)])]
    ends_group = np.arange(len(positions)) == len(positions) - 1
    for values in series[: len(groups) + 1]:
        ends_group[:-1] |= values[positions[:-1]] != values[positions[1:]]
    return positions[ends_group]


def rolled_up(events: pa.Table) -> pa.Table:
    """Pre-aggregate events by key and day. Exact for rows over 24 hours later.

    A key's day becomes its totals at the time of its first event, and an empty event at the time of its last.
    """
    added = [name for name in events.column_names if name not in NOT_ADDED]
    days = {f"{name}_day": events[name].to_numpy() // DAY for name in NOT_ADDED[1:] if name in events.column_names}
    measures = {name: "sum" if name in added else "min" for name in events.column_names if name != Col.KEY}
    grouped = pa.table(dict(zip(events.column_names, events.columns, strict=True)) | days)
    grouped = grouped.group_by([Col.KEY, *days], use_threads=False).aggregate([*measures.items(), (Col.TIME, "max")])
    totals = {Col.KEY: grouped[Col.KEY]} | {name: grouped[f"{name}_{measure}"] for name, measure in measures.items()}
    ends = totals | {Col.TIME: grouped["time_max"]} | dict.fromkeys(added, np.zeros(len(grouped), np.int64))
    is_later = grouped["time_max"].to_numpy() > grouped["time_min"].to_numpy()
    return pa.concat_tables([pa.table(totals), pa.table(ends).filter(is_later)]).select(events.column_names)
