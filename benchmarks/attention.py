"""What `attention` adds to the default trees, on the protocols of the other accuracy benchmarks.

python -m benchmarks.attention DATA OUT [payments] [european] [sparkov] [handbook]

The public data sets share a table, which is written only if all three are run.
"""

import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

import fraudray
from benchmarks import accuracy, handbook, payments
from tools.markdown import table
from tools.results import write_table

TREES: dict[str, Any] = {"model": "lightgbm"}
VOTE: dict[str, Any] = {"model": "lightgbm+attention", "settings": {"vote": "learnt"}}
PUBLIC = {"european": accuracy.EUROPEAN, "sparkov": accuracy.SPARKOV, "handbook": "The Handbook, mean of four folds"}


def on_payments(lake: Path, out: Path) -> Iterator[tuple[str, ...]]:
    usual = yaml.safe_load((lake / "spec.yaml").read_text()) | {"lookback": "90d"}
    hindsight = usual | {"hindsight": "day"}
    cases = {
        "`lightgbm`": (usual, TREES),
        "`attention`": (usual, {"model": "attention"}),
        "`lightgbm+attention`, with `vote=learnt`": (usual, VOTE),
        "The same with `--cascade`": (usual, VOTE | {"cascade": True}),
        "`lightgbm`, with `hindsight: day`": (hindsight, TREES),
        "The vote, with `hindsight: day`": (hindsight, VOTE),
    }
    for number, (title, (keys, training)) in enumerate(cases.items()):
        started, folder = time.monotonic(), out / f"payments-{number}"
        precision = payments.judge(keys, lake, folder, by_night=False, **training).average_precision
        weights = json.loads((folder / "model/manifest.json").read_text())["training"]["choices"].get("vote", {})
        print(f"{title}: AP {precision:.4f} after {time.monotonic() - started:.0f} s", flush=True)
        yield title, f"{precision:.3f}", " and ".join(f"{weight:.2f}" for weight in weights.values())


def precision_on(part: str, data: Path, out: Path, training: dict[str, Any]) -> float:
    if part == "handbook":
        return handbook.measured(data, out, **training)["average_precision"]
    if part == "european":
        return accuracy.european_means(data, out, **training)["ap"]
    past, future = data / "sparkov/fraudTrain.parquet", data / "sparkov/fraudTest.parquet"
    return accuracy.judge(out / part, training | {"data": past}, {"data": future, "history": past})["ap"]


def main(data: Path, out: Path, parts: list[str]) -> None:
    if unknown := set(parts) - {"payments", *PUBLIC}:
        sys.exit(f"No part is called {min(unknown)}.")
    out.mkdir(parents=True, exist_ok=True)
    command, public = "python -m benchmarks.attention DATA OUT", [part for part in PUBLIC if part in parts]
    with fraudray.ray_session():
        if "payments" in parts:
            rows = list(on_payments(data / "payments", out))
            write_table("attention_payments", f"{command} payments", ("Model", "AP", "Weights"), rows)
        precisions = [[precision_on(part, data, out, model) for model in (TREES, VOTE)] for part in public]
    header = ("Test rows", "AP of `lightgbm`", "AP of the vote")
    rows = [(PUBLIC[part], *map("{:.4f}".format, pair)) for part, pair in zip(public, precisions, strict=True)]
    if len(public) == len(PUBLIC):
        write_table("attention_public", f"{command} {' '.join(public)}", header, rows)
    elif public:
        print(table(header, rows))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:] or ["payments", *PUBLIC])
