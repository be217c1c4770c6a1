"""The options of `demo`, `simulate` and `init`."""

from dataclasses import dataclass, field
from typing import Annotated

from fraudray.arguments import Moment, PathArg, Tables, no_progress
from fraudray.config.options.common import Data, OnProgress, Out, OutputOptions, Verbose
from fraudray.config.options.declaring import Help


@dataclass(frozen=True, kw_only=True)
class DemoOptions(OutputOptions):
    """The options of `demo`."""

    out: Out = "fraudray-demo"
    verbose: Verbose = False
    progress: OnProgress = no_progress


@dataclass(frozen=True, kw_only=True)
class SimulateOptions(OutputOptions):
    """The options of `simulate`."""

    layout: Annotated[
        str,
        Help("sparkov; payments, a lake with many keys and a late feed; or people, which adds a shared key.", "NAME"),
    ] = "sparkov"
    cards: Annotated[int, Help("Cards, each making one or two payments a day.")] = 1000
    days: Annotated[int, Help("Days, one file each.")] = 120
    start: Annotated[Moment, Help("The first day.", "DATE")] = "2025-01-01"
    seed: Annotated[int, Help("The same seed gives the same rows.")] = 0


@dataclass(frozen=True, kw_only=True)
class InitOptions:
    """The options of `init`."""

    data: Data = field(kw_only=False)
    out: Annotated[PathArg | None, Help("A new file for the spec; else it is only shown.", "FILE")] = None
    label: Annotated[str | None, Help("The fraud label, if its name hides it.", "COLUMN")] = None
    labels: Annotated[Tables, Help("Labels that come in files of their own, such as chargebacks.", "PATH")] = ()
    encoding: Annotated[str | None, Help("That of CSV files, if not UTF-8.", "NAME")] = None
