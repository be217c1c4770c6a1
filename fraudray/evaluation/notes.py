"""The warnings of an evaluation."""

from collections.abc import Mapping, Sequence
from datetime import date
from itertools import groupby
from typing import Any

from fraudray.data.labels.maturity import Delays, Maturity
from fraudray.evaluation.facts import WHERE_FACTS_ARE
from fraudray.evaluation.joining import LabelledScores
from fraudray.evaluation.judged_rows import WHY_LEFT_OUT, JudgedRows

_MOST_SLOW_REPORTS, _FEW_REPORTS = 0.15, 5  # a share of the frauds, and a count
_NIGHTS = {
    "missing": "have no folder of scores",
    "unfinished": "are unfinished, and were not read",
    "too_young": "are too young to be judged",
    "partly_too_young": "are judged only in part, since their later rows are too young",
}
_EXPECTED = {"not_applicable", "immature", "too_young", "partly_too_young"}  # on healthy data too


def expected_notes(metrics: Mapping[str, Any]) -> list[str]:
    """The notes on rows and nights that are left out as a matter of course, and so are no warnings."""
    left_out, nights = (
        {why: own for why, own in metrics[key].items() if why in _EXPECTED} for key in ("left_out", "nights")
    )
    return left_out_notes(left_out) + night_notes(nights if len(metrics["by_night"]) > 1 else {})


def left_out_notes(left_out: Mapping[str, int]) -> list[str]:
    return [f"Left out {count:,} scored row(s) {WHY_LEFT_OUT[why]}." for why, count in left_out.items() if count]


def night_notes(nights: Mapping[str, Sequence[str]]) -> list[str]:
    return [
        f"{len(dates):,} night(s) {_NIGHTS[state]}: {_as_ranges(dates)}." for state, dates in nights.items() if dates
    ]


def _as_ranges(nights: Sequence[str]) -> str:
    """Rising dates, with each run of three or more as a range. Other names stay as they are."""

    def run_of(numbered: tuple[int, str]) -> object:
        try:
            return date.fromisoformat(numbered[1]).toordinal() - numbered[0]
        except ValueError:
            return numbered

    runs = [[night for _, night in run] for _, run in groupby(enumerate(nights), run_of)]
    return ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 2 else ", ".join(run) for run in runs)


def input_notes(labelled: LabelledScores, judged: JudgedRows) -> list[str]:
    """The labels that fit nothing, the faults that were accepted, and the measures that could not be taken."""
    findings, spec = labelled.findings, labelled.served.spec
    notes = [f"Accepted: {finding}" for finding in findings.accepted]
    if findings.unknown_ids:
        notes.append(
            f"{findings.unknown_ids:,} label(s) match no transaction in the scored files or their history. Unless they "
            f"belong to other files, check the format of their '{spec.id}'."
        )
    for column, fact in ((spec.time, "day"), (spec.card, "card"), (spec.amount, "amount")):
        if fact == "amount" and len({folder.spec.reporting_currency for folder in labelled.plan.folders}) > 1:
            notes.append("The measures of money are left out, since the models count it in different currencies.")
        elif column and fact not in judged.frame:
            notes.append(f"The measures that need '{column}' are left out. {WHERE_FACTS_ARE}")
    return notes


def maturity_notes(maturity: Maturity, delays: Delays) -> list[str]:
    """Whether the wait for labels may be too short."""
    slow = sum(count for (_, days), count in delays.items() if days > maturity.days)
    if maturity.warnings or not maturity.days or slow <= max(_MOST_SLOW_REPORTS * delays.total(), _FEW_REPORTS):
        return maturity.warnings
    return [
        f"{slow / delays.total():.0%} of the scored frauds took over {maturity.days:g} days to be reported, so the "
        "latest judged days may lack some, and look worse than they are. Give a longer wait with --set label_maturity."
    ]


def champion_notes(metrics: Mapping[str, Any]) -> list[str]:
    """The caveats of a comparison with the champion."""
    notes, champion = [], metrics["champion"]
    if champion and (lacking := metrics["rows"] - champion["rows"]):
        notes.append(
            f"The comparison leaves out {lacking:,} judged row(s), with {metrics['frauds'] - champion['frauds']:,} "
            "frauds, that the champion did not score or was trained on."
        )
    if champion and champion["champion_roc_auc"] < 0.5:
        notes.append("The champion ranks frauds below legitimate rows. Check that its higher scores mean more risk.")
    return notes
