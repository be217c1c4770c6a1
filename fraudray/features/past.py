"""Features of a key's past, such as a card's: its strictly earlier rows within the look-back."""

import math
from collections.abc import Sequence

import numpy as np

from fraudray import clock
from fraudray.columns import Col
from fraudray.config.specs import Spec
from fraudray.data.keys import NO_KEY
from fraudray.features.entities import log_spread
from fraudray.features.events import FIXED_POINT, fixed_point, fixed_point_logs
from fraudray.features.ordering import numbered
from fraudray.features.row import Columns, Features, hour_of, kilometres, ratio
from fraudray.features.windows import alike, exceeding, first_rows, key_starts, maxima, totals

WINDOWS = ("1h", "6h", "24h", "48h", "7d")
RECENT_WINDOWS = ("24h", "48h")
LAGS = (1, 2, 3)
STEP, HABIT = "step_", "share_of."
_NIGHT_FROM, _NIGHT_UNTIL = 22, 4
_HOURS_IN_BAND = 4
# By the hour of the day:
_NIGHT = np.array([hour >= _NIGHT_FROM or hour < _NIGHT_UNTIL for hour in range(24)], np.int64)
_BAND = (np.arange(24) - _NIGHT_FROM) % 24 // _HOURS_IN_BAND + 1
_DIAL = np.array(
    [[round(axis(hour * math.pi / 12) * FIXED_POINT) for hour in range(24)] for axis in (math.cos, math.sin)]
)
_SPREE, _MOST_IN_A_SPREE = 3 * clock.DAY, 12
_LARGE = round(math.log(4) * FIXED_POINT)  # times the key's geometric mean


class _Past:
    """The windows behind each wanted row. The longest is called by the look-back's own name, `all`."""

    def __init__(self, spec: Spec, keys: np.ndarray, times: np.ndarray, rows: np.ndarray) -> None:
        self.rows = rows
        spans = {name: clock.duration(name) for name in WINDOWS if clock.duration(name) < spec.lookback_span}
        widest_first, start = {}, key_starts(keys, rows)
        for name, span in reversed((spans | {"all": spec.lookback_span}).items()):
            widest_first[name] = start = first_rows(times, rows, span, start)
        self.start = dict(reversed(widest_first.items()))
        self.stop = first_rows(times, rows, 0, start)
        self.count = {name: self.stop - start for name, start in self.start.items()}
        self.recent = [name for name in RECENT_WINDOWS if name in spans]
        self._kinds: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def total(self, values: np.ndarray, window: str) -> np.ndarray:
        return totals(values, self.start[window], self.stop)

    def earlier(self, values: np.ndarray, lag: int) -> np.ndarray:
        return np.where(self.count["all"] >= lag, values.take(self.stop - lag, mode="clip"), np.nan)

    def seconds_since(self, times: np.ndarray, lag: int) -> np.ndarray:
        gap = (times[self.rows] - times.take(self.stop - lag, mode="clip")) / clock.SECOND
        return np.where(self.count["all"] >= lag, gap, np.nan)

    def alike(self, name: str, keys: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if name not in self._kinds:
            self._kinds[name] = numbered(keys)
        kinds, distinct = self._kinds[name]
        counts, sums = alike(kinds, len(distinct), values, self.rows, self.start["all"], self.stop)
        return np.where(keys[self.rows] == NO_KEY, np.nan, counts), sums


def past_features(
    spec: Spec, key: str, columns: Columns, codes: Columns, rows: np.ndarray, steps: int, habits: Sequence[str]
) -> Features:
    """Features named `KEY.NAME`, and then the last `steps` transactions. `columns` are sorted by `key` and time.

    `habits` are the categorical columns whose values to compare with the key's earlier ones.
    """
    past = _Past(spec, columns[key], columns[Col.TIME], rows)
    hours = hour_of(clock.wall_clock(columns[Col.TIME], spec.timezone))
    yield from ((f"{key}.{name}", values) for name, values in _summaries(spec, past, columns, codes, hours))
    for column in habits:
        counts, _ = past.alike(f"input.{column}", columns[f"input.{column}"], hours)
        yield f"{key}.{HABIT}{column}", ratio(counts, past.count["all"])
    yield from _sequence(spec, past, columns, codes, hours, steps)


def _summaries(spec: Spec, past: _Past, columns: Columns, codes: Columns, hours: np.ndarray) -> Features:
    night = _NIGHT.take(hours)
    yield from _pace(past, columns[Col.TIME])
    yield from _habits(spec, past, columns, hours, night)
    if spec.amount:
        yield from _spending(spec, past, columns, night)
    if spec.category:
        for lag in LAGS:
            yield f"category_{lag}_back", past.earlier(codes[Col.CATEGORY], lag)
    if spec.merchant_location:
        here = columns["merchant_lat"], columns["merchant_lon"]
        before = [past.earlier(degrees, 1) for degrees in here]
        yield "km_from_previous", kilometres(here[0][past.rows], here[1][past.rows], *before)


def _sequence(spec: Spec, past: _Past, columns: Columns, codes: Columns, hours: np.ndarray, steps: int) -> Features:
    """The key's last transactions, newest first, with NaN where it has no more."""
    channels = {"hour": hours} if "hour" in spec.calendar else {}
    channels |= {
        role: source[role] for role, source in ((Col.AMOUNT, columns), (Col.CATEGORY, codes)) if role in source
    }
    for lag in range(1, steps + 1):
        yield f"{STEP}{lag}.seconds_since", past.seconds_since(columns[Col.TIME], lag)
        for name, values in channels.items():
            yield f"{STEP}{lag}.{name}", past.earlier(values, lag)


def _pace(past: _Past, times: np.ndarray) -> Features:
    for window, count in past.count.items():
        yield f"count_{window}", count
    for window in past.recent:
        yield f"count_share_{window}", ratio(past.count[window], past.count["all"])
    for lag in LAGS:
        yield f"seconds_since_{lag}_back", past.seconds_since(times, lag)


def _habits(spec: Spec, past: _Past, columns: Columns, hours: np.ndarray, night: np.ndarray) -> Features:
    """How usual the hour, category and merchant are for this key."""
    if "hour" in spec.calendar:
        for window in past.recent:
            yield f"night_count_{window}", past.total(night, window)
        yield "night_share", ratio(past.total(night, "all"), past.count["all"])
        yield "hour_share", ratio(past.alike("band", _BAND.take(hours), night)[0], past.count["all"])
    for role in (Col.CATEGORY, Col.MERCHANT):
        if role in columns:
            yield f"{role}_share", ratio(past.alike(role, columns[role], night)[0], past.count["all"])
    if "hour" in spec.calendar and spec.category:
        # The mean cosine of the angle, on a 24-hour dial, to the key's earlier rows in this category.
        (counts, across), (_, up) = (
            past.alike(Col.CATEGORY, columns[Col.CATEGORY], axis.take(hours)) for axis in _DIAL
        )
        own_across, own_up = _DIAL[:, hours[past.rows]]
        yield "hour_in_category", ratio(own_across * across + own_up * up, counts * FIXED_POINT**2)


def _spending(spec: Spec, past: _Past, columns: Columns, night: np.ndarray) -> Features:
    amounts = columns[Col.AMOUNT]
    amount = amounts[past.rows]
    fixed = fixed_point(amounts)
    mean = {}
    for window, start in past.start.items():
        total = past.total(fixed, window) / FIXED_POINT
        mean[window] = ratio(total, past.count[window])
        yield f"sum_{window}", total
        yield f"mean_{window}", mean[window]
        if window in (*past.recent, "all"):
            yield f"max_{window}", maxima(amounts, start, past.stop)
    yield "amount_to_mean", ratio(amount, mean["all"])
    if "7d" in past.start:  # a mean that the last week's frauds have not raised
        older = past.start["all"], past.start["7d"]
        older_mean = ratio(totals(fixed, *older) / FIXED_POINT, older[1] - older[0])
        yield "amount_to_older_mean", ratio(amount, older_mean)
        yield "week_to_older_mean", ratio(mean["7d"], older_mean)
    for lag in LAGS:
        yield f"amount_{lag}_back", past.earlier(amounts, lag)

    logs = fixed_point_logs(amounts)
    usual = ratio(past.total(logs, "all"), past.count["all"])
    spread = log_spread(usual, ratio(past.total(logs * logs, "all"), past.count["all"]))
    yield "amount_z", (logs[past.rows] - usual) / spread
    for window in past.recent:
        yield f"mean_{window}_to_mean", ratio(mean[window], mean["all"])
        yield (f"amount_z_{window}", (ratio(past.total(logs, window), past.count[window]) - usual) / spread)
        if "hour" in spec.calendar:
            yield f"night_sum_{window}", past.total(fixed * night, window) / FIXED_POINT
    yield from _large_amounts(past, columns, logs, usual)
    if spec.category:
        counts, sums = past.alike(Col.CATEGORY, columns[Col.CATEGORY], fixed)
        yield "amount_to_category_mean", ratio(amount * counts, sums / FIXED_POINT)


def _large_amounts(past: _Past, columns: Columns, logs: np.ndarray, usual: np.ndarray) -> Features:
    """Whether a spree is under way, and since when."""
    times = columns[Col.TIME]
    starts = first_rows(times, past.rows, _SPREE, past.start["all"])
    count, first, last = exceeding(logs, usual + _LARGE, np.maximum(starts, past.stop - _MOST_IN_A_SPREE), past.stop)
    yield "large_count", count
    for name, rows in (("first", first), ("last", last)):
        yield (
            f"seconds_since_{name}_large",
            np.where(count > 0, (times[past.rows] - times[rows]) / clock.SECOND, np.nan),
        )
