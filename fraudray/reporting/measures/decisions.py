"""What decisions cost and save: by rule, by action, by threshold, and against another policy's.

`rows` is as in team.py. A reviewed or blocked fraud saves its amount, and every alert has a review's cost.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fraudray.reporting.measures.groups import ratio, weights_of

THRESHOLDS = (0.9, 0.7, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01)
Decision = tuple[str | None, str]  # a rule, which is None for `otherwise`, and its action
_Z_95 = 1.96


def _totals(rows: pd.DataFrame, groups: np.ndarray, count: int) -> np.ndarray:
    """For each group: its legitimate rows, its frauds, and the money of each."""
    cells, weights = groups.astype(np.intp) * 2 + rows["label"].to_numpy(), weights_of(rows)
    counts = np.bincount(cells, weights, 2 * count)
    money = np.bincount(cells, _weighted(rows, _amounts(rows)), 2 * count)
    return np.hstack([counts.reshape(-1, 2), money.reshape(-1, 2)])


def _weighted(rows: pd.DataFrame, values: np.ndarray) -> np.ndarray:
    return values if (weights := weights_of(rows)) is None else values * weights


def _amounts(rows: pd.DataFrame) -> np.ndarray:
    """A refund loses nothing."""
    return rows["amount"].to_numpy().clip(min=0) if "amount" in rows else np.zeros(len(rows), np.float32)


def _measures(rows: pd.DataFrame, totals: np.ndarray, review_cost: float) -> dict[str, Any]:
    """The measures of some rows, were they all alerts."""
    others, frauds, good_money, fraud_money = totals.tolist()
    cost = review_cost * (others + frauds)
    money = {"money_caught": fraud_money, "good_money_stopped": good_money, "review_cost": cost}
    money["net_saving"] = fraud_money - cost
    counts = {"rows": round(others + frauds), "frauds": round(frauds), "precision": ratio(frauds, others + frauds)}
    return counts | (money if "amount" in rows else dict.fromkeys(money))


def by_threshold(rows: pd.DataFrame, review_cost: float) -> list[dict[str, Any]]:
    """What alerting from each threshold up would cost and save."""
    bands = np.searchsorted(np.negative(THRESHOLDS), -rows["score"].to_numpy())
    reached = np.cumsum(_totals(rows, bands, len(THRESHOLDS) + 1), axis=0)
    return [
        {"threshold": threshold, **_measures(rows, totals, review_cost), "recall": ratio(totals[1], reached[-1, 1])}
        for threshold, totals in zip(THRESHOLDS, reached, strict=False)
    ]


def by_decision(rows: pd.DataFrame, fired: Mapping[Decision, int], review_cost: float) -> dict[str, Any]:
    """Each rule's and action's measures. `fired` counts rows that are not judged too, and `decision` points into it."""
    numbers = rows["decision"].to_numpy() + 1  # which is 0 for a night without a policy
    by_cause = [_totals(rows, numbers * 2 + rows["alert"].to_numpy(), 2 * len(fired) + 2)[2 + at :: 2] for at in (0, 1)]

    def measures(chosen: Sequence[bool]) -> dict[str, Any]:
        passed, alerted = (totals[np.array(chosen, bool)].sum(axis=0) for totals in by_cause)
        counts = _measures(rows, passed + alerted, review_cost)
        money = {"money_missed": float(passed[3]) if "amount" in rows else None}
        return (
            {"fired": sum(count for count, is_chosen in zip(fired.values(), chosen, strict=True) if is_chosen)}
            | _measures(rows, alerted, review_cost)
            | {key: counts[key] for key in ("rows", "frauds", "precision")}
            | money
        )

    actions, rules = (
        dict.fromkeys(names) for names in ([act for _, act in fired], [rule for rule, _ in fired if rule])
    )
    return {
        "by_rule": [
            {"rule": rule, "action": action, **measures([other == (rule, action) for other in fired])}
            for rule, action in fired
        ],
        "by_action": [{"action": action, **measures([own == action for _, own in fired])} for action in actions],
        "never_fired": [rule for rule in rules if not any(count for (own, _), count in fired.items() if own == rule)],
    }


def compare_alerts(rows: pd.DataFrame, clusters: np.ndarray, review_cost: float) -> dict[str, Any]:
    """The alerts against the champion's, on the rows that both scored."""
    ours, theirs, is_shared = rows["alert"].to_numpy(), rows["champion_alert"].to_numpy(), rows["champion"].notna()
    _, only_theirs, only_ours, both = _totals(rows, (ours * 2 + theirs) * is_shared.to_numpy(), 4)
    sides = {"challenger": both + only_ours, "champion": both + only_theirs}
    sides |= {"only_challenger": only_ours, "only_champion": only_theirs}
    compared: dict[str, Any] = {side: _measures(rows, totals, review_cost) for side, totals in sides.items()}
    counts = [
        f"{compared[side]['frauds']:,} frauds in {compared[side]['rows']:,}" for side in ("challenger", "champion")
    ]
    verdict = f"The alerts hold {counts[0]} rows, against the champion's {counts[1]}"
    if "amount" not in rows:
        return compared | {"difference": None, "interval": None, "is_better": False, "verdict": f"{verdict}."}
    differs = np.flatnonzero((ours != theirs) & is_shared.to_numpy())
    changed = rows.iloc[differs]
    gains = _weighted(changed, _amounts(changed).astype(float) * changed["label"].to_numpy() - review_cost)
    by_cluster = pd.Series(np.where(ours[differs], gains, -gains), dtype=float).groupby(clusters[differs]).sum()
    difference, margin = float(by_cluster.sum()), _Z_95 * float(np.linalg.norm(by_cluster))
    low, high = difference - margin, difference + margin
    verdict += f", and change the net saving by {difference:+,.0f} (95% interval: {low:+,.0f} to {high:+,.0f})."
    return compared | {"difference": difference, "interval": [low, high], "is_better": low > 0, "verdict": verdict}
