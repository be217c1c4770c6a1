"""What the checks by file and by day mean for each period of a run, given what the user accepts."""

import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date

from fraudray import clock
from fraudray.checks.baseline import Baseline
from fraudray.checks.counting import Summaries
from fraudray.checks.delivery import CompletenessCheck, repeated_delivery
from fraudray.checks.faults import Fault, describe, show_days, show_files
from fraudray.checks.layout import RunLayout
from fraudray.checks.search import find_faults
from fraudray.checks.values import IS_EMPTY
from fraudray.config.options.scoring import ScoreOptions
from fraudray.data.reading.pruning import folder_date
from fraudray.data.reading.span import Span, to_day
from fraudray.data.storage.location import Location
from fraudray.errors import FraudrayError, NotDeliveredError
from fraudray.scoring.manifest import AcceptedFinding
from fraudray.scoring.plan import ScorePlan
from fraudray.scoring.setup import Setup

# The leading `.*` finds the innermost one.
_NAMED_BY_DATE = re.compile(r".*/(\d{4}-\d\d-\d\d)(?:/|$|\.[^/]*$)")


class BrokenInputError(FraudrayError):
    """A file or a day looks broken. The periods that do not depend on it were published."""


@dataclass(frozen=True)
class Verdicts:
    """The outcome of the checks, by the number of each period."""

    accepted: Sequence[list[AcceptedFinding]]
    stopped: Sequence[int] = ()
    broken: dict[str, str] = field(default_factory=dict)  # what stops them, by column

    def refusal(self, plan: ScorePlan) -> BrokenInputError:
        """The error that names the broken files and days, and the periods that they stop."""
        targets = [plan.targets[number] for number in self.stopped]
        if len(targets) == 1:
            stopped = f"{targets[0][1].out} was"
        else:
            stopped = f"{show_days({_day_at(period.span.start, plan.setup) for period, _ in targets})} were"
        accept = " ".join(f"--accept-drift {shlex.quote(column)}" for column in self.broken)
        return BrokenInputError(
            f"{' '.join(self.broken.values())} So {stopped} not published. Have the data mended or, if it is right, "
            f"run the same command with {accept} to publish the staged scores."
        )


def judge(plan: ScorePlan, summaries: Summaries) -> Verdicts:
    """Find the periods that depend on a broken file or day, and refuse a delivery that is not the day's dump."""
    setup, model = plan.setup, plan.setup.bundle.manifest
    if not summaries.input_days:
        return Verdicts([[] for _ in plan.targets])
    baseline = Baseline(model.features, model.profile, model.training.rows_a_day, model.training.without_card)
    layout, has_times = RunLayout(summaries, model.features), bool(setup.spec.time)
    faults = find_faults(layout, baseline)
    accepted, stopped, refused = [], [], set()
    for number, (period, _) in enumerate(plan.targets):
        days = None if len(plan.targets) == 1 else _days_of(period.span.with_past(setup.spec), setup)
        own = [fault for fault in faults if days is None or fault.spoils(days)]
        findings = describe((fault for fault in own if _is_accepted(fault, setup)), layout, has_times)
        accepted.append([AcceptedFinding(column=column, finding=text) for column, text in findings.items()])
        if stopping := [fault for fault in own if not _is_accepted(fault, setup)]:
            stopped.append(number)
            refused.update(stopping)
    # A shifted clock also makes a day end early, and waiting would not cure that.
    if not stopped and (finding := _delivery_finding(plan, layout, baseline)):
        accepted = [[*its, AcceptedFinding(column=None, finding=finding)] for its in accepted]
    return Verdicts(accepted, stopped, describe((fault for fault in faults if fault in refused), layout, has_times))


def _is_accepted(fault: Fault, setup: Setup) -> bool:
    has_no_cards = (fault.column, fault.problem) == (setup.spec.card, IS_EMPTY)
    return fault.column in setup.options.accept_drift or (has_no_cards and setup.options.cold_start)


def _day_at(time: int, setup: Setup) -> int:
    return clock.day_number(clock.to_datetime(time, setup.spec.timezone).date())


def _days_of(span: Span, setup: Setup) -> range:
    return range(_day_at(span.start, setup), _day_at(span.stop - 1, setup) + 1)


def _delivery_finding(plan: ScorePlan, layout: RunLayout, baseline: Baseline) -> str | None:
    """What is wrong with the delivery, if that is accepted. Otherwise it is refused."""
    options, spec = plan.setup.options, plan.setup.spec
    night = options if isinstance(options, ScoreOptions) else None
    is_expected = bool(night and night.must_have_rows and spec.time)
    if not (is_expected or spec.hindsight):
        return None
    chosen = clock.day_number(to_day("--date", night.date)) if night and night.date is not None else None
    period, staging = plan.targets[-1]
    dates = [_date_in(location) for location in (staging.out, *(source.location for source in period.inputs))]
    due = max((clock.day_number(day) for day in dates if day), default=None) if chosen is None else chosen
    problem = repeated_delivery(layout, due, plan.is_copied) if is_expected and due is not None else None
    completeness = CompletenessCheck(layout, baseline, chosen)
    # Without hindsight, rows after an --until in mid-day are not needed.
    midnight = clock.start_of(clock.day_of(completeness.last_day + 1), spec.timezone)
    if not problem and period.span.with_past(spec).stop >= midnight:
        problem = completeness.finding()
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


def _date_in(location: Location) -> date | None:
    """The day that a path is for: by a folder such as `date=2025-04-30`, or else a folder or file named by a date."""
    if not (day := folder_date(location)) and (named := _NAMED_BY_DATE.match(location.path)):
        with suppress(ValueError):
            return date.fromisoformat(named[1])
    return day
