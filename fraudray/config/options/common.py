"""The options that several verbs share."""

from dataclasses import dataclass
from typing import Annotated, cast

from fraudray.arguments import LookupPaths, Moment, Names, PathArg, Progress, Settings, Tables, no_progress
from fraudray.config.options.declaring import Help

Data = Annotated[Tables, Help("Parquet, CSV, JSON Lines, Delta or Iceberg: files, folders, globs or URIs.", "DATA...")]
Out = Annotated[PathArg, Help("The folder to write.", "DIR")]
_TEMPORARY = cast(PathArg, None)  # a verb never sees it: the command line requires --out, and Python gets a folder
Keep = Annotated[Names, Help("Copy this input column to the output.", "COLUMN")]
ColdStart = Annotated[bool, Help("The data really begins here, so missing history is no fault.")]
AllowGaps = Annotated[bool, Help("Accept a hole in the history, as after an outage.")]
ReadingSettings = Annotated[
    Settings, Help("How to read these files: time_format, decimal, label_status...", "KEY=VALUE", ("--set",))
]
Lookups = Annotated[
    LookupPaths, Help("Where a lookup's table is, if not where the spec says.", "NAME=PATH", ("--lookup",))
]
Verbose = Annotated[bool, Help("Show Ray's own logs.", flags=("--verbose", "-v"))]
OnProgress = Annotated[Progress, Help("Called with a stage's name, its steps done, and their total (0 if unknown).")]


@dataclass(frozen=True, kw_only=True)
class OutputOptions:
    """Where a result goes."""

    out: Out = _TEMPORARY
    overwrite: Annotated[bool, Help("Replace an earlier result in --out.")] = False


@dataclass(frozen=True, kw_only=True)
class RayOptions:
    """Which Ray does the work, and what is shown of it."""

    address: Annotated[str | None, Help("Join this Ray cluster; else one starts here.", "HOST:PORT")] = None
    verbose: Verbose = False
    progress: OnProgress = no_progress


@dataclass(frozen=True, kw_only=True)
class RejectOptions:
    """How many unusable rows a run allows."""

    max_rejects: Annotated[float, Help("Fail if more than this share of the rows is unusable.", "SHARE")] = 0.01


@dataclass(frozen=True, kw_only=True)
class PeriodOptions:
    """Which rows are wanted, by their time."""

    since: Annotated[Moment | None, Help("Rows from here on; earlier ones serve as history.", "TIME")] = None
    until: Annotated[Moment | None, Help("Rows before this time.", "TIME")] = None


@dataclass(frozen=True, kw_only=True)
class LabelOptions:
    """Labels that come in files of their own."""

    labels: Annotated[Tables, Help("Labels by id, in place of the files' own.", "PATH")] = ()
    label_time: Annotated[str | None, Help("The column of --labels that says when each became known.", "COLUMN")] = None
    labels_until: Annotated[
        Moment | None, Help("--labels lists every fraud known before this; the rest are legitimate.", "DATE")
    ] = None
    accept_stalled_labels: Annotated[bool, Help("Go on although --labels fall silent long before that date.")] = False
    accept_shared_ids: Annotated[bool, Help("Go on although an id in --labels fits several transactions.")] = False

    @property
    def accepted_faults(self) -> list[str]:
        """The flags that were given to accept a fault of the labels."""
        flags = {"--accept-stalled-labels": self.accept_stalled_labels, "--accept-shared-ids": self.accept_shared_ids}
        return [flag for flag, is_given in flags.items() if is_given]
