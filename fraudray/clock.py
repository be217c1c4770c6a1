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
MICROSECONDS_IN = {
    "ns": 1e-3,
    "us": 1,
    "ms": 1000,
    "s": SECOND,
    "m": 60 * SECOND,
    "h": HOUR,
    "d": DAY,
    "w": 7 * DAY,
}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def duration(text: str) -> int:
    match = re.fullmatch(r"(\d{1,5}) ?([smhdw])", text.strip().lower())
    if not match:
        raise ValueError(f"'{text}' is not a duration such as 36h or 30d")
    return int(match[1]) * int(MICROSECONDS_IN[match[2]])


def from_datetime(moment: datetime, zone: str) -> int:
    aware = moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(zone))
    return (aware - _EPOCH) // timedelta(microseconds=1)


def to_datetime(time: int, zone: str) -> datetime:
    return (_EPOCH + timedelta(microseconds=int(time))).astimezone(ZoneInfo(zone))


def show(time: int, zone: str) -> str:
    return to_datetime(time, zone).strftime("%Y-%m-%d %H:%M")


def day_number(day: date) -> int:
    return (day - _EPOCH.date()).days


def day_of(number: int) -> date:
    return _EPOCH.date() + timedelta(days=int(number))


def start_of(day: date, zone: str) -> int:
    return from_datetime(datetime.combine(day, datetime.min.time()), zone)


def local_days(times: np.ndarray, zone: str) -> np.ndarray:
    return wall_clock(times, zone) // DAY


def wall_clock(times: np.ndarray, zone: str) -> np.ndarray:
    """Times shifted so that plain division gives the hour and day in `zone`."""
    if zone == "UTC":
        return times
    return pc.local_timestamp(pa.array(times, pa.timestamp("us", zone))).cast(pa.int64()).to_numpy()
