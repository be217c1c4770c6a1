"""The table and the plot of a search's trials."""

from itertools import accumulate
from typing import Any

from fraudray.reporting.charts import Axis, Chart, Series
from fraudray.reporting.pages import render


def render_tuning(record: dict[str, Any]) -> str:
    trials = record["trials"]
    complete = [trial for trial in trials if trial["state"] == "complete"]
    numbers, precisions = ([trial[key] for trial in complete] for key in ("number", "average_precision"))
    climbed = [trial["rungs"] for trial in trials if trial["rungs"]]
    first_step = record["folds"] + 1 - max(map(len, climbed))
    rungs = [(step, value) for rungs in climbed for step, value in enumerate(rungs, first_step)]
    steps, values = zip(*rungs, strict=True)
    charts = [
        Chart(
            "Trials that ran every fold",
            Axis.around("Trial", [0, trials[-1]["number"]], whole=True),
            Axis.around("Average precision", precisions),
            [
                Series("Trial", numbers, precisions, "dots"),
                Series("Best so far", numbers, list(accumulate(precisions, max))),
            ],
        ),
        Chart(
            "Every trial at every rung",
            Axis.around("Folds run (0 is the first look)", [0, *steps], whole=True),
            Axis.around("Average precision so far", values),
            [Series("Trial", steps, values, "dots")],
        ),
    ]
    ranked = sorted(trials, key=lambda trial: (-len(trial["rungs"]), -(trial["rungs"] or [0])[-1]))
    return render("tuning", record=record, ranked=ranked, charts=charts)
