"""Aggregates: an operation over a key's rows in a window. The card's and the entities' are computed alike.

Sums are taken in fixed point. Integers add up exactly, so a sum does not depend on where the history begins.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fraudray import clock
from fraudray.columns import Col
from fraudray.compiling import compiled
from fraudray.data.keys import NO_KEY
from fraudray.data.reading.rows import LARGEST_AMOUNT
from fraudray.features import kernels
from fraudray.features.ordering import numbered
from fraudray.features.values import Input, KeyedRows, Own, Value, apply, own, ratio
from fraudray.features.windows import EXACT_SPAN, TIME, Past, Window

FIXED_POINT = 10_000
AMOUNT = Input(Col.AMOUNT)
PREVIOUS = "previous"  # the column of an entity's rows with the time at which their card last used it


@dataclass(frozen=True, eq=False)
class Aggregate(Value):
    """An operation over the rows that share a key with the row, within a window."""

    by: str  # the key's column
    op: str  # one of OPERATIONS
    of: Value | None  # a series; None where only the rows and their times matter
    last: Window
    where: Value | None = None  # a series of 0 and 1. For count, total, sum and mean.
    same: Value | None = None  # only the rows that have the row's own value in this series. For the same four.
    nth: int = 1  # for last and seconds_since, counted from the newest row
    unseen_in: Past | None = None  # for distinct: only the values that this window did not have before

    def __post_init__(self) -> None:
        if (self.where or self.same) and self.op not in _ADDITIVE:
            raise ValueError(f"'{self.op}' takes no filter")

    @cached_property
    def operands(self) -> Sequence[Value]:
        return [OPERATIONS[self.op](self)]

    def compute(self, rows: KeyedRows, *operands: Any) -> Any:
        return operands[0]

    @property
    def series(self) -> Value:
        assert self.of, f"'{self.op}' needs a series"
        return self.of

    @property
    def edges(self) -> tuple[Value, Value]:
        """The positions at which the window's rows start and stop."""
        return self.last.start(self.by), self.last.stop(self.by)

    @property
    def works_on_daily_totals(self) -> bool:
        """Whether the result is the same once the rows of over 24 hours ago are pre-aggregated by day."""
        if not isinstance(self.last, Past) or self.last.span <= EXACT_SPAN:
            return True
        is_time = self.op in ("seconds_since", "seconds_since_first") and self.nth == 1
        counts_cards = self.op == "distinct" and self.of == Input(Col.CARD)
        return self.last.from_midnight and not self.same and (self.op in _ADDITIVE or is_time or counts_cards)


@dataclass(frozen=True, eq=False)
class RunningTotal(Value):
    """The cumulative sums of a series of integers, which every window over it shares."""

    summand: Value

    @cached_property
    def operands(self) -> Sequence[Value]:
        return [self.summand]

    def compute(self, rows: KeyedRows, *summand: Any) -> Any:
        return kernels.running_total(*summand)


def _ones(times: np.ndarray) -> np.ndarray:
    return np.ones(len(times), np.int64)


WEIGHT = apply(_ones, TIME)  # how many rows each stands for: 1, unless it is a daily total


def fixed_point(series: Value) -> Value:
    """A series of numbers as integers. A missing number is 0."""
    return apply(_fixed_point, series if series == AMOUNT else apply(_summable, series))


def filled(series: Value) -> Value:
    """1 where a series of numbers has a value, and otherwise 0."""
    return apply(_filled, series)


def _fixed_point(values: np.ndarray) -> np.ndarray:
    return np.rint(values.astype(np.float64) * FIXED_POINT).astype(np.int64)


def _summable(values: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(values), 0, values).clip(-LARGEST_AMOUNT, LARGEST_AMOUNT)


def _filled(values: np.ndarray) -> np.ndarray:
    return (~np.isnan(values)).astype(np.int64)


@compiled
def _fixed_point_logs(amounts: np.ndarray) -> np.ndarray:
    logs = np.empty(len(amounts), np.int64)
    for i, amount in enumerate(amounts):
        logs[i] = round(math.log1p(abs(np.float64(amount))) * FIXED_POINT)
    return logs


LOG_AMOUNT = apply(_fixed_point_logs, AMOUNT)  # in fixed point


def missing_without(keys: Value, value: Value) -> Value:
    """A value that is missing for the rows that have none in a series of keys."""
    return apply(_missing_without, Own(keys), value)


def _missing_without(keys: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.where(keys == NO_KEY, np.nan, values)


def _total(aggregate: Aggregate) -> Value:
    """The exact sum of a series of integers."""
    summand = aggregate.series * aggregate.where if aggregate.where else aggregate.series
    if aggregate.same:
        kinds = apply(numbered, aggregate.same)
        return apply(_total_of_same, kinds, summand, Own(kinds.part(0)), *aggregate.edges)
    return apply(kernels.totals, RunningTotal(summand), *aggregate.edges)


def _total_of_same(numbering: tuple[np.ndarray, np.ndarray], *arrays: np.ndarray) -> Any:
    kinds, distinct = numbering
    return kernels.totals_of_same(kinds, len(distinct), *arrays)


def _count(aggregate: Aggregate) -> Value:
    """How many rows. With `same`, it is missing if the row's own value is."""
    if aggregate.where or aggregate.same or (isinstance(aggregate.last, Past) and aggregate.last.from_midnight):
        count = _total(replace(aggregate, of=aggregate.where or WEIGHT, where=None))
        return missing_without(aggregate.same, count) if aggregate.same else count
    start, stop = aggregate.edges
    return stop - start


def _sum(aggregate: Aggregate) -> Value:
    return _total(replace(aggregate, of=fixed_point(aggregate.series))) / FIXED_POINT


def _mean(aggregate: Aggregate) -> Value:
    """The mean of the values that are not missing."""
    if aggregate.of == AMOUNT:  # which never is
        return ratio(_sum(aggregate), _count(aggregate))
    total, count = (_total(replace(aggregate, of=form(aggregate.series))) for form in (fixed_point, filled))
    return ratio(total, count * FIXED_POINT)


def _max(aggregate: Aggregate) -> Value:
    return apply(kernels.maxima, aggregate.series, *aggregate.edges)


def _distinct(aggregate: Aggregate) -> Value:
    """How many different keys or categories: the rows whose value was last seen before the window began."""
    if aggregate.of == Input(Col.CARD):  # found among each card's rows, so that the card need not be sent
        previous: Value = Input(PREVIOUS, made_from=_last_seen(Input(Col.CARD), Input(aggregate.by)))
    else:
        previous = _last_seen(Input(aggregate.by), aggregate.series)
    since = (aggregate.unseen_in or aggregate.last).since
    return apply(kernels.newcomers, previous, WEIGHT, *aggregate.edges, since)


def _last_seen(keys: Value, values: Value) -> Value:
    return apply(_time_last_seen, keys, TIME, values, apply(numbered, values))


def _time_last_seen(
    keys: np.ndarray, times: np.ndarray, values: np.ndarray, numbering: tuple[np.ndarray, np.ndarray]
) -> np.ndarray:
    """When each row's key last had the row's value. A row that lacks either is never new."""
    kinds, distinct = numbering
    previous = kernels.previous_of_same(keys, times, kinds, len(distinct), clock.EARLIEST)
    return np.where((keys != NO_KEY) & (values != NO_KEY), previous, clock.LATEST)


def _last(aggregate: Aggregate) -> Value:
    """The value of the `nth` newest row."""
    return apply(_value_at, aggregate.series, aggregate.edges[1] - aggregate.nth, _has_rows(aggregate, aggregate.nth))


def _seconds_since(aggregate: Aggregate) -> Value:
    """The seconds since the `nth` newest row."""
    return seconds_from(aggregate.edges[1] - aggregate.nth, _has_rows(aggregate, aggregate.nth))


def _seconds_since_first(aggregate: Aggregate) -> Value:
    return seconds_from(aggregate.edges[0], _has_rows(aggregate, 1))


def _seconds_to_next(aggregate: Aggregate) -> Value:
    """For a window ahead, whose first row is at the row's own instant."""
    return seconds_from(aggregate.edges[0] + 1, _has_rows(aggregate, 2))


def _has_rows(aggregate: Aggregate, fewest: int) -> Value:
    start, stop = aggregate.edges
    return apply(np.greater_equal, stop - start, fewest)


def _value_at(series: np.ndarray, positions: np.ndarray, exists: np.ndarray) -> np.ndarray:
    return np.where(exists, series.take(positions, mode="clip"), np.nan)


def seconds_from(positions: Value, exists: Value) -> Value:
    """The seconds between each row and another, or a missing value if no other `exists`."""
    return apply(_seconds_between, own(Col.TIME), TIME, positions, exists)


def _seconds_between(own_times: np.ndarray, times: np.ndarray, positions: np.ndarray, exists: np.ndarray) -> np.ndarray:
    return np.where(exists, np.abs(own_times - times.take(positions, mode="clip")) / clock.SECOND, np.nan)


_ADDITIVE = ("count", "total", "sum", "mean")
# Each gives the formula for an aggregate, made of compiled kernels and the window's edges.
OPERATIONS: dict[str, Callable[[Aggregate], Value]] = {
    "count": _count,
    "total": _total,
    "sum": _sum,
    "mean": _mean,
    "max": _max,
    "distinct": _distinct,
    "last": _last,
    "seconds_since": _seconds_since,
    "seconds_since_first": _seconds_since_first,
    "seconds_to_next": _seconds_to_next,
}
