"""What every command shows: progress, warnings and errors on stderr."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import typer

from fraudray.arguments import Progress


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """A live bar on a terminal; in a log, one line for each stage."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    columns = progress.SpinnerColumn(), "{task.description}", progress.BarColumn(), progress.TimeElapsedColumn()
    bar = progress.Progress(*columns, console=console, transient=True)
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


def show_error(message: str) -> None:
    typer.secho(f"Error: {message}", fg="red", err=True)


def show_warnings(warnings: Iterable[str], heading: str = "Warning") -> None:
    for warning in warnings:
        typer.secho(f"{heading}: {warning}", fg="yellow", err=True)
