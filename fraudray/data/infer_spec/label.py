"""Which column says that a transaction was a fraud, and how it says so."""

import numpy as np
import pyarrow.compute as pc

from fraudray.data.infer_spec.draft import Draft, also_considered, quoted, sql_is_one_of, sql_name
from fraudray.data.infer_spec.leaks import ABOUT_THE_PAST
from fraudray.data.infer_spec.outcomes import DECLINED
from fraudray.data.infer_spec.profile import Column
from fraudray.data.infer_spec.statuses import LEGITIMATE, class_statuses, is_dispute_status
from fraudray.data.labels.vocabulary import REPORTED
from fraudray.data.reading.numbers import FLAG_WORDS, to_labels

# The likeliest first.
_NAMES = (
    "fraud",
    "chargeback",
    "label|class|target|ground truth",
    "dispute|laundering|sar|anomaly|anomalous|outlier|suspicious|illicit|malicious|attack|bad|abuse|^flag$",
)
_PLAIN_WORDS = r"is|was|has|transaction|event|payment|order|final|true|actual|confirmed|flag|ind(icator)?|bool|status"
_OPPOSITE = r"legit(imate)?|genuine|(not|non) fraud"
_NOT_THE_TRUTH = rf"{ABOUT_THE_PAST}|pred(icted|iction)?|score|prob(ability)?|risk|rule|model|alert|count|customer|card"
_STATUS = r"status|state|outcome|result|verdict|resolution|decision|disposition|tag"
_FRAUD = r"fraud\w*|charged? ?backs?|cbk|disputed?|illicit"
_NO_FRAUD = r"not?|non|reversed|reversal|won|withdrawn|cleared|false"
_PENDING = r"pending|unknown|review|open|suspected|suspicious|possible|unlabell?ed"


def choose_label(draft: Draft, given: Column | None) -> None:
    """Name the label, as it is or derived from words. `given` is the user's choice."""
    named = [given] if given else _candidates(draft.free)
    usable = [
        column
        for column in named
        if _expression(column, given) or (column.is_flag and (given or _is_label_name(column)))
    ]
    statuses = [column for column in ([given] if given else draft.free) if is_dispute_status(column)]
    # A flag that says "disputed" also marks the disputes that were won.
    if statuses and not (usable and usable[0] not in statuses and usable[0].says(f"{_NAMES[0]}|{_NAMES[2]}")):
        draft.assign("label", statuses[0], "it holds each dispute's status; a row without one is legitimate", usable)
        draft.labels = class_statuses(draft, statuses[0], in_feed=False)[REPORTED].astype(np.int8)
        _leave_out_other_labels(draft)
    elif usable:
        draft.labels = _use(draft, usable, given)
        _leave_out_other_labels(draft)
    elif given:
        draft.take(given)
        draft.need("label", quoted(given.name), "its values are not 0/1 or yes/no, so derive the label from them")
    else:
        flags = [column for column in draft.free if column.is_flag and 0 < np.nanmean(column.numbers) < 0.5]
        draft.suggest("label", "?", f"NEEDED, unless the labels are in files of their own{also_considered(flags)}")
        draft.warnings.append(
            "No label column was found, so nothing was checked for leaks. "
            "Name it with --label, or give the files of labels with --labels."
        )


def choose_label_of_feed(draft: Draft, feed: list[Column], given: Column | None) -> np.ndarray | None:
    """Name the feed's label and return its values. None if the feed has none, and so lists only frauds."""
    _leave_out_other_labels(draft)
    named = [given] if given else _candidates(feed)
    flags = [column for column in named if column.is_flag and (given or _is_label_name(column))]
    verdicts = [column for column in named if given or column.statuses_like(LEGITIMATE) or _third_value(column)]
    in_words = [column for column in verdicts if _expression(column, given)]
    return _use(draft, flags + in_words, given) if flags or in_words else None


def _use(draft: Draft, usable: list[Column], given: Column | None) -> np.ndarray:
    column = usable[0]
    if not (sql := _expression(column, given)):
        draft.assign("label", column, "as given with --label" if given else "its name and values fit", usable)
        return to_labels(column.values)[0]
    if third := _third_value(column):
        draft.warnings.append(f"In '{column.name}', {third} is taken to mean that the label is unknown. Check that.")
    name = draft.derive("is_fraud", sql, "the label, from the way that the table writes it")
    draft.set("label", quoted(name), f"from {quoted(column.name)}{also_considered(usable[1:])}")
    draft.take(column)
    return to_labels(draft.computed(sql, column).values)[0]


def _leave_out_other_labels(draft: Draft) -> None:
    for column in _candidates(draft.free):
        if column.is_flag and (_is_label_name(column) or column.says(_OPPOSITE)):
            draft.leave_out(column, "another label, or another system's verdict")


def _candidates(columns: list[Column]) -> list[Column]:
    """The columns whose names could be a label's, likeliest first."""
    names = (*_NAMES[:3], _OPPOSITE, _STATUS, _NAMES[3], "^y$")

    def rank(column: Column) -> tuple[bool, bool, int, bool, bool, int]:
        place = next(place for place, name in enumerate(names) if column.says(name))
        is_plain = column.says_only(f"{names[place]}|{_PLAIN_WORDS}|label")
        is_other_flag = column.says("flagged|suspected") or (place > 1 and not is_plain)
        return column.distinct > 30, is_other_flag, place, not column.is_flag, not is_plain, len(column.words)

    named = [column for column in columns if column.says("|".join(names)) and not column.says(_NOT_THE_TRUTH)]
    return sorted(named, key=rank)


def _is_label_name(column: Column) -> bool:
    others = "|".join([*_NAMES[2:], "ground|truth|y|outcome|result"])
    is_plain = column.says(others) and column.says_only(f"{others}|{_PLAIN_WORDS}")
    return is_plain or column.says(f"{_NAMES[0]}|{_NAMES[1]}")


def _expression(column: Column, given: Column | None) -> str | None:
    """The SQL that makes a label of a column which is not one as it stands, if there is any."""
    name, is_named = sql_name(column.name), column is given or _is_label_name(column)
    if _is_filled_for_frauds(column, is_named):
        withdrawn = column.statuses_like(_NO_FRAUD)
        return f"({sql_is_one_of(column, withdrawn)}) IS FALSE" if withdrawn else f"{name} IS NOT NULL"
    if is_named and _third_value(column):
        words = {flag: [word for word in column.statuses if _flag_of(word) == flag] for flag in (1, 0)}
        return _by_words(column, words[1], words[0])
    if column.is_flag:
        return f"NOT CAST({name} AS BOOLEAN)" if column.says(_OPPOSITE) else None
    unknown = column.statuses_like(_PENDING)
    known = [value for value in column.statuses if value not in unknown]
    if frauds := [
        word for word in column.statuses_like(_FRAUD) if word not in unknown + column.statuses_like(_NO_FRAUD)
    ]:
        # A payment that was declined could not be charged back, whoever made it.
        unknown += [word for word in column.statuses_like(DECLINED) if word not in frauds]
    elif is_named and len(known) == 2:  # such as good and bad, or 1 and 2
        frauds = [min(known, key=pc.utf8_lower(column.text).to_pylist().count)]
    else:
        return None
    return _by_words(column, frauds, [word for word in column.statuses if word not in frauds + unknown])


def _by_words(column: Column, frauds: list[str], legitimate: list[str]) -> str:
    """A label from two lists of words. Any other word, such as one that the sample lacks, gives no label."""
    otherwise = f" WHEN {sql_is_one_of(column, legitimate)} THEN false" if legitimate else ""
    return f"CASE WHEN {sql_is_one_of(column, frauds)} THEN true{otherwise} END"


def _flag_of(word: str) -> int | None:
    return (FLAG_WORDS | {"1": 1, "0": 0}).get(word.removesuffix(".0"))


def _third_value(column: Column) -> str | None:
    """The one other value of a column that has both flags, as the 2 among 0, 1 and 2."""
    others = [word for word in column.statuses if _flag_of(word) is None]
    return others[0] if len(others) == 1 and set(map(_flag_of, column.statuses)) == {0, 1, None} else None


def _is_filled_for_frauds(column: Column, is_named: bool) -> bool:
    """Whether a column is empty for legitimate rows, as a chargeback's date is, and not just for unlabelled ones."""
    if column.filled >= len(column.values) / 2 or column.statuses_like(LEGITIMATE):
        return False
    if column.is_numeric:
        return is_named and bool(np.nanmin(column.numbers) > 0)
    return (
        is_named or column.says("dispute") or bool(column.statuses and column.statuses == column.statuses_like(_FRAUD))
    )
