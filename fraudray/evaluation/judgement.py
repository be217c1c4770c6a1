"""The content of metrics.json, computed from labelled scores."""

from dataclasses import dataclass
from typing import Any

from fraudray import clock
from fraudray.config.options.evaluating import EvaluateOptions
from fraudray.data.labels.maturity import Maturity
from fraudray.errors import FraudrayError
from fraudray.evaluation.finding import FoundFolders
from fraudray.evaluation.joining import LabelledScores
from fraudray.evaluation.judged_rows import WHY_LEFT_OUT, find_maturity, mark_left_out, take_judged_rows
from fraudray.evaluation.measuring import compare, describe, measure_rows
from fraudray.evaluation.notes import champion_notes, input_notes, left_out_notes, maturity_notes, night_notes
from fraudray.evaluation.rivals import Champion, add_champion, choose_shadow, promote_shadow
from fraudray.evaluation.scores_folder import common_folder
from fraudray.evaluation.timeline import by_model, by_night, list_nights, over_time
from fraudray.reporting.measures.decisions import by_decision, by_threshold, compare_alerts
from fraudray.reporting.measures.groups import weights_of
from fraudray.reporting.measures.metrics import Curve, curve_of
from fraudray.reporting.measures.team import team_measures

_DUEL, _SHADOW_DUEL = ("the challenger", "the champion"), ("the shadow", "the served model")


@dataclass(frozen=True)
class Judgement:
    """An evaluation's metrics, curve and warnings."""

    metrics: dict[str, Any]
    curve: Curve
    notes: list[str]


def judge(
    labelled: LabelledScores, listed: FoundFolders, champion: Champion | None, options: EvaluateOptions
) -> Judgement:
    """Leave out the rows that must not be judged, and measure the rest. It uses up `labelled`."""
    served, maturity, folders = labelled.served, find_maturity(labelled), labelled.plan.folders
    scorers, where = [folder.served for folder in folders], common_folder(folders)
    shadow, shadow_notes = choose_shadow(served)
    if champion:
        add_champion(labelled, champion)
    if options.shadow:
        scorers = [promote_shadow(served, shadow)] * len(folders)
    mark_left_out(labelled, maturity)
    served.end_joining()

    nights = by_night(served, scorers)
    left_out = {why: sum(night["left_out"][why] for night in nights) for why in WHY_LEFT_OUT}
    timeline: dict[str, Any] = {"nights": list_nights(served, listed, nights), "by_night": nights}
    timeline |= {"by_model": by_model(served, scorers), "over_time": over_time(served, maturity) or None}
    notes = left_out_notes(left_out) + night_notes(timeline["nights"] if listed.is_series else {})

    judged = take_judged_rows(served, labelled.plan.by)
    metrics = measure_rows(judged, [*notes, *filter(None, [maturity.sentence])])
    judged_nights = [number for number, night in enumerate(nights) if night["rows"]]
    metrics |= {"left_out": left_out, "unmatched_labels": labelled.findings.unmatched}
    metrics |= {"reversed_labels": labelled.findings.reversed, "accepted": labelled.findings.accepted}
    metrics |= {"maturity": _maturity_record(maturity, served.spec.timezone)}
    metrics |= describe([scorers[number] for number in judged_nights])
    metrics |= {"scores": where, "currency": served.spec.reporting_currency, "champion": None, "shadow": None}

    if champion or options.shadow:
        rival = describe(
            [folder.served for folder in (champion.folders if champion else [folders[n] for n in judged_nights])]
        )
        names, hindsight = _DUEL if champion else _SHADOW_DUEL, (metrics["hindsight"], rival["hindsight"])
        metrics["champion"] = {"scores": champion.name if champion else where, "model_id": rival["model_id"]}
        metrics["champion"] |= compare(judged, ("score", "champion"), hindsight, names)
        has_policy = any(folder.decisions for folder in (*folders, *(champion.folders if champion else ())))
        can_compare = has_policy and "champion_alert" in judged.frame
        alerts = compare_alerts(judged.frame, judged.clusters, options.review_cost) if can_compare else None
        metrics["champion"]["alerts"] = alerts
        if alerts and rival["model_id"] and rival["model_id"] == metrics["model_id"]:  # so only the policies differ
            metrics["champion"] |= {"is_better": alerts["is_better"], "verdict": alerts["verdict"]}
    if shadow and not options.shadow:
        try:
            duel = compare(judged, ("shadow", "score"), (shadow.hindsight, metrics["hindsight"]), _SHADOW_DUEL)
            metrics["shadow"] = {"model": shadow.name, "model_id": shadow.model_id, **duel}
        except FraudrayError:
            shadow_notes.append("The shadow is not compared: the judged rows that it scored do not hold both classes.")

    metrics |= team_measures(judged.frame, judged.segments, options.k, options.review_cost) | timeline
    has_rules = "decision" in judged.frame and not options.shadow
    metrics["policy"] = by_decision(judged.frame, served.decisions, options.review_cost) if has_rules else None
    metrics["by_threshold"] = by_threshold(judged.frame, options.review_cost)
    if any(folder.decisions for folder in folders) and not options.shadow:
        metrics["threshold"] = None  # the rules chose the alerts
    notes += maturity_notes(maturity, labelled.findings.delays)
    notes += input_notes(labelled, judged) + champion_notes(metrics) + shadow_notes
    if weight := served.spec.weight:
        notes.append(f"The {len(judged.frame):,} rows are weighted by {weight}, so counts are sums of weights.")
    scores, labels = (judged.frame[name].to_numpy() for name in ("score", "label"))
    return Judgement(metrics, curve_of(scores, labels, weights_of(judged.frame)), notes)


def _maturity_record(maturity: Maturity, zone: str) -> dict[str, Any] | None:
    if maturity.before == clock.LATEST:
        return None
    too_young_from = clock.to_datetime(maturity.before, zone).isoformat(timespec="seconds")
    return {"days": maturity.days, "too_young_from": too_young_from, "sentence": maturity.sentence}
