"""Columns that are filled in after a fraud is known. A model that saw one would look perfect, and find nothing."""

import numpy as np
from sklearn.metrics import roc_auc_score

from fraudray.data.infer_spec.profile import Column

ABOUT_THE_PAST = r"prev(ious)?|prior|past|hist(ory|orical)?"
_AFTERWARDS = (
    r"fraud|chargeback|dispute|refunded|refund (amount|date|time|reason|status|id|count)|amount refund|returned"
    r"|review(ed|er)?|investigat\w+|analyst|case|claim(ed)?|reported|resol(ved|ution)|recover(ed|y)|loss|write ?off"
    r"|label|outcome|verdict|decision|disposition|cancel(l?ed|lation)|revers(ed|al)|settle(d|ment)|closed|banned"
    r"|suspended|delivered|shipped|fulfil\w+|updated|modified|new balance|balance after"
)
_VERDICTS = r"fraud\w*|charged? ?backs?|cbk|disputed?|refunded|returned|cancell?ed|shipped|delivered"
_FEWEST_FRAUDS = 10
_PURE = 0.99


def is_known_afterwards(column: Column) -> bool:
    """Whether a column's name or some of its values tell of what happened after the payment."""
    is_from_before = column.says(f"{ABOUT_THE_PAST}|score")
    # Sparkov begins the name of every merchant with fraud_.
    has_verdicts = bool(column.statuses_like(_VERDICTS)) and not column.says("merchant")
    return (column.says(_AFTERWARDS) or has_verdicts) and not is_from_before


def gives_away(column: Column, labels: np.ndarray | None) -> bool:
    """Whether a column alone nearly decides the label, or marks a good part of the frauds and nothing else."""
    if labels is None or min(np.sum(labels == 1), np.sum(labels == 0)) < _FEWEST_FRAUDS:
        return False
    known = labels >= 0
    labels, codes = labels[known].astype(np.int64), column.codes[known]
    # Each value's fraud rate among the other rows that have it, so that a unique value tells nothing.
    half = np.arange(len(codes)) % 2
    cell, other = codes * 2 + half, codes * 2 + 1 - half
    frauds, rows = (np.bincount(cell, weights, cell.max() + 2) for weights in (labels, None))
    signals = [(frauds[other] + labels.mean()) / (rows[other] + 1)]
    marks = [codes > 0, codes == 0]
    if column.is_numeric:
        numbers = np.nan_to_num(column.numbers[known])
        signals += [numbers, -numbers]
        marks.append(numbers != 0)
    elif column.statuses:
        marks += [codes == code for code in range(1, column.distinct + 1)]
    wanted = max(_FEWEST_FRAUDS * 2, labels.sum() / 4)
    if any(labels[mark].sum() >= max(wanted, mark.sum() * _PURE) for mark in marks):
        return True
    return any(roc_auc_score(labels, signal) >= _PURE for signal in signals)
