"""Silences in a feed of frauds, at its end or before. The frauds that were reported then would count as legitimate."""

import numpy as np

from fraudray import clock
from fraudray.data.coverage import Activity
from fraudray.data.strays import stray_days

_RECENT_GAPS, _ENOUGH_GAPS = 60, 7
# Times the usual gap. Events that come at random leave a silence of this length about once in 300 feeds at worst.
_FAR_LONGER, _FAR_LONGER_THAN_FEW = 4, 24


def _usual(gaps: np.ndarray) -> int:
    return int(np.quantile(gaps, 0.95, method="higher"))


def _longest_allowed(usual: int, gaps_seen: int) -> int:
    return usual * (_FAR_LONGER if gaps_seen >= _ENOUGH_GAPS else _FAR_LONGER_THAN_FEW)


def find_stall(events: Activity, until: int, zone: str, days_a_batch: int) -> str | None:
    """A sentence, if the feed has been silent before `until` for far longer than its own recent gaps.

    Events that are delivered in batches may be waiting for the next one.
    """
    gaps = np.diff(sorted(events.days))[-_RECENT_GAPS:]
    if len(gaps) < 2:
        return None
    usual, silent = _usual(gaps), (until - events.last) // clock.DAY
    if silent < _longest_allowed(usual, len(gaps)) + days_a_batch:
        return None
    return (
        f"The feed in --labels has stalled: its last event is on {clock.day_of(max(events.days))}, {silent:,} "
        f"days before --labels-until {clock.show(until, zone)}, and events are seldom over {usual} day(s) apart."
    )


def find_holes(events: Activity, first_day: int, last_day: float) -> str | None:
    """A sentence, if the feed is silent, on some days of this period, for far longer than before and after."""
    days = np.array(sorted(events.without(stray_days(events)).days))
    gaps, holes = np.diff(days), []
    for at in np.flatnonzero((gaps > _FAR_LONGER + 1) & (days[1:] - 1 >= first_day) & (days[:-1] < last_day)):
        sides = gaps[:at][::-1][:_RECENT_GAPS], gaps[at + 1 :][:_RECENT_GAPS]
        if len(others := np.concatenate(sides)) < 2:
            continue
        # A feed is sparse while it fills and while it runs out, so the gaps next to this one count too.
        nearby = [np.sort(side[:_ENOUGH_GAPS])[-2:][0] for side in sides if len(side)]
        if gaps[at] - 1 > _longest_allowed(max(_usual(others), *nearby), min(map(len, sides))):
            holes.append(f"from {clock.day_of(days[at] + 1)} to {clock.day_of(days[at + 1] - 1)}")
    listed = ", and ".join(holes[:5]) + (", and more" if holes[5:] else "")
    return f"The feed in --labels has a hole: it has no event {listed}." if holes else None


def find_late_start(events: Activity, first_day: int, usual_delay: int) -> str | None:
    """A sentence, if the feed begins long after the frauds of `first_day` would have been reported."""
    days = sorted(events.without(stray_days(events)).days)
    gaps = np.diff(days)[:_RECENT_GAPS]
    if len(gaps) < 2 or days[0] - first_day - usual_delay <= _longest_allowed(_usual(gaps), len(gaps)):
        return None
    return (
        f"The feed in --labels begins on {clock.day_of(days[0])}, but the transactions begin on "
        f"{clock.day_of(first_day)}, and half of the frauds are reported within {usual_delay} day(s)."
    )
