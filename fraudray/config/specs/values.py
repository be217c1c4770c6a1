"""The types of a spec's values, each with the check that needs no other key."""

import codecs
import re
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator, Field

from fraudray import clock
from fraudray.config.specs.names import TAKEN_NAMES


def _duration(text: str) -> str:
    clock.duration(text)
    return text


def _zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"'{name}' is not a time zone such as UTC or Europe/Paris") from None
    return name


def _encoding(name: str) -> str:
    try:
        "a".encode(name)  # some codecs, such as hex, are not for text
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError(f"'{name}' is not an encoding such as utf-8 or cp1252") from None


def _rates(rates: dict[str, float]) -> dict[str, float]:
    by_code = {code.strip().upper(): rate for code, rate in rates.items()}
    if len(by_code) < len(rates):
        raise ValueError("a currency is listed twice; codes match in any letter case")
    return by_code


def _entity_name(name: str) -> str:
    if not re.fullmatch(r"\w+", name) or TAKEN_NAMES.fullmatch(name):
        raise ValueError(f"an entity cannot be called '{name}'; use one word, such as device or billing_address")
    return name


def _statuses(given: Any) -> Any:
    """One status may stand alone, and YAML reads a flag's `true` as no text."""
    listed = [given] if isinstance(given, str | int) else given
    if not isinstance(listed, list | tuple):
        return listed
    return [str(status).lower() if isinstance(status, bool) else status for status in listed]


Statuses = Annotated[tuple[str, ...], BeforeValidator(_statuses)]
Duration = Annotated[str, AfterValidator(_duration)]
Rates = Annotated[dict[str, Annotated[float, Field(gt=0, allow_inf_nan=False)]], AfterValidator(_rates)]
RecordedFormat = Literal["day-first", "month-first", "decimal-point", "decimal-comma", "never-zero"]
Zone = Annotated[str, AfterValidator(_zone)]
Encoding = Annotated[str, AfterValidator(_encoding)]
EntityName = Annotated[str, AfterValidator(_entity_name)]
KeyColumn = Annotated[str, Field(min_length=1)]
