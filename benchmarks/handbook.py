"""The default model under the Fraud Detection Handbook's four-fold protocol: train 7 days, wait 7, test 7.

python benchmarks/handbook.py DATA OUT
"""

import sys
from pathlib import Path

import pandas as pd

import fraudray

WEEKS = ("2018-07-25", "2018-08-01", "2018-08-08", "2018-08-15")
DAY, WEEK = pd.Timedelta(days=1), pd.Timedelta(days=7)


def labels_to_judge(rows: pd.DataFrame, start: pd.Timestamp) -> pd.DataFrame:
    """The test week, less each day's cards that are known to be compromised by then."""
    day = rows["TX_DATETIME"].dt.normalize()
    first_fraud = day[(rows["TX_FRAUD"] == 1) & (day >= start)].groupby(rows["CUSTOMER_ID"]).min()
    is_known = rows["CUSTOMER_ID"].map(first_fraud) <= day - WEEK - DAY
    return rows[day.between(start + 2 * WEEK, start + 3 * WEEK - DAY) & ~is_known]


def main(data: Path, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    source, found = data / "handbook/transactions.parquet", []
    rows = pd.read_parquet(source).astype({"TX_DATETIME": "datetime64[ns]"})
    with fraudray.ray_session():
        for start in map(pd.Timestamp, WEEKS):
            model = fraudray.train(source, since=start, until=start + WEEK, out=out / "model", overwrite=True).out
            tested = {"since": start + 2 * WEEK, "until": start + 3 * WEEK}
            scores = fraudray.score(source, model=model, **tested, out=out / "scores", overwrite=True).out
            labels_to_judge(rows, start).to_parquet(labels := out / "labels.parquet")
            metrics = fraudray.evaluate(scores, labels=labels, out=out / "evaluation", overwrite=True).metrics
            found.append(
                {k: metrics[k] for k in ("rows", "frauds", "average_precision", "roc_auc", "card_precision_at_k")}
            )
    print(table := pd.DataFrame(found, WEEKS), table.mean(), sep="\n")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]))
