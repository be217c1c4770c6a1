"""Accuracy on the public data sets, with default settings. Models and scores stay in OUT.

python -m benchmarks.accuracy DATA OUT [MODEL]

With another MODEL than the default, it only prints its table.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import fraudray
from fraudray.config.specs import load_spec
from fraudray.models.registry import DEFAULT_MODEL
from tools.markdown import table
from tools.results import precision_with_interval, write_headline, write_table

EUROPEAN_TRAINING_ROWS = 227_845
SPARKOV, EUROPEAN = "Regenerated Sparkov", "European, last 20%, mean of three seeds"
COLUMNS = ("Test rows", "AP", "ROC AUC", "Alerts' mean score", "Alerts' fraud rate")
Figures = dict[str, float]


def judge(out: Path, training: dict[str, Any], scoring: dict[str, Any]) -> Figures:
    fraudray.train(**training, out=out / "model", overwrite=True)
    fraudray.score(**scoring, model=out / "model", out=out / "scores", overwrite=True)
    metrics = fraudray.evaluate(out / "scores", labels=scoring["data"], out=out / "evaluation", overwrite=True).metrics
    print(f"{out.name}: AP {precision_with_interval(metrics)}", flush=True)
    (low, high), alerts = metrics["intervals"]["average_precision"], metrics["calibration"]["alerts"]
    ranking = {"ap": metrics["average_precision"], "low": low, "high": high, "auc": metrics["roc_auc"]}
    return ranking | {"predicted": alerts["predicted"], "observed": alerts["observed"]}


def sparkov(data: Path, out: Path, model: str) -> Iterator[tuple[str, Figures]]:
    past, future = data / "sparkov/fraudTrain.parquet", data / "sparkov/fraudTest.parquet"
    yield SPARKOV, judge(out / "sparkov", {"data": past, "model": model}, {"data": future, "history": past})

    spec = load_spec("sparkov").model_copy(update={"hindsight": "day"})
    training = {"data": past, "model": model, "spec": spec}
    yield "The same with `hindsight: day`", judge(out / "hindsight", training, {"data": future, "history": past})

    old, new = pd.read_parquet(past), pd.read_parquet(future)
    cards = np.unique(np.append(old["cc_num"], new["cc_num"]))
    unseen = np.random.default_rng(0).choice(cards, len(cards) // 5, replace=False)
    old[~old["cc_num"].isin(unseen)].to_parquet(out / "four-fifths.parquet")
    new[new["cc_num"].isin(unseen)].to_parquet(out / "one-fifth.parquet")
    training = {"data": out / "four-fifths.parquet", "model": model}
    scoring = {"data": out / "one-fifth.parquet", "history": past}
    yield "Sparkov, on cards that training never saw", judge(out / "unseen", training, scoring)

    day = new[new["trans_date_trans_time"].str.startswith("2020-09-15")]
    day[~day["cc_num"].isin(day["cc_num"][day["is_fraud"] == 1])].to_parquet(out / "honest-day.parquet")
    cold = fraudray.score(
        out / "honest-day.parquet", model=out / "sparkov/model", out=out / "cold", cold_start=True, overwrite=True
    )
    print(f"Sparkov, one day of honest cards without history: {cold.alerts} alerts on {cold.rows_scored:,} rows")


def european(data: Path, out: Path, model: str) -> Iterator[tuple[str, Figures]]:
    yield EUROPEAN, european_means(data, out, model)


def european_means(data: Path, out: Path, model: str, settings: dict[str, Any] | None = None) -> Figures:
    rows = pd.read_parquet(data / "european/creditcard.parquet")
    rows[:EUROPEAN_TRAINING_ROWS].to_parquet(past := out / "european-past.parquet")
    rows[EUROPEAN_TRAINING_ROWS:].to_parquet(future := out / "european-future.parquet")
    seeded = ({"data": past, "model": model, "settings": (settings or {}) | {"seed": seed}} for seed in range(3))
    return dict(pd.DataFrame([judge(out / "european", training, {"data": future}) for training in seeded]).mean())


def transactions50k(data: Path, out: Path, model: str) -> Iterator[tuple[str, Figures]]:
    name, cut = "transactions50k", "2023-10-20"
    training = {"data": data / name, "model": model, "until": cut}
    yield f"`{name}`, from {cut}", judge(out / name, training, {"data": data / name, "since": cut})


def main(data: Path, out: Path, model: str = DEFAULT_MODEL) -> None:
    out.mkdir(parents=True, exist_ok=True)
    with fraudray.ray_session():
        results = dict(row for study in (sparkov, european, transactions50k) for row in study(data, out, model))
    cells = ("{ap:.4f} ({low:.3f} to {high:.3f})", "{auc:.4f}", "{predicted:.2f}", "{observed:.2f}")
    rows = [(title, *(cell.format(**figures) for cell in cells)) for title, figures in results.items()]
    if model != DEFAULT_MODEL:
        print(table(COLUMNS, rows))
        return
    write_table("accuracy", "python -m benchmarks.accuracy DATA OUT", COLUMNS, rows)
    simulated, real = results[SPARKOV]["ap"], results[EUROPEAN]["ap"]
    write_headline("accuracy", f"{simulated:.3f} on regenerated Sparkov; {real:.2f} on the European cardholders")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:4])
