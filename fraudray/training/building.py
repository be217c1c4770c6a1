"""One partition's labelled rows with their features, written to the feature store."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from fraudray.clock import DAY
from fraudray.columns import Col
from fraudray.config.specs import Spec
from fraudray.data.keys import draws
from fraudray.data.reading.rows import DUPLICATE
from fraudray.data.reading.values.weights import checked_weights
from fraudray.features.inputs import Columns
from fraudray.features.new_cards import new_card_features
from fraudray.features.profile import Counts, count_filtered, count_inputs
from fraudray.history.copies import SUPERSEDED
from fraudray.history.feature_pipeline import FeaturePipeline
from fraudray.training.experiments.feature_store import FeatureStore


def learnable(spec: Spec, columns: Columns, mature_until: int) -> np.ndarray:
    """The positions of the wanted rows that have a label to learn from."""
    mature = columns[Col.TIME] <= mature_until if spec.time else np.True_
    counts = columns.get(Col.APPLIES, np.True_) & (columns.get(Col.WEIGHT, 1) != 0)
    return np.flatnonzero(columns[Col.WANTED] & counts & mature & (columns[Col.LABEL] >= 0))


@dataclass(frozen=True)
class PartitionBuilder:
    """Writes any partition to the feature store, as the work of one task."""

    pipeline: FeaturePipeline
    store: FeatureStore
    mature_until: int
    seed: int

    def __call__(self, partition: int) -> tuple[dict[str, int], Counts]:
        """Write one partition, and count the rows that it leaves out, and its inputs."""
        features, rows = self.pipeline.features, self.pipeline.read(partition)
        spec, columns = features.spec, rows.columns
        labels, wanted, applies = columns[Col.LABEL], columns[Col.WANTED], columns.get(Col.APPLIES, np.True_)
        mature = columns[Col.TIME] <= self.mature_until if spec.time else np.True_
        chosen = learnable(spec, columns, self.mature_until)
        matrices, origins = [self.pipeline.matrix(partition, rows, chosen)], chosen
        if spec.uses_history:
            copies, copied = new_card_features(features, columns, chosen, matrices[0], self.seed)
            matrices, origins = [*matrices, copies], np.append(chosen, copied)
        matrix = [np.concatenate([part[:, i] for part in matrices]) for i in range(len(features.names))]
        content = sum(feature.view(np.uint32).astype(np.uint64) for feature in matrix[: features.layout.own])
        # Without a time, equal rows are told apart by place, or they would all fall on one side of the split.
        moment = columns[Col.TIME] if spec.time else columns[Col.ROW]
        draw = draws(self.seed, np.asarray(content), moment[origins]) >> np.uint64(1)
        index = {
            "order": columns[Col.TIME][origins] if spec.time else draw.astype(np.int64),
            "draw": draw,
            "origin": draw[np.searchsorted(chosen, origins)],
            Col.LABEL: labels[origins],
            Col.CARD: columns[Col.CARD][origins] if spec.card else np.zeros(len(origins), np.uint64),
            "has_past": np.concatenate([features.has_past(part) for part in matrices]),
            "copy": np.arange(len(origins)) >= len(chosen),
        }
        if spec.time:
            index["day"] = (index["order"] / DAY).astype(np.float32)
        if spec.weight:
            index[Col.WEIGHT] = checked_weights(columns[Col.WEIGHT][origins], spec).astype(np.float64)
        self.store.write(partition, matrix, pa.table(index))
        left_out = {
            "duplicate": int(np.sum(rows.wanted & (rows.problem == DUPLICATE))),
            "superseded": int(np.sum(rows.wanted & (rows.problem == SUPERSEDED))),
            "outside label_applies": int(np.sum(wanted & ~applies)),
            "unlabelled": int(np.sum(wanted & applies & mature & (labels < 0))),
            "weightless": int(np.sum(wanted & applies & mature & (labels >= 0))) - len(chosen),
            "too young": int(np.sum(wanted & applies & ~mature)),
        }
        # A filter often picks rows that get no label, such as declined ones.
        return left_out, count_inputs(spec, columns, chosen) | count_filtered(spec, columns, wanted & mature)
