"""The held-out end of the training period, which stops the boosting, calibrates, and sets the threshold."""

from collections.abc import Sequence

import numpy as np
from scipy.special import pdtr

from fraudray.errors import FraudrayError
from fraudray.features.examples import at

VALIDATION_SHARE = 0.1
WANTED_FRAUDS = 50
_COLLAPSED_BELOW = 0.2
_BY_CHANCE = 1e-3


def quantiles(order: np.ndarray, shares: Sequence[float], stands_for: np.ndarray | None = None) -> list[int]:
    """The values before which these shares of a table's rows lie, given how many rows each value stands for."""
    if stands_for is None:
        places = (len(order) * np.array(shares)).astype(int)
        return list(np.partition(order, places)[places].tolist())
    rising = np.argsort(order)
    passed = np.cumsum(stands_for[rising])
    return list(order[rising[np.searchsorted(passed, passed[-1] * np.array(shares), side="right")]].tolist())


def validation_start(order: np.ndarray, labels: np.ndarray, stands_for: np.ndarray | None = None) -> int:
    """The value of `order` (time, as a rule) from which rows are held out."""
    frauds = np.sort(order[labels == 1])
    if len(frauds) < 2 or len(order) - len(frauds) < 2:
        raise FraudrayError(
            f"The training rows hold {len(frauds):,} frauds and {len(order) - len(frauds):,} legitimate "
            "transactions; training needs at least two of each. Check the label column, or give more data."
        )
    [by_share] = quantiles(order, [1 - VALIDATION_SHARE], stands_for)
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


def has_collapsed(
    late: np.ndarray, labels: np.ndarray, cards: np.ndarray | None, stands_for: np.ndarray | None = None
) -> bool:
    """Whether the `late` rows have far too few frauds, as they do when their chargebacks have yet to come."""
    if late.all() or not late.any():
        return False
    is_fraud = labels == 1
    # A stolen card's frauds come together, so by chance they vary as cards do, not as rows do.
    cases = len(np.unique(cards[is_fraud])) if cards is not None else 0
    frauds_a_case = max(is_fraud.sum() / cases, 1) if cases > 1 else 1
    usual, late_rate = (_mean(is_fraud, stands_for, part) for part in (~late, late))
    late_rows = late.sum() if stands_for is None else stands_for[late].sum() / stands_for.min()  # at the frauds' chance
    expected, seen = (rate * late_rows / frauds_a_case for rate in (usual, late_rate))
    return bool(late_rate < usual * _COLLAPSED_BELOW and pdtr(np.ceil(seen), expected) < _BY_CHANCE)


def refuse_collapsed_labels(
    times: np.ndarray,
    labels: np.ndarray,
    cards: np.ndarray | None,
    delay: int = 0,
    stands_for: np.ndarray | None = None,
) -> None:
    """Refuse training rows whose fraud rate collapses towards their end."""
    for start in (*quantiles(times, [1 - VALIDATION_SHARE, 1 - VALIDATION_SHARE / 3], stands_for), times.max() - delay):
        if has_collapsed(late := times > start, labels, cards, stands_for):
            raise FraudrayError(
                f"The fraud rate falls from {_mean(labels, stands_for, ~late):.3%} to "
                f"{_mean(labels, stands_for, late):.3%} in the last {_mean(late, stands_for):.0%} of the training "
                "rows, as it does when recent frauds are not yet reported. Set label_maturity in the spec (such as "
                "30d), or an earlier --until, to leave those rows out."
            )


def _mean(values: np.ndarray, stands_for: np.ndarray | None, rows: np.ndarray | slice = slice(None)) -> float:
    return float(np.average(values[rows], weights=at(stands_for, rows)))
