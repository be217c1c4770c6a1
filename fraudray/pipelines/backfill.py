"""`backfill`: a folder of scores for each day in a range, from one archive."""

import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import Any

from fraudray import clock
from fraudray.errors import FraudrayError, NotDeliveredError
from fraudray.evaluation.drift import accepted_columns
from fraudray.features.coverage import Activity
from fraudray.models.bundle import load_bundle
from fraudray.pipelines.nodes import require_cpus, require_shared
from fraudray.pipelines.plan import ends_before, pieces_within
from fraudray.pipelines.score import ScoreResult, checked_inputs
from fraudray.pipelines.score_options import ScoreOptions, as_names, gpus_to_use, labels_for, pointing_to_set
from fraudray.pipelines.scoring_run import KIND, MANIFEST, ScoringRun, Target, decisive
from fraudray.pipelines.session import output_folder, ray_session
from fraudray.pipelines.survey import survey
from fraudray.pipelines.tally import DEFAULT_MAX_REJECTS
from fraudray.pipelines.tasks import Progress, no_progress
from fraudray.reading.listing import Paths, list_files
from fraudray.reading.source import Source
from fraudray.reading.span import Moment, Span, to_day
from fraudray.specs import Spec
from fraudray.storage.location import Location, PathArg
from fraudray.storage.publishing import SUCCESS, claim

_DAYS_A_READING = 62  # each holds a lock while the archive is read for them all
_MOST_DAYS = 3660
_CALLED = {"model_id": "model", "options": "options", "inputs": "input", "history": "history", "labels": "labels"}


@dataclass(frozen=True)
class BackfillResult:
    out: str
    scored: dict[date, ScoreResult] = field(default_factory=dict)
    current: list[date] = field(default_factory=list)
    stale: dict[date, str] = field(default_factory=dict)  # with what changed
    empty: list[date] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Day:
    date: date
    folder: Location
    span: Span
    inputs: list[Source]
    history: list[Source]


@pointing_to_set()
def backfill(
    data: Paths,
    *,
    model: PathArg,
    out: PathArg,
    since: Moment,
    until: Moment,
    redo_stale: bool = False,
    cold_start: bool = False,
    allow_gaps: bool = False,
    labels: Paths = (),
    label_time: str | None = None,
    labels_until: Moment | None = None,
    threshold: float | None = None,
    reasons: bool = True,
    accept_drift: Sequence[str] = (),
    keep: Sequence[str] = (),
    max_rejects: float = DEFAULT_MAX_REJECTS,
    settings: Mapping[str, Any] | None = None,
    gpus: int | None = None,
    address: str | None = None,
    verbose: bool = False,
    progress: Progress = no_progress,
) -> BackfillResult:
    """Score each day from `since` up to `until` into `out/date=YYYY-MM-DD`, skipping days that are done."""
    started = time.monotonic()
    bundle = load_bundle(Location.parse(model)).reading_with(settings or {})
    folder, listing = output_folder(out), list_files(data)
    spec = bundle.manifest.features.spec
    options = ScoreOptions.checked(bundle, threshold, keep, cold_start, allow_gaps, max_rejects, settings, reasons)
    accepted = accepted_columns(spec, as_names(accept_drift))
    label_files, label_warnings = labels_for(bundle, labels, label_time, labels_until)
    first, end = to_day("--since", since), to_day("--until", until)
    span = Span.chosen(spec, first, end)
    if (end - first).days > _MOST_DAYS:
        raise FraudrayError(f"A backfill covers at most {_MOST_DAYS:,} days. Split the range.")
    sources, skipped_older, copies = checked_inputs(listing, span, spec, options)
    result = BackfillResult(str(folder), warnings=listing.warnings + copies + label_warnings)
    with ray_session(address, verbose):
        require_cpus(1, progress)
        gpus = gpus_to_use(bundle, gpus, progress)
        held = survey(spec, pieces_within(span.with_past(spec), sources, []), progress)
        pending = []
        for number in range((end - first).days):
            day = _day(first + timedelta(days=number), folder, spec, sources, held)
            changed = _changed(day.folder, decisive(bundle, options, day.span, day.inputs, day.history, label_files))
            if changed == "":
                result.current.append(day.date)
            elif day.inputs and (changed is None or redo_stale):
                pending.append(day)
            elif changed:
                result.stale[day.date] = changed
            else:
                result.empty.append(day.date)
        if len(result.empty) == (end - first).days:
            raise NotDeliveredError(f"The data holds no row from {first} up to {end}. Nothing was written.")

        run = ScoringRun(bundle, options, sources, progress, started, (), True, gpus, label_files, accepted)
        for start in range(0, len(pending), _DAYS_A_READING):
            days = pending[start : start + _DAYS_A_READING]
            for day, manifest in zip(days, _score_days(run, days, held, listing.locations, skipped_older), strict=True):
                result.scored[day.date] = ScoreResult.of(day.folder, manifest)
                result.warnings.extend(set(manifest["warnings"]) - set(result.warnings))
    return result


def _day(day: date, out: Location, spec: Spec, sources: Sequence[Source], held: Mapping[str, Activity]) -> _Day:
    """A day, and the files that its scores depend on."""
    span, number = Span.of_day(day, spec.timezone), clock.day_number(day)
    reach = span.with_past(spec)
    inputs, history = [], []
    for source in sources:
        days = held[str(source)].days if str(source) in held else None
        # A file without one readable time might hold any day, and must not go unnoticed.
        if days is not None and (number in days or not days):
            inputs.append(source)
        elif days and any(last >= reach.start and first < reach.stop for _, first, last in days.values()):
            history.append(source)
    return _Day(day, out / f"date={day}", span, inputs, history)


def _changed(folder: Location, facts: dict[str, Any]) -> str | None:
    """What differs from the published day: None if there is none, and empty text if nothing does."""
    if not (folder / SUCCESS).exists() or not (folder / MANIFEST).exists():
        return None
    published = (folder / MANIFEST).read_json()
    return " and ".join(_CALLED[key] for key, value in facts.items() if published.get(key) != value)


def _score_days(
    run: ScoringRun, days: Sequence[_Day], held: Mapping[str, Activity], inputs: Sequence[Location], skipped_older: bool
) -> list[dict[str, Any]]:
    reach = Span(days[0].span.start, days[-1].span.stop).with_past(run.spec)
    needed = {str(source) for day in days for source in (*day.inputs, *day.history)}
    pieces = [piece for piece in pieces_within(reach, run.inputs, []) if str(piece.source) in needed]
    has_older_rows = (
        skipped_older or ends_before(reach, run.inputs) or any(a.days and a.first < reach.start for a in held.values())
    )
    with ExitStack() as claims:
        stagings = [claims.enter_context(claim(day.folder, KIND, True, inputs)) for day in days]
        require_shared(stagings[0].lock, inputs[:1])
        targets = [Target(d.span, staging, d.inputs, d.history) for d, staging in zip(days, stagings, strict=True)]
        return run.run(targets, pieces, reach, has_older_rows)
