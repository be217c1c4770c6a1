"""From the rows of a label file to events."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa

from fraudray import clock
from fraudray.columns import Col
from fraudray.config.specs import Spec, normalize_name
from fraudray.data.coverage import Activity
from fraudray.data.keys import NO_KEY, keys_of
from fraudray.data.labels.events import EVENTS
from fraudray.data.labels.feed import FeedCounts
from fraudray.data.labels.files import JOINED_BY_ID, LabelFiles, file_time
from fraudray.data.labels.other_labels import possible_labels, refuse_flags
from fraudray.data.labels.outcomes import CASE_ID, OUTCOME, outcome_labels, run_ends
from fraudray.data.labels.statuses import MOST_STATUSES, is_named_like_status
from fraudray.data.reading.batch import ColumnError, clean_text, decoded, is_text
from fraudray.data.reading.rows import KEPT, has_role, read_rows, require_role
from fraudray.data.reading.source import Source
from fraudray.data.reading.times import TimeRules, to_times
from fraudray.data.reading.values.empty_dates import without_empty_dates
from fraudray.data.reading.values.file_columns import FileColumns
from fraudray.data.reading.values.statuses import BLANK, Statuses, status_words, words_among
from fraudray.data.reading.values.whole_column import WholeColumn
from fraudray.errors import FraudrayError


def read_events(files: LabelFiles, source: Source, groups: Sequence[int], counts: FeedCounts) -> Iterator[pa.Table]:
    """Tables of `EVENTS` from some row groups of a label file. What they show is added to `counts`."""
    require_role(source, files.spec, Col.ID, JOINED_BY_ID)
    return (_read_outcomes if str(source) in files.reviews else _read_feed)(files, source, groups, counts)


def _read_outcomes(files: LabelFiles, source: Source, groups: Sequence[int], counts: FeedCounts) -> Iterator[pa.Table]:
    spec, timed = files.spec, files.outcome_time_columns(source)
    whole, kept = FileColumns(source, spec, timed).whole, [CASE_ID, OUTCOME, *timed]
    for rows in read_rows(source, groups, spec, [Col.ID], kept):
        columns, size = {name: rows[KEPT + name].combine_chunks() for name in kept}, len(rows)
        _refuse_bad_records(source, rows)
        keys = keys_of(rows[Col.ID].combine_chunks())
        labels = outcome_labels(source, columns[OUTCOME], rows[Col.ROW].to_numpy())
        known = run_ends(columns[CASE_ID], spec.timezone)
        for name in timed:
            times = _times(source, spec, name, columns, whole(name))
            known = np.where(times == clock.NO_TIME, known, times)
        decided = int(np.sum(labels >= 0))
        counts.add(FeedCounts(events=decided, outcomes=decided, labels=int(np.sum((keys == NO_KEY) & (labels >= 0)))))
        events = [keys, labels, known, np.full(size, clock.NO_TIME), np.zeros(size, bool), np.ones(size, bool)]
        yield pa.table(events, schema=EVENTS).filter(labels >= 0)


def _read_feed(files: LabelFiles, source: Source, groups: Sequence[int], counts: FeedCounts) -> Iterator[pa.Table]:
    spec, dated = files.spec, file_time(source, files.spec.timezone)
    timed, has_label = files.time_columns(source), has_role(source, spec, Col.LABEL)
    status = files.status_columns(source) if spec.label_status else []
    undeclared = [] if spec.label_status else _possible_statuses(files, source, has_label)
    other_labels = [] if has_label else possible_labels(source, spec)
    whole = FileColumns(source, spec, timed).whole
    kept = list(dict.fromkeys([*timed, *other_labels, *status, *undeclared]))
    for rows in read_rows(source, groups, spec, [Col.ID, Col.LABEL] if has_label else [Col.ID], kept):
        columns = {name: rows[KEPT + name].combine_chunks() for name in kept}
        _refuse_bad_records(source, rows)
        for name in other_labels:
            refuse_flags(source, spec, name, columns[name])
        keys, size = keys_of(rows[Col.ID].combine_chunks()), len(rows)
        labels = rows[Col.LABEL].to_numpy() if has_label else np.ones(size, np.int8)
        known = _times(source, spec, timed[0], columns, whole(timed[0])) if timed else np.full(size, clock.NO_TIME)
        batch = FeedCounts(events=size)
        batch.words.update({name: _words(name, columns[name], labels == 1) for name in undeclared})
        is_reversal, is_event = np.zeros(size, bool), np.ones(size, bool)
        for name in status:
            statuses = _classed(source, spec, name, columns[name])
            is_reversal, is_event = statuses.reversed, ~statuses.ignored | (labels == 0)
            # Beside a label, a status may be empty, or be that of the payment.
            if not (has_label and normalize_name(name) in map(normalize_name, spec.input_columns)):
                unclassed = statuses.unclassed & (labels == 1) & ~(statuses.blank & has_label)
                batch.unclassed = dict.fromkeys(words_among(statuses.words, unclassed), str(source))
        batch.legitimate_events = int(np.sum((labels == 0) & ~is_reversal))
        batch.labels = int(np.sum((keys == NO_KEY) & is_event))
        # The dates of labelled dumps are those of their transactions, and say nothing of a feed.
        times = known if has_label and files.is_dump(source) else np.where(known == clock.NO_TIME, dated, known)
        times = times[is_event & (times != clock.NO_TIME) & (times < (files.complete_until or clock.LATEST))]
        batch.days = Activity.of(times, spec.timezone)
        batch.report_days = Activity() if has_label else batch.days
        counts.add(batch)
        events = [keys, labels * ~is_reversal, known, np.full(size, dated), is_reversal, np.zeros(size, bool)]
        yield pa.table(events, schema=EVENTS).filter(is_event)


def _possible_statuses(files: LabelFiles, source: Source, has_label: bool) -> list[str]:
    """Where the spec names no status: the columns named like one, or in a list of frauds any column but the id."""
    if has_label:
        return files.status_columns(source)
    ids = source.find(files.spec.lineage.file_columns([files.spec.id or ""])).values()
    return [name for at, name in enumerate(source.header) if name and at not in ids and source.header.count(name) == 1]


def _words(column: str, values: pa.Array, rows: np.ndarray) -> set[str]:
    """Some of the different values that a column has in the rows of a mask."""
    if is_named_like_status(column) or is_text(values.type):
        with suppress(ColumnError, pa.ArrowException):
            return set(sorted(words_among(status_words(values), rows) - {BLANK})[:MOST_STATUSES])
    return set()


def _classed(source: Source, spec: Spec, column: str, values: pa.Array) -> Statuses:
    try:
        return Statuses.of(values, spec)
    except ColumnError as error:
        raise FraudrayError(f"Cannot use {source}. Column '{column}' {error}.") from None


def _refuse_bad_records(source: Source, rows: pa.Table) -> None:
    if (unreadable := rows[Col.PROBLEM].to_numpy() != 0).any():
        raise FraudrayError(
            f"Record {rows[Col.ROW][int(unreadable.argmax())].as_py() + 1:,} of {source} has the wrong number of "
            "fields, or a label that is not 0/1, true/false or yes/no. Fix it, or a fraud may be lost."
        )


def _times(source: Source, spec: Spec, column: str, columns: dict[str, pa.Array], whole: WholeColumn) -> np.ndarray:
    values = without_empty_dates(decoded(columns[column]))
    values, spec_rules = clean_text(values) if is_text(values.type) else values, TimeRules.of(spec)
    for rules in (spec_rules, replace(spec_rules, format=None)):  # the file may not come from where the dumps do
        try:
            times = to_times(values, rules, whole)
        except ColumnError:
            continue
        if np.sum(times == clock.NO_TIME) == values.null_count:
            return times
    raise FraudrayError(
        f"Column '{column}' of {source} has a time that is unreadable, or whose day and month could be either "
        "way round. Write its times like 2025-04-30 or 2025-04-30 18:00."
    )
