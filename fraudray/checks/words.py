"""A new spelling in a column that `derive`, `label_applies` or a policy compares, such as APPROVED for approved.

The model records nothing about such a column, so the spec's words and the run's other days are the reference.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fraudray.checks.chance import ENOUGH_EVIDENCE
from fraudray.checks.faults import Fault
from fraudray.checks.layout import FEWEST_DAYS, Group, RunLayout
from fraudray.checks.summary import Summary
from fraudray.data.keys import NO_KEY, keys_of
from fraudray.data.reading.values.compared import ComparedColumn

_FEWEST_REPLACED = ENOUGH_EVIDENCE / 2  # rows; a new value that appears just as a word vanishes is evidence too
_EMPTY = int(NO_KEY)
# The rows that a word must lose for each that it keeps. A policy also names values that come and go, such as a country.
_LOSS_IN_A_SPEC, _LOSS_IN_A_POLICY = 0.5, 9


def _hashes(words: Collection[str]) -> frozenset[int]:
    return frozenset(keys_of(list(words)).tolist())


@dataclass(frozen=True)
class _Word:
    """A word of the spec, and how the days that have it look."""

    problem: str
    hashes: frozenset[int]
    other_cases: frozenset[int]  # the word in another letter case, which the spec does not compare with
    usual_share: float
    usual_values: frozenset[int]
    fewest_new_values: int
    least_loss: float

    def is_replaced(self, rows_by_value: Counter[int]) -> bool:
        """Whether most of its rows have gone, and values that those days do not have took their place."""
        rows = sum(rows_by_value[value] for value in self.hashes)
        new = {value: count for value, count in rows_by_value.items() if value not in self.usual_values | self.hashes}
        in_other_case = sum(new.get(value, 0) for value in self.other_cases)
        if in_other_case >= _FEWEST_REPLACED or in_other_case > max(rows, 1):
            return True
        lost = self.usual_share * rows_by_value.total() - rows
        is_gone = lost >= max(_FEWEST_REPLACED, rows * self.least_loss)
        return is_gone and len(new) >= self.fewest_new_values and sum(new.values()) >= lost / 2


@dataclass(frozen=True)
class WordCheck:
    """The search for words of one compared column that other values have replaced."""

    compared: ComparedColumn
    layout: RunLayout

    def _rows_by_value(self, summary: Summary) -> Counter[int]:
        """Nothing if the column was not read there, or has too many values to count them all."""
        sample = summary.samples.get(self.compared.role)
        if not (sample and sample.is_complete):
            return Counter()
        counts = Counter(dict(zip(sample.hashes.tolist(), sample.rows.tolist(), strict=True)))
        return counts + Counter({_EMPTY: summary.rows - counts.total()})

    @cached_property
    def _days(self) -> list[Counter[int]]:
        return [counts for day in self.layout.days.values() if (counts := self._rows_by_value(day))]

    @cached_property
    def _words(self) -> list[_Word]:
        if not (words := self.compared.words):
            # Compared with another column, each usual value counts. A lone new one may be just a new month.
            usual = usual_values(self._days) - {_EMPTY}
            return [self._word("has other values than on most days in", usual, frozenset(), fewest_new_values=2)]
        return [
            self._word(
                f"has another value in place of {self._shown(word)} compares it with, in",
                _hashes([word]),
                _hashes({word.lower(), word.upper(), word.title(), word.capitalize()} - words),
            )
            for word in sorted(words)
        ]

    def _shown(self, word: str) -> str:
        """A rule's word is never quoted, since it may be a key."""
        return "a word that the policy" if self.compared.is_for_rules else f"'{word}', which the spec"

    def _word(
        self, problem: str, hashes: frozenset[int], other_cases: frozenset[int], fewest_new_values: int = 1
    ) -> _Word:
        shares = np.array([sum(day[value] for value in hashes) / day.total() for day in self._days])
        # A day with the new spelling may keep a few late rows with the word.
        is_usual = shares > np.quantile(shares, 0.9, method="lower") / 10 if len(shares) else shares
        days = [day for day, has_word in zip(self._days, is_usual, strict=True) if has_word]
        share = float(np.median(shares[is_usual])) if len(days) >= FEWEST_DAYS else 0
        # One day is no reference for itself.
        usual = usual_values(days) if len(days) > 1 else frozenset()
        loss = _LOSS_IN_A_POLICY if self.compared.is_for_rules else _LOSS_IN_A_SPEC
        return _Word(problem, hashes, other_cases, share, usual | _hashes(self.compared.words), fewest_new_values, loss)

    def in_whole(self, summary: Summary, days: Collection[int]) -> str | None:
        """The problem of rows that stand for everything that happened on some days, if they have it."""
        rows_by_value = self._rows_by_value(summary)
        usual_rows = len(days) * self.layout.usual_day
        for word in self._words:
            is_added = sum(rows_by_value[value] for value in word.hashes) > word.usual_share * usual_rows * 0.8 > 0
            if word.is_replaced(rows_by_value) and not is_added:
                return word.problem
        return None

    def in_files(self, group: Group) -> Iterator[Fault]:
        """The files of a group in which a word was replaced, unless they bring a new kind of row."""
        problems = {}
        for file in group.files:
            rows_by_value = self._rows_by_value(file.summary)
            for word in self._words:
                if word.is_replaced(rows_by_value):
                    problems[file] = word.problem, any(rows_by_value[value] for value in word.other_cases)
        is_own_kind = group.is_habit(problems) or self.layout.are_extra(problems)
        is_own_kind |= group.is_slice and len(problems) > len(group.files) / 2
        for file, (problem, has_other_case) in problems.items():
            if has_other_case or not is_own_kind:
                yield Fault.in_file(self.compared.column, problem, file)


def usual_values(days: Collection[Collection[int]]) -> frozenset[int]:
    """The values that most of the days have."""
    days_by_value = Counter(value for day in days for value in day)
    return frozenset(value for value, count in days_by_value.items() if count > len(days) / 2)
