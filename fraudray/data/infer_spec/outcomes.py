"""Declines and refunds: rows that cannot be charged back, and that tell about the rows after them."""

import numpy as np

from fraudray.data.infer_spec.draft import Draft, quoted, sql_is_one_of, sql_name, yaml_sql
from fraudray.data.infer_spec.leaks import gives_away
from fraudray.data.infer_spec.profile import Column

DECLINED = r"declined?|denied|refused|rejected|fail(ed|ure)?|blocked|error|unsuccessful|not (approved|authori[sz]ed)"
_APPROVED = r"approved?|authori[sz]ed|accepted|succe(ss|eded|ssful)|captured|settled|completed?|paid|ok"
_REFUND = r"refund|return|reversal|void|credit voucher"
_PURCHASE = r"purchase|sale|payment|charge|capture"
_STATUS = r"status|state|result|response|outcome|decision"
_OF_A_CHECK = r"avs|cv[vc]|3 ?ds|secure|kyc|verification|authentication|customer|account|card|merchant|review|dispute"
_FILLER = r"is|was|transaction|payment|auth|flag"


def choose_outcomes(draft: Draft) -> None:
    """Track declines, and keep them and refunds out of training if the labels show no fraud among them."""
    conditions, kinds = [], []
    for kind, conditions_of_kind in (("declined payments", _declines(draft)), ("refunds", _refunds(draft))):
        if conditions_of_kind is None:
            continue
        column, is_one, is_not = conditions_of_kind
        rows = draft.computed(is_one)
        if gives_away(rows, draft.labels):
            continue
        if kind != "refunds" and draft.has_past:
            name = draft.derive("declined", is_one, "a run of declines often comes before a fraud")
            draft.add("tracked", f"- {quoted(name)}")
        if kind != "refunds" and column.says("status|state"):
            draft.leave_out(column, "not a feature of its own row, since a status can change afterwards")
        if _has_no_frauds(draft, rows.numbers == 1):
            conditions.append(is_not)
            kinds.append(kind)
            if column in draft.free and len(np.unique(column.codes[rows.numbers != 1])) == 1:
                draft.leave_out(column, "the same in all rows that are trained on")
    if conditions:
        how = "have no fraud in the sample" if draft.labels is not None else "cannot be charged back"
        why = f"{' and '.join(kinds)} {how}, so they are scored but not trained on"
        draft.set("label_applies", yaml_sql(" AND ".join(conditions)), why)


def _declines(draft: Draft) -> tuple[Column, str, str] | None:
    """The column that shows declines, the condition that a row is one, and the condition that it is not."""
    for column in (column for column in draft.free if not column.says(_OF_A_CHECK)):
        name = sql_name(column.name)
        if column.is_flag and column.distinct == 2 and column.says_only(f"{DECLINED}|{_APPROVED}|{_FILLER}"):
            if column.says(f"{DECLINED}|{_APPROVED}"):
                return _by_flag(column, column.says(DECLINED))
        elif column.says(_STATUS) and (conditions_of_kind := _by_words(column, DECLINED, _APPROVED)):
            return conditions_of_kind
        elif column.says("(response|resp) code") and column.is_full and np.mean(column.numbers == 0) > 0.5:
            code = f"ltrim(CAST({name} AS VARCHAR), '0')"  # ISO 8583 approves with 00
            return column, f"{code} <> ''", f"{code} = ''"
    for column in draft.free:
        is_reason = column.says("error|decline|failure") and not column.is_numeric and not column.says(_OF_A_CHECK)
        if is_reason and column.filled < len(column.values) / 2:
            return column, f"{sql_name(column.name)} IS NOT NULL", f"{sql_name(column.name)} IS NULL"
    return None


def _refunds(draft: Draft) -> tuple[Column, str, str] | None:
    for column in draft.free:
        if column.is_flag and column.distinct == 2 and column.says("refund") and column.says_only(f"refund|{_FILLER}"):
            return _by_flag(column, True)
        if column.says("type|kind|operation|action") and (conditions_of_kind := _by_words(column, _REFUND, _PURCHASE)):
            return conditions_of_kind
    return None


def _by_flag(column: Column, is_true: bool) -> tuple[Column, str, str]:
    flag = f"CAST({sql_name(column.name)} AS BOOLEAN)"
    return (column, flag, f"{flag} IS NOT TRUE") if is_true else (column, f"NOT {flag}", flag)


def _by_words(column: Column, odd_words: str, usual_words: str) -> tuple[Column, str, str] | None:
    odd = column.statuses_like(odd_words)
    others = [value for value in column.statuses if value not in odd]
    if not odd or not others:
        return None
    is_odd = sql_is_one_of(column, odd)
    is_plain = column.is_full and set(others) <= set(column.statuses_like(usual_words))
    return column, is_odd, sql_is_one_of(column, others) if is_plain else f"({is_odd}) IS NOT TRUE"


def _has_no_frauds(draft: Draft, rows: np.ndarray) -> bool:
    """Whether some rows have no fraud but for strays. Without labels, chargebacks are assumed."""
    if draft.labels is None:
        return True
    frauds = draft.labels == 1
    return bool(frauds[rows].sum() <= frauds.mean() * rows.sum() / 20)
