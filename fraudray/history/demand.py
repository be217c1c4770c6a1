"""What the rows that may get features need of their entities' history, as noted while they are read."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from fraudray.columns import Col
from fraudray.config.specs import Spec
from fraudray.data.coverage import Activity
from fraudray.data.keys import NO_KEY
from fraudray.data.reading.span import Span
from fraudray.features.feature import Key
from fraudray.history.key_filter import KeyFilter

_ROWS_FOR_A_WANTED = 3  # with fewer, most rows' keys are in demand
_CELLS_A_KEY, _MOST_CELLS = 16, 1 << 24
_MOST_CELLS_IN_ALL = 1 << 30  # the driver holds every task's filter at once


def filter_cells(spec: Spec, wanted: int, rows: int, tasks: int) -> int:
    """The size of each of some tasks' filters, for so many wanted rows among all. 0 if few rows would be left out."""
    keys = wanted * len(Key.entities(spec))
    cells = min(_CELLS_A_KEY * keys, _MOST_CELLS, _MOST_CELLS_IN_ALL // max(tasks, 1))
    return 1 << (cells - 1).bit_length() if 0 < keys <= cells and wanted * _ROWS_FOR_A_WANTED <= rows else 0


@dataclass
class Demand:
    """The days of the rows that may get features and, where a filter pays, their entities' keys. Mergeable."""

    days: Activity = field(default_factory=Activity)
    keys: KeyFilter | None = None

    @property
    def span(self) -> Span:
        return Span(self.days.first, self.days.last + 1) if self.days.days else Span(0, 0)

    def note(self, spec: Spec, rows: pa.Table, chosen: np.ndarray, cells: int) -> None:
        """Add the usable rows in the mask `chosen`. Without `cells` for a filter, their keys are not noted."""
        if not (entities := Key.entities(spec)) or not (chosen := chosen & (rows[Col.PROBLEM].to_numpy() == 0)).any():
            return
        self.days = Activity.merged([self.days, Activity.of(rows[Col.TIME].to_numpy()[chosen], spec.timezone)])
        if cells:
            self.keys = self.keys or KeyFilter.of(cells)
            self.keys.add(rows[entity.column].to_numpy()[chosen] for entity in entities)

    def add(self, other: "Demand") -> None:
        self.days = Activity.merged([self.days, other.days])
        self.keys = other.keys | self.keys if other.keys else self.keys

    def may_need(self, keys: np.ndarray) -> np.ndarray:
        """A mask of the keys of an entity that some such row may have."""
        return self.keys.holds(keys) if self.keys else keys != NO_KEY
