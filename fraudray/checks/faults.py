"""Faults in files and days, and their messages."""

import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from fraudray import clock
from fraudray.checks.layout import File, RunLayout
from fraudray.errors import FraudrayError

_NAMED = 3


class BrokenInputError(FraudrayError):
    """A file or a day is broken or missing. The work that does not depend on it may have been done."""


@dataclass(frozen=True)
class Fault:
    """A column that looks broken in one file, or on some days."""

    column: str
    problem: str  # reads on with the place: "'amt' is zero in every row of"
    days: frozenset[int]  # that have such rows
    file: str | None = None
    # Where neither side is wrong by itself, the days that these do not fit. Scores that need only one side are right.
    conflicts_with: frozenset[int] | None = None

    @classmethod
    def in_file(cls, column: str, problem: str, file: File) -> "Fault":
        return cls(column, problem, frozenset(file.days), file.name)

    def spoils(self, days: range) -> bool:
        """Whether the fault affects scores that depend on these days."""
        sides = [self.days] if self.conflicts_with is None else [self.days, self.conflicts_with]
        return all(any(day in days for day in side) for side in sides)


def describe(faults: Iterable[Fault], layout: RunLayout, has_times: bool = True) -> dict[str, str]:
    """For each column, sentences that say what is wrong and name the files and days."""
    alike = defaultdict(list)
    for fault in faults:
        alike[fault.column, fault.problem].append(fault)
    sentences = defaultdict(list)
    for (column, problem), same in alike.items():
        files = {fault.file for fault in same if fault.file}
        days = {day for fault in same if not fault.file for day in fault.days}
        places = [show_files(files)] if files else []
        if days:
            holders = layout.holders(days)
            named = show_days(days) if has_times else "the input"
            places.append(f"{named} ({show_files(holders)})" if holders else named)
        sentences[column].append(f"'{column}' {problem} {' and '.join(places)}.")
    return {column: " ".join(texts) for column, texts in sentences.items()}


def accepting_options(columns: Iterable[str]) -> str:
    """The options that accept the faults of these columns, as a shell takes them."""
    return " ".join(f"--accept-drift {shlex.quote(column)}" for column in columns)


def show_files(names: Iterable[str]) -> str:
    """The first few of some files, as text."""
    return _listed(sorted(names), "file")


def show_days(days: Collection[int]) -> str:
    """Days as text, with consecutive ones as a range."""
    firsts, lasts = (sorted(day for day in days if day + step not in days) for step in (-1, 1))
    ranges = [
        f"{clock.day_of(first)} to {clock.day_of(last)}" if first < last else str(clock.day_of(first))
        for first, last in zip(firsts, lasts, strict=True)
    ]
    return _listed(ranges, "period")


def _listed(names: Sequence[str], noun: str) -> str:
    more = len(names) - _NAMED
    return ", ".join(names[:_NAMED]) + (f" and {more:,} more {noun}(s)" if more > 0 else "")
