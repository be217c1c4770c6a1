"""The checks that decide whether the rows that were read are fit to score."""

from collections.abc import Sequence
from dataclasses import dataclass

from fraudray import clock
from fraudray.checks.drift import ENOUGH_ROWS
from fraudray.data.coverage import Activity, Coverage
from fraudray.data.labels.maturity import refuse_known_too_early
from fraudray.data.reading.span import Span
from fraudray.data.strays import few_rows
from fraudray.errors import FraudrayError, NotDeliveredError
from fraudray.history.bucketing import History
from fraudray.history.read_stats import TIMELESS, ReadStats
from fraudray.scoring.manifest import AcceptedFinding
from fraudray.scoring.plan import ScorePlan
from fraudray.scoring.setup import Setup

_RARELY = 0.05
_FEWEST_LABELS = 20
_FRAUDS_TO_TELL, _FAR_OFF = 100, 15
_FAR_MORE = 0.1  # only each card's first row of the night shows it


@dataclass(frozen=True)
class CheckedInput:
    """What the checks let pass."""

    stray_days: list[int]  # whose few rows are rejected, since their history is not at hand
    warnings: list[str]
    accepted: Sequence[AcceptedFinding] = ()  # faults of the labels


def check_input(plan: ScorePlan, history: History) -> CheckedInput:
    """Refuse too many unusable rows, an empty delivery, and missing history or labels."""
    setup, stats = plan.setup, history.stats
    stats.refuse_too_many_rejects(setup.spec, list(map(str, plan.inputs)), setup.options.max_rejects)
    has_rows = any(span != TIMELESS for span, _, _ in stats.rows)
    if plan.must_have_rows and not has_rows:
        raise NotDeliveredError("There is no row to score. Has the dump been delivered? Nothing was written.")
    checked = CheckedInput([], [] if has_rows else ["There was no row to score."])
    if setup.bundle.manifest.features.reads_past and stats.wanted.days:
        checked = _check_history(plan, history)
    refuse_known_too_early(stats.label_lags)
    warnings = checked.warnings + _check_labels(setup, history, checked.stray_days)
    findings = history.labels.accepted if history.labels else []
    return CheckedInput(checked.stray_days, warnings, [AcceptedFinding(column=None, finding=its) for its in findings])


def _check_history(plan: ScorePlan, history: History) -> CheckedInput:
    """Refuse a look-back that is not covered, unless only a few rows need it, which are then rejected."""
    options, training, stats = plan.setup.options, plan.setup.bundle.manifest.training, history.stats
    coverage = Coverage(
        plan.setup.spec, training.longest_gap, options.cold_start, options.allow_gaps, training.rows_a_day
    )
    strays = _days_beyond_reach(plan, stats.wanted)
    if len(plan.targets) == 1:  # in a backfill, each day is asked for by itself
        uncovered = strays | _thin_uncovered_days(plan, coverage, stats)
        unusable = sum(count for (_, _, problem), count in stats.rows.items() if problem) + history.strays.rows
        if unusable + sum(stats.wanted.days[day][0] for day in uncovered) <= options.max_rejects * stats.rows.total():
            strays = uncovered
    scored = stats.wanted.without(strays)
    warnings = coverage.check(scored, stats.found.without(strays), plan.has_older_rows) if scored.days else []
    if stats.history_problems:
        worst = stats.history_problems.most_common(1)[0][0][0]
        warnings.append(f"Left {stats.history_problems.total():,} unusable row(s) out of the history, most in {worst}.")
    return CheckedInput(list(strays), warnings)


def _days_beyond_reach(plan: ScorePlan, wanted: Activity) -> set[int]:
    """The days whose history was not read, since the plan took their rows for strays."""
    needs = {day: Span(first, last + 1).with_past(plan.setup.spec) for day, (_, first, last) in wanted.days.items()}
    return {day for day, need in needs.items() if need.start < plan.reach.start or need.stop > plan.reach.stop}


def _thin_uncovered_days(plan: ScorePlan, coverage: Coverage, stats: ReadStats) -> set[int]:
    """The days with only a few rows to score, and without the history that those need."""
    few = few_rows(stats.wanted)
    return {
        day
        for day, facts in stats.wanted.days.items()
        if facts[0] <= few and not coverage.covers(Activity({day: facts}), stats.found, plan.has_older_rows)
    }


def _check_labels(setup: Setup, history: History, strays: Sequence[int]) -> list[str]:
    """Refuse, or warn of, missing labels, without which every merchant would look clean."""
    spec, stats, training = setup.spec, history.stats, setup.bundle.manifest.training
    counts = history.labels.counts if history.labels else None
    if not spec.uses_labels:
        return []
    delay = -(-spec.label_delay_span // clock.DAY) + 1  # to the last day that is wholly due
    needed = {
        day - delay - age for day in set(stats.wanted.days) - set(strays) for age in range(spec.label_lookback_days)
    }
    found = {day: facts[0] for day, facts in stats.applying.days.items() if day in needed}
    fewest = training.labelled_share / 2
    lacking = sorted(day for day, rows in found.items() if stats.labelled.days.get(day, (0,))[0] < rows * fewest)
    frauds = sum(facts[0] for day, facts in stats.frauds.days.items() if day in needed)
    expected = sum(found.values()) * training.frauds / training.rows
    if lacking:
        fault = f"{len(lacking)} day(s) from {clock.day_of(lacking[0])} to {clock.day_of(lacking[-1])} lack theirs"
        cure = "Give newer --labels" if counts else f"Give them with --labels, or in a column '{spec.label}'"
    elif found and counts and counts["read"] == counts["unmatched"] >= _FEWEST_LABELS:
        fault, cure = "none of the --labels matches a transaction", f"Check how they spell '{spec.id}'"
    elif max(frauds, expected) >= _FRAUDS_TO_TELL and not expected / _FAR_OFF < frauds < expected * _FAR_OFF:
        fault = f"they hold {frauds:,} frauds where training suggests about {expected:,.0f}"
        cure = "Check that the labels are whole, and cover all of the history"
    else:
        return []
    if len(lacking) < len(found):
        if setup.options.allow_gaps:
            return [f"Scored without some labels: {fault}."]
        cure += ", or pass --allow-gaps to do without them"
    raise FraudrayError(
        f"This model needs the labels of transactions that are {spec.label_delay} old or more, and {fault}. {cure}."
    )


def new_card_warnings(setup: Setup, without_past: int, scored: int) -> list[str]:
    """A warning if far more rows lack a past than did in training."""
    usual = setup.bundle.manifest.training.without_past
    if setup.options.cold_start or without_past <= max((usual + _FAR_MORE) * scored, _RARELY * ENOUGH_ROWS):
        return []
    return [
        f"{without_past / scored:.0%} of the rows have no earlier row of their card, against {usual:.0%} in "
        "training. Unless these cards are new, the dump and the history spell them differently."
    ]
