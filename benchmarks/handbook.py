"""The default model under the Fraud Detection Handbook's four-fold protocol: train 7 days, wait 7, test 7.

python -m benchmarks.handbook DATA OUT
"""

import sys
from pathlib import Path
from typing import Any

import pandas as pd

import fraudray
from tools.results import write_headline, write_table

WEEKS = ("2018-07-25", "2018-08-01", "2018-08-08", "2018-08-15")
BOOKS_BEST = {"average_precision": 0.687, "roc_auc": 0.879, "card_precision_at_k": 0.305}
DAY, WEEK = pd.Timedelta(days=1), pd.Timedelta(days=7)


def labels_to_judge(rows: pd.DataFrame, start: pd.Timestamp) -> pd.DataFrame:
    """The test week, less each day's cards that are known to be compromised by then."""
    day = rows["TX_DATETIME"].dt.normalize()
    first_fraud = day[(rows["TX_FRAUD"] == 1) & (day >= start)].groupby(rows["CUSTOMER_ID"]).min()
    is_known = rows["CUSTOMER_ID"].map(first_fraud) <= day - WEEK - DAY
    return rows[day.between(start + 2 * WEEK, start + 3 * WEEK - DAY) & ~is_known]


def measured(data: Path, out: Path, **training: Any) -> dict[str, float]:
    """The book's measures, as means over the folds."""
    out.mkdir(parents=True, exist_ok=True)
    source, folds = data / "handbook/transactions.parquet", []
    rows = pd.read_parquet(source).astype({"TX_DATETIME": "datetime64[ns]"})
    with fraudray.ray_session():
        for start in map(pd.Timestamp, WEEKS):
            learnt = {"since": start, "until": start + WEEK} | training
            model = fraudray.train(source, **learnt, out=out / "model", overwrite=True).out
            tested = {"since": start + 2 * WEEK, "until": start + 3 * WEEK}
            scores = fraudray.score(source, model=model, **tested, out=out / "scores", overwrite=True).out
            labels_to_judge(rows, start).to_parquet(labels := out / "labels.parquet")
            metrics = fraudray.evaluate(scores, labels=labels, out=out / "evaluation", overwrite=True).metrics
            folds.append({measure: metrics[measure] for measure in BOOKS_BEST})
    return dict(pd.DataFrame(folds).mean())


def main(data: Path, out: Path) -> None:
    models = {"fraudray, with `label_delay: 7d`": measured(data, out), "The book's best, as published": BOOKS_BEST}
    write_table(
        "handbook",
        "python -m benchmarks.handbook DATA OUT",
        ("Model", "AP", "ROC AUC", "Card precision at 100"),
        [(name, *(f"{value:.3f}" for value in figures.values())) for name, figures in models.items()],
    )
    ours, theirs = (figures["average_precision"] for figures in models.values())
    write_headline("handbook", f"{ours:.2f}; the book's best is {theirs:.2f}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]))
