"""What the families share whose library fits in one process, and so on a limited number of rows."""

import math
from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
from pydantic import Field

from fraudray.features.examples import Examples
from fraudray.models.contract import Family, Files, Fitting
from fraudray.models.refitting import Refitted


def subsample(rows: Examples, most: int, random: np.random.Generator) -> tuple[Examples, float]:
    """Frauds up to half of `most` (real before synthetic), and legitimate rows at random for the rest.

    Also gives the term that, added to a model's log-odds, undoes the change in the mix.
    """
    frauds, legitimate = (random.permutation(np.flatnonzero(rows.labels == label)) for label in (1, 0))
    frauds = frauds[np.argsort(frauds >= len(rows.labels) - rows.synthetic, kind="stable")]
    some_frauds = frauds[: max(most // 2, most - len(legitimate))]
    some_legitimate = legitimate[: most - len(some_frauds)]
    keep = np.zeros(len(rows.labels), bool)
    keep[some_frauds] = keep[some_legitimate] = True
    weights = [rows.weights_or_ones[part].sum() for part in (some_legitimate, legitimate, frauds, some_frauds)]
    shift = math.log(weights[0] / weights[1] * weights[2] / weights[3])
    sample = rows if keep.all() else rows.where(keep)
    alike, odds_factor = sample.with_classes_alike()
    # Heavy legitimate rows would make the frauds as rare as they were.
    return (alike, shift + math.log(odds_factor)) if odds_factor < 1 else (sample, shift)


class RowLimited(Refitted):
    is_distributed = False

    max_rows: int = Field(200_000, ge=10)


def subsampling_warnings(families: Sequence[Family], rows: int) -> list[str]:
    limits = {f"{f.name} {f.max_rows:,}": None for f in families if isinstance(f, RowLimited) and f.max_rows < rows}
    warning = f"Of the {rows:,} training rows, some models learn from a sample that keeps the frauds: "
    return [f"{warning}{', '.join(limits)}. --set max_rows=N changes that."] if limits else []


class Subsampled(RowLimited):
    """It is fitted once, on one sample."""

    def _fit(self, fitting: Fitting, natural_odds: float) -> Files:
        return self._fit_sample(fitting, *subsample(fitting.train, self.max_rows, np.random.default_rng(self.seed)))

    @abstractmethod
    def _fit_sample(self, fitting: Fitting, sample: Examples, shift: float) -> Files: ...
