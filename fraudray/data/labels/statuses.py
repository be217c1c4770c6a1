"""A feed's status column, which says whether an event reports a fraud, withdraws one, or says nothing."""

import re
from collections.abc import Mapping, Set
from typing import Any

from pydantic import ValidationError

from fraudray.config.specs import Spec, normalize_name
from fraudray.data.labels.vocabulary import IGNORED, REPORTED, REVERSED, usual_meaning
from fraudray.data.reading.values.statuses import HOW_TO_CLASS, shown
from fraudray.errors import FraudrayError, explain_invalid, suggestion

CLASSES = (REPORTED, REVERSED, IGNORED)
STATUS_KEYS = ("label_status", *CLASSES)
LABEL_KEYS = ("label", *STATUS_KEYS)
NO_COLUMN = "none"
MOST_STATUSES = 50
_A_STATUS = re.compile(
    r"(status|statuscode|outcome|stage|disposition|resolution|^event|event(type|code)|reversed|reversal|withdrawn)$"
)
# These may as well be a region or a kind of fraud, so only their values can give them away.
_PERHAPS_A_STATUS = re.compile(r"status|(state|type|kind|(?<!trans)action|result|decision|phase)(code|name)?$")
_A_TIME_OF_REVERSAL = re.compile(r"(reversed|reversal|withdrawn)(at|on|date|time|timestamp)$")
_WITHDRAWS = re.compile(r"revers|withdr|cancel|void|(^|[\W_])won$")
_HOW = "For a trained model or its scores, use --set, as in --set label_status=status --set reversed=won."


def status_column(spec: Spec) -> str | None:
    """The column that the spec names, unless it says that there is none."""
    return None if (spec.label_status or NO_COLUMN).lower() == NO_COLUMN else spec.label_status


def is_named_like_status(column: str) -> bool:
    patterns = _A_STATUS, _PERHAPS_A_STATUS, _A_TIME_OF_REVERSAL
    return any(pattern.search(normalize_name(column)) for pattern in patterns)


def holds_statuses(words: Set[str]) -> bool:
    """Whether most of a column's words are known statuses, and one of them reports no fraud."""
    meanings = [meaning for meaning in map(usual_meaning, words) if meaning]
    return 2 * len(meanings) > len(words) and bool(set(meanings) - {REPORTED})


def refuse_unclassed(unclassed: Mapping[str, str], spec: Spec) -> None:
    """Refuse statuses that the spec does not class, each given with a file that has it.

    In a spec without `reported`, a single such status is taken for the report, unless it is known to be none.
    """
    if not unclassed or (not spec.reported and len(unclassed) == 1 and _may_report(*unclassed)):
        return
    files = sorted(set(unclassed.values()))
    raise FraudrayError(
        f"Column '{spec.label_status}' of --labels holds statuses that are not classed: {shown(unclassed)} "
        f"(in {', '.join(files[:3])}). {HOW_TO_CLASS}"
    )


def _may_report(word: str) -> bool:
    meaning = usual_meaning(word)
    return meaning == REPORTED if meaning else not _WITHDRAWS.search(word)


def refuse_undeclared_status(words_by_column: Mapping[str, Set[str]], has_legitimate: bool) -> None:
    """Refuse a feed with an evident status column that the spec does not name, since every row would be a fraud."""
    for column, words in sorted(words_by_column.items()):
        name = normalize_name(column)
        if words and _A_TIME_OF_REVERSAL.search(name):
            raise FraudrayError(
                f"Column '{column}' of --labels says that some frauds were withdrawn. Give each reversal a row of its "
                "own, with its time and a status, and add 'label_status' and 'reversed' to the spec; or add "
                f"'label_status: {NO_COLUMN}' if they are frauds all the same. {_HOW}"
            )
        if (
            holds_statuses(words)
            or (is_named_like_status(column) and not all(map(_may_report, words)))
            or (len(words) > 1 and not has_legitimate and _A_STATUS.search(name))
        ):
            raise FraudrayError(
                f"Column '{column}' of --labels looks like a status ({shown(words)}), so not every row may be a fraud. "
                f"Add 'label_status: {column}' to the spec, and list each status under `reported`, `reversed` or "
                f"`ignored`; or add 'label_status: {NO_COLUMN}' if every row is a fraud. {_HOW}"
            )


def with_label_keys(spec: Spec, settings: Mapping[str, Any] | None) -> Spec:
    """The spec with the `LABEL_KEYS` from `--set`. Several statuses are written `a,b` or `[a, b]`.

    A list replaces the spec's list of that name, and its statuses leave the other two.
    """
    settings = dict(settings or {})
    if unknown := set(settings) - set(LABEL_KEYS):
        key = unknown.pop()
        raise FraudrayError(f"--set cannot change '{key}' here; {suggestion(key, LABEL_KEYS)}")
    if not settings:
        return spec
    lists = {key: _as_list(settings[key]) for key in CLASSES if key in settings}
    moved = {str(word).lower() for words in lists.values() for word in words}
    keys = {key: [word for word in getattr(spec, key) if word.lower() not in moved] for key in CLASSES}
    if settings.get("label_status") == "":
        keys, settings["label_status"] = {key: [] for key in CLASSES}, None
    try:
        return Spec.model_validate(spec.model_dump() | keys | settings | lists)
    except ValidationError as error:
        raise FraudrayError(f"Bad --set value: {explain_invalid(error, ())}.") from None


def _as_list(statuses: Any) -> list[Any]:
    if isinstance(statuses, str | int):
        return list(filter(None, (word.strip(" []'\"") for word in str(statuses).split(","))))
    return list(statuses or ())
