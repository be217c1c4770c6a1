"""Aggregates: an operation over a key's rows in a window. The card's and the entities' are computed alike.

Sums are taken in fixed point. Integers add up exactly, so a sum does not depend on where the history begins.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from fraudray import clock
from fraudray.columns import Col
from fraudray.compiling import compiled, read_only
from fraudray.data.keys import NO_KEY
from fraudray.data.numbering import numbered
from fraudray.data.reading.rows import LARGEST_AMOUNT
from fraudray.features import kernels
from fraudray.features.values import Input, KeyedRows, Own, Value, apply, own, ratio
from fraudray.features.windows import EXACT_SPAN, TIME, Past, Window

FIXED_POINT = 10_000
AMOUNT = Input(Col.AMOUNT)
PREVIOUS = "previous"  # the column of an entity's rows with the time at which their card last used it
_PLACES = {1: (0, -1), 2: (1, 0, -1, -2)}  # of the digits of an exact sum, for values and for their squares
_NEARLY_HALF = 0.499999
_ROUNDING = 2.0**-49  # a variance under this share of the mean square is only the error of subtracting


@dataclass(frozen=True, eq=False)
class Aggregate(Value):
    """An operation over the rows that share a key with the row, within a window."""

    by: str  # the key's column
    op: str  # one of OPERATIONS
    of: Value | None  # a series; None where only the rows and their times matter
    last: Window
    where: Value | None = None  # a series of flags: only the rows that have it
    same: Value | None = None  # only the rows that have the row's own value in this series. For sums and counts.
    nth: int = 1  # for last and seconds_since, counted from the newest row
    unseen_in: Past | None = None  # for distinct: only the values that this window did not have before
    exact: bool = False  # whether sums keep nine decimals. Those of the built-in features keep four.

    def __post_init__(self) -> None:
        counts_rows_off = self.nth > 1 or self.op in ("seconds_since_first", "seconds_to_next")
        if (self.where and counts_rows_off) or (self.same and self.op not in _ADDITIVE):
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
    def filtered(self) -> Value:
        """The series, with no value in the rows that `where` leaves out."""
        return apply(_only, self.series, self.where) if self.where else self.series

    @property
    def edges(self) -> tuple[Value, Value]:
        """The positions at which the window's rows start and stop."""
        return self.last.start(self.by), self.last.stop(self.by)

    @property
    def works_on_totals(self) -> bool:
        """Whether the result is the same once totals stand for the rows of over 24 hours ago."""
        if not isinstance(self.last, Past) or self.last.span <= EXACT_SPAN:
            return True
        is_time = self.op in ("seconds_since", "seconds_since_first") and self.nth == 1
        counts_cards = self.op == "distinct" and self.of == Input(Col.CARD)
        if self.last.cuts_old_days:
            return not (self.same or self.unseen_in or self.last.gap or self.nth > 1)
        return not self.same and (self.op in _ADDITIVE or ((is_time or counts_cards) and not self.where))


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


WEIGHT = apply(_ones, TIME)  # how many rows each stands for: 1, unless it is a total


def fixed_point(series: Value) -> Value:
    """A series of numbers as integers. A missing number is 0."""
    return apply(_fixed_point, series if series == AMOUNT else apply(_summable, series))


def filled(series: Value) -> Value:
    """1 where a series of numbers has a value, and otherwise 0."""
    return apply(_filled, series)


def has_value(series: Value) -> Value:
    """Whether each row has a value in a series of numbers or of keys."""
    return apply(_has_value, series)


def _has_value(values: np.ndarray) -> np.ndarray:
    return values != NO_KEY if values.dtype == np.uint64 else ~np.isnan(values)


def _only(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.where(counts, values, NO_KEY if values.dtype == np.uint64 else np.nan)


def _fixed_point(values: np.ndarray) -> np.ndarray:
    return np.rint(values.astype(np.float64) * FIXED_POINT).astype(np.int64)


def _summable(values: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(values), 0, values).clip(-LARGEST_AMOUNT, LARGEST_AMOUNT)


def _filled(values: np.ndarray) -> np.ndarray:
    return (~np.isnan(values)).astype(np.int64)


def _fixed_point_logs(amounts: np.ndarray) -> np.ndarray:
    sizes = np.abs(amounts, dtype=np.float64)
    return _rounded_logs(read_only(amounts), np.log1p(sizes, out=sizes))


@compiled
def _rounded_logs(amounts: np.ndarray, rough: np.ndarray) -> np.ndarray:
    """NumPy's logarithms are quick, but their last bits depend on the CPU. Where those could matter, C's decide."""
    logs = np.empty(len(amounts), np.int64)
    for i, amount in enumerate(amounts):
        scaled = rough[i] * FIXED_POINT
        if abs(scaled - np.rint(scaled)) > _NEARLY_HALF:
            scaled = math.log1p(abs(np.float64(amount))) * FIXED_POINT
        logs[i] = np.rint(scaled)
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
        kinds, count = _kinds(aggregate.same)
        return apply(kernels.totals_of_same, kinds, count, summand, Own(kinds), *aggregate.edges)
    return apply(kernels.totals, RunningTotal(summand), *aggregate.edges)


def _kinds(series: Value) -> tuple[Value, Value]:
    """Each row's place among the different values of a series, and how many those are."""
    numbering = apply(numbered, series)
    return numbering.part(0), apply(len, numbering.part(1))


def _count(aggregate: Aggregate) -> Value:
    """How many rows. With `same`, it is missing if the row's own value is."""
    is_long = isinstance(aggregate.last, Past) and aggregate.last.span > EXACT_SPAN
    if aggregate.where or aggregate.same or (is_long and aggregate.by != Col.CARD):  # which may hold totals
        count = _total(replace(aggregate, of=aggregate.where or WEIGHT, where=None))
        return missing_without(aggregate.same, count) if aggregate.same else count
    start, stop = aggregate.edges
    return stop - start


def _exact_sum(aggregate: Aggregate, power: int = 1) -> Value:
    """The sum of the values or of their squares, taken digit by digit, since one integer would overflow."""
    places, totals = _PLACES[power], []
    for place in places:
        digits = apply(kernels.digits, aggregate.filtered, LARGEST_AMOUNT, power, place, place == places[0])
        totals.append(_total(replace(aggregate, of=digits, where=None)) * kernels.DIGIT_BASE**place)
    return reduce(operator.add, totals)


def _value_count(aggregate: Aggregate) -> Value:
    """How many rows have a number."""
    if aggregate.of == AMOUNT:  # which all have
        return _count(aggregate)
    return _total(replace(aggregate, of=filled(aggregate.series)))


def _sum(aggregate: Aggregate) -> Value:
    if aggregate.exact:
        return _exact_sum(aggregate)
    return _total(replace(aggregate, of=fixed_point(aggregate.series))) / FIXED_POINT


def _mean(aggregate: Aggregate) -> Value:
    """The mean of the values that are not missing."""
    if aggregate.exact or aggregate.of == AMOUNT:
        return ratio(_sum(aggregate), _value_count(aggregate))
    total = _total(replace(aggregate, of=fixed_point(aggregate.series)))
    return ratio(total, _value_count(aggregate) * FIXED_POINT)


def _std(aggregate: Aggregate) -> Value:
    """The standard deviation of a sample, which needs two values."""
    return apply(_deviation, _value_count(aggregate), _exact_sum(aggregate), _exact_sum(aggregate, power=2))


def _deviation(counts: np.ndarray, sums: np.ndarray, squares: np.ndarray) -> np.ndarray:
    counts = np.where(counts > 1, counts, np.nan)
    spread = squares - sums * sums / counts
    return np.sqrt(np.where(spread > squares * _ROUNDING, spread, 0) / (counts - 1))


def _max(aggregate: Aggregate) -> Value:
    return apply(kernels.maxima, aggregate.filtered, *aggregate.edges)


def _min(aggregate: Aggregate) -> Value:
    return apply(np.negative, _max(replace(aggregate, of=apply(np.negative, aggregate.series))))


def _distinct(aggregate: Aggregate) -> Value:
    """How many different keys or categories: the rows whose value was last seen before the window began."""
    if aggregate.filtered == Input(Col.CARD) and not aggregate.last.cuts_old_days:
        # Found among each card's rows, so that the card need not be sent.
        previous: Value = Input(PREVIOUS, made_from=_last_seen(Input(Col.CARD), Input(aggregate.by)))
    else:
        previous = _last_seen(Input(aggregate.by), aggregate.filtered)
    since = (aggregate.unseen_in or aggregate.last).since
    return apply(kernels.newcomers, previous, WEIGHT, *aggregate.edges, since)


def _last_seen(keys: Value, values: Value) -> Value:
    return apply(kernels.previous_of_same, keys, TIME, values, *_kinds(values))


def _last(aggregate: Aggregate) -> Value:
    """The value of the `nth` newest row."""
    if aggregate.where:
        return apply(_value_at, aggregate.series, *_newest(aggregate, aggregate.series))
    return apply(_value_at, aggregate.series, aggregate.edges[1] - aggregate.nth, _has_rows(aggregate, aggregate.nth))


def _seconds_since(aggregate: Aggregate) -> Value:
    """The seconds since the `nth` newest row."""
    if aggregate.where:
        return seconds_from(*_newest(aggregate, TIME))
    return seconds_from(aggregate.edges[1] - aggregate.nth, _has_rows(aggregate, aggregate.nth))


def _newest(aggregate: Aggregate, ranks: Value) -> tuple[Value, Value]:
    """The position of the newest row that passes the filter, and whether there is one. `ranks` settles a tie."""
    positions = apply(kernels.newest, TIME, ranks, aggregate.where, *aggregate.edges)
    return positions, apply(np.greater_equal, positions, 0)


def _seconds_since_first(aggregate: Aggregate) -> Value:
    return seconds_from(aggregate.edges[0], _has_rows(aggregate, 1))


def _seconds_to_next(aggregate: Aggregate) -> Value:
    """For a window ahead, whose first row is at the row's own instant."""
    return seconds_from(aggregate.edges[0] + 1, _has_rows(aggregate, 2))


def _has_rows(aggregate: Aggregate, fewest: int) -> Value:
    start, stop = aggregate.edges
    return apply(np.greater_equal, stop - start, fewest)


def _value_at(series: np.ndarray, positions: np.ndarray, exists: np.ndarray) -> np.ndarray:
    return _only(series.take(positions, mode="clip"), exists)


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
    "std": _std,
    "min": _min,
    "max": _max,
    "distinct": _distinct,
    "last": _last,
    "seconds_since": _seconds_since,
    "seconds_since_first": _seconds_since_first,
    "seconds_to_next": _seconds_to_next,
}
