"""Whether the available rows cover the look-back. Without history every card looks new, and scores are wrong."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median

import numpy as np
import pyarrow as pa

from fraudray import clock
from fraudray.clock import DAY, HOUR
from fraudray.config.specs import Spec
from fraudray.errors import FraudrayError

LONGEST_GAP = 48 * HOUR
_WEEK = 7
# Shares of a typical day's rows. An absent day still has a few, which came late in other dumps.
_THIN_DAY, _ABSENT_DAY = 0.1, 0.05
_NEVER_EMPTY = 100  # rows; a day of this size is not empty by chance


class MissingHistoryError(FraudrayError):
    """The earlier rows or labels that some days need are not there."""


@dataclass
class Activity:
    """For each local day with rows: their count, and the first and last time. Small, and mergeable."""

    days: dict[int, tuple[int, int, int]] = field(default_factory=dict)

    @classmethod
    def of(cls, times: np.ndarray, zone: str) -> "Activity":
        if not len(times):
            return cls()
        numbers = clock.local_days(times, zone)
        # Nearly all rows of an archive's file are of one day, and grouping is slow.
        is_usual = numbers == (usual := int(numbers[len(numbers) // 2]))
        own = times if is_usual.all() else times[is_usual]
        activity = cls({usual: (len(own), int(own.min()), int(own.max()))})
        if own is times:
            return activity
        table = pa.table({"day": numbers[~is_usual], "time": times[~is_usual]})
        measures = [("time", "count"), ("time", "min"), ("time", "max")]
        days = table.group_by("day", use_threads=False).aggregate(measures).to_pylist()
        others = {day["day"]: (day["time_count"], day["time_min"], day["time_max"]) for day in days}
        return cls(dict(sorted((activity.days | others).items())))

    @classmethod
    def merged(cls, parts: Iterable["Activity"]) -> "Activity":
        days: dict[int, tuple[int, int, int]] = {}
        for part in parts:
            for day, (count, first, last) in part.days.items():
                before = days.get(day, (0, first, last))
                days[day] = before[0] + count, min(before[1], first), max(before[2], last)
        return cls(days)

    @property
    def first(self) -> int:
        return self.days[min(self.days)][1]

    @property
    def last(self) -> int:
        return self.days[max(self.days)][2]

    @property
    def typical_day(self) -> float:
        return median(count for count, _, _ in self.days.values()) if self.days else 0

    def only(self, keep: Callable[[int, int], bool]) -> "Activity":
        """The days that pass a test of their number and their count."""
        return Activity({day: facts for day, facts in self.days.items() if keep(day, facts[0])})

    def without(self, days: Collection[int]) -> "Activity":
        return self.only(lambda day, _: day not in days)

    def within(self, start: int, stop: int) -> "Activity":
        """The days whose first row is from `start` up to `stop`."""
        return Activity({day: facts for day, facts in self.days.items() if start <= facts[1] < stop})

    def day_at(self, share: float) -> int:
        """The day by the end of which `share` of the rows have passed."""
        days = sorted(self.days)
        passed = np.cumsum([self.days[day][0] for day in days])
        return days[np.searchsorted(passed, passed[-1] * share)]

    @property
    def rows(self) -> int:
        return sum(count for count, _, _ in self.days.values())

    @property
    def usual_row_day(self) -> float:
        """The size of the day that the median row lies in, which a few late rows do not move."""
        counts = np.sort([count for count, _, _ in self.days.values()])
        return float(counts[np.searchsorted(np.cumsum(counts), counts.sum() / 2)]) if self.days else 0

    def gaps(self) -> list[tuple[int, int]]:
        """From each day's last row to the next row."""
        return [(self.days[a][2], self.days[b][1]) for a, b in pairwise(sorted(self.days))]


def longest_usual_gap(training: Activity) -> int:
    """48 hours, or more for a table that was sparse by habit. One outage in training is not a habit."""
    fewest = training.typical_day * _ABSENT_DAY
    training = training.only(lambda _, count: count >= fewest)
    lengths = sorted((stop - start for start, stop in training.gaps()), reverse=True)
    recurring = max(2, (training.last - training.first) // (60 * DAY))
    usual = lengths[recurring] if len(lengths) > recurring else 0
    return max(LONGEST_GAP, 2 * usual) if usual > DAY else LONGEST_GAP


@dataclass(frozen=True)
class Coverage:
    """The rule for how much history a model needs, with the options that relax it."""

    spec: Spec
    longest_gap: int
    cold_start: bool
    allow_gaps: bool
    rows_a_day: float = 0  # in training
    may_lack: float = 0  # the share of the look-back that may be missing at its far end, if that is over a day
    is_nightly: bool = False  # whether the run can wait for the dump of the day before

    def _typical_day(self, available: Activity) -> float:
        """Where most dumps are missing, the median day is no guide; the fullest is, up to the size in training."""
        return max(available.typical_day, min(max(count for count, _, _ in available.days.values()), self.rows_a_day))

    def _delivered(self, available: Activity) -> Activity:
        fewest = self._typical_day(available) * _ABSENT_DAY
        return available.only(lambda _, count: count >= fewest)

    def covers(self, scored: Activity, available: Activity, has_older_rows: bool) -> bool:
        """Whether `check` lets these days pass."""
        try:
            self.check(scored, available, has_older_rows)
        except MissingHistoryError:
            return False
        return True

    def check(self, scored: Activity, available: Activity, has_older_rows: bool) -> list[str]:
        """Refuse, or return warnings. `has_older_rows` says that rows before the look-back went unread."""
        lookback, zone = self.spec.past_span, self.spec.timezone
        dense = self.longest_gap == LONGEST_GAP
        slack = min(DAY, lookback // 2) if dense else self.longest_gap
        slack, start = max(slack, int(lookback * self.may_lack)), scored.first - lookback

        def between(first: int, last: int) -> str:
            return f"{clock.show(first, zone)} to {clock.show(last, zone)}"

        def matters(gap_start: int, gap_stop: int) -> bool:
            return any(
                gap_start < last and gap_stop > first - lookback + slack for _, first, last in scored.days.values()
            )

        delayed = f" from a label delay of {self.spec.label_delay}" if self.spec.uses_labels else ""
        needs = (
            f"This model looks back {self.spec.lookback}{delayed}, so it needs rows from {between(start, scored.last)}"
        )
        typical, all_days, available = self._typical_day(available), available, self._delivered(available)
        gaps = [*available.gaps(), (available.last, scored.days[max(scored.days)][1])]
        holes = [gap for gap in gaps if gap[1] - gap[0] > self.longest_gap and matters(*gap)]
        if self.is_nightly and dense and typical >= _NEVER_EMPTY and not holes:
            holes = _absent_day_before(scored.only(lambda _, count: count >= typical * _THIN_DAY), available)
        if available.first > start + slack:
            if has_older_rows:
                holes.insert(0, (start, available.first))
            elif not self.cold_start:
                raise MissingHistoryError(
                    f"{needs}, but found them only from {between(available.first, min(available.last, scored.last))}. "
                    "Pass the earlier dumps with --history, or --cold-start if the data really begins here."
                )
        spans = "; ".join(between(*hole) for hole in holes[:5]) + ("; and more" if holes[5:] else "")
        if holes and not self.allow_gaps:
            raise MissingHistoryError(
                f"{needs}, but found none from {spans}. Add the missing dumps with --history, "
                "or pass --allow-gaps if there really was an outage."
            )
        if holes:
            return [f"Scored without any rows from {spans}."]
        return self._thin_days(scored, all_days, typical, matters) if dense else []

    def _thin_days(
        self, scored: Activity, available: Activity, typical: float, matters: Callable[[int, int], bool]
    ) -> list[str]:
        # A dump's few rows from after midnight are no sign that the next one is missing.
        last = max(scored.days) if len(scored.days) == 1 else max(available.days) - 1
        days = range(min(available.days) + 1, last + 1)
        quiet = [day for day in days if available.days.get(day, (0,))[0] < typical * _THIN_DAY]
        # A shop may be closed on one day of every week.
        weekly = {
            day for day in quiet if len(days) > 2 * _WEEK and set(days[(day - days[0]) % _WEEK :: _WEEK]) <= {*quiet}
        }
        thin = [str(clock.day_of(day)) for day in quiet if day not in weekly and matters(day * DAY, (day + 1) * DAY)]
        listed = ", ".join(thin[:5]) + (f" and {len(thin) - 5} more days" if thin[5:] else "")
        return [f"There are few or no rows on {listed}. Is a dump missing?"] if thin else []


def _absent_day_before(scored: Activity, delivered: Activity) -> list[tuple[int, int]]:
    """The gap that a missing dump leaves just before the scored days, unless that day is absent every week."""
    days = delivered.days
    day = min(scored.days.keys() & days.keys(), default=min(days))
    is_absent = day - 1 not in days and {day - 2, day - 1 - _WEEK} <= days.keys()
    return [(days[day - 2][2], days[day][1])] if is_absent else []
