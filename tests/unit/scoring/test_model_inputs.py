"""How a partition's rows reach a model that reads neighbours."""

import numpy as np
import pyarrow as pa

from fraudray.features.examples import Layout
from fraudray.scoring import model_inputs
from fraudray.scoring.model_inputs import ModelInputs

LAYOUT = Layout(codes=(0, 0), step_codes=(0,), steps=1, neighbours=(2, 2, 3))


def test_only_rows_with_neighbours_take_room_for_them_and_few_at_a_time(monkeypatch):
    monkeypatch.setattr(model_inputs, "_VALUES_A_STEP", 4 * LAYOUT.width)
    matrix, has_any = np.random.default_rng(0).random((30, LAYOUT.width), np.float32), np.arange(30) % 3 == 0
    lists = [row[LAYOUT.named :] if wanted else None for row, wanted in zip(matrix, has_any, strict=True)]
    neighbours = pa.table({"neighbours": pa.array(lists, pa.large_list(pa.float32()))})
    matrix[~has_any, LAYOUT.named :] = np.nan
    inputs, given = ModelInputs(LAYOUT, list(matrix.T[: LAYOUT.named]), neighbours), np.zeros_like(matrix)
    for rows, batch in inputs.batches(100):
        given[rows] = batch.columns(LAYOUT).T
        assert len(rows) <= 4 and (has_any[rows].all() or not any(batch.neighbours.strides))
    np.testing.assert_array_equal(given, matrix)
    assert list(map(len, inputs.in_steps(np.arange(9)))) == [4, 4, 1]  # as the alerts get their reasons
