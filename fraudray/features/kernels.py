"""Compiled passes over rows in key and time order.

A window is the rows from `start` up to `stop`. Both only ever move forward, so each pass takes linear time
however many rows one key has.
"""

import numpy as np

from fraudray.clock import EARLIEST, LATEST
from fraudray.compiling import compiled

_STRIDE = 4
DIGIT_BASE = 2.0**32  # so that billions of digits add up within 64 bits


@compiled
def key_starts(keys: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For each of `rows`, its key's first row. Key 0 has no past."""
    firsts = np.empty(len(rows), np.int64)
    first = 0
    for i, row in enumerate(rows):
        if keys[row] == 0:
            first = row
        while keys[first] != keys[row]:
            first += 1
        firsts[i] = first
    return firsts


@compiled
def first_rows(times: np.ndarray, rows: np.ndarray, span: int, wider: np.ndarray) -> np.ndarray:
    """For each of `rows`, the first row that is at most `span` earlier, given the start of a `wider` window."""
    firsts = np.empty(len(rows), np.int64)
    first = 0
    for i, row in enumerate(rows):
        first, since, passed = max(first, wider[i]), times[row] - span, _STRIDE
        while passed == _STRIDE:  # counted, since a branch for each row could not be predicted
            passed = 0
            for ahead in range(_STRIDE):
                passed += times[np.uint64(min(first + ahead, row))] < since
            first += passed
        firsts[i] = first
    return firsts


@compiled
def running_total(values: np.ndarray) -> np.ndarray:
    """The sum of the integers before each position."""
    running = np.empty(len(values) + 1, np.int64)
    running[0] = total = 0
    for row, value in enumerate(values):
        total += value
        running[row + 1] = total
    return running


@compiled
def totals(running: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Each window's sum, from a `running_total`."""
    sums = np.empty(len(starts))
    for i in range(len(starts)):
        sums[i] = running[stops[i]] - running[starts[i]]
    return sums


@compiled
def digits(values: np.ndarray, limit: float, power: int, place: int, is_highest: bool) -> np.ndarray:
    """One signed digit, in DIGIT_BASE, of each value or of its square. Place 0 is the units. A missing value is 0."""
    result, scale = np.empty(len(values), np.int64), DIGIT_BASE**-place
    for row, value in enumerate(values):
        number = np.rint(min(max(np.float64(value), -limit), limit) * DIGIT_BASE) / DIGIT_BASE if value == value else 0
        scaled = (number * number if power == 2 else number) * scale
        result[row] = np.rint(scaled) - (0 if is_highest else np.rint(scaled / DIGIT_BASE) * DIGIT_BASE)
    return result


@compiled
def newest(
    times: np.ndarray, values: np.ndarray, counts: np.ndarray, starts: np.ndarray, stops: np.ndarray
) -> np.ndarray:
    """Each window's newest row that `counts`, or -1. Of several at one instant, the one with the largest value."""
    positions = np.empty(len(starts), np.int64)
    best, entered = -1, 0
    for i in range(len(starts)):
        first = max(entered, starts[i])
        for row in range(stops[i] - 1, first - 1, -1):
            if best >= first and times[row] < times[best]:
                break
            if counts[row] and (best < first or values[row] > values[best]):
                best = row
        entered = stops[i]
        positions[i] = best if best >= starts[i] else -1
    return positions


@compiled
def maxima(values: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Each window's largest value that is not missing."""
    largest = np.empty(len(starts), np.float32)
    contenders = np.empty(len(values), np.int64)  # rows not yet outdone by a later one
    head = tail = entered = 0
    for i in range(len(starts)):
        # Newest first, since few rows then beat all before them, and so the branch can be predicted.
        place, best = stops[i], np.float32(-np.inf)
        for row in range(stops[i] - 1, max(entered, starts[i]) - 1, -1):
            if values[row] > best:
                place -= 1
                best, contenders[place] = values[row], row
        while tail > head and values[contenders[tail - 1]] <= best:
            tail -= 1
        for at in range(place, stops[i]):
            contenders[tail] = contenders[at]
            tail += 1
        entered = stops[i]
        while head < tail and contenders[head] < starts[i]:
            head += 1
        largest[i] = values[contenders[head]] if head < tail else np.nan
    return largest


@compiled
def totals_of_same(
    kinds: np.ndarray, kind_count: int, values: np.ndarray, own_kinds: np.ndarray, starts: np.ndarray, stops: np.ndarray
) -> np.ndarray:
    """Each window's sum over the rows of the row's own kind. Kinds count from 0."""
    sum_of, sums = np.zeros(kind_count, np.int64), np.empty(len(own_kinds))
    entered = left = 0
    for i, kind in enumerate(own_kinds):
        if starts[i] < entered:
            for older in range(np.uint64(left), np.uint64(starts[i])):
                sum_of[np.uint32(kinds[older])] -= values[older]
        else:  # as for a new key
            for older in range(np.uint64(left), np.uint64(entered)):
                sum_of[np.uint32(kinds[older])] = 0
        for newer in range(np.uint64(max(entered, starts[i])), np.uint64(stops[i])):
            sum_of[np.uint32(kinds[newer])] += values[newer]
        entered, left = stops[i], starts[i]
        sums[i] = sum_of[kind]
    return sums


@compiled
def exceeding(
    values: np.ndarray, limits: np.ndarray, starts: np.ndarray, stops: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """How many rows of each window are above its own limit, and the first and last of them. For short windows."""
    counts, firsts, lasts = np.zeros((3, len(starts)), np.int64)
    for i in range(len(starts)):
        for row in range(starts[i], stops[i]):
            if values[row] > limits[i]:
                firsts[i], lasts[i] = firsts[i] if counts[i] else row, row
                counts[i] += 1
    return counts, firsts, lasts


@compiled
def rows_from(
    keys: np.ndarray, times: np.ndarray, rows: np.ndarray, since: np.ndarray, wider: np.ndarray
) -> np.ndarray:
    """As `first_rows`, but from a time of each row's own, which may be later than the row."""
    firsts = np.empty(len(rows), np.int64)
    first = 0
    for i, row in enumerate(rows):
        first = max(first, wider[i])
        while first < len(keys) and keys[first] == keys[row] and times[first] < since[i]:
            first += 1
        firsts[i] = first
    return firsts


@compiled
def previous_of_same(
    keys: np.ndarray, times: np.ndarray, values: np.ndarray, kinds: np.ndarray, kind_count: int
) -> np.ndarray:
    """When each row's key last had the row's value, or EARLIEST. A row that lacks either is never new: LATEST."""
    previous, latest = np.empty(len(keys), np.int64), np.full(kind_count, -1, np.int32)
    first = 0  # of the key's rows
    for row, kind in enumerate(kinds):
        first = first if keys[row] == keys[np.uint64(max(row - 1, 0))] else row
        before, latest[np.uint32(kind)] = latest[np.uint32(kind)], row
        time = times[np.uint64(max(before, first))]  # read in any case, which spares a branch that cannot be predicted
        time = time if before >= first else EARLIEST
        previous[row] = time if (keys[row] != 0) & (values[row] != 0) else LATEST
    return previous


@compiled
def newcomers(
    previous: np.ndarray, weights: np.ndarray, starts: np.ndarray, stops: np.ndarray, since: np.ndarray
) -> np.ndarray:
    """The weight of each window's rows whose `previous` time is before the window's own `since`.

    A row counts for an unbroken run of windows, as `since` rises within a key, so only the ends of that run are marked.
    """
    changes = np.zeros(len(starts) + 1, np.int64)
    entered = left = 0  # the windows from `entered` up to `left` hold the row
    row = 0
    while entered < len(starts):
        while left < len(starts) and starts[left] <= row:
            left += 1
        # Until a window begins or ends, the same ones hold each row.
        until = min(stops[entered], starts[left]) if left < len(starts) else stops[entered]
        if entered < left:
            new_to_all = 0
            earliest, latest = since[entered], since[left - 1]
            for held in range(np.uint64(row), np.uint64(until)):
                new_to_all += weights[held] * (previous[held] < earliest)
                if (previous[held] >= earliest) & (previous[held] < latest):
                    low, high = entered, left - 1  # np.searchsorted would need a slice, which slows the whole loop
                    while low < high:
                        middle = (low + high) // 2
                        low, high = (middle + 1, high) if since[middle] <= previous[held] else (low, middle)
                    changes[low] += weights[held]
                    changes[left] -= weights[held]
            changes[entered] += new_to_all
            changes[left] -= new_to_all
        row = until
        while entered < len(starts) and stops[entered] <= row:
            entered += 1
    return np.cumsum(changes[:-1]).astype(np.float64)
