"""The kinds of argument that the Python API takes."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date
from typing import Any

PathArg = str | os.PathLike[str]
Paths = PathArg | Iterable[PathArg]
# Also tables of pandas, Polars or Arrow, and Ray datasets, none of which need be imported. A verb sees only paths.
Tables = Paths | Any
Names = str | Sequence[str]
Moment = str | float | date
Settings = Mapping[str, Any] | None
LookupPaths = Mapping[str, PathArg] | None
Progress = Callable[[str, int, int], None]


def no_progress(stage: str, done: int, total: int) -> None:
    """The default progress callback, which shows nothing."""


def as_names(names: Names) -> tuple[str, ...]:
    """The distinct names, whether one or several were given."""
    return (names,) if isinstance(names, str) else tuple(dict.fromkeys(names))
