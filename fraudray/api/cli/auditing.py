"""The commands that show what a model saw: `features` and `explain`."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import typer

from fraudray.api.cli.commands import Command
from fraudray.api.cli.terminal import show_warnings
from fraudray.config.options.auditing import ExplainOptions, FeaturesOptions

if TYPE_CHECKING:
    from fraudray.api.features import FeaturesResult
    from fraudray.scoring.auditing.explanation import Explanation

_CHECKS = {
    "recomputed": "recomputed from the run's files, with the same score",
    "stored": "the stored features give the same score",
}
_NEIGHBOURS_IN_SHORT = 5
_SMALLEST_SHOWN = 0.0005  # a contribution that three decimals do not round to zero


def show_features(result: "FeaturesResult") -> None:
    show_warnings(result.warnings)
    typer.echo(
        f"Wrote {len(result.names):,} features of {result.rows:,} rows, {result.rows_rejected:,} rejected. "
        f"{result.labelled:,} have a label in '{result.label}', and {result.frauds:,} are frauds.\n"
        f"  Table: {result.out}"
    )


def show_explained(result: "Explanation") -> None:
    more = "--all adds every feature and the earlier rows, recomputed from the files."
    _show(result, [*_summary(result), *_neighbour_lines(result.neighbours[:_NEIGHBOURS_IN_SHORT]), "", more])


def show_explained_in_full(result: "Explanation") -> None:
    neighbours = _neighbour_lines(result.neighbours)
    _show(result, [*_summary(result), *_feature_lines(result), *neighbours, *_related_lines(result)])


def _show(result: "Explanation", lines: Iterable[str]) -> None:
    show_warnings(result.warnings)
    for line in lines:
        # An id or a category is the user's text, and must not steer the terminal.
        typer.echo("".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in line))


def _summary(result: "Explanation") -> Iterator[str]:
    model, verdict = result.model, "an alert" if result.alert else "no alert"
    cause = f"at a threshold of {result.threshold:.4g}"
    if result.action:
        cause = f"with the action '{result.action}'" + (f" by the rule '{result.rule}'" if result.rule else "")
    yield f"{result.id or 'The row'} scored {result.score:.6g}: {verdict}, {cause}."
    reasons = [reason["text"] for reason in result.reasons] or result.facts
    for title, lines in (("Reasons:", reasons), ("The card's history:", result.history)):
        yield from ("", title, *(f"  {line}" for line in lines)) if lines else ()
    yield ""
    yield f"  Row: {result.source_file}:{result.source_row}" + _time_and_amount(vars(result), ", ")
    yield f"  Scores: {result.scores}"
    yield f"  Model: {model['name']}, id {model['id']}" + (f", in {model['path']}" if "path" in model else "")
    yield f"  Check: {_CHECKS[result.source] if result.verified else 'none was possible'}"


def _feature_lines(result: "Explanation") -> Iterator[str]:
    if not result.features:
        return
    width, names = max(map(len, result.features)), result.names_by_size
    idle = [name for name in names if abs(result.contributions.get(name, 1)) < _SMALLEST_SHOWN]
    yield ""
    yield "Features:" if result.baseline is None else f"Contributions to the log-odds, from {result.baseline:+.3f}:"
    for name in names:
        if idle[:1] == [name]:
            yield ""
            yield f"These {len(idle):,} feature(s) made no difference to this score:"
        part = f"{result.contributions[name]:+8.3f}" if result.contributions and name not in idle else ""
        value = "missing" if result.features[name] is None else f"{result.features[name]:.7g}"
        yield f"{part:8}  {name:<{width}}  {value:>12}  {result.words.get(name, '')}".rstrip()


def _neighbour_lines(neighbours: list[dict[str, Any]]) -> list[str]:
    lines = [f"{neighbour['contribution']:+8.3f}  {neighbour['text']}" for neighbour in neighbours]
    return ["", "The neighbours that it attended to, with their contributions:", *lines] if lines else []


def _related_lines(result: "Explanation") -> Iterator[str]:
    for key, sides in result.related.items():
        for side, title in (("earlier", "earlier row(s)"), ("later", "later row(s) of the day")):
            if side in sides:
                count, rows = sides[f"{side}_count"], sides[side]
                yield ""
                yield f"The {key} has {count:,} {title}" + (f". The nearest {len(rows)}:" if count > len(rows) else ".")
                for row in rows:
                    yield f"  {row['id'] or row['source_file'] + ':' + str(row['source_row'])}{_time_and_amount(row)}"


def _time_and_amount(row: dict[str, Any], gap: str = "  ") -> str:
    return (f"{gap}{row['time']}" if row["time"] else "") + (
        "" if row["amount"] is None else f"{gap}{row['amount']:,.2f}"
    )


_FEATURES = [
    "features dumps --model model --out features",
    "features dumps --since 2025-02-01 --labels chargebacks --labels-until 2025-06-01 --model model --out features",
]
_EXPLAIN = [
    "explain t-1042 --scores scores",
    "explain t-1042 --scores scores --all",
    "explain 2025-04-30.parquet:17 --scores scores/2025-04-30 --json",
]
COMMANDS = [
    Command("features", FeaturesOptions, show_features, "Write the features that a model sees.", _FEATURES),
    Command(
        "explain",
        ExplainOptions,
        show_explained,
        "Show why a row got its score.",
        _EXPLAIN,
        has_json=True,
        show_in_full=show_explained_in_full,
    ),
]
