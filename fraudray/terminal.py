"""What the command line shows: progress on stderr, and results on stdout."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from fraudray.pipelines.backfill import BackfillResult
    from fraudray.pipelines.compare import CompareResult
    from fraudray.pipelines.evaluate import EvaluateResult
    from fraudray.pipelines.score import ScoreResult
    from fraudray.pipelines.train import TrainResult
    from fraudray.pipelines.tune import TuneResult
    from fraudray.simulation.dumps import SimulateResult


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    """A live bar on a terminal; in a log, one line for each stage."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TimeElapsedColumn

    console = Console(stderr=True)
    bar = Progress(
        SpinnerColumn(),
        "{task.description}",
        BarColumn(),
        TimeElapsedColumn(),
        console=console,
        transient=True,
    )
    current, task = "", bar.add_task("Starting", total=None)

    def report(stage: str, done: int, total: int) -> None:
        nonlocal current, task
        if stage != current:
            bar.remove_task(task)
            current, task = stage, bar.add_task(stage, total=total or None)
            if not console.is_terminal:
                typer.echo(f"{stage}...", err=True)
        bar.update(task, completed=done)

    if console.is_terminal:
        with bar:
            yield report
    else:
        yield report


def show_error(error: Exception) -> None:
    typer.secho(f"Error: {error}", fg="red", err=True)


def show_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        typer.secho(f"Warning: {warning}", fg="yellow", err=True)


def show_simulated(result: "SimulateResult") -> None:
    typer.echo(f"Simulated {result.rows:,} transactions ({result.frauds:,} frauds) in {result.files} daily files.")
    typer.echo(f"  Data: {result.out}")


def show_trained(result: "TrainResult") -> None:
    show_warnings(result.warnings)
    held_out = result.validation
    typer.echo(f"Trained {result.model} on {result.rows:,} rows ({result.frauds:,} frauds), spec {result.spec}.")
    typer.echo(
        f"  On the {held_out['rows']:,} held out: average precision {held_out['average_precision']:.4f}; "
        f"threshold {result.threshold:.4g} gives precision {held_out['precision']:.3f}, "
        f"recall {held_out['recall']:.3f}."
    )
    for member, report in result.sampling.items():
        typer.echo(
            f"  After sampling, {member} had {report['frauds']:,} real frauds, {report['synthetic']:,} synthetic ones "
            f"and {report['legitimate']:,} legitimate rows a worker."
        )
        for generator, measures in report.get("fidelity", {}).items():
            listed = ", ".join(f"{name.replace('_', ' ')} {value:.3f}" for name, value in measures.items())
            typer.echo(f"    Frauds from {generator} against real ones: {listed}")
    typer.echo(f"  Model {result.model_id}: {result.out}")


def show_tuned(result: "TuneResult") -> None:
    ends = Counter(trial["state"] for trial in result.trials)
    typer.echo(f"Ran {len(result.trials)} trial(s): {', '.join(f'{n} {state}' for state, n in ends.items())}.")
    for title, trial in (("The defaults", result.trials[0]), (f"The best, trial {result.best['number']}", result.best)):
        found = "failed" if trial["error"] else f"average precision {trial['average_precision']:.4f}"
        values = (f"{v:.4g}" if isinstance(v, float) else v for v in trial["settings"].values())
        typer.echo(" ".join([f"  {title}: {found}", *map("{}={}".format, trial["settings"], values)]))
    show_trained(result.trained)
    typer.echo(f"  Trials: {result.trained.out}/trials.html")


def _show_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        typer.echo("  " + "  ".join(map(str.ljust, row, widths)).rstrip())


def show_compared(result: "CompareResult") -> None:
    show_warnings(result.warnings)
    board, rows = result.results["leaderboard"], []
    verdicts = ["", *("worse" if pair["told_apart"] else "cannot be told apart" for pair in result.results["pairs"])]
    for entry, verdict in zip(board, verdicts, strict=False):  # the first pairs are the leader's
        mean, deviation = entry["mean"], entry["deviation"]
        figures = (f"{mean[key]:.4f} ± {deviation[key]:.4f}" for key in ("average_precision", "roc_auc", "f1"))
        speeds = f"{mean['training_seconds']:.1f} s", f"{mean['scoring_rows_a_second']:,.0f}"
        rows.append([entry["name"], *figures, *speeds, verdict])
    typer.echo(f"Mean and deviation of {len(board[0]['runs'])} run(s) each, split: {result.results['design']['split']}")
    _show_table([["Model", "Average precision", "ROC AUC", "F1", "Training", "Rows/s", "Against the best"], *rows])
    typer.echo(f"  Results: {result.out}/results.json\n  Report: {result.out}/report.html")


def show_reproduced(result: "CompareResult") -> None:
    show_warnings(result.warnings)
    results = result.results
    typer.echo(f"The paper's protocol is leaky. {results['protocol']}")
    for experiment in results["experiments"]:
        typer.echo(f"\n{experiment['title']}")
        rows = ([row["model"], row["measure"], *row["shown"]] for row in experiment["table"])
        _show_table([["Model", "Measure", "Paper", "Ours, paper's protocol (leaky)", "Ours, leak-free"], *rows])
        typer.echo("\n".join(experiment["findings"]))
    for title in ("notes", "reductions"):
        typer.echo("\n  ".join([f"\n{title.capitalize()}:", *results[title]]))
    typer.echo(f"\n  Results: {result.out}/results.json\n  Report: {result.out}/report.html")


def show_scored(result: "ScoreResult") -> None:
    show_warnings(result.warnings)
    seconds = result.manifest["timings"]["total_seconds"]
    on_gpus = f" on {result.manifest['gpus']} GPU(s)" if result.manifest["gpus"] else ""
    typer.echo(
        f"Scored {result.rows_scored:,} of {result.rows_read:,} rows{on_gpus} in {seconds:.1f} s: "
        f"{result.alerts:,} alerts, {result.rows_rejected:,} rejected."
    )
    for cause in result.manifest["rejects"]:
        typer.echo(f"  {cause['rows']:,} rejected: {cause['column'] or 'line'}: {cause['reason']}")
    if labels := result.manifest["label_counts"]:
        typer.echo(
            f"  Labels: {labels['read']:,}, of which {labels['unmatched']:,} match no transaction that was read."
        )
    if drift := result.manifest["drift"]:
        name, moved = max(drift["features"].items(), key=lambda pair: pair[1]["psi"], default=("none", {"psi": 0}))
        typer.echo(
            f"  Drift: {len(drift['changes'])} warning(s). PSI {drift['scores_psi']:.2f} for the scores, "
            f"and {moved['psi']:.2f} for the feature that moved most ({name})."
        )
    typer.echo(f"  Scores: {result.out}\n  Queue: {result.out}/_alerts.csv\n  Report: {result.out}/_report.html")


def show_backfilled(result: "BackfillResult") -> None:
    show_warnings(result.warnings)
    for day, scored in result.scored.items():
        typer.echo(
            f"{day}: scored {scored.rows_scored:,} rows, {scored.alerts:,} alerts, {scored.rows_rejected:,} rejected"
        )
    for day, changed in result.stale.items():
        typer.echo(f"{day}: stale, because its {changed} changed; --redo-stale scores it again")
    for day in result.empty:
        typer.echo(f"{day}: no rows, so nothing was written")
    typer.echo(
        f"{len(result.scored)} day(s) scored, {len(result.current)} already done, {len(result.stale)} stale, "
        f"{len(result.empty)} without rows: {result.out}"
    )


def show_evaluated(result: "EvaluateResult") -> None:
    from fraudray.evaluation.metrics import HEADLINES

    show_warnings(result.warnings)
    metrics = result.metrics
    typer.echo(f"Evaluated {metrics['rows']:,} rows ({metrics['frauds']:,} frauds), with 95% intervals:")
    for key, title in HEADLINES.items():
        low, high = metrics["intervals"][key]
        typer.echo(f"  {title:<30}{metrics[key]:.4f}  ({low:.4f} to {high:.4f})")
    if metrics["card_precision_at_k"] is not None:
        typer.echo(f"  {'Card precision at ' + str(metrics['k']):<30}{metrics['card_precision_at_k']:.4f}")
    if (money := metrics["money"]) and money["fraud_amount"]:
        typer.echo(
            f"  Alerts caught {money['share_caught']:.1%} of the fraudulent money. At {money['review_cost']:g} a "
            f"review they saved {money['net_saving']:,.0f}; in hindsight, a threshold of "
            f"{money['best_threshold']:.3g} would have saved {money['best_net_saving']:,.0f}."
        )
    if metrics["champion"]:
        typer.echo(f"  {metrics['champion']['verdict']}")
    typer.echo(f"  Metrics: {result.out}/metrics.json\n  Report: {result.out}/report.html")
