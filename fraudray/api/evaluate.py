"""`evaluate`: how good the served scores were, once the labels are known. It needs no Ray."""

import math
from dataclasses import dataclass
from itertools import filterfalse
from typing import Any

import pandas as pd

from fraudray.api.public import verb
from fraudray.arguments import as_names
from fraudray.config.options.evaluating import EvaluateOptions
from fraudray.data.labels.files import LabelFiles
from fraudray.data.lookups.tables import refuse_unknown_lookups
from fraudray.data.reading.listing import as_list, list_files
from fraudray.data.storage.location import Location, is_in_catalog
from fraudray.data.storage.publishing import claim
from fraudray.errors import FraudrayError, check_share
from fraudray.evaluation.finding import FoundFolders, find_folders
from fraudray.evaluation.joining import JoinPlan, join_scores
from fraudray.evaluation.judgement import judge
from fraudray.evaluation.notes import expected_notes
from fraudray.evaluation.rivals import Champion
from fraudray.evaluation.scores_folder import ScoresFolder
from fraudray.evaluation.segments import refuse_keys
from fraudray.reporting.evaluation import HINDSIGHT, render_evaluation
from fraudray.results import Result, one_row
from fraudray.runtime.session import output_folder
from fraudray.scoring.manifest import MANIFEST

METRICS, REPORT = "metrics.json", "report.html"


@dataclass(frozen=True, repr=False)
class EvaluateResult(Result):
    """What `evaluate` returns.

    Attributes
    ----------
    out : str
        The folder that holds metrics.json and report.html.
    metrics : dict
        The content of metrics.json, such as `average_precision`. docs/reference/evaluation.md describes every key.
    warnings : list of str
        The rows, nights and measures that were left out, and any labels that match no transaction.
    """

    out: str
    metrics: dict[str, Any]
    warnings: list[str]

    _in_repr = ("rows", "frauds", "average_precision", "out")

    def _shown(self, name: str) -> Any:
        return self.out if name == "out" else self.metrics[name]

    def to_pandas(self) -> pd.DataFrame:
        """One row of measures, with their 95% intervals as `average_precision_low`, `average_precision_high`..."""
        intervals = self.metrics["intervals"].items()
        ends = {f"{name}_{end}": interval[at] for name, interval in intervals for at, end in enumerate(("low", "high"))}
        return one_row(self.metrics | ends)


@verb(EvaluateOptions)
def evaluate(options: EvaluateOptions) -> EvaluateResult:
    """Judge scores against labels, and write metrics.json and report.html.

    The scores may be those of many nights and models. A transaction counts once, at its first score. Rows that cannot
    get a label, are too young to have one, or are from their model's training period are left out. It needs no Ray.

    Returns
    -------
    EvaluateResult
        The content of metrics.json, and warnings.

    Raises
    ------
    FraudrayError
        The scores or labels cannot be used. Or the evaluation was written, and `min_ap` or `require_better` is not met.

    Examples
    --------
    >>> judged = fraudray.evaluate("scores", labels="dumps", out="evaluation")
    >>> judged.metrics["average_precision"]
    """
    nights = find_folders(options.scores)
    plan, folder = _plan(options, nights), output_folder(options.out)
    champion = Champion.open(options.champion, options.champion_score) if _has_champion(options) else None
    for night in [*plan.folders, *(champion.folders if champion else ())]:
        refuse_keys(plan.by, night.spec)
    inputs = nights.finished + plan.labels.listing.locations + plan.moved.locations
    inputs += champion.locations if champion else []
    with claim(folder, "an evaluation", options.overwrite, inputs) as staging:
        staging.begin({"scores": list(map(str, nights.finished))})
        judged = judge(join_scores(plan, staging.scratch), nights, champion, options)
        (staging.result / METRICS).write_json(judged.metrics)
        (staging.result / REPORT).write_bytes(render_evaluation(judged.metrics, judged.curve, judged.notes).encode())
        staging.publish(METRICS)
    if failures := _failures(judged.metrics, options):
        raise FraudrayError(" ".join([*failures, f"The evaluation is in {folder}."]))
    warnings = [note for note in judged.notes if note not in expected_notes(judged.metrics)]
    return EvaluateResult(str(folder), judged.metrics, plan.labels.listing.warnings + warnings)


def _has_champion(options: EvaluateOptions) -> bool:
    return options.champion is not None and bool(as_list(options.champion))


def _plan(options: EvaluateOptions, nights: FoundFolders) -> JoinPlan:
    """Check the options against the folders of scores, before any row is read."""
    folders = ScoresFolder.open_all(nights.finished, options.settings or {})
    if options.k < 1 or not 0 <= options.review_cost < math.inf:
        raise FraudrayError("--k must be at least 1, and --review-cost a number from 0 up.")
    refuse_unknown_lookups(options.lookups, [folder.spec for folder in folders])
    check_share("--min-ap", options.min_ap or 0)
    if options.shadow and _has_champion(options):
        raise FraudrayError("With --shadow, the served scores are the champion. Leave out --champion.")
    if options.require_better and not (options.shadow or _has_champion(options)):
        raise FraudrayError("--require-better needs --champion, the scores to beat, or --shadow.")
    for path in filterfalse(is_in_catalog, as_list(options.labels)):
        if (place := Location.parse(path)).exists() and not place.is_file() and (place / MANIFEST).exists():
            raise FraudrayError(
                f"{place} holds scores, not labels. Name it before --labels to judge it, or give it as --champion."
            )
    labels = LabelFiles.checked(
        options.labels, folders[-1].spec, options.label_time, options.labels_until, options.accepted_faults
    )
    return JoinPlan(
        folders, labels, list_files(options.data), list(dict.fromkeys(as_names(options.by))), options.lookups
    )


def _failures(metrics: dict[str, Any], options: EvaluateOptions) -> list[str]:
    """The conditions that were set and are not met."""
    failures = []
    if options.min_ap is not None and metrics["average_precision"] < options.min_ap:
        failures.append(
            f"Average precision is {metrics['average_precision']:.4f} on {metrics['rows']:,} rows, which is below "
            f"--min-ap {options.min_ap:g}."
        )
        if metrics["hindsight"]:
            failures.append(HINDSIGHT)
    if options.require_better and not metrics["champion"]["is_better"]:
        failures.append(metrics["champion"]["verdict"])
    return failures
