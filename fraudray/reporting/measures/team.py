"""The measures that a fraud team works by.

`rows` has `score`, `alert` and `label`; and, where they are known, `day`, `card`, `amount`, `weight` and segments.
It may hold a month of transactions, so the measures take one day or group at a time, and copy no whole table.
"""

import math
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from fraudray import clock
from fraudray.reporting.measures.groups import amount_bands, by_group, grouped, parts, ratio, weights_of
from fraudray.reporting.measures.metrics import distinct, whole

BUDGETS = (10, 25, 50, 100, 250, 500, 1000, 5000)
_SCORE_BINS = (0, 0.001, 0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 1)
_THIN_DAY = 0.1


def card_precision(rows: pd.DataFrame, k: int) -> float:
    """Card precision at k, as in the Fraud Detection Handbook: the share of frauds in a day's top uncaught cards."""
    caught, daily = np.zeros(0, np.uint64), []
    for _, day in parts(rows, rows["day"].to_numpy(), ["card", "score", "label"]):
        cards = day.groupby("card", as_index=False).max()
        top = cards[~cards["card"].isin(caught)].nlargest(k, "score")
        caught = np.append(caught, top["card"][top["label"] == 1])
        daily.append(top["label"].sum() / k)
    return float(np.mean(daily))


def by_budget(rows: pd.DataFrame) -> list[dict[str, Any]]:
    """What reviewing each day's top rows would find."""
    days = parts(rows, rows["day"].to_numpy(), ["score", "label", "amount", "weight"])
    top = pd.concat((_top_of(day) for _, day in days), ignore_index=True)
    frauds, budgets = rows[rows["label"] == 1], []
    for budget in BUDGETS:
        reviewed = top.assign(weight=np.clip(budget - top["ahead"].to_numpy(), 0, top["weight"].to_numpy()))
        caught = reviewed[(reviewed["label"] == 1) & (reviewed["weight"] > 0)]
        budgets.append(
            {
                "reviews_a_day": budget,
                "precision": _total(caught) / _total(reviewed),
                "recall": _total(caught) / _total(frauds),
                "money_caught": ratio(_lost(caught).sum(), _lost(frauds).sum()) if "amount" in rows else None,
            }
        )
        if math.isclose(_total(reviewed), _total(rows)):
            break
    return budgets


def _top_of(day: pd.DataFrame) -> pd.DataFrame:
    """The rows that the largest budget reaches, each with its weight and that of the rows `ahead` of it."""
    day = day.sort_values("score", ascending=False, kind="stable")
    weights = _weights(day).astype(float)
    ahead = np.cumsum(weights) - weights
    return day.assign(weight=weights, ahead=ahead)[ahead < BUDGETS[-1]]


def _weights(rows: pd.DataFrame) -> np.ndarray:
    return rows["weight"].to_numpy() if "weight" in rows else np.broadcast_to(1.0, len(rows))


def _total(rows: pd.DataFrame, chosen: np.ndarray | bool = True) -> float:
    return float(_weights(rows).sum(dtype=float, where=chosen))


def _lost(frauds: pd.DataFrame) -> np.ndarray:
    return frauds["amount"].to_numpy(float).clip(min=0) * _weights(frauds)


def _saving(rows: pd.DataFrame, reviewed: pd.Series, review_cost: float) -> float:
    return float(_lost(rows[reviewed & (rows["label"] == 1)]).sum() - review_cost * _total(rows, reviewed.to_numpy()))


def _savings(rows: pd.DataFrame, frauds: pd.DataFrame, thresholds: np.ndarray, review_cost: float) -> np.ndarray:
    """The net saving at each of the falling thresholds."""
    frauds = frauds.sort_values("score", ascending=False)
    caught = np.searchsorted(-frauds["score"].to_numpy(), -thresholds, "right")
    reached = np.searchsorted(thresholds[::-1], rows["score"].to_numpy(), "right")
    reviews = np.cumsum(np.bincount(reached, weights_of(rows), len(thresholds) + 1)[:0:-1])
    return np.append(0, np.cumsum(_lost(frauds)))[caught] - review_cost * reviews


def _best_threshold(rows: pd.DataFrame, frauds: pd.DataFrame, review_cost: float) -> tuple[float, float]:
    """The threshold that saves most, which is always some fraud's score, and its saving."""
    thresholds = np.unique(frauds["score"])[::-1]
    savings = _savings(rows, frauds, thresholds, review_cost)
    return (float(thresholds[savings.argmax()]), float(savings.max())) if savings.max(initial=0) > 0 else (1.0, 0.0)


def money(rows: pd.DataFrame, review_cost: float) -> dict[str, Any]:
    """The money that alerts save: a reviewed fraud saves its amount, and every review has a cost."""
    scores, frauds = rows["score"].to_numpy(), rows[rows["label"] == 1]
    threshold, saving = _best_threshold(rows, frauds, review_cost)
    sampled = distinct(scores)[::-1]
    sampled = sampled[np.unique(np.geomspace(1, len(sampled), 200).astype(int)) - 1]
    measures: dict[str, Any] = {
        "review_cost": review_cost,
        "fraud_amount": float(_lost(frauds).sum()),
        "share_caught": ratio(_lost(frauds[frauds["alert"]]).sum(), _lost(frauds).sum()),
        "net_saving": _saving(rows, rows["alert"], review_cost),
        "best_threshold": threshold,  # in hindsight
        "best_net_saving": saving,
        "curve": [sampled.tolist(), _savings(rows, frauds, sampled, review_cost).tolist()],
        "forward": None,
    }
    if "day" in rows and len(days := np.sort(rows["day"].unique())) > 1:
        first = days[days > np.median(days)][0]
        later = rows["day"] >= first
        earlier = rows.filter(["score", "weight"])[~later]
        chosen, _ = _best_threshold(earlier, frauds[frauds["day"] < first], review_cost)
        measures["forward"] = {
            "from": str(clock.day_of(first)),
            "threshold": chosen,
            "net_saving": _saving(rows, later & (rows["score"] >= chosen), review_cost),
            "net_saving_as_alerted": _saving(rows, later & rows["alert"], review_cost),
        }
    return measures


def calibration(rows: pd.DataFrame) -> dict[str, Any]:
    """Mean scores against actual fraud rates, and the Brier score."""
    scores, labels = rows["score"].to_numpy(), rows["label"].to_numpy()

    def means(chosen: np.ndarray) -> dict[str, Any]:
        weights, count = _weights(rows)[chosen], _total(rows, chosen)
        sums = {"predicted": scores[chosen] * weights, "observed": labels[chosen] * weights}
        return {"rows": whole(count)} | {key: ratio(values.sum(dtype=float), count) for key, values in sums.items()}

    edges = pairwise([-np.inf, *_SCORE_BINS[1:-1], np.inf])
    bins = [means((scores >= low) & (scores < high)) for low, high in edges]
    return {
        "brier": float(np.average((scores - labels) ** 2, weights=weights_of(rows))),
        "alerts": means(rows["alert"].to_numpy()),
        "bins": [
            {"from": _SCORE_BINS[n], "to": _SCORE_BINS[n + 1], **score_bin}
            for n, score_bin in enumerate(bins)
            if score_bin["rows"]
        ],
    }


def _review_days(days: np.ndarray) -> np.ndarray:
    """The day on which each row is reviewed. A day with only a few late rows joins the next full one."""
    sizes = pd.Series(days).value_counts()
    usual = np.quantile(sizes, 0.5, weights=sizes, method="inverted_cdf")
    full = np.sort(sizes.index[sizes >= _THIN_DAY * usual]).astype(days.dtype)
    return full[np.searchsorted(full[:-1], days)]


def team_measures(
    rows: pd.DataFrame, segments: Mapping[str, pd.Categorical], k: int, review_cost: float
) -> dict[str, Any]:
    """All of the team's measures. Those that need a column which `rows` lacks are None."""
    dated, groups = "day" in rows, {name: grouped(values) for name, values in segments.items()}
    if "amount" in rows:
        groups["amount band"] = amount_bands(rows["amount"].to_numpy())
    days = by_group(rows, rows["day"].to_numpy(), clock.day_of) if dated else None
    if dated:
        rows = pd.DataFrame(dict(rows.items()) | {"day": _review_days(rows["day"].to_numpy())}, copy=False)
    return {
        "k": k,
        "card_precision_at_k": card_precision(rows, k) if dated and "card" in rows else None,
        "by_budget": by_budget(rows) if dated else None,
        "money": money(rows, review_cost) if "amount" in rows else None,
        "calibration": calibration(rows),
        "by_day": days,
        "by_segment": {
            name: by_group(rows, segment.codes, segment.categories.__getitem__) for name, segment in groups.items()
        },
    }
