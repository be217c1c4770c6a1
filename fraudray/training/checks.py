"""The checks by file and by day, on the training rows. There is no model yet, so they are compared with each other."""

from collections.abc import Sequence

from fraudray import clock
from fraudray.arguments import Progress
from fraudray.checks.baseline import Baseline
from fraudray.checks.faults import BrokenInputError, accepting_options, describe
from fraudray.checks.search import find_training_faults
from fraudray.features.feature_set import FeatureSet
from fraudray.history.bucketing import History
from fraudray.history.superseded import without_corrected


def check_training_rows(
    history: History, features: FeatureSet, until: int, accepted: Sequence[str], progress: Progress
) -> list[str]:
    """Refuse a broken file or day that has rows up to the time `until`. Return a warning for each accepted column."""
    spec = features.spec
    layout, faults = find_training_faults(history.stats.summaries, Baseline.for_training(features))
    faults += history.stats.matches.training_faults()
    if spec.time and until < clock.LATEST - 1:
        last_day = clock.day_number(clock.to_datetime(until, spec.timezone).date())
        faults = [fault for fault in faults if fault.spoils(range(min(layout.days), last_day + 1))]
    findings = describe(without_corrected(faults, history, progress), layout, has_times=bool(spec.time))
    if broken := {column: text for column, text in findings.items() if column not in accepted}:
        raise BrokenInputError(
            f"{' '.join(broken.values())} Fix the data, or leave those days out with --since or --until. If it is "
            f"right, run the same command with {accepting_options(broken)}."
        )
    return [f"{text} Accepted." for text in findings.values()]
