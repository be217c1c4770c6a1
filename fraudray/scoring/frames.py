"""A scores folder as a pandas table, in the order of the input."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from fraudray.data.storage.location import Location


def scores_frame(folder: Location, data: Sequence[Any]) -> pd.DataFrame:
    """The scores in pandas. If the scored `data` was all in-memory tables, rows get their index or position there."""
    scores = folder.read_parquet().to_pandas(integer_object_nulls=True)  # a float would round a long id
    scores["source_file"] = scores["source_file"].astype(str)
    if not data or not all(hasattr(given, "table") for given in data):
        return scores.sort_values(["source_file", "source_row"], ignore_index=True)
    starts, indexes, total = {}, [], 0
    for given in {given.folder: given for given in data}.values():
        first = total
        for file, rows in given.rows.items():
            starts[file], total = total, total + rows
        indexes.append(given.table.index if isinstance(given.table, pd.DataFrame) else pd.RangeIndex(first, total))
    positions = (scores["source_file"].map(starts) + scores["source_row"]).to_numpy(np.int64)
    order = np.argsort(positions)
    index = indexes[0].append(indexes[1:]).take(positions[order])
    index.names = [None if name in scores.columns else name for name in index.names]  # or `merge` could not choose
    return scores.take(order).set_axis(index)
