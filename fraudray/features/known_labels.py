"""Features from the labels that were known before a transaction's day began, for its merchant and its card.

A transaction is `due` on the first day that begins after its label delay has passed. From then on it counts as a
transaction, whatever its label. A fraud counts from the day on which it is `usable`: its due day, unless its label
says when it became known. So a label that is not yet known leaves no trace, not even in a share's denominator.
A reversal takes the fraud away again from the day after it became known, and leaves the earlier days as they were.
Rows outside `label_applies` do not count at all.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from fraudray import clock
from fraudray.columns import Col
from fraudray.compiling import compiled, read_only
from fraudray.config.specs import Spec
from fraudray.data.keys import NO_KEY
from fraudray.data.labels.changes import due_days, label_changes
from fraudray.features.row import Columns, Features

KNOWN = "known."
# The rows' columns that these features read. They are described with `LABELS` in labels/events.py.
LABEL_COLUMNS: dict[str, type] = {Col.LABEL: np.int8, Col.KNOWN: np.int64, "changes": object}
_WINDOWS = (1, 3, 7, 14)  # in due days, and then the look-back
_FIXED_POINT = 10_000
_KEYS, _SUMS = ["key", "due", "usable"], ["rows", "frauds", Col.AMOUNT]
_RECENCY = ("days_since_fraud", "days_since_first_fraud", "days_since_clean", "run_frauds", "run_days")
_AMOUNTS = ("fraud_amount", "run_amount")


def daily_totals(spec: Spec, columns: Columns, role: str) -> pa.Table:
    """For each value of `role` and each day: small, and mergeable with `summed`."""
    keys, due, changes = columns[role], due_days(spec, columns[Col.TIME]), label_changes(spec, columns)
    amounts = columns[Col.AMOUNT][changes.rows].astype(np.float64) if spec.amount else np.zeros(len(changes.rows))
    fixed, none = np.rint(amounts * _FIXED_POINT).astype(np.int64), np.zeros(len(keys), np.int64)
    transactions = [keys, due, due, none + columns.get(Col.APPLIES, 1), none, none]
    frauds = [keys[changes.rows], changes.due, changes.usable, none[changes.rows], changes.signs, fixed * changes.signs]
    totals = pa.concat_tables(pa.table(part, _KEYS + _SUMS) for part in (transactions, frauds))
    return summed(totals.filter(totals["key"].to_numpy() != NO_KEY))


def summed(totals: pa.Table) -> pa.Table:
    sums = totals.group_by(_KEYS, use_threads=False).aggregate([(name, "sum") for name in _SUMS])
    sums = sums.select(_KEYS + [f"{name}_sum" for name in _SUMS]).rename_columns(_KEYS + _SUMS)
    return sums.sort_by([(name, "ascending") for name in _KEYS]).combine_chunks()


def label_features(spec: Spec, role: str, keys: np.ndarray, times: np.ndarray, totals: Iterable[pa.Table]) -> Features:
    """`totals` are in `summed` order, and each key is in one of them at most."""
    longest = spec.label_lookback_days
    windows = np.array([*(days for days in _WINDOWS if days < longest), longest])
    found = np.full((2 * len(windows) + len(_RECENCY) + len(_AMOUNTS), len(keys)), np.nan, np.float32)
    found[: 2 * len(windows)] = 0
    days, delay_days = clock.local_days(times, spec.timezone), spec.label_delay_span // clock.DAY + 2
    for part in totals:
        _scan(keys, days, windows, delay_days, *(read_only(column.to_numpy()) for column in part.columns), found)
    found[:, keys == NO_KEY] = np.nan
    rows, frauds, rest = np.split(found, [len(windows), 2 * len(windows)])
    names = [*(f"{days}d" for days in windows[:-1]), "all"]
    for window, its_rows, its_frauds in zip(names, rows, frauds, strict=True):
        yield f"{KNOWN}{role}.frauds_{window}", its_frauds
        most = np.maximum(its_rows, its_frauds)  # a fraud may be known before it is due
        yield f"{KNOWN}{role}.share_{window}", np.divide(its_frauds, most, np.full_like(most, np.nan), where=most > 0)
    yield f"{KNOWN}{role}.count_all", rows[-1]
    for name, values in zip(_RECENCY + _AMOUNTS * bool(spec.amount), rest, strict=False):
        yield f"{KNOWN}{role}.{name}", values


@compiled
def _scan(
    keys: np.ndarray,
    days: np.ndarray,
    windows: np.ndarray,
    delay_days: int,
    listed: np.ndarray,
    due: np.ndarray,
    usable: np.ndarray,
    row_counts: np.ndarray,
    fraud_counts: np.ndarray,
    amounts: np.ndarray,
    found: np.ndarray,
) -> None:
    """A run is the frauds since the last day that had transactions and no fraud."""
    count = len(windows)
    for i in range(len(keys)):
        key, today = keys[i], days[i]
        entry, high = 0, len(listed)
        while entry < high:
            middle = (entry + high) // 2
            if listed[middle] < key or (listed[middle] == key and due[middle] <= today - windows[-1]):
                entry = middle + 1
            else:
                high = middle
        last = first = clean = run_start = np.nan
        all_frauds = all_amount = run_frauds = run_amount = 0
        while entry < len(listed) and listed[entry] == key and due[entry] <= today + delay_days:
            day, rows, frauds, amount = due[entry], 0, 0, 0
            while entry < len(listed) and listed[entry] == key and due[entry] == day:
                if usable[entry] <= today:
                    rows, frauds, amount = (
                        rows + row_counts[entry],
                        frauds + fraud_counts[entry],
                        amount + amounts[entry],
                    )
                entry += 1
            age = float(today - day)
            for window in range(count):
                if age < windows[window]:
                    found[window, i] += rows
                    found[count + window, i] += frauds
            if frauds:
                last, first, run_start = age, first if all_frauds else age, run_start if run_frauds else age
                all_frauds, all_amount = all_frauds + frauds, all_amount + amount
                run_frauds, run_amount = run_frauds + frauds, run_amount + amount
            elif rows:
                clean, run_start, run_frauds, run_amount = age, np.nan, 0, 0
        if all_frauds or not np.isnan(clean):
            means = all_amount / all_frauds / _FIXED_POINT, run_amount / run_frauds / _FIXED_POINT
            for offset, value in enumerate((last, first, clean, float(run_frauds), run_start, means[0], means[1])):
                found[2 * count + offset, i] = value
