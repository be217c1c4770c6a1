"""Clocks that are shifted by hours, as when local times are written as UTC."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fraudray.checks.chance import ENOUGH_EVIDENCE
from fraudray.checks.faults import Fault
from fraudray.checks.layout import FEWEST_DAYS, NEARLY_ALL, File, RunLayout, rows_by_day

# Summer time moves a rhythm by one hour, and a weekend may move it by two.
_FEWEST_HOURS, _FEWEST_HOURS_IF_STEADY, _STEADY_DAYS = 3, 2, 14
_SAME_PHASE = 1.5  # hours
_FEWEST_ROWS, _FEWEST_ROWS_TO_COMPARE_WITH = 50, 500
_LEFT_UNEXPLAINED = 0.25  # of the misfit, once the clock is moved back
_QUIETEST = 0.01  # of the mean hour
_STRAGGLERS, _SPILL, _SMALLEST_DUMP, _PART_OF_A_DAY = 0.01, 0.05, 0.3, 0.8  # shares of a day
_MOST_ROWS = 10_000  # beyond which more rows prove nothing more, since days differ by more than chance
_SHIFTS = np.arange(-11, 13)
_ROLLED = (np.arange(24) - _SHIFTS[:, None]) % 24
_UNSHIFTED = 11
_DIAL, _PHASES = np.exp(2j * np.pi * np.arange(24) / 24), np.arange(0, 24, 0.25)


def _phase(hours: np.ndarray) -> float:
    """The hour that the rows centre on."""
    return float(np.angle(hours @ _DIAL) * 24 / (2 * np.pi))


def _apart(phase: float | np.ndarray, other: float | np.ndarray) -> np.ndarray:
    return np.abs((np.subtract(phase, other) + 12) % 24 - 12)


def _misfits(hours: np.ndarray, usual: np.ndarray) -> tuple[np.ndarray, float]:
    """The evidence against each shift of the usual rhythm, and how much of it chance alone would give.

    Only the hours from the first rows to the last count, since a day that is partly delivered is not shifted.
    """
    passed = np.cumsum(hours) / hours.sum()
    first, last = np.searchsorted(passed, (_STRAGGLERS, 1 - _STRAGGLERS))
    seen = hours[first : last + 1]
    expected = np.maximum(usual, max(usual.mean() * _QUIETEST, 1))[_ROLLED][:, first : last + 1]
    expected = expected / expected.sum(axis=1, keepdims=True) * seen.sum()
    weight = min(_MOST_ROWS / seen.sum(), 1)
    return weight * (seen * np.log(np.maximum(seen, 1) / expected)).sum(axis=1), weight * (len(seen) - 1) / 2


@dataclass(frozen=True)
class RhythmCheck:
    """The search for days whose rows follow the usual daily rhythm, but some hours early or late."""

    column: str
    layout: RunLayout
    trained: np.ndarray | None

    @cached_property
    def _usual_days(self) -> list[int]:
        """The days that keep the commonest rhythm."""
        phases = np.array([_phase(day.hours) for day in self.layout.days.values()])
        centre = _PHASES[np.argmax(np.maximum(_SAME_PHASE - _apart(phases, _PHASES[:, None]), 0).sum(axis=1))]
        return np.array(list(self.layout.days))[_apart(phases, centre) <= _SAME_PHASE].tolist()

    @cached_property
    def _usual(self) -> np.ndarray:
        return np.sum([self.layout.days[number].hours for number in self._usual_days], axis=0)

    @cached_property
    def _fits(self) -> dict[int, tuple[np.ndarray, float]]:
        return {number: _misfits(day.hours, self._usual) for number, day in self.layout.days.items()}

    @cached_property
    def _habits(self) -> tuple[float, int]:
        """How many times more than by chance the days differ, and the smallest shift that is no such difference."""
        fits = self._fits.values()
        spread = np.median([misfits.min() / max(chance, 1e-9) for misfits, chance in fits])
        is_steady = (
            len(fits) >= _STEADY_DAYS and np.mean([misfits.argmin() == _UNSHIFTED for misfits, _ in fits]) >= 0.9
        )
        return max(float(spread), 1), _FEWEST_HOURS_IF_STEADY if is_steady else _FEWEST_HOURS

    def _shift(self, fit: tuple[np.ndarray, float], day: int) -> int:
        """By how many hours the rows of a day are late, or 0, given their `_misfits`."""
        if fit[0].argmin() == _UNSHIFTED or day in self.layout.sliced_days:
            return 0
        if self.layout.days[day].independent_rows < _FEWEST_ROWS:
            return 0
        (misfits, chance), (spread, fewest_hours) = fit, self._habits
        best, chance = int(misfits.argmin()), chance * spread
        nearby = misfits[np.abs(_SHIFTS) < fewest_hours].min()
        is_likely = misfits[_UNSHIFTED] - misfits[best] >= ENOUGH_EVIDENCE * min(spread, 3) and misfits[best] < nearby
        is_explained = misfits[best] - chance <= _LEFT_UNEXPLAINED * (misfits[_UNSHIFTED] - chance)
        shift = int(_SHIFTS[best])
        return shift if is_likely and is_explained and not self._is_weekly(day, shift) else 0

    def _is_weekly(self, day: int, shift: int) -> bool:
        """Whether this day of the week always has much the same shift."""
        others = [misfits for other, (misfits, _) in self._fits.items() if other != day and (other - day) % 7 == 0]
        return bool(others) and all(_apart(_SHIFTS[misfits.argmin()], shift) < abs(shift) / 2 for misfits in others)

    def faults(self) -> Iterator[Fault]:
        """The days with a shifted clock. If the odd days alone match training's rhythm, the others are blamed."""
        if len(self._usual_days) < FEWEST_DAYS or self._usual.sum() < _FEWEST_ROWS_TO_COMPARE_WITH:
            return
        dumps = list(self._shifted_dumps())
        explained = {
            day
            for _, files in dumps
            for day, rows in rows_by_day(files).items()
            if rows >= _SPILL * self.layout.usual_day
        }
        explained |= set(filter(self._is_a_seam, self.layout.summaries.input_days))
        first = min(self.layout.summaries.days())
        if first in self.layout.days and self.layout.days[first].rows < _PART_OF_A_DAY * self.layout.usual_day:
            explained.add(first)  # the look-back may begin at any minute of it
        days = {number: self._shift(fit, number) for number, fit in self._fits.items() if number not in explained}
        shifts = [shift for shift in (*days.values(), *(shift for shift, _ in dumps)) if shift]
        if not shifts:
            return
        if self._brings_back_training(common := max(shifts, key=shifts.count)):
            dumps, days = [], {number: -common for number in self._usual_days if days.get(number) == 0}
        for shift, files in dumps:
            yield from (Fault.in_file(self.column, _problem(shift), file) for file in files)
        yield from (Fault(self.column, _problem(shift), frozenset([day])) for day, shift in days.items() if shift)

    def _is_a_seam(self, day: int) -> bool:
        """Whether the history ends and the input begins within this day. The input may hold only some of the cards."""
        history, delivered = self.layout.summaries.history_days.get(day), self.layout.summaries.input_days[day]
        if not history or history.rows < _SPILL * self.layout.usual_day:
            return False
        return bool(np.flatnonzero(history.hours)[-1] <= np.flatnonzero(delivered.hours)[0])

    def _brings_back_training(self, shift: int) -> bool:
        if self.trained is None:
            return False
        off, off_if_shifted = (_apart(_phase(self._usual) + by, _phase(self.trained)) for by in (0, shift))
        return bool(off_if_shifted <= _SAME_PHASE < off)

    def _shifted_dumps(self) -> Iterator[tuple[int, list[File]]]:
        """The shift of each day's files together. A shift pushes rows over midnight, which blurs it in both days."""
        inputs = [file for file in self.layout.files if file.name in self.layout.summaries.input_files]
        dumps, is_one_dump = defaultdict[frozenset[int], list[File]](list), _is_one_dump(inputs)
        for file in self.layout.files:
            dumps[
                frozenset() if is_one_dump and file.name in self.layout.summaries.input_files else file.main_days
            ].append(file)
        large = [
            files for files in dumps.values() if rows_by_day(files).total() >= _SMALLEST_DUMP * self.layout.usual_day
        ]
        if len(large) > len(self.layout.days) + FEWEST_DAYS:
            return  # several a day, so perhaps one for each region, with a rhythm of its own
        for files in filter(_is_one_dump, large):
            [(day, _)], hours = (
                rows_by_day(files).most_common(1),
                np.sum([file.summary.hours for file in files], axis=0),
            )
            # A partial dump may wrap around midnight, where its missing hours would count as evidence.
            has_no_hole = np.count_nonzero(hours) >= np.sum(self._usual > self._usual.mean() / 2)
            is_most_of_its_day = day in self.layout.days and hours.sum() >= self.layout.days[day].rows / 2
            if has_no_hole and is_most_of_its_day and (shift := self._shift(_misfits(hours, self._usual), day)):
                yield shift, files


def _is_one_dump(files: list[File]) -> bool:
    """Whether nearly all of the rows lie on two days at most."""
    rows = rows_by_day(files)
    return sum(count for _, count in rows.most_common(2)) >= NEARLY_ALL * rows.total()


def _problem(shift: int) -> str:
    return f"is about {abs(shift)} hours {'late' if shift > 0 else 'early'}, by the usual daily rhythm, in"
