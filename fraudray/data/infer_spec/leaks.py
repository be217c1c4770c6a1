"""Columns that are filled in after a fraud is known. A model that saw one would look perfect, and find nothing."""

import numpy as np
import pyarrow as pa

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
_FEW_LEGITIMATE = 0.03  # the share of them that may pay a dispute's fee too, as when it was won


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
    return any(_roc_auc(labels, signal) >= _PURE for signal in signals)


def gives_away_beside(amount: Column, column: Column, labels: np.ndarray | None) -> bool:
    """Whether a column follows the amount but for the frauds, as a fee does that includes the dispute's fee."""
    if labels is None or not column.is_numeric or column.distinct < _FEWEST_FRAUDS:
        return False
    rows = (labels >= 0) & np.isfinite(amount.numbers) & np.isfinite(column.numbers)
    amounts, values, is_fraud = amount.numbers[rows], column.numbers[rows], labels[rows] == 1
    if min(is_fraud.sum(), (~is_fraud).sum()) < _FEWEST_FRAUDS:
        return False
    fitted = ~is_fraud
    for _ in range(3):  # each time without the rows that fit worst
        line = np.linalg.lstsq(np.c_[amounts, np.ones(len(amounts))][fitted], values[fitted], rcond=None)[0]
        excess = values - line[0] * amounts - line[1]
        usual = np.quantile(np.abs(excess[~is_fraud]), 0.9)
        fitted = ~is_fraud & (np.abs(excess) <= usual)
    spread = np.std(values[fitted])
    if usual >= spread:  # it does not follow the amount
        return False
    is_off = np.abs(excess) > max(10 * usual, spread / 1000)
    is_exact = usual < spread / 10 and is_off[~is_fraud].mean() <= _FEW_LEGITIMATE
    is_marked = is_exact and is_off[is_fraud].mean() >= 1 / 2
    return bool(is_marked) or gives_away(Column("", pa.array(excess.round(6))), labels[rows])


def _roc_auc(labels: np.ndarray, signal: np.ndarray) -> float:
    """The chance that a fraud's signal is above a legitimate row's, with a tie as a half."""
    legitimate, frauds = np.sort(signal[labels == 0]), signal[labels == 1]
    below = np.searchsorted(legitimate, frauds, "left") + np.searchsorted(legitimate, frauds, "right")
    return float(below.mean() / 2 / len(legitimate))
