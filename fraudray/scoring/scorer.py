"""The pipeline's middle step: a partition's features in, and the same rows with their scores out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from fraudray.columns import Col
from fraudray.data.storage.overlap import writing_behind
from fraudray.models.bundle import Bundle
from fraudray.runtime.resources import this_node
from fraudray.scoring.gpu_actors import GpuActor
from fraudray.scoring.model_inputs import ROWS_A_STEP, ModelInputs, input_names
from fraudray.scoring.output import Output
from fraudray.scoring.policy.rules import Rules
from fraudray.scoring.review.candidates import stage_candidates
from fraudray.scoring.review.stored_features import stage_features

_ROWS_A_GPU_CALL = 1 << 17  # several of a GPU's batches, so that it computes one while the next is copied
_loaded: dict[str, Bundle] = {}  # the last served model and challenger that this worker scored with, ready to use


def loaded(role: str, model_id: str, fetch: Callable[[], Bundle]) -> Bundle:
    if role not in _loaded or _loaded[role].id != model_id:
        _loaded[role] = fetch()
    return _loaded[role]


@dataclass(frozen=True)
class Scorer:
    """Replaces a table's `ModelInputs` with `score`, `alert`, `node` and, if they are wanted, `reasons`.

    The features go no further, so what reviewers need of them is staged from here.
    """

    model_id: str
    fetch_model: Callable[[], Bundle]
    threshold: float
    gpu_actors: Sequence[GpuActor]  # without any, networks run in this process
    output: Output
    rules: Rules | None  # which also add `action` and `rule`, and choose the alerts

    @writing_behind()
    def __call__(self, batch: pa.Table) -> pa.Table:
        bundle = loaded("served", self.model_id, self.fetch_model)
        predictor, node_id, size = bundle.predictor, this_node(), ROWS_A_STEP
        if self.gpu_actors:
            actor = self.gpu_actors[batch[Col.PARTITION][0].as_py() % len(self.gpu_actors)]
            predictor, node_id, size = actor.running(predictor), actor.node, _ROWS_A_GPU_CALL
        inputs, log_odds = ModelInputs.of(batch, bundle.manifest.features), np.empty(len(batch))
        for positions, rows in inputs.batches(size):
            log_odds[positions] = predictor.log_odds(rows)
        scores = bundle.manifest.calibration(log_odds)
        assert not np.isnan(scores).any(), "a row was left without a score"
        alerts = scores >= self.threshold
        scored = batch.append_column("score", [scores]).append_column("alert", [alerts])
        if self.rules:
            scored = self.rules.decide(scored, self.threshold)
            alerts = scored["alert"].to_numpy()
        self._stage_for_review(scored)
        node = pa.DictionaryArray.from_arrays(np.zeros(len(batch), np.int32), [node_id])
        scored = scored.drop_columns(input_names(scored)).append_column(Col.NODE, node)
        if not self.output.with_reasons:
            return scored
        reasons = inputs.reasons(np.flatnonzero(alerts), predictor, bundle.manifest)
        return scored.append_column("reasons", reasons.take(pa.array(np.cumsum(alerts) - 1, mask=~alerts)))

    def _stage_for_review(self, scored: pa.Table) -> None:
        partition, periods = scored[Col.PARTITION][0].as_py(), scored[Col.PERIOD].to_numpy()
        alerts = scored["alert"].to_numpy()
        for period in np.flatnonzero(np.bincount(periods)).tolist():
            destination, rows = self.output.destinations[period], np.flatnonzero(periods == period)
            kept = rows[alerts[rows]]
            if self.output.cases:
                kept = np.union1d(kept, stage_candidates(self.output, destination, partition, scored, rows))
            stage_features(destination, partition, scored, kept)
