"""Times and peak memory, for the speed benchmarks. Needs only the standard library until a process is watched."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

_LOOKS_A_CENSUS = 5  # listing processes takes CPU from those that are timed


def median_seconds(work: Callable[[], object], rounds: int = 5) -> float:
    times = []
    for _ in range(rounds):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


@dataclass(frozen=True)
class Run:
    """Memory is peak resident GiB."""

    seconds: float
    driver: float
    worker: float  # the largest other process
    together: float  # pages that processes share are counted for each
    cores: float  # busy on average, over the whole machine
    output: str


def run(arguments: Sequence[object], environment: Mapping[str, str] | None = None) -> Run:
    """A whole Python process, and all that it starts."""
    import psutil

    driver = worker = together = 0
    with tempfile.TemporaryFile("w+") as output:
        command, started = [sys.executable, *map(str, arguments)], time.perf_counter()
        process = subprocess.Popen(command, env=os.environ | dict(environment or {}), stdout=output, stderr=output)
        watched = psutil.Process(process.pid)
        psutil.cpu_percent()
        family = [watched]
        for look in count():
            with suppress(psutil.Error):
                if look % _LOOKS_A_CENSUS == 0:
                    family = [watched, *watched.children(recursive=True)]
                own, *others = (one.memory_info().rss for one in family)
                driver, worker, together = max(driver, own), max([worker, *others]), max(together, own + sum(others))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.2)
                break
        seconds, cores = time.perf_counter() - started, psutil.cpu_percent() / 100 * psutil.cpu_count()
        output.seek(0)
        if process.returncode:
            raise RuntimeError(output.read())
        return Run(seconds, driver / 2**30, worker / 2**30, together / 2**30, cores, output.read())


def side_by_side(title: str, works: Mapping[str, Callable[[], Run]], rounds: int = 3, once: str = "") -> None:
    """In turns, so that a machine's slow spells fall on all alike. Ratios are to the first.

    The work named `once` is too slow to repeat, and runs in the middle round.
    """
    runs: list[list[Run]] = [[] for _ in works]
    for turn in range(rounds):
        for its, (name, work) in zip(runs, works.items(), strict=True):
            if name != once or turn == rounds // 2:
                its.append(work())
    medians = [statistics.median(one.seconds for one in its) for its in runs]
    print(f"{title:<52}   median   ratio  cores  GiB: driver worker  all")
    for name, its, seconds in zip(works, runs, medians, strict=True):
        memory = "   ".join(
            f"{max(getattr(one, part) for one in its):4.2f}" for part in ("driver", "worker", "together")
        )
        each = ", ".join(f"{one.seconds:.1f}" for one in its)
        speed = f"{seconds:6.1f} s  {seconds / medians[0]:5.2f}x   {its[-1].cores:4.2f}"
        print(f"  {name:<50} {speed}        {memory}  ({each})", flush=True)
