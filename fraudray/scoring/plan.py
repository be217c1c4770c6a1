"""The plan of a scoring run: which rows are read, and which folder each span of them goes to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from fraudray import clock
from fraudray.checks.delivery import date_in
from fraudray.config.options.scoring import ScoreOptions
from fraudray.config.specs import Spec
from fraudray.data.coverage import Activity
from fraudray.data.lookups.tables import fingerprints
from fraudray.data.reading.copies import without_copies
from fraudray.data.reading.listing import Listed, Listing
from fraudray.data.reading.pruning import recent_files
from fraudray.data.reading.source import Source, inspect_all
from fraudray.data.reading.span import Span, to_day
from fraudray.data.storage.publishing import Staging
from fraudray.data.strays import YEAR, shows_a_past, stray_days
from fraudray.features.feature_set import FeatureSet
from fraudray.history.copies import able_to_correct
from fraudray.history.copy_days import CopyDays, find_copy_days
from fraudray.history.file_days import days_in_files
from fraudray.history.read_plan import HISTORY, Piece, pieces_within, rows_before, with_pieces
from fraudray.scoring.inputs import Inputs, open_files
from fraudray.scoring.manifest import RunFingerprint
from fraudray.scoring.policy.binding import BoundPolicy
from fraudray.scoring.setup import Setup
from fraudray.version import code_digest

_SURELY_AHEAD = 7 * clock.DAY  # of the rest of a delivery


@dataclass(frozen=True)
class Period:
    """A span of time that gets one scores folder, with the files that its scores depend on."""

    span: Span
    inputs: Sequence[Source]
    history: Sequence[Source]


@dataclass(frozen=True)
class ScorePlan:
    """One reading of the files, from which one or more periods are scored."""

    setup: Setup
    inputs: Sequence[Source]  # a file's place here is its number
    targets: Sequence[tuple[Period, Staging]]
    pieces: Sequence[Piece]
    reach: Span  # of the history
    has_older_rows: bool  # than `reach`, which go unread
    must_have_rows: bool
    gpus: int
    warnings: Sequence[str] = ()
    is_copied: bool = False  # whether the history has a copy of every input file
    late_rows: int = 0  # that --date passes over
    policy: BoundPolicy | None = None

    @property
    def features(self) -> FeatureSet:
        """The model's features, followed by those that only the policy reads."""
        features = self.setup.bundle.manifest.features
        return self.policy.rules.features_beside(features) if self.policy else features

    def file_numbers(self, period: Period) -> list[int]:
        """The numbers of a period's input files."""
        numbers = {str(source): number for number, source in enumerate(self.inputs)}
        return [numbers[str(source)] for source in period.inputs]

    def resume_key(self, period: Period, partitions: int) -> dict[str, Any]:
        """The key that staged work must match to be resumed. File numbers count: they place rows with no card or id."""
        placing = {"code": code_digest(), "file_numbers": self.file_numbers(period), "partitions": partitions}
        if table := self.setup.table:  # whose files are staged too, in the table's types
            placing["table"] = str(table.target.place)
        return run_fingerprint(self.setup, period).model_dump() | placing


def run_fingerprint(setup: Setup, period: Period) -> RunFingerprint:
    """All that decides a period's scores."""
    ends = {
        key: clock.to_datetime(end, setup.spec.timezone).isoformat() if abs(end) < clock.LATEST else None
        for key, end in (("since", period.span.start), ("until", period.span.stop))
    }
    return RunFingerprint(
        model_id=setup.bundle.id,
        options=setup.options.recorded() | ends | ({"shadow": setup.shadow.model_id} if setup.shadow else {}),
        inputs=[source.fingerprint() for source in period.inputs],
        history=[source.fingerprint() for source in period.history],
        labels=setup.labels.plan if setup.labels else None,
        lookups=fingerprints(setup.lookups),
        policy_digest=setup.policy.digest if setup.policy else None,
    )


def plan_dump(
    setup: Setup, inputs: Inputs, archive: Listing, staging: Staging, gpus: int, must_have_rows: bool
) -> ScorePlan:
    """The plan for one dump, with as much of the archive as the look-back from its rows needs."""
    spec, span, sources = setup.spec, inputs.span, inputs.sources
    files = archive.files if spec.uses_past else able_to_correct(spec, sources, archive.files)
    reach, delivered = span.with_past(spec), Activity()
    if spec.time and files:
        held = days_in_files(spec, pieces_within(span, sources, []), setup.options.progress)
        delivered = _without_strays(Activity.merged(held.values()), span, setup.bundle.manifest.training.longest_gap)
        reach = _reach(spec, span, delivered)
    past, copies = _past(setup, sources, files, reach, staging)
    if delivered.days and (moved := _newest_days(spec, span, delivered, copies)).days:
        reach = _reach(spec, span, Activity.merged([delivered, moved]))
        past, copies = _past(setup, sources, files, reach, staging)
    pieces = pieces_within(span.with_past(spec), sources, []) + pieces_within(reach, [], past)
    pieces = with_pieces(pieces, (copy.piece for copy in copies if copy.touches(reach, spec.timezone)))
    used = list({str(piece.source): piece.source for piece in pieces if piece.file == HISTORY}.values())
    has_older_files = inputs.has_older_files or len(recent_files(files, spec, reach.start)) < len(files)
    has_older_rows = has_older_files or shows_a_past(rows_before(reach, sources + past), setup.options.cold_start)
    targets, warnings = [(Period(span, sources, used), staging)], inputs.warnings + archive.warnings
    is_copied = must_have_rows and _has_copies(archive, sources, spec)
    if late_rows := _late_rows(setup, sources, span):
        warnings.append(
            f"--date passed over {late_rows:,} late row(s) that came in this day's files, but belong to earlier days. "
            "To score every delivered row, name the delivery with --expect-rows, and the archive with --history."
        )
    plan = ScorePlan(setup, sources, targets, pieces, reach, has_older_rows, must_have_rows, gpus, warnings)
    return replace(plan, is_copied=is_copied, late_rows=late_rows, policy=inputs.policy)


def _late_rows(setup: Setup, sources: Sequence[Source], span: Span) -> int:
    """Under --date, the rows from before that day in the files that are named for it."""
    if not isinstance(setup.options, ScoreOptions) or setup.options.date is None:
        return 0
    day = to_day("--date", setup.options.date)
    delivered = [source for source in sources if date_in(source.location) == day]
    pieces = pieces_within(Span(stop=span.start), delivered, [])
    held = days_in_files(setup.spec, pieces, setup.options.progress) if pieces else {}
    return Activity.merged(held.values()).within(clock.EARLIEST, span.start).rows


def _has_copies(archive: Listing, sources: Sequence[Source], spec: Spec) -> bool:
    contents, sizes = {(source.size, source.digest) for source in sources}, {source.size for source in sources}
    alike = inspect_all([file for file in archive.files if file.size in sizes], spec)
    return contents <= {(source.size, source.digest) for source in alike}


def _without_strays(held: Activity, span: Span, longest_gap: int) -> Activity:
    """The days to read history for. Only the history can tell whether a late row has a past, so most are given it."""
    days = Activity({day: facts for day, facts in held.days.items() if facts[2] >= span.start and facts[1] < span.stop})
    return days.without(stray_days(days, ahead=max(_SURELY_AHEAD, longest_gap), behind=YEAR))


def _reach(spec: Spec, span: Span, days: Activity) -> Span:
    """The times that the scores of these days can depend on."""
    if not days.days:
        return span.with_past(spec)
    return Span(max(span.start, days.first), min(span.stop, days.last + 1)).with_past(spec)


def _past(
    setup: Setup, inputs: list[Source], files: Sequence[Listed], reach: Span, staging: Staging
) -> tuple[list[Source], list[CopyDays]]:
    """The history files that may hold a row in `reach`. With `version`, also where their copies and the inputs' are."""
    spec = setup.spec
    past = open_files(setup, recent_files(files, spec, reach.start))
    if past and not spec.id:
        past = without_copies([*inputs, *past])[0][len(inputs) :]
    if not spec.version or (not past and reach.start <= clock.EARLIEST and reach.stop >= clock.LATEST):
        return past, []
    return past, find_copy_days(spec, pieces_within(Span(), inputs, past), staging.scratch, setup.options.progress)


def _newest_days(spec: Spec, span: Span, delivered: Activity, copies: Sequence[CopyDays]) -> Activity:
    """The days in `span`, beyond the delivered ones, to which a higher version moves a delivered transaction."""
    first, last, most = min(delivered.days), max(delivered.days), YEAR // clock.DAY
    days = {day for copy in copies if copy.piece.file != HISTORY for day in copy.newest_days}
    # A day with delivered rows at its end may get an earlier one, so the first and last count too.
    beyond = (day for day in days if first - most <= day <= first or last <= day <= last + most)
    spans = {day: Span.of_day(clock.day_of(day), spec.timezone) for day in beyond}
    return Activity(
        {
            day: (1, whole.start, whole.stop - 1)
            for day, whole in spans.items()
            if whole.start < span.stop and whole.stop > span.start
        }
    )
