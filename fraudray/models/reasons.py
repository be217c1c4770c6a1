"""The top reasons for scores, as a column."""

import numpy as np
import pyarrow as pa

from fraudray.features.feature_set import FeatureSet
from fraudray.features.profile import Profile
from fraudray.features.wording import Wording
from fraudray.models.batch import Batch
from fraudray.models.contract import BatchPredictor

REASONS_A_ROW = 3
_REASON = pa.struct({"feature": pa.string(), "value": pa.string(), "contribution": pa.float64(), "text": pa.string()})
REASONS = pa.list_(_REASON)
_ROWS_A_BATCH = 5_000
_ORDINARY = 0.1  # the weight of a contribution from a value that a person would not notice


def reasons_for(
    predictor: BatchPredictor, features: FeatureSet, matrix: np.ndarray, profile: Profile | None = None
) -> pa.Array:
    """For each row of `matrix`, the facts that raised its log-odds most, preferring those that are unusual for it.

    Each is named for its strongest feature. The `profile` of the training rows says what is unusual.
    """
    wording, reasons = Wording(features, profile), []
    for start in range(0, len(matrix), _ROWS_A_BATCH):
        batch = np.ascontiguousarray(matrix[start : start + _ROWS_A_BATCH])
        top = _top_facts(wording, batch, predictor.attributions(Batch.of(batch, features.layout)))
        for row, facts, columns, sizes in zip(batch, *(values.tolist() for values in top), strict=True):
            ranked = zip(facts, columns, sizes, strict=True)
            reasons.append(
                [_reason(wording, row, fact, column, size) for fact, column, size in ranked if size > -np.inf]
            )
    return pa.array(reasons, REASONS)


def _top_facts(wording: Wording, matrix: np.ndarray, parts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's top facts, the strongest column of each, and their summed parts, which are -inf for no fact."""
    stated, shape = wording.facts.of(matrix), (len(matrix), len(wording.facts.all))
    cells = (stated + shape[1] * np.arange(shape[0])[:, None]).ravel()
    sums, counts = (np.bincount(cells, of, shape[0] * shape[1]).reshape(shape) for of in (parts.ravel(), None))
    sums[counts == 0] = -np.inf
    weighed = np.where(wording.typical.is_unusual(matrix) | (parts < 0), parts, parts * _ORDINARY)
    raised = np.bincount(cells, weighed.clip(0).ravel(), sums.size).reshape(shape)
    top = np.argsort(-np.minimum(sums, raised), axis=1, kind="stable")[:, :REASONS_A_ROW]
    top = np.take_along_axis(top, np.argsort(-np.take_along_axis(sums, top, axis=1), axis=1, kind="stable"), axis=1)
    columns = np.transpose([np.where(stated == fact[:, None], weighed, -np.inf).argmax(axis=1) for fact in top.T])
    return top, columns, np.take_along_axis(sums, top, axis=1)


def _reason(wording: Wording, row: np.ndarray, fact: int, column: int, size: float) -> tuple[object, ...]:
    text = wording.of_fact(wording.facts.all[fact], column, row)
    text += " (which did not raise the score)" if size <= 0 else ""
    return wording.features.names[column], wording.value(column, float(row[column])), size, text
