"""A policy's rules as one query, which the scoring tasks run."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from fraudray.columns import Col
from fraudray.data.reading.rows import KEPT
from fraudray.data.reading.values.deriving import evaluate
from fraudray.features.feature_set import FeatureSet
from fraudray.scoring.policy.loading import ACTION, RULE

SCORE, THRESHOLD = "score", "threshold"
_OPERAND = "operand."  # and its number, for a column in the pipeline


@dataclass(frozen=True)
class Operand:
    """A value that some rule reads: the score, the threshold, a feature, or a rule input that was kept."""

    name: str
    kind: str  # its SQL type

    @property
    def is_feature(self) -> bool:
        return self.name not in (SCORE, THRESHOLD) and not self.name.startswith(KEPT)

    def from_numbers(self, numbers: np.ndarray) -> pa.Array:
        """A feature that is wanted as a DOUBLE goes by its shortest spelling, so that 19.99 equals a column's."""
        values = pa.array(numbers, from_pandas=True)
        return values.cast(pa.string()).cast(pa.float64()) if self.is_feature and self.kind == "DOUBLE" else values


@dataclass(frozen=True)
class Rules:
    """Gives each row the number of the first rule that holds. The last number stands for `otherwise`."""

    query: str
    operands: Sequence[Operand]
    names: Sequence[str | None]
    actions: Sequence[str]
    alert_on: Sequence[str]
    zone: str

    def features_beside(self, built: FeatureSet) -> FeatureSet:
        """These features, followed by those that only the rules read."""
        names = tuple(dict.fromkeys([*built.names, *(operand.name for operand in self.operands if operand.is_feature)]))
        return built.model_copy(update={"names": names})

    def columns(self, rows: pa.Table, scored: np.ndarray, built: FeatureSet, matrix: np.ndarray) -> dict[str, pa.Array]:
        """The operands that are known before the score, for the `scored` rows, whose features are `matrix`."""
        columns = {}
        for number, operand in enumerate(self.operands):
            if operand.is_feature:
                columns[f"{_OPERAND}{number}"] = operand.from_numbers(matrix[:, built.names.index(operand.name)])
            elif operand.name.startswith(KEPT):
                columns[f"{_OPERAND}{number}"] = rows[operand.name].take(scored)
        return columns

    def decide(self, scored: pa.Table, threshold: float) -> pa.Table:
        """Scored rows with their `alert`, `action`, `rule` and its number, in place of the operands."""
        own = {SCORE: scored["score"], THRESHOLD: pa.repeat(threshold, len(scored))}
        operands = [
            own[operand.name] if operand.name in own else scored[f"{_OPERAND}{number}"]
            for number, operand in enumerate(self.operands)
        ]
        numbers = evaluate(self.query, operands, len(scored), self.zone)[0].fill_null(len(self.names) - 1)
        decided = {
            "alert": pa.array([action in self.alert_on for action in self.actions]).take(numbers),
            ACTION: pa.array(self.actions, pa.string()).take(numbers),
            RULE: pa.array(self.names, pa.string()).take(numbers),
            Col.RULE_NUMBER: numbers,
        }
        kept = {name: scored[name] for name in scored.column_names if not name.startswith(_OPERAND)}
        return pa.table(kept | decided)
