"""The scored rows that can fairly be evaluated."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fraudray import clock
from fraudray.clock import NO_TIME
from fraudray.columns import Col
from fraudray.data.keys import NO_KEY, draws
from fraudray.data.labels.maturity import Maturity, maturity_of
from fraudray.data.reading.rows import KEPT
from fraudray.data.reading.values.weights import checked_weights
from fraudray.errors import FraudrayError
from fraudray.evaluation.facts import WHERE_FACTS_ARE
from fraudray.evaluation.joining import LabelledScores
from fraudray.evaluation.scores_folder import ScoringModel
from fraudray.evaluation.segments import group_names
from fraudray.evaluation.served import NO_DAY, ServedScores, contents_of
from fraudray.training.split import has_collapsed

# A row counts under the first reason that applies. The column `why` holds that reason's number, from 1, or JUDGED.
WHY_LEFT_OUT = {
    "repeated": "that had been scored on an earlier night, where they count",
    "not_applicable": "outside label_applies, which cannot get a label",
    "without_shadow": "that the shadow did not score, or was trained on",
    "without_label": "that have no usable label",
    "training_period": "from the model's own training period",
    "immature": "that are too young to have a label",
}
JUDGED, IMMATURE = 0, len(WHY_LEFT_OUT)


@dataclass(frozen=True)
class JudgedRows:
    """The first scores of the rows that have a mature label and that their model did not learn from."""

    frame: pd.DataFrame  # for `team_measures`; with `folder`, and `champion` and `shadow` if there are any
    segments: dict[str, pd.Categorical]
    clusters: np.ndarray  # a number for each card, and for each row without one


def find_maturity(labelled: LabelledScores) -> Maturity:
    """The waiting period for labels. If none is known, recent rows that lack frauds are taken to be too young."""
    served, files, findings = labelled.served, labelled.plan.labels, labelled.findings
    if not served.spec.time:
        return Maturity()
    newest = findings.newest if files.complete_until is None and findings.newest != NO_TIME else None
    trained_days = max(folder.manifest.model.training.maturity_days for folder in served.folders)
    maturity, delay = (
        maturity_of(served.spec, newest, files, findings.delays, trained_days),
        served.spec.label_delay_span,
    )
    if maturity.before == clock.LATEST and delay and newest is not None:
        usable = (served[Col.LABEL] >= 0) & (served[Col.TIME] != NO_TIME) & (served[Col.APPLIES] != 0)
        if has_collapsed(
            (served[Col.TIME] > newest - delay)[usable], served[Col.LABEL][usable], served[Col.CARD][usable]
        ):
            since = clock.show(newest - delay, served.spec.timezone)
            sentence = f"Rows from {since} on are within label_delay of the newest, and too young: they lack frauds."
            return replace(maturity, before=newest - delay, days=delay / clock.DAY, sentence=sentence)
    return maturity


def in_training(served: ServedScores, scorers: Sequence[ScoringModel | None]) -> np.ndarray:
    """A mask of the rows that their folder's scorer learnt from: by its training period, or else by its files."""
    was_trained_on = np.zeros(served.size, bool)
    for model_id, training in {
        scorer.model_id: scorer.training for scorer in scorers if scorer and scorer.training
    }.items():
        numbers = [number for number, scorer in enumerate(scorers) if scorer and scorer.model_id == model_id]
        rows = served.from_folders(numbers)
        if training.first_time is None or training.last_time is None or not served.folders[numbers[0]].spec.time:
            was_trained_on |= rows & served.from_files(contents_of(training.files))
            continue
        times, first, last = served[Col.TIME], training.first_time, training.last_time
        periods = {number: served.folders[number].period for number in numbers}
        overlapping = [number for number, (start, end) in periods.items() if start <= last and end >= first]
        _require_times(served, served.from_folders(overlapping), "the model's training period")
        was_trained_on |= rows & (times >= first) & (times <= last)
    return was_trained_on


def _require_times(served: ServedScores, rows: np.ndarray | bool, reason: str) -> None:
    if (rows & (served[Col.LABEL] >= 0) & (served[Col.TIME] == NO_TIME)).any():
        raise FraudrayError(
            f"Each row's '{served.spec.time}' is needed, to leave rows out by {reason}. {WHERE_FACTS_ARE}"
        )


def mark_left_out(labelled: LabelledScores, maturity: Maturity) -> None:
    """Add the column `why`, with the reason for which each row is left out."""
    served = labelled.served
    if maturity.before != clock.LATEST:
        _require_times(served, True, "their age")
    masks = {
        "repeated": labelled.repeated,
        "not_applicable": served[Col.APPLIES] == 0,
        "without_shadow": np.isnan(served["score"]),
        "without_label": served[Col.LABEL] < 0,
        "training_period": in_training(served, [folder.served for folder in served.folders]),
        "immature": served[Col.TIME] >= maturity.before,
    }
    served["why"] = np.full(served.size, JUDGED, np.int8)
    for number, why in reversed(list(enumerate(WHY_LEFT_OUT, 1))):
        served["why"][masks[why]] = number
    if served.weights is not None:
        checked_weights(
            served.weights[served["why"] == JUDGED], served.spec, f"It may lack a column. {WHERE_FACTS_ARE}"
        )
        served[Col.WEIGHT] = np.nan_to_num(served.weights, posinf=0).clip(min=0)  # young rows are shown too


def take_judged_rows(served: ServedScores, by: Sequence[str]) -> JudgedRows:
    """Drop the rows that are left out, and hand over the rest."""
    served.keep(served["why"] == JUDGED)
    names = [
        "score",
        "alert",
        "label",
        "folder",
        *({"champion", "champion_alert", "shadow", "decision"} & served.columns.keys()),
    ]
    columns, clusters = {name: served[name] for name in names}, served[Col.CARD]
    if served.weights is not None:
        columns[Col.WEIGHT] = served.weights
    if (clusters != NO_KEY).any():
        columns["card"] = clusters
    clusters[clusters == NO_KEY] = draws(0, np.flatnonzero(clusters == NO_KEY))
    if not (served["day"] == NO_DAY).any():
        columns["day"] = served["day"]
    currencies = {folder.spec.reporting_currency for folder in served.folders}
    if len(currencies) == 1 and not np.isnan(served[Col.AMOUNT]).any():
        columns["amount"] = served["amount"]
    segments = {Col.CATEGORY: served.take_segment(Col.CATEGORY, served.texts(Col.CATEGORY))}
    for name in by:
        segments[name] = served.take_segment(KEPT + name, group_names(served.texts(KEPT + name), name, served.spec))
    segments = {name: values for name, values in segments.items() if values.notna().any()}
    if served.size and (missing := [name for name in by if name not in segments]):
        raise FraudrayError(
            f"--by '{missing[0]}' is empty or in none of the files. If the scored files have moved, give --data."
        )
    return JudgedRows(pd.DataFrame(columns, copy=False), segments, clusters)
