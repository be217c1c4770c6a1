"""The evaluation report."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from fraudray.reporting.charts import Axis, Chart, Series, curve_charts, share_axis
from fraudray.reporting.measures.metrics import HEADLINES, Curve
from fraudray.reporting.pages import render

HINDSIGHT = (
    "These figures are of scores made with hindsight: day, which see the rest of each transaction's day. "
    "They do not compare with those of real-time scores."
)


def _charts(metrics: dict[str, Any], curve: Curve) -> Iterator[Chart]:
    reached = np.cumsum(curve.frauds + curve.others) > 0
    precision = Series("Precision", curve.recall[reached], curve.precision[reached])
    yield from curve_charts([precision], [Series("Recall", curve.false_positive_rate, curve.recall)])
    predicted, observed = ([row[key] for row in metrics["calibration"]["bins"]] for key in ("predicted", "observed"))
    bins = [Series("Rows by score", predicted, observed, "dots"), Series("Perfect", [0, 1], [0, 1])]
    yield Chart("Calibration", share_axis("Mean score"), share_axis("Share that were frauds"), bins)
    if money := metrics["money"]:
        thresholds, savings = money["curve"]
        across = Axis("Threshold", np.geomspace(1e-4, 1, 5).tolist(), log=True)
        up = Axis.around("Net saving", np.multiply([-0.25, 1], money["best_net_saving"]), "{:,.0f}", whole=True)
        yield Chart("Net saving by threshold", across, up, [Series("Net saving", thresholds, savings)])


def _time_charts(metrics: dict[str, Any]) -> list[Chart]:
    """Quality and volume by day. Days whose labels are still arriving are shaded, so as not to pass for decay."""
    if len(days := metrics["over_time"] or []) < 2:
        return []
    numbers = np.array([day["day"] for day in days], "datetime64[D]").astype(int)
    ticks = np.unique(np.linspace(numbers[0], numbers[-1], 4).round().astype(int))
    across = Axis("Day", ticks.tolist(), labels=list(map(str, ticks.astype("datetime64[D]"))))
    is_mature = np.array([day["mature"] for day in days])
    shaded = None if is_mature.all() else (numbers[~is_mature][0] - 0.5, "Labels still arriving")
    changes = [
        later["night"] for earlier, later in pairwise(metrics["by_night"]) if earlier["model_id"] != later["model_id"]
    ]
    events = [(day - 0.5, "Change of model") for day in np.array(changes, "datetime64[D]").astype(int).tolist()]

    def series(name: str, key: str, chosen: np.ndarray | bool, kind: Literal["line", "dots"]) -> Series:
        values = np.array([day[key] for day in days], float)
        shown = chosen & ~np.isnan(values)
        return Series(name, numbers[shown], values[shown], kind)

    quality = [series("Last 7 days", "week_average_precision", True, "line")]
    quality.append(series("One day", "average_precision", is_mature, "dots"))
    if shaded:
        quality.append(series("One day, by the labels so far", "average_precision", ~is_mature, "dots"))
    counts = [series("Frauds known", "frauds", True, "line"), series("Alerts", "alerts", True, "line")]
    up = Axis.around("Rows", [0, *(max(series.up) for series in counts)], whole=True)
    return [
        Chart("Average precision by day", across, share_axis("Average precision"), quality, shaded, events),
        Chart("Frauds and alerts by day", across, up, counts, shaded, events),
    ]


def render_evaluation(metrics: dict[str, Any], curve: Curve, notes: Sequence[str]) -> str:
    charts = {"charts": list(_charts(metrics, curve)), "time_charts": _time_charts(metrics)}
    return render("evaluation", metrics=metrics, headlines=HEADLINES, hindsight=HINDSIGHT, notes=notes, **charts)
