"""On which days the rows of each row group have copies in other row groups.

A correction can lie outside the period that it changes. This says which files a period depends on for that reason.
"""

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from uuid import uuid4

import numpy as np
import pandas as pd
import pyarrow as pa

from fraudray import clock
from fraudray.arguments import Progress
from fraudray.columns import Col
from fraudray.config.specs import Spec
from fraudray.data.keys import keys_of, parts_by_key
from fraudray.data.reading.rows import read_rows
from fraudray.data.reading.span import COPY_MARGIN, Span
from fraudray.data.storage.location import Location
from fraudray.data.storage.spills import Spill
from fraudray.history import read_plan
from fraudray.history.copies import has_input_columns, versions_of
from fraudray.history.read_plan import Piece, read_tasks
from fraudray.history.repeated_ids import Groups
from fraudray.history.shuffle import Shuffle
from fraudray.runtime.resources import cluster_cpus
from fraudray.runtime.tasks import run_tasks

_CENTURIES = 110_000 * clock.DAY  # beyond any row's time, and within the range of time zones
_NARROWER = 10  # than the rows that a partition is sized for


@dataclass(frozen=True)
class CopyDays:
    """The days on which one piece's rows have copies."""

    piece: Piece
    days: set[int] = field(default_factory=set)
    newest_days: set[int] = field(default_factory=set)  # of the copies with the highest version

    def touches(self, span: Span, zone: str) -> bool:
        """Whether one of the days overlaps `span`."""
        ends = np.clip([span.start, span.stop - 1], -_CENTURIES, _CENTURIES)
        first, last = clock.local_days(ends, zone).tolist()
        return any(first <= day <= last for day in self.days)


def find_copy_days(spec: Spec, pieces: Sequence[Piece], folder: Location, progress: Progress) -> list[CopyDays]:
    """The `pieces`, of one row group each, that share a transaction with another. It works inside `folder`.

    Without `version`, only the rows near the edge of a day or of its look-back are compared, since no others can have
    a copy across it.
    """
    pieces = [piece for piece in pieces if has_input_columns(piece.source, spec)]
    if len(pieces) < 2 or not (spec.id and spec.time):
        return []
    numbers = {(str(piece.source), piece.groups[0]): number for number, piece in enumerate(pieces)}
    partitions = -(-sum(piece.rows for piece in pieces) // (read_plan.ROWS_A_PARTITION * _NARROWER))
    scratch = folder / f".copies-{uuid4().hex}"
    try:
        shuffle, tasks = Shuffle.begun(scratch, partitions), list(enumerate(read_tasks(pieces, cluster_cpus())))
        spilt = run_tasks(_IdReader(spec, shuffle, numbers), tasks, "Reading ids", progress)
        spills = shuffle.divided([spill for part in spilt for spill in part], progress)
        compare = partial(_compare, spec, shuffle, spills)
        links = run_tasks(compare, range(partitions if spills else 0), "Finding copies", progress)
    finally:
        scratch.remove()
    by_piece: dict[int, CopyDays] = {}
    for number, day, is_newest in (link for part in links for link in part):
        copies = by_piece.setdefault(number, CopyDays(pieces[number]))
        copies.days.add(day)
        if is_newest:
            copies.newest_days.add(day)
    return [by_piece[number] for number in sorted(by_piece)]


@dataclass(frozen=True)
class _IdReader:
    """The work of one reading task: it spills each row's piece, time and version, by a key that its copies share."""

    spec: Spec
    shuffle: Shuffle
    numbers: dict[tuple[str, int], int]  # of the pieces, by file and row group
    salt: str = field(default_factory=lambda: secrets.token_urlsafe(12), repr=False)

    def __call__(self, task: tuple[int, list[Piece]]) -> list[Spill]:
        return self.shuffle.spill(task[0], self._keyed(task[1]))

    def _keyed(self, pieces: Sequence[Piece]) -> Iterator[pa.Table]:
        spec = self.spec
        roles = [Col.ID, Col.TIME, Col.VERSION if spec.version else Col.CARD]
        for source, group in ((piece.source, group) for piece in pieces for group in piece.groups):
            for rows in read_rows(source, [group], spec, roles):
                rows = rows.filter((rows[Col.PROBLEM].to_numpy() == 0) & rows[Col.ID].is_valid().to_numpy(False))
                rows = rows if spec.version else rows.filter(self._is_near_an_edge(rows[Col.TIME].to_numpy()))
                keys = keys_of(rows[Col.ID].combine_chunks())
                if Col.CARD in rows.column_names:
                    keys += keys_of(rows[Col.CARD].combine_chunks(), self.salt)
                yield pa.table(
                    {
                        "key": keys,
                        "piece": np.full(len(rows), self.numbers[str(source), group], np.int32),
                        Col.TIME: rows[Col.TIME],
                        Col.VERSION: versions_of(rows),
                        Col.PARTITION: parts_by_key(keys, self.shuffle.partitions),
                    }
                )

    def _is_near_an_edge(self, times: np.ndarray) -> np.ndarray:
        near = np.zeros(len(times), bool)
        for before_midnight in {0, -Span(0, 0).with_past(self.spec).start}:
            wall = clock.wall_clock(times + before_midnight, self.spec.timezone)
            near |= (wall + COPY_MARGIN) % clock.DAY < 2 * COPY_MARGIN
        return near


def _compare(spec: Spec, shuffle: Shuffle, spills: Sequence[Spill], partition: int) -> list[tuple[int, int, bool]]:
    """Each piece with each day on which one of its rows has a copy elsewhere, and whether that is the newest copy."""
    rows = shuffle.read(spills, partition)
    keys, pieces, times, versions = (rows[name].to_numpy() for name in ("key", "piece", Col.TIME, Col.VERSION))
    groups = Groups.of(np.arange(len(rows)), [keys], None if spec.version else times)
    if not len(groups.members):
        return []
    pieces, times, versions = (values[groups.members] for values in (pieces, times, versions))
    days, is_newest = clock.local_days(times, spec.timezone), versions == groups.highest(versions)
    copies = pd.DataFrame({"group": groups.number, "piece": pieces, "day": days, "is_newest": is_newest})
    copies = copies[groups.highest(pieces) > -groups.highest(-pieces)]
    holders, dates = (copies[["group", *names]].drop_duplicates() for names in (["piece"], ["day", "is_newest"]))
    links = holders.merge(dates, on="group").drop(columns="group").drop_duplicates()
    return list(links.itertuples(index=False, name=None))
