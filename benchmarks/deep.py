"""The deep models' accuracy and speed with default settings, but for gan-bert's small encoder.

python -m benchmarks.deep DATA OUT [european] [sparkov]
"""

import sys
import time
from pathlib import Path

import fraudray
from tools.results import precision_with_interval, write_table

SMALL_ENCODER = "google/bert_uncased_L-2_H-128_A-2"
EUROPEAN_LAST_FIFTH = 145_248  # seconds
MODELS = ("clst", "xgb-lstm", "gan-bert")
CASES = {"european": MODELS, "sparkov": (*MODELS, "gan-bert --cascade")}


def measure(name: str, case: str, data: Path, out: Path) -> tuple[str, ...]:
    """A row of the table. It scores every row, for the time; `evaluate` then leaves out the training period."""
    model, *cascade = case.split()
    rows, folder = data / name, out / f"{name}-{case.replace(' -', '')}"
    started = time.perf_counter()
    trained = fraudray.train(
        rows / "fraudTrain.parquet" if name == "sparkov" else rows,
        until=None if name == "sparkov" else EUROPEAN_LAST_FIFTH,
        model=model,
        settings={"encoder": SMALL_ENCODER} if model == "gan-bert" else {},
        cascade=bool(cascade),
        out=folder / "model",
        overwrite=True,
    )
    seconds = time.perf_counter() - started
    scored = fraudray.score(rows, model=folder / "model", out=folder / "scores", cold_start=True, overwrite=True)
    metrics = fraudray.evaluate(folder / "scores", labels=rows, out=folder / "evaluation", overwrite=True).metrics
    print(f"{name}, {case}: AP {precision_with_interval(metrics)}", *trained.sampling.values(), sep="\n  ", flush=True)
    times = (f"{spent:.0f} s" for spent in (seconds, scored.manifest["timings"]["total_seconds"]))
    return f"`{case}`", precision_with_interval(metrics), f"{metrics['roc_auc']:.4f}", *times


def main(data: Path, out: Path, names: list[str]) -> None:
    with fraudray.ray_session():
        for name in names or CASES:
            write_table(
                f"deep_{name}",
                f"python -m benchmarks.deep DATA OUT {name}",
                ("Model", "AP", "ROC AUC", "Training", "Scoring"),
                [measure(name, case, data, out) for case in CASES[name]],
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
