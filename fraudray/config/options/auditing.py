"""The options of `features` and `explain`."""

from dataclasses import dataclass, field
from typing import Annotated

from fraudray.arguments import Names, PathArg, Tables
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
class FeaturesOptions(PeriodOptions, LabelOptions, RejectOptions, OutputOptions, RayOptions):
    """The options of `features`."""

    data: Data = field(kw_only=False)
    model: Annotated[PathArg, Help("The model whose features to write.", "DIR")]
    history: Annotated[Tables, Help("Earlier dumps, read but not written.", "PATH")] = ()
    lookups: Lookups = None
    accept_drift: Annotated[Names, Help("Go on although this lookup matches far fewer rows.", "NAME")] = ()
    keep: Keep = ()
    cold_start: ColdStart = False
    allow_gaps: AllowGaps = False
    settings: ReadingSettings = None


@dataclass(frozen=True, kw_only=True)
class ExplainOptions(RayOptions):
    """The options of `explain`."""

    id: Annotated[str | int, Help("The transaction's id, or its SOURCE_FILE:SOURCE_ROW.", "ID")] = field(kw_only=False)
    scores: Annotated[PathArg, Help("A folder from `score`, or the parent of nightly folders.", "DIR")]
    model: Annotated[PathArg | None, Help("The model that gave the score, if it has moved.", "DIR")] = None
    data: Annotated[Tables, Help("The scored files, their history and labels, if they have moved.", "PATH")] = ()
    lookups: Lookups = None
    in_full: Annotated[
        bool,
        Help(
            "Recompute even stored features from the run's files, and give them all, with the earlier rows. "
            "Python and --json do so by default.",
            flags=("--all",),
        ),
    ] = True
    rows: Annotated[int, Help("How many earlier rows to list for the card and for each entity.")] = 20
    scratch: Annotated[PathArg | None, Help("A folder for temporary files that every node can reach.", "DIR")] = None
