"""The options of `import-model` and `register`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any

from fraudray.arguments import Names, PathArg, Tables
from fraudray.config.options.common import OutputOptions, RayOptions
from fraudray.config.options.declaring import Help
from fraudray.config.options.training import LabelledDataOptions
from fraudray.errors import FraudrayError

if TYPE_CHECKING:
    from fraudray.config.specs import Spec


@dataclass(frozen=True, kw_only=True)
class ImportOptions(LabelledDataOptions, OutputOptions, RayOptions):
    """The options of `import_model`."""

    file: Annotated[PathArg, Help("What LightGBM's or XGBoost's save_model wrote.", "FILE")] = field(kw_only=False)
    spec: Annotated["Spec | PathArg | None", Help("The spec of the raw columns that it reads.", "NAME|FILE")] = None
    features_of: Annotated[PathArg | None, Help("The model whose feature table it was trained on.", "MODEL")] = None
    data: Annotated[Tables, Help("Rows that it was not trained on, for a drift profile and a threshold.", "PATH")] = ()
    alert_rate: Annotated[float | None, Help("Alert on this share of --data, not for the best F1.", "SHARE")] = None
    columns: Annotated[Names, Help("Its features' names in its order, if the file's will not do.", "A,B")] = ()
    categories: Annotated[
        Mapping[str, Sequence[Any]] | PathArg | None,
        Help("JSON or YAML with columns' categories in the order of their codes, if the file lacks them.", "FILE"),
    ] = None
    missing: Annotated[float | None, Help("XGBoost's `missing`, which its files do not record.", "VALUE")] = None
    rounds: Annotated[int | None, Help("Keep only the first boosting rounds.", "N")] = None

    def __post_init__(self) -> None:
        if (self.spec is None) == (self.features_of is None):
            raise FraudrayError(
                "Give either --spec, for a model of raw columns, or --features-of, for one of a feature table."
            )
        if self.alert_rate is not None and not 0 < self.alert_rate < 1:
            raise FraudrayError(f"--alert-rate is a share between 0 and 1, such as 0.005; got {self.alert_rate}.")
        if not self.data and any((self.alert_rate, self.labels, self.lookups, self.since, self.until)):
            raise FraudrayError(
                "--alert-rate, --labels, --lookup, --since and --until are about --data. Give that too."
            )


@dataclass(frozen=True, kw_only=True)
class RegisterOptions:
    """The options of `register`."""

    model: Annotated[PathArg, Help("A model folder, or models:/NAME/VERSION.", "MODEL")] = field(kw_only=False)
    name: Annotated[str, Help("The registered model, which is made if need be.", "NAME", ("--name",))]
    alias: Annotated[str | None, Help("Point this alias at it, such as champion.", "ALIAS", ("--alias",))] = None
