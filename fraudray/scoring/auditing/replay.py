"""Computing one scored row's features again, by the stages that scored it."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

import numpy as np
import pyarrow.compute as pc

from fraudray import clock
from fraudray.columns import Col
from fraudray.config.options.auditing import ExplainOptions
from fraudray.config.options.common import LabelOptions
from fraudray.config.options.scoring import ScoringOptions
from fraudray.config.specs import Spec
from fraudray.data.labels.files import UNCLASSED, LabelFiles
from fraudray.data.lookups.tables import LookupTables
from fraudray.data.reading.formats.json_lines import share_keys
from fraudray.data.reading.listing import Listing
from fraudray.data.reading.rows import read_rows
from fraudray.data.reading.source import Source, with_empty_columns
from fraudray.data.reading.span import Span
from fraudray.data.storage.location import Location
from fraudray.data.storage.publishing import Staging, claim
from fraudray.errors import FraudrayError
from fraudray.history.bucketing import bucket_rows
from fraudray.history.buckets import Buckets, OrderedRows, PartitionSlice
from fraudray.history.feature_pipeline import FeaturePipeline
from fraudray.models.bundle import Bundle
from fraudray.runtime.resources import is_loopback_cluster, require, require_shared
from fraudray.runtime.session import ray_session
from fraudray.runtime.tasks import run_tasks
from fraudray.scoring.auditing.lineage import RunFiles
from fraudray.scoring.auditing.related import Nearest, RelatedRows, described, windows_of
from fraudray.scoring.auditing.served import Served
from fraudray.scoring.features import needing_neighbours
from fraudray.scoring.inputs import Inputs, optional_columns
from fraudray.scoring.plan import plan_dump
from fraudray.scoring.setup import Setup
from fraudray.scoring.stages import begin_reading

# The run has already passed these checks, or was told to accept them.
_LABEL_FAULTS = [*LabelOptions(accept_stalled_labels=True, accept_shared_ids=True).accepted_faults, UNCLASSED]


@dataclass(frozen=True)
class Replayed:
    """A row's features as the files give them now, and the rows that they rest on."""

    values: np.ndarray
    time: int | None
    amount: float | None
    related: dict[str, dict[str, Any]]
    neighbour_ids: list[str | None] | None


def replay(served: Served, bundle: Bundle, files: RunFiles, lookups: LookupTables, options: ExplainOptions) -> Replayed:
    """Read what is left of the run's files, and build the row's features."""
    features, manifest, progress = bundle.manifest.features, served.manifest, options.progress
    if not (source := files.sources.get(served.source_file)):
        raise FraudrayError("The row's own file is missing.")
    spec, sources = features.spec, share_keys(files.of(manifest.inputs), features.spec)
    sources = [with_empty_columns(own, optional_columns(features)) for own in sources]
    number = list(map(str, sources)).index(str(source))
    row, span = _locate(served, sources[number], spec)
    scoring = ScoringOptions((), model=bundle.id, progress=progress)
    setup = Setup(bundle, scoring, _labels(served, files, spec), [], time.monotonic(), lookups=lookups)
    inputs, archive = Inputs(span, Listing(), sources, False, []), files.listing(manifest.history)
    with ray_session(options.address, options.verbose), _scratch(served, options) as staging:
        require("CPU", 1, "--workers", progress)
        require_shared(staging.lock, [source.location])
        history = bucket_rows(begin_reading(plan_dump(setup, inputs, archive, staging, 0, False)), progress)
        buckets = history.buckets
        slices = buckets.slices(history.stats.by_partition) if buckets.has_rows else []
        matches = run_tasks(partial(_find, buckets, (number, row)), slices, "Finding the row", progress)
        if not (target := next(filter(None, matches), None)):
            raise FraudrayError("The row would now be rejected.")
        pipeline = FeaturePipeline.prepare(buckets, slices, features, progress)
        pipeline = pipeline.with_neighbours(partial(_if_passed, bundle, pipeline, (number, row)), progress)
        gather = _Gatherer(pipeline, (number, row), windows := windows_of(target, features), options.rows)
        matrices, ids, parts = zip(*run_tasks(gather, range(len(slices)), "Gathering rows", progress), strict=True)
    nearest = [window.merged([part[at] for part in parts], options.rows) for at, window in enumerate(windows)]
    related = described(windows, nearest, spec, buckets.rule.origins)
    values, named = np.concatenate(matrices)[0], next(chain.from_iterable(ids), None)
    return Replayed(values, target.get(Col.TIME), target.get(Col.AMOUNT), related, named)


def _locate(served: Served, source: Source, spec: Spec) -> tuple[int, Span]:
    """The row's place in its file, which may have changed, and a part of the run's span that surely holds it."""
    recorded, places = served.manifest.options, []
    for rows in read_rows(source, range(len(source.group_rows)), spec, [Col.ID, Col.TIME]):
        is_same = pc.equal(rows[Col.ID], served.id) if served.id else pc.equal(rows[Col.ROW], served.source_row)
        places += rows.filter(is_same).to_pylist()
    if not places:
        raise FraudrayError(f"The row is no longer in {source}.")
    place = min(places, key=lambda candidate: abs(candidate[Col.ROW] - served.source_row))
    span = Span.chosen(spec, recorded.get("since"), recorded.get("until"))
    # With `version`, a correction of any time in the span may have been scored in the row's place.
    if not spec.version and place.get(Col.TIME, clock.NO_TIME) != clock.NO_TIME:
        near = Span(place[Col.TIME], place[Col.TIME] + 1).with_copies()
        span = Span(max(span.start, near.start), min(span.stop, near.stop))
    return place[Col.ROW], span


def _labels(served: Served, files: RunFiles, spec: Spec) -> LabelFiles | None:
    if not (recorded := served.manifest.labels):
        return None
    if not (sources := share_keys(files.of(recorded["files"]), spec)):
        raise FraudrayError("The run's label files are missing.")
    return LabelFiles(
        files.listing(recorded["files"]), sources, spec, recorded["time"], recorded["until"], _LABEL_FAULTS
    )


@contextmanager
def _scratch(served: Served, options: ExplainOptions) -> Iterator[Staging]:
    """A claim that is never published. Nodes on several machines share nothing but the storage of the scores."""
    with ExitStack() as stack:
        folder = served.folder.parent
        if options.scratch or is_loopback_cluster():
            folder = Location.parse(options.scratch or stack.enter_context(TemporaryDirectory(prefix="fraudray-")))
        try:
            staging = stack.enter_context(claim(folder / f".explain-{uuid4().hex}", "an explanation", False))
        except FraudrayError as error:
            raise FraudrayError(f"{error}. Name a folder for temporary files with --scratch.") from None
        yield staging


def _is_at(place: tuple[int, int], rows: OrderedRows) -> np.ndarray:
    """A mask of the row to explain."""
    file, row = (rows.table[name].to_numpy() for name in (Col.FILE, Col.ROW))
    return (file == place[0]) & (row == place[1]) & rows.wanted


def _if_passed(
    bundle: Bundle, pipeline: FeaturePipeline, place: tuple[int, int], number: int, rows: OrderedRows
) -> np.ndarray:
    """The row's position, if this slice has it and it reaches the network."""
    return needing_neighbours(bundle, pipeline, number, rows, np.flatnonzero(_is_at(place, rows)[rows.order]))


def _find(buckets: Buckets, place: tuple[int, int], part: PartitionSlice) -> dict[str, Any] | None:
    rows = buckets.read(part, every_key=False)
    matches = rows.table.filter(_is_at(place, rows) & (rows.problem == 0))
    return matches.to_pylist()[0] if len(matches) else None


@dataclass(frozen=True)
class _Gatherer:
    """The work of one task: the row's values and neighbours' ids if this slice has it, and its part of each window."""

    pipeline: FeaturePipeline
    place: tuple[int, int]
    windows: Sequence[RelatedRows]
    most: int

    def __call__(self, number: int) -> tuple[np.ndarray, list[Any], list[Nearest]]:
        rows = self.pipeline.read(number)
        is_row = _is_at(self.place, rows)
        matrix = self.pipeline.whole_matrix(number, rows, positions := np.flatnonzero(is_row[rows.order]))
        neighbours = self.pipeline.neighbours_of(number, positions)
        ids = neighbours[Col.NEIGHBOUR_IDS].to_pylist() if neighbours else []
        others = rows.table.filter((rows.problem == 0) & rows.in_slice & ~is_row)
        return matrix, ids, [window.nearest(others, self.most) for window in self.windows]
