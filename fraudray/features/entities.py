"""Features of an entity, such as a device: from its earlier events and, with hindsight, from the rest of the day."""

from dataclasses import dataclass

import numpy as np

from fraudray import clock
from fraudray.columns import Col
from fraudray.config.specs import Spec
from fraudray.data.reading.rows import TRACKED
from fraudray.features.events import FILLED, FIXED_POINT, window_start
from fraudray.features.row import Columns, Features, ratio
from fraudray.features.windows import key_starts, newcomers, rows_from, totals

_WINDOWS = ("1h", "24h", "7d")
_SHORT = ("1h", "24h")


@dataclass(frozen=True)
class Window:
    """For each wanted row, the events from `start` up to `stop`, which are its key's from the time `since`."""

    since: np.ndarray
    start: np.ndarray
    stop: np.ndarray

    def total(self, values: np.ndarray) -> np.ndarray:
        return totals(values, self.start, self.stop)


class Windows:
    """The windows around some `rows` of events in key and time order. The look-back's own is called `all`."""

    def __init__(self, spec: Spec, events: Columns, rows: np.ndarray) -> None:
        self.spec, self.events, self.rows = spec, events, rows
        self.times = events[Col.TIME][rows]
        spans = {name: clock.duration(name) for name in _WINDOWS if clock.duration(name) < spec.lookback_span}
        since = {name: window_start(self.times, span) for name, span in (spans | {"all": spec.lookback_span}).items()}
        starts, start = {}, key_starts(events["key"], rows)
        for name in reversed(since):
            starts[name] = start = self._rows_from(since[name], start)
        self.now = self._rows_from(self.times, start)
        self.past = {name: Window(since[name], starts[name], self.now) for name in since}
        self.short = {name: self.past[name] for name in _SHORT if name in spans}
        # These hold the row itself, and any other of its instant.
        self.ahead = {}
        if spec.hindsight:
            midnight = clock.day_ends(self.times, spec.timezone)
            for name, until in (("next_hour", np.minimum(self.times + clock.HOUR, midnight)), ("later", midnight)):
                self.ahead[name] = Window(self.times, self.now, self._rows_from(until, self.now))

    def _rows_from(self, since: np.ndarray, wider: np.ndarray) -> np.ndarray:
        return rows_from(self.events["key"], self.events[Col.TIME], self.rows, since, wider)

    def mean(self, window: Window, role: str) -> np.ndarray:
        """Of a tracked column, where it is filled."""
        return ratio(window.total(self.events[role]), window.total(self.events[FILLED + role]) * FIXED_POINT)

    def newcomers(self, window: Window, previous: np.ndarray, unseen_in: Window | None = None) -> np.ndarray:
        """How many different partners, such as cards, a window has; or only those that `unseen_in` had not before."""
        return newcomers(previous, self.events["count"], window.start, window.stop, (unseen_in or window).since)

    def seconds_to(self, positions: np.ndarray, exists: np.ndarray) -> np.ndarray:
        gaps = np.abs(self.times - self.events[Col.TIME].take(positions, mode="clip")) / clock.SECOND
        return np.where(exists, gaps, np.nan)


def entity_features(windows: Windows) -> Features:
    """All the features of an entity's events."""
    events, whole = windows.events, windows.past["all"]
    counts = {name: window.total(events["count"]) for name, window in windows.past.items()}
    yield from ((f"count_{name}", count) for name, count in counts.items())
    if "24h" in counts:
        yield "count_share_24h", ratio(counts["24h"], counts["all"])
    yield "seconds_since_1_back", windows.seconds_to(whole.stop - 1, counts["all"] > 0)
    yield "seconds_since_first", windows.seconds_to(whole.start, counts["all"] > 0)
    if Col.AMOUNT in events:
        yield from _spending(windows, counts)
    if "previous" in events:
        for name, window in windows.past.items():
            if name != "7d":
                yield f"cards_{name}", windows.newcomers(window, events["previous"])
            if window is not whole:
                yield f"new_cards_{name}", windows.newcomers(window, events["previous"], whole)
        for name, window in windows.ahead.items():
            yield f"cards_{name}", windows.newcomers(window, events["previous"])
            yield f"new_cards_{name}", windows.newcomers(window, events["previous"], whole)
    yield from tracked_and_ahead(windows)


def tracked_and_ahead(windows: Windows) -> Features:
    """The features that a card has as any entity does: the tracked averages, and the rest of the day."""
    events, rows = windows.events, windows.rows
    for name, window in (windows.short | {"all": windows.past["all"]} | windows.ahead).items():
        for column in windows.spec.tracked:
            yield f"average_{name}.{column}", windows.mean(window, TRACKED + column)
    for name, window in windows.ahead.items():
        yield f"count_{name}", window.stop - window.start - 1
        if Col.AMOUNT in events:
            yield f"sum_{name}", (window.total(events[Col.AMOUNT]) - events[Col.AMOUNT][rows]) / FIXED_POINT
    if later := windows.ahead.get("later"):
        yield "seconds_to_next", windows.seconds_to(later.start + 1, later.stop - later.start > 1)


def _spending(windows: Windows, counts: Columns) -> Features:
    events, rows, whole = windows.events, windows.rows, windows.past["all"]
    for name, window in windows.short.items():
        yield f"sum_{name}", window.total(events[Col.AMOUNT]) / FIXED_POINT
    mean = ratio(whole.total(events[Col.AMOUNT]), counts["all"])
    yield "mean_all", mean / FIXED_POINT
    yield "amount_to_mean", ratio(events[Col.AMOUNT][rows], mean)
    usual, squares = (ratio(whole.total(events[name]), counts["all"]) for name in ("logs", "squares"))
    yield "amount_z", (events["logs"][rows] - usual) / log_spread(usual, squares)


def log_spread(mean: np.ndarray, mean_square: np.ndarray) -> np.ndarray:
    """The deviation of log amounts. Its floor keeps one or two like amounts from making every other one extreme."""
    return np.sqrt(np.maximum(mean_square - mean * mean, (FIXED_POINT / 4) ** 2))
