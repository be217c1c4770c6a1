"""The days from which each report of a fraud, and each reversal, may be used."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fraudray import clock
from fraudray.columns import Col
from fraudray.config.specs import Spec


def due_days(spec: Spec, times: np.ndarray) -> np.ndarray:
    """The first day that begins after each transaction's label delay has passed."""
    return clock.local_days(times + spec.label_delay_span, spec.timezone) + 1


@dataclass(frozen=True)
class LabelChanges:
    """Fraud reports (+1) and reversals (-1)."""

    rows: np.ndarray
    due: np.ndarray
    usable: np.ndarray  # the day from which it has effect
    signs: np.ndarray


def label_changes(spec: Spec, columns: Mapping[str, np.ndarray]) -> LabelChanges:
    """The changes of the rows with these `time`, `label`, `known` and `changes` columns."""
    has_changed = columns["changes"].astype(bool)
    frauds = np.flatnonzero(((columns[Col.LABEL] == 1) | has_changed) & columns.get(Col.APPLIES, np.True_))
    changes = [packed or b"" for packed in columns["changes"][frauds]]
    sizes = np.array([len(packed) // 8 + 1 for packed in changes], np.int64)
    rows = np.repeat(frauds, sizes)
    step = np.arange(len(rows)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    times, known = columns[Col.TIME][rows], columns[Col.KNOWN][rows]
    known[step > 0] = np.frombuffer(b"".join(changes), np.int64)
    due = due_days(spec, times)
    usable = np.where(known == clock.NO_TIME, due, clock.local_days(np.maximum(known, times), spec.timezone) + 1)
    while len(early := np.flatnonzero((step > 0) & (usable < np.roll(usable, 1)))):  # where one has no time
        usable[early] = usable[early - 1]
    return LabelChanges(rows, due, usable, 1 - 2 * (step % 2))
