"""What the checks by file and by day mean for each period of a run, given what the user accepts."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from fraudray import clock
from fraudray.checks.baseline import Baseline
from fraudray.checks.delivery import CompletenessCheck, date_in, repeated_delivery
from fraudray.checks.faults import BrokenInputError, Fault, accepting_options, describe, show_days, show_files
from fraudray.checks.key_order import KeyOrderCheck
from fraudray.checks.layout import WEEK, RunLayout
from fraudray.checks.search import find_faults, find_policy_faults
from fraudray.checks.values import IS_EMPTY
from fraudray.config.options.scoring import ScoreOptions
from fraudray.config.specs import Spec
from fraudray.data.reading.listing import as_list
from fraudray.data.reading.span import Span, to_day
from fraudray.data.storage.location import input_name
from fraudray.errors import NotDeliveredError
from fraudray.history.bucketing import History
from fraudray.history.superseded import without_corrected
from fraudray.models.bundle import Bundle
from fraudray.runtime.tasks import run_tasks
from fraudray.scoring.checks import CheckedInput
from fraudray.scoring.manifest import AcceptedFinding
from fraudray.scoring.plan import ScorePlan
from fraudray.scoring.setup import Setup


@dataclass(frozen=True)
class Verdicts:
    """The outcome of the checks, by the number of each period."""

    accepted: Sequence[list[AcceptedFinding]]
    with_faults: Sequence[int] = ()
    broken: dict[str, str] = field(default_factory=dict)  # what stops those, by column
    uncovered: Mapping[int, str] = field(default_factory=dict)  # the periods that lack rows or labels, and why
    is_whole_day: bool = True  # as against an hour's dump, say

    @property
    def stopped(self) -> set[int]:
        return {*self.with_faults, *self.uncovered}

    def refusal(self, plan: ScorePlan) -> BrokenInputError:
        """The error that names the broken files and days or the missing ones, and the periods that they stop."""
        sentences = []
        if self.with_faults:
            sentences.append(
                f"{' '.join(self.broken.values())} So {_shown(plan, self.with_faults)} not published. Fix the data or, "
                f"if it is right, run the same command with {accepting_options(self.broken)} to publish the staged "
                "scores."
            )
        if self.uncovered:
            sentences.append(f"{_shown(plan, self.uncovered)} not published. {self.uncovered[min(self.uncovered)]}")
        return BrokenInputError("\n".join(sentences))


def _shown(plan: ScorePlan, periods: Collection[int]) -> str:
    targets = [plan.targets[number] for number in periods]
    if len(targets) == 1:
        return f"{targets[0][1].out} was"
    return f"{show_days({_day_at(period.span.start, plan.setup.spec) for period, _ in targets})} were"


def baseline_of(bundle: Bundle) -> Baseline:
    """What the model records about its training rows."""
    model, training = bundle.manifest, bundle.manifest.training
    return Baseline(model.features, model.profile, training.rows_a_day, training.without_card, files=training.files)


def judge(plan: ScorePlan, history: History, checked: CheckedInput) -> Verdicts:
    """Find the periods that depend on a broken file or day, and refuse a delivery that is not the day's dump."""
    setup, model, summaries = plan.setup, plan.setup.bundle.manifest, history.stats.summaries
    if not summaries.input_days:
        return Verdicts([[] for _ in plan.targets], uncovered=checked.uncovered)
    baseline = baseline_of(setup.bundle)
    layout, has_times = RunLayout(summaries, model.features.vocabularies), bool(setup.spec.time)
    faults = without_corrected(find_faults(layout, baseline, setup.unused_columns), history, setup.options.progress)
    faults += _too_few_matches(setup, history)
    of_policy = _policy_faults(plan, history, layout)
    accepted, stopped, refused = [], [], set()
    for number, (period, _) in enumerate(plan.targets):
        days = None if len(plan.targets) == 1 else _days_of(period.span.with_past(setup.spec), setup.spec)
        own = [fault for fault in faults if days is None or fault.spoils(days)]
        own += [fault for fault in of_policy if days is None or fault.spoils(_days_of(period.span, setup.spec))]
        findings = describe((fault for fault in own if _is_accepted(fault, setup)), layout, has_times)
        accepted.append([AcceptedFinding(column=column, finding=text) for column, text in findings.items()])
        if stopping := [fault for fault in own if not _is_accepted(fault, setup)]:
            stopped.append(number)
            refused.update(stopping)
    completeness = _completeness(plan, layout, baseline)
    # A shifted clock also makes a day end early, and waiting would not cure that.
    if not stopped and (finding := _delivery_finding(plan, completeness)):
        accepted = [[*others, AcceptedFinding(column=None, finding=finding)] for others in accepted]
    broken = describe((fault for fault in faults + of_policy if fault in refused), layout, has_times)
    return Verdicts(accepted, stopped, broken, checked.uncovered, not (has_times and completeness.is_for_some_hours))


def check_matches(setup: Setup, history: History) -> list[str]:
    """Refuse a lookup that matches far fewer rows than in training. Return a warning for each that is accepted."""
    if not (faults := _too_few_matches(setup, history)):
        return []
    findings = describe(faults, RunLayout(history.stats.summaries, {}), bool(setup.spec.time))
    if broken := {name: text for name, text in findings.items() if name not in setup.options.accept_drift}:
        raise BrokenInputError(
            f"{' '.join(broken.values())} Fix the table or, if it is right, run the same command with "
            f"{accepting_options(broken)}."
        )
    return [f"{text} Accepted." for text in findings.values()]


def _too_few_matches(setup: Setup, history: History) -> list[Fault]:
    usual = {name: lookup.matched_share for name, lookup in setup.bundle.manifest.training.lookups.items()}
    return list(history.stats.matches.faults(usual))


def _policy_faults(plan: ScorePlan, history: History, layout: RunLayout) -> list[Fault]:
    """The faults in what only the policy reads. Each spoils its own days, and no later ones."""
    setup = plan.setup
    if not (plan.policy and setup.policy):
        return []
    faults = without_corrected(find_policy_faults(layout, plan.policy.inputs.compared), history, setup.options.progress)
    return faults + list(history.stats.matches.faults(dict.fromkeys(setup.policy.own_lookups(setup.spec))))


def _is_accepted(fault: Fault, setup: Setup) -> bool:
    has_no_cards = (fault.column, fault.problem) == (setup.spec.card, IS_EMPTY)
    return fault.column in setup.options.accept_drift or (has_no_cards and setup.options.cold_start)


def _day_at(time: int, spec: Spec) -> int:
    return clock.day_number(clock.to_datetime(time, spec.timezone).date())


def _days_of(span: Span, spec: Spec) -> range:
    return range(_day_at(span.start, spec), _day_at(span.stop - 1, spec) + 1)


def _completeness(plan: ScorePlan, layout: RunLayout, baseline: Baseline) -> CompletenessCheck:
    options = plan.setup.options
    day = options.date if isinstance(options, ScoreOptions) else None
    paths = [input_name(path) for path in as_list(options.data) if isinstance(path, str | os.PathLike)]
    span = Span(plan.targets[0][0].span.start, plan.targets[-1][0].span.stop)
    chosen = None if day is None else clock.day_number(to_day("--date", day))
    return CompletenessCheck(layout, baseline, chosen, paths, span)


def _cut_in_key_order(plan: ScorePlan, completeness: CompletenessCheck) -> str | None:
    """What shows that sorted files were cut short. Only a small delivery that is not in time order is read again."""
    unordered = completeness.layout.summaries.unordered_files
    if not (unordered and completeness.is_smaller_than_usual()):
        return None
    last_week = range(completeness.last_day - WEEK, completeness.last_day)
    names = {file.name for file in completeness.earlier_deliveries if max(file.main_days) in last_week}
    earlier = [(piece.source, group) for piece in plan.pieces if str(piece.source) in names for group in piece.groups]
    check = KeyOrderCheck(plan.setup.spec, [source for source in plan.inputs if str(source) in unordered], earlier)
    tasks = run_tasks(
        KeyOrderCheck.finding, [check] if earlier else [], "Checking the order", plan.setup.options.progress
    )
    return next(iter(tasks), None)


def _delivery_finding(plan: ScorePlan, completeness: CompletenessCheck) -> str | None:
    """What is wrong with the delivery, if that is accepted. Otherwise it is refused."""
    options, spec, layout = plan.setup.options, plan.setup.spec, completeness.layout
    night = options if isinstance(options, ScoreOptions) else None
    is_expected = bool(night and night.must_have_rows and spec.time)
    if not (is_expected or spec.hindsight):
        return None
    period, staging = plan.targets[-1]
    dates = [date_in(location) for location in (staging.out, *(source.location for source in period.inputs))]
    due = completeness.one_day or max((clock.day_number(day) for day in dates if day), default=None)
    problem = repeated_delivery(layout, due, plan.is_copied) if is_expected and due is not None else None
    # Without hindsight, rows after an --until in mid-day are not needed.
    midnight = clock.start_of(clock.day_of(completeness.last_day + 1), spec.timezone)
    if not problem and period.span.with_past(spec).stop >= midnight:
        problem = completeness.finding(is_expected)
    if not problem and is_expected:
        problem = _cut_in_key_order(plan, completeness)
    if not problem:
        return None
    finding = f"The delivery ({show_files(layout.summaries.input_files)}) {problem}."
    finding += " This model looks ahead to the end of each day." if spec.hindsight else ""
    if not options.accept_delivery:
        cure = "" if night else "leave that day out with --until, or "
        raise NotDeliveredError(
            f"{finding} Nothing was written. Run again when the day's whole dump is there, or {cure}pass "
            "--accept-delivery to score it as it is."
        )
    return finding
