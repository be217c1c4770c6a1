"""What a separate feed of labels shows: the id that joins it, its statuses, and how late its frauds are reported."""

import numpy as np
import pyarrow.compute as pc

from fraudray import clock
from fraudray.config.specs import normalize_name
from fraudray.data.infer_spec.dates import period_of, times_of
from fraudray.data.infer_spec.draft import Draft, quoted, sql_name
from fraudray.data.infer_spec.keys import id_candidates, may_be_shown
from fraudray.data.infer_spec.label import choose_label_of_feed
from fraudray.data.infer_spec.profile import Column
from fraudray.data.infer_spec.statuses import class_statuses, find_feed_status
from fraudray.data.labels.maturity import SHARE_AWAITED, count_delays, delay_at, estimate_wait
from fraudray.data.labels.vocabulary import IGNORED, REVERSED
from fraudray.data.reading.batch import ColumnError
from fraudray.data.reading.identifiers import to_ids

_FEWEST_DELAYS = 10


def read_feed(draft: Draft, feed: list[Column], label: Column | None) -> None:
    """Choose the keys that concern the feed, and give the sample's rows their labels from it."""
    join = _join(draft, feed)
    others = [column for column in feed if not join or column is not join[0]]
    status = find_feed_status([column for column in others if column is not label])
    classes = class_statuses(draft, status, in_feed=True) if status else {}
    labels = choose_label_of_feed(draft, [column for column in others if column is not status], label)
    until = " and --labels-until DATE, up to which they list every fraud" if labels is None else ""
    draft.heading.append(f"Train with --labels{until}.")
    if not join:
        return
    rows = np.where(classes[IGNORED], -1, join[1]) if status else join[1]
    is_fraud = np.ones(len(rows), bool) if labels is None else labels == 1
    draft.labels = np.full(len(draft.columns[0].values), 0 if labels is None else -1, np.int8)
    draft.labels[rows[rows >= 0]] = 1 if labels is None else labels[rows >= 0]
    if status:
        is_fraud &= ~classes[REVERSED]
        draft.labels[rows[classes[REVERSED] & (rows >= 0)]] = 0
    _delays(draft, others, np.where(is_fraud, rows, -1))


def _join(draft: Draft, feed: list[Column]) -> tuple[Column, np.ndarray] | None:
    """Name the id. Return the feed's column of ids, and the sample's row for each of its rows, or -1."""
    named = id_candidates(draft)
    unnamed = [
        column
        for column in draft.free
        if column.is_unique and column.is_full and not column.is_numeric and may_be_shown(column)
    ]
    matches = {
        (own, theirs): _rows_of(theirs, own)
        for own in dict.fromkeys(named + [column for column in unnamed if times_of(column) is None])
        for theirs in feed
        if theirs.distinct * 10 > theirs.filled and times_of(theirs) is None
    }

    def rank(pair: tuple[Column, Column]) -> tuple[float, bool, bool]:
        """The feed's own serial numbers may match by chance, so names decide between pairs that match about as well."""
        own, theirs = pair
        share_matched = np.mean(matches[pair] >= 0) / own.share
        is_of_a_payment = theirs.says("transaction|payment|charge|order|original")
        return round(min(share_matched, 1) * 3 + 0.49), is_of_a_payment, own.words == theirs.words

    best = max(matches, key=rank, default=None)
    if not best or not np.any(matches[best] >= 0):
        draft.warnings.append("No label matches a sampled transaction. Check that both have the id, written alike.")
        return None
    own, theirs = best
    draft.assign("id", own, "the labels are joined by it", named)
    names = {normalize_name(column.name) for column in feed}
    if normalize_name(own.name) != normalize_name(theirs.name):
        if normalize_name(own.name) in names or normalize_name(theirs.name) in draft.names:
            why = f"in the labels, rename {quoted(theirs.name)} to this, and drop any other column of this name"
            draft.need("id", quoted(own.name), why)
        else:
            name = draft.derive(theirs.name, sql_name(own.name), "the id, under the name that the labels give it")
            draft.set("id", quoted(name), "the labels are joined by it")
    return theirs, matches[best]


def _rows_of(wanted: Column, among: Column) -> np.ndarray:
    try:
        places = pc.index_in(to_ids(wanted.values), to_ids(among.values), skip_nulls=True)
    except ColumnError:
        return np.full(len(wanted.values), -1)
    return np.asarray(places.fill_null(-1))


def _delays(draft: Draft, feed: list[Column], rows: np.ndarray) -> None:
    """Propose how long to wait for labels. `rows` has the sample's row for each report of a fraud, and else -1."""
    if draft.times is None:
        return
    delays, ends, matched = {}, {}, np.flatnonzero(rows >= 0)
    for column in feed:
        times = times_of(column)
        times = times_of(column, draft.time_format) if times is None and draft.time_format else times
        if times is not None:
            first = np.full(len(draft.times), np.nan)
            np.fmin.at(first, rows[matched], times[matched])
            timed = np.isfinite(first - draft.times)
            if timed.sum() >= _FEWEST_DELAYS and np.median((first - draft.times)[timed]) > 0:
                known, paid = (moments[timed].astype(np.int64) for moments in (first, draft.times))
                delays[column], ends[column] = count_delays(np.ones(len(known)), known, paid), known.max() + clock.DAY
    if not delays:
        return
    # A later date is that of a deadline, or of the dispute's end.
    column = min(delays, key=lambda dated: delay_at(delays[dated], 0.5))
    usual, long = max(delay_at(delays[column], 0.5), 1), max(estimate_wait(delays[column], ends[column])[0], 1)
    draft.heading.append(f"In the labels, {quoted(column.name)} says when each became known (--label-time).")
    why = f"{SHARE_AWAITED:.0%} of the frauds are reported within this; younger rows are not trained on"
    if long * clock.DAY < period_of(draft.times):
        draft.set("label_maturity", f"{long}d", why)
    else:
        draft.need("label_maturity", f"{long}d", "frauds take about this long to be reported, so give older rows too")
    why = "half of the frauds were reported within this; it adds features from known frauds, and scoring needs --labels"
    draft.suggest("label_delay", f"{usual}d", why)
