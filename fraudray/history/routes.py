"""Routes: the hashes that place a row in its card's partition. Unlike keys, they are the same in every attempt.

A partition is a range of routes. So rows in the order of their routes are bucketed for any number of partitions.
"""

import numpy as np

from fraudray.data.keys import NO_KEY, ODD

ROUTE = "route"  # the column
NO_ROUTE, ROUTES = 0, 1 << 31


def routes_of(keys: np.ndarray) -> np.ndarray:
    """The route of each hashed key. Only NO_KEY has none."""
    return (keys >> np.uint64(33)).astype(np.uint32) | (keys != NO_KEY)


def with_rest_spread(routes: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """The routes, with one from its number for each row that has none. Neighbouring numbers lie evenly apart."""
    if (unplaced := routes == NO_ROUTE).any():
        return np.where(unplaced, routes_of((numbers.astype(np.uint64) + np.uint64(1)) * ODD), routes)
    return routes


def partitions_of(routes: np.ndarray, partitions: int) -> np.ndarray:
    return (routes.astype(np.int64) * partitions // ROUTES).astype(np.int32)


def routes_in(partition: int, partitions: int) -> range:
    return range(*(-(-number * ROUTES // partitions) for number in (partition, partition + 1)))
