"""Dividing judged rows into groups (days, nights, segments), and the measures of one group."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from fraudray.reporting.measures.metrics import curve_of, outcomes, whole

_MOST_GROUPS = 50
_EMPTY, _OTHERS = "(empty)", "(all others)"
_POWERS = range(13)
_Z = 1.96


def ratio(above: float, below: float) -> float | None:
    return float(above / below) if below else None


def split_by(codes: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each different code, rising, with the positions of its rows."""
    order = np.argsort(codes, kind="stable")
    rising = codes[order]
    for rows in np.split(order, np.flatnonzero(rising[1:] != rising[:-1]) + 1) if len(codes) else ():
        yield int(codes[rows[0]]), rows


def parts(rows: pd.DataFrame, codes: np.ndarray, names: list[str]) -> Iterator[tuple[int, pd.DataFrame]]:
    """Each code with those of its rows' named columns that there are."""
    for code, chosen in split_by(codes):
        yield code, pd.DataFrame({name: rows[name].to_numpy()[chosen] for name in names if name in rows}, copy=False)


def weights_of(rows: pd.DataFrame) -> np.ndarray | None:
    """The rows' weights, if they have any."""
    return rows["weight"].to_numpy() if "weight" in rows else None


def _wilson(hits: float, count: float) -> list[float]:
    middle, total = hits + _Z**2 / 2, count + _Z**2
    spread = _Z * np.sqrt(hits * (count - hits) / max(count, 1) + _Z**2 / 4)
    return [max(float((middle - spread) / total), 0), min(float((middle + spread) / total), 1)]


def measure_group(
    scores: np.ndarray, alerts: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None
) -> dict[str, Any]:
    """The counts and measures of some rows, which may be none or all of one class."""
    passed, false_alarms, missed, caught = counts = outcomes(alerts, labels, weights)
    has_both, size = caught + missed > 0 and passed + false_alarms > 0, 1.0
    if weights is not None and passed + false_alarms:  # heavier rows do not make a rate surer
        size = np.square(weights[labels == 0], dtype=float).sum() / (passed + false_alarms)
    return {
        "rows": whole(sum(counts)),
        "frauds": whole(caught + missed),
        "alerts": whole(caught + false_alarms),
        "precision": ratio(caught, caught + false_alarms),
        "recall": ratio(caught, caught + missed),
        "false_alarm_rate": ratio(false_alarms, false_alarms + passed),
        "false_alarm_interval": _wilson(false_alarms / size, (false_alarms + passed) / size),
        "average_precision": curve_of(scores, labels, weights).average_precision if has_both else None,
    }


def by_group(rows: pd.DataFrame, codes: np.ndarray, name_of: Callable[[int], object]) -> list[dict[str, Any]]:
    """Counts and measures for the rows of each code."""
    columns = [rows[name].to_numpy() for name in ("score", "alert", "label", "weight") if name in rows]
    return [
        {"group": str(name_of(code)), **measure_group(*(values[chosen] for values in columns))}
        for code, chosen in split_by(codes)
    ]


def amount_bands(amounts: np.ndarray) -> pd.Categorical:
    """Each amount's band. They are powers of ten, which suit any currency."""
    names = ["under 1", *(f"{10**n:,} to {10 ** (n + 1):,}" for n in _POWERS)]
    starts = np.array([10**n for n in _POWERS], amounts.dtype)
    return pd.Categorical.from_codes(np.searchsorted(starts, amounts, "right").astype(np.int8), pd.Index(names))


def grouped(values: pd.Categorical) -> pd.Categorical:
    """A group for each text. Too many numbers are cut into fifths; of too many texts, the rarer share a group."""
    sizes, texts = values.value_counts().to_numpy(), pd.Series([*values.categories, None])  # code -1 is the last
    is_used = np.append(sizes > 0, False)
    if is_used.sum() > _MOST_GROUPS and (numbers := pd.to_numeric(texts, errors="coerce"))[is_used].notna().all():
        numbers = numbers.where(np.isfinite(numbers) & is_used)
        edges = np.nanquantile(numbers.to_numpy()[values.codes], np.linspace(0, 1, 6), overwrite_input=True)
        groups = pd.cut(numbers, np.unique(edges), include_lowest=True).cat.add_categories(_EMPTY).fillna(_EMPTY)
    else:
        commonest = np.argsort(-sizes, kind="stable")[:_MOST_GROUPS]
        groups = texts.where(texts.index.isin(commonest) | texts.isna(), _OTHERS).fillna(_EMPTY).astype("category")
    return pd.Categorical.from_codes(groups.cat.codes.to_numpy()[values.codes], groups.cat.categories)
