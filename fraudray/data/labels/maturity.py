"""Label maturity: which transactions are old enough for their frauds to have been reported."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from fraudray import clock
from fraudray.clock import DAY, NO_TIME
from fraudray.config.specs import Spec
from fraudray.data.labels.files import LabelFiles
from fraudray.data.labels.statuses import NO_COLUMN
from fraudray.errors import FraudrayError

SHARE_AWAITED = 0.95
_MOST_TOO_EARLY = 0.02  # a share of the frauds
_FEWEST_TO_WEIGH = 30  # frauds. Among fewer, a very old and very late report would stand for many
# Frauds by their transaction's day, and by the days, rounded up, that they took to be reported.
Delays = Counter[tuple[int, int]]


@dataclass(frozen=True)
class Maturity:
    """How long labels are waited for, and why."""

    before: int = clock.LATEST  # transactions from this time on are too young to be trained on or judged
    days: float = 0
    sentence: str = ""
    warnings: list[str] = field(default_factory=list)


def count_delays(labels: np.ndarray, known: np.ndarray, times: np.ndarray) -> Delays:
    """The delays of the frauds among some transactions."""
    timed = (labels == 1) & (known != NO_TIME) & (times != NO_TIME)
    days, lags = times[timed] // DAY, -((times[timed] - known[timed]) // DAY)
    return Counter(zip(days.tolist(), lags.tolist(), strict=True))


def delay_at(delays: Delays, share: float) -> int:
    """The days within which this share of some frauds were reported. It is 0 without any."""
    lags = [max(lag, 0) for _, lag in delays]
    return int(np.quantile(lags, share, method="inverted_cdf", weights=list(delays.values()))) if lags else 0


def refuse_known_too_early(delays: Delays) -> None:
    """Refuse frauds that were reported before they happened."""
    if sum(count for (_, lag), count in delays.items() if lag < 0) > _MOST_TOO_EARLY * delays.total():
        raise FraudrayError(
            "Frauds in --labels became known before their transactions took place. Check that ids are not reused, "
            "that the labels' times are written like 2025-04-30, and --label-time; give "
            f"--label-time {NO_COLUMN} to do without those times."
        )


def maturity_of(
    spec: Spec, newest: int | None, files: LabelFiles | None, delays: Delays, trained_days: float = 0
) -> Maturity:
    """The wait for labels, by the earlier of two limits.

    The spec's `label_maturity` counts back from `newest`, the latest time in the data, where that is given. And a list
    of frauds needs a wait before the date up to which it is complete: the spec's, or else one that is estimated from
    the `delays`. Where those are too recent to show all of it, the wait is at least `trained_days`, the model's own.
    A list with times shows that it reaches its date, so the first limit does not apply to it.
    """
    refuse_known_too_early(delays)
    until, warnings = files.complete_until if files else None, []
    wait, basis = (clock.duration(spec.label_maturity), "the spec's label_maturity") if spec.label_maturity else (0, "")
    limits = []
    if newest is not None and spec.label_maturity and (until is None or not delays):
        limits.append((newest - wait + 1, wait, "the newest row", basis))
    if until is not None:
        if not spec.label_maturity:
            days, oldest = estimate_wait(delays, until) if delays else (0, 0)
            wait = days * DAY
            basis = f"the time within which 95% of frauds are reported, estimated from {delays.total():,} of them"
            if 2 * days >= oldest and trained_days:
                if trained_days > days:
                    wait, basis = int(trained_days * DAY), "the wait that the model was trained with"
            elif 2 * days > oldest:
                warnings.append(
                    f"Frauds take {days} days or more to be reported, and most transactions are at most {oldest} days "
                    "old, so the true wait may be longer. Give older transactions, or set label_maturity."
                )
        if spec.label_delay_span > wait:
            wait, basis = spec.label_delay_span, "the spec's label_delay"
        limits.append((until - wait, wait, "--labels-until", basis))
    if not limits:
        return Maturity()
    before, wait, end, basis = min(limits)
    sentence = (
        f"Labels mature in {wait / DAY:g} days ({basis}). Counted back from {end}, rows from "
        f"{clock.show(before, spec.timezone)} on are too young."
    )
    return Maturity(before, wait / DAY, sentence if wait else "", warnings)


def estimate_wait(delays: Delays, until: int) -> tuple[int, int]:
    """The days within which 95% of frauds are reported, and the age up to which enough frauds show that.

    A feed that is still filling lacks the slow reports of its young transactions. So each delay is weighed only among
    the frauds that are old enough to have shown it: Lynden-Bell's estimator for right-truncated data.
    """
    day, lag, count = np.array([(*pair, count) for pair, count in delays.items()]).T
    lag = lag.clip(0)
    age = np.maximum(until // DAY - day - 1, lag)
    reported = np.bincount(lag, count, age.max() + 1)
    aged = np.bincount(age, count)
    comparable = np.cumsum(reported) - np.cumsum(aged) + aged  # with a lag of at most, and an age of at least, so many
    comparable[comparable < min(count.sum() / 2, _FEWEST_TO_WEIGH)] = count.sum()
    earlier = np.cumprod((1 - reported / comparable)[::-1])[::-1]  # the share reported sooner
    days = int(np.argmax(np.append(earlier[1:], 1) >= SHARE_AWAITED - 1e-9))
    return days, int(np.quantile(age, 0.9, method="inverted_cdf", weights=count))
