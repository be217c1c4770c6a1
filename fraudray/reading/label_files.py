"""Labels that arrive apart from their transactions, as chargebacks do."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from fraudray import clock
from fraudray.errors import FraudrayError
from fraudray.reading.batch import ColumnError, decoded, is_text, tidy
from fraudray.reading.listing import Listing, Paths, as_list, list_files
from fraudray.reading.rows import KEPT, read_rows
from fraudray.reading.source import Source, inspect_all
from fraudray.reading.span import Moment, to_time
from fraudray.reading.times import TimeRules, to_times
from fraudray.specs import Spec

_TIME_NAMES = ("label_time", "known_at", "reported_at", "chargeback_date")
_LABEL_NAMES = ("label", "is_fraud", "fraud", "class", "target", "chargeback", "is_chargeback", "outcome")
FRAUDS_ONLY = "If it lists only frauds, give --labels-until DATE, the date up to which it is complete."


@dataclass(frozen=True)
class LabelFiles:
    listing: Listing
    sources: Sequence[Source]
    spec: Spec
    time_column: str | None  # when each label became known
    complete_until: int | None  # with it, a transaction that is not listed is legitimate

    @classmethod
    def checked(cls, paths: Paths, spec: Spec, time_column: str | None, until: Moment | None) -> "LabelFiles":
        listing = list_files(paths)
        sources = inspect_all(listing.files, spec)
        if until is not None and not (spec.time and spec.id):
            raise FraudrayError("--labels-until needs a spec with 'id' and 'time' columns.")
        for source in sources:
            source.require([time_column] if time_column else [], "--label-time must name a column of every label file.")
            if until is None:
                source.require([spec.label or "label"], f"It is the label that the spec names. {FRAUDS_ONLY}")
            elif not source.find([spec.label or "label"]) and (found := source.find(_LABEL_NAMES)):
                raise FraudrayError(
                    f"{source} has a column '{source.header[min(found.values())]}', but the label is '{spec.label}'. "
                    "Rename it, or drop it if every row is a fraud."
                )
        return cls(
            listing, sources, spec, time_column, None if until is None else to_time("--labels-until", until, spec)
        )

    @classmethod
    def to_join(cls, paths: Paths, spec: Spec, time_column: str | None, until: Moment | None) -> "LabelFiles | None":
        """For the verbs that can also take labels from the transactions themselves."""
        if not as_list(paths):
            if time_column or until is not None:
                raise FraudrayError("--label-time and --labels-until describe the files in --labels. Give those too.")
            return None
        if not spec.id:
            raise FraudrayError(f"--labels are joined by id, and spec '{spec.name}' names none.")
        files = cls.checked(paths, spec, time_column, until)
        for source in files.sources:
            source.require([spec.id], "Labels are joined to their transactions by it.")
        return files

    @property
    def settled_before(self) -> int:
        """Later transactions are too young for the list to say whether they are frauds."""
        if self.complete_until is None:
            return clock.LATEST
        return self.complete_until - max(self.spec.label_delay_span, clock.duration(self.spec.label_maturity or "0s"))

    @property
    def plan(self) -> dict[str, Any]:
        files = [source.fingerprint() for source in self.sources]
        return {"files": files, "time": self.time_column, "until": self.complete_until}

    def time_columns(self, source: Source) -> list[str]:
        return [self.time_column] if self.time_column else [n for n in source.find(_TIME_NAMES) if n != self.spec.time]

    def read(self, source: Source, groups: Sequence[int]) -> Iterator[pa.Table]:
        """`id`, `label` and `known` (NO_TIME where the file does not say) of the rows that have a label."""
        timed = self.time_columns(source)
        roles = ["id", "label"] if source.find([self.spec.label or "label"]) else ["id"]
        for rows in read_rows(source, groups, self.spec, roles, timed[:1]):
            if (unreadable := rows["problem"].to_numpy() != 0).any():
                raise FraudrayError(
                    f"Record {rows['row'][int(unreadable.argmax())].as_py() + 1:,} of {source} has the wrong number of "
                    "fields, or a label that is not 0/1, true/false or yes/no. Mend it, or a fraud may be lost."
                )
            labels = rows["label"].to_numpy() if "label" in roles else np.ones(len(rows), np.int8)
            known = self._times(source, timed[0], rows) if timed else np.full(len(rows), clock.NO_TIME)
            yield pa.table({"id": rows["id"], "label": labels, "known": known}).filter(labels >= 0)

    def _times(self, source: Source, column: str, rows: pa.Table) -> np.ndarray:
        values = decoded(rows[KEPT + column].combine_chunks())
        values, rules = tidy(values) if is_text(values.type) else values, TimeRules.of(self.spec)
        for its_rules in (rules, replace(rules, format=None)):  # the file may not come from where the dumps do
            try:
                times = to_times(values, its_rules)
            except ColumnError:
                continue
            if np.sum(times == clock.NO_TIME) == values.null_count:
                return times
        raise FraudrayError(
            f"Column '{column}' of {source} has a time that is unreadable, or whose day and month could be either "
            "way round. Write its times like 2025-04-30 or 2025-04-30 18:00."
        )
