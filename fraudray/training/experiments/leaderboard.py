"""From the runs of a comparison to its ranking, and to what the data can and cannot tell apart."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

Summary = dict[str, Any]  # see `Run.summary`; with `repeat` and `fold`
_CURVES = ("precisions", "recalls")
_NOT_AVERAGED = ("repeat", "fold", "losses", "resampled", *_CURVES)


def rank(runs: Mapping[str, Sequence[Summary]]) -> dict[str, Any]:
    """The leaderboard, and each pair's difference.

    `runs` has each candidate's runs by repeat and then fold, the same ones for all.
    """
    board = sorted((_standing(*pair) for pair in runs.items()), key=lambda e: -e["mean"]["average_precision"])
    samples = {name: _resampled(its_runs) for name, its_runs in runs.items()}
    pairs = []
    for better, worse in combinations(board, 2):
        low, high = np.quantile(samples[better["name"]] - samples[worse["name"]], [0.025, 0.975]).tolist()
        pairs.append(
            {
                "better": better["name"],
                "worse": worse["name"],
                "difference": better["mean"]["average_precision"] - worse["mean"]["average_precision"],
                "interval": [low, high],
                "told_apart": low > 0,
            }
        )
    return {"leaderboard": board, "pairs": pairs}


def _standing(name: str, runs: Sequence[Summary]) -> dict[str, Any]:
    # The natural test set's measures go at the top, since they are the ones to choose by.
    figures = [run["natural"] | {k: v for k, v in run.items() if k not in ("natural", *_NOT_AVERAGED)} for run in runs]
    return {
        "name": name,
        "mean": _combined(figures, np.mean),
        "deviation": _combined(figures, lambda values: np.std(values, ddof=len(values) > 1)),
        "curves": {key: np.mean([run[key] for run in runs], axis=0).round(5).tolist() for key in _CURVES},
        "losses": runs[0]["losses"],
        "runs": [
            {"repeat": run["repeat"], "fold": run["fold"], **measured}
            for run, measured in zip(runs, figures, strict=True)
        ],
    }


def _combined(figures: Sequence[Any], combine: Any) -> Any:
    if isinstance(figures[0], dict):
        return {key: _combined([figure[key] for figure in figures], combine) for key in figures[0]}
    return float(combine(figures))


def _resampled(runs: Sequence[Summary]) -> np.ndarray:
    """The mean AP as it might have been with other test rows and other seeds, drawn alike for every candidate."""
    repeats = len({run["repeat"] for run in runs})
    by_repeat = np.reshape([run["resampled"] for run in runs], (repeats, len(runs) // repeats, -1)).mean(axis=1)
    drawn = np.random.default_rng(0).integers(repeats, size=by_repeat.shape)
    return np.take_along_axis(by_repeat, drawn, axis=0).mean(axis=0)
