"""Time, which everywhere in fraudray is whole microseconds since 1970 in UTC.

The rules of time zones are DuckDB's, which computes `derive` and can use no others. Those of the system, which Arrow
and Python would use, may be older, absent, or different on each node.
"""

import re
from datetime import UTC, date, datetime, timedelta, timezone
from functools import cache

import numpy as np
import pyarrow as pa

SECOND = 1_000_000
HOUR = 3600 * SECOND
DAY = 24 * HOUR
# Open ends of a span, with room to add or take a look-back without overflow.
EARLIEST, LATEST = -(2**62), 2**62
NO_TIME = -(2**63)
MICROSECONDS_IN = {"ns": 1e-3, "us": 1, "ms": 1000, "s": SECOND, "m": 60 * SECOND, "h": HOUR, "d": DAY, "w": 7 * DAY}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_ERA = 2**48  # about nine years: the span for which a zone's rules are fetched at once
_MINUTE = 60 * SECOND


def duration(text: str) -> int:
    """The length of a duration such as `36h` or `30d`."""
    match = re.fullmatch(r"(\d{1,5}) ?([smhdw])", text.strip().lower())
    if not match:
        raise ValueError(f"'{text}' is not a duration such as 36h or 30d")
    return int(match[1]) * int(MICROSECONDS_IN[match[2]])


def from_datetime(moment: datetime, zone: str) -> int:
    """A datetime as a time. One without a zone is taken to be in `zone`."""
    time = (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
    if moment.tzinfo:
        return time
    return int(from_wall_clock(np.array([time]), zone)[0])


def to_datetime(time: int, zone: str) -> datetime:
    """A time as a datetime with the offset that `zone` had then."""
    offset = int(wall_clock(np.array([time], np.int64), zone)[0] - time)
    return (_EPOCH + timedelta(microseconds=int(time))).astimezone(timezone(timedelta(microseconds=offset)))


def show(time: int, zone: str) -> str:
    """A time as text for people, to the minute."""
    return to_datetime(time, zone).strftime("%Y-%m-%d %H:%M")


def day_number(day: date) -> int:
    """A date as days since 1970."""
    return (day - _EPOCH.date()).days


def day_of(number: int) -> date:
    """The date of a `day_number`."""
    return _EPOCH.date() + timedelta(days=int(number))


def start_of(day: date, zone: str) -> int:
    """The time of the midnight that begins a day in `zone`."""
    return from_datetime(datetime.combine(day, datetime.min.time()), zone)


def local_days(times: np.ndarray, zone: str) -> np.ndarray:
    """The `day_number` of each time in `zone`."""
    return wall_clock(times, zone) // DAY


def day_ends(times: np.ndarray, zone: str) -> np.ndarray:
    """The midnight that ends each time's day in `zone`."""
    days = pa.array(local_days(times, zone)).dictionary_encode()
    ends = np.array([start_of(day_of(day + 1), zone) for day in days.dictionary.to_pylist()], np.int64)
    return ends[days.indices.to_numpy()]


def wall_clock(times: np.ndarray, zone: str) -> np.ndarray:
    """Times shifted so that plain division gives the hour and day in `zone`."""
    if zone == "UTC":
        return times
    changes, offsets = _rules_for(times, zone)
    return np.where(times == NO_TIME, NO_TIME, times + offsets[np.searchsorted(changes, times, "right")])


def from_wall_clock(readings: np.ndarray, zone: str) -> np.ndarray:
    """The inverse of `wall_clock`. A repeated hour is its first, and a skipped one is the moment of the change."""
    if zone == "UTC":
        return readings
    changes, offsets = _rules_for(readings, zone)
    period = np.searchsorted(changes + offsets[:-1], readings, "right")
    return np.where(
        readings == NO_TIME, NO_TIME, np.maximum(readings - offsets[period], np.append(NO_TIME, changes)[period])
    )


def _rules_for(times: np.ndarray, zone: str) -> tuple[np.ndarray, np.ndarray]:
    """The moments at which a zone's offset changes around some times, and the offsets before, between and after."""
    is_time = times != NO_TIME
    first, last = (times.min(where=is_time, initial=LATEST), times.max()) if is_time.any() else (0, 0)
    eras = np.clip([(int(first) - DAY) // _ERA, (int(last) + DAY) // _ERA], -31, 32)  # the years 1693 to 2264
    return _rules(zone, int(eras[0]) * _ERA, int(eras[1] + 1) * _ERA)


@cache
def _rules(zone: str, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
    import duckdb

    query = "SELECT epoch_us(timezone(?, make_timestamptz(time))) - time AS shift FROM moments"
    with duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1}) as database:

        def offsets_at(times: np.ndarray) -> np.ndarray:
            database.register("moments", pa.table({"time": times}))
            return database.execute(query, [zone]).fetchnumpy()["shift"].astype(np.int64)

        days = np.arange(start // DAY, stop // DAY + 2) * DAY
        daily = offsets_at(days)
        changed = np.flatnonzero(np.diff(daily))
        changes = days[changed]
        for step, steps in ((HOUR, 24), (_MINUTE, 60), (SECOND, 60)):  # narrow each change down to its second
            probes = changes[:, None] + np.arange(1, steps) * step
            is_before = offsets_at(probes.ravel()).reshape(probes.shape) == daily[changed, None]
            changes = changes + is_before.sum(axis=1) * step
    return changes + SECOND, np.append(daily[0], daily[changed + 1])
