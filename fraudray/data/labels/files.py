"""Label files: labels that arrive apart from their transactions, as chargebacks do."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa

from fraudray import clock
from fraudray.arguments import Moment, Paths
from fraudray.columns import Col
from fraudray.config.specs import Spec, normalize_name
from fraudray.data.coverage import Activity
from fraudray.data.keys import NO_KEY, keys_of
from fraudray.data.labels.events import EVENTS
from fraudray.data.labels.feed import FeedCounts
from fraudray.data.labels.statuses import MOST_STATUSES, NO_COLUMN, are_reversals, possible_statuses, status_column
from fraudray.data.reading.batch import ColumnError, clean_text, decoded, is_text
from fraudray.data.reading.identifiers import to_categories
from fraudray.data.reading.listing import Listing, as_list, list_files
from fraudray.data.reading.numbers import to_labels
from fraudray.data.reading.pruning import folder_date
from fraudray.data.reading.rows import KEPT, has_role, read_rows, require_role
from fraudray.data.reading.source import Source, inspect_all
from fraudray.data.reading.span import to_time
from fraudray.data.reading.times import TimeRules, to_times
from fraudray.data.reading.values.empty_dates import without_empty_dates
from fraudray.data.reading.values.file_columns import FileColumns
from fraudray.data.reading.values.whole_column import WholeColumn
from fraudray.errors import FraudrayError

_A_TIME = re.compile(r"date|time|(known|ed)(at|on)$")
_OF_A_LABEL = re.compile(r"known|report|chargeback|label|confirm|dispute|receiv|arriv")
_A_LABEL = re.compile(r"fraud|label|chargeback|class|target|outcome|status|flag")
_A_DATE = re.compile(r"(?<![\da-f])(20\d\d)([-_]?)(\d\d)\2(\d\d)(?![\da-f])")
_OF_A_CHANGE = re.compile(r"updat|change|modif|status|event|revers|withdr|resol|clos")
_RECENT_FILES = 10
_JOINED_BY_ID = "Labels are joined to their transactions by it."
FRAUDS_ONLY = "If it lists only frauds, give --labels-until DATE, the date up to which it is complete."


@dataclass(frozen=True)
class LabelFiles:
    """The files in `--labels`, and the options that say how to read them."""

    listing: Listing
    sources: Sequence[Source]
    spec: Spec
    time_column: str | None  # when each label became known
    complete_until: int | None  # with it, a transaction that is not listed is legitimate
    accepted: Collection[str] = ()  # the flags that were given to accept a fault

    @classmethod
    def checked(
        cls, paths: Paths, spec: Spec, time_column: str | None, until: Moment | None, accepted: Collection[str] = ()
    ) -> "LabelFiles":
        """List the files, and refuse those that lack a column that the options need."""
        listing = list_files(paths)
        sources = inspect_all(listing.files, spec)
        if until is not None and not (spec.time and spec.id):
            raise FraudrayError("--labels-until needs a spec with 'id' and 'time' columns.")
        complete_until = None if until is None else to_time("--labels-until", until, spec)
        files = cls(listing, sources, spec, time_column, complete_until, accepted)
        for source in sources:
            source.require(files.time_columns(source), "--label-time must name a column of every label file.")
            if until is None:
                require_role(source, spec, Col.LABEL, f"It is the label that the spec names. {FRAUDS_ONLY}")
            if (status := status_column(spec)) and any(source.group_rows) and not has_role(source, spec, Col.LABEL):
                source.require([status], f"It is the spec's label_status. Set that to {NO_COLUMN} if there is none.")
        return files

    @classmethod
    def to_join(
        cls, paths: Paths, spec: Spec, time_column: str | None, until: Moment | None, accepted: Collection[str] = ()
    ) -> "LabelFiles | None":
        """As `checked`, for labels that must be joined by id. None without files: the transactions hold their own."""
        if not as_list(paths):
            if time_column or until is not None:
                raise FraudrayError("--label-time and --labels-until describe the files in --labels. Give those too.")
            return None
        if not spec.id:
            raise FraudrayError(f"--labels are joined by id, and spec '{spec.name}' names none.")
        files = cls.checked(paths, spec, time_column, until, accepted)
        for source in files.sources:
            require_role(source, spec, Col.ID, _JOINED_BY_ID)
        return files

    def refuse_unless_accepted(self, finding: str, cure: str, flag: str) -> str:
        """Raise a finding, or return it for the record if its `flag` was given."""
        if flag not in self.accepted:
            raise FraudrayError(f"{finding} {cure}, or accept this with {flag}.")
        return finding

    @property
    def plan(self) -> dict[str, Any]:
        """A fingerprint of the files and options: while it is unchanged, so are the labels."""
        files = [source.fingerprint() for source in self.sources]
        return {"files": files, "time": self.time_column, "until": self.complete_until}

    @property
    def is_feed(self) -> bool:
        """Whether these are a list of frauds, or labels with their times, and not just labelled transactions."""
        has_events = (self.time_columns(source) or self._status_columns(source) for source in self.sources)
        return self.complete_until is not None or bool(self.spec.id and any(has_events))

    @property
    def days_a_batch(self) -> int:
        """The usual days between the dates of the latest files. It is 1 where they are too few to show that."""
        days = sorted({_file_time(source, "UTC") for source in self.sources} - {clock.NO_TIME})
        gaps = np.diff(days[-_RECENT_FILES:]) // clock.DAY
        return int(np.quantile(gaps, 0.5, method="lower")) if len(gaps) > 1 else 1

    def refuse_unread_folder_dates(self) -> None:
        """Refuse a list of frauds whose only times are those of its folders, unless `--label-time` has answered."""
        if self.time_column or any(map(self.time_columns, self.sources)):
            return
        names = [name for source in self.sources for name in source.find(["dt", "ds", "date"])]
        if names and len({folder_date(source.location) for source in self.sources} - {None}) > 1:
            raise FraudrayError(
                f"Do the dates of the '{names[0]}=' folders in --labels say when each fraud became known? If so, give "
                f"--label-time {names[0]}, or recent frauds will count as legitimate. If not, give "
                f"--label-time {NO_COLUMN}."
            )

    def time_columns(self, source: Source) -> list[str]:
        """The column that says when each label became known, if any. Doubt is refused, since labels could leak."""
        spec = self.spec
        if self.time_column:
            return [] if self.time_column.lower() == NO_COLUMN else [self.time_column]
        taken = source.find(filter(None, [*spec.input_columns, *spec.label_columns, spec.label, spec.id])).values()
        timed = [
            name for at, name in enumerate(source.header) if at not in taken and _A_TIME.search(normalize_name(name))
        ]
        likely = [name for name in timed if _OF_A_LABEL.search(normalize_name(name))]
        matters = spec.uses_labels or self.complete_until is not None
        if likely and matters and status_column(spec):  # a reversal may keep the date of the report that it withdraws
            changed = [name for name in timed if _OF_A_CHANGE.search(normalize_name(name))]
            likely = list(dict.fromkeys(changed + likely))
        if len(likely) == 1:
            return likely
        if (likely or (timed and not self._is_dump(source))) and matters:
            raise FraudrayError(
                f"Does column '{(likely or timed)[0]}' of {source} say when each label became known? Give "
                f"--label-time with the column that does, or --label-time {NO_COLUMN}."
            )
        return []

    def _is_dump(self, source: Source) -> bool:
        return len(source.find(self.spec.input_columns)) == len(self.spec.input_columns)

    def _status_columns(self, source: Source) -> list[str]:
        """The spec's status column if the file has it. Where the spec is silent, those that might be one."""
        if self.spec.label_status:
            return list(source.find(filter(None, [status_column(self.spec)])))
        is_labelled_dump = self._is_dump(source) and has_role(source, self.spec, Col.LABEL)
        return [] if is_labelled_dump else possible_statuses(source.header)

    def read(self, source: Source, groups: Sequence[int], counts: FeedCounts | None = None) -> Iterator[pa.Table]:
        """Tables of `EVENTS`. What is learnt about them is added to `counts`."""
        spec, dated = self.spec, _file_time(source, self.spec.timezone)
        require_role(source, spec, Col.ID, _JOINED_BY_ID)
        timed, statuses, has_label = (
            self.time_columns(source),
            self._status_columns(source),
            has_role(source, spec, Col.LABEL),
        )
        declared = statuses if spec.label_status else []
        others = [] if has_label else [name for name in source.header if _A_LABEL.search(normalize_name(name))]
        others = [name for name in others if normalize_name(name) != normalize_name(spec.label_status or "")]
        whole = FileColumns(source, spec, timed).whole
        kept = list(dict.fromkeys([*timed, *others, *statuses]))
        for rows in read_rows(source, groups, spec, [Col.ID, Col.LABEL] if has_label else [Col.ID], kept):
            self._refuse_misread_labels(source, rows, others)
            keys = keys_of(rows[Col.ID].combine_chunks())
            labels = rows[Col.LABEL].to_numpy() if has_label else np.ones(len(rows), np.int8)
            known = self._times(source, timed[0], rows, whole(timed[0])) if timed else np.full(len(rows), clock.NO_TIME)
            is_reversal = np.zeros(len(rows), bool)
            for name in declared:
                is_reversal = are_reversals(rows[KEPT + name].combine_chunks(), spec)
            if counts:
                # The dates of labelled dumps are those of their transactions, and say nothing of a feed.
                times = known if has_label and self._is_dump(source) else np.where(known == clock.NO_TIME, dated, known)
                times = times[(times != clock.NO_TIME) & (times < (self.complete_until or clock.LATEST))]
                found = FeedCounts(len(rows), int(np.sum((labels == 0) & ~is_reversal)), int(np.sum(keys == NO_KEY)))
                found.days = Activity.of(times, spec.timezone)
                for name in statuses:
                    with suppress(ColumnError):
                        values = to_categories(rows[KEPT + name].filter(labels == 1).combine_chunks()).dictionary
                        found.statuses[name] = set(values.drop_null().unique().sort()[:MOST_STATUSES].to_pylist())
                counts.add(found)
            yield pa.table([keys, labels * ~is_reversal, known, np.full(len(rows), dated), is_reversal], schema=EVENTS)

    def _refuse_misread_labels(self, source: Source, rows: pa.Table, others: Sequence[str]) -> None:
        """Refuse a record that cannot be read, and a column among `others` that looks like the label."""
        if (unreadable := rows[Col.PROBLEM].to_numpy() != 0).any():
            raise FraudrayError(
                f"Record {rows[Col.ROW][int(unreadable.argmax())].as_py() + 1:,} of {source} has the wrong number of "
                "fields, or a label that is not 0/1, true/false or yes/no. Mend it, or a fraud may be lost."
            )
        for name in others:
            with suppress(ColumnError):
                flags, unlike = to_labels(rows[KEPT + name].combine_chunks())
                if (flags == 0).any() and not unlike.any():
                    raise FraudrayError(
                        f"Column '{name}' of {source} looks like a label, but the label is '{self.spec.label}'. "
                        "Rename it, or drop it if every row is a fraud."
                    )

    def _times(self, source: Source, column: str, rows: pa.Table, whole: WholeColumn) -> np.ndarray:
        values = without_empty_dates(decoded(rows[KEPT + column].combine_chunks()))
        values, rules = clean_text(values) if is_text(values.type) else values, TimeRules.of(self.spec)
        for its_rules in (rules, replace(rules, format=None)):  # the file may not come from where the dumps do
            try:
                times = to_times(values, its_rules, whole)
            except ColumnError:
                continue
            if np.sum(times == clock.NO_TIME) == values.null_count:
                return times
        raise FraudrayError(
            f"Column '{column}' of {source} has a time that is unreadable, or whose day and month could be either "
            "way round. Write its times like 2025-04-30 or 2025-04-30 18:00."
        )


def _file_time(source: Source, zone: str) -> int:
    """The start of the day in a file's dated folder, or else in its own name or its folder's. NO_TIME without one."""
    day = folder_date(source.location)
    if not day and (dates := _A_DATE.findall("/".join(source.location.path.split("/")[-2:]))):
        with suppress(ValueError):
            day = date(*(int(part) for part in dates[-1] if part.isdigit()))
    return clock.start_of(day, zone) if day else clock.NO_TIME
