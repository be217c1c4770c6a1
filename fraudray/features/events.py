"""A key's transactions as events: integers that add up exactly, so that a day of them can stand as one.

Windows longer than 24 hours begin at a UTC midnight. Rows older than 24 hours therefore matter only as daily totals,
and a key with very many rows never has to be held whole.
"""

import math

import numpy as np
import pyarrow as pa

from fraudray.clock import DAY
from fraudray.columns import Col
from fraudray.compiling import compiled
from fraudray.data.reading.rows import LARGEST_AMOUNT, TRACKED
from fraudray.features.row import Columns

FIXED_POINT = 10_000
EXACT_SPAN = DAY  # how far back the times of single rows matter
FILLED = "filled."
_NOT_ADDED = ("key", Col.TIME, "previous")


def fixed_point(values: np.ndarray) -> np.ndarray:
    return np.rint(values.astype(np.float64) * FIXED_POINT).astype(np.int64)


@compiled
def fixed_point_logs(amounts: np.ndarray) -> np.ndarray:
    logs = np.empty(len(amounts), np.int64)
    for i, amount in enumerate(amounts):
        logs[i] = round(math.log1p(abs(np.float64(amount))) * FIXED_POINT)
    return logs


def as_events(columns: Columns) -> dict[str, np.ndarray]:
    """The events of rows that have a `key` and a `time`, and may have an `amount`, `previous` and tracked columns.

    `previous` is the time of the last row that had both this key and this card.
    """
    events = {name: columns[name] for name in _NOT_ADDED if name in columns}
    events["count"] = np.ones(len(columns["key"]), np.int64)
    if Col.AMOUNT in columns:
        logs = fixed_point_logs(columns[Col.AMOUNT])
        events |= {Col.AMOUNT: fixed_point(columns[Col.AMOUNT]), "logs": logs, "squares": logs * logs}
    for role in columns:
        if role.startswith(TRACKED):
            filled = ~np.isnan(columns[role])
            events[role] = fixed_point(np.where(filled, columns[role], 0).clip(-LARGEST_AMOUNT, LARGEST_AMOUNT))
            events[FILLED + role] = filled.astype(np.int64)
    return events


def window_start(times: np.ndarray, span: int) -> np.ndarray:
    """Where a window that reaches back at most `span` begins."""
    if span <= EXACT_SPAN:
        return times - span
    return np.minimum(-((span - times) // DAY) * DAY, times - EXACT_SPAN)


def rolled_up(events: pa.Table) -> pa.Table:
    """Fewer events that give the same features to every row that is over 24 hours later.

    A key's day becomes its totals at the time of its first event, and an empty event at the time of its last.
    """
    added = [name for name in events.column_names if name not in _NOT_ADDED]
    days = {f"{name}_day": events[name].to_numpy() // DAY for name in _NOT_ADDED[1:] if name in events.column_names}
    measures = {name: "sum" if name in added else "min" for name in events.column_names if name != "key"}
    grouped = pa.table(dict(zip(events.column_names, events.columns, strict=True)) | days)
    grouped = grouped.group_by(["key", *days], use_threads=False).aggregate([*measures.items(), (Col.TIME, "max")])
    totals = {"key": grouped["key"]} | {name: grouped[f"{name}_{measure}"] for name, measure in measures.items()}
    ends = totals | {Col.TIME: grouped["time_max"]} | dict.fromkeys(added, np.zeros(len(grouped), np.int64))
    is_later = grouped["time_max"].to_numpy() > grouped["time_min"].to_numpy()
    return pa.concat_tables([pa.table(totals), pa.table(ends).filter(is_later)]).select(events.column_names)
