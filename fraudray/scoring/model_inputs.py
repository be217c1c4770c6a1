"""The columns of the pipeline's table that a model reads: each `feature.N` and, if it has them, the neighbours."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from fraudray.columns import Col
from fraudray.features.examples import Layout
from fraudray.features.feature_set import FeatureSet
from fraudray.features.neighbour_lists import with_neighbours
from fraudray.models.batch import Batch
from fraudray.models.bundle import Manifest
from fraudray.models.contract import BatchPredictor
from fraudray.models.reasons import REASONS, reasons_for
from fraudray.scoring.output import FEATURE

NEIGHBOUR_TYPES = {Col.NEIGHBOURS: pa.large_list(pa.float32()), Col.NEIGHBOUR_IDS: pa.large_list(pa.large_string())}
ROWS_A_STEP = 1 << 15  # few enough that gathering their features stays in the CPU's cache
_VALUES_A_STEP = 1 << 24  # of rows with neighbours


def steps_over(rows: int, size: int = ROWS_A_STEP) -> list[slice]:
    return [slice(start, start + size) for start in range(0, rows, size)]


def input_names(rows: pa.Table) -> list[str]:
    return [name for name in rows.column_names if name.startswith(FEATURE) or name in NEIGHBOUR_TYPES]


@dataclass(frozen=True)
class ModelInputs:
    """Those columns of one table, from which any of its rows can be made into a matrix."""

    layout: Layout
    features: Sequence[np.ndarray]
    neighbours: pa.Table  # which has no column if the model reads none

    @classmethod
    def of(cls, rows: pa.Table, features: FeatureSet) -> Self:
        columns = [rows[name].to_numpy() for name in rows.column_names if name.startswith(FEATURE)]
        return cls(features.layout, columns, rows.select(list(NEIGHBOUR_TYPES) if features.neighbours else []))

    def in_steps(self, rows: np.ndarray, size: int = ROWS_A_STEP) -> list[np.ndarray]:
        """Some rows, in parts whose matrices a worker can hold."""
        size = min(size, _VALUES_A_STEP // self.layout.width) if self.layout.has_neighbours else size
        return [rows[step] for step in steps_over(len(rows), size)]

    def batches(self, size: int) -> Iterator[tuple[slice | np.ndarray, Batch]]:
        """All the rows, in batches with their positions.

        Rows without neighbours, as nearly all in a cascade are, have batches of their own, with one NaN for all lists.
        """
        if not (layout := self.layout).has_neighbours:
            yield from ((step, Batch.of(self.matrix(step), layout)) for step in steps_over(len(self.features[0]), size))
            return
        has_any = self.neighbours[Col.NEIGHBOURS].is_valid().to_numpy()
        for rows in self.in_steps(np.flatnonzero(has_any), size):
            yield rows, Batch.of(self.matrix(rows), layout)
        for rows in self.in_steps(np.flatnonzero(~has_any), size):
            bare = Batch.of(np.stack([values[rows] for values in self.features]).T, layout.up_to(layout.steps))
            yield rows, replace(bare, neighbours=np.broadcast_to(np.float32(np.nan), (len(rows), *layout.neighbours)))

    def matrix(self, rows: slice | np.ndarray) -> np.ndarray:
        features = [values[rows] for values in self.features]
        if not self.layout.has_neighbours:
            return np.stack(features).T
        return with_neighbours(features, self._taken(Col.NEIGHBOURS, rows), self.layout.width)

    def reasons(self, rows: np.ndarray, predictor: BatchPredictor, model: Manifest) -> pa.Array:
        """The top reasons for these rows' scores."""
        parts = []
        for step in self.in_steps(rows):
            ids = self._taken(Col.NEIGHBOUR_IDS, step) if self.layout.has_neighbours else None
            parts.append(reasons_for(predictor, model.features, self.matrix(step), model.profile, ids))
        return pa.chunked_array(parts, REASONS).combine_chunks()

    def _taken(self, name: str, rows: slice | np.ndarray) -> pa.Array:
        column = self.neighbours[name]
        return (column[rows] if isinstance(rows, slice) else column.take(rows)).combine_chunks()
