"""Stray times: a few rows dated far before or after all the others, as a zeroed or mistyped time is."""

from collections.abc import Collection, Sequence
from itertools import pairwise

import numpy as np

from fraudray import clock
from fraudray.config.specs import Spec
from fraudray.data.coverage import LONGEST_GAP, Activity

YEAR = 366 * clock.DAY
_TAIL = 0.1  # the share of the rows, at each end, among which strays are sought
_USUAL_GAPS = 4  # a table whose rows come at random has a longer gap about once in 10,000
_FEW_OF_A_DAY, _FEW_ROWS, _FEW_OF_ALL = 0.1, 10, 0.01


def few_rows(activity: Activity) -> float:
    """The most rows that are too few for a day of this table: a tenth of a usual day, or up to ten in a small table."""
    usual = activity.usual_row_day
    return max(usual * _FEW_OF_A_DAY, min(usual / 2, _FEW_ROWS))


def lateness(spec: Spec) -> int:
    """How far before all other rows a row to score may lie, and be late but no stray."""
    return spec.past_span + 2 * clock.DAY if spec.uses_past else YEAR


def shows_a_past(older_rows: int, cold_start: bool) -> bool:
    """Whether rows from before the look-back show that the data began earlier. On a cold start, a few do not."""
    return older_rows > (_FEW_ROWS if cold_start else 0)


def stray_days(activity: Activity, ordinary: Collection[int] = (), ahead: int = 0, behind: int = 0) -> set[int]:
    """The days whose rows are strays: those that a long gap parts from the rest, with only a few rows beyond it.

    A gap is long if it is over 48 hours, several times the table's usual gap, and over `ahead` after the other rows or
    `behind` before them. The `ordinary` days are never strays, and neither is any day between two that are not.
    """
    if not activity.days:
        return set()
    ends = [activity.day_at(_TAIL), activity.day_at(1 - _TAIL), *ordinary]
    first, last = min(ends), max(ends)
    gaps = [stop - start for start, stop in activity.only(lambda day, _: first <= day <= last).gaps()]
    long_gap = max(LONGEST_GAP, _USUAL_GAPS * int(np.quantile(gaps or [0], 0.9, method="lower")))
    later = sorted(day for day in activity.days if day >= last)
    earlier = sorted((day for day in activity.days if day <= first), reverse=True)
    return _cut_off(activity, later, max(long_gap, ahead)) | _cut_off(activity, earlier, max(long_gap, behind))


def newest_time(times: np.ndarray, zone: str) -> int:
    """The latest time that is no stray, or NO_TIME if there is none."""
    activity = Activity.of(times[times != clock.NO_TIME], zone)
    return activity.without(stray_days(activity)).last if activity.days else clock.NO_TIME


def _cut_off(activity: Activity, outward: Sequence[int], long_gap: int) -> set[int]:
    """The strays among days that lead outward from an ordinary one."""
    runs: list[tuple[int, list[int]]] = []  # each long gap, with the days from there to the next
    for near, far in pairwise(outward):
        if (gap := activity.days[max(near, far)][1] - activity.days[min(near, far)][2]) > long_gap:
            runs.append((gap, []))
        if runs:
            runs[-1][1].append(far)
    strays: set[int] = set()
    few, few_of_all = max(few_rows(activity), 1), activity.rows * _FEW_OF_ALL
    for gap, days in reversed(runs):
        rows = sum(activity.days[day][0] for day in days)
        if rows > (max(few, few_of_all) if gap > YEAR else few):
            break
        strays.update(days)
    return strays
