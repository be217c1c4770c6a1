"""The parts in which every row that is read is scored, and training."""

import json
import secrets
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.speed import layouts
from benchmarks.speed.bench import SMALL_STORE, Bench, Environment, by_its_own_clock, ratio
from benchmarks.speed.measuring import Run

LAST_DAY = "2020-12-30"


def _all_of(bench: Bench, rows: Path, environment: Environment = None, **options: object) -> Callable[[], Run]:
    return partial(bench.whole, partial(bench.job, rows, cold_start=True, **options), environment)


def train(bench: Bench) -> None:
    ours = partial(bench.train, bench.sparkov / "fraudTrain.parquet")
    bench.compare("Training on fraudTrain", {"fraudray": ours, "LightGBM's fit alone": bench.fit_reference})


def large_train(bench: Bench) -> None:
    bench.compare("Training on 18.9M rows", {"fraudray": partial(bench.train, bench.copies(10))}, once="fraudray")


def backfill(bench: Bench) -> None:
    rows = bench.sparkov
    _all_of(bench, rows)()  # to fill the compile cache
    works: dict[str, Callable[[], Run]] = {
        "fraudray": _all_of(bench, rows),
        "with no compile cache": lambda: _all_of(bench, rows, {"NUMBA_CACHE_DIR": str(bench.fresh())})(),
        "Polars": partial(bench.rival, "polars", rows),
        "textbook Ray Data": partial(bench.rival, "ray", rows),
    }
    trees = (bench.model / "lightgbm/model.txt").read_text().count("\nTree=")
    ours, _, polars, textbook = bench.compare(f"Scoring 1.89M rows: our {trees} trees, their 400", works)
    bench.record("backfill, Ray Data", ratio(textbook, ours))
    bench.record("backfill, Polars", ratio(polars, ours))


def large_backfill(bench: Bench) -> None:
    works: dict[str, Callable[[], Run]] = {
        "fraudray": _all_of(bench, rows := bench.copies(10)),
        "with no reasons": _all_of(bench, rows, reasons=False),
        "textbook Ray Data": partial(bench.rival, "ray", rows),
    }
    ours, _, textbook = bench.compare("Scoring 18.9M rows", works, once="textbook Ray Data")
    bench.record("large backfill", ratio(textbook, ours))


def growth(bench: Bench) -> None:
    works = {f"{n * 1.893:.1f}M rows": _all_of(bench, bench.copies(n), SMALL_STORE) for n in (1, 10, 53)}
    bench.compare("Scoring with a 2 GiB object store", works, once="100.3M rows")


def stages(bench: Bench) -> None:
    """What the sizing table rests on."""
    jobs = {
        "All scored": bench.job(bench.copies(10), cold_start=True),
        "Mostly history": bench.job(bench.copies(53), date=LAST_DAY),
    }
    for name, job in jobs.items():
        bench.whole(job.copy)
        manifest = json.loads((job["out"] / "_manifest.json").read_text())
        written = sum(file.stat().st_size for file in job["out"].glob("*.parquet"))
        counts = {key: manifest[key] for key in ("rows_scored", "history_rows")}
        print(name, counts, manifest["timings"], f"{written / counts['rows_scored']:.0f} bytes a score", flush=True)


def shapes(bench: Bench) -> None:
    works = {name: _all_of(bench, rows) for name, rows in layouts.shapes(bench.sparkov, bench.out).items()}
    bench.compare("Scoring 7.6M rows", works)


def nodes(bench: Bench) -> None:
    """The whole process includes the cluster's start, and its warming on a tenth of the rows."""
    arguments = [bench.model, bench.fresh(), *sorted(bench.copies(10).iterdir())]
    on_cluster = partial(
        by_its_own_clock, "benchmarks.speed.nodes", environment={"RAY_AUTH_TOKEN": secrets.token_hex()}
    )
    works = {
        f"{count} node(s) on {cores} core(s)": partial(on_cluster, count, cores, *arguments)
        for count, cores in ((2, 2), (1, 2), (1, 1))
    }
    two, one, confined = bench.compare("Scoring 18.9M rows, one CPU a node, Ray running", works)
    bench.record("nodes", f"{ratio(one, two)}; {confined.seconds / two.seconds:.2f}x if one is held to one core")
