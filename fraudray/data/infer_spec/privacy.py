"""Columns that hold personal data or card numbers, which are never proposed as features or as the id."""

import re

import pyarrow.compute as pc

from fraudray.data.infer_spec.profile import Column
from fraudray.data.reading.values.card_numbers import LONG_NUMBER, SHORTEST_CARD

EMAIL = r"\S+@\S+\.\S+"
IP_ADDRESS = r"\d{1,3}(\.\d{1,3}){3}|([\da-fA-F]{0,4}:){3,7}[\da-fA-F.]{0,15}"
MASKED_CARD = r"(\d[ -]?){0,8}([*xX#•][ -]?){4,12}\d{4}"
_TRAITS = r"gender|sex|race|ethnicity|religion|nationality|marital|job|occupation|income|salary"
_DETAILS = (
    r"(sur|nick|f|l)?name|address|city|zip|email|phone|mobile|dob|birth\w*|born|ssn|passport|cpf|iban|cv[vc]|expiry"
    r"|expiration|exp (date|month|year)|last (4|four)|ip|(customer|home) location"
)
_POSITION = r"lat(itude)?|lo?ng|lon(gitude)?"
# With one of these words, a column says something about a detail, and does not hold it.
_ABOUT = (
    r"pop(ulation)?|flag|count|match(es|ed)?|mismatch|distance|domain|result|check|valid|verified|similarity|score"
    r"|status|risk|type|country|is|has|same|days|changed|provider|carrier"
)
_THINGS = (
    r"merchant|product|item|bank|issuer|browser|os|brand|category|channel|method|network|plan|currency|region|market"
    r"|segment|campaign|program|tier|rule|model|gateway|acquirer|processor|scheme"
)
_PERSON = r"customer|recipient|owner|purchaser|person|contact"
_FULL_NAME = r"\p{Lu}[\pL.'-]*,?( \pL[\pL.'-]*){0,2} \p{Lu}[\pL.'-]*"
_LUHN_DOUBLED = "0246813579"


def is_personal(column: Column) -> bool:
    """Whether a column says who somebody is, what they are like or where they live, by its name or by its values."""
    is_age = column.says("age") and column.says_only(f"age|card|years?|group|band|{_PERSON}")
    is_age = is_age and (column.says(_PERSON) or not column.says("card"))  # the card holder's, but not the card's
    return is_age or column.says(_TRAITS) or identifies_people(column) or _holds_details(column)


def identifies_people(column: Column) -> bool:
    """Whether a column holds names, addresses or contact details. One e-mail address among its values is enough."""
    return _is_named_detail(column) or _names_people(column) or column.has(EMAIL)


def _is_named_detail(column: Column) -> bool:
    if column.says_only("first|last"):
        return True
    is_region_code = column.says_only(r"address|\d") and column.is_within(0, 999)
    is_detail = column.says(_DETAILS) and not column.says(_THINGS) and not is_region_code
    return (is_detail or column.says(_POSITION)) and not column.says(_ABOUT)


def _names_people(column: Column) -> bool:
    """Whether a column names people: by a name such as payee, one such as payee_1 over full names, or many names."""
    if column.is_numeric:
        return False
    if column.says(_PERSON) and column.says_only(f"{_PERSON}|account|card|nm"):
        return True
    is_likely = column.says(_PERSON) or (column.distinct > 50 and not column.says(_THINGS))
    return is_likely and column.looks_like(_FULL_NAME, 0.7)


def _holds_details(column: Column) -> bool:
    return column.looks_like(rf"(\d[ -]?){{12,18}}\d|{MASKED_CARD}|\S+@\S+|{IP_ADDRESS}", 0.5)


def holds_card_numbers(column: Column) -> bool:
    """Whether most values hold a number that passes the Luhn check, as only one other long number in ten does."""
    first = pc.replace_substring_regex(column.text.drop_null().unique()[:200], r"\.0+$", "")
    numbers = pc.extract_regex(first, f"(?P<number>{LONG_NUMBER})").drop_null().flatten()[0].to_pylist()
    return sum(_is_card_number(re.sub(r"\D", "", number)) for number in numbers) * 2 > len(first)


def _is_card_number(text: str) -> bool:
    if not re.fullmatch(r"[0-9]{13,19}", text):
        return False
    digits = [*text[::-2], *(_LUHN_DOUBLED[int(digit)] for digit in text[-2::-2])]
    return sum(map(int, digits)) % 10 == 0


def holds_key(column: Column, key: Column) -> bool:
    """Whether most values hold their own row's key."""
    pairs = zip(column.text[:200].to_pylist(), key.text[:200].to_pylist(), strict=True)
    squeezed = [[re.sub(r"[\W_]", "", text).lower() for text in pair] for pair in pairs if all(pair)]
    return sum(len(own) >= SHORTEST_CARD and own in text for text, own in squeezed) * 2 > len(squeezed)
