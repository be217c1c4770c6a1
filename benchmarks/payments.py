"""Accuracy on the payments lake, with default settings. Models and scores stay in OUT.

python -m benchmarks.payments DATA OUT [specs] [nights]

It trains on the rows and chargebacks from before 1 May, and judges the approved purchases of the next 60 days.
`specs` scores those in one run, and `nights` scores each night from only the folders that had arrived by then.
"""

import sys
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import yaml
from sklearn.metrics import average_precision_score

import fraudray
from tools.results import write_headline, write_table

CUT, END = "2025-05-01", "2025-06-30"
TITLES = {
    "spec": "The lake's `spec.yaml`",
    "hindsight": "The same with `hindsight: day`",
    "init": "That of `init`, with the rates filled in",
}


class Figures(NamedTuple):
    average_precision: float
    alerts_score: float
    alerts_fraud_rate: float


def judged_rows(lake: Path) -> pd.Series:
    """Whether each test row has a chargeback that was never reversed, by its id."""
    rows, events = pd.read_parquet(lake / "payments").drop_duplicates("txn_id"), pd.read_parquet(lake / "chargebacks")
    rows = rows[rows["auth_time"].between(CUT, END, "left") & (rows["status"] == "approved")]
    ids = rows["txn_id"][rows["type"] == "purchase"]
    frauds = set(events["txn_id"]) - set(events["txn_id"][events["status"] == "reversed"])
    return ids.isin(frauds).set_axis(ids)


def measure(folders: list[Path], labels: pd.Series) -> Figures:
    scores = pd.concat(pd.read_parquet(folder, columns=["txn_id", "score", "alert"]) for folder in folders)
    scores = scores.drop_duplicates("txn_id").set_index("txn_id").loc[labels.index]
    alerts = scores["alert"]
    return Figures(
        average_precision_score(labels, scores["score"]), scores["score"][alerts].mean(), labels[alerts].mean()
    )


def judge(keys: dict[str, Any], lake: Path, out: Path, by_night: bool, **training: Any) -> Figures:
    spec, model, labels = fraudray.Spec.model_validate(keys), out / "model", judged_rows(lake)
    days, feed = sorted((lake / "payments").iterdir()), sorted((lake / "chargebacks").iterdir())

    def known_by(day: str) -> dict[str, Any]:
        return {"labels": [folder for folder in feed if folder.name < f"dt={day}"], "labels_until": day}

    fraudray.train(days, spec=spec, until=CUT, **known_by(CUT), **training, out=model, overwrite=True)
    if not by_night:
        with_labels = known_by(END) if spec.uses_labels else {}
        fraudray.score(days, since=CUT, model=model, **with_labels, out=out / "scores", overwrite=True)
        return measure([out / "scores"], labels)
    nights = [day for day in days if day.name >= f"dt={CUT}"]
    for night in nights:
        given = known_by(night.name.removeprefix("dt=")) if spec.uses_labels else {}
        history = days[: days.index(night)]
        fraudray.score(night, history=history, model=model, **given, out=out / night.name, overwrite=True)
    return measure([out / night.name for night in nights], labels)


def report(name: str, part: str, results: dict[str, Figures]) -> None:
    write_table(
        name,
        f"python -m benchmarks.payments DATA OUT {part}",
        ("Spec", "AP", "Alerts' mean score", "Alerts' fraud rate"),
        [(TITLES[spec], f"{ap:.3f}", f"{score:.2f}", f"{rate:.2f}") for spec, (ap, score, rate) in results.items()],
    )


def main(data: Path, out: Path, parts: list[str]) -> None:
    if unknown := set(parts) - {"specs", "nights"}:
        sys.exit(f"No part is called {min(unknown)}.")
    lake = data / "payments"
    written = yaml.safe_load((lake / "spec.yaml").read_text())
    specs = {"spec": written, "hindsight": written | {"hindsight": "day"}}
    with fraudray.ray_session():
        if "specs" in parts:
            feed = [folder for folder in (lake / "chargebacks").iterdir() if folder.name < f"dt={CUT}"]
            proposed = yaml.safe_load(fraudray.init(lake / "payments", labels=feed).text) | {"rates": written["rates"]}
            results = {
                name: judge(keys, lake, out / name, False) for name, keys in (specs | {"init": proposed}).items()
            }
            report("payments", "specs", results)
            usual, hindsight = (results[name].average_precision for name in specs)
            write_headline("payments", f"{usual:.2f}; {hindsight:.2f} with the rest of each day")
        if "nights" in parts:
            results = {name: judge(keys, lake, out / name, True) for name, keys in specs.items()}
            report("payments_by_night", "nights", results)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:] or ["specs", "nights"])
