"""What the papers do to all of their rows before they split them. This is how test rows reach their models."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa

from fraudray.errors import FraudrayError
from fraudray.features.examples import Layout
from fraudray.models.sampling.options import MOST_ROWS_TO_EDIT
from fraudray.training.experiments.feature_store import FeatureStore, in_draw_order

_OUTLIERS = 0.01


@dataclass(frozen=True)
class Table:
    """A whole store in memory."""

    features: np.ndarray
    index: pa.Table

    @classmethod
    def of(cls, store: FeatureStore, most_rows: int | None = None) -> "Table":
        """A store's natural rows, or a random sample of them at the same fraud rate."""
        timeline = store.timeline()
        chosen = timeline.natural.copy()
        share = min((most_rows or len(chosen)) / chosen.sum(), 1)
        for label in (0, 1):
            its_rows = in_draw_order(timeline.index, timeline.natural & (timeline.labels == label))
            chosen[its_rows[round(share * len(its_rows)) :]] = False
        [rows] = store.examples(timeline, [chosen], store.layout.width)
        return cls(rows.features, timeline.index.take(in_draw_order(timeline.index, chosen)))

    @property
    def labels(self) -> np.ndarray:
        return self.index["label"].to_numpy()

    def stored_like(self, store: FeatureStore, name: str) -> FeatureStore:
        store = replace(store, folder=store.folder / name, partitions=1)
        store.write(0, list(np.asfortranarray(self.features).T), self.index)
        return store


def sampled(store: FeatureStore, most_rows: int | None) -> FeatureStore:
    is_small = most_rows is None or store.timeline().natural.sum() <= most_rows
    return store if is_small else Table.of(store, most_rows).stored_like(store, "sample")


def outliers_among(table: Table) -> np.ndarray:
    """The strangest hundredth of the legitimate rows, by an Isolation Forest of those rows."""
    from sklearn.ensemble import IsolationForest

    legitimate, is_outlier = table.labels == 0, np.zeros(len(table.labels), bool)
    forest = IsolationForest(contamination=_OUTLIERS, random_state=0)
    is_outlier[legitimate] = forest.fit_predict(np.nan_to_num(table.features[legitimate])) < 0
    return is_outlier


@dataclass(frozen=True)
class Protocol:
    """A paper's way of judging: a first step on all rows, a stratified random split, and alerts from 0.5 up."""

    description: str
    first: Literal["nothing", "smote", "smote-enn", "outliers"] = "nothing"
    judges_synthetic: bool = False

    @property
    def extras(self) -> list[str]:
        return ["sampling"] if self.first.startswith("smote") else []

    def applied_to(self, store: FeatureStore) -> FeatureStore:
        if self.first == "nothing":
            return store
        table = Table.of(store)
        if self.first == "outliers":
            kept = ~outliers_among(table)
            return Table(table.features[kept], table.index.filter(kept)).stored_like(store, "leaky")
        # Categories are plain numbers from here on, as label encoding makes them.
        layout = Layout((0,) * store.layout.own, (0,) * len(store.layout.step_codes), store.layout.steps)
        return self._resampled(table).stored_like(replace(store, layout=layout, coded_like={}), "leaky")

    def _resampled(self, table: Table) -> Table:
        from imblearn.over_sampling import SMOTE
        from imblearn.under_sampling import EditedNearestNeighbours
        from sklearn.preprocessing import minmax_scale

        real, frauds = len(table.labels), int(table.labels.sum())
        if not 5 < frauds < real - 5 or (self.first == "smote-enn" and 2 * real > MOST_ROWS_TO_EDIT):
            raise FraudrayError(f"The paper's {self.first} cannot run on {real:,} rows with {frauds:,} frauds.")
        features, labels = SMOTE(random_state=0).fit_resample(minmax_scale(np.nan_to_num(table.features)), table.labels)
        made = len(labels) - real
        draw = np.random.default_rng(0).integers(2**63, size=made, dtype=np.uint64)
        columns = dict.fromkeys(table.index.column_names, np.zeros(made, np.uint64)) | {"draw": draw, "origin": draw}
        columns |= {"label": labels[real:], "copy": np.full(made, not self.judges_synthetic)}
        index = pa.concat_tables([table.index, pa.table(columns).cast(table.index.schema)])
        if self.first == "smote-enn":
            editor = EditedNearestNeighbours(sampling_strategy="all")
            features, index = editor.fit_resample(features, labels)[0], index.take(editor.sample_indices_)
        return Table(features.astype(np.float32), index)
