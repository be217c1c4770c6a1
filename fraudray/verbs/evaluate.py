"""`evaluate`: how good a folder of scores was, once the labels are known. It needs no Ray."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fraudray.arguments import PathArg, as_names
from fraudray.errors import FraudrayError
from fraudray.evaluation.metrics import curve_of
from fraudray.judging.facts import WHERE_FACTS_ARE
from fraudray.judging.joining import JoinPlan, count_unknown_ids, join_scores
from fraudray.judging.judged_rows import JudgedRows, select_rows
from fraudray.judging.measuring import compare_with_champion, measure_rows
from fraudray.judging.scores_folder import ScoresFolder
from fraudray.labels.files import LabelFiles
from fraudray.options.evaluating import EvaluateOptions
from fraudray.reading.listing import as_list, list_files
from fraudray.reports.evaluation import render_evaluation
from fraudray.runtime.session import output_folder
from fraudray.scoring.manifest import MANIFEST
from fraudray.specs import normalize_name
from fraudray.storage.location import Location
from fraudray.storage.publishing import claim
from fraudray.verbs.public import verb

METRICS, REPORT = "metrics.json", "report.html"


@dataclass(frozen=True)
class EvaluateResult:
    """What `evaluate` returns.

    Attributes
    ----------
    out : str
        The folder that holds metrics.json and report.html.
    metrics : dict
        The content of metrics.json, such as `average_precision`. docs/evaluation.md describes every key.
    warnings : list of str
        The rows and measures that were left out, and any labels that match no transaction.
    """

    out: str
    metrics: dict[str, Any]
    warnings: list[str]


@verb(EvaluateOptions)
def evaluate(options: EvaluateOptions) -> EvaluateResult:
    """Judge a folder of scores against labels, and write metrics.json and report.html.

    Rows from the model's own training period, and rows too young to have a label, are left out. It needs no Ray.

    Returns
    -------
    EvaluateResult
        The content of metrics.json, and warnings.

    Raises
    ------
    FraudrayError
        The scores or labels cannot be used, or `require_better` is set and the champion was not beaten.

    Examples
    --------
    >>> judged = fraudray.evaluate("scores", labels="dumps", out="evaluation")
    >>> judged.metrics["average_precision"]
    """
    plan, folder = _plan(options, options.scores, list(dict.fromkeys(as_names(options.by)))), output_folder(options.out)
    rival = None if options.champion is None else _plan(options, options.champion, ())
    inputs = [one.scores.folder for one in (plan, rival) if one] + plan.labels.listing.locations + plan.moved.locations
    with claim(folder, "an evaluation", options.overwrite, inputs) as staging:
        staging.begin({"scores": str(plan.scores.folder)})
        labelled = join_scores(plan)
        judged = select_rows(labelled)
        metrics = measure_rows(judged, len(labelled.unmatched), options.k, options.review_cost)
        if rival:
            metrics["champion"] = compare_with_champion(judged, select_rows(join_scores(rival)))
        notes = _notes(judged, count_unknown_ids(labelled))
        curve = curve_of(judged.facts["score"].to_numpy(), judged.facts["label"].to_numpy())
        (staging.result / METRICS).write_json(metrics)
        (staging.result / REPORT).write_bytes(render_evaluation(metrics, curve, notes).encode())
        staging.publish(METRICS)
    if options.require_better and not metrics["champion"]["is_better"]:
        raise FraudrayError(f"{metrics['champion']['verdict']} The evaluation is in {folder}.")
    return EvaluateResult(str(folder), metrics, plan.labels.listing.warnings + notes)


def _plan(options: EvaluateOptions, folder: PathArg, by: Sequence[str]) -> JoinPlan:
    """Check the options against one folder of scores, before any row is read."""
    scores = ScoresFolder.open(Location.parse(folder))
    if options.k < 1 or not 0 <= options.review_cost < math.inf:
        raise FraudrayError("--k must be at least 1, and --review-cost a number from 0 up.")
    if options.require_better and options.champion is None:
        raise FraudrayError("--require-better needs --champion, the scores to beat.")
    for name in by:
        if normalize_name(name) in {normalize_name(column) for column in (scores.spec.card, scores.spec.id) if column}:
            raise FraudrayError(f"Cannot group --by '{name}', which tells cards or transactions apart.")
    for path in as_list(options.labels):
        if (place := Location.parse(path)).exists() and not place.is_file() and (place / MANIFEST).exists():
            raise FraudrayError(f"{place} holds scores, not labels. To compare with them, give it as --champion.")
    labels = LabelFiles.checked(options.labels, scores.spec, options.label_time, options.labels_until)
    return JoinPlan(scores, labels, list_files(options.data), by)


def _notes(judged: JudgedRows, unknown_ids: int) -> list[str]:
    """What the reader of the metrics should be warned of."""
    notes, spec = judged.notes, judged.scores.spec
    if unknown_ids:
        notes.append(
            f"{unknown_ids:,} label(s) match no transaction in the scored files or their history. Unless they belong "
            f"to other files, check how they spell '{spec.id}'."
        )
    for column, fact in ((spec.time, "day"), (spec.card, "card"), (spec.amount, "amount")):
        if column and fact not in judged.facts:
            notes.append(f"The measures that need '{column}' are left out. {WHERE_FACTS_ARE}")
    return notes
