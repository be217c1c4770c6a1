"""The report of a scoring run."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from fraudray import clock
from fraudray.features.profile import SCORE_EDGES
from fraudray.reporting.cases import GroupView
from fraudray.reporting.charts import Axis, Chart, Series, log_share_axis
from fraudray.reporting.pages import render

_ALERTS_SHOWN, _FEATURES_SHOWN = 25, 8
_SCORES = Axis(
    "Score", np.geomspace(1e-6, 1, 7).tolist(), log=True, labels=["≤1e-6", "1e-5", "1e-4", "0.001", "0.01", "0.1", "1"]
)


def render_scoring(
    manifest: dict[str, Any],
    cases: Sequence[GroupView],
    alerts: Sequence[dict[str, Any]],
    scores: Sequence[int],
    usual: Sequence[int] | None,
) -> str:
    """The report's HTML. `alerts` head the queue; `scores` and `usual` are the run's and training's histograms."""
    middles = np.append(SCORE_EDGES, 1) / np.sqrt(SCORE_EDGES[1] / SCORE_EDGES[0])
    series = [Series("This run", middles, np.divide(scores, max(sum(scores), 1)), "bars")]
    series += [Series("Held out in training", middles, np.divide(usual, sum(usual)))] if usual else []
    features = (manifest["drift"] or {}).get("features", {})
    zone = manifest["model"]["spec"].get("timezone", "UTC")
    return render(
        "scoring",
        run=manifest,
        period=[clock.show(manifest[key], zone) for key in ("first_time", "last_time") if manifest[key] is not None],
        zone=zone,
        cases=cases,
        alerts=alerts,
        chart=Chart("Scores", _SCORES, log_share_axis("Share of rows"), series),
        moved=sorted(features.items(), key=lambda pair: -pair[1]["psi"])[:_FEATURES_SHOWN],
    )


def first_alerts(queue: pa.Table, names: dict[str, str]) -> list[dict[str, Any]]:
    """The top of the queue, for the report. `names` maps id, time, amount and reasons to the queue's columns."""
    return [
        {key: row[name] for key, name in names.items()} | {key: row[key] for key in ("score", "source_row")}
        for row in queue[:_ALERTS_SHOWN].select([*names.values(), "score", "source_row"]).to_pylist()
    ]
