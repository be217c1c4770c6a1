"""From a feed's events to one label for each id, with the times at which it changed."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudray.clock import EARLIEST, LATEST, NO_TIME
from fraudray.columns import Col
from fraudray.config.specs import Spec
from fraudray.data.keys import NO_KEY
from fraudray.errors import FraudrayError

# `label` is -1 where blank. `known` is the event's own time and `dated` its file's; either may be NO_TIME.
EVENTS = pa.schema(
    {"key": pa.uint64(), Col.LABEL: pa.int8(), Col.KNOWN: pa.int64(), "dated": pa.int64(), "is_reversal": pa.bool_()}
    | {"is_outcome": pa.bool_()}  # whether it is from a review file
)
# `known` is a fraud's first report. `changes` has the int64 times at which it was then withdrawn and reported in turn.
LABELS = pa.schema(
    {"key": pa.uint64(), Col.LABEL: pa.int8(), Col.KNOWN: pa.int64(), "changes": pa.binary(), "is_reversed": pa.bool_()}
    | {"reported": pa.int64()}  # as `known`, but without outcomes, which say nothing of how long reports take
)


def resolve(events: pa.Table, spec: Spec, until: int | None) -> pa.Table:
    """A table of `LABELS`, sorted by key, where each label is the latest event that was known before `until`."""
    events = events.filter(events["key"].to_numpy() != NO_KEY)
    is_outcome = events["is_outcome"].to_numpy()
    from_feed = _labels(events.filter(~is_outcome), spec, until)
    if not is_outcome.any():
        return from_feed
    labels = _labels(_without_overruled(events), spec, until)
    frauds = from_feed.filter(from_feed[Col.LABEL].to_numpy() == 1)
    reported = frauds[Col.KNOWN].take(pc.index_in(labels["key"], frauds["key"])).fill_null(NO_TIME)
    return labels.set_column(LABELS.get_field_index("reported"), "reported", reported)


def _without_overruled(events: pa.Table) -> pa.Table:
    """Drop the "legitimate" that must not withdraw a fraud from the other kind of file.

    An outcome does not withdraw a chargeback, and a feed's 0 without a time only says that none has come yet.
    """
    key, label, known, dated, is_reversal = _columns(events)
    is_outcome = events["is_outcome"].to_numpy()
    feed_label, (keys, number) = np.where(is_outcome, -1, label), np.unique(key, return_inverse=True)
    first_report = np.full(len(keys), LATEST)
    np.minimum.at(first_report, number[feed_label == 1], np.where(known == NO_TIME, dated, known)[feed_label == 1])
    is_too_late = is_outcome & (label == 0) & (known >= first_report[number])
    is_unreported = (feed_label == 0) & (known == NO_TIME) & ~is_reversal & _before_any_fraud(key, feed_label, dated)
    return events.filter(~is_too_late & ~(is_unreported & np.isin(key, key[is_outcome])))


def _labels(events: pa.Table, spec: Spec, until: int | None) -> pa.Table:
    is_blank = events[Col.LABEL].to_numpy() < 0
    verdicts = _in_order(_without_untimed_repeats(events.filter(~is_blank)), spec)
    blanks = events.filter(is_blank)
    if until is not None:
        verdicts, blanks = (part.filter(part[Col.KNOWN].to_numpy() < until) for part in (verdicts, blanks))
    labels = _histories(verdicts)
    pending = np.setdiff1d(blanks["key"].to_numpy(), labels["key"].to_numpy())
    count = len(pending)
    never = np.full(count, NO_TIME)
    blank = [np.full(count, -1, np.int8), never, pa.nulls(count, pa.binary()), np.zeros(count, bool), never]
    return pa.concat_tables([labels, pa.table([pending, *blank], schema=LABELS)]).sort_by("key")


def _columns(events: pa.Table) -> list[np.ndarray]:
    return [column.to_numpy() for column in events.drop_columns("is_outcome").columns]


def _as_before(*columns: np.ndarray) -> np.ndarray:
    """A mask of the rows that equal the row before them in all these columns."""
    equal = np.arange(len(columns[0])) > 0
    for column in columns:
        equal[1:] &= column[1:] == column[:-1]
    return equal


def _without_untimed_repeats(events: pa.Table) -> pa.Table:
    """A fraud that is listed both with a time and without one counts from that time."""
    key, label, known, dated, _ = _columns(events)
    untimed = (label == 1) & (known == NO_TIME) & (dated == NO_TIME)
    untimed[untimed] = np.isin(key[untimed], key[(label == 1) & (known != NO_TIME)])
    return events.filter(~untimed)


def _before_any_fraud(key: np.ndarray, label: np.ndarray, dated: np.ndarray) -> np.ndarray:
    """A mask of the events whose file is older than every file that calls their key a fraud."""
    keys, number = np.unique(key, return_inverse=True)
    first_file = np.full(len(keys), LATEST)
    np.minimum.at(first_file, number[label == 1], dated[label == 1])
    return dated < first_file[number]


def _in_order(events: pa.Table, spec: Spec) -> pa.Table:
    """Each key's events in order: by their times, then by their files' dates, and then a reversal last.

    An event that only its file's date puts after another was not known before that date.
    """
    key, label, known, dated, is_reversal = _columns(events)
    place = np.select([known != NO_TIME, dated != NO_TIME, is_reversal], [known, dated, LATEST], EARLIEST)
    # An export may lag, and so call a transaction legitimate after the time of a report that only a later file has.
    place[(known == NO_TIME) & (dated != NO_TIME) & ~is_reversal & _before_any_fraud(key, label, dated)] = EARLIEST + 1
    order = np.lexsort([label, is_reversal, dated, place, key])
    events, place = events.take(order), place[order]
    key, label, known, dated, is_reversal = _columns(events)

    follows, is_tied = _as_before(key), _as_before(key, place)
    in_later_file = ~_as_before(dated) & (np.roll(dated, 1) != NO_TIME)
    has_no_order = is_tied & ~in_later_file | follows & (np.roll(place, 1) == EARLIEST)
    if count := len(np.unique(key[has_no_order & ~_as_before(label) & ~is_reversal])):
        raise FraudrayError(
            f"{count:,} or more value(s) of '{spec.id}' are labelled both fraud and legitimate in --labels, and no "
            "time or dated folder says which came later. Keep one label for each, or give their times. If ids are "
            "reused, make the spec's id a list of columns."
        )
    restates = follows & (is_tied & in_later_file | (known == NO_TIME))
    known = np.where(restates, np.maximum(known, dated), known)
    kept = np.flatnonzero(~(is_tied & _as_before(label)))  # an event that is delivered again is not a new one
    kept = kept[np.lexsort([np.maximum(place, known)[kept], key[kept]])]
    return events.set_column(EVENTS.get_field_index(Col.KNOWN), Col.KNOWN, [known]).take(kept)


def _histories(events: pa.Table) -> pa.Table:
    """One row of `LABELS` for each key of some ordered events."""
    key, label, known, _, is_reversal = _columns(events)
    is_first = ~_as_before(key)
    first, number = np.flatnonzero(is_first), np.cumsum(is_first) - 1
    last = np.flatnonzero(np.roll(is_first, -1))
    turns = np.flatnonzero(np.where(is_first, label == 1, ~_as_before(label)))
    is_later = _as_before(key[turns])
    reports, changes = turns[~is_later], turns[is_later]
    first_known = known[first]
    first_known[number[reports]] = known[reports]
    counts = np.bincount(number[changes], minlength=len(first))
    offsets = np.append(0, np.cumsum(counts * known.itemsize)).astype(np.int32)
    times = pa.Array.from_buffers(pa.binary(), len(first), [None, pa.py_buffer(offsets), pa.py_buffer(known[changes])])
    is_reversed = (label[last] == 0) & ((counts > 0) | is_reversal[last])
    return pa.table([key[first], label[last], first_known, times, is_reversed, first_known], schema=LABELS)
