"""Which of a partition's rows can make a case."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from fraudray import Spec
from fraudray.data.storage.batches import read_batch
from fraudray.data.storage.location import Location
from fraudray.history.buckets import PartitionSlice
from fraudray.scoring.output import Destination, part_name
from fraudray.scoring.review.candidates import EXTENSION, stage_candidates


@pytest.mark.parametrize(
    ("actions", "listed", "losses"),
    [(["ignore", "review", "approve"], [1], [5]), (["ignore", "approve", "approve"], [], [])],
)
def test_with_a_policy_only_its_alerts_make_cases(actions, listed, losses, tmp_path):
    rows = {"partition": [0] * 3, "case": [0, 0, 2], "address": [0, 1, 2], "source_row": [0, 1, 2]}
    rows |= {"source_file": ["a"] * 3, "score": [0.5] * 3, "amount": [900.0, 10.0, 800.0]}
    rows |= {"action": actions, "rule": actions, "alert": [action == "review" for action in actions]}
    output = SimpleNamespace(spec=Spec(amount="amount"), slices=[PartitionSlice(0)], cases=5)
    folder = Location.parse(tmp_path)
    positions = stage_candidates(output, Destination(folder, folder, []), 0, pa.table(rows), np.arange(3))
    staged = read_batch(folder / part_name(0, EXTENSION)).to_pydict()
    assert (positions.tolist(), staged["expected_loss"], staged["action"]) == (listed, losses, ["review"] * len(listed))
