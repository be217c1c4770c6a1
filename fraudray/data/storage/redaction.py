"""Paths and URIs as they may be shown: without passwords, tokens, card numbers or personal folder names."""

import re
from collections.abc import Collection
from urllib.parse import quote, unquote

MASK = "***"
_URI = re.compile(r"(\w+://)(\S*)")
_QUERY = re.compile(r"\?[\w.%-]+=.*", re.DOTALL)
# Up to the last `@`, since a password may hold any character. Azure's `container@account` has no colon.
_USER_AND_PASSWORD = re.compile(r"([^/:?]*):(.*)@(?![\w.:-]*%)", re.DOTALL)
_WEB_TOKEN = re.compile(r"(?<=\bhttp://)[^/\s]*@|(?<=\bhttps://)[^/\s]*@")
_HAS_PORTS = ("hdfs", "viewfs", "http", "https", "file")

_FOLDER = re.compile(r"(?<=/)([^/=\n]+)=([^/\n]*)|^([^/=\n]+)=([^/\n]*)(?=/)")
_PERSONAL = re.compile(
    r"(card|cc|creditcard|account|acct|customer|cust|client|user|device|member|(card)?holder|payer|payee)"
    r"(id|no|nr|num|number|token|hash|key|name)?|pan|iban|ssn|(ip|e?mail|street|home|billing|shipping)(address)?"
    r"|address|phone(number)?|(first|last|full|sur)?name|first|last|city|zip(code)?|post(al)?code|dob|birthdate"
)
# Digests and Databricks' transaction ids are matched first, to be left as they are.
_LONG_NUMBER = re.compile(
    r"(?:[0-9a-f]{32,}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|tid-\d+)"
    r"|(?<!\d)(\d{13,19}|\d{4}([ _-]|%20)\d{4,6}\2\d{4,5}(?:\2\d{4})?)(?!\d)"
)
# By the issuers' prefixes, which timestamps such as 20250305120000 and 1741176000000 do not have.
_ISSUED = re.compile(r"[3-9]\d{12,18}|2[2-7]\d{14}|(1800|2131)\d{11}")
_LUHN_DOUBLED = "0246813579"


def without_secrets(text: str, private_columns: Collection[str] = ()) -> str:
    """`text` without the keys and query of any URI in it, and with what is personal in its paths masked."""
    return masked(without_keys(text), private_columns)


def shown_argument(argument: str, private_columns: Collection[str] = ()) -> str:
    """One argument of a command without its secrets. Unlike in a message, a URI in it goes on after a space."""
    return without_secrets(re.sub(r"\s", "%20", argument) if "://" in argument else argument, private_columns)


def without_keys(text: str) -> str:
    """`text` without the user, password and query of any URI in it."""
    return _WEB_TOKEN.sub("", _URI.sub(lambda uri: uri[1] + _split_uri(uri[2])[1], text))


def escape_password(uri: str) -> str:
    """The URI with its password percent-encoded. AWS secrets often hold a `/`, which would end the host's name."""
    scheme, _, rest = uri.partition("://")
    keys, _ = _split_uri(rest)
    if not keys or scheme in _HAS_PORTS:
        return uri
    return f"{scheme}://{quote(unquote(keys[1]), safe='')}:{quote(unquote(keys[2]), safe='')}@{rest[keys.end() :]}"


def _split_uri(rest: str) -> tuple[re.Match[str] | None, str]:
    """The user and password in what follows a URI's scheme, and its host and path."""
    keys = _USER_AND_PASSWORD.match(_QUERY.sub("", rest)) or _USER_AND_PASSWORD.match(rest)
    return keys, _QUERY.sub("", rest[keys.end() if keys else 0 :])


def masked(path: str, private_columns: Collection[str] = ()) -> str:
    """The path with MASK for each card number, and for the value of each `column=value` folder that is personal."""
    private = {_letters_and_digits(column) for column in private_columns}

    def folder(match: re.Match[str]) -> str:
        column = match[1] or match[3]
        name = _letters_and_digits(unquote(column))
        return f"{column}={MASK}" if name in private or _PERSONAL.fullmatch(name) else match[0]

    def number(match: re.Match[str]) -> str:
        return MASK if match[1] and _is_card_number(re.sub(r"%20|\D", "", match[1])) else match[0]

    return _LONG_NUMBER.sub(number, _FOLDER.sub(folder, path))


def _letters_and_digits(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def _is_card_number(digits: str) -> bool:
    weighted = [*digits[::-2], *(_LUHN_DOUBLED[int(digit)] for digit in digits[-2::-2])]
    # Tokens that stand for cards have the usual length, but no check digit.
    return bool(_ISSUED.fullmatch(digits)) and (len(digits) == 16 or sum(map(int, weighted)) % 10 == 0)
