"""The parts in which LightGBM's settings are chosen or searched."""

import json
import statistics
from dataclasses import replace

from benchmarks.rivals.design import TIME
from benchmarks.speed.bench import Bench, on_nodes
from benchmarks.speed.measuring import run, side_by_side
from tools.timings import Run, timing_table

TRIALS = 30


def wide_train(bench: Bench) -> None:
    """The default `train` on the wide table, on which every candidate is tried."""
    from benchmarks import wide  # it imports the libraries of its own search

    if not (past := bench.out / "wide.parquet").exists():
        wide.wide_table()[: int(wide.TEST_FROM * bench.scale)].to_parquet(past)
    (spec := bench.fresh().with_suffix(".yaml")).write_text(json.dumps(wide.SPEC))
    bench.compare("wide_train", {"fraudray": lambda: bench.train(past, None, "--spec", spec)}, once="fraudray")


def tune_nodes(bench: Bench) -> None:
    """Each cluster runs once. The search is random, so that both try the same settings."""
    job = {"data": bench.sparkov / "fraudTrain.parquet", "out": bench.fresh(), "trials": TRIALS, "search": "random"}
    replace(bench, rounds=1).compare("tune_nodes", dict(on_nodes(count, count, "tune", job) for count in (2, 1)))


def tune(bench: Bench) -> None:
    """The rival is handed its features and trains no final model. Our time includes both."""
    rows, table = bench.sparkov / "fraudTrain.parquet", bench.fresh()
    run(["-m", "fraudray", "features", rows, "--model", bench.model, "--cold-start", "--keep", TIME, "--out", table])
    our_precisions, rival_precisions = [], []

    def ours() -> Run:
        done = run(["-m", "fraudray", "tune", rows, "--trials", TRIALS, "--out", model := bench.fresh()])
        trials = json.loads((model / "trials.json").read_text())["trials"]
        our_precisions.append(max(trial["average_precision"] or 0 for trial in trials))
        return done

    def rival() -> Run:
        done = run(["-m", "benchmarks.rivals.with_optuna", table, TRIALS])
        rival_precisions.append(float(done.output.splitlines()[-1]))
        return done

    works = {"fraudray": ours, (slowest := "Optuna and stock LightGBM"): rival}
    header, lines = timing_table(dict(zip(works, side_by_side(works, bench.rounds, slowest), strict=True)))
    for line, precisions in zip(lines, (our_precisions, rival_precisions), strict=True):
        line.append(f"{statistics.median(precisions):.4f}")
    bench.report("tune", [*header, "Best AP on the folds"], lines)
