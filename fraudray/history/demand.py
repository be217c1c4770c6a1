"""What the rows that may get features need of their entities' history, as noted while they are read."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from fraudray.columns import Col
from fraudray.config.specs import Spec
from fraudray.data.coverage import Activity
from fraudray.data.keys import NO_KEY
from fraudray.data.reading.rows import ENTITY
from fraudray.data.reading.span import Span
from fraudray.history.key_filter import KeyFilter

MOST_ROWS_FILTERED = _CELLS = 1 << 24  # more would set nearly every bit


@dataclass
class Demand:
    """Those rows' days and, if they are few beside their history, their entities' keys. Mergeable."""

    days: Activity = field(default_factory=Activity)
    keys: KeyFilter | None = None

    @property
    def span(self) -> Span:
        return Span(self.days.first, self.days.last + 1) if self.days.days else Span(0, 0)

    def note(self, spec: Spec, rows: pa.Table, chosen: np.ndarray, with_keys: bool) -> None:
        """Add the usable rows in the mask `chosen`."""
        if not spec.entities or not (chosen := chosen & (rows[Col.PROBLEM].to_numpy() == 0)).any():
            return
        self.days = Activity.merged([self.days, Activity.of(rows[Col.TIME].to_numpy()[chosen], spec.timezone)])
        if with_keys:
            self.keys = self.keys or KeyFilter.of(_CELLS)
            self.keys.add(rows[ENTITY + name].to_numpy()[chosen] for name in spec.entities)

    def add(self, other: "Demand") -> None:
        self.days = Activity.merged([self.days, other.days])
        self.keys = other.keys | self.keys if other.keys else self.keys

    def may_need(self, keys: np.ndarray) -> np.ndarray:
        """A mask of the keys of an entity that some such row may have."""
        return self.keys.holds(keys) if self.keys else keys != NO_KEY
