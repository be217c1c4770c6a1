"""The options of `score` and `backfill`."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Annotated, Any

from fraudray.arguments import Moment, Names, PathArg, Tables
from fraudray.config.options.common import (
    AllowGaps,
    ColdStart,
    Data,
    Keep,
    LabelOptions,
    Lookups,
    OutputOptions,
    PeriodOptions,
    RayOptions,
    ReadingSettings,
    RejectOptions,
)
from fraudray.config.options.declaring import Help


@dataclass(frozen=True, kw_only=True)
class RecordedOptions(RejectOptions):
    """The options that decide the scores. The manifest records them, and a change makes a backfilled day stale."""

    threshold: Annotated[float | None, Help("Alert from this score up, instead of the model's threshold.")] = None
    keep: Keep = ()
    cold_start: ColdStart = False
    allow_gaps: AllowGaps = False
    settings: ReadingSettings = None
    reasons: Annotated[bool, Help("Give each alert its top three reasons.")] = True
    cases: Annotated[int | None, Help("List the N cards most worth reviewing in _cases.csv.", "N")] = None

    def recorded(self) -> dict[str, Any]:
        """These options as the manifest holds them, where `settings` is called `reading`."""
        values = {option.name: getattr(self, option.name) for option in fields(RecordedOptions)}
        reading = dict(values.pop("settings") or {})
        if self.cases is None:  # so that the days of a backfill from before this option are not stale
            del values["cases"]
        return values | {"keep": list(self.keep), "reading": reading}


@dataclass(frozen=True, kw_only=True)
class ScoringOptions(RecordedOptions, LabelOptions, RayOptions):
    """The options that `score` and `backfill` share."""

    data: Data = field(kw_only=False)
    model: Annotated[PathArg, Help("A model folder, or models:/NAME@ALIAS in MLflow.", "MODEL")]
    lookups: Lookups = None
    accept_drift: Annotated[Names, Help("Publish although this column looks broken in a file or a day.", "COLUMN")] = ()
    accept_delivery: Annotated[bool, Help("Score a dump that looks cut short, or like an old one.")] = False
    cache: Annotated[
        PathArg | None, Help("Keep the parsed history here between nights; needs FRAUDRAY_KEY.", "DIR")
    ] = None
    scratch: Annotated[PathArg | None, Help("A folder for the run's shuffle, which every node sees.", "DIR")] = None
    gpus: Annotated[int | None, Help("GPUs for a neural model; else all that the cluster has.")] = None
    shadow: Annotated[PathArg | None, Help("A challenger model, scored into the column shadow_score.", "DIR")] = None
    policy: Annotated[PathArg | None, Help("Rules that give each row an action, and choose the alerts.", "FILE")] = None
    append_to: Annotated[PathArg | None, Help("Also write the rows to this Delta table.", "DELTA_TABLE")] = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, Iterator):  # such as a glob's paths, which a shadow may need to list again
                vars(self)[name] = list(value)


@dataclass(frozen=True, kw_only=True)
class ScoreOptions(PeriodOptions, ScoringOptions, OutputOptions):
    """The options of `score`."""

    history: Annotated[Tables, Help("Earlier dumps, read but not scored.", "PATH")] = ()
    expect_rows: Annotated[bool, Help("Exit 3 if the dump is missing, empty, cut short or an old one.")] = False
    ready_marker: Annotated[PathArg | None, Help("Exit 3 unless this file exists.", "PATH")] = None
    date: Annotated[Moment | None, Help("The rows of this one day.", "DATE")] = None

    @property
    def must_have_rows(self) -> bool:
        return self.expect_rows or self.date is not None


@dataclass(frozen=True, kw_only=True)
class BackfillOptions(ScoringOptions):
    """The options of `backfill`."""

    out: Annotated[PathArg, Help("The folder that gets a date=YYYY-MM-DD folder for each day.", "DIR")]
    since: Annotated[Moment, Help("The first day.", "DATE")]
    until: Annotated[Moment, Help("The day after the last.", "DATE")]
    redo_stale: Annotated[bool, Help("Redo days whose files, labels, model or options changed.")] = False
