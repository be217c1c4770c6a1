"""What the parts share: their data, their models, and the ways to run fraudray and its rivals."""

import json
import os
import secrets
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from uuid import uuid4

from benchmarks.speed import layouts
from benchmarks.speed.measuring import run, side_by_side
from tools.markdown import table
from tools.results import write_headline, write_table
from tools.timings import Run, timing_table

Job = dict[str, Any]  # the arguments of `score`, or of another "verb"; "data" is the first
Environment = Mapping[str, str] | None
# So that the memory of a process is its own, and not that of Ray's shared store.
SMALL_STORE = {"RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": str(2 << 30)}


@dataclass(frozen=True)
class Bench:
    """`out` keeps the data and models that are made, for the next run. Its `passing` holds what one part needs."""

    data: Path
    out: Path
    peers: Path
    rounds: int
    scale: float

    @cached_property
    def sparkov(self) -> Path:
        return self.data / "sparkov" if self.scale == 1 else layouts.fewer_cards(self.data, self.out, self.scale)

    @cached_property
    def model(self) -> Path:
        """The default one."""
        if not (model := self.out / "model").exists():
            self.train(self.sparkov / "fraudTrain.parquet", model)
        return model

    @cached_property
    def reference(self) -> Path:
        """The rivals' model."""
        if not (model := self.out / "reference.txt").exists():
            self.fit_reference(model)
        return model

    def fresh(self) -> Path:
        (self.out / "passing").mkdir(exist_ok=True)
        return self.out / "passing" / uuid4().hex

    def clear(self) -> None:
        shutil.rmtree(self.out / "passing", ignore_errors=True)

    def copies(self, copies: int) -> Path:
        return layouts.enlarged(self.sparkov, self.out, copies)

    def compare(
        self, part: str, works: Mapping[str, Callable[[], Run]], once: str = "", ratios_only: bool = False
    ) -> list[Run]:
        """Time the works in turns, and write the part's table. `ratios_only` is for a time that another part gives."""
        results = side_by_side(works, self.rounds, once)
        self.report(part, *timing_table(dict(zip(works, results, strict=True)), ratios_only))
        return results

    def report(self, part: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        if self.scale == 1:
            write_table(part, f"make bench PARTS={part}", header, rows)
        else:
            print(table(header, rows), flush=True)

    def headline(self, part: str, text: str) -> None:
        if self.scale == 1:
            write_headline(part, text)

    def train(self, rows: Path, model: Path | None = None, *options: object) -> Run:
        return run(["-m", "fraudray", "train", rows, "--out", model or self.fresh(), *options])

    def fit_reference(self, model: Path | None = None) -> Run:
        rows = self.sparkov / "fraudTrain.parquet"
        return by_its_own_clock("benchmarks.rivals.reference", rows, model or self.fresh())

    def rival(self, name: str, rows: Path, *options: str) -> Run:
        python = self.peers if name == "spark" else sys.executable
        return run(
            ["-m", f"benchmarks.rivals.with_{name}", self.reference, rows, self.fresh(), *options], python=python
        )

    def job(self, data: object, **options: object) -> Job:
        return {"data": data, "model": options.get("model") or self.model, "out": self.fresh()} | options

    def whole(self, job: Callable[[], Job], environment: Environment = None) -> Run:
        """The job as a command, with Ray's start and end."""
        return run(command_for(job()), environment)

    def running(
        self, job: Callable[[], Job], warming: Callable[[], Job] | None = None, environment: Environment = None
    ) -> Run:
        """The job on a Ray that has just done its like, with the time and memory of the whole command beside it."""
        jobs = (json.dumps(one(), default=str) for one in (warming or job, job))
        warm = by_its_own_clock("benchmarks.speed.running", *jobs, environment=environment).warm
        return replace(self.whole(job, environment), warm=warm)

    def cached(self, night: Callable[[], Job], night_before: Job) -> Callable[[], Job]:
        """The night, each time with a cache of its own as the night before has left it."""
        os.environ.setdefault("FRAUDRAY_KEY", secrets.token_hex(32))
        filled = self.fresh()
        self.whole(lambda: night_before | {"cache": filled, "cold_start": True})
        copy = partial(shutil.copytree, filled, copy_function=os.link)
        return lambda: night() | {"cache": copy(self.fresh())}


def on_nodes(count: int, cores: int, verb: str, *jobs: Job) -> tuple[str, Callable[[], Run]]:
    """A table's line for some jobs on a cluster of one-CPU nodes, and what times the last of them."""
    arguments = [count, cores, verb, *(json.dumps(job, default=str) for job in jobs)]
    token = {"RAY_AUTH_TOKEN": secrets.token_hex()}
    work = partial(by_its_own_clock, "benchmarks.speed.nodes", *arguments, environment=token)
    return f"{count} node(s) on {cores} core(s)", work


def command_for(options: Job) -> list[object]:
    """A job as Python's arguments."""
    words = [options.pop("verb", "score"), options.pop("data")]
    for name, value in options.items():
        for one in value if isinstance(value, list) else [value]:
            flag = f"--{'no-' * (one is False)}{name.replace('_', '-')}"
            words += [flag] if isinstance(one, bool) else [flag, one]
    return ["-m", "fraudray", *words]


def by_its_own_clock(module: str, *arguments: object, environment: Environment = None) -> Run:
    """A program that prints its seconds last."""
    done = run(["-m", module, *arguments], environment)
    return replace(done, warm=float(done.output.splitlines()[-1]))
