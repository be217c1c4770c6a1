"""The checks that decide whether the rows that were read are fit to score."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from fraudray import clock
from fraudray.checks.drift import ENOUGH_ROWS
from fraudray.config.options.scoring import ScoreOptions
from fraudray.data.coverage import Activity, Coverage, MissingHistoryError
from fraudray.data.labels.maturity import refuse_known_too_early
from fraudray.data.reading.span import Span
from fraudray.data.strays import few_rows
from fraudray.errors import NotDeliveredError
from fraudray.history.bucketing import History
from fraudray.history.read_stats import TIMELESS, ReadStats
from fraudray.scoring.manifest import AcceptedFinding
from fraudray.scoring.plan import ScorePlan
from fraudray.scoring.rejects import stopped_by_rejects
from fraudray.scoring.setup import Setup

_RARELY = 0.05
_FEWEST_LABELS = 20
_LATE_ROWS_MAY_LACK = 0.25  # of their look-back
_FRAUDS_TO_TELL, _FAR_OFF = 100, 15
_FAR_MORE = 0.1  # only each card's first row of the night shows it


@dataclass(frozen=True)
class CheckedInput:
    """The outcome of the checks of rows, history and labels. Periods go by their numbers."""

    stray_days: list[int]  # whose few rows are rejected, since their history is missing
    warnings: list[list[str]]  # for each period
    accepted: Sequence[AcceptedFinding] = ()  # faults of the labels
    uncovered: Mapping[int, str] = field(default_factory=dict)  # the periods that lack rows or labels, and why


def check_input(plan: ScorePlan, history: History) -> CheckedInput:
    """Refuse an empty delivery; and too many unusable rows, or missing history or labels, if they stop every period."""
    setup, stats = plan.setup, history.stats
    uncovered = stopped_by_rejects(plan, stats)
    has_rows = any(span != TIMELESS for span, _, _ in stats.rows)
    if plan.must_have_rows and not (has_rows or uncovered):
        raise NotDeliveredError("There is no row to score. Has the dump been delivered? Nothing was written.")
    strays, late, shared = set[int](), set[int](), [] if has_rows else ["There was no row to score."]
    if reads_past := bool(plan.features.reads_past and stats.wanted.days):
        strays, late = _days_short_of_history(plan, history)
        shared += _history_warnings(stats, late)
    warnings = list[list[str]]()
    for number, (period, _) in enumerate(plan.targets):
        days = stats.wanted.within(period.span.start, period.span.stop).without(strays)
        warnings.append(list(shared))
        try:
            if reads_past and (usual_days := days.without(late)).days:
                warnings[-1] += _coverage(plan).check(usual_days, stats.usable, plan.has_older_rows)
            refuse_known_too_early(stats.label_lags)
            warnings[-1] += _check_labels(setup, history, days.days)
        except MissingHistoryError as error:
            uncovered.setdefault(number, str(error))
    if len(uncovered) == len(plan.targets):
        raise MissingHistoryError(uncovered[0])
    findings = history.labels.accepted if history.labels else []
    accepted = [AcceptedFinding(column=None, finding=finding) for finding in findings]
    return CheckedInput(list(strays), warnings, accepted, uncovered)


def _coverage(plan: ScorePlan) -> Coverage:
    spec, options, training = plan.setup.spec, plan.setup.options, plan.setup.bundle.manifest.training
    relaxed, is_nightly = (
        (options.cold_start, options.allow_gaps),
        isinstance(options, ScoreOptions) and plan.must_have_rows,
    )
    return Coverage(spec, training.longest_gap, *relaxed, training.rows_a_day, is_nightly=is_nightly)


def _days_short_of_history(plan: ScorePlan, history: History) -> tuple[set[int], set[int]]:
    """The days whose few rows are rejected for missing history, and those whose few rows have most of theirs.

    An archive that keeps just one look-back lacks the first days of a late row's, and that row still needs a score.
    """
    stats, coverage = history.stats, _coverage(plan)
    strays = _days_beyond_reach(plan, stats.wanted)
    if len(plan.targets) > 1:  # in a backfill, each day is asked for by itself
        return strays, set()
    short = _thin_uncovered_days(plan, coverage, stats) - strays
    uncovered = strays | short & _thin_uncovered_days(plan, replace(coverage, may_lack=_LATE_ROWS_MAY_LACK), stats)
    unusable = sum(count for (_, _, problem), count in stats.rows.items() if problem) + history.strays.rows
    rejected = unusable + sum(stats.wanted.days[day][0] for day in uncovered)
    return uncovered if rejected <= plan.setup.options.max_rejects * stats.rows.total() else strays, short - uncovered


def _history_warnings(stats: ReadStats, late_days: Collection[int]) -> list[str]:
    warnings = []
    if late_days:
        rows = sum(stats.wanted.days[day][0] for day in late_days)
        warnings.append(f"Scored {rows:,} late row(s) whose look-back begins before the history does.")
    if stats.history_problems:
        worst = stats.history_problems.most_common(1)[0][0][0]
        warnings.append(f"Left {stats.history_problems.total():,} unusable row(s) out of the history, most in {worst}.")
    return warnings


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
        if facts[0] <= few and not coverage.covers(Activity({day: facts}), stats.usable, plan.has_older_rows)
    }


def _check_labels(setup: Setup, history: History, days: Collection[int]) -> list[str]:
    """Refuse, or warn of, missing labels, without which every merchant would look clean."""
    spec, stats, training = setup.spec, history.stats, setup.bundle.manifest.training
    counts = history.labels.counts if history.labels else None
    if not spec.uses_labels:
        return []
    delay = -(-spec.label_delay_span // clock.DAY) + 1  # to the last day that is wholly due
    needed = {day - delay - age for day in days for age in range(spec.label_lookback_days)}
    applying = {day: facts[0] for day, facts in stats.applying.days.items() if day in needed}
    fewest = training.labelled_share / 2
    lacking = sorted(day for day, rows in applying.items() if stats.labelled.days.get(day, (0,))[0] < rows * fewest)
    frauds = sum(facts[0] for day, facts in stats.frauds.days.items() if day in needed)
    expected = sum(applying.values()) * training.frauds / training.rows
    if lacking:
        fault = f"{len(lacking)} day(s) from {clock.day_of(lacking[0])} to {clock.day_of(lacking[-1])} lack theirs"
        cure = "Give newer --labels" if counts else f"Give them with --labels, or in a column '{spec.label}'"
    elif applying and counts and counts["read"] == counts["unmatched"] >= _FEWEST_LABELS:
        fault, cure = "none of the --labels matches a transaction", f"Check how they spell '{spec.id}'"
    elif max(frauds, expected) >= _FRAUDS_TO_TELL and not expected / _FAR_OFF < frauds < expected * _FAR_OFF:
        fault = f"they hold {frauds:,} frauds where training suggests about {expected:,.0f}"
        cure = "Check that the labels are whole, and cover all of the history"
    else:
        return []
    if len(lacking) < len(applying):
        if setup.options.allow_gaps:
            return [f"Scored without some labels: {fault}."]
        cure += ", or pass --allow-gaps to do without them"
    raise MissingHistoryError(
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
