"""Deliveries that are not the day's dump: one that stops in mid-day, and an old one that was sent again."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fraudray import clock
from fraudray.checks.baseline import Baseline
from fraudray.checks.chance import ENOUGH_EVIDENCE
from fraudray.checks.faults import show_days
from fraudray.checks.layout import FEWEST_DAYS, RunLayout, main_days
from fraudray.checks.summary import TRANSACTION

# Shares of a day's rows.
_FEW, _SMALL_PART, _SMALLEST_HOLE, _SMALL_HOURS = 0.05, 0.2, 0.1, 0.1
# Shares of the rows that an hour should have.
_ACTIVE, _SILENT = 0.25, 0.05
_NEARLY_ALL = 0.98


def repeated_delivery(layout: RunLayout, day: int, is_copied: bool = False) -> str | None:
    """What shows that the input, which is for `day`, is an earlier dump that the history already holds.

    `is_copied` says that the history has copies of the input's files, which may have gone unread.
    """
    delivered, history = layout.summaries.input_days, layout.summaries.history_days
    rows = sum(its.rows for its in delivered.values())
    if sum(its.rows for number, its in delivered.items() if number >= day) > _FEW * rows:
        return None
    repeated = 0.0
    for number in delivered.keys() & history.keys():
        found, tried = delivered[number].samples[TRANSACTION].found_in([history[number].samples[TRANSACTION]])
        # A few late rows may all lie outside the sample of their day.
        is_late = delivered[number].rows <= _FEW * rows
        repeated += delivered[number].rows * (found / tried if tried else is_late)
    if repeated < _NEARLY_ALL * rows and not is_copied:
        return None
    days = {number for number, its in delivered.items() if its.rows > _FEW * rows} or delivered.keys()
    return f"is for {clock.day_of(day)}, but its rows are from {show_days(days)}, and the history already has them"


@dataclass(frozen=True)
class CompletenessCheck:
    """The search for an input that ends before its day does."""

    layout: RunLayout
    baseline: Baseline
    one_day: int | None  # the day that `--date` chose
    inner_day: int | None = None  # the day to judge, if it is not the input's last

    @property
    def _needs_whole_days(self) -> bool:
        """Whether a day must reach midnight, even where dumps usually end at another hour."""
        return bool(self.baseline.spec.hindsight)

    @cached_property
    def _delivered(self) -> dict[int, np.ndarray]:
        """The input's rows by hour, on the days that have more than a few of them."""
        days = self.layout.summaries.input_days
        fewest = max(day.rows for day in days.values()) * (_FEW if self._needs_whole_days else _SMALL_PART)
        return {number: day.hours for number, day in sorted(days.items()) if day.rows >= fewest}

    @property
    def last_day(self) -> int:
        return max(self._delivered)

    @property
    def _day(self) -> int:
        return self.last_day if self.inner_day is None else self.inner_day

    @cached_property
    def _earlier(self) -> dict[int, np.ndarray]:
        """The other days before the input's last."""
        days = self.layout.days.items()
        return {number: day.hours for number, day in days if number < self.last_day and number != self._day}

    @cached_property
    def _usual(self) -> np.ndarray | None:
        """The rows in each hour of a usual day."""
        if len(self._earlier) >= FEWEST_DAYS:
            days = np.array(list(self._earlier.values()))
            return days.sum(axis=0) / days.sum() * np.median(days.sum(axis=1))
        hours = self.baseline.hours
        return None if hours is None or not self.baseline.rows_a_day else hours * self.baseline.rows_a_day

    def finding(self) -> str | None:
        """What shows that the input stops early or, where days must be whole, that any of its days does."""
        inner_days = list(self._delivered)[:-1] if self._needs_whole_days else []
        checks = (self, *(replace(self, inner_day=day) for day in inner_days))
        return next(filter(None, (check._early_end() for check in checks)), None)

    def _early_end(self) -> str | None:
        if (usual := self._usual) is None:
            return None
        hours = self._delivered[self._day]
        # The delivery's own pace, so that a quiet day or a part of the cards is not taken for a missing one.
        middle = int(np.searchsorted(np.cumsum(hours), hours.sum() * 0.9)) + 1
        expected = usual * min(hours[:middle].sum() / max(usual[:middle].sum(), 1), 1)
        stop = _active_hours(hours, expected)
        hole = slice(stop, 24 if self._needs_whole_days else self._cut(expected))
        if len(self._earlier) < FEWEST_DAYS:
            hole = slice(stop + 2, hole.stop)  # the profile's bins are too wide to say when a day usually ends
        missing = expected[hole].sum()
        if missing < max(_SMALLEST_HOLE * expected.sum(), ENOUGH_EVIDENCE):
            return None
        history = self.layout.summaries.history_days.get(self._day)
        if hours[hole].sum() + (history.hours[hole].sum() if history else 0) > _SILENT * missing:
            return None
        if self._is_habit(hole, usual) or self._is_as_short_as_earlier_files():
            return None
        return (
            f"stops by {stop:02}:00 on {clock.day_of(self._day)}, although {usual[hole].sum() / usual.sum():.0%} "
            "of a usual day's rows come later"
        )

    def _cut(self, expected: np.ndarray) -> int:
        """The hour at which the dump should end: that at which it began on an earlier day, or else midnight."""
        first, days = min(self._delivered), self.layout.summaries.input_days
        if self.one_day is not None:
            # The rows of the day before are history here, but the day's own files still show where they begin.
            files = [file for file in self.layout.files if file.name in self.layout.summaries.input_files]
            files = [file for file in files if file.days[self.one_day] > _FEW * file.summary.rows]
            if not files or not main_days(files) <= {self.one_day - 1, self.one_day}:
                return 24
            opening = np.maximum(sum(file.summary.hours for file in files) - days[self.one_day].hours, 0)
        elif first < self.last_day or first - 1 in days:
            opening = days[min(first, self.last_day - 1)].hours
        else:
            return 24
        start = 24 - _active_hours(opening[::-1], expected[::-1])
        return start if expected[:start].sum() > _SMALL_HOURS * expected.sum() else 24

    def _is_habit(self, hole: slice, usual: np.ndarray) -> bool:
        """Whether other days were as silent in these hours: one that is a week away, or one day in ten."""
        most = _ACTIVE * usual[hole].sum() / usual.sum()
        silent = {number for number, hours in self._earlier.items() if hours[hole].sum() <= most * hours.sum()}
        return bool(silent & {self._day - 7, self._day + 7}) or len(silent) >= max(len(self._earlier) / 10, 2)

    def _is_as_short_as_earlier_files(self) -> bool:
        """Whether dumps come several times a day, and this one covers as many hours as they do."""
        inputs = self.layout.summaries.input_files
        spans = [_busy_hours(file.summary.hours) for file in self.layout.files if file.name not in inputs]
        if self._needs_whole_days or self.one_day is not None or len(spans) < 2 * max(len(self._earlier), 1):
            return False
        own, usual = _busy_hours(sum(self._delivered.values(), np.zeros(24))), np.median(spans)
        return bool(usual <= 12 and abs(own - usual) <= usual / 3)


def _active_hours(hours: np.ndarray, expected: np.ndarray) -> int:
    """After how many hours the rows stop coming. A few later ones do not change it."""
    return int(np.argmax(np.append(0, np.cumsum(hours - _ACTIVE * expected))))


def _busy_hours(hours: np.ndarray) -> int:
    """The length of the shortest stretch of the day that holds nearly all of the rows."""
    passed = np.append(0, np.cumsum(np.tile(hours, 2)))
    return int((np.searchsorted(passed, passed[:24] + (1 - _FEW) * hours.sum()) - np.arange(24)).min())
