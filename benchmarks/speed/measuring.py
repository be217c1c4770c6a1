"""Times and peak memory, for the speed benchmarks. Needs only the standard library until a process is watched."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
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
    whole: float  # the seconds of the whole process, where those above are of a part
    driver: float
    worker: float  # the largest other process
    together: float  # pages that processes share are counted for each
    cores: float  # busy on average, over the whole machine
    output: str


def run(
    arguments: Sequence[object], environment: Mapping[str, str] | None = None, python: object = sys.executable
) -> Run:
    """A whole Python process, and all that it starts."""
    import psutil

    driver = worker = together = 0
    with tempfile.TemporaryFile("w+") as output:
        command, started = [str(python), *map(str, arguments)], time.perf_counter()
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
        return Run(seconds, seconds, driver / 2**30, worker / 2**30, together / 2**30, cores, output.read())


def side_by_side(title: str, works: Mapping[str, Callable[[], Run]], rounds: int = 3, once: str = "") -> list[Run]:
    """Each work's median times and peak memory.

    They run in turns, so that a machine's slow spells fall on all alike. Ratios are to the first. The work named `once`
    is too slow to repeat, and runs in the middle round.
    """
    runs: list[list[Run]] = [[] for _ in works]
    for turn in range(rounds):
        for its, (name, work) in zip(runs, works.items(), strict=True):
            if name != once or turn == rounds // 2:
                its.append(work())
    results = [_summed_up(its) for its in runs]
    print(f"{title:<52}   median   ratio    whole  cores  GiB: driver worker  all")
    for name, its, one in zip(works, runs, results, strict=True):
        speed = f"{one.seconds:6.1f} s  {one.seconds / results[0].seconds:5.2f}x {one.whole:6.1f} s   {one.cores:4.2f}"
        memory = f"{one.driver:4.2f}   {one.worker:4.2f}   {one.together:4.2f}"
        print(f"  {name:<50} {speed}        {memory}  ({', '.join(f'{each.seconds:.1f}' for each in its)})", flush=True)
    return results


def _summed_up(runs: Sequence[Run]) -> Run:
    medians = {name: statistics.median(getattr(one, name) for one in runs) for name in ("seconds", "whole", "cores")}
    peaks = {name: max(getattr(one, name) for one in runs) for name in ("driver", "worker", "together")}
    return replace(runs[-1], **medians, **peaks)
