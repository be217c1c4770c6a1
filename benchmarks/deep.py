"""The deep models' accuracy and speed with default settings, but for gan-bert's small encoder.

python -m benchmarks.deep DATA OUT [european] [sparkov] [--model clst] [--logical-gpu]

It uses a GPU if the cluster has one, and then scores again on CPUs to compare.
"""

import argparse
import sys
import time
from contextlib import nullcontext
from pathlib import Path

import fraudray
from fraudray.runtime import resources
from fraudray.runtime.private_ray import private_ray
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
        gpus=min(resources.cluster_total("GPU"), 1),
        out=folder / "model",
        overwrite=True,
    )
    seconds = time.perf_counter() - started
    scored = fraudray.score(rows, model=folder / "model", out=folder / "scores", cold_start=True, overwrite=True)
    metrics = fraudray.evaluate(folder / "scores", labels=rows, out=folder / "evaluation", overwrite=True).metrics
    print(f"{name}, {case}: AP {precision_with_interval(metrics)}", *trained.sampling.values(), sep="\n  ", flush=True)
    times = (f"{spent:.0f} s" for spent in (seconds, scored.manifest["timings"]["total_seconds"]))
    difference = "no GPU"
    if scored.manifest["gpus"]:
        on_cpu = fraudray.score(rows, model=folder / "model", cold_start=True, gpus=0)
        difference = f"{(scored.to_pandas()['score'] - on_cpu.to_pandas()['score']).abs().max():.0e}"
    return f"`{case}`", precision_with_interval(metrics), f"{metrics['roc_auc']:.4f}", *times, difference


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--model", action="append", help="only these")
    parser.add_argument("--logical-gpu", action="store_true", help="the CPU stands in for a GPU")
    options = parser.parse_args()
    if options.logical_gpu:
        resources._GPU_DEVICE = "cpu:0"
    with private_ray(num_gpus=1) if options.logical_gpu else nullcontext(), fraudray.ray_session():
        for name in options.names or CASES:
            write_table(
                f"deep_{name}",
                " ".join(["python -m benchmarks.deep DATA OUT", *sys.argv[3:]]),
                ("Model", "AP", "ROC AUC", "Training", "Scoring", "GPU against CPU"),
                [measure(name, case, options.data, options.out) for case in options.model or CASES[name]],
            )


if __name__ == "__main__":
    main()
