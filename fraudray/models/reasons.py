"""The top reasons for scores, as a column."""

import numpy as np
import pyarrow as pa

from fraudray.features.feature_set import FeatureSet
from fraudray.features.neighbour_lists import list_name
from fraudray.features.profile import Profile
from fraudray.features.wording import Wording
from fraudray.models.attended import Attended
from fraudray.models.batch import Batch
from fraudray.models.contract import BatchPredictor

REASONS_A_ROW = 3
_REASON = pa.struct({"feature": pa.string(), "value": pa.string(), "contribution": pa.float64(), "text": pa.string()})
REASONS = pa.list_(_REASON)
_ROWS_A_BATCH = 5_000
_ORDINARY = 0.1  # the weight of a contribution from a value that a person would not notice
_TELLING_LIST = 0.2  # in log-odds
Reason = tuple[str, str | None, float, str]  # the fields of `_REASON`


def reasons_for(
    predictor: BatchPredictor,
    features: FeatureSet,
    matrix: np.ndarray,
    profile: Profile | None = None,
    neighbour_ids: pa.Array | None = None,
) -> pa.Array:
    """For each row of `matrix`, the facts that raised its log-odds most, preferring those that are unusual for it.

    Each is named for its strongest feature. The `profile` of the training rows says what is unusual. If neighbours
    raised it, one reason is their strongest list, named for its strongest row.
    """
    wording, layout, reasons = Wording(features, profile), features.layout, []
    for start in range(0, len(matrix), _ROWS_A_BATCH):
        batch = np.ascontiguousarray(matrix[start : start + _ROWS_A_BATCH])
        parts, named = predictor.attributions(Batch.of(batch, layout)), layout.named
        top = _top_facts(wording, batch[:, :named], parts[:, :named])
        for number, (row, *ranked) in enumerate(zip(batch, *(values.tolist() for values in top), strict=True)):
            own = [_reason(wording, row[:named], *fact) for fact in zip(*ranked, strict=True) if fact[2] > -np.inf]
            if features.neighbours:
                ids = None if neighbour_ids is None else neighbour_ids[start + number].as_py()
                own = _with_neighbour(own, Attended(features.neighbours, row[named:], parts[number, named:], ids))
            reasons.append(own)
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


def _with_neighbour(reasons: list[Reason], attended: Attended) -> list[Reason]:
    """The reasons with the strongest list in place of the last, if that list did much. A row to look at says more."""
    parts = attended.part_of_each()
    strongest = int(parts.sum(axis=1).argmax())
    if (size := float(parts[strongest].sum())) < _TELLING_LIST:
        return reasons
    neighbour = attended.described(strongest, int(parts[strongest].argmax()))
    reason = list_name(*attended.lists.lists[strongest]), neighbour["id"], size, neighbour["text"]
    return sorted([*reasons[: REASONS_A_ROW - 1], reason], key=lambda reason: -reason[2])


def _reason(wording: Wording, row: np.ndarray, fact: int, column: int, size: float) -> Reason:
    text = wording.of_fact(wording.facts.all[fact], column, row)
    text += " (which did not raise the score)" if size <= 0 else ""
    return wording.features.names[column], wording.value(column, float(row[column])), size, text
