"""ASHA beside the full search: the same space, and the same trials.

python -m benchmarks.asha DATA OUT
"""

import sys
from pathlib import Path

import fraudray
from tools.results import write_table

TRIALS, UNTIL = 20, "2019-04-01"


def main(data: Path, out: Path) -> None:
    rows = []
    with fraudray.ray_session():
        for asha in (True, False):
            result = fraudray.tune(
                data / "sparkov/fraudTrain.parquet",
                until=UNTIL,
                trials=TRIALS,
                search="random",  # so that both try the same settings
                asha=asha,
                out=out / f"asha-{asha}",
                overwrite=True,
            )
            spent = sum(trial["cpu_seconds"] for trial in result.trials)
            best = f"{result.best['average_precision']:.4f} (trial {result.best['number']})"
            rows.append(("ASHA" if asha else "Every fold of every trial", best, f"{spent:.0f} s"))
    write_table("asha", "python -m benchmarks.asha DATA OUT", ("Search", "Best AP on the folds", "CPU time"), rows)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]))
