"""The options of `train`, `tune`, `compare` and `reproduce`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any

from fraudray.arguments import Names, PathArg, Settings
from fraudray.config.options.common import (
    Data,
    LabelOptions,
    Lookups,
    OutputOptions,
    PeriodOptions,
    RayOptions,
    RejectOptions,
)
from fraudray.config.options.declaring import Help
from fraudray.errors import FraudrayError

if TYPE_CHECKING:
    from fraudray.config.specs import Spec

SpecOption = Annotated[
    "Spec | PathArg | None", Help("What the columns mean; else the built-in spec that matches.", "NAME|FILE")
]
Parameters = Annotated[Settings, Help("A model parameter, such as seed=1.", "KEY=VALUE", ("--set",))]
Workers = Annotated[int, Help("Data-parallel workers for each fit.")]
DropEntities = Annotated[bool, Help("Leave out the features of a card or entity that does not help.")]
SampleRows = Annotated[
    int | None, Help("Keep a weighted sample of this many rows; else up to 2,000,000, as memory allows.", "N")
]


@dataclass(frozen=True, kw_only=True)
class LabelledDataOptions(PeriodOptions, LabelOptions, RejectOptions):
    """Which labelled rows to learn from."""

    data: Data = field(kw_only=False)
    spec: SpecOption = None
    lookups: Lookups = None
    sample_rows: SampleRows = None
    accept_drift: Annotated[Names, Help("Go on although this column looks broken in a file or a day.", "COLUMN")] = ()


@dataclass(frozen=True, kw_only=True)
class FitOptions(OutputOptions, RayOptions):
    """The options of every verb that fits models."""

    settings: Parameters = None


@dataclass(frozen=True, kw_only=True)
class TrialOptions(FitOptions):
    """The options of every verb whose fits are Ray Tune trials."""

    cpus: Annotated[int, Help("CPUs for each trial, or for each of its workers.")] = 1
    gpus: Annotated[float, Help("GPUs for each trial, one for each worker; or a share of one, such as 0.25.")] = 0


@dataclass(frozen=True, kw_only=True)
class ModelOptions(LabelledDataOptions, FitOptions):
    """The options of the verbs that write a model folder."""

    model: Annotated[str, Help("See `fraudray models`. A+B is a soft vote; A:2+B weighs it.", "NAME")] = "lightgbm"
    alert_rate: Annotated[float | None, Help("Alert on this share of rows, instead of for the best F1.", "SHARE")] = (
        None
    )
    workers: Workers = 1
    drop_entities: DropEntities = True

    def __post_init__(self) -> None:
        if self.alert_rate is not None and not 0 < self.alert_rate < 1:
            raise FraudrayError(
                f"--alert-rate is a share of rows between 0 and 1, such as 0.005; got {self.alert_rate}."
            )


@dataclass(frozen=True, kw_only=True)
class TrainOptions(ModelOptions):
    """The options of `train`."""

    gpus: Annotated[int, Help("GPUs for each fit of XGBoost or a neural model, one for each worker.")] = 0
    cascade: Annotated[bool, Help("Have a forest choose the few rows that a neural model scores.")] = False


@dataclass(frozen=True, kw_only=True)
class TuneOptions(ModelOptions, TrialOptions):
    """The options of `tune`."""

    trials: Annotated[int | None, Help("How many trials; else 30, the whole grid, or all that time allows.")] = None
    time_budget: Annotated[str | float | None, Help("End the search after this long: seconds, or 30m.", "TIME")] = None
    space: Annotated[Mapping[str, Any] | PathArg | None, Help("What to search; else the model's own.", "FILE")] = None
    search: Annotated[str, Help("How to choose each trial: optuna, random or grid.", "NAME")] = "optuna"
    asha: Annotated[bool, Help("Stop trials that fall behind.")] = True
    folds: Annotated[int, Help("How many later periods of the training rows judge a trial.")] = 3


@dataclass(frozen=True, kw_only=True)
class CompareOptions(LabelledDataOptions, TrialOptions):
    """The options of `compare`."""

    models: Annotated[Names, Help("The models to rank, separated by commas. See `fraudray models`.", "A,B")]
    samplers: Annotated[Names, Help("Try each model with each of these samplers.", "A,B")] = ()
    repeats: Annotated[int, Help("Seeds for each model.")] = 3
    split: Annotated[str | None, Help("time (the default), rolling, stratified or kfold.", "NAME")] = None
    folds: Annotated[int | None, Help("Test periods of a rolling split (4), or parts of a kfold split (5).")] = None
    test_share: Annotated[float | None, Help("Rows in each test period; else 0.2, or 0.5 in all.", "SHARE")] = None
    label_delay: Annotated[str | None, Help("Train on no row this close to the test; else the spec's.", "TIME")] = None
    trials: Annotated[int, Help("First tune each model with this many trials, on training rows.")] = 0
    workers: Workers = 1
    drop_entities: DropEntities = True


@dataclass(frozen=True, kw_only=True)
class ReproduceOptions(TrialOptions):
    """The options of `reproduce`."""

    study: Annotated[str, Help("hybrid-voting, clst, xgboost-lstm or gan-bert.", "STUDY")] = field(kw_only=False)
    data: Data = field(kw_only=False)
    quick: Annotated[bool, Help("Shrink the study to minutes.")] = False
    spec: SpecOption = None
