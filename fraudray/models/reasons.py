"""The top reasons for scores, as a column."""

import numpy as np
import pyarrow as pa

from fraudray.features.facts import Facts
from fraudray.features.feature_set import FeatureSet
from fraudray.features.wording import Wording
from fraudray.models.batch import Batch
from fraudray.models.contract import BatchPredictor

REASONS_A_ROW = 3
_REASON = pa.struct({"feature": pa.string(), "value": pa.string(), "contribution": pa.float64(), "text": pa.string()})
REASONS = pa.list_(_REASON)
_ROWS_A_BATCH = 5_000


def reasons_for(predictor: BatchPredictor, features: FeatureSet, matrix: np.ndarray) -> pa.Array:
    """For each row of `matrix`, the facts that raised its log-odds most. Each is named for its strongest feature."""
    wording, reasons = Wording(features), []
    for start in range(0, len(matrix), _ROWS_A_BATCH):
        batch = np.ascontiguousarray(matrix[start : start + _ROWS_A_BATCH])
        top = _top_facts(wording.facts, batch, predictor.attributions(Batch.of(batch, features.layout)))
        for row, facts, columns, sizes in zip(batch, *(values.tolist() for values in top), strict=True):
            ranked = zip(facts, columns, sizes, strict=True)
            reasons.append(
                [_reason(wording, row, fact, column, size) for fact, column, size in ranked if size > -np.inf]
            )
    return pa.array(reasons, REASONS)


def _top_facts(facts: Facts, matrix: np.ndarray, parts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's top facts, the strongest column of each, and their summed parts, which are -inf for no fact."""
    stated, shape = facts.of(matrix), (len(matrix), len(facts.all))
    cells = (stated + shape[1] * np.arange(shape[0])[:, None]).ravel()
    sums, counts = (np.bincount(cells, of, shape[0] * shape[1]).reshape(shape) for of in (parts.ravel(), None))
    sums[counts == 0] = -np.inf
    top = np.argsort(-sums, axis=1, kind="stable")[:, :REASONS_A_ROW]
    columns = np.transpose([np.where(stated == fact[:, None], parts, -np.inf).argmax(axis=1) for fact in top.T])
    return top, columns, np.take_along_axis(sums, top, axis=1)


def _reason(wording: Wording, row: np.ndarray, fact: int, column: int, size: float) -> tuple[object, ...]:
    text = wording.of_fact(wording.facts.all[fact], column, row)
    text += " (which did not raise the score)" if size <= 0 else ""
    return wording.features.names[column], wording.value(column, float(row[column])), size, text
