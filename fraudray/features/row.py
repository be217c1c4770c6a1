"""Features of the transaction itself."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from fraudray import clock
from fraudray.columns import Col
from fraudray.compiling import compiled
from fraudray.config.specs import Spec

Columns = Mapping[str, np.ndarray]
Features = Iterator[tuple[str, np.ndarray]]
_EARTH_DIAMETER_KM = 12_742.0
_THURSDAY = 3  # 1 January 1970


def hour_of(wall_clock: np.ndarray) -> np.ndarray:
    return wall_clock // clock.HOUR - wall_clock // clock.DAY * 24  # NumPy's remainder is several times slower


def ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.full(len(above), np.nan), where=below != 0)


@compiled
def kilometres(lat: np.ndarray, lon: np.ndarray, other_lat: np.ndarray, other_lon: np.ndarray) -> np.ndarray:
    distances = np.empty(len(lat), np.float32)
    for i in range(len(lat)):
        a, b = math.radians(np.float64(lat[i])), math.radians(np.float64(other_lat[i]))
        across = math.sin(math.radians(np.float64(lon[i]) - other_lon[i]) / 2)
        haversine = math.sin((a - b) / 2) ** 2 + math.cos(a) * math.cos(b) * across**2
        distances[i] = _EARTH_DIAMETER_KM * math.asin(math.sqrt(1.0 if haversine > 1 else haversine))
    return distances


def row_features(spec: Spec, columns: Columns) -> Features:
    """The features of every row of `columns`, but for its categories."""
    if spec.amount:
        yield Col.AMOUNT, columns[Col.AMOUNT]
    if spec.time:
        wall_clock = clock.wall_clock(columns[Col.TIME], spec.timezone)
        if "hour" in spec.calendar:
            yield "hour", hour_of(wall_clock)
        if "weekday" in spec.calendar:
            yield "weekday", (wall_clock // clock.DAY + _THURSDAY) % 7
        if spec.birth_date:
            born = columns[Col.BIRTH_DATE]
            years = np.floor((wall_clock // clock.DAY - born // clock.DAY) / 365.25)
            yield "age", np.where(born == clock.NO_TIME, np.nan, years)
    if spec.home_location:
        places = (columns[role] for role in ("home_lat", "home_lon", "merchant_lat", "merchant_lon"))
        yield "km_from_home", kilometres(*places)
    for column in spec.numeric:
        yield f"input.{column}", columns[f"input.{column}"]
