"""A fold's training rows, rewritten so that each data-parallel worker reads only its own shard."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from fraudray.training.experiments.feature_store import FeatureStore, recoded
from fraudray.training.experiments.trainers import FoldRows


@dataclass(frozen=True)
class Sharding:
    """A store whose files have a record batch for each worker, and a last one that all of them read.

    A worker's own batch has its share of the legitimate training rows. The last has the frauds and the held-out rows.
    """

    rows: FoldRows
    workers: int

    @property
    def _store(self) -> FeatureStore:
        folder = self.rows.store.folder / f"shards-{self.rows.key}-{self.workers}"
        return replace(self.rows.store, folder=folder, coded_like={}, columns=None)

    def shard(self, rank: int) -> FoldRows:
        """One worker's rows. The fold's shuffle and category codes were applied as they were written."""
        fold = replace(self.rows.fold, shuffle=None)
        return FoldRows(replace(self._store, batches=(rank, self.workers)), fold)

    def write(self, partitions: range) -> None:
        """Write those of these partitions that no earlier fit on this fold has written."""
        source, fold, timeline = self.rows.store, self.rows.fold, self.rows.timeline()
        if not (missing := [n for n in partitions if not self._store.file("index", n).exists()]):
            return
        is_wanted, codes = timeline.learnt(fold, "with held-out"), source.fold_codes(timeline, fold)
        is_shared = (timeline.labels == 1) | timeline.held_out(fold)
        batches = np.where(is_shared, self.workers, timeline.index["draw"].to_numpy() % self.workers)
        index = timeline.index.drop_columns("order").append_column("order", pa.array(timeline.order))
        edges = np.cumsum([0, *map(len, timeline.index["draw"].chunks)])
        for partition in missing:
            wanted = np.flatnonzero(is_wanted[edges[partition] : edges[partition + 1]])
            features = [column.to_numpy()[wanted] for column in source.read("features", partition).columns]
            features = [recoded(column, codes[i]) if i in codes else column for i, column in enumerate(features)]
            places = edges[partition] + wanted
            self._store.write(partition, features, index.take(places), batches[places].astype(int), self.workers + 1)
