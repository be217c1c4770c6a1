"""The rows that `--since`, `--until` and `--date` choose."""

from dataclasses import dataclass
from datetime import date, datetime, timedelta

import numpy as np

from fraudray import clock
from fraudray.arguments import Moment
from fraudray.config.specs import Spec
from fraudray.errors import FraudrayError

_FARTHEST_DAY = 700_000 * clock.DAY  # from 1970, of those that have a date
_TO_MIDNIGHT = 26 * clock.HOUR  # labels and hindsight count by whole days, and clocks go back
# Copies are within an hour of each other, and a correction may be corrected again. The bounds by which files and row
# groups are skipped already have more room than this.
COPY_MARGIN = 3 * clock.HOUR


@dataclass(frozen=True)
class Span:
    """A range of times in microseconds, which includes `start` and excludes `stop`."""

    start: int = clock.EARLIEST
    stop: int = clock.LATEST

    @classmethod
    def chosen(cls, spec: Spec, since: Moment | None, until: Moment | None, day: Moment | None = None) -> "Span":
        if not spec.time and (since, until, day) != (None, None, None):
            raise FraudrayError("--since, --until and --date need a spec with a 'time' column.")
        if day is not None:
            if (since, until) != (None, None):
                raise FraudrayError("Give either --date, or --since and --until.")
            return cls.of_day(to_day("--date", day), spec.timezone)
        start = clock.EARLIEST if since is None else to_time("--since", since, spec)
        stop = clock.LATEST if until is None else to_time("--until", until, spec)
        if start >= stop:
            raise FraudrayError("--since must be earlier than --until, which is exclusive.")
        return cls(start, stop)

    @classmethod
    def of_day(cls, day: date, zone: str) -> "Span":
        return cls(clock.start_of(day, zone), clock.start_of(day + timedelta(days=1), zone))

    def holds(self, times: np.ndarray) -> np.ndarray:
        return (times >= self.start) & (times < self.stop)

    def with_past(self, spec: Spec) -> "Span":
        """Every row that this span's scores can depend on: the look-back and, with hindsight, the rest of the day."""
        stop = self.stop
        if spec.hindsight and abs(stop) < _FARTHEST_DAY:
            stop = int(clock.day_ends(np.array([stop - 1]), spec.timezone)[0])
        return Span(self.start - spec.past_span - _TO_MIDNIGHT * (spec.uses_labels or bool(spec.hindsight)), stop)

    def with_copies(self) -> "Span":
        """This span and the times around it at which, in a spec without `version`, its rows can have copies."""
        return Span(self.start - COPY_MARGIN, self.stop + COPY_MARGIN)


def to_day(option: str, given: Moment) -> date:
    try:
        return date.fromisoformat(str(given))
    except ValueError:
        raise FraudrayError(f"{option} '{given}' is not a date such as 2020-06-21.") from None


def to_time(option: str, given: Moment, spec: Spec) -> int:
    text = str(given).strip()
    try:
        if spec.time_unit and text.replace(".", "", 1).isdigit():
            return min(round(float(text) * clock.MICROSECONDS_IN[spec.time_unit]), clock.LATEST)
        return clock.from_datetime(datetime.fromisoformat(text), spec.timezone)
    except ValueError:
        raise FraudrayError(f"{option} '{given}' is not a time such as 2020-06-21 or 2020-06-21T12:30.") from None
