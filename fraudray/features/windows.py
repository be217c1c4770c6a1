"""Windows of time around a row, and which of its key's rows lie in them.

Each edge is a value: for every row that gets features, a position among the rows in key and time order.
"""

from dataclasses import dataclass

import numpy as np

from fraudray import clock
from fraudray.clock import DAY, HOUR
from fraudray.columns import Col
from fraudray.features.kernels import first_rows, key_starts, rows_from
from fraudray.features.values import Input, Positions, Value, apply, own

EXACT_SPAN = DAY  # how far back every window is exact
_LANDMARKS = (HOUR, DAY, 7 * DAY)  # the search for an edge begins at the next of these, and so passes few rows
TIME = Input(Col.TIME)


@dataclass(frozen=True)
class Past:
    """The rows in `[t - span, t - gap)`, in microseconds. With `from_midnight`, from the first UTC midnight in that."""

    span: int
    gap: int = 0
    from_midnight: bool = False

    @classmethod
    def in_days(cls, span: int) -> "Past":
        """A window whose rows of over 24 hours ago count by whole days, so that totals can stand for them."""
        return cls(span, from_midnight=span > EXACT_SPAN)

    @property
    def cuts_old_days(self) -> bool:
        """Whether it begins within a day of over 24 hours ago, for which totals therefore cannot stand."""
        return self.span > EXACT_SPAN and not self.from_midnight

    @property
    def since(self) -> Value:
        """The time at which the window begins."""
        return apply(window_start, own(Col.TIME), self.span) if self.from_midnight else own(Col.TIME) - self.span

    def start(self, by: str) -> Value:
        return _first_from(by, self.since, _key_start(by)) if self.from_midnight else _first_within(by, self.span)

    def stop(self, by: str) -> Value:
        return _first_within(by, self.gap)


@dataclass(frozen=True)
class Ahead:
    """The rows from the row's instant, itself included, for `span` but never beyond the day's end."""

    timezone: str
    span: int | None = None
    cuts_old_days = False

    @property
    def since(self) -> Value:
        """The time at which the window begins."""
        return own(Col.TIME)

    def start(self, by: str) -> Value:
        return _first_within(by, 0)

    def stop(self, by: str) -> Value:
        midnight = apply(clock.day_ends, self.since, self.timezone)
        until = apply(np.minimum, self.since + self.span, midnight) if self.span else midnight
        return _first_from(by, until, self.start(by))


Window = Past | Ahead


def window_start(times: np.ndarray, span: int) -> np.ndarray:
    """The time at which `Past.in_days(span)` begins."""
    if span <= EXACT_SPAN:
        return times - span
    return np.minimum(-((span - times) // DAY) * DAY, times - EXACT_SPAN)


def _key_start(by: str) -> Value:
    return apply(key_starts, Input(by), Positions())


def _first_within(by: str, span: int) -> Value:
    wider = next((_first_within(by, landmark) for landmark in _LANDMARKS if landmark > span), None)
    return apply(first_rows, TIME, Positions(), span, wider or _key_start(by))


def _first_from(by: str, since: Value, earliest: Value) -> Value:
    return apply(rows_from, Input(by), TIME, Positions(), since, earliest)
