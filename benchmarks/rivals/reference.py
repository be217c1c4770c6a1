"""Trains the rivals' model, 400 trees of 31 leaves, and prints the seconds of LightGBM's fit alone.

python -m benchmarks.rivals.reference FILE MODEL
"""

import sys
import time
from pathlib import Path

import lightgbm
import numpy as np
import polars as pl

from benchmarks.rivals.design import READ, SETTINGS, TREES
from benchmarks.rivals.with_polars import matrix_of, with_features


def features_of(file: Path) -> tuple[np.ndarray, np.ndarray]:
    """Row-major features, and labels."""
    rows = with_features(pl.scan_parquet(file).select(*READ, "is_fraud")).collect()
    return matrix_of(rows), rows["is_fraud"].to_numpy()


def main(file: Path, model: Path) -> None:
    rows, started = lightgbm.Dataset(*features_of(file)), time.perf_counter()
    trees = lightgbm.train(SETTINGS, rows, TREES)
    print(time.perf_counter() - started)
    trees.save_model(model)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
