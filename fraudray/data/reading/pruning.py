"""Bounds on the times in a file or row group, by which it can be skipped unread."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, timedelta
from itertools import pairwise

import pyarrow as pa

from fraudray import clock
from fraudray.config.specs import Spec, normalize_name
from fraudray.data.reading.batch import ColumnError, is_text
from fraudray.data.reading.listed import Listed
from fraudray.data.reading.tables.snapshot import TableColumn, TableFile
from fraudray.data.reading.times import TimeRules, to_times
from fraudray.data.storage.location import Location

Bounds = tuple[int, int]
UNBOUNDED = clock.EARLIEST, clock.LATEST
# A bare date may be in any zone.
MARGIN = clock.DAY

# The leading `.*` finds the innermost folder.
_DATED_FOLDER = re.compile(
    r".*/(?:(?:date|dt|ds)=(\d{4})-?(\d\d)-?(\d\d)|year=(\d{4})/month=(\d\d?)/day=(\d\d?))/", re.IGNORECASE
)


def day_bounds(text: str) -> Bounds:
    """The times that an ISO date can stand for, in any zone. Other text could stand for any time."""
    if re.fullmatch(r"\d{4}-\d\d-\d\d", text):
        with suppress(ValueError):
            midnight = clock.day_number(date.fromisoformat(text)) * clock.DAY
            return midnight - MARGIN, midnight + clock.DAY + MARGIN
    return UNBOUNDED


def folder_date(location: Location) -> date | None:
    """The date in a path's innermost `date=`, `dt=`, `ds=` or `year=/month=/day=` folder, which may be its end."""
    if folder := _DATED_FOLDER.match(f"/{location.path}/"):
        with suppress(ValueError):
            return date(*(int(part) for part in folder.groups() if part))
    return None


def recent_files(files: Sequence[Listed], spec: Spec, start: int) -> list[Listed]:
    """The files that may hold a row from `start` on, by their dated folders and their tables' statistics.

    A dated folder may be a week's or a month's, so it reaches up to the next one. It may hold late rows too.
    """
    folders = [(_above_date(file.location), folder_date(file.location)) for file in files]
    dated = sorted({(above, day) for above, day in folders if day})
    ends: dict[object, int] = {
        folder: day_bounds(str(following[1] - timedelta(days=1)))[1]
        for folder, following in pairwise(dated)
        if folder[0] == following[0]
    }
    # With `version`, an old row may be the correction of a newer one, so statistics say nothing.
    latest = [clock.LATEST if spec.version else time_bounds(file, spec)[1] for file in files]
    return [
        file
        for file, folder, last in zip(files, folders, latest, strict=True)
        if (ends.get(folder, last) if last == clock.LATEST else last) >= start
    ]


def _above_date(location: Location) -> str:
    """The folder that holds a path's dated folder."""
    folder = _DATED_FOLDER.match(f"/{location.path}/")
    return folder.string[: folder.start(1 if folder[1] else 4)] if folder else ""


def time_bounds(file: Listed, spec: Spec) -> Bounds:
    """The times that a table's file can hold, by its statistics."""
    if isinstance(file, TableFile) and (column := time_column(file, spec)):
        return bounds_between(lambda: file.value_range(column), spec)
    return UNBOUNDED


def time_column(file: TableFile, spec: Spec) -> TableColumn | None:
    """The table's column that the spec takes its times from, unless there is doubt."""
    matching = [column for column in file.columns if normalize_name(column.name) == normalize_name(spec.time or "")]
    return matching[0] if len(matching) == 1 else None


def bounds_between(read_ends: Callable[[], pa.Array | None], spec: Spec) -> Bounds:
    """The times that a column can hold, by its least and greatest value. They say nothing of a derived time."""
    rules = TimeRules.of(spec)
    with suppress(ColumnError, ValueError, OverflowError, pa.ArrowException):
        if rules.format or spec.lineage.derived(spec.time or "") or (ends := read_ends()) is None:
            return UNBOUNDED
        if is_text(ends.type):
            first, last = (day_bounds(text[:10]) for text in ends.to_pylist())
            return UNBOUNDED if UNBOUNDED in (first, last) else (first[0], last[1])
        if clock.NO_TIME not in (times := to_times(ends, rules)):
            return int(times[0]) - MARGIN, int(times[1]) + MARGIN
    return UNBOUNDED
