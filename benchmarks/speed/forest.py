"""The compiled forest scorer beside the libraries and other compilers: one core, the same rows, binning included."""

import json
import statistics
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np

from benchmarks.rivals.reference import features_of
from benchmarks.speed.bench import Bench
from benchmarks.speed.measuring import run
from fraudray.models.forest.importing import from_lightgbm, from_xgboost
from fraudray.models.forest.scorer import ForestScorer

ROWS, ROWS_A_TURN = 200_000, 10_000
AVX2_ONLY = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+bmi,+bmi2,+fma"}
TIMING = "import sys, benchmarks.speed.forest as forest; print(*forest.timings(*sys.argv[1:]))"
COLUMNS = ("Scorer", "Rows a second", "Against the library")
Predict = Callable[[np.ndarray], np.ndarray]


def predictors(folder: str, library: str) -> tuple[Predict, Predict]:
    """fraudray's margins and the library's, each on the calling thread."""
    import lightgbm
    import xgboost

    model = Path(folder, f"{library}.txt")
    if library == "lightgbm":
        stock = partial(lightgbm.Booster(model_file=model).predict, raw_score=True, num_threads=1)
        return ForestScorer(from_lightgbm(model.read_text())).margins, cast(Predict, stock)
    trees = xgboost.Booster({"nthread": 1}, model_file=bytearray(model.read_bytes()))
    stock = partial(trees.inplace_predict, predict_type="margin")
    return ForestScorer(from_xgboost(model.read_bytes())).margins, stock


def cpu_seconds(predict: Predict, rows: np.ndarray) -> float:
    started = time.thread_time()
    predict(rows)
    return time.thread_time() - started


def timings(folder: str, library: str) -> list[float]:
    """Seconds for all rows, fraudray's and the library's. Short turns let a machine's slow spells fall on both."""
    both, rows = predictors(folder, library), np.load(Path(folder, "rows.npy"))
    assert np.abs(both[0](rows) - both[1](rows)).max() < 1e-4
    parts = np.array_split(rows, max(len(rows) // ROWS_A_TURN, 1))
    turns = [[cpu_seconds(predict, part) for predict in both] for part in parts * 2]
    return [statistics.median(seconds) * len(parts) for seconds in zip(*turns, strict=True)]


def speeds(library: str, name: str, out: Path) -> dict[str, float]:
    """The seconds for all rows: of fraudray, of fraudray with AVX2 only, and of the library."""
    (best, stock), (avx2, stock_then) = (
        map(float, run(["-c", TIMING, out, library], cpu).output.split()) for cpu in ({}, AVX2_ONLY)
    )
    avx2 *= stock / stock_then  # as if timed in the same process
    return {"fraudray": best, "fraudray, AVX2 only": avx2, name: stock}


def table_rows(seconds: dict[str, float], library: str, out: Path) -> list[tuple[str, str, str]]:
    count = len(np.load(out / "rows.npy"))
    return [
        (name, f"{round(count / spent, -3):,.0f}", f"{seconds[library] / spent:.0f}x")
        for name, spent in seconds.items()
    ]


def _prepared(bench: Bench) -> Path:
    """A folder with the rows, the reference model and its margins."""
    import lightgbm

    (out := bench.out / "forest").mkdir(exist_ok=True)
    rows, trees = (
        features_of(bench.sparkov / "fraudTest.parquet")[0][:ROWS],
        lightgbm.Booster(model_file=bench.reference),
    )
    np.save(out / "rows.npy", rows)
    np.save(out / "lightgbm.npy", trees.predict(rows, raw_score=True))
    trees.save_model(out / "lightgbm.txt")
    return out


def forest(bench: Bench) -> None:
    out = _prepared(bench)
    rounds = [speeds("lightgbm", "LightGBM", out) for _ in range(bench.rounds)]
    medians = {name: statistics.median(seconds[name] for seconds in rounds) for name in rounds[0]}
    bench.report("forest", COLUMNS, rows := table_rows(medians, "LightGBM", out))
    best, avx2, _ = (ratio for _, _, ratio in rows)
    bench.headline("forest", f"{best} stock LightGBM; {avx2} with AVX2 only")


def compilers(bench: Bench) -> None:
    """The same beside other compilers, which take minutes to compile the model, and a model of XGBoost."""
    import xgboost

    command = [bench.peers, "-m", "benchmarks.rivals.compilers", out := _prepared(bench)]
    peers = subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE).stdout
    rows = table_rows(speeds("lightgbm", "LightGBM", out) | json.loads(peers.splitlines()[-1]), "LightGBM", out)
    if not (saved := out / "xgboost.txt").exists():
        training = xgboost.QuantileDMatrix(*features_of(bench.sparkov / "fraudTrain.parquet"))
        settings = {"objective": "binary:logistic", "max_depth": 6, "learning_rate": 0.06, "max_delta_step": 2}
        saved.write_bytes(xgboost.train(settings, training, 300).save_raw("json"))
    on_xgboost = table_rows(speeds("xgboost", "XGBoost", out), "XGBoost", out)
    rows += [(f"{name}, on 300 trees of XGBoost", speed, ratio) for name, speed, ratio in on_xgboost]
    bench.report("compilers", COLUMNS, rows)
