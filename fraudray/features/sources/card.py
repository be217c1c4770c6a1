"""Features of the card's strictly earlier rows within the look-back. A row without a card has an empty past."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fraudray import clock
from fraudray.columns import Col
from fraudray.config.specs import Spec
from fraudray.features.aggregates import AMOUNT, FIXED_POINT, LOG_AMOUNT, Aggregate, seconds_from
from fraudray.features.feature import Fact, Feature, Habit, Key, Subject, in_words
from fraudray.features.kernels import exceeding
from fraudray.features.sources import common
from fraudray.features.sources.row import HOUR_HABIT, Codes, habit_of, hour_of, kilometres
from fraudray.features.values import Input, Own, Value, apply, own, ratio
from fraudray.features.windows import TIME, Past

_WINDOWS = ("1h", "6h", "24h", "48h", "7d")
_RECENT_WINDOWS = ("24h", "48h")
_LAGS = (1, 2, 3)
_NIGHT_FROM, _NIGHT_UNTIL = 22, 4
_HOURS_IN_BAND = 4
# By the hour of the day:
_NIGHT = tuple(int(hour >= _NIGHT_FROM or hour < _NIGHT_UNTIL) for hour in range(24))
_BAND = tuple((hour - _NIGHT_FROM) % 24 // _HOURS_IN_BAND + 1 for hour in range(24))
_DIAL = [tuple(round(axis(hour * math.pi / 12) * FIXED_POINT) for hour in range(24)) for axis in (math.cos, math.sin)]
_SPREE, _MOST_IN_A_SPREE = 3 * clock.DAY, 12
_LARGE = round(math.log(4) * FIXED_POINT)  # times the card's geometric mean
_CATEGORY = Input(Col.CATEGORY)
_THE_NTH = "this card's {nth}"
Windows = Mapping[str, Past]


def card_features(card: Key) -> Iterator[Feature]:
    """The card's pace, habits and spending, and its last few transactions."""
    spec, windows = card.spec, common.past_windows(card.spec, _WINDOWS)
    yield from _pace(card, windows)
    yield from _habits(card, windows)
    if spec.amount:
        yield from _spending(card, windows)
        yield from _recent_spending(card, windows)
        yield from _large_amounts(card, windows["all"])
    if spec.amount and spec.category:
        count = Aggregate(Col.CARD, "count", None, windows["all"], same=_CATEGORY)
        times = ratio(own(Col.AMOUNT) * count, Aggregate(Col.CARD, "sum", AMOUNT, windows["all"], same=_CATEGORY))
        words = "amount is {times} this card's mean in this category", "this card's mean in the category"
        yield card.feature("amount_to_category_mean", times, common.OF_THE_AMOUNT, *words)
    if spec.category:
        yield from (_earlier_category(card, lag) for lag in _LAGS)
    if spec.merchant_location:
        degrees = "merchant_lat", "merchant_lon"
        distance = apply(kilometres, *map(own, degrees), *(_earlier(spec, Input(name), 1) for name in degrees))
        words = "{v:,.0f} km from this card's previous merchant", "the distance from the previous merchant"
        yield card.feature("km_from_previous", distance, Fact(None, Subject.DISTANCE), *words)
    for column in spec.categorical:
        share, fact = _share_of_same(card, Input(f"input.{column}")), Fact(None, f"input.{column}")
        words = "{v:.0%} of this card's transactions have this {column}", "this card's usual {column}"
        yield card.feature(
            f"share_of.{column}",
            share,
            fact,
            *words,
            column=in_words(column),
            telling="low",
            habit=habit_of(fact.subject),
        )


def sequence_features(card: Key, steps: int) -> Iterator[Feature]:
    """The card's last transactions, newest first, with missing values where it has no more."""
    spec = card.spec
    for step in range(1, steps + 1):
        channels = {"seconds_since": _seconds_since(card, step)}
        if "hour" in spec.calendar:
            says, hour = (
                "this card's {nth} was between {v:02.0f}:00 and {v:02.0f}:59",
                _earlier(spec, _hours(spec), step),
            )
            channels["hour"] = card.feature("hour", hour, Subject.PACE, says, _THE_NTH, nth=step)
        if spec.amount:
            channels["amount"] = _earlier_amount(card, step)
        if spec.category:
            channels["category"] = _earlier_category(card, step)
        yield from (replace(feature, name=f"step_{step}.{name}", step=step) for name, feature in channels.items())


def _hours(spec: Spec) -> Value:
    return apply(hour_of, apply(clock.wall_clock, TIME, spec.timezone))


def _by_hour(spec: Spec, table: tuple[int, ...]) -> Value:
    return apply(np.take, table, _hours(spec))


def _recent(windows: Windows) -> list[str]:
    return [name for name in _RECENT_WINDOWS if name in windows]


def _earlier(spec: Spec, series: Value, lag: int) -> Value:
    return Aggregate(Col.CARD, "last", series, Past(spec.lookback_span), nth=lag)


def _seconds_since(card: Key, lag: int) -> Feature:
    wait = Aggregate(Col.CARD, "seconds_since", None, Past(card.spec.lookback_span), nth=lag)
    says = "this card's {nth} was {wait} earlier"
    return card.feature(f"seconds_since_{lag}_back", wait, Subject.PACE, says, _THE_NTH, nth=lag)


def _earlier_amount(card: Key, lag: int) -> Feature:
    amount, says = _earlier(card.spec, AMOUNT, lag), "this card's {nth} was for {money}"
    return card.feature(f"amount_{lag}_back", amount, Subject.SPENDING, says, _THE_NTH, nth=lag)


def _earlier_category(card: Key, lag: int) -> Feature:
    code = Codes(Col.CATEGORY, _earlier(card.spec, _CATEGORY, lag))
    words = "this card's {nth} was in {value}", "the category of this card's {nth}"
    feature = card.feature(f"category_{lag}_back", code, Subject.CATEGORIES, *words, nth=lag)
    return replace(feature, vocabulary=Col.CATEGORY)


def _share_of_same(card: Key, series: Value) -> Value:
    """The share of the card's earlier rows that have the row's own value."""
    whole = Past(card.spec.lookback_span)
    return ratio(Aggregate(Col.CARD, "count", None, whole, same=series), common.count(card, whole))


def _pace(card: Key, windows: Windows) -> Iterator[Feature]:
    for name, window in windows.items():
        says = "this card made {v:,.0f} transaction(s) in the last {w}"
        count, more = common.count(card, window), common.part_of_whole(card, "count", name)
        yield card.feature(f"count_{name}", count, Subject.PACE, says, window=name, **more)
    yield from (common.count_share(card, windows, name) for name in _recent(windows))
    yield from (_seconds_since(card, lag) for lag in _LAGS)


def _habits(card: Key, windows: Windows) -> Iterator[Feature]:
    """How usual the hour, category and merchant are for this card."""
    spec, whole, of_the_hour = card.spec, windows["all"], Fact(None, Subject.HOUR)
    if "hour" in spec.calendar:
        night = _by_hour(spec, _NIGHT)
        for name in _recent(windows):
            count = Aggregate(Col.CARD, "count", None, windows[name], where=night)
            says = "this card made {v:,.0f} night-time transaction(s) in the last {w}"
            yield card.feature(f"night_count_{name}", count, Subject.PACE, says, window=name, telling="high")
        share = ratio(Aggregate(Col.CARD, "count", None, whole, where=night), common.count(card, whole))
        says = "{v:.0%} of this card's transactions are at night"
        yield card.feature("night_share", share, of_the_hour, says, telling="never", habit=HOUR_HABIT)
        says = "{v:.0%} of this card's transactions are at this time of day"
        share = _share_of_same(card, _by_hour(spec, _BAND))
        yield card.feature("hour_share", share, of_the_hour, says, telling="low", habit=HOUR_HABIT)
    if spec.category:
        words = "{v:.0%} of this card's transactions are in this category", "this card's use of the category"
        share, fact = _share_of_same(card, _CATEGORY), Fact(None, Subject.CATEGORY)
        yield card.feature("category_share", share, fact, *words, telling="low", habit=habit_of(Col.CATEGORY))
    if spec.merchant:
        share, fact = _share_of_same(card, Input(Col.MERCHANT)), Fact(Col.MERCHANT, Subject.FAMILIARITY)
        words = "{v:.0%} of this card's transactions are at this merchant", "this card's use of the merchant"
        habit = Habit("card.merchant_share", "this merchant")
        yield card.feature("merchant_share", share, fact, *words, telling="low", habit=habit)
    if "hour" in spec.calendar and spec.category:
        # The mean cosine of the angle, on a 24-hour dial, to the card's earlier rows in this category.
        axes = (_by_hour(spec, axis) for axis in _DIAL)
        across, up = (Own(axis) * Aggregate(Col.CARD, "total", axis, whole, same=_CATEGORY) for axis in axes)
        cosine = ratio(across + up, Aggregate(Col.CARD, "count", None, whole, same=_CATEGORY) * FIXED_POINT**2)
        usual = "this card's usual time of day in this category"
        below = (0, f"made over 6 hours from {usual}"), (0.5, f"made at a time that only loosely fits {usual}")
        more: dict[str, Any] = {"below": below, "telling": "low", "others": {"hour": "hour"}}
        more["fact"] = "{says}, between {hour:02.0f}:00 and {hour:02.0f}:59"
        yield card.feature("hour_in_category", cosine, of_the_hour, f"made within 4 hours of {usual}", usual, **more)


def _mean(window: Past) -> Value:
    return Aggregate(Col.CARD, "mean", AMOUNT, window)


def _spending(card: Key, windows: Windows) -> Iterator[Feature]:
    for name, window in windows.items():
        spent, says = Aggregate(Col.CARD, "sum", AMOUNT, window), "this card spent {money} in the last {w}"
        yield card.feature(
            f"sum_{name}", spent, Subject.SPENDING, says, window=name, **common.part_of_whole(card, "sum", name)
        )
        yield common.mean_amount(card, name, _mean(window))
        if name in (*_RECENT_WINDOWS, "all"):
            largest = Aggregate(Col.CARD, "max", AMOUNT, window)
            says = "this card's largest amount in the last {w} is {money}"
            yield card.feature(f"max_{name}", largest, Subject.SPENDING, says, window=name)
    yield common.amount_to_mean(card, own(Col.AMOUNT), _mean(windows["all"]))
    if week := windows.get("7d"):
        older = _mean(replace(windows["all"], gap=week.span))  # which the last week's frauds have not raised
        words = "amount is {times} this card's mean before the last week", "this card's mean before the last week"
        yield card.feature("amount_to_older_mean", ratio(own(Col.AMOUNT), older), common.OF_THE_AMOUNT, *words)
        says = "this card's mean amount in the last week is {times} its mean before that"
        missing = "the change in this card's mean amount"
        yield card.feature("week_to_older_mean", ratio(_mean(week), older), Subject.SPENDING, says, missing)
    yield from (_earlier_amount(card, lag) for lag in _LAGS)
    yield common.amount_z(card, windows["all"])


def _recent_spending(card: Key, windows: Windows) -> Iterator[Feature]:
    """The last day or two against the whole look-back."""
    whole = windows["all"]
    for name in _recent(windows):
        window = windows[name]
        says = "this card's mean amount in the last {w} is {times} its {long} mean"
        yield card.feature(f"mean_{name}_to_mean", ratio(_mean(window), _mean(whole)), Subject.SPENDING, says, "", name)
        deviations = common.log_deviations(card, common.mean_of_integers(card, LOG_AMOUNT, window), whole)
        says = "this card's amounts in the last {w} are {deviations} its usual"
        plainer = f"card.mean_{name}_to_mean"
        yield card.feature(f"amount_z_{name}", deviations, Subject.SPENDING, says, window=name, plainer=plainer)
        if "hour" in card.spec.calendar:
            spent = Aggregate(Col.CARD, "sum", AMOUNT, window, where=_by_hour(card.spec, _NIGHT))
            says = "this card spent {money} at night in the last {w}"
            yield card.feature(f"night_sum_{name}", spent, Subject.SPENDING, says, window=name, telling="high")


def _large_amounts(card: Key, whole: Past) -> Iterator[Feature]:
    """Whether a spree is under way, and since when."""
    spree, limit = Past(min(_SPREE, whole.span)), common.mean_of_integers(card, LOG_AMOUNT, whole) + _LARGE
    start, stop = spree.start(Col.CARD), spree.stop(Col.CARD)
    large = apply(exceeding, LOG_AMOUNT, limit, apply(np.maximum, start, stop - _MOST_IN_A_SPREE), stop)
    count, first, last = map(large.part, range(3))
    says = "this card made {v:,.0f} unusually large payment(s) in the last 3 days"
    yield card.feature("large_count", count, Subject.SPENDING, says, telling="high")
    for name, rows, says in (
        ("first", first, "this card's unusually large payments began {wait} earlier"),
        ("last", last, "this card made an unusually large payment {wait} earlier"),
    ):
        wait = seconds_from(rows, apply(np.greater, count, 0))
        yield card.feature(f"seconds_since_{name}_large", wait, Subject.SPENDING, says, "a recent large payment")
