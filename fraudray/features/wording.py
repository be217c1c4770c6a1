"""Each feature's value in plain words."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
import pyarrow as pa

from fraudray import clock
from fraudray.columns import Col
from fraudray.data.reading.values.card_numbers import mask_long_numbers
from fraudray.features.facts import Facts
from fraudray.features.feature import TIME_UNITS, Fact, Subject, in_words, spelt
from fraudray.features.feature_set import FeatureSet

_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_NO_PAST = "this {who} has no past in the last {w}"
_AGAINST_MEAN = "card.amount_to_mean"


def _wait(seconds: float) -> str:
    unit = next((unit for unit in "dhm" if seconds >= 2 * clock.MICROSECONDS_IN[unit] / clock.SECOND), "s")
    return f"{seconds * clock.SECOND / clock.MICROSECONDS_IN[unit]:.0f} {TIME_UNITS[unit]}s"


class _Blanks(dict[str, object]):
    """The blanks of a sentence. Each form of the number is worked out only if the sentence asks for it."""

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
        self._words = [feature.words for feature in features.definitions]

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
        """A feature's value as text: a number, or the category that a code stands for."""
        if math.isnan(value):
            return None
        if (vocabulary := self._vocabularies.get(column)) is None:
            return f"{value:.7g}"
        return vocabulary[int(value)] if value < len(vocabulary) else "a rare or unseen one"

    def sentence(self, column: int, value: float) -> str:
        """The sentence for one value of one feature."""
        words = self._words[column]
        if math.isnan(value):
            template = f"{words.missing} is not known" if words.missing else _NO_PAST
            return template.format_map(words.blanks)
        return words.says.format_map(_Blanks(self.forms, value, value=self.value(column, value), **words.blanks))

    def in_row(self, column: int, row: np.ndarray) -> str:
        """The sentence for one feature of a row, whose other features tell a missing key from a new one."""
        fact = self.facts.all[self.facts.of(row[None])[0, column]]
        if fact.subject == Subject.MISSING:
            return self.of_fact(fact, column, row)
        return self.sentence(column, float(row[column]))

    def of_fact(self, fact: Fact, column: int, row: np.ndarray) -> str:
        """The sentence for one of a row's facts, given the strongest of the features that state it."""
        names, who = self.features.names, in_words(str(fact.key))
        if fact.subject == Subject.MISSING:
            return f"the transaction names no {who}"
        if fact.subject == Subject.NO_PAST:
            return _NO_PAST.format(who=who, w=spelt(self.features.spec.lookback))
        words = self._words[column]
        others = {blank: row[names.index(name)] if name in names else np.nan for blank, name in words.others.items()}
        if others and not np.isnan(list(others.values())).any():
            return words.fact.format(**words.blanks, **others)
        if fact != Fact(None, Subject.AMOUNT) or Col.AMOUNT not in names:
            return self.sentence(column, float(row[column]))
        amount = names.index(Col.AMOUNT)
        text = self.sentence(amount, float(row[amount]))
        against = names.index(_AGAINST_MEAN) if column == amount and _AGAINST_MEAN in names else column
        if against == amount or math.isnan(row[against]):
            return text
        return text + self.sentence(against, float(row[against])).replace("amount is", ",", 1)
