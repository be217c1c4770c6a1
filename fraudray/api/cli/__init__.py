"""The command line. Each file beside this one holds a group of commands."""

import atexit
import gc
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

import fraudray
from fraudray.api.cli import auditing, exchanging, scoring, starting, training
from fraudray.api.cli.commands import examples_text
from fraudray.api.cli.terminal import show_error
from fraudray.api.cli.usage_errors import RedactingGroup
from fraudray.data.storage.redaction import without_keys
from fraudray.runtime.preloading import OBJECTS_A_COLLECTION
from fraudray.runtime.signals import Terminated

app = typer.Typer(
    cls=RedactingGroup,
    help="Card-fraud training and batch scoring on Ray. Start with `fraudray demo`.",
    epilog="Exit status: 0 done; 2 you can fix it; 3 the dump is not there yet; 143 stopped; 1 anything else.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they print local variables, which may hold card numbers
    context_settings={"help_option_names": ["-h", "--help"]},
)
for group in (starting, training, scoring, auditing, exchanging):
    for command in group.COMMANDS:
        command.add_to(app)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"fraudray {fraudray.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


@app.command(epilog=examples_text("models"))
def models() -> None:
    """List the models, and the parameters that --set can change."""
    for name, (summary, defaults) in fraudray.describe_models().items():
        typer.echo(f"{name}: {summary}")
        for key, value in defaults.items():
            typer.echo(f"  {key}={value}")


def main(arguments: Sequence[str] | None = None) -> None:
    """The `fraudray` program, which the scripts in jobs/ call too."""
    # The libraries' objects all live to the end. Searching them for garbage, and again on exit, takes nearly a second.
    gc.set_threshold(OBJECTS_A_COLLECTION)
    atexit.register(gc.freeze)
    run(app, arguments, "fraudray")


def run(program: typer.Typer, arguments: Sequence[str] | None = None, name: str | None = None) -> None:
    """Run a program, and turn fraudray's own errors into one line and an exit status."""
    try:
        program(arguments, prog_name=name)
    except fraudray.FraudrayError as error:
        show_error(without_keys(str(error)))
        sys.exit(error.exit_status)
    except Terminated:
        show_error("Stopped by SIGTERM. Run the same command to resume.")
        raise
