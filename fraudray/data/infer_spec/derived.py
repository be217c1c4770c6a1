"""Features computed from two columns: how old the account is, and whether two places differ."""

import re
from itertools import combinations

import numpy as np

from fraudray import clock
from fraudray.data.infer_spec.dates import readings_of, times_of
from fraudray.data.infer_spec.draft import Draft, quoted, sql_name
from fraudray.data.infer_spec.leaks import gives_away, is_known_afterwards
from fraudray.data.infer_spec.timing import BEGINNING, BIRTH_OR_EXPIRY, TIME_WORDS

_PLACES = ("country", "zip", "currency")
_MOST_AGES = 4
_MOST_COMPARISONS = 4


def derive_ages(draft: Draft) -> None:
    """For each date that comes before its row's time, such as the sign-up, a feature of the days since."""
    if draft.times is None or not readings_of(draft.roles["time"]):
        return
    ages = 0
    for column in list(draft.free):
        times = times_of(column, draft.time_format) if draft.time_format else None
        times = times_of(column) if times is None else times
        if times is None or column.says(BIRTH_OR_EXPIRY) or is_known_afterwards(column) or ages == _MOST_AGES:
            continue
        gaps = draft.times - times
        gaps = gaps[np.isfinite(gaps)]
        is_readable = np.isfinite(times).sum() >= column.filled * 0.999  # a row with an unreadable date is rejected
        is_earlier = len(gaps) and np.mean(gaps >= 0) >= 0.99
        if not (is_readable and is_earlier and (column.says(BEGINNING) or np.ptp(gaps) > 2 * clock.DAY)):
            continue
        if not gives_away(column.presence, draft.labels):
            stem = "_".join(word for word in column.words if not re.fullmatch(TIME_WORDS, word))
            sql = f"date_diff('second', {sql_name(column.name)}, {sql_name(draft.roles['time'].name)}) / 86400"
            name = draft.derive(f"days_since_{stem or 'start'}", sql, "fraud favours what is new")
            draft.add("numeric", f"- {quoted(name)}")
            draft.take(column)
            draft.roles[name] = column
            ages += 1


def derive_mismatches(draft: Draft) -> None:
    """For two columns of places that usually agree, such as the card's country and the shop's, whether they differ."""
    pairs = [
        pair
        for place in _PLACES
        for pair in combinations([column for column in draft.free if column.says(place) and not column.is_flag], 2)
    ]
    made = 0
    for first, second in pairs:
        sql = f"{sql_name(first.name)} <> {sql_name(second.name)}"
        differs = draft.computed(sql)
        if made < _MOST_COMPARISONS and differs.distinct == 2 and np.nanmean(differs.numbers) < 0.5:
            name = "_".join([*first.words, "is_not", *second.words])
            draft.add("numeric", f"- {quoted(draft.derive(name, sql, 'the two usually agree'))}")
            made += 1
