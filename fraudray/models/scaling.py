"""Numbers on a common scale, for networks and for distances between rows. Needs only NumPy."""

from typing import NamedTuple

import numpy as np

_ROWS_SAMPLED = 200_000
_HEAVY_TAIL = 10


class Scaling(NamedTuple):
    """A scaling of numeric columns that is linear near a pivot and logarithmic far from it.

    It is `(asinh((x - pivot) / unit) - mean) / deviation`, with one value of each for every column.
    """

    pivot: np.ndarray
    unit: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray

    @classmethod
    def fit(cls, rows: np.ndarray) -> "Scaling":
        sample = rows[:: max(len(rows) // _ROWS_SAMPLED, 1)]
        return cls(*np.array([_of_column(column) for column in sample.T], np.float32).reshape(-1, 4).T)

    def scaled(self, rows: np.ndarray) -> np.ndarray:
        """Scale rows. A missing value becomes the mean, which is 0."""
        return np.nan_to_num((np.arcsinh((rows - self.pivot) / self.unit) - self.mean) / self.deviation)

    def restored(self, scaled: np.ndarray) -> np.ndarray:
        """The inverse of `scaled`."""
        return np.sinh(scaled * self.deviation + self.mean) * self.unit + self.pivot


def _of_column(column: np.ndarray) -> tuple[float, float, float, float]:
    values = column[np.isfinite(column)].astype(np.float64)
    if not len(values) or not np.ptp(values):
        return (float(values[0]), max(abs(values[0]), 1), 0, 1) if len(values) else (0, 1, 0, 1)
    small, typical, large = np.quantile(np.abs(values[values != 0]), [0.1, 0.5, 0.99])
    if large > _HEAVY_TAIL * typical:  # amounts and waits, where ratios matter more than differences
        pivot, unit = 0.0, small
    else:
        low, pivot, high = np.quantile(values, [0.05, 0.5, 0.95])
        unit = (high - low) / 2 or values.std()
    unit = max(unit, 1e-6)  # readers clip at 1e30, so the quotient stays within float32
    squeezed = np.arcsinh((values - pivot) / unit)
    return pivot, unit, squeezed.mean(), max(squeezed.std(), 0.05)
