"""The feature pipeline: from a run's bucketed rows to a matrix for each slice.

`score`, `train`, `features` and `explain` all get their features here. The entities' are computed once for the run,
since they need every partition. All others are computed by the task that asks for a slice's matrix.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fraudray.arguments import Progress
from fraudray.features.feature_set import FeatureSet
from fraudray.features.inputs import Columns
from fraudray.history.buckets import Buckets, OrderedRows, PartitionSlice
from fraudray.history.entities import EntityFeatures, compute_entities


@dataclass(frozen=True)
class FeaturePipeline:
    """Builds the features of any of a run's slices. It is small, and is sent to the tasks."""

    buckets: Buckets
    slices: Sequence[PartitionSlice]
    features: FeatureSet  # may be replaced by some of them
    entities: EntityFeatures

    @classmethod
    def prepare(
        cls, buckets: Buckets, slices: Sequence[PartitionSlice], features: FeatureSet, progress: Progress
    ) -> "FeaturePipeline":
        """Run the tasks for the features that need more than one partition."""
        return cls(buckets, slices, features, compute_entities(buckets, slices, features, progress))

    def read(self, number: int) -> OrderedRows:
        """The rows of the slice with this number, and their past."""
        return self.buckets.read(self.slices[number], every_key=False)

    def matrix(self, number: int, rows: OrderedRows, positions: np.ndarray, own: Columns | None = None) -> np.ndarray:
        """The features of a slice's wanted rows at some rising positions in its order. `own` has their columns."""
        return self.features.matrix(rows.columns, positions, self.entities.of(number, positions), own)
