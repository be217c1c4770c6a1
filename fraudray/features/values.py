"""Values: descriptions of arrays, and the engine that computes a list of them.

A value is either a series, with an entry for every row of the columns, or has one for each row that gets features.
`Input` is a series, `Own` and `Aggregate` are not, and a `Formula` is whichever its arguments are. Equal values are
computed once, and freed after their last use.
"""

import operator
from abc import ABCMeta, abstractmethod
from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from fraudray.features.inputs import Columns, taken

_VALUES: dict[tuple[Any, ...], "Value"] = {}


@dataclass(frozen=True)
class KeyedRows:
    """Rows in the order of one key and then time, and which of them get features."""

    columns: Columns
    positions: np.ndarray  # rising
    own: Columns  # the columns at those positions
    vocabularies: Mapping[str, pa.Array] = field(default_factory=dict)  # the hashed values, by role

    @classmethod
    def at(cls, columns: Columns, positions: np.ndarray) -> "KeyedRows":
        return cls(columns, positions, taken(columns, positions))


class _Interned(ABCMeta):
    """Makes equal values one object. Comparing deep formulas part by part would take longer than computing them."""

    def __call__(cls, *arguments: Any, **named: Any) -> Any:
        parts = _parts(value := super().__call__(*arguments, **named))
        constants = tuple(type(own) for part in parts if type(part) is tuple for own in part)  # 1 equals 1.0
        return _VALUES.setdefault((type(value), parts, constants), value)


def _parts(value: "Value") -> tuple[Any, ...]:
    return tuple(getattr(value, own.name) for own in fields(value))


@dataclass(frozen=True, eq=False)
class Value(metaclass=_Interned):
    """How to compute an array. Subclasses are frozen dataclasses with `eq=False`."""

    @cached_property
    def operands(self) -> Sequence["Value"]:
        """The values whose arrays `compute` takes."""
        return ()

    @property
    def columns_read(self) -> Iterable[str]:
        """The columns that `compute` reads itself, and not through its operands."""
        return ()

    @abstractmethod
    def compute(self, rows: KeyedRows, *operands: Any) -> Any: ...

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return type(self), _parts(self)

    def __add__(self, other: "Value | float") -> "Value":
        return apply(operator.add, self, other)

    def __sub__(self, other: "Value | float") -> "Value":
        return apply(operator.sub, self, other)

    def __mul__(self, other: "Value | float") -> "Value":
        return apply(operator.mul, self, other)

    def __truediv__(self, other: "Value | float") -> "Value":
        """For a divisor that is never 0. Otherwise use `ratio`."""
        return apply(operator.truediv, self, other)

    def part(self, number: int) -> "Value":
        """One array of a value that gives several."""
        return apply(operator.getitem, self, number)


@dataclass(frozen=True, eq=False)
class Input(Value):
    """A column. If it is `made_from` a series, that is computed in the card's order and sent with an entity's rows."""

    name: str
    made_from: Value | None = None

    @property
    def columns_read(self) -> Iterable[str]:
        return inputs_of([self.made_from]) if self.made_from else [self.name]

    def compute(self, rows: KeyedRows, *_: Any) -> np.ndarray:
        return rows.columns[self.name]


@dataclass(frozen=True, eq=False)
class Own(Value):
    """A series at the rows that get features."""

    series: Value

    @cached_property
    def operands(self) -> Sequence[Value]:
        return () if isinstance(self.series, Input) else (self.series,)  # which spares reading that column's history

    @property
    def columns_read(self) -> Iterable[str]:
        return self.series.columns_read

    def compute(self, rows: KeyedRows, *series: Any) -> Any:
        return rows.own[self.series.name] if isinstance(self.series, Input) else series[0].take(rows.positions)


@dataclass(frozen=True, eq=False)
class Positions(Value):
    """Where the rows that get features lie in a series."""

    def compute(self, rows: KeyedRows, *_: Any) -> np.ndarray:
        return rows.positions


@dataclass(frozen=True, eq=False)
class Formula(Value):
    """A function of values and constants. It must not change its arguments, which are shared."""

    function: Callable[..., Any]
    arguments: tuple[Hashable, ...]

    @cached_property
    def operands(self) -> Sequence[Value]:
        return [argument for argument in self.arguments if isinstance(argument, Value)]

    def compute(self, rows: KeyedRows, *operands: Any) -> Any:
        arrays = iter(operands)
        return self.function(*(next(arrays) if isinstance(given, Value) else given for given in self.arguments))


@dataclass(frozen=True, eq=False)
class KeySummary(Value):
    """A small table about each key. For an entity, every partition makes a part, and the parts meet in its bucket."""

    @abstractmethod
    def summarise(self, columns: Columns) -> pa.Table:
        """The part for some rows, with their keys in the column `key`."""

    @abstractmethod
    def merge(self, parts: Iterable[pa.RecordBatch]) -> pa.Table:
        """What `summarise` would give for the rows of all the parts, of which there may be none."""

    def compute(self, rows: KeyedRows, *_: Any) -> pa.Table:
        return self.summarise(rows.columns)


def apply(function: Callable[..., Any], *arguments: Hashable) -> Value:
    """The value of a function of arrays. Use a named function: two lambdas are never equal, so share no work."""
    return Formula(function, arguments)


def own(column: str) -> Value:
    """The row's own value in a column."""
    return Own(Input(column))


def ratio(above: Value, below: Value) -> Value:
    """A quotient, which is missing where `below` is 0."""
    return apply(_ratio, above, below)


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.full(len(above), np.nan), where=below != 0)


def walk(values: Iterable[Value], known: Container[Value] = ()) -> list[Value]:
    """The values and all that they are computed from, each once, leaving out what is `known`."""
    reached: dict[Value, None] = {}
    waiting = list(values)
    while waiting:
        if (value := waiting.pop()) not in reached and value not in known:
            reached[value] = None
            waiting += value.operands
    return list(reached)


def inputs_of(values: Iterable[Value]) -> frozenset[str]:
    """The columns that the values are computed from."""
    return frozenset(name for value in walk(values) for name in value.columns_read)


def evaluate(values: Sequence[Value], rows: KeyedRows, known: Mapping[Value, Any] | None = None) -> Iterator[Any]:
    """Compute each of the values in turn. The results in `known` are taken as given."""
    results = dict(known or {})
    uses = Counter([*values, *(operand for value in walk(values, results) for operand in value.operands)])
    return (_result(value, rows, results, uses) for value in values)


def series_of(values: Sequence[Value], columns: Columns) -> Iterator[Any]:
    """Compute values that are series, and so need no rows that get features."""
    return evaluate(values, KeyedRows.at(columns, np.zeros(0, np.int64)))


def _result(value: Value, rows: KeyedRows, results: dict[Value, Any], uses: Counter[Value]) -> Any:
    if value not in results:
        results[value] = value.compute(rows, *(_result(operand, rows, results, uses) for operand in value.operands))
    uses[value] -= 1
    return results[value] if uses[value] else results.pop(value)
