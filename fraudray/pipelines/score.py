"""`score`: a fraud probability and an alert for every row of a dump."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fraudray.errors import NotDeliveredError
from fraudray.evaluation.drift import accepted_columns
from fraudray.features.coverage import Activity
from fraudray.models.bundle import load_bundle
from fraudray.pipelines.nodes import require_cpus, require_shared
from fraudray.pipelines.plan import HISTORY, ends_before, pieces_within
from fraudray.pipelines.score_options import ScoreOptions, as_names, gpus_to_use, labels_for, pointing_to_set
from fraudray.pipelines.scoring_run import KIND, MANIFEST, NEEDED_BY_MODEL, ScoringRun, Target
from fraudray.pipelines.session import output_folder, ray_session
from fraudray.pipelines.survey import survey
from fraudray.pipelines.tally import DEFAULT_MAX_REJECTS
from fraudray.pipelines.tasks import Progress, no_progress
from fraudray.reading.copies import without_copies
from fraudray.reading.listing import Listed, Listing, NoFilesError, Paths, as_list, list_files
from fraudray.reading.pruning import latest_by_path
from fraudray.reading.source import Source, inspect_all
from fraudray.reading.span import Moment, Span
from fraudray.specs import Spec
from fraudray.storage.location import Location, PathArg
from fraudray.storage.publishing import claim


@dataclass(frozen=True)
class ScoreResult:
    out: str
    rows_read: int
    rows_scored: int
    rows_rejected: int
    alerts: int
    warnings: list[str]
    manifest: dict[str, Any]

    @classmethod
    def of(cls, out: Location, manifest: dict[str, Any]) -> "ScoreResult":
        headline = ("rows_read", "rows_scored", "rows_rejected", "alerts", "warnings")
        return cls(str(out), manifest=manifest, **{key: manifest[key] for key in headline})


@pointing_to_set()
def score(
    data: Paths,
    *,
    model: PathArg,
    out: PathArg,
    history: Paths = (),
    since: Moment | None = None,
    until: Moment | None = None,
    date: Moment | None = None,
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
    expect_rows: bool = False,
    ready_marker: PathArg | None = None,
    overwrite: bool = False,
    address: str | None = None,
    verbose: bool = False,
    progress: Progress = no_progress,
) -> ScoreResult:
    """Score `data` with a model folder and publish the result in `out`. Options are the command line's."""
    started = time.monotonic()
    model_folder, folder = Location.parse(model), output_folder(out)
    bundle = load_bundle(model_folder).reading_with(settings or {})
    spec = bundle.manifest.features.spec
    options = ScoreOptions.checked(bundle, threshold, keep, cold_start, allow_gaps, max_rejects, settings, reasons)
    accepted = accepted_columns(spec, as_names(accept_drift))
    label_files, label_warnings = labels_for(bundle, labels, label_time, labels_until)
    span = Span.chosen(spec, since, until, date)
    expect_rows = expect_rows or date is not None
    listing = _delivered(data, ready_marker, expect_rows)
    archive = list_files(history, but_not=listing) if as_list(history) else Listing()
    inputs, skipped_older, copies = checked_inputs(listing, span, spec, options)

    sources = [
        model_folder,
        *listing.locations,
        *archive.locations,
        *(label_files.listing.locations if label_files else ()),
    ]
    with claim(folder, KIND, overwrite, sources) as staging, ray_session(address, verbose):
        require_cpus(1, progress)
        gpus = gpus_to_use(bundle, gpus, progress)
        require_shared(staging.lock, [*listing.locations[:1], *archive.locations[:1]])
        reach = span.with_past(spec)
        if spec.uses_past and archive.files:
            found = Activity.merged(survey(spec, pieces_within(span, inputs, []), progress).values())
            if found.days:
                reach = Span(max(span.start, found.first), min(span.stop, found.last + 1)).with_past(spec)
        recent = [file for file in archive.files if latest_by_path(file.location) >= reach.start]
        past = inspect_all(recent, spec) if spec.uses_past else []
        if past and not spec.id:
            past = without_copies([*inputs, *past])[0][len(inputs) :]
        pieces = pieces_within(span.with_past(spec), inputs, []) + pieces_within(reach, [], past)
        used = list({str(piece.source): piece.source for piece in pieces if piece.file == HISTORY}.values())
        target = Target(span, staging, inputs, used)
        warnings = listing.warnings + archive.warnings + copies + label_warnings
        run = ScoringRun(bundle, options, inputs, progress, started, warnings, expect_rows, gpus, label_files, accepted)
        if staging.has_just_published(lambda saved: saved == run.plan(target, saved["partitions"])):
            return ScoreResult.of(folder, (folder / MANIFEST).read_json())
        has_older_rows = skipped_older or len(recent) < len(archive.files) or ends_before(reach, [*inputs, *past])
        return ScoreResult.of(folder, run.run([target], pieces, reach, has_older_rows)[0])


def checked_inputs(
    listing: Listing, span: Span, spec: Spec, options: ScoreOptions
) -> tuple[list[Source], bool, list[str]]:
    """The files that may matter to `span`; whether older ones were skipped; and warnings."""
    recent = [file for file in listing.files if latest_by_path(file.location) >= span.with_past(spec).start]
    inputs = inspect_all(recent, spec)
    for source in inputs:
        source.require(spec.columns, NEEDED_BY_MODEL)
        source.require(options.keep, "--keep must name a column of every input file.")
    inputs, copies = without_copies(inputs) if spec.uses_past and not spec.id else (inputs, [])
    return inputs, len(recent) < len(listing.files), copies


def _delivered(data: Paths, ready_marker: PathArg | None, expect_rows: bool) -> Listing:
    markers = [] if ready_marker is None else [Listed(Location.parse(ready_marker), 0, 0)]
    if markers and not markers[0].location.exists():
        raise NotDeliveredError(f"The ready marker {markers[0].location} is not there yet. Nothing was written.")
    try:
        return list_files(data, but_not=Listing(markers))
    except NoFilesError as error:
        if expect_rows:
            raise NotDeliveredError(f"{error} Has the dump been delivered? Nothing was written.") from None
        raise
