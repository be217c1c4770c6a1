"""Cards, merchants or entities in a new format, so that none has a past. Only the run's other days can tell."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fraudray.checks.chance import ENOUGH_EVIDENCE, evidence
from fraudray.checks.faults import Fault
from fraudray.checks.layout import FEWEST_DAYS, WEEK, File, Group, RunLayout
from fraudray.checks.summary import Sample

_MOST_OF_A_WEEK, _DAYS_FOR_A_RATE = 5, 16
# Of the keys that usually recur. A reformatted file's late rows put a few of its keys on other days.
_HARDLY_ANY = 0.15
_SUREST_RATE = 0.75  # keys come and go together, so even one that always recurred may not
_FEWEST_KEYS, _LOWEST_RATE_FOR_LENGTHS = 15, 0.2
_PROBLEM = "has a new format: hardly any of its values on other days is found in"


@dataclass(frozen=True)
class _Overlap:
    """How far a sample's keys recur on some other days."""

    recurring: int
    tried: int
    has_new_lengths: bool  # only; this needs no sample, so it works for a small file in a very large day

    @classmethod
    def of(cls, sample: Sample, others: list[Sample]) -> "_Overlap":
        is_new = len(sample.hashes) >= _FEWEST_KEYS and not any(sample.lengths & other.lengths for other in others)
        return cls(*sample.found_in(others), is_new)

    def is_missing(self, rate: float) -> bool:
        """Whether hardly any key recurs, where `rate` of them should."""
        if self.has_new_lengths and rate >= _LOWEST_RATE_FOR_LENGTHS:
            return True
        if not (self.tried and rate) or self.recurring > _HARDLY_ANY * rate * self.tried:
            return False
        return evidence(self.recurring / self.tried, min(rate, _SUREST_RATE), self.tried) >= ENOUGH_EVIDENCE


def _usual_rate(overlaps: Sequence[_Overlap]) -> float:
    rates = [overlap.recurring / overlap.tried for overlap in overlaps if overlap.tried]
    return float(np.median(rates)) if len(rates) >= FEWEST_DAYS else 0


@dataclass(frozen=True)
class KeyCheck:
    """The check for a key column in a new format."""

    role: str
    column: str
    layout: RunLayout

    @cached_property
    def _days(self) -> dict[int, Sample]:
        samples = {number: day.samples[self.role] for number, day in self.layout.days.items()}
        # A day whose column is all but empty has too few keys to stand for a format.
        fewest = np.median([len(sample.hashes) for sample in samples.values()]) * _HARDLY_ANY
        return {number: sample for number, sample in samples.items() if len(sample.hashes) > fewest}

    @cached_property
    def _day_rates(self) -> tuple[float, float]:
        """The share of a day's keys that usually recur from the day before, and from the week before."""
        samples = list(self._days.values())
        some = range(1, len(samples), -(-len(samples) // _DAYS_FOR_A_RATE) or 1)
        day, week = (
            _usual_rate([_Overlap.of(samples[n], samples[max(n - back, 0) : n]) for n in some]) for back in (1, WEEK)
        )
        return day, week

    def _rate(self, days: int) -> float:
        return self._day_rates[days >= _MOST_OF_A_WEEK]

    @cached_property
    def _spellings(self) -> list[list[int]]:
        """The days, gathered into those that share keys."""
        spellings: list[list[int]] = []
        for number, sample in self._days.items():
            if len(spellings) == 1 and self._continues(sample, spellings[0][-1]):
                spellings[0].append(number)
                continue
            # A wave of new cards thins the old ones out, but does not remove them.
            dilution = min(self.layout.usual_day / self.layout.days[number].rows, 1)
            overlaps = [_Overlap.of(sample, [self._days[day] for day in days[-WEEK:]]) for days in spellings]
            fitting = [
                (overlap.recurring, days)
                for overlap, days in zip(overlaps, spellings, strict=True)
                if not overlap.is_missing(self._rate(len(days)) * dilution)
            ]
            if fitting:
                max(fitting)[1].append(number)
            else:
                spellings.append([number])
        return spellings

    def _continues(self, sample: Sample, day_before: int) -> bool:
        """A short cut for ordinary days: whether one earlier day already has enough of the keys."""
        recurring, tried = sample.found_in([self._days[day_before]])
        return recurring > _HARDLY_ANY * self._rate(WEEK) * tried

    def in_days(self) -> Iterator[Fault]:
        """The days without the main key format, which is the newest day's if a third of the days have it."""
        if len(self._spellings) < 2:
            return
        newest = max(self._spellings, key=max)
        main = newest if len(newest) >= len(self._days) / 3 else max(self._spellings, key=len)
        for days in self._spellings:
            if days is not main:
                others = frozenset(self._days).difference(days)
                yield Fault(self.column, _PROBLEM, frozenset(days), conflicts_with=others)

    def in_files(self, group: Group) -> Iterator[Fault]:
        """The files of a group whose keys do not recur, although those of the others do."""
        witnesses = {file: days for file in group.files if (days := self._witnesses(file))}
        overlaps = {
            file: _Overlap.of(file.summary.samples[self.role], [self._days[day] for day in days])
            for file, days in witnesses.items()
        }
        if not overlaps:
            return
        rate, usual_rows = _usual_rate(list(overlaps.values())), np.median([file.rows_a_day for file in overlaps])
        # A slice without files like it may be new, and so may all its keys.
        rate = rate if group.is_slice else max(rate, self._rate(WEEK))
        odd = [
            file
            for file, overlap in overlaps.items()
            if overlap.is_missing(rate * min(usual_rows / file.rows_a_day, 1))
        ]
        # A new portfolio's cards have no past either, but its files take no other file's place.
        by_day = {file: [other for other in odd if other.main_days == file.main_days] for file in odd}
        odd = [file for file in odd if not (group.holds_wave(file) or self.layout.are_extra(by_day[file]))]
        if not group.is_habit(odd):
            yield from (Fault.in_file(self.column, _PROBLEM, file) for file in odd)

    def _witnesses(self, file: File) -> list[int]:
        """The week before a file, or else the week after it, among the days whose keys have its format."""
        first, last = min(file.main_days), max(file.main_days)
        days = next((days for days in self._spellings if first in days), [])
        before, after = [day for day in days if day < first][-WEEK:], [day for day in days if day > last][:WEEK]
        return next((week for week in (before, after) if len(week) >= _MOST_OF_A_WEEK), [])
