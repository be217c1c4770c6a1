"""Features of the transaction itself."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow.compute as pc

from fraudray import clock
from fraudray.columns import Col
from fraudray.compiling import compiled
from fraudray.config.specs import Spec
from fraudray.data.keys import NO_KEY
from fraudray.features.feature import Fact, Feature, Habit, Subject, Words, in_words
from fraudray.features.values import KeyedRows, Value, apply, own

_EARTH_DIAMETER_KM = 12_742.0
_COMPARISON = re.compile(r"\(c0 (=|!=|IS DISTINCT FROM) c1\)")
_THURSDAY = 3  # 1 January 1970


@dataclass(frozen=True, eq=False)
class Codes(Value):
    """Categories as their places in a role's vocabulary, with one more code for rare and unseen ones."""

    role: str
    of: Value

    @cached_property
    def operands(self) -> Sequence[Value]:
        return [self.of]

    def compute(self, rows: KeyedRows, *operands: Any) -> Any:
        [keys], vocabulary = operands, rows.vocabularies[self.role]
        codes = pc.index_in(keys, vocabulary).fill_null(len(vocabulary)).to_numpy().astype(np.float32)
        codes[keys == NO_KEY] = np.nan
        return codes


HOUR_HABIT = Habit("card.hour_share", "that time of day", "hour")


def row_features(spec: Spec) -> Iterator[Feature]:
    """The features that need no other row."""
    if spec.amount:
        yield _feature(Col.AMOUNT, own(Col.AMOUNT), "amount is {money}", "amount")
    if spec.time:
        wall_clock = apply(clock.wall_clock, own(Col.TIME), spec.timezone)
        if "hour" in spec.calendar:
            yield _feature(
                "hour", apply(hour_of, wall_clock), "made between {v:02.0f}:00 and {v:02.0f}:59", "the hour", HOUR_HABIT
            )
        if "weekday" in spec.calendar:
            yield _feature("weekday", apply(_weekday, wall_clock), "made on a {weekday}", "the weekday")
        if spec.birth_date:
            age = apply(_age, wall_clock, own(Col.BIRTH_DATE))
            yield _feature("age", age, "the holder is {v:.0f} years old", "the holder's age")
    if spec.home_location:
        distance = apply(kilometres, *map(own, ("home_lat", "home_lon", "merchant_lat", "merchant_lon")))
        words = Words("{v:,.0f} km from the holder's home", "the distance from home")
        yield Feature("km_from_home", distance, words, Fact(None, Subject.DISTANCE))
    for column in spec.numeric:
        yield _as_comparison(spec, column, _of_column(f"input.{column}", column, own(f"input.{column}")))
    if spec.category:
        # The card's features code every row's category anyway.
        codes = Codes(Col.CATEGORY, own(Col.CATEGORY))
        yield _of_column(Col.CATEGORY, "category", codes, is_coded=True)
    for column in spec.categorical:
        yield _of_column(role := f"input.{column}", column, Codes(role, own(role)), is_coded=True)


def _feature(name: str, value: Value, says: str, missing: str, habit: Habit | None = None) -> Feature:
    return Feature(name, value, Words(says, missing, habit=habit), Fact(None, name))


def _of_column(role: str, column: str, value: Value, is_coded: bool = False) -> Feature:
    words = Words("{column} is {value}", "{column}", {"column": in_words(column)})
    words = (
        replace(words, habit=habit_of(role)) if is_coded else replace(words, as_flag=("{column}: no", "{column}: yes"))
    )
    return Feature(role, value, words, Fact(None, role), vocabulary=role if is_coded else None)


def habit_of(role: str) -> Habit:
    """The card's habit in a categorical column."""
    share = "card.category_share" if role == Col.CATEGORY else f"card.share_of.{role.removeprefix('input.')}"
    return Habit(share, own=role)


def _as_comparison(spec: Spec, column: str, feature: Feature) -> Feature:
    """A column that is derived by comparing two others is worded by those, with their values."""
    derived = spec.lineage.derived(column)
    if not (derived and (operator := _COMPARISON.fullmatch((expression := spec.lineage.expression(derived)).sql))):
        return feature
    first, second = (reference.column for reference in expression.references)
    same, other = "{first} is the same as {second}", "{first} differs from {second}"
    false, true = (other, same) if operator[1] == "=" else (same, other)
    words = Words(true, "whether " + true, {"first": in_words(first), "second": in_words(second)}, below=((1, false),))
    others = {"left": f"input.{first}", "right": f"input.{second}"}
    return replace(feature, words=replace(words, fact="{says} ({left_shown} and {right_shown})", others=others))


def hour_of(wall_clock: np.ndarray) -> np.ndarray:
    return wall_clock // clock.HOUR - wall_clock // clock.DAY * 24  # NumPy's remainder is several times slower


def _weekday(wall_clock: np.ndarray) -> np.ndarray:
    return (wall_clock // clock.DAY + _THURSDAY) % 7


def _age(wall_clock: np.ndarray, born: np.ndarray) -> np.ndarray:
    years = np.floor((wall_clock // clock.DAY - born // clock.DAY) / 365.25)
    return np.where(born == clock.NO_TIME, np.nan, years)


@compiled
def kilometres(lat: np.ndarray, lon: np.ndarray, other_lat: np.ndarray, other_lon: np.ndarray) -> np.ndarray:
    distances = np.empty(len(lat), np.float32)
    for i in range(len(lat)):
        a, b = math.radians(np.float64(lat[i])), math.radians(np.float64(other_lat[i]))
        across = math.sin(math.radians(np.float64(lon[i]) - other_lon[i]) / 2)
        haversine = math.sin((a - b) / 2) ** 2 + math.cos(a) * math.cos(b) * across**2
        distances[i] = _EARTH_DIAMETER_KM * math.asin(math.sqrt(1.0 if haversine > 1 else haversine))
    return distances
