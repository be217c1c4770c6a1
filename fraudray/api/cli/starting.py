"""The commands for getting started: `demo`, `simulate` and `init`."""

from typing import TYPE_CHECKING

import typer

from fraudray.api.cli.commands import Command
from fraudray.api.cli.scoring import show_evaluated, show_scored
from fraudray.api.cli.terminal import show_warnings
from fraudray.api.cli.training import show_trained
from fraudray.config.options.starting import DemoOptions, InitOptions, SimulateOptions

if TYPE_CHECKING:
    from fraudray.api.demo import DemoResult
    from fraudray.api.init import InitResult
    from fraudray.api.simulate import SimulateResult


def show_demo(result: "DemoResult") -> None:
    show_simulated(result.simulated)
    show_trained(result.trained)
    show_scored(result.scored)
    show_evaluated(result.evaluated)


def show_simulated(result: "SimulateResult") -> None:
    typer.echo(f"Simulated {result.rows:,} transactions ({result.frauds:,} frauds) in {result.files} daily files.")
    typer.echo(f"  Data: {result.out}")


def show_proposed(result: "InitResult") -> None:
    show_warnings(result.warnings, "To check")  # a proposal is meant to be completed
    out = result.out
    typer.echo(f"Wrote {out}. Read it through, then train with --spec {out}." if out else result.text)


_DEMO = ["demo", "demo --out /tmp/tour --overwrite"]
_SIMULATE = ["simulate --out dumps --cards 5000 --days 180", "simulate --out lake --layout payments"]
_INIT = ["init transactions.csv --out bank.yaml", "init dumps --label disputed", "init payments --labels chargebacks"]
COMMANDS = [
    Command("demo", DemoOptions, show_demo, "Simulate, train, score and evaluate, in about a minute.", _DEMO),
    Command("simulate", SimulateOptions, show_simulated, "Write simulated, labelled transactions.", _SIMULATE),
    Command("init", InitOptions, show_proposed, "Propose a commented spec for a table of your own.", _INIT),
]
