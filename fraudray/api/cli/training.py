"""The commands that fit models: `train`, `tune`, `compare` and `reproduce`."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import typer

from fraudray.api.cli.commands import Command
from fraudray.api.cli.terminal import show_warnings
from fraudray.config.options.training import CompareOptions, ReproduceOptions, TrainOptions, TuneOptions

if TYPE_CHECKING:
    from fraudray.api.tune import TuneResult
    from fraudray.training.comparing import CompareResult
    from fraudray.training.model_folder import TrainResult

_SHARE_WORTH_SHOWING = 0.03  # of the time
_HINDSIGHT = "  With hindsight: features saw the rest of each row's day, so figures do not compare with real-time ones."


def _show_choices(choices: dict[str, Any]) -> None:
    if entities := choices.get("entities"):
        frauds = choices["entities_judged_on"]
        typer.echo(f"  What each entity's past adds to average precision, on the latest {frauds:,} frauds:")
        ranked = sorted(entities.items(), key=lambda pair: -pair[1]["worth"])
        _show_table(
            [[f"  {key}", f"{choice['worth']:+.4f}", "kept" if choice["kept"] else "dropped"] for key, choice in ranked]
        )
        if not all(choice["kept"] for choice in entities.values()):
            typer.echo("    --no-drop-entities keeps them all.")
    for member, choice in choices["candidates"].items():
        if len(tried := choice["average_precision"]) > 1:
            notes = dict.fromkeys(choice["stopped"], " (stopped early)")
            listed = ", ".join(f"{name} {precision:.4f}{notes.get(name, '')}" for name, precision in tried.items())
            typer.echo(f"  {member} took its {choice['chosen']} parameters. Held-out average precision: {listed}.")
    if weights := choices.get("vote"):
        shown = (f"{name} {weight:.2f}" if weight else f"{name} dropped" for name, weight in weights.items())
        typer.echo(f"  The held-out rows weighed the members: {', '.join(shown)}.")


def _show_time(seconds: dict[str, float]) -> None:
    if total := sum(seconds.values()):
        longest = {stage: spent for stage, spent in seconds.items() if spent >= _SHARE_WORTH_SHOWING * total}
        typer.echo(f"  It took {total:.1f} s, mostly in:")
        _show_table([[f"  {stage}", f"{spent:.1f} s"] for stage, spent in longest.items()])


def show_trained(result: "TrainResult") -> None:
    show_warnings(result.warnings)
    held_out = result.validation
    typer.echo(f"Trained {result.model} on {result.rows:,} rows ({result.frauds:,} frauds), spec {result.spec}.")
    for sentence in result.labels:
        typer.echo(f"  {sentence}")
    typer.echo(
        f"  On the {held_out['rows']:,} held out: average precision {held_out['average_precision']:.4f}; "
        f"threshold {result.threshold:.4g} gives precision {held_out['precision']:.3f}, "
        f"recall {held_out['recall']:.3f}."
    )
    if result.hindsight:
        typer.echo(_HINDSIGHT)
    _show_choices(result.choices)
    for member, report in result.sampling.items():
        typer.echo(
            f"  After sampling, {member} had {report['frauds']:,} real frauds, {report['synthetic']:,} synthetic ones "
            f"and {report['legitimate']:,} legitimate rows a worker."
        )
        for generator, measures in report.get("fidelity", {}).items():
            listed = ", ".join(f"{name.replace('_', ' ')} {value:.3f}" for name, value in measures.items())
            typer.echo(f"    Frauds from {generator} against real ones: {listed}")
    for note in result.notes:
        typer.echo(f"  Note: {note}")
    _show_time(result.seconds)
    typer.echo(f"  Model {result.model_id}: {result.out}")


def show_tuned(result: "TuneResult") -> None:
    from fraudray.training.trials import settings_as_text  # slow to import, for `--help`

    ends = Counter(trial["state"] for trial in result.trials)
    typer.echo(f"Ran {len(result.trials)} trial(s): {', '.join(f'{n} {state}' for state, n in ends.items())}.")
    for title, trial in (("The defaults", result.trials[0]), (f"The best, trial {result.best['number']}", result.best)):
        outcome = "failed" if trial["error"] else f"average precision {trial['average_precision']:.4f}"
        typer.echo(" ".join([f"  {title}: {outcome}", *settings_as_text(trial["settings"])]))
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
    if result.results["hindsight"]:
        typer.echo(_HINDSIGHT)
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


_TRAIN = [
    "train fraudTrain.csv --out model",
    "train dumps --spec bank.yaml --until 2025-04-01 --alert-rate 0.005 --out model",
    "train dumps --model lightgbm+xgboost --workers 4 --set learning_rate=0.1 --out model",
    "train dumps --model gan-bert --cascade --gpus 2 --out model",
]
_TUNE = [
    "tune dumps --trials 50 --out model",
    "tune dumps --model clst --space space.yaml --search grid --time-budget 2h --gpus 0.25 --out model",
]
_COMPARE = [
    "compare dumps --models lightgbm,xgboost,lightgbm+xgboost --repeats 3 --out comparison",
    "compare dumps --models lightgbm,clst --samplers none,smote --split rolling --label-delay 7d --out backtest",
]
_REPRODUCE = ["reproduce clst creditcard.csv --quick --out study"]
COMMANDS = [
    Command("train", TrainOptions, show_trained, "Train a model on labelled transactions.", _TRAIN),
    Command("tune", TuneOptions, show_tuned, "Search a model's settings, and train it with the best.", _TUNE),
    Command("compare", CompareOptions, show_compared, "Rank models on rows that none of them has seen.", _COMPARE),
    Command("reproduce", ReproduceOptions, show_reproduced, "Run a paper's study, with and without leaks.", _REPRODUCE),
]
