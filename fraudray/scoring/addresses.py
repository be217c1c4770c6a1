"""A row's address: its input file's number and its place in that file, as one integer that rises in file order.

Unlike the salted key of a card, it is the same in every attempt at a run, and it may be stored.
"""

import numpy as np
import pyarrow as pa

from fraudray.columns import Col

_ROW_BITS = 40


def address(files: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return files.astype(np.int64) << _ROW_BITS | rows


def addresses_of(rows: pa.Table | pa.RecordBatch, chosen: np.ndarray | slice = slice(None)) -> np.ndarray:
    """The addresses of the `chosen` bucketed rows."""
    return address(rows[Col.FILE].to_numpy()[chosen], rows[Col.ROW].to_numpy()[chosen])
