"""A row of weight n counts in every measure as n rows do."""

import numpy as np
import pandas as pd
import pytest

from fraudray.models.calibration import Calibration, choose_threshold
from fraudray.reporting.measures.metrics import intervals, measure, resampled_average_precision
from fraudray.reporting.measures.team import team_measures


def judged(seed, count=1500):
    random = np.random.default_rng(seed)
    labels = (random.random(count) < 0.1).astype(np.int8)
    rows = pd.DataFrame({"score": (random.random(count) * 0.7 + 0.3 * labels).round(3), "label": labels})
    rows = rows.assign(alert=rows["score"] > 0.6, day=random.integers(0, 4, count), amount=random.random(count) * 200)
    return rows.assign(card=random.integers(1, 300, count, np.uint64), weight=random.integers(1, 6, count) * 1.0)


def measures(rows):
    scores, alerts, labels, cards = (rows[name].to_numpy() for name in ("score", "alert", "label", "card"))
    weights = rows["weight"].to_numpy() if "weight" in rows else None
    return measure(scores, alerts, labels, weights) | {
        "intervals": intervals(scores, alerts, labels, cards, weights),
        "resampled": resampled_average_precision(scores, labels, cards, weights).tolist(),
        "thresholds": [choose_threshold(scores, labels, rate, weights) for rate in (None, 0.05)],
        **team_measures(rows, {}, 10, 20.0),
    }


def flat(values, path=""):
    """Without the intervals of false alarms, which heavy rows widen and repeated ones narrow."""
    if not isinstance(values, dict | list):
        return {} if "false_alarm_interval" in path else {path: values}
    items = values.items() if isinstance(values, dict) else enumerate(values)
    return {name: value for key, part in items for name, value in flat(part, f"{path}/{key}").items()}


@pytest.mark.parametrize("seed", range(2))
def test_whole_weights_equal_repeated_rows(seed):
    rows = judged(seed)
    repeated = rows.loc[rows.index.repeat(rows["weight"].astype(int))].drop(columns="weight").reset_index(drop=True)
    assert flat(measures(rows)) == pytest.approx(flat(measures(repeated)))
    weighted = Calibration.fit(rows["score"].to_numpy() * 4, rows["label"].to_numpy(), rows["weight"].to_numpy())
    plain = Calibration.fit(repeated["score"].to_numpy() * 4, repeated["label"].to_numpy())
    assert weighted.model_dump() == pytest.approx(plain.model_dump(), rel=0.1)  # Platt's targets count real rows


def test_the_unit_of_the_weights_changes_no_rate_or_interval():
    columns = [judged(0)[name].to_numpy() for name in ("score", "alert", "label")]
    small, large = (judged(0)["weight"].to_numpy() * unit for unit in (1e-5, 100))
    for name in ("average_precision", "precision", "recall", "f1", "roc_auc"):
        assert measure(*columns, small)[name] == pytest.approx(measure(*columns, large)[name])
    assert flat(intervals(*columns, None, small)) == pytest.approx(flat(intervals(*columns, None, large)))
