"""The comparison report."""

from typing import Any

from fraudray.reporting.charts import Axis, Chart, Series, curve_charts
from fraudray.reporting.measures.metrics import FALSE_POSITIVE_RATES, RECALLS
from fraudray.reporting.pages import render


def comparison_charts(results: dict[str, Any]) -> list[Chart]:
    """The precision-recall, ROC and learning curves of all models."""
    board = results["leaderboard"]
    precisions = [Series(entry["name"], RECALLS, entry["curves"]["precisions"]) for entry in board]
    recalls = [Series(entry["name"], FALSE_POSITIVE_RATES, entry["curves"]["recalls"]) for entry in board]
    charts = curve_charts(precisions, recalls)
    for key, title in (("loss", "Learning curves: training rows"), ("held_out_loss", "Learning curves: held-out rows")):
        curves = {entry["name"]: [epoch[key] for epoch in entry["losses"]] for entry in board if entry["losses"]}
        if curves:
            epochs = Axis.around("Epoch", [1, *map(len, curves.values())], whole=True)
            losses = Axis.around("Log loss", [0, *map(max, curves.values())])
            series = [Series(name, range(1, len(curve) + 1), curve) for name, curve in curves.items()]
            charts.append(Chart(title, epochs, losses, series))
    return charts


def render_comparison(results: dict[str, Any]) -> str:
    return render("comparison", results=results, charts=comparison_charts(results))
