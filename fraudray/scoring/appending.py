"""`--append-to`: a run's rows in a Delta table. The tasks stage its files, and the driver commits them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fraudray import clock
from fraudray.arguments import PathArg
from fraudray.data.coverage import Activity
from fraudray.data.keys import draws, keys_of
from fraudray.data.reading.span import Span
from fraudray.data.storage.delta_writing import DataFile, DeltaTarget, stats_time
from fraudray.data.storage.location import Location
from fraudray.data.storage.overlap import overlapped
from fraudray.errors import FraudrayError
from fraudray.scoring.manifest import AppendRecord
from fraudray.scoring.table_rows import EVENT_TIME, RUN, TableRows

_FOLDER = "scores-"  # and a random name, for the files of one commit
_COPIES_AT_ONCE = 4  # each holds one partition's file
_ROWS_COMPARED = 1000


@dataclass(frozen=True)
class _Run:
    """The rows of one scores folder, staged for the table."""

    out: Location
    span: Span
    days: Activity
    parts: Sequence[Location]
    identified_by: Sequence[str]  # the columns that tell its rows from another night's

    @property
    def has_fixed_span(self) -> bool:
        """Whether the options fix the period, as --date and a backfill's day do."""
        return self.span.start > clock.EARLIEST and self.span.stop < clock.LATEST

    @property
    def name(self) -> str:
        start = self.span.start if self.has_fixed_span else self.days.first if self.days.days else None
        return f"{self.out}@{'' if start is None else _instant(start)}"


@dataclass(frozen=True)
class ScoresTable:
    """The table of `--append-to`, as the run found it."""

    target: DeltaTarget
    rows: TableRows

    @classmethod
    def open(cls, path: PathArg, model_id: str, out: Location) -> "ScoresTable":
        target = DeltaTarget.parse(path, RUN)
        if out.holds(target.place) or target.place.holds(out):
            raise FraudrayError("--append-to and --out must not lie inside each other. Name separate folders.")
        types, place = target.types(), target.place
        # A killed run may have left files before the first commit.
        if not types and (place.is_file() or not all(map(_is_ours, place.files()))):
            raise FraudrayError(f"--append-to {place} is neither a Delta table nor a new or empty folder.")
        return cls(target, TableRows(model_id, types))

    def append(
        self,
        out: Location,
        span: Span,
        days: Activity,
        parts: Sequence[Location],
        scores: pa.Schema,
        identified_by: Sequence[str],
    ) -> AppendRecord:
        """Commit the staged `parts` of a folder's run, in place of the rows that it has scored again."""
        run = _Run(out, span, days, parts, identified_by)
        name, replaced = self._place_of(run)
        files = list(overlapped(partial(self._copy, f"{_FOLDER}{uuid4().hex}", name), run.parts, _COPIES_AT_ONCE))
        version = self.target.commit(files, self.rows.schema(scores), replaced)
        return AppendRecord(path=str(self.target.place), run=name, version=version)

    def _place_of(self, run: _Run) -> tuple[str, set[str]]:
        """A run's name, and the earlier runs that it replaces. Only the holder of its folder's lock changes those.

        A folder may get other rows each night, so an earlier run is replaced only if it scored the same rows.
        """
        files = [file for file in self.target.files() if file.partition.rpartition("@")[0] == str(run.out)]
        earlier = {file.partition: file for file in files}
        name = run.name
        replaced = {name} & earlier.keys() if run.has_fixed_span else set()
        replaced |= {other for other, file in earlier.items() if other not in replaced and self._is_in(file, run)}
        while name in earlier.keys() - replaced:
            name += "+"
        return name, replaced

    def _is_in(self, file: DataFile, run: _Run) -> bool:
        """Whether a run has most of the rows of a file of the table, as a sample shows."""
        first, last = (file.stats.get(end, {}).get(EVENT_TIME) for end in ("minValues", "maxValues"))
        if first and last and run.days.days and (first > _instant(run.days.last) or last < _instant(run.days.first)):
            return False
        theirs = _row_keys(self.target.place / file.path, run.identified_by)
        sample = theirs[:: len(theirs) // _ROWS_COMPARED + 1]
        is_found = np.zeros(len(sample), bool)
        for part in run.parts:
            is_found |= pd.Index(sample).isin(_row_keys(part, run.identified_by))
        return bool(is_found.sum() * 2 > len(sample))

    def _copy(self, folder: str, run: str, part: Location) -> DataFile:
        content, path = part.read_buffer(), f"{folder}/{part.name.partition('.')[0]}.parquet"
        with (self.target.place / path).writing() as stream:
            stream.write(content)
        times = pq.ParquetFile(pa.BufferReader(content)).read([EVENT_TIME], use_threads=False)[0].cast(pa.int64())
        stats: dict[str, Any] = {"numRecords": len(times), "nullCount": {EVENT_TIME: times.null_count}}
        if not times.null_count:  # the log has milliseconds, so the greatest is rounded up
            first, last = pc.min(times).as_py(), pc.max(times).as_py() + 999
            stats |= {"minValues": {EVENT_TIME: _instant(first)}, "maxValues": {EVENT_TIME: _instant(last)}}
        return DataFile(path, content.size, run, stats)


def _is_ours(name: str) -> bool:
    return name.startswith((_FOLDER, "_", "."))


def _instant(time: int) -> str:
    return stats_time(clock.to_datetime(time, "UTC"))


def _row_keys(file: Location, columns: Sequence[str]) -> np.ndarray:
    """A hash of what identifies each row of a Parquet file."""
    rows = file.read(lambda stream: pq.ParquetFile(stream).read(columns, use_threads=False))
    texts = [values.cast(pa.string()).combine_chunks() for values in rows.columns]
    return draws(0, *map(keys_of, texts))
