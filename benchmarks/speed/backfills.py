"""The parts in which every row that is read is scored."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.speed import layouts
from benchmarks.speed.bench import SMALL_STORE, Bench, Environment, on_nodes
from tools.timings import Run


def _all_of(bench: Bench, rows: Path, environment: Environment = None, **options: object) -> Callable[[], Run]:
    return partial(bench.whole, partial(bench.job, rows, cold_start=True, **options), environment)


def backfill(bench: Bench) -> None:
    rows = bench.sparkov
    _all_of(bench, rows)()  # to fill the compile cache
    works: dict[str, Callable[[], Run]] = {
        "fraudray": _all_of(bench, rows),
        "With no compile cache": lambda: _all_of(bench, rows, {"NUMBA_CACHE_DIR": str(bench.fresh())})(),
        "Polars": partial(bench.rival, "polars", rows),
        "Textbook Ray Data": partial(bench.rival, "ray", rows),
    }
    bench.compare("backfill", works)


def large_backfill(bench: Bench) -> None:
    works: dict[str, Callable[[], Run]] = {
        "fraudray": _all_of(bench, rows := bench.copies(10)),
        "With no reasons": _all_of(bench, rows, reasons=False),
        "Textbook Ray Data": partial(bench.rival, "ray", rows),
    }
    bench.compare("large_backfill", works, once="Textbook Ray Data")


def growth(bench: Bench) -> None:
    works = {f"{n * 1.893:.1f}M rows": _all_of(bench, bench.copies(n), SMALL_STORE) for n in (1, 10, 53)}
    bench.compare("growth", works, once="100.3M rows")


def shapes(bench: Bench) -> None:
    works = {name: _all_of(bench, rows) for name, rows in layouts.shapes(bench.sparkov, bench.out).items()}
    bench.compare("shapes", works)


def nodes(bench: Bench) -> None:
    """The whole process includes the cluster's start, and its warming on a tenth of the rows."""
    files = sorted(bench.copies(10).iterdir())
    jobs = [bench.job(data, cold_start=True) for data in ([files[0], files[-1]], files)]  # two files warm every node
    works = dict(on_nodes(count, cores, "score", *jobs) for count, cores in ((2, 2), (1, 2), (1, 1)))
    bench.compare("nodes", works)
