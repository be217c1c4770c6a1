"""What every command shows: progress, warnings and errors on stderr."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext

import typer

from fraudray.arguments import Progress


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """A live bar on a terminal; in a log, one line for each stage. Both get the lines that fraudray logs."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    steps = progress.BarColumn(), progress.TaskProgressColumn("{task.completed:,.0f}/{task.total:,.0f}")
    columns = progress.SpinnerColumn(), "{task.description}", *steps, progress.TimeElapsedColumn()
    bar = progress.Progress(*columns, console=console, transient=True)
    current, task = "", bar.add_task("Starting", total=None)

    def report(stage: str, done: int, total: int) -> None:
        nonlocal current, task
        if stage != current:
            bar.remove_task(task)
            current, task = stage, bar.add_task(stage, total=total or None)
            if not console.is_terminal:
                typer.echo(f"{stage}...", err=True)
        bar.update(task, completed=done, total=total or None)

    with bar if console.is_terminal else nullcontext(), _showing_log():
        yield report


@contextmanager
def _showing_log() -> Iterator[None]:
    logger, handler = logging.getLogger("fraudray"), logging.StreamHandler()  # stderr, which a live bar keeps clear of
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def show_error(message: str) -> None:
    typer.secho(f"Error: {message}", fg="red", err=True)


def show_warnings(warnings: Iterable[str], heading: str = "Warning") -> None:
    for warning in warnings:
        typer.secho(f"{heading}: {warning}", fg="yellow", err=True)
