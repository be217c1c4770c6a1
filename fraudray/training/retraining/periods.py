"""The days on which a challenger is judged against the champion."""

from datetime import date, timedelta

from fraudray import clock
from fraudray.config.options.retraining import RetrainOptions
from fraudray.config.specs import Spec
from fraudray.data.reading.span import to_day, to_time
from fraudray.errors import FraudrayError
from fraudray.models.bundle import Training


def judged_days(options: RetrainOptions, spec: Spec, champion: Training) -> tuple[date, date]:
    """The first day, and the day after the last: the latest with mature labels that the champion did not learn from.

    The challenger learns from the rows before them. There is no such day unless the first is the earlier.
    """
    if not spec.time:
        raise FraudrayError(f"Spec '{spec.name}' has no time column, so there are no later rows to judge on.")
    ends = [] if options.until is None else [to_day("--until", options.until)]
    if options.labels_until is not None:
        mature_before = to_time("--labels-until", options.labels_until, spec) - _wait(spec, champion)
        ends.append(clock.to_datetime(mature_before, spec.timezone).date())
    first = min(ends) - timedelta(days=options.test_days)
    if champion.last_time is not None:
        first = max(first, clock.to_datetime(champion.last_time, spec.timezone).date() + timedelta(days=1))
    return first, min(ends)


def _wait(spec: Spec, champion: Training) -> int:
    """How long labels take. If that has grown since the champion, `evaluate` still leaves the young rows out."""
    estimated = int(champion.labels.maturity_days * clock.DAY) if champion.labels else 0
    return max(clock.duration(spec.label_maturity) if spec.label_maturity else estimated, spec.label_delay_span)
