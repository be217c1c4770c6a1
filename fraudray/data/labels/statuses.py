"""A feed's status column, which says whether an event reports a fraud or withdraws one."""

import re
from collections.abc import Mapping, Set
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import ValidationError

from fraudray.config.specs import Spec, normalize_name
from fraudray.data.reading.identifiers import to_categories
from fraudray.errors import FraudrayError, explain_invalid, suggestion

LABEL_KEYS = ("label_status", "reversed")
NO_COLUMN = "none"
MOST_STATUSES = 50
_A_STATUS = re.compile(
    r"(status|statuscode|outcome|stage|disposition|resolution|^event|eventtype|reversed|reversal|withdrawn)$"
)
# These may as well be a region or a kind of fraud, so only their values can give them away.
_PERHAPS_A_STATUS = re.compile(r"status|(state|type|kind|(?<!trans)action|result|decision|phase)(code|name)?$")
_A_TIME_OF_REVERSAL = re.compile(r"(reversed|reversal|withdrawn)(at|on|date|time|timestamp)$")
_WITHDRAWS = re.compile(r"revers|withdr|cancel|void")
_ENDS_A_DISPUTE = re.compile(r"(^|[\W_])won$")
_HOW = "For a trained model or its scores, give both with --set, as in --set label_status=status --set reversed=won."


def status_column(spec: Spec) -> str | None:
    """The column that the spec names, unless it says that there is none."""
    return None if (spec.label_status or NO_COLUMN).lower() == NO_COLUMN else spec.label_status


def possible_statuses(header: tuple[str, ...]) -> list[str]:
    """The columns that might be a status, by their names."""
    patterns = _A_STATUS, _PERHAPS_A_STATUS, _A_TIME_OF_REVERSAL
    return [name for name in header if any(its.search(normalize_name(name)) for its in patterns)]


def _reversing(spec: Spec) -> pa.Array:
    return to_categories(pa.array(spec.reversed, pa.string())).dictionary_decode()


def are_reversals(statuses: pa.Array, spec: Spec) -> np.ndarray:
    """A mask of the statuses that the spec lists under `reversed`, in any letter case."""
    return pc.is_in(to_categories(statuses).dictionary_decode(), _reversing(spec), skip_nulls=True).to_numpy(False)


def refuse_unread_statuses(statuses: Mapping[str, Set[str]], spec: Spec, has_legitimate: bool) -> None:
    """Refuse a feed whose reversals would be taken for frauds. `statuses` has some values of each possible column."""
    for column, values in sorted(statuses.items()):
        words = ", ".join(sorted(value for value in values if re.fullmatch(r"[^\d@]{1,30}|\d{1,3}", value))[:8])
        withdraws = any(map(_WITHDRAWS.search, values))
        if spec.label_status:
            is_unread = withdraws or (len(values) > 1 and not spec.reversed)
            if is_unread and values.isdisjoint(_reversing(spec).to_pylist()):
                raise FraudrayError(
                    f"Column '{column}' of --labels holds {words}, and `reversed` lists none of them. List the "
                    f"statuses that withdraw a fraud, or set label_status to {NO_COLUMN}. {_HOW}"
                )
        elif values and _A_TIME_OF_REVERSAL.search(normalize_name(column)):
            raise FraudrayError(
                f"Column '{column}' of --labels says that some frauds were withdrawn. Give each reversal a row of its "
                "own, with its time and a status, and add 'label_status' and 'reversed' to the spec; or add "
                f"'label_status: {NO_COLUMN}' if they are frauds all the same. {_HOW}"
            )
        elif (
            withdraws
            or any(map(_ENDS_A_DISPUTE.search, values))
            or (len(values) > 1 and not has_legitimate and _A_STATUS.search(normalize_name(column)))
        ):
            raise FraudrayError(
                f"Column '{column}' of --labels looks like a status ({words}), so not every row may be a fraud. Add "
                f"'label_status: {column}' to the spec, and 'reversed: [...]' with the statuses that withdraw a fraud; "
                f"or 'label_status: {NO_COLUMN}' if none does. {_HOW}"
            )


def with_label_keys(spec: Spec, settings: Mapping[str, Any] | None) -> Spec:
    """The spec with `label_status` and `reversed` from `--set`. Several statuses are written `a,b` or `[a, b]`."""
    settings = dict(settings or {})
    if unknown := set(settings) - set(LABEL_KEYS):
        key = unknown.pop()
        raise FraudrayError(f"--set cannot change '{key}' here; {suggestion(key, LABEL_KEYS)}")
    if isinstance(listed := settings.get("reversed", ()), str | int):
        settings["reversed"] = list(filter(None, (word.strip(" []'\"") for word in str(listed).split(","))))
    if settings.get("label_status") == "":
        settings = {"reversed": ()} | settings | {"label_status": None}
    try:
        return Spec.model_validate(spec.model_dump() | settings) if settings else spec
    except ValidationError as error:
        raise FraudrayError(f"Bad --set value: {explain_invalid(error, ())}.") from None
