"""Drift: how a run's rows differ from the training rows. It only warns, since the world changes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fraudray.checks.search import unused_columns
from fraudray.columns import Col
from fraudray.config.specs import Spec, normalize_name
from fraudray.data.reading.rows import fields, spec_columns
from fraudray.data.reading.values.compared import compared_columns
from fraudray.errors import FraudrayError, suggestion
from fraudray.features.feature_set import FeatureSet
from fraudray.features.profile import EMPTY, SCORES, Counts, Profile

ENOUGH_ROWS = 500  # to tell a broken column from chance
_LARGE_PSI, _MORE_OFTEN, _TIMES = 0.25, 0.1, 2
_DEVIATIONS = 4  # beyond chance, with a hundred features to look at
# Scores sum up every key's past, which grows with the age of the data, and most differ only in how tiny they are.
_LARGE_SCORES_PSI = 0.5
_ALERTS_AN_EVENT = 8  # a stolen card or an attack raises many at once
_NAMED = 4


def accepted_columns(spec: Spec, names: Sequence[str], of_policy: Sequence[str] = ()) -> list[str]:
    """The columns that `--accept-drift` means, by their own names or their features', and those derived from them.

    `of_policy` are the columns and lookups that are checked for a policy.
    """
    inputs = [field for field in fields(spec) if field.role not in (Col.ID, Col.LABEL)]
    compared = [*(column.column for column in compared_columns(spec)), *of_policy]
    known = {name: name for name in (*spec.input_columns, *compared)}
    known |= {name: field.column for field in inputs for name in (field.role, field.column)}
    known |= {name: column for name, column in spec.entities.items() if name not in known}
    known |= {"age": spec.birth_date} if spec.birth_date else {}
    lookups = spec.lineage.lookups_behind(spec_columns(spec))
    known = {name: name for name in lookups} | known
    by_plain = {normalize_name(name): column for name, column in known.items()}
    for name in names:
        if normalize_name(name) not in by_plain:
            raise FraudrayError(f"--accept-drift: the model has no input '{name}'; {suggestion(name, known.values())}")
    named = {by_plain[normalize_name(name)] for name in names}
    plain = set(map(normalize_name, named))
    plain |= set(map(normalize_name, names)) & set(map(normalize_name, lookups))  # an entity may have that name too
    sources = {
        column: {column, *spec.lineage.file_columns([column]), *spec.lineage.lookups_behind([column])}
        for column in (*known.values(), *compared, *lookups)
    }
    return sorted(column for column, parts in sources.items() if plain & set(map(normalize_name, parts)))


def psi(usual: Sequence[int], observed: Sequence[int]) -> float:
    """The population stability index: under 0.1 is commonly read as no change, and over 0.25 as a large one."""
    before, now = (np.maximum(np.divide(counts, max(sum(counts), 1)), 1e-3) for counts in (usual, observed))
    return float(np.sum((now - before) * np.log(now / before)))


def _share(counts: Sequence[int], place: int) -> float:
    return counts[place] / max(sum(counts), 1)


@dataclass(frozen=True)
class Drift:
    """A run's counts, to be compared with the model's training profile."""

    features: FeatureSet
    profile: Profile
    counts: Counts
    rows: int
    is_whole_day: bool = True  # a part of a day has its own hours and size

    def report(self, alert_rate: float, day_rows: float, usual_day: float, accepted: list[str]) -> dict[str, Any]:
        """The manifest's `drift`. `alert_rate` is measured at the model's own threshold."""
        usual, table = self.profile.counts, {}
        for name, codes in zip(self.features.names, self.features.layout.codes, strict=False):
            if name in self.profile.edges:
                table[name] = {"psi": psi(usual[name], self.counts[name])}
                for kind, place in [("missing", -1), ("unseen", -2)] if codes else [("missing", -1)]:
                    table[name] |= {kind: _share(self.counts[name], place), f"usual_{kind}": _share(usual[name], place)}
        measures = {
            "scores_psi": psi(usual[SCORES], self.counts[SCORES]),
            "alert_rate": alert_rate,
            "usual_alert_rate": self.profile.alert_rate,
            "rows_a_day": day_rows,
            "usual_rows_a_day": usual_day,
        }
        return measures | {
            "features": table,
            "changes": list(self._changes(table, measures)),
            "broken": {},  # a run with a broken column writes no manifest, but readers may look for the key
            "accepted": accepted,
        }

    def _empty_shares(self) -> Iterator[tuple[str, float, float]]:
        for key, counts in self.counts.items():
            if key.startswith(EMPTY) and key.removeprefix(EMPTY) not in unused_columns(self.features):
                yield key.removeprefix(EMPTY), _share(counts, 1), _share(self.profile.counts[key], 1)

    def _beyond_chance(self, observed: float, usual: float, tries: float | None = None) -> bool:
        tries = tries or self.rows
        return abs(observed - usual) > _DEVIATIONS * math.sqrt(max(usual * (1 - usual), 1 / tries) / tries)

    def _changes(self, table: dict[str, dict[str, float]], run: dict[str, Any]) -> Iterator[str]:
        chance = _DEVIATIONS * 10 / self.rows  # ten bins alone give about 10 / rows
        large = _LARGE_PSI + chance
        # Only the row's own features warn. Those of a key's past follow from them, and from the age of the data.
        own = {feature.name for feature in self.features.definitions if not feature.key}
        table = {name: row for name, row in table.items() if name in own and (self.is_whole_day or name != "hour")}
        moved = {name: f"{name} (PSI {row['psi']:.2f})" for name, row in table.items() if row["psi"] > large}
        largest_first = sorted(moved, key=lambda name: -table[name]["psi"])
        groups = {"are spread unlike in training": [moved[name] for name in largest_first]}
        for kind, verb in (("missing", "are missing"), ("unseen", "have rare or unseen values")):
            shares = {name: (row[kind], row[f"usual_{kind}"]) for name, row in table.items() if kind in row}
            groups[f"{verb} more often than in training"] = [
                f"{name} ({observed:.0%}, from {usual:.0%})"
                for name, (observed, usual) in shares.items()
                if observed > usual + _MORE_OFTEN and self._beyond_chance(observed, usual)
            ]
        for what, names in groups.items():
            if names:
                yield f"{len(names)} feature(s) {what}: {', '.join(names[:_NAMED])}{', ...' if names[_NAMED:] else '.'}"
        for column, observed, usual in self._empty_shares():
            if (
                f"input.{column}" not in table
                and observed > usual + _MORE_OFTEN
                and self._beyond_chance(observed, usual)
            ):
                yield f"'{column}' is empty in {observed:.0%} of the rows, from {usual:.0%} in training."
        if run["scores_psi"] > _LARGE_SCORES_PSI + chance:
            yield f"Scores are spread unlike in training (PSI {run['scores_psi']:.2f})."
        observed, usual = run["alert_rate"], run["usual_alert_rate"]
        # The usual rate is itself an estimate, from the held-out rows.
        events = 1 / (1 / self.rows + 1 / max(sum(self.profile.counts[SCORES]), 1)) / _ALERTS_AN_EVENT
        if not usual / _TIMES <= observed <= usual * _TIMES and self._beyond_chance(observed, usual, events):
            yield f"The model's threshold alerts on {observed:.2%} of the rows, against {usual:.2%} in training."
        observed, usual = run["rows_a_day"], run["usual_rows_a_day"]
        is_far = abs(observed - usual) > _DEVIATIONS * math.sqrt(usual)
        if self.is_whole_day and is_far and not usual / _TIMES <= observed <= usual * _TIMES:
            yield f"A typical day has {observed:,.0f} rows, against {usual:,.0f} in training."
