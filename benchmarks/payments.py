"""Accuracy on the payments lake, with default settings. Models and scores stay in OUT.

python benchmarks/payments.py DATA OUT [spec|hindsight|init|nights...]

It trains on the rows and chargebacks from before 1 May, and judges the approved purchases of the next 60 days.
`nights` also scores each night from only the folders that had arrived by then.
"""

import sys
from pathlib import Path
from typing import Any

import pandas as pd
import yaml
from sklearn.metrics import average_precision_score

import fraudray

CUT, END = "2025-05-01", "2025-06-30"


def judged_rows(lake: Path) -> pd.Series:
    """Whether each test row has a chargeback that was never reversed, by its id."""
    rows, events = pd.read_parquet(lake / "payments").drop_duplicates("txn_id"), pd.read_parquet(lake / "chargebacks")
    rows = rows[rows["auth_time"].between(CUT, END, "left") & (rows["status"] == "approved")]
    ids = rows["txn_id"][rows["type"] == "purchase"]
    frauds = set(events["txn_id"]) - set(events["txn_id"][events["status"] == "reversed"])
    return ids.isin(frauds).set_axis(ids)


def report(title: str, folders: list[Path], labels: pd.Series) -> None:
    scores = pd.concat(pd.read_parquet(folder, columns=["txn_id", "score", "alert"]) for folder in folders)
    scores = scores.drop_duplicates("txn_id").set_index("txn_id").loc[labels.index]
    print(
        f"{title}: AP {average_precision_score(labels, scores['score']):.4f} on {len(labels):,} rows with "
        f"{labels.sum()} frauds; alerts' mean score {scores['score'][scores['alert']].mean():.3f}, and their fraud "
        f"rate {labels[scores['alert']].mean():.3f}",
        flush=True,
    )


def judge(title: str, keys: dict[str, Any], lake: Path, out: Path, by_night: bool) -> None:
    spec, model, labels = fraudray.Spec.model_validate(keys), out / "model", judged_rows(lake)
    days, feed = sorted((lake / "payments").iterdir()), sorted((lake / "chargebacks").iterdir())

    def known_by(day: str) -> dict[str, Any]:
        return {"labels": [folder for folder in feed if folder.name < f"dt={day}"], "labels_until": day}

    fraudray.train(days, spec=spec, until=CUT, **known_by(CUT), out=model, overwrite=True)
    with_labels = known_by(END) if spec.uses_labels else {}
    fraudray.score(days, since=CUT, model=model, **with_labels, out=out / "scores", overwrite=True)
    report(title, [out / "scores"], labels)
    if by_night:
        nights = [day for day in days if day.name >= f"dt={CUT}"]
        for night in nights:
            given = known_by(night.name.removeprefix("dt=")) if spec.uses_labels else {}
            history = days[: days.index(night)]
            fraudray.score(night, history=history, model=model, **given, out=out / night.name, overwrite=True)
        report(f"{title}, night by night", [out / night.name for night in nights], labels)


def main(data: Path, out: Path, parts: list[str]) -> None:
    lake = data / "payments"
    specs = {"spec": (written := yaml.safe_load((lake / "spec.yaml").read_text()))}
    specs["hindsight"] = written | {"hindsight": "day"}
    with fraudray.ray_session():
        if "init" in parts:
            feed = [folder for folder in (lake / "chargebacks").iterdir() if folder.name < f"dt={CUT}"]
            proposed = fraudray.init(lake / "payments", labels=feed)
            specs["init"] = yaml.safe_load(proposed.text) | {"rates": written["rates"]}
        for name in filter(parts.__contains__, specs):
            judge(f"Payments, {name}", specs[name], lake, out / name, "nights" in parts and name != "init")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:] or ["spec", "hindsight", "init", "nights"])
