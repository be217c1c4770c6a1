"""The compiled forest scorer beside the libraries and other compilers: one core, the same rows, binning included.

python -m benchmarks.forest DATA BASELINES OUT PEERS_PYTHON
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks.measuring import median_seconds, run
from benchmarks.reference import features_of, reference_model
from fraudray.forest.importing import from_lightgbm, from_xgboost
from fraudray.forest.scorer import ForestScorer

ROWS = 200_000
AVX2_ONLY = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+bmi,+bmi2,+fma"}
OURS = "import sys, benchmarks.forest as forest; print(forest.ours(*sys.argv[1:]))"


def ours(folder: str, library: str) -> float:
    model = Path(folder, f"{library}.txt")
    scorer = ForestScorer(
        from_lightgbm(model.read_text()) if library == "lightgbm" else from_xgboost(model.read_bytes())
    )
    rows = np.load(Path(folder, "rows.npy"))
    assert np.abs(scorer.margins(rows) - np.load(model.with_suffix(".npy"))).max() < 1e-4
    return median_seconds(lambda: scorer.margins(rows), 21)


def report(title: str, others: dict[str, float], out: Path, library: str) -> None:
    best, avx2 = (float(run(["-c", OURS, out, library], cpu).output) for cpu in ({}, AVX2_ONLY))
    print(f"{title:<40}       rows/s   fraudray is")
    for name, seconds in ({"fraudray": best, "fraudray, AVX2 only": avx2} | others).items():
        print(
            f"  {name:<38} {ROWS / seconds:>12,.0f}   {seconds / best:5.1f}x, and {seconds / avx2:.1f}x with AVX2 only"
        )


def main(data: Path, baselines: Path, out: Path, peers_python: Path) -> None:
    import xgboost

    out.mkdir(parents=True, exist_ok=True)
    rows, booster = features_of(data / "sparkov/fraudTest.parquet", baselines)[0][:ROWS], reference_model(baselines)
    np.save(out / "rows.npy", rows)
    np.save(out / "lightgbm.npy", booster.predict(rows, raw_score=True))
    booster.save_model(out / "lightgbm.txt")
    peers = subprocess.run([peers_python, "-m", "benchmarks.peers", out], check=True, stdout=subprocess.PIPE).stdout
    stock = median_seconds(lambda: booster.predict(rows, raw_score=True, num_threads=1))
    report("400 trees of 31 leaves", {"LightGBM": stock} | json.loads(peers.splitlines()[-1]), out, "lightgbm")

    if not (saved := out / "xgboost.txt").exists():
        training = xgboost.QuantileDMatrix(*features_of(data / "sparkov/fraudTrain.parquet", baselines))
        settings = {"objective": "binary:logistic", "max_depth": 6, "learning_rate": 0.06, "max_delta_step": 2}
        saved.write_bytes(xgboost.train(settings, training, 300).save_raw("json"))
    trees = xgboost.Booster({"nthread": 1}, model_file=bytearray(saved.read_bytes()))
    np.save(out / "xgboost.npy", trees.inplace_predict(rows, predict_type="margin"))
    stock = median_seconds(lambda: trees.inplace_predict(rows, predict_type="margin"))
    report("300 trees of depth 6", {"XGBoost's inplace_predict": stock}, out, "xgboost")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:5]))
