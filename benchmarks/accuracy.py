"""Accuracy on the public data sets, with default settings. Models and scores stay in OUT.

python benchmarks/accuracy.py DATA OUT [MODEL]
"""

import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import fraudray
from fraudray.config.specs import load_spec
from fraudray.models.registry import DEFAULT_MODEL

EUROPEAN_TRAINING_ROWS = 227_845


def judge(title: str, out: Path, training: dict[str, Any], scoring: dict[str, Any]) -> dict[str, Any]:
    started = time.perf_counter()
    trained = fraudray.train(**training, out=out / "model", overwrite=True)
    seconds = time.perf_counter() - started
    fraudray.score(**scoring, model=out / "model", out=out / "scores", overwrite=True)
    found = fraudray.evaluate(out / "scores", labels=scoring["data"], out=out / "evaluation", overwrite=True).metrics
    (low, high), alerts = found["intervals"]["average_precision"], found["calibration"]["alerts"]
    print(
        f"{title}: AP {found['average_precision']:.4f} ({low:.3f} to {high:.3f}), ROC AUC {found['roc_auc']:.4f}, "
        f"F1 {found['f1']:.3f}; held-out AP {trained.validation['average_precision']:.4f}; {seconds:.0f} s to train; "
        f"alerts' mean score {alerts['predicted']:.3f}, and their fraud rate {alerts['observed']:.3f}",
        flush=True,
    )
    return found


def sparkov(data: Path, out: Path, model: str) -> None:
    past, future = data / "sparkov/fraudTrain.parquet", data / "sparkov/fraudTest.parquet"
    judge("Sparkov", out / "sparkov", {"data": past, "model": model}, {"data": future, "history": past})

    spec = load_spec("sparkov").model_copy(update={"hindsight": "day"})
    training = {"data": past, "model": model, "spec": spec}
    judge("Sparkov, with hindsight", out / "hindsight", training, {"data": future, "history": past})

    old, new = pd.read_parquet(past), pd.read_parquet(future)
    cards = np.unique(np.append(old["cc_num"], new["cc_num"]))
    unseen = np.random.default_rng(0).choice(cards, len(cards) // 5, replace=False)
    old[~old["cc_num"].isin(unseen)].to_parquet(out / "four-fifths.parquet")
    new[new["cc_num"].isin(unseen)].to_parquet(out / "one-fifth.parquet")
    training = {"data": out / "four-fifths.parquet", "model": model}
    judge("Sparkov, unseen cards", out / "unseen", training, {"data": out / "one-fifth.parquet", "history": past})

    day = new[new["trans_date_trans_time"].str.startswith("2020-09-15")]
    day[~day["cc_num"].isin(day["cc_num"][day["is_fraud"] == 1])].to_parquet(out / "honest-day.parquet")
    cold = fraudray.score(
        out / "honest-day.parquet", model=out / "sparkov/model", out=out / "cold", cold_start=True, overwrite=True
    )
    print(f"Sparkov, one day of honest cards without history: {cold.alerts} alerts on {cold.rows_scored:,} rows")


def european(data: Path, out: Path, model: str) -> None:
    rows = pd.read_parquet(data / "european/creditcard.parquet")
    rows[:EUROPEAN_TRAINING_ROWS].to_parquet(past := out / "european-past.parquet")
    rows[EUROPEAN_TRAINING_ROWS:].to_parquet(future := out / "european-future.parquet")
    runs = [
        judge(
            f"European, seed {seed}",
            out / "european",
            {"data": past, "model": model, "settings": {"seed": seed}},
            {"data": future},
        )
        for seed in range(3)
    ]
    means = pd.DataFrame(runs)[["average_precision", "roc_auc"]].mean()
    print(f"European, mean: AP {means['average_precision']:.4f}, ROC AUC {means['roc_auc']:.4f}")


def transactions50k(data: Path, out: Path, model: str) -> None:
    name, cut = "transactions50k", "2023-10-20"
    judge(name, out / name, {"data": data / name, "model": model, "until": cut}, {"data": data / name, "since": cut})


def main(data: Path, out: Path, model: str = DEFAULT_MODEL) -> None:
    out.mkdir(parents=True, exist_ok=True)
    with fraudray.ray_session():
        for study in (european, sparkov, transactions50k):
            study(data, out, model)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:4])
