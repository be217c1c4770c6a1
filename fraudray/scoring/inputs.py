"""Finding the files to score, and checking their columns."""

from collections.abc import Sequence
from dataclasses import dataclass

from fraudray.checks.search import unused_columns
from fraudray.config.options.scoring import ScoreOptions
from fraudray.data.reading.copies import without_copies
from fraudray.data.reading.listing import Listed, Listing, NoFilesError, list_files
from fraudray.data.reading.pruning import recent_files
from fraudray.data.reading.source import Source, inspect_all, with_empty_columns
from fraudray.data.reading.span import Span
from fraudray.data.reading.values.mixed_currencies import refuse_mixed_currencies
from fraudray.data.storage.location import Location
from fraudray.errors import NotDeliveredError
from fraudray.features.feature_set import FeatureSet
from fraudray.history.read_plan import may_be_wanted, pieces_within
from fraudray.scoring.policy.binding import BoundPolicy, bind_policy
from fraudray.scoring.setup import Setup

NEEDED_BY_MODEL = "The model was trained with it; add it to the file, under that name."


@dataclass(frozen=True)
class Inputs:
    """The input files that may hold a row of `span`, or of its look-back."""

    span: Span
    listing: Listing
    sources: list[Source]
    has_older_files: bool  # which were not opened
    warnings: list[str]
    policy: BoundPolicy | None = None  # None too if there is no row to score


def list_delivery(options: ScoreOptions) -> Listing:
    """The files of the dump, once it has been delivered."""
    markers = [] if options.ready_marker is None else [Listed(Location.parse(options.ready_marker), 0, 0)]
    if markers and not markers[0].location.exists():
        raise NotDeliveredError(f"The ready marker {markers[0].location} is not there yet. Nothing was written.")
    try:
        return list_files(options.data, but_not=Listing(markers))
    except NoFilesError as error:
        if options.must_have_rows:
            raise NotDeliveredError(f"{error} Has the dump been delivered? Nothing was written.") from None
        raise


def optional_columns(features: FeatureSet) -> list[str]:
    """The files' columns that only dropped entities read."""
    return sorted(unused_columns(features) & set(features.spec.input_columns))


def open_files(setup: Setup, files: Sequence[Listed]) -> list[Source]:
    """Inspect files. A column that only a dropped entity reads is taken as empty where a file lacks it."""
    unused = sorted(setup.unused_columns.intersection(setup.spec.input_columns))
    return [with_empty_columns(source, unused) for source in inspect_all(files, setup.spec)]


def open_inputs(setup: Setup, listing: Listing, span: Span) -> Inputs:
    """Inspect the files that matter to `span`, and refuse a missing column, several currencies or an unfit policy."""
    spec = setup.spec
    recent = recent_files(listing.files, spec, span.with_past(spec).start)
    sources = open_files(setup, recent)
    kept = [own for name in setup.options.keep for own in spec.lineage.copied_from(name)]
    for source in sources:
        source.require(spec.input_columns, NEEDED_BY_MODEL)
        source.require(kept, "--keep must name a column of every input file.")
    read = {str(piece.source): piece.source for piece in pieces_within(span.with_past(spec), sources, [])}
    refuse_mixed_currencies(list(read.values()), spec)
    sources, copies = without_copies(sources) if spec.uses_past and not spec.id else (sources, [])
    warnings = listing.warnings + copies + setup.warnings
    return Inputs(span, listing, sources, len(recent) < len(listing.files), warnings, _bound(setup, sources, span))


def _bound(setup: Setup, sources: Sequence[Source], span: Span) -> BoundPolicy | None:
    pieces = pieces_within(Span(), sources, []) if setup.policy else []
    scored = {piece.file: piece.source for piece in pieces if may_be_wanted(setup.spec, piece, [span])}
    if not (setup.policy and scored):
        return None
    return bind_policy(setup.policy, setup.bundle.manifest.features, list(scored.values()), setup.lookups)
