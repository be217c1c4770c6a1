"""Look-alikes: how much a row resembles the last known frauds of its key. They find one person inside a shared key.

A fraud's match with the row is the sum of the rarities of the values that both have, missing ones included.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from fraudray import clock
from fraudray.columns import Col
from fraudray.compiling import compiled
from fraudray.features.feature import Feature, Key, Subject
from fraudray.features.neighbours import NO_NEIGHBOUR, KnownFrauds
from fraudray.features.rarities import UNIT, Rarities, as_bits, fingerprints
from fraudray.features.values import Value, apply, own, ratio

FRAUDS_COMPARED = 16
_RARE_FROM = round(UNIT * np.log(10))  # a value that at most a tenth of the rows have
_CELLS_A_STEP = 1 << 21
_BEST, _MATCH, _MOST, _EQUAL, _RARE, _TOTAL, _FRAUDS = range(7)  # what `_compare` gives for a row
_FRAUD = "the most alike fraud on this {who}"
_REASON = "shares {details:.0f} rare detail(s) with a fraud on this {who} {age:.0f} day(s) ago"
_IF_ZERO = {"details": "this {who} had a fraud {age:.0f} day(s) ago"}


def lookalike_features(key: Key, rarities: Rarities) -> Iterator[Feature]:
    """The row against its key's last known frauds, and then its difference from the best match in each column."""
    roles = tuple(column.role for column in rarities)
    frauds = KnownFrauds(key.spec, key.column, roles)
    compared = apply(_compared, rarities, frauds, frauds.last(FRAUDS_COMPARED), *map(own, roles))
    best, quoted = compared.part(_BEST), {"details": "rare_details", "age": "days_since"}

    def alike(name: str, value: Value, says: str, column: str = "", missing: str = _FRAUD) -> Feature:
        feature = key.feature(name, apply(_if_matched, best, value), Subject.LOOKALIKES, says, missing, column=column)
        others = {blank: f"alike.{key.name}.{other}" for blank, other in quoted.items()}
        words = replace(feature.words, fact=_REASON, others=others, fact_if_zero=_IF_ZERO)
        return replace(feature, name=f"alike.{feature.name}", words=words)

    def minus_best(role: str) -> Value:
        return apply(_minus_best, role, own(role), frauds, best)

    match, mean = compared.part(_MATCH), ratio(compared.part(_TOTAL), compared.part(_FRAUDS))
    yield alike("best_match", match / UNIT, f"the match with {_FRAUD} is {{v:.1f}}")
    share = ratio(match, compared.part(_MOST))
    yield alike("best_share", share, f"the match with {_FRAUD} is {{v:.0%}} of a perfect one")
    yield alike("days_since", minus_best(Col.TIME) / clock.DAY, f"{_FRAUD} was {{v:.0f}} day(s) ago")
    yield alike("equal_columns", compared.part(_EQUAL), f"equals {_FRAUD} in {{v:.0f}} column(s)")
    yield alike("mean_match", mean / UNIT, "the mean match with this {who}'s last known frauds is {v:.1f}")
    yield alike("rare_details", compared.part(_RARE), f"shares {{v:.0f}} rare detail(s) with {_FRAUD}")
    says, missing = f"{{column}} differs by {{v:.4g}} from {_FRAUD}", f"the difference in {{column}} from {_FRAUD}"
    for role in roles:
        yield alike(f"minus.{role}", minus_best(role), says, role.removeprefix("input."), missing)


def is_difference(feature: Feature) -> bool:
    """Whether it is a look-alike's difference in one column."""
    return feature.is_lookalike and bool(feature.words.blanks["column"])


def _if_matched(best: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.where(best == NO_NEIGHBOUR, np.float32(np.nan), values)


def _minus_best(role: str, values: np.ndarray, frauds: pa.Table, best: np.ndarray) -> np.ndarray:
    """Each value less that of the row's best match. Categories differ by 1 or 0."""
    theirs = np.append(frauds[role].to_numpy(), np.zeros(1, values.dtype)).take(best)
    return values != theirs if values.dtype.kind == "u" else values - theirs


def _compared(rarities: Rarities, frauds: pa.Table, places: np.ndarray, *columns: np.ndarray) -> np.ndarray:
    """The results of `_compare`, by rows. Only rows with a fraud are compared, and a few at a time."""
    results, matched = np.zeros((_FRAUDS + 1, len(places)), np.int32), np.flatnonzero(places[:, 0] != NO_NEIGHBOUR)
    results[_BEST] = NO_NEIGHBOUR
    theirs = np.stack([as_bits(frauds[column.role].to_numpy()) for column in rarities], axis=1)
    tables, step = [column.by_fingerprint() for column in rarities], _CELLS_A_STEP // len(columns)
    for start in range(0, len(matched), step):
        rows = matched[start : start + step]
        ours = np.stack([as_bits(column.take(rows)) for column in columns])
        own_rarities = np.stack([table.take(fingerprints(bits)) for table, bits in zip(tables, ours, strict=True)])
        results[:, rows] = _compare(ours.T.copy(), own_rarities.T.copy(), theirs, places[rows]).T
    return results


@compiled
def _compare(ours: np.ndarray, rarities: np.ndarray, theirs: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Compare each row with the frauds at its `places`. Of equal matches, the latest is the best."""
    results = np.zeros((len(ours), _FRAUDS + 1), np.int32)
    for row in range(len(ours)):
        result, values, rarity = results[row], ours[row], rarities[row]
        for place in places[row]:
            if place == NO_NEIGHBOUR:
                break
            fraud, match = theirs[place], 0
            for column in range(len(values)):
                match += rarity[column] * (values[column] == fraud[column])
            if match > result[_MATCH] or not result[_FRAUDS]:
                result[_BEST], result[_MATCH] = place, match
            result[_TOTAL] += match
            result[_FRAUDS] += 1
        fraud, most, equal, rare = theirs[result[_BEST]], 0, 0, 0
        for column in range(len(values)):
            most += rarity[column]
            equal += values[column] == fraud[column]
            rare += (values[column] == fraud[column]) & (rarity[column] >= _RARE_FROM)
        result[_MOST], result[_EQUAL], result[_RARE] = most, equal, rare
    return results
