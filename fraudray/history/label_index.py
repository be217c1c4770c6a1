"""The label index as a run's tasks build it, and the labels that it gives the rows as they are read."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from fraudray import clock
from fraudray.arguments import Progress
from fraudray.columns import Col
from fraudray.config.specs import Spec
from fraudray.data.keys import id_keys, with_keys
from fraudray.data.labels.feed import FeedCounts
from fraudray.data.labels.files import LabelFiles
from fraudray.data.labels.indexing import LabelIndex, index_labels
from fraudray.data.labels.joining import JoinedLabels, Joiner, JoinRecord
from fraudray.data.labels.matches import Matches
from fraudray.data.labels.maturity import count_delays
from fraudray.data.lookups.index import LookupIndexes
from fraudray.data.reading.rows import read_rows
from fraudray.data.reading.span import Span
from fraudray.data.storage.location import Location
from fraudray.history.read_plan import Piece, pieces_within, read_tasks
from fraudray.history.read_stats import ReadStats
from fraudray.runtime.resources import cluster_cpus
from fraudray.runtime.tasks import run_tasks

Labeller = Callable[[pa.Table], pa.Table]


@dataclass(frozen=True)
class MatchedLabels:
    """What became of a run's `--labels`."""

    feed: FeedCounts
    matches: Matches
    accepted: list[str]  # the faults that an option let pass

    @property
    def counts(self) -> dict[str, int]:
        feed, unmatched = self.feed, self.matches.unmatched
        return {"read": feed.labels, "unmatched": unmatched, "reversed": feed.reversed, "pending": feed.pending}

    def seen_on(self, days: Iterable[int], spec: Spec) -> dict[str, str]:
        """For each date, a checksum of the frauds in its features."""
        return {str(clock.day_of(day)): self.matches.seen_on(day, spec) for day in sorted(days)}


def read_labels(files: LabelFiles, scratch: Location, cut_off: bool, progress: Progress) -> LabelIndex:
    """Build the index in parallel tasks. Scoring has no `cut_off`, since each day's features make their own."""
    tasks = read_tasks(pieces_within(Span(), files.sources, []), cluster_cpus())
    groups = [[(piece.source, piece.groups) for piece in task] for task in tasks]
    return index_labels(files, scratch, groups, partial(run_tasks, progress=progress), cut_off)


def match_labels(
    index: LabelIndex, joins: Sequence[JoinRecord], wanted: Sequence[Span], progress: Progress
) -> MatchedLabels:
    """Count what the reading tasks joined, and refuse a feed that does not fit the `wanted` rows."""
    matches = index.matches(joins, partial(run_tasks, progress=progress), wanted)
    return MatchedLabels(index.feed, matches, index.accepted + matches.accepted)


@contextmanager
def labelling(spec: Spec, index: LabelIndex | None, task: int, salt: str, stats: ReadStats) -> Iterator[Labeller]:
    """A function that gives one reading task's rows their `LABEL_COLUMNS`, as far as those have a use."""
    if not index:
        yield partial(_with_own_labels, spec)
        return
    with index.joining(str(task)) as join:

        def with_labels(rows: pa.Table) -> pa.Table:
            cards = with_keys(rows.select([Col.CARD]), {Col.CARD: salt})[Col.CARD].to_numpy() if spec.card else None
            joined = _joined(index.files, join, rows, cards)
            stats.label_lags.update(count_delays(joined.labels, joined.reported, _times(rows)))
            rows = rows.append_column(Col.LABEL, [joined.labels]).append_column(Col.KNOWN, [joined.known])
            return rows.append_column("changes", pa.array(joined.changes, pa.binary())) if spec.uses_labels else rows

        yield with_labels
    stats.label_joins.append(join.record)


def _with_own_labels(spec: Spec, rows: pa.Table) -> pa.Table:
    labels = rows[Col.LABEL].to_numpy() if Col.LABEL in rows.column_names else np.full(len(rows), -1, np.int8)
    rows = rows.select([name for name in rows.column_names if name != Col.LABEL]).append_column(Col.LABEL, [labels])
    if not spec.uses_labels:
        return rows
    rows = rows.append_column(Col.KNOWN, [np.full(len(rows), clock.NO_TIME)])
    return rows.append_column("changes", pa.nulls(len(rows), pa.binary()))


def _times(rows: pa.Table) -> np.ndarray:
    return rows[Col.TIME].to_numpy() if Col.TIME in rows.column_names else np.full(len(rows), clock.NO_TIME)


def _joined(files: LabelFiles, join: Joiner, rows: pa.Table, cards: np.ndarray | None = None) -> JoinedLabels:
    times, until = _times(rows), files.complete_until
    due_before = clock.EARLIEST if until is None else until - files.spec.label_delay_span
    applies = rows[Col.APPLIES].to_numpy() if Col.APPLIES in rows.column_names else True
    is_due, usable = (times != clock.NO_TIME) & (times < due_before), rows[Col.PROBLEM].to_numpy() == 0
    return join(id_keys(rows), times, is_due, cards, applies, usable)


def match_without_scoring(
    files: LabelFiles, pieces: Sequence[Piece], lookups: LookupIndexes, scratch: Location, progress: Progress
) -> Matches:
    """What scoring would join to these pieces, from their ids and times alone.

    `lookups` are those that `label_applies` needs. The caller deletes `scratch`.
    """
    index, tasks = read_labels(files, scratch, False, progress), list(enumerate(read_tasks(pieces, cluster_cpus())))
    joins = run_tasks(partial(_join_ids, index, lookups), tasks, "Comparing labels", progress)
    return match_labels(index, joins, [], progress).matches


def _join_ids(index: LabelIndex, lookups: LookupIndexes, task: tuple[int, Sequence[Piece]]) -> JoinRecord:
    roles = [Col.ID, Col.TIME, Col.APPLIES]
    with index.joining(str(task[0])) as join:
        for piece in task[1]:
            for rows in read_rows(piece.source, piece.groups, index.files.spec, roles, lookups=lookups):
                _joined(index.files, join, rows)
    return join.record
