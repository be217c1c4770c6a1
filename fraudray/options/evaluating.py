"""The options of `evaluate`."""

from dataclasses import dataclass, field
from typing import Annotated

from fraudray.arguments import Names, PathArg, Paths
from fraudray.options.common import LabelOptions, OutputOptions
from fraudray.options.declaring import Help


@dataclass(frozen=True, kw_only=True)
class EvaluateOptions(LabelOptions, OutputOptions):
    """The options of `evaluate`."""

    scores: Annotated[PathArg, Help("A folder from `score`.", "SCORES")] = field(kw_only=False)
    labels: Annotated[Paths, Help("Labelled transactions, or ids and labels.", "DATA...")] = field()
    data: Annotated[Paths, Help("The scored files, if they have moved or are remote.", "PATH")] = ()
    by: Annotated[Names, Help("Also give results by this column.", "COLUMN")] = ()
    k: Annotated[int, Help("How many cards the team can check a day.")] = 100
    review_cost: Annotated[float, Help("The cost of reviewing one alert, in the amounts' unit.")] = 5.0
    champion: Annotated[PathArg | None, Help("Another model's scores, to compare with.", "SCORES")] = None
    require_better: Annotated[bool, Help("Exit 2, after writing the report, unless it beats the champion.")] = False
