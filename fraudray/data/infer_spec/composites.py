"""A card's key made of several columns, for a table in which no single column is one."""

import numpy as np

from fraudray import clock
from fraudray.data.infer_spec.draft import Draft, listed, quoted, sql_name
from fraudray.data.infer_spec.kinds import is_numbered
from fraudray.data.infer_spec.leaks import is_known_afterwards
from fraudray.data.infer_spec.profile import Column, count_together

_FEWEST_ISSUERS = 20
_LEAST_GAIN = 0.02  # the share of the rows that a start day must join to others


def composite_card(draft: Draft, holder: Column | None) -> bool:
    """Name the card by a list of columns if some fit, and say whether they do. `holder` is the customer's key."""
    issuer = _first(draft, "bin|iin|first (6|six|8)")
    ending = _first(draft, "last (4|four)|card (suffix|ending)")
    if issuer and ending:
        expiry = [column for column in draft.free if column.says(r"exp|expiry|expiration") and column.is_full]
        return _use(draft, [issuer, ending, *expiry], [ending, *expiry], "together they nearly always name one card")
    serial = next(
        (column for column in draft.free if column.says_only("card|index|number|id") and column.is_within(0, 20)), None
    )
    if holder and (own := ending or serial) and own.says("card|last"):
        return _use(draft, [holder, own], [own], f"{quoted(own.name)} tells only one customer's cards apart")
    series = [column for column in draft.free if is_numbered(column) and column.says("card") and column.is_full]
    issuer = issuer or max(series, key=lambda column: column.distinct, default=None)
    if holder or not issuer or issuer.distinct < _FEWEST_ISSUERS:
        return False
    return _use_account(draft, issuer)


def _first(draft: Draft, name: str) -> Column | None:
    return next(
        (column for column in draft.free if column.says(name) and column.is_whole and column.distinct > 2), None
    )


def _use(draft: Draft, parts: list[Column], private: list[Column], why: str) -> bool:
    draft.set("card", listed(part.name for part in parts), why)
    draft.take(*private)
    return True


def _use_account(draft: Draft, issuer: Column) -> bool:
    """An account, as the rows that share a kind of card, a place, and the day from which some column counts."""
    places = [column for column in draft.free if column.says("address|zip") and not column.says("merchant")]
    place = max((column for column in places if not column.is_flag), key=lambda column: column.distinct, default=None)
    parts, names = [issuer, *filter(None, [place])], [issuer.name]
    age = _age_in_days(draft, parts)
    if place and place.filled < len(place.values):
        sql = f"coalesce(CAST({sql_name(place.name)} AS VARCHAR), '0')"
        names.append(draft.derive("account_place", sql, "an empty part would leave the row without a key"))
    elif place:
        names.append(place.name)
    if age and place:
        draft.add("entities", f"issuer_place: {listed(names)}", "the accounts with one kind of card in one place")
    if age:
        sql = f"{_day_number(draft)} - {sql_name(age.name)}"
        names.append(draft.derive("account_start", sql, f"{quoted(age.name)} grows by one a day, as an age does"))
    if len(names) > 1:
        draft.set("card", listed(names), "no column names a card, but rows that share all these are mostly one account")
    return len(names) > 1


def _day_number(draft: Draft) -> str:
    time = draft.roles["time"]
    if time.is_numeric and draft.times is not None and not draft.time_format:
        unit = np.nanmax(draft.times) / np.nanmax(time.numbers)
        return f"floor({sql_name(time.name)} / {round(clock.DAY / unit)})"
    return f"date_diff('day', DATE '1970-01-01', {sql_name(time.name)})"


def _age_in_days(draft: Draft, parts: list[Column]) -> Column | None:
    """The column that counts days from a day of the account's own.

    Taking it from the row's day then gives one account's rows the same number. Adding it, as a control, does not.
    """
    if draft.times is None:
        return None
    days, gains = draft.times // clock.DAY, {}
    for column in draft.free:
        if column.is_whole and column.distinct > 30 and column.filled > len(days) * 0.8 and column not in parts:
            rows = (column.numbers > 0) & np.isfinite(days)
            codes = [part.codes[rows] for part in parts]
            taken, added = (count_together(*codes, days[rows] + sign * column.numbers[rows]) for sign in (-1, 1))
            gains[column] = 0 if is_known_afterwards(column) else (added - taken) / len(days)
    enough = max(_LEAST_GAIN, max(gains.values(), default=0) * 0.7)
    return next((column for column, gain in gains.items() if gain >= enough), None)
