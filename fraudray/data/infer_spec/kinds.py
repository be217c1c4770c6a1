"""What a column is the key of, if anything: a card, a customer, a device and so on."""

import re

from fraudray.data.infer_spec.dates import readings_of
from fraudray.data.infer_spec.leaks import is_known_afterwards
from fraudray.data.infer_spec.privacy import EMAIL, IP_ADDRESS, MASKED_CARD, holds_card_numbers
from fraudray.data.infer_spec.profile import Column

KEY_WORDS = r"id|number|token|hash(ed)?|fingerprint|fp|reference|masked|sha|md"
OTHER, USER_AGENT = "other", "user_agent"
# In the order in which entities are proposed.
_KINDS = {
    "card": "card|instrument",
    "customer": "customer",
    "account": "account|iban",
    "device": "device|cookie|browser|visitor|imei|mac",
    "ip": "ip|ipv",
    "email": "email",
    "merchant": "merchant",
    "terminal": "terminal",
    "recipient": "recipient",
    "phone": "phone|mobile",
    "address": "address",
    "session": "session",
}
KINDS = (*_KINDS, USER_AGENT, OTHER)
_VALUES = {"ip": IP_ADDRESS, "email": EMAIL, "card": MASKED_CARD, USER_AGENT: r"(Mozilla|Dalvik|okhttp)/.*"}
_ENDINGS = rf"{KEY_WORDS}|name|code|line|\d+|v|anon\w*|encrypted|raw"
_MEASURES = r"per|count|distinct|unique|of|is|has|same|since|days|age|avg|mean|amount|balance|distance|score|risk"
_ATTRIBUTES = r"type|category|country|zip|city|state|bin|last|brand|status|currency|domain|mcc|response|reason"
_TOKEN = r"\S*\d\S*"
# The two ends of a transfer. With few values, `source` is where a customer came from.
_ENDS = {"account": "source|src|from|origin", "recipient": "target|to"}
_FEWEST_KEYS, _FEWEST_ENDS = 10, 50
_FEWEST_UNNAMED_KEYS = 200


def kind_of(column: Column) -> str | None:
    """One of KINDS, by the values where they tell and else by the name. None for a column that is no key."""
    if column.distinct < 2 or is_known_afterwards(column) or column.says("version"):
        return None
    kind = _kind(column)
    if kind in ("card", "customer", "account"):  # the payee's key must never be taken for the payer's
        return "merchant" if column.says("merchant") else "recipient" if is_of_payee(column) else kind
    return kind


def is_of_payee(column: Column) -> bool:
    """Whether a column's name says that it is about whoever receives the money."""
    return column.says("recipient|merchant|target|to|credited") and not column.says("(bill|ship|sold) to")


def _kind(column: Column) -> str | None:
    if kind := next((kind for kind, pattern in _VALUES.items() if column.looks_like(pattern, 0.7)), None):
        return kind
    if column.says(f"{_MEASURES}|{_ATTRIBUTES}") or readings_of(column):
        return None
    if column.says("customer agent|ua"):
        return USER_AGENT
    kind = _named_kind(column)
    # Addresses are sometimes exported as floating-point numbers, and a spreadsheet may have rounded long keys.
    if column.is_numeric and not column.is_whole and kind != "ip":
        return None
    has_key_word = column.says(KEY_WORDS) and not (column.words[0] == "number" and column.is_within(0, 999))
    is_count = column.is_within(0, 999) and column.counts[0] > column.filled / 5
    if kind and (has_key_word or not is_count):
        return kind if column.distinct > _FEWEST_KEYS or (has_key_word and kind != "merchant") else None
    if holds_card_numbers(column) and column.looks_like(r"[\d -]+"):
        return "card"
    is_token = not column.is_numeric and column.looks_like(_TOKEN)
    is_named = column.says(r"(\w*(?<!pa)id|\w{2,}(no|nbr|key)|token|hash|fingerprint)$")  # or glued on, as in mchno
    return OTHER if (is_token or is_named) and column.distinct > _FEWEST_UNNAMED_KEYS else None


def _named_kind(column: Column) -> str | None:
    """The kind by the name's last noun: customer_email is an email, and device_type no key at all."""
    nouns = [word for word in column.words if not re.fullmatch(_ENDINGS, word)]
    if not nouns or is_numbered(column):
        return "device" if column.says_only("fingerprint|fp") else None
    is_of_a_method = column.says("payment method|source") and column.says("id|token|fingerprint") and len(nouns) <= 2
    if is_of_a_method and column.says("payment|fingerprint"):
        return "card"
    end = next((kind for kind, names in _ENDS.items() if re.fullmatch(names, " ".join(nouns))), None)
    if end and column.distinct > _FEWEST_ENDS and column.looks_like(_TOKEN):
        return end
    if re.fullmatch("|".join(_ENDS.values()), nouns[-1]) and len(nouns) == 2 and nouns[0] in ("account", "card"):
        nouns.pop()  # as in account_from
    if nouns[-1] == "address" and len(nouns) > 1 and re.fullmatch("ip|email|mac|account", nouns[-2]):
        nouns.pop()
    kind = next((kind for kind, names in _KINDS.items() if re.fullmatch(names, nouns[-1])), None)
    return None if column.says("browser") and not column.says(KEY_WORDS) else kind


def is_numbered(column: Column) -> bool:
    """Whether a column is one of a masked series, such as card1 or id_07, whose names say little."""
    is_series = len(column.words) == 2 and column.words[1].isdigit()
    return is_series and (column.is_within(-99_999, 99_999) or column.words[0] == "id" or column.distinct <= 10)
