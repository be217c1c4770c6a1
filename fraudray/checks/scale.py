"""Amounts in another unit, such as cents or thousands."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fraudray.checks.chance import ENOUGH_EVIDENCE, FEWEST_ROWS
from fraudray.checks.faults import Fault
from fraudray.checks.layout import NEARLY_ALL, File, Group, RunLayout
from fraudray.checks.summary import Summary
from fraudray.features.profile import AMOUNT_BINS, BINS_A_DECADE

# Shifts, in decades. Units differ by ten at least.
_OTHER_UNIT, _SAME_UNIT = math.log10(7), math.log10(3)
# One kind of purchase is seldom thirty times larger than the rest, but tests of stolen cards are far smaller.
_BELOW_ANY_SLICE, _ABOVE_ANY_SLICE = -math.log10(300), math.log10(30)
_ENDS = (0.05, 0.95)
_SAME_SHAPE = 0.15  # the largest gap between two cumulative distributions, beside chance
_TIMES_USUAL, _TIMES_RARE = 2.5, 10
_FEWEST_TO_COMPARE_WITH = 100
_MINOR_UNITS, _SMALLEST_PART, _LEFT_UNEXPLAINED = (2, 3), 0.15, 0.2  # decades; of the rows; of the gap
_BINS = np.arange(AMOUNT_BINS)


def _level(amounts: np.ndarray) -> float:
    """The mean logarithm of the amounts, in decades."""
    return float(amounts @ _BINS / amounts.sum() / BINS_A_DECADE)


def _cumulative(amounts: np.ndarray) -> np.ndarray:
    return np.cumsum(amounts) / amounts.sum()


def _evidence_rows(summary: Summary) -> int:
    return min(summary.independent_rows, int(summary.amounts.sum()))


def _shift(summary: Summary, usual: np.ndarray, same_shape: bool = True) -> float:
    """By how many decades the amounts are in another unit than `usual`, or 0."""
    if (rows := _evidence_rows(summary)) < FEWEST_ROWS:
        return 0
    if abs(shift := _level(summary.amounts) - _level(usual)) < _OTHER_UNIT:
        return 0
    observed, expected, tries = _cumulative(summary.amounts), _cumulative(usual), 1 / (1 / rows + 1 / usual.sum())
    # Another unit moves small and large amounts alike, which no wave of fraud does.
    ends = (np.searchsorted(observed, _ENDS) - np.searchsorted(expected, _ENDS)) / BINS_A_DECADE
    if (ends * np.sign(shift)).min() < max(_SAME_UNIT, abs(shift) / 2) or 2 * tries * np.abs(
        observed - expected
    ).max() ** 2 < ENOUGH_EVIDENCE:
        return 0
    moved_back = np.interp(_BINS + shift * BINS_A_DECADE, _BINS, observed)
    return 0 if same_shape and np.abs(moved_back - expected).max() > _SAME_SHAPE + 1.5 / math.sqrt(tries) else shift


def _partial_shift(summary: Summary, usual: np.ndarray) -> int:
    """By how many decades a part of the amounts is too large, as when a producer changes to cents in mid-day, or 0.

    Only larger units count, since a wave of card tests also adds many amounts that are a hundred times too small.
    """
    observed, expected = _cumulative(summary.amounts), _cumulative(usual)
    chance = math.sqrt(1 / max(_evidence_rows(summary), 1) + 1 / usual.sum())
    for decades in _MINOR_UNITS:
        change = np.interp(_BINS - decades * BINS_A_DECADE, _BINS, expected, left=0) - expected
        share = (observed - expected) @ change / (change @ change)
        gap, misfit = np.abs(observed - expected).max(), np.abs(observed - expected - share * change).max()
        is_plain = share >= _SMALLEST_PART and 2 * (gap / chance) ** 2 >= ENOUGH_EVIDENCE
        if is_plain and misfit <= _LEFT_UNEXPLAINED * gap:
            return decades
    return 0


def _problem(shift: float, than: str) -> str:
    """The fault in words. A factor near a power of ten is called that, so that equal faults read alike."""
    times = 10 ** round(abs(shift)) if abs(shift - round(shift)) < 0.3 else float(f"{10 ** abs(shift):.1g}")
    return f"is about {times:,.0f} times {'larger' if shift > 0 else 'smaller'} than {than}, as if in another unit, in"


def _pooled_near(level: float, summaries: Sequence[Summary]) -> np.ndarray | None:
    """The amounts of those summaries that are in the unit of `level`, if they are enough to compare with."""
    amounts = sum((part.amounts for part in summaries if abs(_level(part.amounts) - level) <= _SAME_UNIT), _BINS * 0)
    return amounts if amounts.sum() >= _FEWEST_TO_COMPARE_WITH else None


@dataclass(frozen=True)
class ScaleCheck:
    """The search for amounts in another unit."""

    column: str
    layout: RunLayout
    trained: np.ndarray | None

    @cached_property
    def _usual(self) -> np.ndarray | None:
        """Healthy amounts: those of training, or else those in the newest day's unit if a third of the days have it."""
        if self.trained is not None:
            return self.trained
        days = [day for day in self.layout.days.values() if day.amounts.any()]
        if len(days) < 2:
            return None
        levels = np.array([_level(day.amounts) for day in days])
        agreeing = np.sum(np.abs(levels - levels[-1]) <= _SAME_UNIT)
        level = levels[-1] if agreeing >= max(len(days) / 3, 2) else np.quantile(levels, 0.5, method="lower")
        return _pooled_near(level, days)

    @property
    def _than(self) -> str:
        return "on the other days" if self.trained is None else "in training"

    def in_whole(self, summary: Summary, days: Collection[int]) -> str | None:
        """The problem of rows that stand for everything that happened on some days, if they have it."""
        if self._usual is None or not summary.amounts.any():
            return None
        if shift := _shift(summary, self._usual):
            return _problem(shift, self._than)
        shift = _partial_shift(summary, self._usual)
        return f"{_problem(shift, self._than)} a part of the rows of" if shift else None

    def in_files(self, group: Group) -> Iterator[Fault]:
        """The files of a group whose amounts fit neither the whole table nor the rest of the group."""
        files = [file for file in group.files if file.summary.amounts.any()]
        shifts = self._against_the_table(group, files)
        for file, shift in shifts.items():
            yield Fault.in_file(self.column, _problem(shift, self._than), file)
        if group.is_slice or self._usual is None:
            for file, shift in self._against_each_other(group, [file for file in files if file not in shifts]).items():
                yield Fault.in_file(self.column, _problem(shift, "in files like it"), file)

    def _against_the_table(self, group: Group, files: Sequence[File]) -> dict[File, float]:
        """A slice gathers amounts that the table has anyway. A broken file brings far more of them than it ever had."""
        if (usual := self._usual) is None:
            return {}
        odd = {file: shift for file in files if (shift := _shift(file.summary, usual, same_shape=False))}
        may_be_slice = group.is_slice or group.is_habit(odd)
        group_share, below, shifts = sum(file.summary.rows for file in files) / self.layout.rows, _cumulative(usual), {}
        for file, shift in odd.items():
            middle = int(np.searchsorted(_cumulative(file.summary.amounts), 0.5))
            beyond_middle = 1 - below[middle - 1] if shift > 0 else below[middle]
            share = min(file.share, group_share) if group.is_slice else file.share
            if not may_be_slice and _shift(file.summary, usual):
                is_broken = file.share >= NEARLY_ALL or share / 2 > _TIMES_USUAL * beyond_middle
            else:
                is_far = not _BELOW_ANY_SLICE < shift < _ABOVE_ANY_SLICE
                is_broken = is_far and share / 2 > _TIMES_RARE * beyond_middle and not group.holds_wave(file)
            if is_broken:
                shifts[file] = shift
        return shifts

    def _against_each_other(self, group: Group, files: Sequence[File]) -> dict[File, float]:
        if len(files) < 2:
            return {}
        levels = [_level(file.summary.amounts) for file in files]
        # Where many files are on each side, the side that is nearer to the whole table is the healthy one.
        low, level, high = np.quantile(levels, (0.3, 0.5, 0.7), method="lower" if len(files) > 2 else "nearest")
        if high - low >= _OTHER_UNIT and self._usual is not None:
            level = low if abs(low - _level(self._usual)) <= abs(high - _level(self._usual)) else high
        if (usual := _pooled_near(level, [file.summary for file in files])) is None:
            return {}
        odd = {file: shift for file in files if not group.holds_wave(file) and (shift := _shift(file.summary, usual))}
        return {} if group.is_habit(odd) else odd
