"""The commands that make and judge scores: `score`, `backfill` and `evaluate`."""

from collections import Counter
from typing import TYPE_CHECKING, Any

import typer

from fraudray.api.cli.commands import Command
from fraudray.api.cli.terminal import show_warnings
from fraudray.config.options.evaluating import EvaluateOptions
from fraudray.config.options.scoring import BackfillOptions, ScoreOptions

if TYPE_CHECKING:
    from fraudray.api.backfill import BackfillResult
    from fraudray.api.evaluate import EvaluateResult
    from fraudray.scoring.manifest import ScoreResult


def show_scored(result: "ScoreResult") -> None:
    show_warnings(result.warnings)
    seconds = result.manifest["timings"]["total_seconds"]
    on_gpus = f" on {result.manifest['gpus']} GPU(s)" if result.manifest["gpus"] else ""
    typer.echo(
        f"Scored {result.rows_scored:,} of {result.rows_read:,} rows{on_gpus} in {seconds:.1f} s: "
        f"{result.alerts:,} alerts, {result.rows_rejected:,} rejected."
    )
    for cause in result.manifest["rejects"]:
        typer.echo(f"  {cause['rows']:,} rejected: {cause['column'] or 'line'}: {cause['reason']}")
    if labels := result.manifest["label_counts"]:
        typer.echo(
            f"  Labels: {labels['read']:,}, of which {labels['unmatched']:,} match no transaction that was read."
        )
    if drift := result.manifest["drift"]:
        name, moved = max(drift["features"].items(), key=lambda pair: pair[1]["psi"], default=("none", {"psi": 0}))
        typer.echo(
            f"  Drift: {len(drift['changes'])} warning(s). PSI {drift['scores_psi']:.2f} for the scores, "
            f"and {moved['psi']:.2f} for the feature that moved most ({name})."
        )
    if rules := result.manifest["rules"]:
        actions = Counter[str]()
        for count in rules:
            actions[count["action"]] += count["rows"]
        typer.echo(f"  Policy: {', '.join(f'{rows:,} {action}' for action, rows in actions.items())}")
    if table := result.manifest["appended"]:
        typer.echo(f"  Table: {table['path']}, version {table['version']}")
    if (cases := result.manifest["cases"]) is not None:
        typer.echo(f"  Cases: {cases:,} in {result.out}/_cases.csv")
    typer.echo(f"  Scores: {result.out}\n  Queue: {result.out}/_alerts.csv\n  Report: {result.out}/_report.html")


def show_backfilled(result: "BackfillResult") -> None:
    show_warnings(result.warnings)
    for day, scored in result.scored.items():
        typer.echo(
            f"{day}: scored {scored.rows_scored:,} rows, {scored.alerts:,} alerts, {scored.rows_rejected:,} rejected"
        )
    for day, changed in result.stale.items():
        typer.echo(f"{day}: stale, because its {changed} changed; --redo-stale scores it again")
    for day in result.empty:
        typer.echo(f"{day}: no rows, so nothing was written")
    typer.echo(
        f"{len(result.scored)} day(s) scored, {len(result.current)} already done, {len(result.stale)} stale, "
        f"{len(result.empty)} without rows: {result.out}"
    )


def _show_rules(policy: dict[str, Any]) -> None:
    heads = {"fired": "Fired", "rows": "Judged", "frauds": "Frauds", "money_caught": "Caught"}
    heads |= {"good_money_stopped": "Good stopped"}
    names = [f"{row['rule'] or '(otherwise)'}: {row['action']}" for row in policy["by_rule"]]
    width = max(map(len, names))
    typer.echo(f"  {'Rule':<{width}}" + "".join(f"{head:>13}" for head in heads.values()))
    for name, row in zip(names, policy["by_rule"], strict=True):
        cells = ("n/a" if row[key] is None else f"{row[key]:,.0f}" for key in heads)
        typer.echo(f"  {name:<{width}}" + "".join(f"{cell:>13}" for cell in cells))
    if policy["never_fired"]:
        typer.echo(f"  Never fired: {', '.join(policy['never_fired'])}.")


def show_evaluated(result: "EvaluateResult") -> None:
    from fraudray.evaluation.notes import expected_notes
    from fraudray.reporting.evaluation import HINDSIGHT
    from fraudray.reporting.measures.metrics import HEADLINES

    show_warnings(result.warnings)
    metrics = result.metrics
    nights = {night["night"] for night in metrics["by_night"] if night["rows"]}
    of_nights = f" of {len(nights):,} night(s)" if len(metrics["by_night"]) > 1 else ""
    typer.echo(f"Evaluated {metrics['rows']:,} rows ({metrics['frauds']:,} frauds){of_nights}, with 95% intervals:")
    for key, title in HEADLINES.items():
        low, high = metrics["intervals"][key]
        typer.echo(f"  {title:<30}{metrics[key]:.4f}  ({low:.4f} to {high:.4f})")
    if metrics["card_precision_at_k"] is not None:
        typer.echo(f"  {'Card precision at ' + str(metrics['k']):<30}{metrics['card_precision_at_k']:.4f}")
    if (money := metrics["money"]) and money["fraud_amount"]:
        unit = f" {metrics['currency']}" if metrics["currency"] else ""
        typer.echo(
            f"  Alerts caught {money['share_caught']:.1%} of the fraudulent money. At {money['review_cost']:g}{unit} a "
            f"review they saved {money['net_saving']:,.0f}{unit}; in hindsight, a threshold of "
            f"{money['best_threshold']:.3g} would have saved {money['best_net_saving']:,.0f}{unit}."
        )
    if policy := metrics["policy"]:
        _show_rules(policy)
    for model in metrics["by_model"] if len(metrics["by_model"]) > 1 else ():
        precision = "n/a" if model["average_precision"] is None else f"{model['average_precision']:.4f}"
        typer.echo(
            f"  {model['model']} {model['model_id']}{' with hindsight' if model['hindsight'] else ''}, "
            f"{model['first_night']} to {model['last_night']}: average precision {precision} on {model['rows']:,} rows."
        )
    if metrics["hindsight"]:
        typer.echo(f"  {HINDSIGHT}")
    if metrics["maturity"] and metrics["maturity"]["sentence"]:
        typer.echo(f"  {metrics['maturity']['sentence']}")
    for note in expected_notes(metrics):
        typer.echo(f"  {note}")
    if metrics["reversed_labels"]:
        typer.echo(f"  {metrics['reversed_labels']:,} reported fraud(s) were reversed, and count as legitimate.")
    for duel in filter(None, (metrics["champion"], metrics["shadow"])):
        typer.echo(f"  {duel['verdict']}")
    typer.echo(f"  Metrics: {result.out}/metrics.json\n  Report: {result.out}/report.html")


_SCORE = [
    "score dumps/2025-04-30.parquet --history dumps --model model --out scores/2025-04-30",
    "score dumps --since 2025-04-01 --model model --out scores/april --keep amt",
    "score first_dump.csv --cold-start --model model --out scores/first",
]
_BACKFILL = ["backfill dumps --since 2025-03-01 --until 2025-04-01 --model model --out scores"]
_EVALUATE = [
    "evaluate scores --labels fraudTest.csv --by state --review-cost 12 --out evaluation",
    "evaluate scores/date=2025-05-* --labels chargebacks --labels-until 2025-08-01 --min-ap 0.6 --out may",
    "evaluate new --champion old --require-better --labels chargebacks.csv --labels-until 2025-06-01 --out duel",
]
COMMANDS = [
    Command("score", ScoreOptions, show_scored, "Give every transaction a fraud probability and an alert.", _SCORE),
    Command("backfill", BackfillOptions, show_backfilled, "Score a range of days, skipping those done.", _BACKFILL),
    Command("evaluate", EvaluateOptions, show_evaluated, "Judge scores against labels.", _EVALUATE),
]
