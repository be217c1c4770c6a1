"""The periods that too many unusable rows stop. In a backfill, the other days are still published."""

from collections.abc import Mapping

from fraudray.errors import FraudrayError
from fraudray.history.read_stats import Excess, ReadStats
from fraudray.scoring.plan import ScorePlan


def stopped_by_rejects(plan: ScorePlan, stats: ReadStats) -> dict[int, str]:
    """The periods with too many unreadable rows of their own or in their history, each with the cause."""
    spec, limit = plan.setup.spec, plan.setup.options.max_rejects
    by_span = stats.excess_by_span(spec, list(map(str, plan.inputs)), limit)
    if in_history := stats.excess_in_history(spec, limit):
        for number, (period, _) in enumerate(plan.targets):
            files = set(map(str, (*period.inputs, *period.history)))
            rows = sum(count for (file, _), count in stats.history_problems.items() if file in files)
            if rows > limit * stats.history_rows:
                by_span.setdefault(number, Excess(0, in_history.message))  # later days count these rows themselves
    return with_later_periods(plan, stats, by_span)


def with_later_periods(plan: ScorePlan, stats: ReadStats, by_span: Mapping[int, Excess]) -> dict[int, str]:
    """These periods, and those whose look-back lacks too many rows because of them. A lone period is refused."""
    if by_span and len(plan.targets) == 1:
        raise FraudrayError(by_span[0].message)
    spans, stopped = [period.span for period, _ in plan.targets], {}
    for number, span in enumerate(spans) if by_span else ():
        start = span.with_past(plan.setup.spec).start
        earlier = [excess for other, excess in by_span.items() if other < number and spans[other].stop > start]
        lacking = sum(excess.rows for excess in earlier)
        if number in by_span:
            stopped[number] = by_span[number].message
        elif lacking > plan.setup.options.max_rejects * (lacking + stats.usable.within(start, span.start).rows):
            stopped[number] = max(earlier).message
    return stopped
