"""`evaluate`: how good a folder of scores was, once the labels are known. It needs no Ray."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fraudray.errors import FraudrayError
from fraudray.evaluation.metrics import curve_of, intervals, measure, resampled_average_precision
from fraudray.evaluation.team import team_measures
from fraudray.pipelines.judged_rows import WHERE_FACTS_ARE, JudgedRows, ScoresFolder
from fraudray.pipelines.score_options import as_names
from fraudray.pipelines.scoring_run import MANIFEST
from fraudray.pipelines.session import output_folder
from fraudray.reading.label_files import LabelFiles
from fraudray.reading.listing import Paths, as_list, list_files
from fraudray.reading.span import Moment
from fraudray.reports.evaluation import render_evaluation
from fraudray.specs import plain
from fraudray.storage.location import Location, PathArg
from fraudray.storage.publishing import claim

METRICS, REPORT = "metrics.json", "report.html"


@dataclass(frozen=True)
class EvaluateResult:
    out: str
    metrics: dict[str, Any]
    warnings: list[str]


def evaluate(
    scores: PathArg,
    *,
    labels: Paths,
    out: PathArg,
    label_time: str | None = None,
    labels_until: Moment | None = None,
    data: Paths = (),
    by: Sequence[str] = (),
    k: int = 100,
    review_cost: float = 5.0,
    champion: PathArg | None = None,
    require_better: bool = False,
    overwrite: bool = False,
) -> EvaluateResult:
    """Join a `score` folder to its labels, and write metrics.json and report.html in `out`.

    With `require_better`, those are written and then an error is raised, unless the scores beat the `champion`'s.
    """
    own, folder, by = ScoresFolder.open(Location.parse(scores)), output_folder(out), list(dict.fromkeys(as_names(by)))
    rival = None if champion is None else ScoresFolder.open(Location.parse(champion))
    _check_options(own, labels, by, k, review_cost, require_better and not rival)
    label_files, moved = LabelFiles.checked(labels, own.spec, label_time, labels_until), list_files(data)
    inputs = [own.folder, *([rival.folder] if rival else []), *label_files.listing.locations, *moved.locations]
    with claim(folder, "an evaluation", overwrite, inputs) as staging:
        staging.begin({"scores": str(own.folder)})
        judged = JudgedRows.of(own, label_files, moved.files, by)
        score, alert, label = (judged.facts[name].to_numpy() for name in ("score", "alert", "label"))
        _refuse_one_class(
            label, " ".join([*judged.notes, "Score rows from after the training period, and give their labels."])
        )
        has_cards, notes = "card" in judged.facts, judged.notes
        metrics: dict[str, Any] = measure(score, alert, label) | {
            "intervals": intervals(score, alert, label, judged.clusters if has_cards else None),
            "resampled": "cards" if has_cards else "rows",
            "left_out": judged.left_out,
            "unmatched_labels": judged.unmatched_labels,
            "threshold": own.manifest["options"]["threshold"],
            "model": own.manifest["model"]["name"],
            "model_id": own.manifest["model_id"],
            "scores": str(own.folder),
            "champion": None,
            **team_measures(judged.facts, judged.segments, k, review_cost),
        }
        if rival:
            its_labels = LabelFiles.checked(labels, rival.spec, label_time, labels_until)
            metrics["champion"] = _against(judged, JudgedRows.of(rival, its_labels, moved.files, ()))
        if judged.unmatched_labels:
            notes.append(f"{judged.unmatched_labels:,} label(s) match no scored row.")
        for role, fact in (("time", "day"), ("card", "card"), ("amount", "amount")):
            if (column := getattr(own.spec, role)) and fact not in judged.facts:
                notes.append(f"The measures that need '{column}' are left out. {WHERE_FACTS_ARE}")
        (staging.result / METRICS).write_json(metrics)
        (staging.result / REPORT).write_bytes(render_evaluation(metrics, curve_of(score, label), notes).encode())
        staging.publish(METRICS)
    if require_better and not metrics["champion"]["is_better"]:
        raise FraudrayError(f"{metrics['champion']['verdict']} The evaluation is in {folder}.")
    return EvaluateResult(str(folder), metrics, label_files.listing.warnings + notes)


def _check_options(
    scores: ScoresFolder, labels: Paths, by: Sequence[str], k: int, review_cost: float, lacks_champion: bool
) -> None:
    if k < 1 or not 0 <= review_cost < np.inf:
        raise FraudrayError("--k must be at least 1, and --review-cost a number from 0 up.")
    if lacks_champion:
        raise FraudrayError("--require-better needs --champion, the scores to beat.")
    for name in by:
        if plain(name) in {plain(column) for column in (scores.spec.card, scores.spec.id) if column}:
            raise FraudrayError(f"Cannot group --by '{name}', which tells cards or transactions apart.")
    for path in as_list(labels):
        if (place := Location.parse(path)).exists() and not place.is_file() and (place / MANIFEST).exists():
            raise FraudrayError(f"{place} holds scores, not labels. To compare with them, give it as --champion.")


def _refuse_one_class(labels: np.ndarray, cure: str) -> None:
    if labels.all() or not labels.any():
        raise FraudrayError(
            f"Cannot evaluate: {len(labels):,} row(s) remain, {labels.sum():,} of them frauds, and both classes are "
            f"needed. {cure}"
        )


def _against(challenger: JudgedRows, champion: JudgedRows) -> dict[str, Any]:
    """On the rows that both scored and neither was trained on."""
    places = challenger.rows_in(champion)
    shared = places.is_valid().to_numpy()
    labels, clusters = challenger.facts["label"].to_numpy()[shared], challenger.clusters[shared]
    _refuse_one_class(labels, "Have both models score the same rows, from after both training periods.")
    scores = challenger.facts["score"].to_numpy()[shared], champion.facts["score"].to_numpy()[places.drop_null()]
    ours, theirs = (curve_of(its, labels).measures()["average_precision"] for its in scores)
    samples = np.subtract(*(resampled_average_precision(its, labels, clusters) for its in scores))
    low, high = np.quantile(samples, [0.025, 0.975]).tolist()
    verdict = "beats" if low > 0 else "is worse than" if high < 0 else "cannot be told apart from"
    return {
        "scores": str(champion.scores.folder),
        "model_id": champion.scores.manifest["model_id"],
        "rows": len(labels),
        "frauds": int(labels.sum()),
        "challenger_average_precision": ours,
        "champion_average_precision": theirs,
        "difference": ours - theirs,
        "interval": [low, high],
        "is_better": low > 0,
        "verdict": f"The challenger {verdict} the champion: average precision {ours:.4f} against {theirs:.4f} on "
        f"{len(labels):,} shared rows (95% interval of the difference: {low:+.4f} to {high:+.4f}).",
    }
