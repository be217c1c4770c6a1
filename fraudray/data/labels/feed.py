"""The counts of a feed of labels."""

from collections import defaultdict
from dataclasses import dataclass, field

import pyarrow as pa

from fraudray.columns import Col
from fraudray.data.coverage import Activity
from fraudray.data.labels.statuses import MOST_STATUSES


@dataclass
class FeedCounts:
    """The counts of some events and of the labels that they make. Small, and mergeable."""

    events: int = 0
    legitimate_events: int = 0  # that are no reversal
    outcomes: int = 0  # the events from review files, which add to none of the days
    labels: int = 0  # one for each id, and for each event without one
    frauds: int = 0
    reversed: int = 0
    pending: int = 0
    days: Activity = field(default_factory=Activity)  # of the events before --labels-until
    report_days: Activity = field(default_factory=Activity)  # of those in files without a label column
    unclassed: dict[str, str] = field(default_factory=dict)  # statuses, each with a file that has it
    # Where the spec names no status column, some words of each column that could be one
    words: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    @classmethod
    def of_labels(cls, labels: pa.Table) -> "FeedCounts":
        """The counts of a table of `LABELS`."""
        label, is_reversed = labels[Col.LABEL].to_numpy(), labels["is_reversed"].to_numpy()
        frauds, reversals, pending = (int(mask.sum()) for mask in (label == 1, is_reversed, label < 0))
        return cls(labels=len(labels), frauds=frauds, reversed=reversals, pending=pending)

    def add(self, other: "FeedCounts") -> None:
        for name in ("events", "legitimate_events", "outcomes", "labels", "frauds", "reversed", "pending"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.days = Activity.merged([self.days, other.days])
        self.report_days = Activity.merged([self.report_days, other.report_days])
        self.unclassed = dict(sorted((other.unclassed | self.unclassed).items())[:MOST_STATUSES])
        for column, words in other.words.items():
            self.words[column] = set(sorted(self.words[column] | words)[:MOST_STATUSES])

    @property
    def last_event(self) -> int | None:
        return self.days.last if self.days.days else None

    @property
    def rhythm(self) -> Activity:
        """The days by which silences are judged. Analysts' verdicts must not hide that the chargebacks are missing."""
        return self.report_days if self.report_days.days else self.days
