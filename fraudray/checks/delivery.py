"""Deliveries that are not the day's whole dump: one that lacks hours or most rows, and an old one sent again."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property

import numpy as np

from fraudray import clock
from fraudray.checks.baseline import Baseline
from fraudray.checks.chance import ENOUGH_EVIDENCE
from fraudray.checks.faults import show_days
from fraudray.checks.layout import FEWEST_DAYS, WEEK, File, RunLayout, main_days, rows_by_day
from fraudray.checks.summary import TRANSACTION
from fraudray.data.reading.pruning import folder_date
from fraudray.data.reading.span import Span
from fraudray.data.storage.location import Location

# Shares of a day's rows.
_FEW, _SMALL_PART, _SMALL_HOURS = 0.05, 0.2, 0.1
_SMALLEST_END_BY_TRAINING, _SMALLEST_HOLE_BY_TRAINING = 0.1, 0.25
# Shares of the rows that an hour should have.
_ACTIVE, _SILENT = 0.25, 0.05
# Shares of a usual day. The second is for a model that cannot tell a weekend from a trickle.
_TRICKLE, _TRICKLE_ON_ANY_DAY = 1 / 3, 0.1
_NEARLY_ALL = 0.98
_LATEST_CLOCK_CHANGE = 4  # o'clock
_DATE = re.compile(r"year=\d{4}/month=\d\d?/day=\d\d?|20\d\d[-/_]?[01]\d[-/_]?[0-3]\d", re.IGNORECASE)
# The leading `.*` finds the innermost one.
_NAMED_BY_DATE = re.compile(r".*/(\d{4}-\d\d-\d\d)(?:/|$|\.[^/]*$)")
_HOURLY_PATH = re.compile(r"/(hour|hr|hh?)=\d\d?(/|$)|\d{4}-\d\d-\d\d[T_/-]\d\d(?!\d)", re.IGNORECASE)


def date_in(location: Location) -> date | None:
    """The day that a path is for: by a folder such as `date=2025-04-30`, or else a folder or file named by a date."""
    if not (day := folder_date(location)) and (named := _NAMED_BY_DATE.match(location.path)):
        with suppress(ValueError):
            return date.fromisoformat(named[1])
    return day


def repeated_delivery(layout: RunLayout, day: int, is_copied: bool = False) -> str | None:
    """What shows that the input, which is for `day`, is an earlier dump that the history already holds.

    `is_copied` says that the history has copies of the input's files, which may have gone unread.
    """
    delivered, history = layout.summaries.input_days, layout.summaries.history_days
    rows = sum(part.rows for part in delivered.values())
    if sum(part.rows for number, part in delivered.items() if number >= day) > _FEW * rows:
        return None
    repeated = 0.0
    for number in delivered.keys() & history.keys():
        recurring, tried = delivered[number].samples[TRANSACTION].found_in([history[number].samples[TRANSACTION]])
        # A few late rows may all lie outside the sample of their day.
        is_late = delivered[number].rows <= _FEW * rows
        repeated += delivered[number].rows * (recurring / tried if tried else is_late)
    if repeated < _NEARLY_ALL * rows and not is_copied:
        return None
    days = {number for number, part in delivered.items() if part.rows > _FEW * rows} or delivered.keys()
    return f"is for {clock.day_of(day)}, but its rows are from {show_days(days)}, and the history already has them"


@dataclass(frozen=True)
class CompletenessCheck:
    """The check that a delivery is complete."""

    layout: RunLayout
    baseline: Baseline
    one_day: int | None  # the day that `--date` chose
    paths: Sequence[str] = ()  # by which the delivery was named
    span: Span = field(default_factory=Span)  # of the rows that were asked for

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

    @cached_property
    def _earlier(self) -> dict[int, np.ndarray]:
        """The days before the input's last."""
        return {number: day.hours for number, day in self.layout.days.items() if number < self.last_day}

    @cached_property
    def _usual(self) -> np.ndarray | None:
        """The rows in each hour of a usual day."""
        if len(self._earlier) >= FEWEST_DAYS:
            days = np.array(list(self._earlier.values()))
            return days.sum(axis=0) / days.sum() * np.median(days.sum(axis=1))
        hours = self.baseline.hours
        return None if hours is None or not self.baseline.rows_a_day else hours * self.baseline.rows_a_day

    @cached_property
    def _history_files(self) -> list[File]:
        return [file for file in self.layout.files if file.name not in self.layout.summaries.input_files]

    @cached_property
    def _namesakes(self) -> list[File]:
        """The history's files under the delivery's own paths but for the date, such as one region's or one hour's."""
        patterns = [f"{_DATE.sub('*', path).rstrip('/')}/" for path in self.paths if _DATE.search(path)]
        files = [file for file in self._history_files if f"{_DATE.sub('*', file.name)}/".startswith(tuple(patterns))]
        return files if len(main_days(files)) >= FEWEST_DAYS else []

    @property
    def earlier_deliveries(self) -> list[File]:
        """The history's files that show what this delivery should hold."""
        return self._namesakes or self._history_files

    def finding(self, is_expected: bool = True) -> str | None:
        """Why the delivery is incomplete, if it is. Unless `is_expected`, it need only reach the end of its days."""
        holes = () if self._is_part_of_a_day else (self._hole(day, is_expected) for day in reversed(self._delivered))
        return next(filter(None, holes), None) or (self._trickle() if is_expected else None)

    @property
    def is_for_some_hours(self) -> bool:
        """Whether only a part of a day was asked for, as in an hourly run."""
        is_short = self.span.stop - self.span.start < 23 * clock.HOUR
        return is_short or self._is_part_of_a_day

    def is_smaller_than_usual(self) -> bool:
        """Whether it has fewer rows than a typical earlier delivery, or than the one a week before."""
        sizes = self._earlier_sizes
        usual = max(np.median(list(sizes.values())), sizes.get(self.last_day - WEEK, 0)) if sizes else 0
        return bool(self._rows < usual * len(self._delivered))

    @cached_property
    def _earlier_sizes(self) -> dict[int, int]:
        """The rows of earlier deliveries, by day."""
        files = self._namesakes or self.layout.files
        rows, first = rows_by_day(files), min(self.layout.summaries.days())
        # A day counts if some file is for it, however small it is. The look-back may begin at any minute of the first.
        days = main_days(files) | self.layout.days.keys() & rows.keys()
        return {day: rows[day] for day in sorted(days) if first < day < min(self._delivered)}

    @property
    def _rows(self) -> int:
        """The rows to compare with those sizes."""
        summaries = self.layout.summaries
        others = [] if self._namesakes else [summaries.history_days.get(day) for day in self._delivered]
        return sum(day.rows for day in (*summaries.input_days.values(), *others) if day)

    def _trickle(self) -> str | None:
        sizes, day, days = self._earlier_sizes, self.last_day, len(self._delivered)
        if self._first_hour(day) or (self._is_part_of_a_day and not self._namesakes):
            return None
        if len(sizes) >= FEWEST_DAYS:
            usual, share = usual_rows(sizes, day), _TRICKLE
        elif self.baseline.features.reads_past:
            return None  # a cold start, whose cards need not be as many as in training
        elif weekday_rows := self.baseline.rows_on(day):
            usual, share = weekday_rows * self.baseline.share_in(self.paths), _TRICKLE
        else:
            usual, share = self.baseline.rows_a_day * self.baseline.share_in(self.paths), _TRICKLE_ON_ANY_DAY
        # A dump that is cut in mid-day spreads one day's rows over two.
        whole_days, rows_read = max(days - 1, 1), self._rows
        if rows_read >= usual * share * whole_days or usual - rows_read / whole_days < 2 * ENOUGH_EVIDENCE:
            return None
        return f"has only {rows_read:,} rows for {show_days(self._delivered)}, where {usual:,.0f} a day are usual"

    def _first_hour(self, day: int) -> int:
        """The first whole hour of a day that was asked for."""
        midnight = clock.start_of(clock.day_of(day), self.baseline.spec.timezone)
        return min(max(-((midnight - self.span.start) // clock.HOUR), 0), 23)

    def _hole(self, day: int, is_expected: bool) -> str | None:
        """The hours of a day that are silent, although they should not be."""
        if (usual := self._usual) is None or not (is_expected or self._needs_whole_days):
            return None
        history = self.layout.summaries.history_days.get(day)
        hours = self._delivered[day] + (history.hours if history else 0)
        start, stop = self._first_hour(day), 24
        if day == self.last_day and not self._needs_whole_days:
            stop = self._cut(_at_pace_of(self._delivered[day], usual))
        if day == min(self._delivered) and (next_day := self.layout.summaries.input_days.get(day + 1)):
            # A dump that is cut at another hour than midnight has the next day's first hours in place of these.
            hours = hours + (next_day.hours if day + 1 >= self.last_day else 0) * (
                np.cumsum(hours) <= _FEW * hours.sum()
            )
        expected = _at_pace_of(hours, usual)
        hole = _quietest_hours(hours, expected, start, stop, at_end=not is_expected)
        missing, is_at_end = expected[hole].sum(), hole.stop == stop
        if len(self._earlier) < FEWEST_DAYS:  # the profile's bins are too wide to say when a day begins and ends
            share = self.baseline.least_share(hole)
            is_large = share >= (_SMALLEST_END_BY_TRAINING if is_at_end else _SMALLEST_HOLE_BY_TRAINING)
            missing = share * expected.sum() * is_large
        is_clock_change = hole.stop - hole.start == 1 and hole.stop <= _LATEST_CLOCK_CHANGE
        if missing < ENOUGH_EVIDENCE or hours[hole].sum() > _SILENT * missing:
            return None
        if is_clock_change or self._is_habit(day, hole, usual):
            return None
        share_of_day, when = usual[hole].sum() / usual.sum(), clock.day_of(day)
        if is_at_end:
            return (
                f"stops by {hole.start:02}:00 on {when}, although {share_of_day:.0%} of a usual day's rows come later"
            )
        return (
            f"has hardly a row from {hole.start:02}:00 to {hole.stop:02}:00 on {when}, although {share_of_day:.0%} of "
            "a usual day's rows come then"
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

    def _is_habit(self, day: int, hole: slice, usual: np.ndarray) -> bool:
        """Whether other days were as silent in these hours: one that is a week away, or one day in ten."""
        most, others = _ACTIVE * usual[hole].sum() / usual.sum(), self._other_days(day)
        silent = {number for number, hours in others.items() if hours[hole].sum() <= most * hours.sum()}
        return bool(silent & {day - WEEK, day + WEEK}) or len(silent) >= max(len(others) / 10, 2)

    def _other_days(self, day: int) -> dict[int, np.ndarray]:
        """The hours of the earlier days, and of a week before even if that day is small, as a Saturday may be."""
        week_before = self.layout.summaries.history_days.get(day - WEEK)
        is_a_day = week_before and day - WEEK in main_days(self._history_files)
        days = self._earlier | ({day - WEEK: week_before.hours} if week_before and is_a_day else {})
        return {number: hours for number, hours in days.items() if number != day}

    @cached_property
    def _is_part_of_a_day(self) -> bool:
        """Whether dumps come several times a day, and this one covers as many hours as they do."""
        if self._needs_whole_days or self.one_day is not None:
            return False
        if self.paths and all(map(_HOURLY_PATH.search, self.paths)) and self._own_hours <= 2 * len(self.paths):
            return True
        spans = [_busy_hours(file.summary.hours) for file in self._history_files]
        if len(spans) < 2 * max(len(self._earlier), 1):
            return False
        usual = np.median(spans)
        return bool(usual <= 12 and abs(self._own_hours - usual) <= usual / 3)

    @property
    def _own_hours(self) -> int:
        return _busy_hours(sum(self._delivered.values(), np.zeros(24)))


def usual_rows(sizes: Mapping[int, int], day: int) -> float:
    """The rows to expect on a day, given those of earlier days. A weekend, or the day after a sale, expects few."""
    by_weekday = [[rows for other, rows in sizes.items() if other % WEEK == weekday] for weekday in range(WEEK)]
    if len(by_weekday[day % WEEK]) < FEWEST_DAYS:
        rows = list(sizes.values())
        return float(min(np.median(rows), np.median(rows[-WEEK:]), sizes.get(day - WEEK, np.inf)))
    pace = np.median([sizes[other] / np.median(by_weekday[other % WEEK]) for other in sorted(sizes)[-FEWEST_DAYS:]])
    return float(np.quantile(by_weekday[day % WEEK], 0.5, method="lower") * min(pace, 1))


def _at_pace_of(hours: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """The usual rows, scaled down to the hours that have any, so that a quiet day is not taken for a missing one."""
    is_silent = hours <= _SILENT * usual * hours.sum() / usual.sum()
    is_silent &= usual * hours.sum() / usual.sum() >= 1  # an hour that expects no row says nothing by having none
    return usual * min(hours.sum() / max(usual[~is_silent].sum(), 1), 1)


def _quietest_hours(hours: np.ndarray, expected: np.ndarray, start: int, stop: int, at_end: bool) -> slice:
    """The stretch from `start` to `stop` that lacks the most rows. A few rows inside it do not cut it short."""
    lacking = np.append(0, np.cumsum(_ACTIVE * expected - hours))[start : max(stop, start) + 1]
    gains = lacking - np.minimum.accumulate(lacking)
    end = len(gains) - 1 if at_end else len(gains) - 1 - int(np.argmax(gains[::-1]))
    return slice(start + int(np.argmin(lacking[: end + 1])), start + end)


def _active_hours(hours: np.ndarray, expected: np.ndarray) -> int:
    """After how many hours the rows stop coming. A few later ones do not change it."""
    return int(np.argmax(np.append(0, np.cumsum(hours - _ACTIVE * expected))))


def _busy_hours(hours: np.ndarray) -> int:
    """The length of the shortest stretch of the day that holds nearly all of the rows."""
    passed = np.append(0, np.cumsum(np.tile(hours, 2)))
    return int((np.searchsorted(passed, passed[:24] + (1 - _FEW) * hours.sum()) - np.arange(24)).min())
