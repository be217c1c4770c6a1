"""The held-out end of the training period, which stops the boosting, calibrates, and sets the threshold."""

import numpy as np
from scipy.special import pdtr

from fraudray.errors import FraudrayError

VALIDATION_SHARE = 0.1
WANTED_FRAUDS = 50
_COLLAPSED_BELOW = 0.2
_BY_CHANCE = 1e-3


def validation_start(order: np.ndarray, labels: np.ndarray) -> int:
    """The value of `order` (time, as a rule) from which rows are held out."""
    frauds, rows = np.sort(order[labels == 1]), np.sort(order)
    if len(frauds) < 2 or len(rows) - len(frauds) < 2:
        raise FraudrayError(
            f"The training rows hold {len(frauds):,} frauds and {len(rows) - len(frauds):,} legitimate "
            "transactions; training needs at least two of each. Check the label column, or give more data."
        )
    by_share = rows[int(len(rows) * (1 - VALIDATION_SHARE))]
    by_frauds = frauds[-min(WANTED_FRAUDS, len(frauds) // 2)]
    # Half of the frauds always stay to be learnt from.
    start = int(max(min(by_share, by_frauds), frauds[len(frauds) // 2]))
    for part in (labels[order < start], labels[order >= start]):
        if part.all() or not part.any():
            raise FraudrayError(
                "The training period cannot be cut into an earlier and a later part that both hold frauds "
                "and legitimate rows. Give a longer period, or take 'time' out of the spec to cut at random."
            )
    return start


def has_collapsed(late: np.ndarray, labels: np.ndarray, cards: np.ndarray | None) -> bool:
    """Whether the `late` rows have far too few frauds, as they do when their chargebacks have yet to come."""
    if late.all() or not late.any():
        return False
    is_fraud = labels == 1
    # A stolen card's frauds come together, so by chance they vary as cards do, not as rows do.
    cases = len(np.unique(cards[is_fraud])) if cards is not None else 0
    frauds_a_case = max(is_fraud.sum() / cases, 1) if cases > 1 else 1
    usual, late_rate = is_fraud[~late].mean(), is_fraud[late].mean()
    expected, seen = (rate * late.sum() / frauds_a_case for rate in (usual, late_rate))
    return bool(late_rate < usual * _COLLAPSED_BELOW and pdtr(np.ceil(seen), expected) < _BY_CHANCE)


def refuse_collapsed_labels(times: np.ndarray, labels: np.ndarray, cards: np.ndarray | None, delay: int = 0) -> None:
    """Refuse training rows whose fraud rate collapses towards their end."""
    for start in (*np.quantile(times, [1 - VALIDATION_SHARE, 1 - VALIDATION_SHARE / 3]), times.max() - delay):
        if has_collapsed(late := times > start, labels, cards):
            raise FraudrayError(
                f"The fraud rate falls from {labels[~late].mean():.3%} to {labels[late].mean():.3%} in the last "
                f"{late.mean():.0%} of the training rows, as it does when recent frauds are not yet reported. Set "
                "label_maturity in the spec (such as 30d), or an earlier --until, to leave those rows out."
            )
