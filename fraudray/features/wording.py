"""Each feature's value in plain words."""

import math
import re
from collections.abc import Callable
from functools import cache, cached_property
from importlib.resources import files

import numpy as np
import pyarrow as pa
import yaml

from fraudray import clock
from fraudray.data.reading.values.card_numbers import mask_long_numbers
from fraudray.features.facts import AMOUNT, MISSING, NO_PAST, Fact, Facts
from fraudray.features.feature_set import FeatureSet

_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_UNITS = {"s": "second", "m": "minute", "h": "hour", "d": "day", "w": "week"}
_AHEAD = {"next_hour": "in the next hour", "later": "in the rest of the day"}
_AGAINST_MEAN = "card.amount_to_mean"
_PLACES = {"1": "previous transaction", "2": "second-last transaction", "3": "third-last transaction"}


@cache
def _sentences() -> dict[str, dict[str, str]]:
    return dict(yaml.safe_load((files(__package__) / "wording.yaml").read_text()))


def _spelt(duration: str, joiner: str = " ") -> str:
    count, unit = int(duration[:-1]), _UNITS[duration.strip()[-1].lower()]
    return f"{count}-{unit}" if joiner == "-" else f"{count} {unit}s" if count != 1 else unit


def _wait(seconds: float) -> str:
    unit = next((unit for unit in "dhm" if seconds >= 2 * clock.MICROSECONDS_IN[unit] / clock.SECOND), "s")
    return f"{seconds * clock.SECOND / clock.MICROSECONDS_IN[unit]:.0f} {_UNITS[unit]}s"


class _Words(dict[str, object]):
    """Works out only what a sentence asks for."""

    def __init__(self, forms: dict[str, Callable[[float], str]], number: float, /, **known: object) -> None:
        super().__init__(v=number, **known)
        self.forms, self.number = forms, number

    def __missing__(self, key: str) -> str:
        return self.forms[key](self.number)


class Wording:
    """The sentences for one model's features."""

    def __init__(self, features: FeatureSet) -> None:
        self.features, delay = features, features.spec.label_delay_span // clock.DAY
        currency = features.spec.reporting_currency
        self.forms: dict[str, Callable[[float], str]] = {
            "money": lambda v: f"{v:,.2f} {currency}" if currency else f"{v:,.2f}",
            "times": lambda v: f"{v:,.0f}x" if abs(v) >= 10 else f"{v:.2g}x",
            "deviations": lambda v: f"{abs(v):.1f} deviations {'above' if v >= 0 else 'below'}",
            "wait": _wait,
            "weekday": lambda v: _WEEKDAYS[int(v)],
            "ago": lambda v: f"{max(v + delay + 1, 1):.0f} day(s) ago",
        }
        self._patterns: dict[int, tuple[str, str, dict[str, str]]] = {}

    @cached_property
    def facts(self) -> Facts:
        return Facts(self.features)

    @cached_property
    def _vocabularies(self) -> dict[int, list[str]]:
        """Each categorical column's values. An `unmasked` column's long numbers are masked here, in case."""
        shown = {
            role: mask_long_numbers(pa.array(values, pa.string())).to_pylist()
            for role, values in self.features.vocabularies.items()
        }
        return {column: shown[self.features.names[own]] for column, own in self.features.coded_like.items()}

    def value(self, column: int, value: float) -> str | None:
        if math.isnan(value):
            return None
        if (vocabulary := self._vocabularies.get(column)) is None:
            return f"{value:.7g}"
        return vocabulary[int(value)] if value < len(vocabulary) else "a rare or unseen one"

    def sentence(self, column: int, value: float) -> str:
        if column not in self._patterns:
            self._patterns[column] = self._pattern(self.features.names[column])
        subject, sentence, parts = self._patterns[column]
        if math.isnan(value):
            return (f"{subject} is not known" if subject else "this {who} has no past in the last {w}").format_map(
                parts
            )
        return sentence.format_map(_Words(self.forms, value, value=self.value(column, value), **parts))

    def in_row(self, column: int, row: np.ndarray) -> str:
        """The sentence for one feature of a row, whose other features tell a missing key from a new one."""
        fact = self.facts.all[self.facts.of(row[None])[0, column]]
        return self.of_fact(fact, column, row) if fact.subject == MISSING else self.sentence(column, float(row[column]))

    def of_fact(self, fact: Fact, column: int, row: np.ndarray) -> str:
        """The sentence for one of a row's facts, given the strongest of the features that state it."""
        names, who = self.features.names, str(fact.key).replace("_", " ")
        if fact.subject == MISSING:
            return f"the transaction names no {who}"
        if fact.subject == NO_PAST:
            return f"this {who} has no past in the last {_spelt(self.features.spec.lookback.strip())}"
        if fact != Fact(None, AMOUNT) or AMOUNT not in names:
            return self.sentence(column, float(row[column]))
        amount = names.index(AMOUNT)
        text = self.sentence(amount, float(row[amount]))
        against = names.index(_AGAINST_MEAN) if column == amount and _AGAINST_MEAN in names else column
        if against == amount or math.isnan(row[against]):
            return text
        return text + self.sentence(against, float(row[against])).replace("amount is", ",", 1)

    def _pattern(self, name: str) -> tuple[str, str, dict[str, str]]:
        lookback = self.features.spec.lookback.strip()
        for pattern, words in _sentences().items():
            if match := re.fullmatch(pattern, name, re.DOTALL):
                parts = {key: text for key, text in match.groupdict().items() if text}
                window, lag = parts.get("w", "all"), parts.get("n") or parts.get("m", "")
                parts |= {"w": _spelt(lookback if window == "all" else window), "all": _spelt(lookback)}
                parts |= {
                    "who": parts.get("who", "card").replace("_", " "),
                    "ahead": _AHEAD.get(parts.get("ahead", ""), ""),
                }
                parts |= {"long": _spelt(lookback, "-"), "nth": _PLACES.get(lag, f"transaction {lag} back")}
                return words.get("missing", ""), words["says"], parts
        raise AssertionError(f"no wording for {name}")
