"""Each feature's value in plain words, and a reason's sentence, which also says what is usual."""

import math
import re
from collections.abc import Callable
from functools import cache, cached_property
from string import Formatter

import numpy as np
import pyarrow as pa

from fraudray import clock
from fraudray.columns import Col
from fraudray.data.reading.values.card_numbers import mask_long_numbers
from fraudray.features.facts import Facts
from fraudray.features.feature import TIME_UNITS, Fact, Habit, Subject, in_words, spelt
from fraudray.features.feature_set import FeatureSet
from fraudray.features.profile import Profile
from fraudray.features.typical import Typical

_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_NO_PAST = "this {who} has no past in the last {w}"
_AGAINST_MEAN, _CARD_COUNT = "card.amount_to_mean", "card.count_all"
_QUANTITIES = ("v", "value", "money", "times", "wait", "ago")  # the blanks that a typical value can fill
_COUNTED = re.compile(r"(?<![\d.,])(\d[\d,]*) ([^\d(),]*\w)\(s\)")
_FEW = 0.1  # of a card's transactions


def _wait(seconds: float) -> str:
    unit = next((unit for unit in "dhm" if seconds >= 2 * clock.MICROSECONDS_IN[unit] / clock.SECOND), "s")
    return f"{seconds * clock.SECOND / clock.MICROSECONDS_IN[unit]:.0f} {TIME_UNITS[unit]}(s)"


def _times(ratio: float) -> str:
    return f"{ratio:.0%} of" if 0.01 <= ratio < 0.95 else f"{ratio:,.0f}x" if abs(ratio) >= 10 else f"{ratio:.2g}x"


def _with_plurals(text: str) -> str:
    """Turn "1 card(s)" into "1 card", and "0 card(s)" into "no cards"."""

    def agreed(counted: re.Match[str]) -> str:
        count, noun = counted.groups()
        ending = "" if count == "1" else "es" if noun.endswith("s") else "s"
        return f"{'no' if count == '0' and not noun.endswith('second') else count} {noun}{ending}"

    text = text.replace(" 0 day(s) ago", " less than a day ago")
    return _COUNTED.sub(agreed, text) if "(s)" in text else text


@cache
def _quantity_of(says: str) -> str | None:
    """The template of a sentence's number, if it has just one."""
    blanks = [f"{{{name}:{form}}}" for _, name, form, _ in Formatter().parse(says) if name in _QUANTITIES]
    return blanks[0] if len(blanks) == 1 else None


def wait_in_words(seconds: float) -> str:
    return _with_plurals(_wait(seconds))


def _how_many_had(thing: str, count: int, total: int) -> str:
    if total == 1:
        return f"this card's only earlier transaction {'had' if count else 'did not have'} {thing}"
    some = "none" if not count else "all" if count >= total else f"{'only ' * (count <= _FEW * total)}{count:,}"
    return f"{some} of this card's {total:,} earlier transactions had {thing}"


class _Blanks(dict[str, object]):
    """The blanks of a sentence. Each form of the number is worked out only if the sentence asks for it."""

    def __init__(self, forms: dict[str, Callable[[float], str]], number: float, /, **known: object) -> None:
        super().__init__(v=number, **known)
        self.forms, self.number = forms, number

    def __missing__(self, key: str) -> str:
        return self.forms[key](self.number)


class Wording:
    """The sentences for one model's features. With its `profile`, reasons also say what is typical."""

    def __init__(self, features: FeatureSet, profile: Profile | None = None) -> None:
        self.features, delay = features, features.spec.label_delay_span // clock.DAY
        currency = features.spec.reporting_currency
        self.typical = Typical(features, profile)
        self.forms: dict[str, Callable[[float], str]] = {
            "money": lambda v: f"{v:,.2f} {currency}" if currency else f"{v:,.2f}",
            "times": _times,
            "deviations": lambda v: f"{abs(v):.1f} deviations {'above' if v >= 0 else 'below'}",
            "wait": _wait,
            "weekday": lambda v: _WEEKDAYS[int(v)],
            "ago": lambda v: f"{max(v + delay + 1, 1):.0f} day(s) ago",
        }
        self._words = [feature.words for feature in features.definitions]
        self._columns = {name: column for column, name in enumerate(features.names)}
        self._sentences: dict[tuple[str, int, float], str] = {}  # most are said of many rows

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

    @cached_property
    def _code_columns(self) -> set[int]:
        """The columns of codes such as JP or EUR. Categories are stored in lower case."""
        lengths = {column: {len(word) for word in words} for column, words in self._vocabularies.items()}
        return {column for column, sizes in lengths.items() if len(sizes) == 1 and max(sizes) <= 3}

    def value(self, column: int, value: float) -> str | None:
        """A feature's value as text: a number, or the category that a code stands for."""
        if math.isnan(value):
            return None
        if (vocabulary := self._vocabularies.get(column)) is None:
            return f"{value:.7g}"
        return vocabulary[int(value)] if value < len(vocabulary) else "a rare or unseen one"

    def shown(self, column: int, value: float) -> str:
        """The same, as people write it."""
        text = str(self.value(column, value))
        return text.upper() if column in self._code_columns and len(text) <= 3 else text

    def sentence(self, column: int, value: float) -> str:
        """The sentence for one value of one feature."""
        words = self._words[column]
        if math.isnan(value):
            template = f"{words.missing} is not known" if words.missing else _NO_PAST
            return template.format_map(words.blanks)
        if words.as_flag and value in (0, 1) and self.typical.is_flag(column):
            return words.as_flag[int(value)].format_map(words.blanks)
        return self._filled(next((says for limit, says in words.below if value < limit), words.says), column, value)

    def _filled(self, template: str, column: int, value: float) -> str:
        if (text := self._sentences.get(key := (template, column, value))) is None:
            shown = self.shown(column, value) if "{value" in template else ""
            blanks = _Blanks(self.forms, value, value=shown, **self._words[column].blanks)
            text = self._sentences[key] = _with_plurals(template.format_map(blanks))
        return text

    def in_row(self, column: int, row: np.ndarray) -> str:
        """The sentence for one feature of a row, whose other features tell a missing key from a new one."""
        fact = self.facts.all[self.facts.of(row[None])[0, column]]
        if fact.subject == Subject.MISSING:
            return self.of_fact(fact, column, row)
        return self.sentence(column, float(row[column]))

    def of_fact(self, fact: Fact, column: int, row: np.ndarray) -> str:
        """The sentence for one of a row's facts, given the strongest of the features that state it."""
        who = in_words(str(fact.key))
        if fact.subject == Subject.MISSING:
            return f"the transaction names no {who}"
        if fact.subject == Subject.NO_PAST:
            return _NO_PAST.format(who=who, w=spelt(self.features.spec.lookback))
        if not math.isnan(self._in(row, plainer := self._words[column].plainer)):
            column = self._columns[plainer]
        words, value = self._words[column], float(row[column])
        others = {blank: self._in(row, name) for blank, name in words.others.items()}
        if others and not np.isnan(list(others.values())).any():
            shown = {f"{blank}_shown": self.shown(self._columns[words.others[blank]], v) for blank, v in others.items()}
            says = self.sentence(column, value)
            template = next((own for blank, own in words.fact_if_zero.items() if not others[blank]), words.fact)
            return _with_plurals(template.format(**words.blanks, **others, **shown, says=says))
        if fact == Fact(None, Subject.AMOUNT) and Col.AMOUNT in self._columns:
            return self._of_amount(column, row)
        if words.habit and (text := self._of_habit(words.habit, row)):
            return text
        return self.sentence(column, value) + self._usual(column, row)

    def _in(self, row: np.ndarray, name: str) -> float:
        """A feature's value, which is also missing if the model lacks that feature."""
        return float(row[self._columns[name]]) if name in self._columns else math.nan

    def _of_amount(self, column: int, row: np.ndarray) -> str:
        """The amount against a mean: the one that this feature uses, or else the card's."""
        amount, name = self._in(row, Col.AMOUNT), self.features.names[column]
        text = self.sentence(self._columns[Col.AMOUNT], amount)
        against = _AGAINST_MEAN if name == Col.AMOUNT or math.isnan(row[column]) else name
        if math.isnan(ratio := self._in(row, against)):
            return text + self._usual(self._columns[Col.AMOUNT], row)
        text += self.sentence(self._columns[against], ratio).replace("amount is", ",", 1)
        is_ratio = ratio and "{times}" in self._words[self._columns[against]].says
        return f"{text} ({self.forms['money'](amount / ratio)})" if is_ratio else text

    def _of_habit(self, habit: Habit, row: np.ndarray) -> str | None:
        """The row's value, and how many of the card's earlier transactions had it."""
        total, share, own = (self._in(row, name) for name in (_CARD_COUNT, habit.share, habit.own))
        text = None if habit.own not in self._columns else self.sentence(self._columns[habit.own], own)
        if math.isnan(share) or not total > 0:
            return text
        count = round(share if habit.is_count else share * total)
        clause = _how_many_had(habit.thing, count, int(total))
        return f"{text}, {'but' if count <= _FEW * total else 'and'} {clause}" if text else clause

    def _usual(self, column: int, row: np.ndarray) -> str:
        """What to compare a number with: the rest of its key's look-back, or else the typical transaction."""
        words, value = self._words[column], float(row[column])
        if not (template := _quantity_of(words.says)) or math.isnan(value) or column in self._vocabularies:
            return ""
        if not math.isnan(whole := self._in(row, words.whole)):
            rest = self._filled(template, column, max(whole - value, 0)) if whole > value else "none"
            return f", and {rest} in the rest of the last {words.blanks['all']}"
        low, high = self.typical.range(column) or (-math.inf, math.inf)
        if low <= value <= high or any(value < limit for limit, _ in words.below) or words.telling == "never":
            return ""
        if words.as_flag and value in (0, 1) and self.typical.is_flag(column):
            return ", which is rare"
        bound = "" if low == high else "at least " if value < low else "at most "
        return f" (typically {bound}{self._filled(template, column, low if value < low else high).removesuffix(' of')})"
