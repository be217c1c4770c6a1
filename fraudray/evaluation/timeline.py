"""Results over time: by night, by model, and by the transactions' day with the young days marked."""

from collections.abc import Sequence
from datetime import date, timedelta
from itertools import pairwise
from typing import Any

import numpy as np

from fraudray import clock
from fraudray.data.labels.maturity import Maturity
from fraudray.evaluation.finding import FoundFolders, night_in_name
from fraudray.evaluation.judged_rows import IMMATURE, JUDGED, WHY_LEFT_OUT
from fraudray.evaluation.scores_folder import ScoringModel
from fraudray.evaluation.served import NO_DAY, ServedScores
from fraudray.features.examples import at
from fraudray.reporting.measures.groups import measure_group, split_by

_DAYS_POOLED = 7
_FULL_DAY = 0.25  # a share of the rows of a folder's fullest day
_LONGEST_GAP = 366  # days; nights that are further apart are not of one series


def _measure(served: ServedScores, rows: np.ndarray) -> dict[str, Any]:
    scores, alerts, labels = (served[name][rows] for name in ("score", "alert", "label"))
    return measure_group(scores, alerts, labels, at(served.weights, rows))


def by_night(served: ServedScores, scorers: Sequence[ScoringModel]) -> list[dict[str, Any]]:
    """For each folder: its model, how many rows were left out and why, and the measures of the rest."""
    nights = []
    for number, (folder, scorer) in enumerate(zip(served.folders, scorers, strict=True)):
        rows = np.flatnonzero(served["folder"] == number)
        why = served["why"][rows]
        counts = np.bincount(why, minlength=IMMATURE + 1).tolist()
        nights.append(
            {"night": str(folder.night), "scores": str(folder.folder), "model": scorer.name}
            | {"model_id": scorer.model_id, "left_out": dict(zip(WHY_LEFT_OUT, counts[1:], strict=True))}
            | _measure(served, rows[why == JUDGED])
        )
    return nights


def by_model(served: ServedScores, scorers: Sequence[ScoringModel]) -> list[dict[str, Any]]:
    """For each model, in the order of their first nights: its nights, and the measures of its judged rows."""
    models = []
    for model_id, scorer in {candidate.model_id: candidate for candidate in scorers}.items():
        numbers = [number for number, candidate in enumerate(scorers) if candidate.model_id == model_id]
        nights = sorted({str(served.folders[number].night) for number in numbers})
        models.append(
            {"model": scorer.name, "model_id": model_id, "hindsight": scorer.hindsight}
            | {"first_night": nights[0], "last_night": nights[-1], "nights": len(nights)}
            | _measure(served, served.from_folders(numbers) & (served["why"] == JUDGED))
        )
    return models


def over_time(served: ServedScores, maturity: Maturity) -> list[dict[str, Any]]:
    """For each day, the measures by the labels so far. Those of a day that is not `mature` are provisional.

    `week_average_precision` pools a mature day with the six before it, since one day has few frauds.
    """
    young_from, days = clock.local_days(np.array([maturity.before]), served.spec.timezone)[0], []
    week: dict[int, np.ndarray] = {}
    for day, rows in split_by(served["day"]):
        rows = rows[np.isin(served["why"][rows], [JUDGED, IMMATURE])]
        if day == NO_DAY or not len(rows):
            continue
        week = {earlier: earlier_rows for earlier, earlier_rows in week.items() if earlier > day - _DAYS_POOLED} | {
            day: rows
        }
        is_mature = bool(maturity.before == clock.LATEST or day < young_from)
        pooled = _measure(served, np.concatenate(list(week.values())))["average_precision"] if is_mature else None
        measures = _measure(served, rows)
        days.append(
            {"day": str(clock.day_of(day)), "mature": is_mature}
            | {key: measures[key] for key in ("rows", "frauds", "alerts", "average_precision")}
            | {"week_average_precision": pooled}
        )
    return days


def list_nights(served: ServedScores, listed: FoundFolders, nights: Sequence[dict[str, Any]]) -> dict[str, list[str]]:
    """The nights that are missing, unfinished or too young. `nights` is the result of `by_night`."""
    begun = [night_in_name(folder) for folder in listed.unfinished]
    covered = {day for number in range(len(served.folders)) for day in _days_covered(served, number)}
    known = sorted({*covered, *filter(None, begun), *listed.absent})
    missing = set(listed.absent) - covered
    for earlier, later in pairwise(known):
        if (later - earlier).days <= _LONGEST_GAP:
            missing |= {earlier + timedelta(days) for days in range(1, (later - earlier).days)}
    young = [night for night in nights if night["left_out"]["immature"]]
    return {
        "missing": sorted(map(str, missing)),
        "unfinished": sorted(str(day or folder) for day, folder in zip(begun, listed.unfinished, strict=True)),
        "too_young": sorted({night["night"] for night in young if not night["rows"]}),
        "partly_too_young": sorted({night["night"] for night in young if night["rows"]}),
    }


def _days_covered(served: ServedScores, number: int) -> list[date]:
    """A folder's own night; and if it holds a longer period, every day of that. A night may reach into a second day."""
    days = served["day"][served["folder"] == number]
    days, sizes = np.unique(days[days != NO_DAY], return_counts=True)
    full = days[sizes >= _FULL_DAY * sizes.max(initial=0)]
    period = range(full[0], full[-1] + 1) if len(full) > 2 else ()
    return [served.folders[number].night, *map(clock.day_of, period)]
