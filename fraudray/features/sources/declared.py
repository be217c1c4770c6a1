"""The features that a spec declares under `aggregates`."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fraudray.columns import Col
from fraudray.config.specs.aggregates import VALUE_BLANK, DeclaredAggregate
from fraudray.data.reading.rows import WHERE, role_of
from fraudray.features.aggregates import Aggregate, has_value, missing_without
from fraudray.features.feature import Feature, Key, in_words, spelt
from fraudray.features.sources.row import Codes
from fraudray.features.values import Input, Value, apply
from fraudray.features.windows import Past

_NOUNS = {"sum": "total", "mean": "mean", "min": "smallest", "max": "largest", "std": "deviation of", "last": "latest"}
# A condition that reads as an adjective: `declined`, or `status = 'declined'`.
_PARTICIPLE = re.compile(r"(?:is_)?([a-z]+ed)|(?:lower\()?(?:status|state|outcome|decision)\)? ?= ?'([a-z]+ed)'")


def declared_features(key: Key) -> Iterator[Feature]:
    """The aggregates that are declared by this key."""
    for name, declared in key.spec.aggregates.items():
        if declared.by == key.name:
            role = role_of(key.spec, declared)
            is_coded = key.spec.gives_category(declared)
            value = _value(key, declared, role)
            value = Codes(str(role), value) if is_coded else value
            if key.column == Col.CARD:  # an entity gets only the rows that have it
                value = missing_without(Input(Col.CARD), value)
            feature = key.feature(name, value, f"aggregate {name}", *_words(declared, role), window=declared.last)
            yield replace(feature, name=name, vocabulary=role if is_coded else None, is_declared=True)


def _value(key: Key, declared: DeclaredAggregate, role: str | None) -> Value:
    series = Input(role) if role else None
    where: Value | None = Input(WHERE + key.spec.filters[declared.where]) if declared.where else None
    if series and declared.op in ("count", "seconds_since", "last"):  # as in SQL, they pass over missing values
        where = apply(np.logical_and, where, has_value(series)) if where else has_value(series)
    return Aggregate(key.column, declared.op, series, Past(declared.span), where, exact=True)


def _words(declared: DeclaredAggregate, role: str | None) -> tuple[str, str]:
    """The templates for a value, and for the subject of "... is not known"."""
    column, rows = _literal(in_words(declared.of or "")), _rows(declared, "payments")
    scope = f"from this {{who}} in the last {spelt(declared.last)}"
    number = "{money}" if role == Col.AMOUNT else "{value}"
    if declared.op == "count":
        subject, number = f"the number of {rows} {scope}", "{v:,.0f}"
        says = f"{number} {_rows(declared, 'payment(s)')} {scope}"
    elif declared.op == "distinct":
        subject, number = f"the number of {column} values in {rows} {scope}", "{v:,.0f}"
        says = f"{number} different {column} value(s) in {rows} {scope}"
    elif declared.op == "seconds_since":
        subject, number = f"the latest of the {rows} {scope}", "{wait}"
        says = f"{subject} was {number} earlier"
    else:
        subject = f"the {_NOUNS[declared.op]} {column} of {rows} {scope}"
        says = f"{subject} is {number}"
    if declared.says:
        says = declared.says if VALUE_BLANK in declared.says else f"{declared.says}: {VALUE_BLANK}"
        says = says.replace(VALUE_BLANK, number)
    return says, subject


def _rows(declared: DeclaredAggregate, noun: str) -> str:
    """The rows that count, such as "declined payments"."""
    condition = " ".join((declared.where or "").split())
    if match := _PARTICIPLE.fullmatch(condition.lower()):
        rows = f"{match[1] or match[2]} {noun}"
    else:
        rows = f"{noun} where {_literal(condition)}" if condition else noun
    is_of_rows = declared.of and declared.op in ("count", "seconds_since")
    return f"{rows} with a {_literal(in_words(str(declared.of)))}" if is_of_rows else rows


def _literal(text: str) -> str:
    """A user's text, as a part of a template."""
    return text.replace("{", "{{").replace("}", "}}")
