"""The peak memory of `evaluate` on 30 nights of a million rows each, which must stay under 4 GiB.

    python -m benchmarks.month FOLDER [ROWS_A_NIGHT]

The transactions and scores are made up, and written to FOLDER (about 2 GB) unless they are there. Each case is one
process, which starts no other.
"""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from fraudray import Spec
from tests.support.made_scores import write_scores
from tools.results import write_table

NIGHTS, ROWS_A_NIGHT, LIMIT_GIB = pd.date_range("2025-05-01", periods=30), 1_000_000, 4
SPEC = Spec(
    id="id",
    time="time",
    card="card",
    amount="amount",
    category="category",
    label="label",
    label_applies="status = 'approved'",
    label_status="event",
    reversed=("reversed",),
)


def write_night(folder: Path, night: pd.Timestamp, size: int) -> None:
    random, name = np.random.default_rng(night.day), f"date={night:%F}"
    margins = random.normal(-8, 2.5, size)
    rows = pd.DataFrame(
        {
            "id": f"txn_{night:%Y%m%d}_" + pd.Series(random.permutation(size) + 10**12).astype(str),
            "time": night + pd.to_timedelta(np.sort(random.integers(0, 86_400, size)), "s"),
            "card": random.integers(0, 3 * size, size) + 10**9,
            "amount": random.lognormal(3, 1, size).round(2),
            "category": pd.Categorical.from_codes(random.integers(0, 20, size), [f"kind {n}" for n in range(20)]),
            "country": pd.Categorical.from_codes(random.integers(0, 4, size), ["DE", "HU", "JP", "US"]),
            "status": pd.Categorical.from_codes(random.binomial(1, 0.05, size), ["approved", "declined"]),
            "label": random.random(size) < expit(margins),
        }
    )
    frauds = rows[rows["label"]]
    reports = frauds[["id"]].assign(event="opened")
    reports["reported_at"] = frauds["time"] + pd.to_timedelta(random.integers(1, 30, len(frauds)), "D")
    reversals = reports[::20].assign(event="reversed", reported_at=lambda its: its["reported_at"] + pd.Timedelta("5D"))
    vendor = rows[["id"]].assign(score=(1000 * expit(margins + random.normal(4, 2, size))).round())
    for kind, table in (("dumps", rows), ("chargebacks", pd.concat([reports, reversals])), ("vendor", vendor)):
        (folder / kind).mkdir(parents=True, exist_ok=True)
        table.to_parquet(folder / kind / f"{night:%F}.parquet", index=False)
    scores = rows[["id", "time"]].assign(score=expit(margins), shadow_score=expit(margins + random.normal(0, 1, size)))
    write_scores(folder / "scores" / name, folder / f"dumps/{night:%F}.parquet", SPEC, scores, f"m{night.day // 16}")


def main(folder: Path, size: int) -> None:
    for night in NIGHTS:
        if not (folder / f"scores/date={night:%F}").exists():
            write_night(folder, night, size)
    feed = ["--labels", folder / "chargebacks", "--labels-until", "2025-06-29"]
    cases = {
        "A chargeback feed, with a champion file and `--by`": [
            *feed,
            "--champion",
            folder / "vendor",
            "--by",
            "country",
        ],
        "Labelled dumps": ["--labels", folder / "dumps"],
    }
    peaks, rows = [], []
    for name, options in cases.items():
        command = [sys.executable, "-m", "fraudray", "evaluate", folder / "scores", *options]
        command += ["--out", folder / "evaluation", "--overwrite"]
        # The kernel's own record of the peak misses no spike, as sampling can.
        _, status, usage = os.wait4(os.posix_spawn(sys.executable, list(map(str, command)), os.environ), 0)
        if status:
            sys.exit(f"{name}: evaluate failed")
        peaks.append(usage.ru_maxrss / 2**20)
        rows.append((name, f"{usage.ru_utime + usage.ru_stime:.0f} s", f"{peaks[-1]:.2f} GiB"))
        print(*rows[-1], sep="; ", flush=True)
    if size == ROWS_A_NIGHT:
        write_table("month", "python -m benchmarks.month OUT", ("Labels", "CPU time", "Peak memory"), rows)
    sys.exit(max(peaks) >= LIMIT_GIB)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else ROWS_A_NIGHT)
