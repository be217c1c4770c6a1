"""The part that times the other commands and formats, on a small and a large lake of payments."""

import time
from collections.abc import Callable
from datetime import date, timedelta
from functools import partial
from pathlib import Path
from statistics import median

import pandas as pd
import polars as pl
import pyarrow.parquet as pq

import fraudray
from benchmarks.speed.bench import Bench, Job
from benchmarks.speed.entities import payments_model
from benchmarks.speed.layouts import made

CARDS, DAYS, START, SEED = (1_000, 50_000), 38, date(2025, 6, 1), 7
_WEEK = {"since": str(START + timedelta(DAYS - 7)), "until": str(START + timedelta(DAYS))}
_IN_MEMORY = "`score`, a pandas DataFrame"  # which has no command line


def _fill(cards: int, folder: Path) -> None:
    """A lake, and its payments in other formats."""
    from deltalake import write_deltalake

    fraudray.simulate(out=folder / "lake", layout="payments", cards=cards, days=DAYS, start=START, seed=SEED)
    for kind in ("csv", "jsonl"):
        (folder / kind).mkdir(exist_ok=True)
    for day in sorted((folder / "lake/payments").iterdir()):
        rows = pl.read_parquet(day / "part-0.parquet")
        rows.write_csv(folder / "csv" / f"{day.name[3:]}.csv")
        rows.write_ndjson(folder / "jsonl" / f"{day.name[3:]}.jsonl")
    write_deltalake(folder / "delta", pl.read_parquet(folder / "lake/payments").to_arrow(), partition_by="dt")


def _jobs(bench: Bench, folder: Path) -> dict[str, Callable[[], Job]]:
    payments, feed = folder / "lake/payments", folder / "lake/chargebacks"
    job = partial(bench.job, model=payments_model(bench, "entities"), cold_start=True)
    fraudray.score(**(scored := job(payments)))
    scores = pd.read_parquet(scored["out"], columns=["txn_id", "score"])
    alert, noon = scores["txn_id"][scores["score"].idxmax()], f"{START + timedelta(DAYS - 1)}T12:00"
    labels = {"labels": feed, "labels_until": str(START + timedelta(DAYS + 30))}
    return {
        "`score`, Parquet": partial(job, payments),
        "`score`, CSV": partial(job, folder / "csv"),
        "`score`, JSON Lines": partial(job, folder / "jsonl"),
        "`score`, Delta": partial(job, folder / "delta"),
        _IN_MEMORY: partial(job, pd.read_parquet(payments).drop(columns="dt")),
        "`score` of an hour": partial(job, payments, since=noon, until=noon.replace("T12", "T13")),
        "`backfill` of a week": partial(job, payments, verb="backfill", **_WEEK),
        "`features`": partial(job, payments, verb="features"),
        "`evaluate`": lambda: {"verb": "evaluate", "data": scored["out"], "out": bench.fresh()} | labels,
        "`explain` of an alert": lambda: {"verb": "explain", "data": alert, "scores": scored["out"]},
        "`init`": lambda: {"verb": "init", "data": payments, "labels": feed},
        "`train`": lambda: (
            {"verb": "train", "data": payments, "spec": folder / "lake/spec.yaml", "out": bench.fresh()} | labels
        ),
    }


def _in_python(job: Callable[[], Job]) -> float:
    options = job()
    started = time.perf_counter()
    getattr(fraudray, options.pop("verb", "score"))(options.pop("data"), **options)
    return time.perf_counter() - started


def verbs(bench: Bench) -> None:
    header, columns, rounds = [""], [], range(bench.rounds)
    for cards in (max(round(cards * bench.scale), CARDS[0]) for cards in CARDS):
        folder = made(bench.out / f"verbs-{cards}", partial(_fill, cards))
        with fraudray.ray_session():
            jobs = _jobs(bench, folder)
            calls = [f"{median(_in_python(job) for _ in rounds):.1f} s" for job in jobs.values()]
        commands = [
            "" if name == _IN_MEMORY else f"{median(bench.whole(job).whole for _ in rounds):.1f} s"
            for name, job in jobs.items()
        ]
        rows = pq.read_table(folder / "lake/payments", columns=[]).num_rows
        header += [f"{rows:,} rows: command", "Python call"]
        columns += [commands, calls]
    bench.report("verbs", header, list(zip(jobs, *columns, strict=True)))
