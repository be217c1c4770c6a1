"""Time, which everywhere in fraudray is whole microseconds since 1970 in UTC."""

import re
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

SECOND = 1_000_000
HOUR = 3600 * SECOND
DAY = 24 * HOUR
# Open ends of a span, with room to add or take a look-back without overflow.
EARLIEST, LATEST = -(2**62), 2**62
NO_TIME = -(2**63)
MICROSECONDS_IN = {"ns": 1e-3, "us": 1, "ms": 1000, "s": SECOND, "m": 60 * SECOND, "h": HOUR, "d": DAY, "w": 7 * DAY}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def duration(text: str) -> int:
    """The length of a duration such as `36h` or `30d`."""
    match = re.fullmatch(r"(\d{1,5}) ?([smhdw])", text.strip().lower())
    if not match:
        raise ValueError(f"'{text}' is not a duration such as 36h or 30d")
    return int(match[1]) * int(MICROSECONDS_IN[match[2]])


def from_datetime(moment: datetime, zone: str) -> int:
    """A datetime as a time. One without a zone is taken to be in `zone`."""
    aware = moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(zone))
    return (aware - _EPOCH) // timedelta(microseconds=1)


def to_datetime(time: int, zone: str) -> datetime:
    return (_EPOCH + timedelta(microseconds=int(time))).astimezone(ZoneInfo(zone))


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
    return pc.local_timestamp(pa.array(times, pa.timestamp("us", zone))).cast(pa.int64()).to_numpy()
