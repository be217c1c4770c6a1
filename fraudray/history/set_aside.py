"""Rows that turn out to be unusable only beside other rows: why, and whether there are too many of them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fraudray.columns import Col
from fraudray.config.specs import Spec
from fraudray.data.reading.rows import problems
from fraudray.errors import FraudrayError
from fraudray.history.copies import CONFLICT, SUPERSEDED, Origin
from fraudray.history.read_stats import TIMELESS, Excess, ReadStats

STRAY, WITHOUT_HISTORY = -3, -4
_SUPERSEDED = "superseded by a correction"
COPY_REASONS = "duplicate of another row", _SUPERSEDED  # another copy of such a row counts
_FAULTS = CONFLICT, STRAY, WITHOUT_HISTORY  # which count against --max-rejects


class RowFault(NamedTuple):
    """Why some rows of one file were set aside."""

    problem: int
    file: str
    rival: str  # in a conflict, the file that disagrees


def causes(spec: Spec) -> dict[int, tuple[str | None, str]]:
    """The column and reason behind each problem code."""
    return dict(enumerate(problems(spec), 1)) | {
        SUPERSEDED: (spec.id, _SUPERSEDED),
        CONFLICT: (spec.id, "in conflict with another copy"),
        STRAY: (spec.time, "far from the times of all other rows"),
        WITHOUT_HISTORY: (spec.time, "dated where no history is at hand"),
    }


def count_faults(
    rows: pa.Table, problem: np.ndarray, chosen: np.ndarray, origins: Mapping[int, Origin]
) -> Counter[RowFault]:
    """The faults among the rows at some positions."""
    faulty = chosen[np.isin(problem[chosen], _FAULTS)]
    causes_by_row = np.stack(
        [problem[faulty], rows[Col.FILE].to_numpy()[faulty], rows[Col.RIVAL].to_numpy()[faulty]], axis=1
    )
    kinds, counts = np.unique(causes_by_row, axis=0, return_counts=True)
    faults = Counter[RowFault]()
    for (code, file, rival), count in zip(kinds.tolist(), counts.tolist(), strict=True):
        faults[RowFault(code, origins[file].name, origins[rival].name if code == CONFLICT else "")] += count
    return faults


def excess_faults(
    spec: Spec, stats: ReadStats, by_span: Sequence[Counter[RowFault]], limit: float
) -> dict[int, Excess]:
    """The spans whose faults take their unusable rows over `limit`, by number."""
    excess = {}
    for number, faults in enumerate(by_span):
        files = {file for span, file, _ in stats.rows if span == number}
        # Rows without a time belong to no span. In a backfill, they were weighed against their files.
        spans = (number, TIMELESS) if len(by_span) == 1 else (number,)
        rows = {key: count for key, count in stats.rows.items() if key[0] in spans and key[1] in files}
        unusable = sum(count for (_, _, problem), count in rows.items() if problem)
        if own := _excess(spec, "input", faults, unusable, sum(rows.values()), limit):
            excess[number] = own
    return excess


def refuse_too_many_faults(
    spec: Spec, stats: ReadStats, by_span: Sequence[Counter[RowFault]], in_history: Counter[RowFault], limit: float
) -> list[str]:
    """Refuse a span, or a history, whose faults take its unusable rows over `limit`. Else return any warning."""
    unusable = stats.history_problems.total()
    of_history = _excess(spec, "history", in_history, unusable, stats.history_rows + unusable, limit)
    for excess in filter(None, [*excess_faults(spec, stats, by_span, limit).values(), of_history]):
        raise FraudrayError(excess.message)
    if not in_history:
        return []
    return [f"Left {in_history.total():,} row(s) out of the history. {_explained(spec, _commonest(in_history))}"]


def _excess(spec: Spec, kind: str, faults: Counter[RowFault], unusable: int, rows: int, limit: float) -> Excess | None:
    rejected = faults.total() + unusable
    if not faults or (share := min(rejected / max(rows, 1), 1)) <= limit:
        return None
    return Excess(
        rejected,
        f"{rejected:,} {kind} rows ({share:.1%}) cannot be used, which is over the limit of {limit * 100:g}%. "
        f"{_explained(spec, _commonest(faults))} Or raise --max-rejects.",
    )


def _commonest(faults: Counter[RowFault]) -> RowFault:
    return max(sorted(faults), key=faults.__getitem__)


def _explained(spec: Spec, fault: RowFault) -> str:
    """The fault and its cure, in sentences."""
    if fault.problem != CONFLICT:
        return f"In {fault.file}, some times in '{spec.time}' are {causes(spec)[fault.problem][1]}. Fix the file."
    files = " and ".join(sorted({fault.file, fault.rival}))
    order = f"give it a higher '{spec.version}'" if spec.version else "name a 'version' column in the spec"
    return (
        f"In {files}, rows with the same '{spec.id}' disagree, and nothing says which is newer. Remove the wrong "
        f"copies, put the correction in a later date=YYYY-MM-DD folder, or {order}."
    )
