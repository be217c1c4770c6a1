"""Features from the labels that were known before a transaction's day began, for its merchant and its card.

A transaction is `due` on the first day that begins after its label delay has passed. From then on it counts as a
transaction, whatever its label. A fraud counts from the day on which it is `usable`: its due day, unless its label
says when it became known. So a label that is not yet known leaves no trace, not even in a share's denominator.
A reversal takes the fraud away again from the day after it became known, and leaves the earlier days as they were.
Rows outside `label_applies` do not count at all.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from fraudray import clock
from fraudray.columns import Col
from fraudray.compiling import compiled, read_only
from fraudray.config.specs import Spec
from fraudray.data.keys import NO_KEY
from fraudray.data.labels.changes import due_days, label_changes
from fraudray.features.aggregates import FIXED_POINT
from fraudray.features.feature import Feature, Key, Subject
from fraudray.features.inputs import LABEL_COLUMNS, Columns
from fraudray.features.values import KeySummary, Value, apply, own

_WINDOWS = (1, 3, 7, 14)  # in due days, and then the look-back
_KEYS, _SUMS = [Col.KEY, "due", "usable"], ["rows", "frauds", Col.AMOUNT]
_TOTALS = pa.schema(dict.fromkeys(_KEYS + _SUMS, pa.int64()) | {Col.KEY: pa.uint64()})
# What `_scan` measures after the windows, in its order, with the words for each.
_RECENCY = {
    "days_since_fraud": ("this {who}'s latest known fraud was {ago}", "this {who}'s latest fraud"),
    "days_since_first_fraud": ("this {who}'s known frauds began {ago}", "this {who}'s first fraud"),
    "days_since_clean": ("this {who}'s last known day without fraud was {ago}", "this {who}'s last day without fraud"),
    "run_frauds": ("this {who} has {v:,.0f} known fraud(s) since its last day without one", "this {who}'s record"),
    "run_days": ("this {who}'s run of frauds began {ago}", "the start of this {who}'s run of frauds"),
}
_AMOUNTS = {
    "fraud_amount": ("this {who}'s known frauds average {money}", "this {who}'s mean fraud"),
    "run_amount": ("the frauds in this {who}'s run average {money}", "this {who}'s mean recent fraud"),
}


@dataclass(frozen=True, eq=False)
class LabelTotals(KeySummary):
    """The transactions, frauds and fraud amounts of each key, by the day on which they are due and usable."""

    spec: Spec
    by: str

    @property
    def columns_read(self) -> Iterable[str]:
        optional = {Col.AMOUNT: self.spec.amount, Col.APPLIES: self.spec.label_applies}
        return [self.by, Col.TIME, *LABEL_COLUMNS, *(name for name, column in optional.items() if column)]

    def summarise(self, columns: Columns) -> pa.Table:
        spec, keys = self.spec, columns[self.by]
        due, changes = due_days(spec, columns[Col.TIME]), label_changes(spec, columns)
        amounts = columns[Col.AMOUNT][changes.rows].astype(np.float64) if spec.amount else np.zeros(len(changes.rows))
        fixed, zeros = np.rint(amounts * FIXED_POINT).astype(np.int64) * changes.signs, np.zeros(len(keys), np.int64)
        transactions = [keys, due, due, zeros + columns.get(Col.APPLIES, 1), zeros, zeros]
        frauds = [keys[changes.rows], changes.due, changes.usable, zeros[changes.rows], changes.signs, fixed]
        totals = pa.concat_tables(pa.table(part, schema=_TOTALS) for part in (transactions, frauds))
        return _summed(totals.filter(totals[Col.KEY].to_numpy() != NO_KEY))

    def merge(self, parts: Iterable[pa.RecordBatch]) -> pa.Table:
        return _summed(pa.Table.from_batches(parts, _TOTALS))


def label_features(key: Key) -> Iterator[Feature]:
    """The known frauds of the card or an entity: how many in each window, and how recent."""
    spec, longest = key.spec, key.spec.label_lookback_days
    windows = {f"{days}d": days for days in _WINDOWS if days < longest} | {"all": longest}
    totals = LabelTotals(spec, key.column)
    measures = apply(_measures, spec, tuple(windows.values()), own(key.column), own(Col.TIME), totals)

    def known(name: str, value: Value, says: str, missing: str, window: str = "all") -> Feature:
        # A count of frauds says more to a person than when the last clean day was, or how many rows have labels.
        more: dict[str, Any] = {"telling": "high"} if name.startswith(("frauds", "share", "run_frauds")) else {}
        if name in ("count_all", "days_since_clean"):
            more = {"telling": "never", "plainer": f"known.{key.name}.frauds_all"}
        feature = key.feature(name, value, Subject.FRAUDS, says, missing, window, **more)
        return replace(feature, name=f"known.{feature.name}")

    for number, window in enumerate(windows):
        rows, frauds = measures.part(number), measures.part(len(windows) + number)
        says = "this {who} has {v:,.0f} known fraud(s) in its last {w} of labels"
        yield known(f"frauds_{window}", frauds, says, "the {who}", window)
        says = "{v:.0%} of this {who}'s transactions in its last {w} of labels were frauds"
        yield known(f"share_{window}", apply(_share, frauds, rows), says, "this {who}'s recent fraud rate", window)
    says = "this {who} has {v:,.0f} labelled transaction(s) in {all}"
    yield known("count_all", measures.part(len(windows) - 1), says, "the {who}")
    for number, (name, words) in enumerate((_RECENCY | (_AMOUNTS if spec.amount else {})).items(), 2 * len(windows)):
        yield known(name, measures.part(number), *words)


def _summed(totals: pa.Table) -> pa.Table:
    sums = totals.group_by(_KEYS, use_threads=False).aggregate([(name, "sum") for name in _SUMS])
    sums = sums.select(_KEYS + [f"{name}_sum" for name in _SUMS]).rename_columns(_KEYS + _SUMS)
    return sums.sort_by([(name, "ascending") for name in _KEYS]).combine_chunks()


def _share(frauds: np.ndarray, rows: np.ndarray) -> np.ndarray:
    most = np.maximum(rows, frauds)  # a fraud may be known before it is due
    return np.divide(frauds, most, np.full_like(most, np.nan), where=most > 0)


def _measures(
    spec: Spec, windows: tuple[int, ...], keys: np.ndarray, times: np.ndarray, totals: pa.Table
) -> np.ndarray:
    """One array for the rows of each window, then for the frauds of each, and then for the rest."""
    measures = np.full((2 * len(windows) + len(_RECENCY) + len(_AMOUNTS), len(keys)), np.nan, np.float32)
    measures[: 2 * len(windows)] = 0
    days, delay_days = clock.local_days(times, spec.timezone), spec.label_delay_span // clock.DAY + 2
    columns = (read_only(column.to_numpy()) for column in totals.columns)
    _scan(keys, days, np.array(windows), delay_days, *columns, measures)
    measures[:, keys == NO_KEY] = np.nan
    return measures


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
    measures: np.ndarray,
) -> None:
    """Fill in `measures`. A run is the frauds since the last day that had transactions and no fraud."""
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
                    measures[window, i] += rows
                    measures[count + window, i] += frauds
            if frauds:
                last, first, run_start = age, first if all_frauds else age, run_start if run_frauds else age
                all_frauds, all_amount = all_frauds + frauds, all_amount + amount
                run_frauds, run_amount = run_frauds + frauds, run_amount + amount
            elif rows:
                clean, run_start, run_frauds, run_amount = age, np.nan, 0, 0
        if all_frauds or not np.isnan(clean):
            means = all_amount / all_frauds / FIXED_POINT, run_amount / run_frauds / FIXED_POINT
            for offset, value in enumerate((last, first, clean, float(run_frauds), run_start, means[0], means[1])):
                measures[2 * count + offset, i] = value
