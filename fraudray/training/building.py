"""One partition's labelled rows with their features, written to the feature store."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from fraudray.columns import Col
from fraudray.data.keys import draws
from fraudray.data.reading.rows import DUPLICATE
from fraudray.features.feature_set import FeatureSet, is_of_a_pair
from fraudray.features.new_cards import as_new_cards
from fraudray.features.profile import Counts, count_inputs
from fraudray.history.buckets import Buckets, PartitionSlice
from fraudray.history.copies import SUPERSEDED
from fraudray.history.entities import EntityFeatures
from fraudray.training.experiments.feature_store import FeatureStore


@dataclass(frozen=True)
class PartitionBuilder:
    """The work of one task."""

    buckets: Buckets
    entities: EntityFeatures
    features: FeatureSet
    store: FeatureStore
    mature_until: int
    seed: int

    def __call__(self, partition: int) -> tuple[dict[str, int], Counts]:
        """Write one partition, and count the rows that it leaves out, and its inputs."""
        spec = self.features.spec
        found = self.buckets.read(PartitionSlice(partition))
        rows, order, problem = found.rows, found.order, found.rows[Col.PROBLEM].to_numpy()
        columns, labels = self.features.columns_of(rows, order), rows[Col.LABEL].to_numpy()[order]
        wanted = rows[Col.WANTED].to_numpy()[order]
        mature = columns[Col.TIME] <= self.mature_until if spec.time else np.True_
        applies = columns.get(Col.APPLIES, np.True_)
        chosen = np.flatnonzero(wanted & applies & mature & (labels >= 0))
        matrices, origins = [self.features.matrix(columns, chosen, self.entities.of(partition, chosen))], chosen
        if spec.uses_history:
            copies, copied = as_new_cards(columns, chosen, self.seed)
            matrices.append(self.features.matrix(copies, np.arange(len(copied)), self.entities.of(partition, copied)))
            # A copy's entities have still seen its card, and the features of the pair must agree with theirs.
            pairs = [number for number, name in enumerate(self.features.names) if is_of_a_pair(name)]
            matrices[1][:, pairs] = matrices[0][np.searchsorted(chosen, copied)][:, pairs]
            origins = np.append(chosen, copied)
        matrix = [np.concatenate([part[:, i] for part in matrices]) for i in range(len(self.features.names))]
        content = sum(feature.view(np.uint32).astype(np.uint64) for feature in matrix[: self.features.layout.own])
        # Without a time, equal rows are told apart by place, or they would all fall on one side of the split.
        moment = columns[Col.TIME] if spec.time else rows[Col.ROW].to_numpy()[order]
        draw = draws(self.seed, np.asarray(content), moment[origins]) >> np.uint64(1)
        index = {
            "order": columns[Col.TIME][origins] if spec.time else draw.astype(np.int64),
            "draw": draw,
            "origin": draw[np.searchsorted(chosen, origins)],
            Col.LABEL: labels[origins],
            Col.CARD: columns[Col.CARD][origins] if spec.card else np.zeros(len(origins), np.uint64),
            "has_past": np.concatenate([self.features.has_past(part) for part in matrices]),
            "copy": np.arange(len(origins)) >= len(chosen),
        }
        self.store.write(partition, matrix, pa.table(index))
        left_out = {
            "duplicate": int(np.sum(rows[Col.WANTED].to_numpy() & (problem == DUPLICATE))),
            "superseded": int(np.sum(rows[Col.WANTED].to_numpy() & (problem == SUPERSEDED))),
            "outside label_applies": int(np.sum(wanted & ~applies)),
            "unlabelled": int(np.sum(wanted & applies & mature & (labels < 0))),
            "too young": int(np.sum(wanted & applies & ~mature)),
        }
        return left_out, count_inputs(spec, columns, chosen)
