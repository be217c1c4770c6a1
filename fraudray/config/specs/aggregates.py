"""One entry of a spec's `aggregates`, with the checks that need no other key."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, model_validator

from fraudray import clock
from fraudray.config.specs.expressions import parse_expression
from fraudray.config.specs.values import Duration, KeyColumn
from fraudray.errors import suggestion

Operation = Literal["count", "sum", "mean", "min", "max", "std", "distinct", "last", "seconds_since"]
VALUE_BLANK = "{value}"  # where `says` puts the number
_OF_ROWS = ("count", "seconds_since")  # which need no column


def _operation(given: Any) -> Any:
    if given not in (known := get_args(Operation)):
        raise ValueError(f"'{given}' is not an operation; {suggestion(str(given), known)}")
    return given


def _condition(sql: str) -> str:
    parse_expression(sql)
    return sql


def _sentence(text: str) -> str:
    if re.search("[{}]", text.replace(VALUE_BLANK, "")):
        raise ValueError(f"may have no braces other than {VALUE_BLANK}")
    return " ".join(text.split())


def _name(name: str) -> str:
    if not re.fullmatch(r"[^\W\d]\w*", name):
        raise ValueError(f"an aggregate cannot be called '{name}'; use one word, such as declines_10m")
    return name


AggregateName = Annotated[str, AfterValidator(_name)]


class DeclaredAggregate(BaseModel):
    """An operation over the earlier rows of the card or of an entity, as a spec writes it."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    by: str
    op: Annotated[Operation, BeforeValidator(_operation)]
    of: KeyColumn | None = None
    last: Duration
    where: Annotated[str, AfterValidator(_condition)] | None = None
    says: Annotated[str, AfterValidator(_sentence)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _refuse_other_keys(cls, keys: Any) -> Any:
        if not isinstance(keys, Mapping | cls):
            raise ValueError("must be like {by: card, op: count, last: 10m}")
        for key, value in keys.items() if isinstance(keys, Mapping) else ():
            if key not in cls.model_fields:
                # Between braces, YAML ends a value at a comma.
                advice = "put quotes around a value that has a comma" if value is None else None
                raise ValueError(f"unknown key '{key}' ({advice or suggestion(str(key), cls.model_fields)})")
        return keys

    @model_validator(mode="after")
    def _check_keys_together(self) -> Self:
        if not self.of and self.op not in _OF_ROWS:
            raise ValueError(f"{self.op} needs 'of', the column to take it of")
        if not self.span:
            raise ValueError("'last' must be at least 1s")
        return self

    @property
    def span(self) -> int:
        """`last` in microseconds."""
        return clock.duration(self.last)

    @property
    def shows_values(self) -> bool:
        """Whether the result is made of the column's values. Otherwise they are only counted."""
        return self.op not in (*_OF_ROWS, "distinct")
