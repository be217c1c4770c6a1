"""Summarising rows by file and by day, as the reading tasks do."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudray import clock
from fraudray.checks.summary import (
    AMOUNTS,
    EMPTY,
    HOURS,
    NEGATIVE,
    OUTSIDE_APPLIES,
    ROWS,
    TRANSACTION,
    ZERO,
    Sample,
    Summary,
    pooled,
)
from fraudray.columns import Col
from fraudray.config.specs import Spec
from fraudray.data.keys import NO_KEY, ODD, keys_of
from fraudray.data.reading.rows import COUNTED, ENTITY, TRACKED, added_roles, fields
from fraudray.data.reading.values.compared import COMPARED
from fraudray.features.inputs import categorical_roles
from fraudray.features.profile import AMOUNT_BINS, amount_bins

# A file's keys are looked up in the samples of days, which must therefore be the larger.
_VALUES_A_FILE, _KEYS_A_DAY, _TRANSACTIONS_A_DAY = 64, 512, 64
_UNORDERED = 0.05  # the share of the rows that are an hour or more before the row above them
Key = TypeVar("Key")


@dataclass
class Summaries:
    """The summaries of a batch or, added up, of a run."""

    files: dict[str, Summary] = field(default_factory=dict)
    file_days: dict[str, Counter[int]] = field(default_factory=dict)  # each file's rows on each day
    input_files: set[str] = field(default_factory=set)  # those with a row to score
    input_days: dict[int, Summary] = field(default_factory=dict)
    history_days: dict[int, Summary] = field(default_factory=dict)
    unordered_files: set[str] = field(default_factory=set)  # the input files that are in no order of time

    @classmethod
    def of_file(cls, file: str, history_days: dict[int, Summary], input_days: dict[int, Summary]) -> "Summaries":
        """The summaries of some rows of one file, given those of their days."""
        if not (days := [*history_days.items(), *input_days.items()]):
            return cls()
        whole, file_days = pooled(summary for _, summary in days), Counter[int]()
        for day, summary in sorted(days, key=lambda part: part[0]):
            file_days[day] += summary.rows
        samples = {
            role: Sample(sample.hashes[:_VALUES_A_FILE], sample.rows[:_VALUES_A_FILE], _VALUES_A_FILE, sample.lengths)
            for role, sample in whole.samples.items()
            if role != TRANSACTION
        }
        files, input_files = {file: Summary(whole.counts, samples)}, {file} if input_days else set()
        return cls(files, {file: file_days}, input_files, input_days, history_days)

    def add(self, other: "Summaries") -> None:
        _add_each(self.files, other.files)
        _add_each(self.input_days, other.input_days)
        _add_each(self.history_days, other.history_days)
        for name, days in other.file_days.items():
            self.file_days.setdefault(name, Counter()).update(days)
        self.input_files |= other.input_files
        self.unordered_files |= other.unordered_files

    def days(self) -> dict[int, Summary]:
        """Each day's input and history together, in order."""
        days = dict(self.history_days)
        _add_each(days, self.input_days)
        return dict(sorted(days.items()))


def _add_each(totals: dict[Key, Summary], parts: dict[Key, Summary]) -> None:
    for key, part in parts.items():
        totals[key] = totals[key] + part if key in totals else part


def key_roles(spec: Spec) -> list[str]:
    """The roles that have many values and no vocabulary."""
    entities = [ENTITY + name for name, column in spec.entities.items() if column != spec.merchant]
    return [*(role for role in (Col.CARD, Col.MERCHANT) if getattr(spec, role)), *entities]


def optional_roles(spec: Spec) -> dict[str, str]:
    """The column of each role that a usable row may leave empty."""
    named = {*key_roles(spec), *categorical_roles(spec), Col.BIRTH_DATE, *(f"input.{name}" for name in spec.numeric)}
    named |= {TRACKED + name for name in spec.tracked if name not in spec.numeric}
    added = added_roles(spec, TRACKED) | added_roles(spec, COUNTED)
    named |= {role for role, column in added.items() if column not in spec.numeric}
    return {
        field.role: field.column
        for field in fields(spec)
        if field.role in named or field.role.endswith(("_lat", "_lon"))
    }


def summarise(spec: Spec, file: str, rows: pa.Table, wanted: np.ndarray, used: np.ndarray) -> Summaries:
    """The summaries of the `used` rows of a batch. Those that are not `wanted` are history."""
    if not used.any():
        return Summaries()
    roles = dict.fromkeys([*(role for role in (Col.TIME, Col.AMOUNT) if getattr(spec, role)), *optional_roles(spec)])
    compared = [name for name in rows.column_names if name.startswith(COMPARED)]
    rows = rows.select([*roles, *compared, *([Col.APPLIES] if spec.label_applies else [])])
    if not used.all():
        rows, wanted = rows.filter(used), wanted[used]
    times = rows[Col.TIME].to_numpy() if spec.time else np.zeros(len(rows), np.int64)
    hours = clock.wall_clock(times, spec.timezone) // clock.HOUR
    days = hours // 24
    is_unordered = wanted.any() and np.count_nonzero(hours[1:] < hours[:-1]) > _UNORDERED * len(hours)
    # A part is the input or the history of one day.
    parts, hours = days * 2 + wanted, hours - days * 24
    if (parts[1:] < parts[:-1]).any():
        order = np.argsort(parts, kind="stable")
        rows, times, hours, parts = rows.take(order), times[order], hours[order], parts[order]
    edges = np.concatenate([[0], np.flatnonzero(parts[1:] != parts[:-1]) + 1, [len(parts)]])

    counts, samples = _counts(spec, rows, hours, edges), {}
    for role in (*key_roles(spec), *categorical_roles(spec), *compared):
        size = _VALUES_A_FILE if role in categorical_roles(spec) else _KEYS_A_DAY
        samples[role] = _value_samples(rows[role].combine_chunks(), edges, size)
    samples[TRANSACTION] = _transaction_samples(times, rows[Col.AMOUNT].to_numpy() if spec.amount else None, edges)

    history_days, input_days = by_side = dict[int, Summary](), dict[int, Summary]()
    for number, part in enumerate(parts[edges[:-1]].tolist()):
        day, is_input = divmod(part, 2)
        by_side[is_input][day] = Summary(counts[number], {role: own[number] for role, own in samples.items()})
    summaries = Summaries.of_file(file, history_days, input_days)
    summaries.unordered_files = {file} if is_unordered else set()
    return summaries


def _counts(spec: Spec, rows: pa.Table, hours: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """`Summary.counts` for the rows between each pair of edges."""
    sizes, roles = np.diff(edges), optional_roles(spec)
    part, counts = np.repeat(np.arange(len(sizes)), sizes), np.zeros((len(sizes), EMPTY + len(roles)), np.int64)

    def histograms(bins: np.ndarray, width: int) -> np.ndarray:
        return np.bincount(part * width + bins, minlength=len(sizes) * width).reshape(-1, width)

    def totals(mask: np.ndarray) -> np.ndarray:
        return np.bincount(part[mask], minlength=len(sizes))

    counts[:, ROWS], counts[:, HOURS] = sizes, histograms(hours, 24)
    if spec.amount:
        amounts = rows[Col.AMOUNT].to_numpy()
        counts[:, NEGATIVE], counts[:, ZERO] = totals(amounts < 0), totals(amounts == 0)
        counts[:, AMOUNTS] = histograms(amount_bins(amounts), AMOUNT_BINS)
        counts[:, AMOUNTS.start] -= counts[:, ZERO]
    if spec.label_applies:
        counts[:, OUTSIDE_APPLIES] = totals(~rows[Col.APPLIES].to_numpy())
    for place, role in enumerate(roles, EMPTY):
        values = rows[role].combine_chunks()
        if pa.types.is_dictionary(values.type):
            if values.indices.null_count or values.dictionary.null_count:
                counts[:, place] = totals(
                    ~values.dictionary.is_valid().take(values.indices).fill_null(False).to_numpy(False)
                )
        else:
            numbers = values.to_numpy(False)
            counts[:, place] = totals(numbers == clock.NO_TIME if role == Col.BIRTH_DATE else np.isnan(numbers))
    return counts


def _value_samples(values: pa.DictionaryArray, edges: np.ndarray, size: int) -> list[Sample]:
    """A sample of `size` values between each pair of edges."""
    hashes = np.append(keys_of(values.dictionary), NO_KEY)
    lengths = np.append(pc.binary_length(values.dictionary).fill_null(0).to_numpy(), 0).astype(np.uint64)
    length_bits = np.where(hashes == NO_KEY, 0, 1 << lengths % 64)
    entries = values.indices.cast(pa.int32()).fill_null(len(values.dictionary)).to_numpy()

    def sample(entries: np.ndarray, size: int) -> Sample:
        rows = np.bincount(entries, minlength=len(hashes))
        present = np.flatnonzero((rows > 0) & (hashes != NO_KEY))
        lengths = int(np.bitwise_or.reduce(length_bits[present]))
        # Two entries of a dictionary may be one value, once they are in one spelling.
        keys = hashes[present]
        smallest = np.unique(np.partition(keys, 4 * size)[: 4 * size] if len(keys) > 4 * size else keys)
        smallest = (smallest if len(smallest) >= size else np.unique(keys))[:size]
        chosen = present[keys <= smallest.max(initial=0)]
        counts = np.bincount(np.searchsorted(smallest, hashes[chosen]), rows[chosen], len(smallest))
        return Sample(smallest, counts.astype(np.int64), size, lengths)

    return [sample(entries[start:stop], size) for start, stop in pairwise(edges.tolist())]


def _transaction_samples(times: np.ndarray, amounts: np.ndarray | None, edges: np.ndarray) -> list[Sample]:
    """A sample of transactions between each pair of edges. Time and amount tell them apart, with or without an id."""
    hashes = times.view(np.uint64) * ODD
    hashes = (hashes if amounts is None else hashes ^ amounts.view(np.uint32)) * ODD
    samples = []
    for start, stop in pairwise(edges.tolist()):
        ordered = np.sort(hashes[start:stop])
        starts = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))[
            : _TRANSACTIONS_A_DAY + 1
        ]
        samples.append(Sample(ordered[starts[:-1]], starts[1:] - starts[:-1], _TRANSACTIONS_A_DAY))
    return samples
