"""The times and memory of a speed benchmark's runs, and their table. It needs only the standard library."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Run:
    """One run of a process, or several summed up. Times are seconds, and memory is peak resident GiB."""

    whole: float  # from the process's start to its exit
    driver: float
    worker: float  # the largest other process
    warm: float | None = None  # the same work without start-up, where that was measured
    count: int = 1
    output: str = ""


def summed_up(runs: Sequence[Run]) -> Run:
    """The median times and the peak memory."""
    warm = [run.warm for run in runs if run.warm is not None]
    return Run(
        whole=statistics.median(run.whole for run in runs),
        driver=max(run.driver for run in runs),
        worker=max(run.worker for run in runs),
        warm=statistics.median(warm) if warm else None,
        count=len(runs),
    )


def timing_table(runs: Mapping[str, Run], ratios_only: bool = False) -> tuple[list[str], list[list[str]]]:
    """A table's header and rows. A ratio is to the first row of its own column, so it compares like with like."""

    def times(seconds: list[float | None]) -> list[str]:
        return [_time(spent, seconds[0], ratios_only, is_first=not place) for place, spent in enumerate(seconds)]

    columns = {
        "": list(runs),
        "Runs": [str(run.count) for run in runs.values()],
        "Whole process": times([run.whole for run in runs.values()]),
        "Without start-up": times([run.warm for run in runs.values()]),
        "Driver, largest worker (GiB)": [f"{run.driver:.2f}, {run.worker:.2f}" for run in runs.values()],
    }
    filled = {title: cells for title, cells in columns.items() if any(cells)}
    return list(filled), [list(row) for row in zip(*filled.values(), strict=True)]


def _time(seconds: float | None, first: float | None, ratios_only: bool, is_first: bool) -> str:
    if seconds is None:
        return ""
    if is_first or first is None:
        return "1x" if is_first and ratios_only else f"{seconds:.1f} s"
    return f"{seconds / first:.2f}x" if ratios_only else f"{seconds:.1f} s ({seconds / first:.2f}x)"
