"""Times and peak memory, for the speed benchmarks. Needs only the standard library until a process is watched."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import count

from tools.timings import Run, summed_up

_LOOKS_A_CENSUS = 5  # listing processes takes CPU from those that are timed


def median_seconds(work: Callable[[], object], rounds: int = 5) -> float:
    times = []
    for _ in range(rounds):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def run(
    arguments: Sequence[object], environment: Mapping[str, str] | None = None, python: object = sys.executable
) -> Run:
    """A whole Python process, and all that it starts."""
    import psutil

    driver = worker = 0
    with tempfile.TemporaryFile("w+") as output:
        command, started = [str(python), *map(str, arguments)], time.perf_counter()
        process = subprocess.Popen(command, env=os.environ | dict(environment or {}), stdout=output, stderr=output)
        watched = psutil.Process(process.pid)
        family = [watched]
        for look in count():
            with suppress(psutil.Error):
                if look % _LOOKS_A_CENSUS == 0:
                    family = [watched, *watched.children(recursive=True)]
                own, *others = (member.memory_info().rss for member in family)
                driver, worker = max(driver, own), max([worker, *others])
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.2)
                break
        seconds = time.perf_counter() - started
        output.seek(0)
        if process.returncode:
            raise RuntimeError(output.read())
        return Run(seconds, driver / 2**30, worker / 2**30, output=output.read())


def side_by_side(works: Mapping[str, Callable[[], Run]], rounds: int = 3, once: str = "") -> list[Run]:
    """Each work's median times and peak memory.

    They run in turns, so that a machine's slow spells fall on all alike. The work named `once` is too slow to repeat,
    and runs in the middle round.
    """
    runs: dict[str, list[Run]] = {name: [] for name in works}
    for turn in range(rounds):
        for name, work in works.items():
            if name != once or turn == rounds // 2:
                runs[name].append(work())
                print(f"{name}: {runs[name][-1].whole:.1f} s", flush=True)
    return list(map(summed_up, runs.values()))
