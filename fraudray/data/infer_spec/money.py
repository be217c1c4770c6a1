"""The amount and its currency."""

import re

import numpy as np

from fraudray.data.infer_spec.draft import Draft, quoted
from fraudray.data.infer_spec.leaks import ABOUT_THE_PAST, is_known_afterwards
from fraudray.data.infer_spec.profile import Column
from fraudray.data.reading.batch import matches

_NAMES = ("amount", "total|gross", "value", "price|cost|sum|spend")
_PLAIN = r"transaction|payment|purchase|order|auth\w*|charged?|billing|grand|cents|minor|in"
_CONVERTED = r"usd|eur|gbp|converted|base|reporting|normali[sz]ed"
_OTHER_MONEY = r"fees?|tax|balance|limit|discount|tip|cashback|refund|shipping|unit"
_NOT_THE_AMOUNT = (
    rf"{_OTHER_MONEY}|{ABOUT_THE_PAST}|avg|average|mean|median|std|max|min|ratio|last|count|number|items?|lifetime"
    r"|daily|monthly|log|scaled|\d+"
)


def choose_amount(draft: Draft) -> None:
    """Name the amount and its currency. An amount that is converted already spares the user the rates."""
    named = [column for column in draft.free if column.says("|".join(_NAMES)) and _could_be_amount(column)]
    if not named:
        draft.suggest("amount", "?", "not found; name it if there is one")
        return
    amount = min(named, key=_rank)
    draft.assign("amount", amount, "its name and values fit", named)
    if not (currencies := [column for column in draft.free if column.currencies]):
        return
    # billing_currency goes with billing_amount, and a plain `currency` with any other.
    column = max(currencies, key=lambda column: (len({*column.words} & {*amount.words}), -len(column.words)))
    codes = [code for code, _ in column.currencies.most_common() if re.fullmatch(r".{1,3}|[A-Z ]{1,24}", code)]
    if any(len(column.currencies) > 1 for column in currencies):
        for other in list(draft.free):
            is_money = other.says(f"amount|price|{_OTHER_MONEY}") and other.is_numeric and not other.is_flag
            if is_money and not other.says(f"{_CONVERTED}|ratio|count"):
                draft.leave_out(other, "money in several currencies")
    if amount.says(_CONVERTED) and not column.says(_CONVERTED):
        draft.set("currency", "none", f"by its name, the amount is converted already from {quoted(column.name)}")
        return
    draft.set("currency", quoted(column.name), "or none, if the amounts are all in one currency already")
    if amount.says("minor|cents") or _is_in_minor_units(amount, column):
        draft.set("minor_units", "true", "amounts seem to be whole cents, yen and so on; false if they are not")
    if len(column.currencies) == len(codes) == 1:
        draft.set("rates", f"{{{quoted(codes[0])}: 1}}", "a row in any other currency is rejected")
        return
    draft.set("rates", "", "NEEDED: what one unit of each currency is worth in the one whose rate is 1")
    for place, code in enumerate(codes):
        draft.add("rates", f"# {quoted(code)}: ?" if place else f"{quoted(code)}: 1")
    draft.needed.add("rates")
    draft.warnings.append(
        f"Column '{column.name}' holds several currencies. Fill in the lines under 'rates:' before training."
    )


def _is_in_minor_units(amount: Column, currency: Column) -> bool:
    """Whether amounts in a currency such as the dollar are all whole, and typically in the thousands."""
    is_strong = matches(currency.text, "(?i)USD|EUR|GBP|CHF|CAD|AUD|840|978|826")
    numbers = np.abs(amount.numbers[is_strong & np.isfinite(amount.numbers)])
    return bool(len(numbers)) and not (numbers % 1).any() and bool(np.median(numbers) >= 1000)


def _could_be_amount(column: Column) -> bool:
    is_number = column.is_numeric and not column.looks_like(r"\pL+")
    return is_number and not column.says(_NOT_THE_AMOUNT) and not is_known_afterwards(column)


def _rank(column: Column) -> tuple[bool, bool, int, bool]:
    place = next(place for place, name in enumerate(_NAMES) if column.says(name))
    is_plain = column.says_only("|".join([*_NAMES, _PLAIN, _CONVERTED]))
    return not column.is_full, not is_plain, place, not column.says(_CONVERTED)
