"""The report of a study."""

from typing import Any

from fraudray.reporting.charts import Axis, Chart, Series
from fraudray.reporting.comparison import comparison_charts
from fraudray.reporting.pages import render


def _projection(title: str, points: dict[str, list[list[float]]], everything: list[list[float]]) -> Chart:
    across, up = (Axis.around(f"Component {i + 1}", [point[i] for point in everything]) for i in (0, 1))
    series = [
        Series(kind, [p[0] for p in kind_points], [p[1] for p in kind_points], "dots")
        for kind, kind_points in points.items()
    ]
    return Chart(title, across, up, series)


def render_study(results: dict[str, Any]) -> str:
    projections = []
    if points := results["exhibits"].get("outliers"):
        everything = [point for kind_points in points.values() for point in kind_points]
        kept = {kind: kind_points for kind, kind_points in points.items() if kind != "outlier"}
        projections = [
            _projection("Before outlier removal", points, everything),
            _projection("After outlier removal", kept, everything),
        ]
    return render("study", results=results, charts_of=comparison_charts, projections=projections)
