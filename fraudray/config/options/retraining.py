"""The options of `retrain`."""

from dataclasses import dataclass, field
from typing import Annotated

from fraudray.arguments import Moment, Names, PathArg, Paths, Settings
from fraudray.config.options.common import LabelOptions, Lookups, RayOptions, RejectOptions
from fraudray.config.options.declaring import Help
from fraudray.config.options.training import DropEntities, SampleRows, Workers
from fraudray.errors import FraudrayError


@dataclass(frozen=True, kw_only=True)
class RetrainOptions(LabelOptions, RejectOptions, RayOptions):
    """The options of `retrain`."""

    data: Annotated[Paths, Help("The archive of transactions.", "DATA...")] = field(kw_only=False)
    name: Annotated[str, Help("The registered model in MLflow.", "NAME", ("--name",))]
    out: Annotated[PathArg, Help("A folder for this run's model, scores and decision.", "DIR")]
    labels: Annotated[Paths, Help("Labels by id, in place of the files' own.", "PATH")] = ()
    alias: Annotated[str, Help("The alias of the model to beat.", "ALIAS", ("--alias",))] = "champion"
    test_days: Annotated[int, Help("Judge on this many of the latest days with mature labels.", "N")] = 14
    since: Annotated[Moment | None, Help("Train on rows from here on.", "TIME")] = None
    until: Annotated[Moment | None, Help("Judge on rows before this day; else by --labels-until.", "DATE")] = None
    spec: Annotated[PathArg | None, Help("The challenger's spec; else the champion's.", "NAME|FILE")] = None
    lookups: Lookups = None
    model: Annotated[str | None, Help("The challenger; else the champion's family and parameters.", "NAME")] = None
    settings: Annotated[
        Settings, Help("A model parameter, or statuses such as reported=opened,lost.", "KEY=VALUE", ("--set",))
    ] = None
    alert_rate: Annotated[float | None, Help("Alert on this share of rows; else as the champion.", "SHARE")] = None
    cascade: Annotated[bool, Help("Have a forest choose the few rows that a neural model scores.")] = False
    sample_rows: SampleRows = None
    workers: Workers = 1
    gpus: Annotated[int, Help("GPUs for each fit of XGBoost or a neural model, one for each worker.")] = 0
    drop_entities: DropEntities = True
    allow_gaps: Annotated[bool, Help("Accept a hole in the history, as after an outage.")] = False
    accept_drift: Annotated[Names, Help("Go on although this column looks broken in a file or a day.", "COLUMN")] = ()

    def __post_init__(self) -> None:
        if self.test_days < 1:
            raise FraudrayError(f"--test-days must be at least 1; got {self.test_days}.")
        if self.until is None and self.labels_until is None:
            raise FraudrayError(
                "Say how far the labels reach: --labels-until DATE for a feed of frauds, or else --until DATE."
            )
