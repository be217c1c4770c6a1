"""How familiar a card and an entity are to each other. These features need only the card's rows."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from fraudray.columns import Col
from fraudray.features.aggregates import Aggregate
from fraudray.features.feature import Feature, Habit, Key, Subject, in_words
from fraudray.features.sources import common
from fraudray.features.values import Input, Value
from fraudray.features.windows import Past, Window

_WINDOWS = ("24h", "7d")


def pair_features(entity: Key) -> Iterator[Feature]:
    """How often the card used this entity, and how many of its kind."""
    windows, keys = common.past_windows(entity.spec, _WINDOWS, Past.in_days), Input(entity.column)
    habit = Habit(f"{entity.name}.pair_count_all", f"this {in_words(entity.name)}", is_count=True)

    def uses(window: Window) -> Value:
        return Aggregate(Col.CARD, "count", None, window, same=keys)

    def familiarity(name: str, value: Value, says: str, window: str, never: str, **more: Any) -> Feature:
        words = says, "this card's use of the {who}"
        feature = entity.feature(name, value, Subject.FAMILIARITY, *words, window, below=((1, never),), **more)
        return replace(feature, by=Col.CARD)

    for name, window in windows.items():
        if name != "7d":
            says = "this card used this {who} {v:,.0f} time(s) in the last {w}"
            never = "this card did not use this {who} in the last {w}"
            more = {"telling": "low", "habit": habit} if name == "all" else {"telling": "high"}
            yield familiarity(f"pair_count_{name}", uses(window), says, name, never, **more)
            choices = Aggregate(Col.CARD, "distinct", keys, window)
            says = "this card used {v:,.0f} different {who}(s) in the last {w}"
            below = ((2, says.replace("different ", "")),)
            feature = entity.feature(
                f"pair_choices_{name}", choices, Subject.CHOICES, says, "the card", name, below=below, telling="high"
            )
            yield replace(feature, by=Col.CARD)
        if name != "all":
            says = "this card had used this {who} {v:,.0f} time(s) before the last {w}"
            never, before = "this card had not used this {who} before the last {w}", uses(windows["all"]) - uses(window)
            yield familiarity(f"pair_count_before_{name}", before, says, name, never, telling="low")
    if later := common.windows_ahead(entity.spec).get("later"):
        says = "this card used this {who} {v:,.0f} more time(s) {ahead}"
        yield familiarity(
            "pair_count_later", uses(later) - 1, says, "later", "this card did not use this {who} again {ahead}"
        )
