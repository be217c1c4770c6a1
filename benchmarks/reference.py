"""The baseline scripts' model and features. As a program, prints the seconds that LightGBM takes to fit it again.

python -m benchmarks.reference FILE BASELINES
"""

import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measuring import median_seconds


def _script(name: str, baselines: Path) -> Any:
    sys.path.insert(0, str(baselines))
    return import_module(name)


def reference_model(baselines: Path) -> Any:
    return _script("common", baselines).load_model()


def features_of(file: Path, baselines: Path) -> tuple[np.ndarray, np.ndarray]:
    """Row-major features, and labels."""
    import polars as pl

    common = _script("common", baselines)
    table = _script("one_process", baselines).features(pl.read_parquet(file, columns=[*common.COLUMNS, "is_fraud"]))
    return table.select(pl.col(common.FEATURES).cast(pl.Float32)).to_numpy(order="c"), table["is_fraud"].to_numpy()


def main(file: Path, baselines: Path) -> None:
    import lightgbm

    (rows, labels), model = features_of(file, baselines), reference_model(baselines)
    print(median_seconds(lambda: lightgbm.train(model.params, lightgbm.Dataset(rows, labels), model.num_trees()), 1))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]))
