"""The pipeline's middle step: a table of features in, and the same rows with their scores out."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from fraudray.models.bundle import Bundle
from fraudray.models.reasons import reasons_for
from fraudray.runtime.resources import this_node
from fraudray.scoring.output import FEATURE, Output
from fraudray.scoring.review.stored_features import stage_features

_ROWS_A_STEP = 1 << 15  # few enough that gathering their features stays in the CPU's cache
_loaded: dict[str, Bundle] = {}  # the last model that this worker scored with, ready to use


@dataclass(frozen=True)
class Scorer:
    """Replaces a table's `feature.N` columns with `score`, `alert`, `node` and, if they are wanted, `reasons`."""

    model_id: str
    fetch_model: Callable[[], Bundle]
    threshold: float
    device: str
    output: Output

    def __call__(self, batch: pa.Table) -> pa.Table:
        if self.model_id not in _loaded:
            _loaded.clear()
            _loaded[self.model_id] = self.fetch_model()
        bundle, names = _loaded[self.model_id], [name for name in batch.column_names if name.startswith(FEATURE)]
        features = [batch[name].to_numpy() for name in names]

        def matrix(rows: slice | np.ndarray) -> np.ndarray:
            return np.stack([values[rows] for values in features]).T

        steps = [slice(start, start + _ROWS_A_STEP) for start in range(0, len(batch), _ROWS_A_STEP)]
        scores = np.concatenate([bundle.scores(matrix(step), self.device) for step in steps])
        assert not np.isnan(scores).any(), "a row was left without a score"
        alerts = scores >= self.threshold
        scored = batch.append_column("score", [scores]).append_column("alert", [alerts])
        partition, periods = batch["partition"][0].as_py(), batch["period"].to_numpy()
        for period, destination in enumerate(self.output.destinations):
            stage_features(destination, partition, scored, np.flatnonzero(alerts & (periods == period)))
        node = pa.DictionaryArray.from_arrays(np.zeros(len(batch), np.int32), [this_node()])
        scored = scored.drop_columns(names).append_column("node", node)
        if not self.output.with_reasons:
            return scored
        reasons = reasons_for(bundle.predictor, bundle.manifest.features, matrix(np.flatnonzero(alerts)), self.device)
        return scored.append_column("reasons", reasons.take(pa.array(np.cumsum(alerts) - 1, mask=~alerts)))
