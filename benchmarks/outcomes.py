"""What analysts' outcomes add to average precision, in a simulated month whose top cases are reviewed each day.

python -m benchmarks.outcomes OUT

One model scores April twice: with the chargebacks alone, and with the earlier days' review files too. The simulated
analyst is never wrong.
"""

import sys
from pathlib import Path
from typing import Any

import pandas as pd
import yaml
from sklearn.metrics import average_precision_score

import fraudray
from tools.results import write_table

CUT, END = "2025-04-01", "2025-05-01"
CARDS, CASES = 1000, 10


def main(out: Path) -> None:
    fraudray.simulate(out=(lake := out / "lake"), layout="payments", cards=CARDS, days=120, seed=0)
    spec = fraudray.Spec.model_validate(yaml.safe_load((lake / "spec.yaml").read_text()) | {"label_delay": "7d"})
    data, feed, model = lake / "payments", lake / "chargebacks", out / "model"
    fraudray.train(data, spec=spec, until=CUT, labels=feed, labels_until=CUT, out=model)
    rows, events = pd.read_parquet(data).drop_duplicates("txn_id"), pd.read_parquet(feed)
    frauds = set(events["txn_id"]) - set(events["txn_id"][events["status"] == "reversed"])
    options: dict[str, Any] = {"model": model, "labels_until": END, "reasons": False}
    fraudray.score(data, since=CUT, until=END, labels=feed, out=out / "alone", **options)

    reviews: list[Path] = []
    for day in pd.date_range(CUT, END, inclusive="left").strftime("%Y-%m-%d"):
        fraudray.score(data, date=day, labels=[feed, *reviews], cases=CASES, out=out / "nights" / day, **options)
        review = pd.read_csv(out / "nights" / day / "_review.csv")
        review["outcome"] = review["txn_id"].isin(frauds).map({True: "fraud", False: "legitimate"})
        reviews.append(out / f"review-{day}.csv")
        review.to_csv(reviews[-1], index=False)

    judged = rows["txn_id"][(rows["status"] == "approved") & (rows["type"] == "purchase")]
    confirmed = sum((pd.read_csv(path)["outcome"] == "fraud").sum() for path in reviews)
    lines = []
    for title, folders, known in (
        ("Chargebacks alone", [out / "alone"], 0),
        (f"And the outcomes of {CASES} cases a day", sorted((out / "nights").iterdir()), confirmed),
    ):
        scores = pd.concat(pd.read_parquet(folder, columns=["txn_id", "score"]) for folder in folders).merge(judged)
        labels = scores["txn_id"].isin(frauds)
        precision = average_precision_score(labels, scores["score"])
        lines.append([title, f"{len(scores):,}", f"{labels.sum():,}", f"{known:,}", f"{precision:.4f}"])
    header = ["Labels", "Rows", "Frauds", "Confirmed in review", "Average precision"]
    write_table("outcomes", "python -m benchmarks.outcomes OUT", header, lines)


if __name__ == "__main__":
    with fraudray.ray_session():
        main(Path(sys.argv[1]))
