"""Label files: labels that arrive apart from their transactions, as chargebacks do."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any

import numpy as np

from fraudray import clock
from fraudray.arguments import Moment, Paths
from fraudray.columns import Col
from fraudray.config.specs import Spec, normalize_name
from fraudray.data.labels.other_labels import refuse_other_label
from fraudray.data.labels.outcomes import CASE_ID, OUTCOME, TRANSACTION_TIME, is_review
from fraudray.data.labels.statuses import NO_COLUMN, is_named_like_status, status_column
from fraudray.data.reading.listing import Listing, as_list, list_files
from fraudray.data.reading.pruning import folder_date
from fraudray.data.reading.rows import has_role, require_role
from fraudray.data.reading.source import Source, inspect_all
from fraudray.data.reading.span import to_time
from fraudray.errors import FraudrayError

_A_TIME = re.compile(r"date|time|(known|ed)(at|on)$")
_AN_OUTCOME_TIME = re.compile(r"(date|time|timestamp|(known|ed)(at|on))$|^(date|time)")
_OF_A_LABEL = re.compile(r"known|report|chargeback|label|confirm|dispute|receiv|arriv")
_A_DATE = re.compile(r"(?<![\da-f])(20\d\d)([-_]?)(\d\d)\2(\d\d)(?![\da-f])")
_OF_A_CHANGE = re.compile(r"updat|change|modif|status|event|revers|withdr|resol|clos")
_RECENT_FILES = 10
JOINED_BY_ID = "Labels are joined to their transactions by it."
FRAUDS_ONLY = "If it lists only frauds, give --labels-until DATE, the date up to which it is complete."
UNCLASSED = "unclassed statuses"  # no option accepts them; only the replay of a published run does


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
        listing = list_files(paths, with_reviews=True)
        sources = inspect_all(listing.files, spec)
        if until is not None and not (spec.time and spec.id):
            raise FraudrayError("--labels-until needs a spec with 'id' and 'time' columns.")
        complete_until = None if until is None else to_time("--labels-until", until, spec)
        files = cls(listing, sources, spec, time_column, complete_until, accepted)
        for source in files.feed_sources:
            source.require(files.time_columns(source), "--label-time must name a column of every label file.")
            if any(source.group_rows) and not has_role(source, spec, Col.LABEL):
                files._require_list_of_frauds(source)
        return files

    def _require_list_of_frauds(self, source: Source) -> None:
        """Refuse a file without the label, unless it can be a list of frauds."""
        name, status = self.label_name, status_column(self.spec)
        lacks_status = status and not source.find([status])
        if lacks_status or self.complete_until is None:
            refuse_other_label(source, self.spec)
        if self.complete_until is None:
            require_role(source, self.spec, Col.LABEL, f"It is the label that the spec names. {FRAUDS_ONLY}")
        if status and lacks_status:
            cure = f"Add it, or add the label, '{name}', with 1 for a fraud and 0 for none."
            if not any(other.find([status]) for other in self.feed_sources):
                cure += f" If every row of every file is a fraud, set label_status to {NO_COLUMN}."
            source.require([status], f"It is the spec's label_status. {cure}")

    @cached_property
    def reviews(self) -> frozenset[str]:
        """The names of the files that hold analysts' outcomes."""
        return frozenset(str(source) for source in self.sources if is_review(source))

    @property
    def feed_sources(self) -> list[Source]:
        """The other files. Only these say how complete the labels are, since only flagged rows are reviewed."""
        return [source for source in self.sources if str(source) not in self.reviews]

    @property
    def label_name(self) -> str:
        return self.spec.label or Col.LABEL

    @property
    def unlabelled_dumps(self) -> list[Source]:
        """The files that have all of the transactions' columns, and no label."""
        return [file for file in self.feed_sources if self.is_dump(file) and not has_role(file, self.spec, Col.LABEL)]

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
            require_role(source, spec, Col.ID, JOINED_BY_ID)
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
        has_events = (self.time_columns(source) or self.status_columns(source) for source in self.feed_sources)
        return self.complete_until is not None or bool(self.spec.id and (self.reviews or any(has_events)))

    @property
    def days_a_batch(self) -> int:
        """The usual days between the dates of the latest files. It is 1 where they are too few to show that."""
        days = sorted({file_time(source, "UTC") for source in self.feed_sources} - {clock.NO_TIME})
        gaps = np.diff(days[-_RECENT_FILES:]) // clock.DAY
        return int(np.quantile(gaps, 0.5, method="lower")) if len(gaps) > 1 else 1

    def refuse_unread_folder_dates(self) -> None:
        """Refuse a list of frauds whose only times are those of its folders, unless `--label-time` has answered."""
        sources = self.feed_sources
        if self.time_column or any(map(self.time_columns, sources)):
            return
        names = [name for source in sources for name in source.find(["dt", "ds", "date"])]
        if names and len({folder_date(source.location) for source in sources} - {None}) > 1:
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
        if (likely or (timed and not self.is_dump(source))) and matters:
            raise FraudrayError(
                f"Does column '{(likely or timed)[0]}' of {source} say when each label became known? Give "
                f"--label-time with the column that does, or --label-time {NO_COLUMN}."
            )
        return []

    def outcome_time_columns(self, review: Source) -> list[str]:
        """The column that an analyst added to a review file to say when each outcome was decided, if any."""
        own = review.find([CASE_ID, OUTCOME, TRANSACTION_TIME, self.spec.id or ""]).values()
        added = [name for at, name in enumerate(review.header) if at not in own]
        chosen = [name for name in added if normalize_name(name) == normalize_name(self.time_column or NO_COLUMN)]
        timed = chosen or [name for name in added if _AN_OUTCOME_TIME.search(normalize_name(name))]
        if len(timed) > 1:
            raise FraudrayError(
                f"Does column '{timed[0]}' or '{timed[1]}' of {review} say when an outcome was decided? Keep one."
            )
        return timed

    def is_dump(self, source: Source) -> bool:
        """Whether a file has all of the transactions' columns."""
        return len(source.find(self.spec.input_columns)) == len(self.spec.input_columns)

    def status_columns(self, source: Source) -> list[str]:
        """The spec's status column if the file has it. Where the spec is silent, those that might be one."""
        if self.spec.label_status:
            return list(source.find(filter(None, [status_column(self.spec)])))
        is_labelled_dump = self.is_dump(source) and has_role(source, self.spec, Col.LABEL)
        return [] if is_labelled_dump else list(filter(is_named_like_status, source.header))


def file_time(source: Source, zone: str) -> int:
    """The start of the day in a file's dated folder, or else in its own name or its folder's. NO_TIME without one."""
    day = folder_date(source.location)
    if not day and (dates := _A_DATE.findall("/".join(source.location.path.split("/")[-2:]))):
        with suppress(ValueError):
            day = date(*(int(part) for part in dates[-1] if part.isdigit()))
    return clock.start_of(day, zone) if day else clock.NO_TIME
