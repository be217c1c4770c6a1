"""Features as plain vectors, for the models that only multiply them."""

import io
from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from fraudray.features.examples import Layout
from fraudray.models.contract import Files, Predictor
from fraudray.models.scaling import Scaling

_WEIGHTS_FILE = "weights.npz"
_MOST_CODES = 32  # codes count from the commonest value, and the rest share the vector of zeros
_FARTHEST = 10.0  # deviations
_ROWS_A_BATCH = 512
_POINTS = 6


class DenseEncoding(NamedTuple):
    """Scaled numbers, a flag for each that can be missing, and one for each common category."""

    numeric: np.ndarray
    scaling: np.ndarray
    gappy: np.ndarray
    coded: np.ndarray  # a column, and
    codes: np.ndarray  # the code to look for in it

    @classmethod
    def fit(cls, rows: np.ndarray, layout: Layout) -> "DenseEncoding":
        pairs = [(column, code) for column in layout.categorical for code in range(layout.codes[column])[:_MOST_CODES]]
        scaling, gappy = np.stack(Scaling.fit(rows[:, layout.numeric])), np.flatnonzero(np.isnan(rows).any(axis=0))
        return cls(np.array(layout.numeric, int), scaling, gappy, *np.array(pairs, int).reshape(-1, 2).T)

    def vectors(self, rows: np.ndarray) -> np.ndarray:
        numbers = Scaling(*self.scaling).scaled(rows[:, self.numeric]).clip(-_FARTHEST, _FARTHEST)
        return np.hstack([numbers, np.isnan(rows[:, self.gappy]), rows[:, self.coded] == self.codes], dtype=np.float32)

    def saved_with(self, **weights: np.ndarray | float) -> Files:
        buffer = io.BytesIO()
        np.savez_compressed(buffer, allow_pickle=False, **self._asdict(), **weights)
        return {_WEIGHTS_FILE: buffer.getvalue()}


class DensePredictor(Predictor):
    def __init__(self, files: Files) -> None:
        with np.load(io.BytesIO(files[_WEIGHTS_FILE]), allow_pickle=False) as arrays:
            self.weights = dict(arrays)
        self.encoding = DenseEncoding(*map(self.weights.pop, DenseEncoding._fields))

    def margins(self, features: np.ndarray, device: str = "cpu") -> np.ndarray:
        margins = np.empty(len(features))
        for start in range(0, len(features), _ROWS_A_BATCH):
            batch = slice(start, start + _ROWS_A_BATCH)
            margins[batch] = self._margins(self.encoding.vectors(features[batch]).astype(np.float64))
        return margins

    def contributions(self, features: np.ndarray, device: str = "cpu") -> np.ndarray:
        """Integrated gradients, from the vector of zeros."""
        parts, encoding = np.zeros(features.shape), self.encoding
        columns = np.concatenate([encoding.numeric, encoding.gappy, encoding.coded])
        for start in range(0, len(features), _ROWS_A_BATCH):
            vectors = encoding.vectors(features[start : start + _ROWS_A_BATCH]).astype(np.float64)
            slopes = np.mean([self._slopes(vectors * point) for point in (np.arange(_POINTS) + 0.5) / _POINTS], axis=0)
            np.add.at(parts[start : start + _ROWS_A_BATCH].T, columns, (vectors * slopes).T)
        return parts

    @abstractmethod
    def _margins(self, vectors: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _slopes(self, vectors: np.ndarray) -> np.ndarray: ...
