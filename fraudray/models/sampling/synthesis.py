"""Synthetic frauds from SMOTE or CTGAN, and how like the real ones they are."""

import math
import warnings

import numpy as np
from imblearn.over_sampling import SMOTE
from scipy.stats import ks_2samp
from sklearn.neighbors import NearestNeighbors

from fraudray.features.examples import Layout
from fraudray.models.scaling import Scaling

_NEIGHBOURS = 5
_MOST_FRAUDS_FOR_CTGAN = 10_000
_PACKED = 10  # CTGAN's discriminator judges up to this many rows at once


class FraudSynthesiser:
    """A maker of synthetic frauds from the real ones.

    Generators work on scaled numbers. What they leave open, a new row takes from the nearest real fraud.
    """

    def __init__(self, rows: np.ndarray, layout: Layout, scaling: Scaling, seed: int) -> None:
        self.rows, self.layout, self.scaling, self.seed = rows, layout, scaling, seed
        self.numbers = self._numbers(rows)
        self._index = NearestNeighbors().fit(self.numbers)

    def _numbers(self, rows: np.ndarray) -> np.ndarray:
        numbers = self.scaling.scaled(rows[:, self.layout.numeric])
        return numbers if numbers.shape[1] else np.zeros((len(rows), 1), np.float32)

    def smote(self, count: int) -> np.ndarray:
        """`count` synthetic frauds from SMOTE."""
        real = len(self.rows)
        sampler = SMOTE(
            sampling_strategy={1: real + count}, k_neighbors=min(_NEIGHBOURS, real - 1), random_state=self.seed
        )
        # SMOTE insists on a second class, and never looks at it.
        numbers, _ = sampler.fit_resample(np.vstack([self.numbers, self.numbers[:1]]), np.append(np.ones(real, int), 0))
        return self._completed(numbers[real + 1 :])

    def ctgan(self, count: int, steps: int, batch_size: int, use_gpu: bool) -> np.ndarray:
        """`count` synthetic frauds from a CTGAN that is trained for `steps` steps."""
        import joblib
        import torch
        from ctgan import CTGAN

        codes = np.nan_to_num(self.rows[:, self.layout.categorical], nan=-1)
        table = np.hstack([self.numbers, codes]).astype(np.float64)[:_MOST_FRAUDS_FOR_CTGAN]
        width, batch_size = self.numbers.shape[1], batch_size + batch_size % 2
        generator = CTGAN(
            batch_size=batch_size,
            pac=math.gcd(batch_size, _PACKED),
            epochs=math.ceil(steps / max(len(table) // batch_size, 1)),
            log_frequency=False,  # else rare categories come out too often
            enable_gpu=use_gpu,
        )
        generator.set_random_state(self.seed)
        torch.manual_seed(self.seed)  # for the GPU's generator, which that leaves out
        # It would otherwise start a process for every core of the node.
        with joblib.parallel_config("sequential"), warnings.catch_warnings(action="ignore"):
            generator.fit(table, list(range(width, table.shape[1])))
            made = np.asarray(generator.sample(count), np.float32)
        rows = self._completed(made[:, :width].clip(self.numbers.min(axis=0), self.numbers.max(axis=0)))
        rows[:, self.layout.categorical] = np.where(made[:, width:] < 0, np.nan, made[:, width:])
        return rows

    def _completed(self, numbers: np.ndarray) -> np.ndarray:
        """Whole rows from generated numbers. Categories, steps and gaps come from the nearest real fraud."""
        numeric = self.layout.numeric
        rows = self.rows[self._index.kneighbors(numbers, 1, return_distance=False)[:, 0]]
        if numeric:
            rows[:, numeric] = np.where(np.isnan(rows[:, numeric]), np.nan, self.scaling.restored(numbers))
        return rows

    def fidelity(self, synthetic: np.ndarray) -> dict[str, float]:
        """How like the real frauds some synthetic ones are.

        Each gap is 0 for a perfect likeness. Novelty is 0 for copies, and 1 for rows as varied as real ones.
        """
        made = self._numbers(synthetic)
        varied = (np.ptp(self.numbers, axis=0) > 0) & (np.ptp(made, axis=0) > 0)
        real_links, made_links = (
            np.corrcoef(rows[:, varied].T) if varied.sum() > 1 else 0 for rows in (self.numbers, made)
        )
        shifts = []
        for column in self.layout.categorical:
            real_shares, made_shares = (
                np.bincount(np.nan_to_num(rows[:, column] + 1).astype(int), minlength=self.layout.codes[column] + 1)
                / len(rows)
                for rows in (self.rows, synthetic)
            )
            shifts.append(np.abs(real_shares - made_shares).sum() / 2)
        apart = self._index.kneighbors(n_neighbors=1)[0].mean()
        return {
            "column_gap": float(np.mean([*ks_2samp(self.numbers, made, method="asymp").statistic, *shifts])),
            "correlation_gap": float(np.mean(np.abs(real_links - made_links))),
            "novelty": float(self._index.kneighbors(made, 1)[0].mean() / apart) if apart else 0.0,
        }
