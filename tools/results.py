"""How a benchmark writes its figures into the docs: between `<!-- measured: NAME -->` and `<!-- end -->`."""

import os
import platform
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from fraudray.version import __version__
from tools.markdown import REPOSITORY, table

RESULTS, README = REPOSITORY / "docs/results.md", REPOSITORY / "README.md"


def write_table(name: str, command: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table, and put it on the results page with its command and hardware."""
    text = f"{table(header, rows)}\n\n`{command}`, with fraudray {__version__} on {hardware()}."
    print(text, flush=True)
    _fill(RESULTS, name, f"\n\n{text}\n\n")


def write_headline(name: str, text: str) -> None:
    """Put a figure in the README."""
    _fill(README, name, text)


def _fill(page: Path, name: str, text: str) -> None:
    before, start, rest = page.read_text(encoding="utf-8").partition(f"<!-- measured: {name} -->")
    old, end, after = rest.partition("<!-- end -->")
    if not end or "<!-- measured:" in old:
        raise ValueError(f"{page} has no pair of markers for '{name}'.")
    page.write_text(before + start + text + end + after, encoding="utf-8")


def hardware() -> str:
    """The cores that this process may use, and the machine's memory."""
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()} with {gib:.0f} GiB"


def precision_with_interval(metrics: Mapping[str, Any]) -> str:
    """An evaluation's average precision, with its 95% interval."""
    low, high = metrics["intervals"]["average_precision"]
    return f"{metrics['average_precision']:.4f} ({low:.3f} to {high:.3f})"
