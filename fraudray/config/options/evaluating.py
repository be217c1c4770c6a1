"""The options of `evaluate`."""

from dataclasses import dataclass, field
from typing import Annotated

from fraudray.arguments import Names, Paths, Settings, Tables
from fraudray.config.options.common import LabelOptions, Lookups, OutputOptions
from fraudray.config.options.declaring import Help


@dataclass(frozen=True, kw_only=True)
class EvaluateOptions(LabelOptions, OutputOptions):
    """The options of `evaluate`."""

    scores: Annotated[Paths, Help("Score folders, a glob, or their parent.", "SCORES...")] = field(kw_only=False)
    labels: Annotated[Tables, Help("Labelled transactions, or ids and labels.", "DATA...")] = field()
    data: Annotated[Tables, Help("The scored files, if they have moved or are remote.", "PATH")] = ()
    lookups: Lookups = None
    by: Annotated[Names, Help("Also give results by this column.", "COLUMN")] = ()
    k: Annotated[int, Help("How many cards the team can check a day.")] = 100
    review_cost: Annotated[float, Help("The cost of reviewing one alert, in the amounts' unit.")] = 5.0
    settings: Annotated[
        Settings, Help("A key of the spec about labels, such as reported=opened,lost.", "KEY=VALUE", ("--set",))
    ] = None
    champion: Annotated[Tables, Help("To compare with: score folders, or ids and scores.", "SCORES|FILE")] = ()
    champion_score: Annotated[str | None, Help("The score's column in a --champion file.", "COLUMN")] = None
    shadow: Annotated[bool, Help("Judge the shadow's scores, with the served ones as the champion.")] = False
    require_better: Annotated[bool, Help("Exit 2, after writing the report, unless it beats the champion.")] = False
    min_ap: Annotated[float | None, Help("Exit 2, after writing the report, below this average precision.", "X")] = None
