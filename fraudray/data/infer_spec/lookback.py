"""How far back the features look."""

from fraudray import clock
from fraudray.data.infer_spec.dates import period_of
from fraudray.data.infer_spec.draft import Draft

_DEFAULT_DAYS, _LONGER_DAYS = 30, (90, 60)
_LOOKBACKS_A_TABLE = 1.25  # so that the latest fifth of the rows have a whole look-back, as a night's rows do


def choose_lookback(draft: Draft) -> None:
    """Propose the longest look-back that the table's period supports, if that is longer than the default."""
    if not draft.has_past or draft.times is None:
        return
    period = period_of(draft.times) / clock.DAY
    if days := next((days for days in _LONGER_DAYS if days * _LOOKBACKS_A_TABLE <= period), None):
        why = (
            f"the longest that {period:.0f} days of rows support. It finds more fraud, but each night then needs "
            f"{days} days of history, and reads {days // _DEFAULT_DAYS} times as much as with {_DEFAULT_DAYS}d"
        )
        draft.set("lookback", f"{days}d", why)
