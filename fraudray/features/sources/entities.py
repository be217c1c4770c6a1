"""Features of an entity, such as a device, from its rows with every card."""

from collections.abc import Iterator, Mapping

from fraudray import clock
from fraudray.columns import Col
from fraudray.features.aggregates import AMOUNT, FIXED_POINT, Aggregate, fixed_point
from fraudray.features.feature import Feature, Key, Subject
from fraudray.features.sources import common
from fraudray.features.values import Input, Own
from fraudray.features.windows import Past, Window

_WINDOWS = ("1h", "24h", "7d")


def entity_features(entity: Key) -> Iterator[Feature]:
    """The entity's pace, its spending, and the cards that use it."""
    windows = common.past_windows(entity.spec, _WINDOWS, Past.in_days)
    yield from _pace(entity, windows)
    if entity.spec.amount:
        yield from _spending(entity, windows)
    if entity.spec.card:
        yield from _cards(entity, windows)


def _pace(entity: Key, windows: Mapping[str, Past]) -> Iterator[Feature]:
    for name, window in windows.items():
        says = "this {who} had {v:,.0f} transaction(s) in the last {w}"
        count, more = common.count(entity, window), common.part_of_whole(entity, "count", name)
        yield entity.feature(f"count_{name}", count, Subject.PACE, says, window=name, **more)
    if "24h" in windows:
        yield common.count_share(entity, windows, "24h")
    wait = Aggregate(entity.column, "seconds_since", None, windows["all"])
    yield entity.feature("seconds_since_1_back", wait, Subject.PACE, "this {who}'s {nth} was {wait} earlier")
    age = Aggregate(entity.column, "seconds_since_first", None, windows["all"])
    # Any key that is used now and then was "first seen" near the start of the look-back.
    below = ((entity.spec.lookback_span / clock.SECOND / 4, "this {who} is new: it was first seen {wait} earlier"),)
    says = "this {who} has been in use for {wait} or more"
    yield entity.feature("seconds_since_first", age, Subject.FAMILIARITY, says, below=below, telling="low")


def _spending(entity: Key, windows: Mapping[str, Past]) -> Iterator[Feature]:
    for name in common.SHORT_WINDOWS:
        if name in windows:
            spent = Aggregate(entity.column, "sum", AMOUNT, windows[name])
            says = "this {who}'s payments came to {money} in the last {w}"
            yield entity.feature(f"sum_{name}", spent, Subject.SPENDING, says, window=name)
    mean = common.mean_of_integers(entity, fixed_point(AMOUNT), windows["all"])
    yield common.mean_amount(entity, "all", mean / FIXED_POINT)
    yield common.amount_to_mean(entity, Own(fixed_point(AMOUNT)), mean)
    yield common.amount_z(entity, windows["all"])


def _cards(entity: Key, windows: Mapping[str, Past]) -> Iterator[Feature]:
    """How many cards used the entity, and how many of them had not before."""
    ahead = common.windows_ahead(entity.spec)
    both: dict[str, Window] = {**windows, **ahead}
    for name, window in both.items():
        when = ", from this transaction on {ahead}" if name in ahead else " in the last {w}"
        if name != "7d":
            cards = Aggregate(entity.column, "distinct", Input(Col.CARD), window)
            says = "this {who} was used by {v:,.0f} card(s)" + when
            yield entity.feature(f"cards_{name}", cards, Subject.CARDS, says, "the {who}", name, telling="high")
        if name != "all":
            new_cards = Aggregate(entity.column, "distinct", Input(Col.CARD), window, unseen_in=windows["all"])
            says = "this {who} was used by {v:,.0f} new card(s)" + when
            yield entity.feature(f"new_cards_{name}", new_cards, Subject.CARDS, says, "the {who}", name, telling="high")
