"""What a run reads, and how that is cut into tasks and partitions."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from fraudray.clock import local_days
from fraudray.config.specs import Spec
from fraudray.data.labels.files import LabelFiles
from fraudray.data.lookups.tables import LookupTables
from fraudray.data.reading.rows import fields
from fraudray.data.reading.rule_inputs import RuleInputs
from fraudray.data.reading.source import Source
from fraudray.data.reading.span import Span
from fraudray.data.storage.location import Location
from fraudray.history.cache import Cache

# About 150 MB of features in a worker.
ROWS_A_PARTITION = 400_000
# Below this, a task's fixed cost outweighs running beside another.
FEWEST_ROWS_A_TASK = 20_000
_MOST_ROWS_A_TASK = 2_000_000
_ORDINARY_WIDTH = 60


@dataclass(frozen=True)
class Piece:
    """Some row groups of one file."""

    file: int  # its place among the input files, or -1 for history
    source: Source
    groups: tuple[int, ...]

    @property
    def rows(self) -> int:
        return sum(self.source.group_rows[group] for group in self.groups)

    def may_reach(self, span: Span) -> bool:
        """Whether it may hold a row in `span`."""
        bounds = (self.source.group_times[group] for group in self.groups)
        return any(first < span.stop and last >= span.start for first, last in bounds)


HISTORY = -1


@dataclass(frozen=True)
class ReadPlan:
    """What to read, and how to bucket it."""

    spec: Spec
    pieces: Sequence[Piece]
    spans: Sequence[Span]  # the input rows inside these are wanted; other rows are history
    reach: Span  # history outside this is dropped
    scratch: Location
    partitions: int
    labels: LabelFiles | None = None  # in place of the files' own
    keep: dict[str, pa.DataType] = field(default_factory=dict)
    training: bool = False
    longest_gap: int = 0  # between rows, that the model knows to be usual for this table
    narrow_history: bool = False  # whether it may lose its ids, and the columns that only scored rows need
    compared: tuple[str, ...] = ()  # the roles that it keeps for look-alikes and neighbours, which any row may yet be
    cache: Cache | None = None  # which holds narrow history
    lookups: LookupTables = field(default_factory=dict)  # those that the spec's roles and `keep` need
    for_rules: RuleInputs | None = None  # what a policy needs of the wanted rows

    @cached_property
    def first_day(self) -> int:
        """The day on which `reach` begins. The checks see all its rows that are read, as a cache has whole days."""
        return int(local_days(np.array([self.reach.start]), self.spec.timezone)[0])


def pieces_within(span: Span, inputs: Sequence[Source], history: Sequence[Source]) -> list[Piece]:
    """Every row group that may hold a row in `span`, input first."""
    numbered = [*enumerate(inputs), *((HISTORY, source) for source in history)]
    pieces = (Piece(file, source, (group,)) for file, source in numbered for group in range(len(source.group_rows)))
    return [piece for piece in pieces if piece.rows and piece.may_reach(span)]


def may_be_wanted(spec: Spec, piece: Piece, spans: Sequence[Span]) -> bool:
    """Whether a piece may hold a row to score. A higher version may move any input row into a span."""
    return piece.file != HISTORY and bool(spec.version or any(map(piece.may_reach, spans)))


def with_pieces(pieces: Sequence[Piece], more: Iterable[Piece]) -> list[Piece]:
    """The pieces, and then those of `more` that are not among them."""
    return list({(str(piece.source), piece.groups): piece for piece in (*pieces, *more)}.values())


def rows_before(span: Span, sources: Sequence[Source]) -> int:
    """How many rows are in the row groups that are skipped for being older than `span`."""
    groups = (group for source in sources for group in zip(source.group_rows, source.group_times, strict=True))
    return sum(rows for rows, (_, last) in groups if last < span.start)


def parts(rows: int, most_rows: int, cpus: int) -> int:
    """How many parts to cut rows into: enough to keep each under `most_rows`, in whole rounds of the cluster's CPUs."""
    cpus = max(cpus, 1)
    rounds = max(-(-rows // (most_rows * cpus)), 1)
    return max(min(rounds * cpus, rows // FEWEST_ROWS_A_TASK), -(-rows // most_rows), 1)


def partition_count(spec: Spec, pieces: Sequence[Piece], wanted: Span, features: int, cpus: int) -> int:
    """How many partitions keep each one's features and history within a worker's memory, and every CPU busy."""
    rows = sum(piece.rows for piece in pieces)
    history = rows - sum(piece.rows for piece in pieces if piece.file != HISTORY and piece.may_reach(wanted))
    # A column of history takes about the memory of two features. One that narrow history lacks is seldom filled in.
    history_width = 2 * len(fields(spec)) - (0 if spec.version or spec.uses_labels else 3 * len(spec.numeric) // 2)
    cells = (rows - history) * max(features, _ORDINARY_WIDTH) + history * history_width
    return parts(rows, max(ROWS_A_PARTITION * _ORDINARY_WIDTH * rows // max(cells, 1), 1), cpus)


def read_tasks(pieces: Sequence[Piece], cpus: int) -> Iterator[list[Piece]]:
    """Runs of consecutive pieces of about equal size, with one file's row groups joined."""
    rows = sum(piece.rows for piece in pieces)
    tasks = parts(rows, _MOST_ROWS_A_TASK, 2 * cpus)
    task: list[Piece] = []
    number = passed = 0
    for piece in pieces:
        belongs_to = (passed + piece.rows // 2) * tasks // rows
        passed += piece.rows
        if task and belongs_to != number:
            yield task
            task = []
        number = belongs_to
        if task and task[-1].source is piece.source:
            piece = Piece(piece.file, piece.source, task.pop().groups + piece.groups)
        task.append(piece)
    if task:
        yield task
