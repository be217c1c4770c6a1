"""What is counted about a feed of labels, and whether it has stalled."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from fraudray import clock
from fraudray.columns import Col
from fraudray.data.coverage import Activity
from fraudray.data.labels.statuses import MOST_STATUSES

_RECENT_GAPS, _ENOUGH_GAPS = 60, 7
# Times the usual gap. Events that come at random leave a silence of this length about once in 300 feeds at worst.
_FAR_LONGER, _FAR_LONGER_THAN_FEW = 4, 24


@dataclass
class FeedCounts:
    """The counts of some events and of the labels that they make. Small, and mergeable."""

    events: int = 0
    legitimate_events: int = 0  # that are no reversal
    labels: int = 0  # one for each id, and for each event without one
    frauds: int = 0
    reversed: int = 0
    pending: int = 0
    days: Activity = field(default_factory=Activity)  # of the events before --labels-until
    statuses: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # some values, by column

    @classmethod
    def of_labels(cls, labels: pa.Table) -> "FeedCounts":
        """The counts of a table of `LABELS`."""
        label, is_reversed = labels[Col.LABEL].to_numpy(), labels["is_reversed"].to_numpy()
        frauds, reversals, pending = (int(mask.sum()) for mask in (label == 1, is_reversed, label < 0))
        return cls(labels=len(labels), frauds=frauds, reversed=reversals, pending=pending)

    def add(self, other: "FeedCounts") -> None:
        for name in ("events", "legitimate_events", "labels", "frauds", "reversed", "pending"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.days = Activity.merged([self.days, other.days])
        for column, values in other.statuses.items():
            self.statuses[column] = set(sorted(self.statuses[column] | values)[:MOST_STATUSES])

    @property
    def last_event(self) -> int | None:
        return self.days.last if self.days.days else None

    def stall(self, until: int, zone: str, days_a_batch: int) -> str | None:
        """A sentence, if the feed has been silent before `until` for far longer than its own recent gaps.

        Events that are delivered in batches may be waiting for the next one.
        """
        gaps = np.diff(sorted(self.days.days))[-_RECENT_GAPS:]
        if len(gaps) < 2:
            return None
        usual = int(np.quantile(gaps, 0.95, method="higher"))
        silent = (until - self.days.last) // clock.DAY
        if silent < usual * (_FAR_LONGER if len(gaps) >= _ENOUGH_GAPS else _FAR_LONGER_THAN_FEW) + days_a_batch:
            return None
        return (
            f"The feed in --labels has stalled: its last event is on {clock.day_of(max(self.days.days))}, {silent:,} "
            f"days before --labels-until {clock.show(until, zone)}, and events are seldom over {usual} day(s) apart."
        )
