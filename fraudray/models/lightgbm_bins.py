"""Rows as LightGBM's bins: made once, and shared by fits in this process or in others."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from fraudray.features.examples import Examples
from fraudray.models.contract import SideBySide

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
# With these, the trees are the same on any number of threads, and one binning serves any parameters.
REPEATABLE = {"deterministic": True, "force_col_wise": True, "feature_pre_filter": False, "verbosity": -1}
_WORTH_TASKS = 4 * 10**9  # cells times trees: about 8 s, against the 2 s in which a new worker loads LightGBM


class Bins:
    """Binned training rows and, if given, held-out ones. A pickle holds the bins, and none of the features."""

    def __init__(self, rows: Examples, held_out: Examples | None, coded: list[int], params: Mapping[str, Any]) -> None:
        import lightgbm  # scoring does without it

        self.cells, self._weights, self._days = rows.features.size, rows.weights_or_ones, rows.days
        self._params = params = {**REPEATABLE, **params}
        self._files: list[bytes] = []
        train = lightgbm.Dataset(rows.features, rows.labels, categorical_feature=coded, params=params).construct()
        self._datasets = [train]
        if held_out:
            aligned = train.create_valid(held_out.features, held_out.labels, held_out.weights, params=params)
            self._datasets.append(aligned.construct())

    def booster(self, params: Mapping[str, Any], half_life: float = 0) -> Any:
        """A booster with no tree yet. A row's weight halves for every `half_life` days of its age, if that is not 0."""
        import lightgbm

        (train, *held_out), weights = self._datasets, self._weights
        if half_life and self._days is not None:
            weights = weights * np.exp2((self._days - self._days.max()).astype(np.float64) / half_life)
            weights *= self._weights.sum() / weights.sum()
        train.set_field("weight", None if (weights == 1).all() else weights)
        booster = lightgbm.Booster({**REPEATABLE, "objective": "binary", **params}, train)
        for rows in held_out:
            booster.add_valid(rows, "held out")
        return booster

    def __getstate__(self) -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as folder:  # LightGBM saves only to a file
            paths = [Path(folder, str(number)) for number in range(len(self._datasets))]
            for dataset, path in zip(self._datasets, paths, strict=True):
                dataset.save_binary(path)
            state = vars(self) | {"_files": [path.read_bytes() for path in paths]}
        del state["_datasets"]
        return state

    @cached_property
    def _datasets(self) -> list[Any]:
        """Loaded on first use, since a worker unpickles its task before it has set how OpenMP waits."""
        import lightgbm

        datasets: list[Any] = []
        with tempfile.TemporaryDirectory() as folder:
            for content in self._files:
                (path := Path(folder, "bins")).write_bytes(content)
                reference = datasets[0] if datasets else None
                datasets.append(lightgbm.Dataset(path, reference=reference, params=self._params).construct())
        return datasets


def fit_each(
    fit: Callable[[Item, int], Outcome], items: Sequence[Item], size: int, threads: int, side_by_side: SideBySide | None
) -> list[Outcome]:
    """`fit(item, threads)` for each item: side by side if their `size`, in cells times trees, repays it."""
    if side_by_side and len(items) > 1 and size >= _WORTH_TASKS:
        return side_by_side(fit, items)
    return [fit(item, threads) for item in items]
