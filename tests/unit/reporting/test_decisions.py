"""The measures of rules, thresholds and another policy's alerts, against sums that can be done by hand."""

import numpy as np
import pandas as pd
import pytest

from fraudray.reporting.measures.decisions import by_decision, by_threshold, compare_alerts

FIRED = {("trusted", "approve"): 1, ("costly", "review"): 9, ("idle", "block"): 0, (None, "approve"): 2}
ROWS = pd.DataFrame(
    {
        "score": [0.95, 0.5, 0.4, 0.05, 0.001, 0.3],
        "label": [1, 1, 0, 1, 0, 0],
        "amount": [70.0, 100.0, 40.0, 8.0, 3.0, -20.0],
        "decision": [0, 1, 1, 3, 3, 1],
        "alert": [False, True, True, False, False, True],
        "champion": [0.9, 0.5, 0.4, 0.1, 0.1, np.nan],
        "champion_alert": [True, True, False, False, False, False],
    }
)
MONEY = ("money_caught", "good_money_stopped", "review_cost", "net_saving")


def picked(measures, *keys):
    return [measures[key] for key in ("rows", "frauds", *keys)]


def test_only_a_rule_that_alerts_catches_or_stops_money():
    measures = by_decision(ROWS, FIRED, 5)
    trusted, costly, idle, _ = measures["by_rule"]
    assert picked(trusted, *MONEY, "money_missed") == [1, 1, 0, 0, 0, 0, 70]
    assert picked(costly, "fired", "precision", *MONEY) == [3, 1, 9, 1 / 3, 100, 40, 15, 85]
    assert (idle["precision"], measures["never_fired"]) == (None, ["idle"])
    assert picked(measures["by_action"][0], "action", "fired", "money_missed") == [3, 2, "approve", 3, 78]


def test_a_threshold_alerts_from_its_own_score_up():
    measures = {row["threshold"]: row for row in by_threshold(ROWS, 5)}
    assert picked(measures[0.5], "recall", *MONEY) == [2, 2, 2 / 3, 170, 0, 10, 160]
    assert picked(measures[0.01], "recall", *MONEY) == [5, 3, 1, 178, 40, 25, 153]
    assert picked(by_threshold(ROWS.drop(columns="amount"), 5)[0], *MONEY) == [1, 1, None, None, None, None]


def test_alerts_are_compared_on_the_rows_that_both_scored():
    compared = compare_alerts(ROWS, np.arange(6), 5)
    assert picked(compared["only_challenger"], "net_saving") == [1, 0, -5]
    assert picked(compared["only_champion"], "net_saving") == [1, 1, 65]
    assert (compared["difference"], compared["is_better"]) == (-70, False)


def test_a_weight_counts_as_so_many_rows():
    weights = np.array([2, 1, 3, 1, 4, 2])
    weighted, repeated = ROWS.assign(weight=weights), ROWS.loc[ROWS.index.repeat(weights)]
    assert by_decision(weighted, FIRED, 5) == by_decision(repeated, FIRED, 5)
    assert by_threshold(weighted, 5) == by_threshold(repeated, 5)
    intervals = [compare_alerts(rows, rows.index.to_numpy(), 5)["interval"] for rows in (weighted, repeated)]
    assert intervals[0] == pytest.approx(intervals[1])
