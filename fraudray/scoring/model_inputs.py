"""The columns of the pipeline's table that a model reads: each `feature.N` and, if it has them, the neighbours."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from fraudray.columns import Col
from fraudray.features.examples import Layout
from fraudray.features.feature_set import FeatureSet
from fraudray.features.neighbour_lists import with_neighbours
from fraudray.scoring.output import FEATURE

NEIGHBOUR_TYPES = {Col.NEIGHBOURS: pa.large_list(pa.float32()), Col.NEIGHBOUR_IDS: pa.large_list(pa.large_string())}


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

    def matrix(self, rows: slice | np.ndarray) -> np.ndarray:
        features = [values[rows] for values in self.features]
        if not self.layout.has_neighbours:
            return np.stack(features).T
        return with_neighbours(features, self._taken(Col.NEIGHBOURS, rows), self.layout.width)

    def ids(self, rows: slice | np.ndarray) -> pa.Array | None:
        """Each row's list of its neighbours' ids."""
        return self._taken(Col.NEIGHBOUR_IDS, rows) if self.layout.has_neighbours else None

    def _taken(self, name: str, rows: slice | np.ndarray) -> pa.Array:
        column = self.neighbours[name]
        return (column[rows] if isinstance(rows, slice) else column.take(rows)).combine_chunks()
