"""Daily totals in place of an entity's older rows, so that a key with very many rows is never held whole.

An entity's windows of over 24 hours begin at a UTC midnight, and their sums are of integers, so nothing is lost.
"""

import numpy as np
import pyarrow as pa

from fraudray.clock import DAY
from fraudray.columns import Col
from fraudray.features.aggregates import PREVIOUS

NOT_ADDED = (Col.KEY, Col.TIME, PREVIOUS)


def rolled_up(events: pa.Table) -> pa.Table:
    """Pre-aggregate events by key and day. Exact for rows over 24 hours later.

    A key's day becomes its totals at the time of its first event, and an empty event at the time of its last.
    """
    added = [name for name in events.column_names if name not in NOT_ADDED]
    days = {f"{name}_day": events[name].to_numpy() // DAY for name in NOT_ADDED[1:] if name in events.column_names}
    measures = {name: "sum" if name in added else "min" for name in events.column_names if name != Col.KEY}
    grouped = pa.table(dict(zip(events.column_names, events.columns, strict=True)) | days)
    grouped = grouped.group_by([Col.KEY, *days], use_threads=False).aggregate([*measures.items(), (Col.TIME, "max")])
    totals = {Col.KEY: grouped[Col.KEY]} | {name: grouped[f"{name}_{measure}"] for name, measure in measures.items()}
    ends = totals | {Col.TIME: grouped["time_max"]} | dict.fromkeys(added, np.zeros(len(grouped), np.int64))
    is_later = grouped["time_max"].to_numpy() > grouped["time_min"].to_numpy()
    return pa.concat_tables([pa.table(totals), pa.table(ends).filter(is_later)]).select(events.column_names)
