"""Drift: how a run's rows differ from the training rows. It only warns, since the world changes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fraudray.columns import Col
from fraudray.config.specs import Spec, normalize_name
from fraudray.data.reading.rows import fields
from fraudray.errors import FraudrayError, suggestion
from fraudray.features.feature_set import FeatureSet, key_of
from fraudray.features.profile import EMPTY, SCORES, Counts, Profile

ENOUGH_ROWS = 500  # to tell a broken column from chance
_LARGE_PSI, _MORE_OFTEN, _TIMES = 0.25, 0.1, 2
_DEVIATIONS = 4  # beyond chance, with a hundred features to look at
_NAMED = 4


def accepted_columns(spec: Spec, names: Sequence[str]) -> list[str]:
    """The input columns that `--accept-drift` means, given by their own names or their features'."""
    known = {name: f.column for f in fields(spec) if f.role not in (Col.ID, Col.LABEL) for name in (f.role, f.column)}
    known |= {name: column for name, column in spec.entities.items() if name not in known}
    known |= {"age": spec.birth_date} if spec.birth_date else {}
    by_plain = {normalize_name(name): column for name, column in known.items()}
    for name in names:
        if normalize_name(name) not in by_plain:
            raise FraudrayError(f"--accept-drift: the model has no input '{name}'; {suggestion(name, known.values())}")
    return sorted({by_plain[normalize_name(name)] for name in names})


def psi(usual: Sequence[int], found: Sequence[int]) -> float:
    """The population stability index: under 0.1 is commonly read as no change, and over 0.25 as a large one."""
    before, now = (np.maximum(np.divide(counts, max(sum(counts), 1)), 1e-3) for counts in (usual, found))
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
            if key.startswith(EMPTY):
                yield key.removeprefix(EMPTY), _share(counts, 1), _share(self.profile.counts[key], 1)

    def _beyond_chance(self, found: float, usual: float) -> bool:
        return abs(found - usual) > _DEVIATIONS * math.sqrt(max(usual * (1 - usual), 1 / self.rows) / self.rows)

    def _changes(self, table: dict[str, dict[str, float]], run: dict[str, Any]) -> Iterator[str]:
        large = _LARGE_PSI + _DEVIATIONS * 10 / self.rows  # ten bins alone give about 10 / rows
        moved = {name: f"{name} (PSI {row['psi']:.2f})" for name, row in table.items() if row["psi"] > large}
        # The row's own features first: a change in one of them moves many of the card's and the entities'.
        causes_first = sorted(moved, key=lambda name: (bool(key_of(name)), -table[name]["psi"]))
        groups = {"are spread unlike in training": [moved[name] for name in causes_first]}
        for kind, verb in (("missing", "are missing"), ("unseen", "have rare or unseen values")):
            shares = {name: (row[kind], row[f"usual_{kind}"]) for name, row in table.items() if kind in row}
            groups[f"{verb} more often than in training"] = [
                f"{name} ({found:.0%}, from {usual:.0%})"
                for name, (found, usual) in shares.items()
                if found > usual + _MORE_OFTEN and self._beyond_chance(found, usual)
            ]
        for what, names in groups.items():
            if names:
                yield f"{len(names)} feature(s) {what}: {', '.join(names[:_NAMED])}{', ...' if names[_NAMED:] else '.'}"
        for column, found, usual in self._empty_shares():
            if f"input.{column}" not in table and found > usual + _MORE_OFTEN and self._beyond_chance(found, usual):
                yield f"'{column}' is empty in {found:.0%} of the rows, from {usual:.0%} in training."
        if run["scores_psi"] > large:
            yield f"Scores are spread unlike in training (PSI {run['scores_psi']:.2f})."
        found, usual = run["alert_rate"], run["usual_alert_rate"]
        if not usual / _TIMES <= found <= usual * _TIMES and self._beyond_chance(found, usual):
            yield f"The model's threshold alerts on {found:.2%} of the rows, against {usual:.2%} in training."
        found, usual = run["rows_a_day"], run["usual_rows_a_day"]
        if not usual / _TIMES <= found <= usual * _TIMES and abs(found - usual) > _DEVIATIONS * math.sqrt(usual):
            yield f"A typical day has {found:,.0f} rows, against {usual:,.0f} in training."
