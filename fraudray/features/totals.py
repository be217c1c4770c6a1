"""Totals in place of an entity's older rows, so that few rows are sent and a very busy key's are never held whole.

Sums are of integers, and a built-in window of over 24 hours begins at a UTC midnight. So between two midnights at which
a window may begin, each key's rows can be added up, and nothing is lost. A declared window is exact, so some rows stay
as they are: the days in which it begins, and the rows that decide its result.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from fraudray.clock import DAY, EARLIEST, LATEST
from fraudray.columns import Col
from fraudray.compiling import compiled, read_only
from fraudray.data.numbering import numbered
from fraudray.data.reading.span import Span
from fraudray.features.aggregates import PREVIOUS, Aggregate, has_value
from fraudray.features.inputs import Columns
from fraudray.features.values import Input, Value, apply, series_of
from fraudray.features.windows import EXACT_SPAN, TIME, Past

NOT_ADDED = (Col.KEY, Col.TIME, PREVIOUS)
_SUM, _LEAST, _GREATEST = range(3)
_KEYS_SAMPLED = np.uint64(2**64 // 32)  # those with smaller hashes


def window_edges(aggregates: Sequence[Aggregate], span: Span) -> np.ndarray:
    """The rising midnights around every time at which a window of over 24 hours begins for a row in `span`."""
    windows = (window for aggregate in aggregates for window in (aggregate.last, aggregate.unseen_in))
    lengths = {window.span for window in windows if isinstance(window, Past) and window.span > EXACT_SPAN}
    days = {day for length in lengths for day in range((span.start - length) // DAY, (span.stop - length) // DAY + 2)}
    return np.array(sorted(days), np.int64) * DAY


def summed_span(aggregates: Sequence[Aggregate], span: Span) -> Span:
    """The longest stretch of history for which totals can stand, with no row staying. It may be empty."""
    picking = (own.last.span or 0 for own in aggregates if own.last.cuts_old_days and _contest(own))
    edges, stop = window_edges(aggregates, span), span.start - max(picking, default=EXACT_SPAN)
    stretches = (Span(*ends) for ends in pairwise([*edges[edges < stop].tolist(), stop]))
    long = (stretch for stretch in stretches if stretch.stop - stretch.start > DAY)  # else a window may cut it
    return max(long, key=lambda stretch: stretch.stop - stretch.start, default=Span(0, 0))


def is_worth_adding_up(keys: np.ndarray, fewest_rows: int) -> bool:
    """Whether these keys have at least so many rows each, on average."""
    sample = keys[keys <= _KEYS_SAMPLED]
    return len(keys) > 0 and len(sample) >= fewest_rows * len(numbered(sample)[1])


def must_stay(aggregates: Sequence[Aggregate], rows: Columns, span: Span) -> np.ndarray:
    """A mask of the rows that totals cannot stand for, if the rows in a later `span` are to get features."""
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


def rolled_up(events: Columns, edges: np.ndarray) -> pa.Table:
    """Add up events by key and by the period between `edges` in which their times lie. Exact for rows 24 hours later.

    Each total has the time of its first event. An empty event keeps the time of a key's last.
    """
    kinds, keys = numbered(events[Col.KEY])
    codes, times = kinds.astype(np.int64), [name for name in NOT_ADDED[1:] if name in events]
    for name in times:
        codes = codes * (len(edges) + 1) + np.searchsorted(edges, events[name], side="right")
    groups, codes = numbered(codes)
    own_kinds = (codes // np.uint64((len(edges) + 1) ** len(times))).astype(np.int32)
    totals = {Col.KEY: keys[own_kinds]}
    for name in events:
        if name != Col.KEY:
            totals[name] = _by_group(read_only(events[name]), groups, len(codes), _LEAST if name in times else _SUM)
    lasts = _by_group(read_only(events[Col.TIME]), kinds, len(keys), _GREATEST)
    is_later = lasts > _by_group(read_only(totals[Col.TIME]), own_kinds, len(keys), _GREATEST)
    ends = dict.fromkeys(totals, np.zeros(is_later.sum(), np.int64)) | dict.fromkeys(times, lasts[is_later])
    ends[Col.KEY] = keys[is_later]
    return pa.table({name: np.append(totals[name], ends[name]) for name in totals})


@compiled
def _by_group(values: np.ndarray, groups: np.ndarray, count: int, operation: int) -> np.ndarray:
    """Each group's sum, least or greatest value."""
    results = np.full(count, 0 if operation == _SUM else LATEST if operation == _LEAST else EARLIEST, np.int64)
    for row, value in enumerate(values):
        group = np.uint32(groups[row])
        if operation == _SUM:
            results[group] += value
        else:
            results[group] = min(results[group], value) if operation == _LEAST else max(results[group], value)
    return results
