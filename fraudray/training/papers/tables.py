"""A study's three columns: the paper's figure, ours under its protocol, and ours without leaks."""

from typing import Any

from fraudray.training.papers.study import Experiment

NOT_GIVEN = "not given"
_TITLES = {
    "accuracy": "Accuracy",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "roc_auc": "ROC AUC",
    "average_precision": "Average precision",
    "log_loss": "Log loss",
    "scoring_rows_a_second": "Rows scored a second",
    "balanced.precision": "Precision, balanced test",
    "balanced.f1": "F1, balanced test",
}


def three_columns(experiment: Experiment, leaky: dict[str, Any], leak_free: dict[str, Any]) -> list[dict[str, Any]]:
    rows = []
    for candidate in experiment.candidates:
        given = experiment.figures.get(candidate.name, {})
        for measure in dict.fromkeys([*experiment.measures, *given]):
            ours = [_found(results, candidate.name, measure) for results in (leaky, leak_free)]
            rows.append(
                {
                    "model": candidate.name,
                    "measure": _TITLES[measure],
                    "paper": given.get(measure),
                    "paper_protocol": ours[0][0],
                    "leak_free": ours[1][0],
                    "shown": [f"{given[measure]:,}" if measure in given else NOT_GIVEN, ours[0][1], ours[1][1]],
                }
            )
    return rows


def _found(results: dict[str, Any], name: str, measure: str) -> tuple[float | None, str]:
    entry = next((entry for entry in results["leaderboard"] if entry["name"] == name), None)
    if not entry:
        return None, "failed"
    mean, deviation = entry["mean"], entry["deviation"]
    for key in measure.split("."):
        mean, deviation = mean[key], deviation[key]
    form = "{:,.0f}" if mean > 100 else "{:.4f}"
    return mean, f"{form.format(mean)} ± {form.format(deviation)}" if len(entry["runs"]) > 1 else form.format(mean)


def findings(experiment: Experiment, leaky: dict[str, Any], leak_free: dict[str, Any]) -> list[str]:
    lines = []
    for protocol, results in (("Under the paper's protocol", leaky), ("Without leaks", leak_free)):
        if rivals := [entry for entry in results["leaderboard"] if entry["name"] in experiment.contest]:
            best = max(rivals, key=lambda entry: entry["mean"]["roc_auc"])
            lines.append(
                f"{protocol}, the best single model by ROC AUC is {best['name']} ({best['mean']['roc_auc']:.4f})."
            )
    leader, *others = (entry["name"] for entry in leak_free["leaderboard"])
    if others:
        close = [pair["worse"] for pair in leak_free["pairs"] if pair["better"] == leader and not pair["told_apart"]]
        verdict = f"but cannot be told apart from {', '.join(close)}" if close else "and is clear of all the rest"
        lines.append(f"Without leaks, {leader} has the best average precision, {verdict}.")
    return lines
