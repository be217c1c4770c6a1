"""Every check of columns, on every file and day."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from fraudray.checks.baseline import Baseline
from fraudray.checks.counting import Summaries, key_roles, optional_roles
from fraudray.checks.faults import Fault
from fraudray.checks.keys import KeyCheck
from fraudray.checks.layout import RunLayout
from fraudray.checks.rhythm import RhythmCheck
from fraudray.checks.scale import ScaleCheck
from fraudray.checks.summary import EMPTY, pooled
from fraudray.checks.values import IS_EMPTY, ValueCheck, symptoms
from fraudray.checks.words import WordCheck, usual_values
from fraudray.columns import Col
from fraudray.data.reading.values.compared import ComparedColumn, compared_columns
from fraudray.features.feature_set import FeatureSet

_SMALL_DAY = 200  # rows
# Of a day. Once its broken files are named, naming the day too would blame the healthy files beside them.
_GOOD_PART = 0.2
_ALL_BUT_LATE_ROWS = 0.98


def find_faults(layout: RunLayout, baseline: Baseline, unused: Collection[str] | None = None) -> list[Fault]:
    """The files and days in which a column looks broken, unless it is `unused`: by default, by the model."""
    spec = baseline.spec
    faults = _respellings(layout, compared_columns(spec))
    reformatted = {fault.column for fault in faults}
    for symptom in symptoms(layout, baseline):
        sources = set(spec.lineage.file_columns([symptom.column])) - {symptom.column}
        if sources & reformatted:  # the cause is named already
            continue
        faults += _by_file_and_day(symptom.column, ValueCheck(symptom, layout), layout)
    if spec.amount:
        faults += _by_file_and_day(spec.amount, ScaleCheck(spec.amount, layout, baseline.amounts), layout)
    if spec.time:
        for role in key_roles(spec):
            check = KeyCheck(role, optional_roles(spec)[role], layout)
            faults += [*check.in_days(), *(fault for group in layout.groups for fault in check.in_files(group))]
        faults += RhythmCheck(spec.time, layout, baseline.hours).faults()
    unused = unused_columns(baseline.features) if unused is None else unused
    return [fault for fault in faults if fault.column not in unused]


def find_policy_faults(layout: RunLayout, compared: Iterable[ComparedColumn]) -> list[Fault]:
    """The scored files and days in which a word of a policy is spelt anew. No rule reads the history."""
    summaries = layout.summaries
    return [
        fault
        for fault in _respellings(layout, compared)
        if (fault.file in summaries.input_files if fault.file else not fault.days.isdisjoint(summaries.input_days))
    ]


def _respellings(layout: RunLayout, columns: Iterable[ComparedColumn]) -> list[Fault]:
    return [fault for own in columns for fault in _by_file_and_day(own.column, WordCheck(own, layout), layout)]


def find_training_faults(summaries: Summaries, baseline: Baseline) -> tuple[RunLayout, list[Fault]]:
    """The faults among training rows. Their own vocabularies hold every spelling, so most days' categories stand in."""
    layout = RunLayout(summaries, {})
    if baseline.spec.category:
        days = [day.samples[Col.CATEGORY].hashes.tolist() for day in layout.days.values()]
        layout.vocabularies = {Col.CATEGORY: usual_values(days)}
    columns = list(optional_roles(baseline.spec).values())

    def predates_column(fault: Fault) -> bool:
        """A column that was added in the course of the period is rightly empty before."""
        if fault.problem != IS_EMPTY:
            return False
        place = EMPTY + columns.index(fault.column)
        is_filled = [number for number, day in layout.days.items() if day.counts[place] < day.rows * _ALL_BUT_LATE_ROWS]
        main_day = summaries.file_days[fault.file].most_common(1)[0][0] if fault.file else max(fault.days)
        return main_day <= min(is_filled, default=main_day) and len(layout.days) > 1

    def is_cut_day(fault: Fault) -> bool:
        """A training period may begin and end at any minute, and a part of a day has a rhythm of its own."""
        return fault.column == baseline.spec.time and fault.days <= {min(layout.days), max(layout.days)}

    faults = find_faults(layout, baseline)
    return layout, [fault for fault in faults if not (predates_column(fault) or is_cut_day(fault))]


def unused_columns(features: FeatureSet) -> set[str]:
    """The columns that only dropped entities read, in the files or derived. They cannot change a score."""
    spec = features.spec
    kept = spec.model_copy(
        update={"entities": {name: key for name, key in spec.entities.items() if name in features.keys}}
    )
    needed = {*kept.input_columns, *kept.feature_columns, *kept.naming_columns}
    return {*spec.input_columns, *spec.entities.values()} - needed


def _by_file_and_day(column: str, check: ValueCheck | ScaleCheck | WordCheck, layout: RunLayout) -> Iterator[Fault]:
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
