"""The days of a backfill: the files that each depends on, whether it is done, and the plan for several of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cached_property
from typing import Any
from uuid import uuid4

from fraudray import clock
from fraudray.columns import Col
from fraudray.data.coverage import Activity
from fraudray.data.labels.matches import Matches
from fraudray.data.lookups.index import LookupIndexes, checksums_during
from fraudray.data.reading.formats.base import same_content
from fraudray.data.reading.rows import spec_columns
from fraudray.data.reading.span import Span
from fraudray.data.storage.location import Location
from fraudray.data.storage.publishing import SUCCESS, Staging
from fraudray.data.strays import lateness, shows_a_past, stray_days
from fraudray.history.copy_days import CopyDays, find_copy_days
from fraudray.history.file_days import days_in_files
from fraudray.history.label_index import match_without_scoring
from fraudray.history.lookup_index import read_lookups
from fraudray.history.read_plan import Piece, pieces_within, rows_before, with_pieces
from fraudray.scoring.inputs import Inputs
from fraudray.scoring.manifest import MANIFEST
from fraudray.scoring.plan import Period, ScorePlan, run_fingerprint
from fraudray.scoring.setup import Setup

_CALLED = {"model_id": "model", "inputs": "input", "policy_digest": "policy"}


@dataclass(frozen=True)
class Day:
    """One day of a backfill, and whether it is done."""

    date: date
    folder: Location
    period: Period
    is_published: bool
    changes: str  # what differs from the published result, in words
    has_older_rows: bool  # than its look-back
    with_copies: Sequence[Piece] = ()  # the pieces that hold a copy of one of its rows, or of its look-back's
    stray_rows: int = 0  # a day that has only these is not scored


@dataclass
class _CurrentTables:
    """What the labels and the lookups would give each day now. They are read only if a day's record shows a change."""

    setup: Setup
    pieces: Sequence[Piece]
    scratch: Location

    def are_labels_as_seen(self, published: Mapping[str, Any], day: date) -> bool:
        """Whether the labels that a published day could see are unchanged, although the files grow daily."""
        if not (self.setup.labels and (seen := (published.get("labels_seen") or {}).get(str(day)))):
            return False
        return bool(seen == self._matches.seen_on(clock.day_number(day), self.setup.spec))

    def are_lookups_as_seen(self, published: Mapping[str, Any], reach: Span) -> bool:
        """Whether the lookup versions that held for a published day are unchanged, although the tables grow."""
        return bool(published.get("lookups_seen") == checksums_during(self._lookups, reach))

    @cached_property
    def _lookups(self) -> LookupIndexes:
        return read_lookups(self.setup.lookups, self.setup.spec, self.scratch, self.setup.options.progress)

    @cached_property
    def _matches(self) -> Matches:
        setup = self.setup
        assert setup.labels
        lookups = self._lookups if setup.spec.lineage.lookups_behind(spec_columns(setup.spec, [Col.APPLIES])) else {}
        return match_without_scoring(setup.labels, self.pieces, lookups, self.scratch, setup.options.progress)


def find_days(setup: Setup, inputs: Inputs, out: Location, first: date, end: date) -> list[Day]:
    """Each day from `first` up to `end`."""
    spec, progress = setup.spec, setup.options.progress
    pieces = pieces_within(inputs.span.with_past(spec), inputs.sources, [])
    held = days_in_files(spec, pieces, progress)
    activity = Activity.merged(held.values())
    strays = stray_days(activity, ahead=setup.bundle.manifest.training.longest_gap, behind=lateness(spec))
    copies = []
    if activity.within(inputs.span.start, inputs.span.stop).days:
        compared = pieces_within(Span(), inputs.sources, []) if spec.version else pieces
        copies = find_copy_days(spec, compared, out, progress)
    tables, days = _CurrentTables(setup, pieces, out / f".tables-{uuid4().hex}"), []
    try:
        for day in (first + timedelta(days=number) for number in range((end - first).days)):
            if (number := clock.day_number(day)) in strays:
                days.append(replace(_day(setup, inputs, {}, [], tables, out, day), stray_rows=activity.days[number][0]))
            else:
                days.append(_day(setup, inputs, held, copies, tables, out, day))
    finally:
        tables.scratch.remove()
    return days


def _day(
    setup: Setup,
    inputs: Inputs,
    held: Mapping[str, Activity],
    copies: Sequence[CopyDays],
    tables: _CurrentTables,
    out: Location,
    day: date,
) -> Day:
    span, folder = Span.of_day(day, setup.spec.timezone), out / f"date={day}"
    reach, own, history = span.with_past(setup.spec), [], []
    with_copies = [copy.piece for copy in copies if copy.touches(reach, setup.spec.timezone)]
    correcting = {str(piece.source) for piece in with_copies}
    for source in inputs.sources:
        days = held[str(source)].days if str(source) in held else None
        # A file without one readable time might hold any day, and must not go unnoticed.
        if days is not None and (clock.day_number(day) in days or not days):
            own.append(source)
        elif str(source) in correcting or any(
            last >= reach.start and first < reach.stop for _, first, last in (days or {}).values()
        ):
            history.append(source)
    period, changes = Period(span, own, history), []
    if is_published := (folder / SUCCESS).exists() and (folder / MANIFEST).exists():
        published = (folder / MANIFEST).read_json()
        changes = [
            _CALLED.get(key, key)
            for key, value in run_fingerprint(setup, period)
            if not same_content(published.get(key), value)
        ]
        if "labels" in changes and tables.are_labels_as_seen(published, day):
            changes.remove("labels")
        if "lookups" in changes and tables.are_lookups_as_seen(published, reach):
            changes.remove("lookups")
        if setup.table and (published.get("appended") or {}).get("path") != str(setup.table.target.place):
            changes.append("table")
    older_rows = sum(days.within(clock.EARLIEST, reach.start).rows for days in held.values())
    has_older_rows = inputs.has_older_files or shows_a_past(older_rows, setup.options.cold_start)
    return Day(day, folder, period, is_published, " and ".join(changes), has_older_rows, with_copies)


def plan_days(setup: Setup, inputs: Inputs, days: Sequence[Day], stagings: Sequence[Staging], gpus: int) -> ScorePlan:
    """The plan that scores these days, given in order, from one reading."""
    reach = Span(days[0].period.span.start, days[-1].period.span.stop).with_past(setup.spec)
    needed = {str(source) for day in days for source in (*day.period.inputs, *day.period.history)}
    pieces = [piece for piece in pieces_within(reach, inputs.sources, []) if str(piece.source) in needed]
    pieces = with_pieces(pieces, (piece for day in days for piece in day.with_copies))
    skipped = rows_before(reach, inputs.sources)
    has_older_rows = days[0].has_older_rows or shows_a_past(skipped, setup.options.cold_start)
    targets = [(day.period, staging) for day, staging in zip(days, stagings, strict=True)]
    return ScorePlan(
        setup,
        inputs.sources,
        targets,
        pieces,
        reach,
        has_older_rows,
        must_have_rows=True,
        gpus=gpus,
        policy=inputs.policy,
    )
