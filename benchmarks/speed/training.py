"""The parts that train the default model."""

import os
import re
import subprocess
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.speed.bench import Bench
from tools.markdown import REPOSITORY

_TIMED = """fraudray() { TIMEFORMAT="took $1 %R"; time command fraudray "$@"; }\ntrap 'kill $server' EXIT\n"""


def train(bench: Bench) -> None:
    ours = partial(bench.train, bench.sparkov / "fraudTrain.parquet")
    bench.compare("train", {"fraudray": ours, "Stock LightGBM": bench.fit_reference})


def large_train(bench: Bench) -> None:
    rows = {"1.3M rows": bench.sparkov / "fraudTrain.parquet", "18.9M rows": bench.copies(10)}
    works = {name: partial(bench.train, files) for name, files in (rows | {"100.3M rows": bench.copies(53)}).items()}
    bench.compare("large_train", works, once="100.3M rows")


def tutorial(bench: Bench) -> None:
    """The tutorial's own commands up to its first model, and then its retraining."""
    blocks = re.findall(r"```sh\n(.*?)```", (REPOSITORY / "docs/tutorial.md").read_text(), re.DOTALL)
    first, again = (
        next(number for number, block in enumerate(blocks) if block.startswith(f"fraudray {verb} "))
        for verb in ("train", "retrain")
    )
    script, seconds = "".join([_TIMED, *blocks[: first + 1], blocks[again]]), defaultdict(list)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for _ in range(bench.rounds):
        (folder := bench.fresh()).mkdir()
        done = subprocess.run(["bash", "-ec", script], cwd=folder, env=environment, capture_output=True, check=True)
        for verb, took in re.findall(r"took (train|retrain) (\S+)", done.stderr.decode()):
            seconds[verb].append(float(took))
    rows = [(f"`{verb}`", str(len(times)), f"{median(times):.1f} s") for verb, times in seconds.items()]
    bench.report("tutorial", ("", "Runs", "Whole process"), rows)
