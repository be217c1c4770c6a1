"""Every check of columns, on every file and day."""

from collections import Counter
from collections.abc import Iterator

from fraudray.checks.baseline import Baseline
from fraudray.checks.counting import key_roles, optional_roles
from fraudray.checks.faults import Fault
from fraudray.checks.keys import KeyCheck
from fraudray.checks.layout import RunLayout
from fraudray.checks.rhythm import RhythmCheck
from fraudray.checks.scale import ScaleCheck
from fraudray.checks.summary import pooled
from fraudray.checks.values import ValueCheck, symptoms
from fraudray.features.feature_set import FeatureSet

_SMALL_DAY = 200  # rows
# Of a day. Once its broken files are named, naming the day too would blame the healthy files beside them.
_GOOD_PART = 0.2


def find_faults(layout: RunLayout, baseline: Baseline) -> list[Fault]:
    """The files and days in which a column looks broken."""
    spec, faults = baseline.spec, list[Fault]()
    for symptom in symptoms(layout, baseline):
        faults += _by_file_and_day(symptom.column, ValueCheck(symptom, layout), layout)
    if spec.amount:
        faults += _by_file_and_day(spec.amount, ScaleCheck(spec.amount, layout, baseline.amounts), layout)
    if spec.time:
        for role in key_roles(spec):
            check = KeyCheck(role, optional_roles(spec)[role], layout)
            faults += [*check.in_days(), *(fault for group in layout.groups for fault in check.in_files(group))]
        faults += RhythmCheck(spec.time, layout, baseline.hours).faults()
    unused = unused_columns(baseline.features)
    return [fault for fault in faults if fault.column not in unused]


def unused_columns(features: FeatureSet) -> set[str]:
    """The columns of dropped entities that are not features either, and so cannot spoil a score."""
    dropped = {column for name, column in features.spec.entities.items() if name not in features.keys}
    return dropped - set(features.spec.feature_columns)


def _by_file_and_day(column: str, check: ValueCheck | ScaleCheck, layout: RunLayout) -> Iterator[Fault]:
    """The broken files; then the broken days that they do not explain; and failing both, a broken input or history."""
    faults = [fault for group in layout.groups for fault in check.in_files(group)]
    explained = Counter[int]()
    for fault in faults:
        explained.update(layout.summaries.file_days[str(fault.file)])
    for number, day in layout.days.items():
        is_covered = number in layout.sliced_days or explained[number] >= day.rows * _GOOD_PART
        if not is_covered and (problem := check.in_whole(day, [number])):
            faults.append(Fault(column, problem, frozenset([number])))
    yield from faults
    # In a sparse table, no single file or day may have enough rows to tell.
    if not faults and layout.usual_day < _SMALL_DAY:
        for days in (layout.summaries.input_days, layout.summaries.history_days):
            if len(days) > 1 and (problem := check.in_whole(pooled(days.values()), days)):
                yield Fault(column, problem, frozenset(days))
