"""The feature pipeline: from a run's bucketed rows to a matrix for each slice.

`score`, `train`, `features` and `explain` all get their features here. The entities' are computed once for the run,
since they need every partition, and so are neighbours. All others are computed by the task that asks for a matrix.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from fraudray.arguments import Progress
from fraudray.columns import Col
from fraudray.features.feature_set import FeatureSet
from fraudray.features.inputs import Columns
from fraudray.features.neighbour_lists import with_neighbours
from fraudray.history.buckets import Buckets, OrderedRows, PartitionSlice
from fraudray.history.entities import EntityFeatures, compute_entities
from fraudray.history.neighbours import Choice, FetchedNeighbours, fetch_neighbours
from fraudray.history.wanted_rows import WantedRows


@dataclass(frozen=True)
class FeaturePipeline:
    """Builds the features of any of a run's slices. It is small, and is sent to the tasks."""

    buckets: Buckets
    slices: Sequence[PartitionSlice]
    features: FeatureSet  # may be replaced by some of them
    entities: EntityFeatures
    wanted_rows: WantedRows | None
    neighbours: FetchedNeighbours | None = None

    @classmethod
    def prepare(
        cls,
        buckets: Buckets,
        slices: Sequence[PartitionSlice],
        features: FeatureSet,
        progress: Progress,
        needs_past: bool = True,
    ) -> "FeaturePipeline":
        """Run the tasks for the features that need more than one partition.

        Unless the caller itself `needs_past` rows, `read` may leave them out.
        """
        wanted = None if needs_past else WantedRows.if_worth_storing(buckets, features)
        return cls(buckets, slices, features, compute_entities(buckets, slices, features, wanted, progress), wanted)

    def with_neighbours(self, choose: Choice, progress: Progress) -> "FeaturePipeline":
        """Run the tasks that fetch the neighbours of the chosen rows, if the model reads any."""
        if not (lists := self.features.neighbours):
            return self
        return replace(self, neighbours=fetch_neighbours(self.buckets, self.slices, lists, self.read, choose, progress))

    def read(self, number: int) -> OrderedRows:
        """The rows of the slice with this number, and their past."""
        if self.wanted_rows:
            return self.wanted_rows.read(number)
        return self.buckets.read(self.slices[number], every_key=False)

    def matrix(self, number: int, rows: OrderedRows, positions: np.ndarray, own: Columns | None = None) -> np.ndarray:
        """The features of a slice's wanted rows at some rising positions in its order. `own` has their columns."""
        given = self.entities.of(number, ranks := rows.ranks[positions])
        given |= self.wanted_rows.features_of(number, ranks) if self.wanted_rows else {}
        return self.features.matrix(rows.columns, positions, given, own)

    def neighbours_of(self, number: int, positions: np.ndarray) -> dict[str, pa.Array]:
        """The columns `neighbours` and `neighbour_ids` of the same rows, if neighbours were fetched."""
        return self.neighbours.of(number, positions) if self.neighbours else {}

    def whole_matrix(self, number: int, rows: OrderedRows, positions: np.ndarray) -> np.ndarray:
        """The same rows' features, followed by the values of their neighbours."""
        matrix = self.matrix(number, rows, positions)
        if not (columns := self.neighbours_of(number, positions)):
            return matrix
        return with_neighbours(list(matrix.T), columns[Col.NEIGHBOURS], self.features.layout.width)
