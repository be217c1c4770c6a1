"""The windows and the features that the card and the entities have in common."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fraudray import clock
from fraudray.config.specs import Spec
from fraudray.data.reading.rows import TRACKED
from fraudray.features.aggregates import AMOUNT, FIXED_POINT, LOG_AMOUNT, Aggregate, fixed_point, missing_without
from fraudray.features.feature import Fact, Feature, Key, Subject, in_words
from fraudray.features.values import Input, Own, Value, apply, ratio
from fraudray.features.windows import Ahead, Past, Window

OF_THE_AMOUNT = Fact(None, Subject.AMOUNT)
SHORT_WINDOWS = ("1h", "24h")


def past_windows(spec: Spec, names: Iterable[str], form: Callable[[int], Past] = Past) -> dict[str, Past]:
    """Those of the named windows that are shorter than the look-back, and then the look-back's own, called `all`."""
    spans = {name: span for name in names if (span := clock.duration(name)) < spec.lookback_span}
    return {name: form(span) for name, span in (spans | {"all": spec.lookback_span}).items()}


def windows_ahead(spec: Spec) -> dict[str, Ahead]:
    """The windows that `hindsight` allows."""
    return {"next_hour": Ahead(spec.timezone, clock.HOUR), "later": Ahead(spec.timezone)} if spec.hindsight else {}


def count(key: Key, window: Window) -> Value:
    return Aggregate(key.column, "count", None, window)


def mean_of_integers(key: Key, series: Value, window: Window) -> Value:
    return ratio(Aggregate(key.column, "total", series, window), count(key, window))


def log_deviations(key: Key, logs: Value, whole: Window) -> Value:
    """How many deviations some log amounts lie above the key's usual one."""
    usual = mean_of_integers(key, LOG_AMOUNT, whole)
    return (logs - usual) / apply(_log_spread, usual, mean_of_integers(key, LOG_AMOUNT * LOG_AMOUNT, whole))


def _log_spread(mean: np.ndarray, mean_square: np.ndarray) -> np.ndarray:
    """The deviation of log amounts. Its floor keeps one or two like amounts from making every other one extreme."""
    return np.sqrt(np.maximum(mean_square - mean * mean, (FIXED_POINT / 4) ** 2))


def part_of_whole(key: Key, measure: str, window: str) -> dict[str, Any]:
    """The words that set a count or a sum in a window against the rest of the look-back."""
    return {} if window == "all" else {"whole": f"{key.name}.{measure}_all", "telling": "high"}


def count_share(key: Key, windows: Mapping[str, Past], name: str) -> Feature:
    share = ratio(count(key, windows[name]), count(key, windows["all"]))
    says = "{v:.0%} of this {who}'s transactions in {all} fell in the last {w}"
    plainer = f"{key.name}.count_{name}"
    return key.feature(f"count_share_{name}", share, Subject.PACE, says, window=name, telling="high", plainer=plainer)


def mean_amount(key: Key, name: str, mean: Value) -> Feature:
    says = "this {who}'s mean amount in the last {w} is {money}"
    return key.feature(f"mean_{name}", mean, Subject.SPENDING, says, window=name)


def amount_to_mean(key: Key, amount: Value, mean: Value) -> Feature:
    says = "amount is {times} this {who}'s {long} mean"
    return key.feature("amount_to_mean", ratio(amount, mean), OF_THE_AMOUNT, says, "this {who}'s mean amount")


def amount_z(key: Key, whole: Window) -> Feature:
    deviations = log_deviations(key, Own(LOG_AMOUNT), whole)
    says = "amount is {deviations} this {who}'s usual"
    return key.feature("amount_z", deviations, OF_THE_AMOUNT, says, plainer=f"{key.name}.amount_to_mean")


def tracked_averages(key: Key) -> Iterator[Feature]:
    """The mean of each `tracked` column, in the past and with hindsight."""
    ahead = windows_ahead(key.spec)
    for name, window in (past_windows(key.spec, SHORT_WINDOWS, Past.in_days) | ahead).items():
        says = "{column} averaged {v:.3g} for this {who} in the last {w}"
        missing = "this {who}'s average {column} in the last {w}"
        if name in ahead:
            says = "{column} averages {v:.3g} for this {who}, from this transaction on {ahead}"
            missing = "this {who}'s average {column} {ahead}"
        for column in key.spec.tracked:
            mean = Aggregate(key.column, "mean", Input(TRACKED + column), window)
            share = "{v:.0%} of this {who}'s transactions " + (
                "from this one on {ahead}" if name in ahead else "in the last {w}"
            )
            words = (share + ' were "{column}"' if _is_condition(key.spec, column) else says), missing
            yield key.feature(
                f"average_{name}.{column}", mean, f"average {column}", *words, name, column=in_words(column)
            )


def _is_condition(spec: Spec, column: str) -> bool:
    """Whether a column is derived by a test of another, so that its mean is a share."""
    derived = spec.lineage.derived(column)
    return bool(derived and re.match(r"\(c0 (=|!=|[<>]=?|IN|NOT IN|IS) ", spec.lineage.expression(derived).sql))


def rest_of_day(key: Key) -> Iterator[Feature]:
    """With hindsight, the key's further transactions on the row's day."""
    ahead, amounts = windows_ahead(key.spec), fixed_point(AMOUNT)
    for name, window in ahead.items():
        says = "this {who} had {v:,.0f} more transaction(s) {ahead}"
        yield key.feature(f"count_{name}", count(key, window) - 1, Subject.PACE, says, "the {who}", name)
        if key.spec.amount:
            further = (Aggregate(key.column, "total", amounts, window) - Own(amounts)) / FIXED_POINT
            says = "this {who}'s further payments {ahead} came to {money}"
            yield key.feature(f"sum_{name}", further, Subject.SPENDING, says, "the {who}", name)
    if ahead:
        wait = Aggregate(key.column, "seconds_to_next", None, ahead["later"])
        words = "this {who}'s next transaction came {wait} later", "a later transaction of this {who} that day"
        yield key.feature("seconds_to_next", wait, Subject.PACE, *words)


def missing_without_key(features: Iterable[Feature]) -> Iterator[Feature]:
    """The features, with no value for a row that lacks the key that they are computed by."""
    return (replace(feature, value=missing_without(Input(feature.by), feature.value)) for feature in features)
