"""ASHA beside the full search: the same space, and the same trials.

python benchmarks/asha.py DATA OUT
"""

import sys
from pathlib import Path

import fraudray

TRIALS, UNTIL = 20, "2019-04-01"


def main(data: Path, out: Path) -> None:
    spent = {}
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
            spent[asha] = sum(trial["cpu_seconds"] for trial in result.trials)
            print(
                f"{'ASHA' if asha else 'Full search'}: AP {result.best['average_precision']:.4f} "
                f"(trial {result.best['number']}; the defaults {result.trials[0]['average_precision']:.4f}), "
                f"{spent[asha]:.0f} CPU seconds",
                flush=True,
            )
    print(f"ASHA took {spent[True] / spent[False]:.2f} of the CPU time")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]))
