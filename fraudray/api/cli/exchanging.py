"""The commands that exchange models with other tools: `import-model`, `register` and `retrain`."""

from typing import TYPE_CHECKING

import typer

from fraudray.api.cli.commands import Command
from fraudray.api.cli.terminal import show_warnings
from fraudray.config.options.exchanging import ImportOptions, RegisterOptions
from fraudray.config.options.retraining import RetrainOptions

if TYPE_CHECKING:
    from fraudray.api.import_model import ImportResult
    from fraudray.api.register import RegisterResult
    from fraudray.api.retrain import RetrainResult


def show_imported(result: "ImportResult") -> None:
    show_warnings(result.warnings)
    typer.echo(
        f"Imported {result.trees:,} {result.library} tree(s) that read {len(result.features):,} feature(s), "
        f"with threshold {result.threshold:.4g}."
    )
    if result.checks_off:
        typer.echo(f"  Checks that are off without --data: {'; '.join(result.checks_off)}.")
    typer.echo(f"  Model {result.model_id}: {result.out}")


def show_registered(result: "RegisterResult") -> None:
    typer.echo(f"Model {result.model_id} is {'now' if result.is_new else 'already'} {result.uri}.")
    if result.alias:
        moved = result.previous_version not in (None, result.version)
        before = f" It pointed at version {result.previous_version}." if moved else ""
        typer.echo(f"  models:/{result.name}@{result.alias} points at it.{before}")


def show_retrained(result: "RetrainResult") -> None:
    show_warnings(result.warnings)
    if result.is_repeat:
        typer.echo("An earlier run made this decision, so nothing was changed now.")
    typer.echo(result.verdict)
    if result.promoted_version:
        typer.echo(f"  Promoted: the alias moved from version {result.champion_version} to {result.promoted_version}.")
    else:
        typer.echo(f"  Not promoted: the alias stayed at version {result.champion_version}.")
    if result.comparison:
        typer.echo(f"  Judged on the days from {result.since} and before {result.until}.")
        typer.echo(f"  Report: {result.out}/evaluation/report.html")


_RETRAIN = ["retrain dumps --labels chargebacks --labels-until 2025-07-01 --name fraud --out retraining/2025-07-01"]
_IMPORT = [
    "import-model model.txt --spec bank.yaml --data dumps --since 2025-03-01 --out model",
    "import-model booster.json --features-of model --out challenger",
]
_REGISTER = ["register model --name fraud --alias champion", "register models:/fraud/3 --name fraud --alias champion"]
COMMANDS = [
    Command("import-model", ImportOptions, show_imported, "Make a model from a LightGBM or XGBoost file.", _IMPORT),
    Command("register", RegisterOptions, show_registered, "Add a model to MLflow, and move an alias.", _REGISTER),
    Command("retrain", RetrainOptions, show_retrained, "Train a challenger, and promote it if it is better.", _RETRAIN),
]
