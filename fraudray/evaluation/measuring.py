"""Measuring judged rows, alone and against another model's scores."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from fraudray.errors import FraudrayError
from fraudray.evaluation.judged_rows import JudgedRows
from fraudray.evaluation.scores_folder import ScoringModel
from fraudray.features.examples import at
from fraudray.reporting.measures.groups import weights_of
from fraudray.reporting.measures.metrics import (
    curve_of,
    intervals,
    measure,
    outcomes,
    resampled_average_precision,
    whole,
)

Value = TypeVar("Value")


def measure_rows(judged: JudgedRows, notes: Sequence[str]) -> dict[str, Any]:
    """The headline measures and their intervals. `notes` say why rows were left out."""
    score, alert, label = (judged.frame[name].to_numpy() for name in ("score", "alert", "label"))
    weights = weights_of(judged.frame)
    _refuse_one_class(
        label, weights, " ".join([*notes, "Score rows from after the training period, and give their labels."])
    )
    has_cards = "card" in judged.frame
    return measure(score, alert, label, weights) | {
        "intervals": intervals(score, alert, label, judged.clusters if has_cards else None, weights),
        "resampled": "cards" if has_cards else "rows",
    }


def describe(scorers: Sequence[ScoringModel]) -> dict[str, Any]:
    """The description of some models in metrics.json. A field in which they differ is None."""
    return {
        "threshold": _sole([scorer.threshold for scorer in scorers]),
        "model": ", ".join(dict.fromkeys(scorer.name for scorer in scorers)),
        "model_id": _sole([scorer.model_id for scorer in scorers]),
        "hindsight": next((scorer.hindsight for scorer in scorers if scorer.hindsight), None),
    }


def _sole(values: Sequence[Value]) -> Value | None:
    return values[0] if len(set(values)) == 1 else None


def compare(
    judged: JudgedRows, columns: tuple[str, str], hindsight: tuple[str | None, str | None], names: tuple[str, str]
) -> dict[str, Any]:
    """Compare average precision on the rows that have both scores. Each pair is the challenger's and the champion's."""
    scores = [judged.frame[name].to_numpy() for name in columns]
    has_both = ~(np.isnan(scores[0]) | np.isnan(scores[1]))
    shared = slice(None) if has_both.all() else has_both
    labels, clusters = judged.frame["label"].to_numpy()[shared], judged.clusters[shared]
    cure = f"Have {names[0]} and {names[1]} score the same rows, with the same ids, from after both training periods."
    _refuse_one_class(labels, weights := at(weights_of(judged.frame), shared), cure)
    counts = outcomes(np.zeros(len(labels), bool), labels, weights)
    rows, frauds = whole(sum(counts)), whole(sum(counts[2:]))
    curves = [curve_of(side[shared], labels, weights) for side in scores]
    ours, theirs = (curve.average_precision for curve in curves)
    samples = np.subtract(*(resampled_average_precision(side[shared], labels, clusters, weights) for side in scores))
    low, high = np.quantile(samples, [0.025, 0.975]).tolist()
    verdict = "beats" if low > 0 else "is worse than" if high < 0 else "cannot be told apart from"
    sentence = (
        f"{names[0].capitalize()} {verdict} {names[1]}: average precision {ours:.4f} against {theirs:.4f} on "
        f"{rows:,} shared rows (95% interval of the difference: {low:+.4f} to {high:+.4f})."
    )
    if seeing := [name for name, side in zip(names, hindsight, strict=True) if side]:
        sentence += (
            " Both use hindsight: day."
            if len(seeing) > 1
            else f" Only {seeing[0]} is known to use hindsight: day, which a real-time score cannot, so it has an edge."
        )
    return {
        "rows": rows,
        "frauds": frauds,
        "challenger_average_precision": ours,
        "champion_average_precision": theirs,
        "champion_roc_auc": curves[1].measures()["roc_auc"],
        "challenger_hindsight": hindsight[0],
        "champion_hindsight": hindsight[1],
        "difference": ours - theirs,
        "interval": [low, high],
        "is_better": low > 0,
        "verdict": sentence,
    }


def _refuse_one_class(labels: np.ndarray, weights: np.ndarray | None, cure: str) -> None:
    labels = labels if weights is None else labels[weights > 0]
    if labels.all() or not labels.any():
        raise FraudrayError(
            f"Cannot evaluate: {len(labels):,} row(s) remain, {labels.sum():,} of them frauds, and both classes are "
            f"needed. {cure}"
        )
