"""Labelled feature rows in a scratch folder: written once by partition, and read by every fit."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from fraudray.columns import Col
from fraudray.data.storage.batches import read_batch, write_batches
from fraudray.data.storage.location import Location
from fraudray.features.examples import Examples, Layout, at
from fraudray.features.feature_set import FEWEST_ROWS_A_VALUE
from fraudray.training.folds import END, STANDS_FOR, Fold, RandomOrder, Timeline

_ROWS_A_BLOCK = 4000  # transposed within the CPU's cache, three times as fast as a whole partition


@dataclass(frozen=True)
class FeatureStore:
    """Feature rows on storage. Each partition has a file of features and, row for row, an index.

    The index holds `order` (the time, or a draw where there is none), `draw` (random, but decided by the row's
    content), `label`, `card`, `has_past`, `copy` (a made-up row, which may be learnt from but is never judged) and
    `origin` (the draw of the row that it was made from, or its own). If the spec allows, it has `day` and `weight`.
    If the rows are a sample of the table, `stands_for` says how many each one counts as.
    """

    folder: Location
    partitions: int
    layout: Layout
    coded_like: Mapping[int, int]  # for each categorical column, the one whose values make its vocabulary
    batches: tuple[int, ...] = (0,)  # which record batches of each file hold its rows
    columns: tuple[int, ...] | None = None  # which columns of the files are its features, if not all

    def with_columns(self, columns: tuple[int, ...], layout: Layout, coded_like: Mapping[int, int]) -> "FeatureStore":
        """The same files, read as if they had only these columns."""
        return replace(self, columns=columns, layout=layout, coded_like=coded_like)

    def write(self, partition: int, features: Sequence[np.ndarray], index: pa.Table, *batching: Any) -> None:
        """Write a partition, as one record batch unless `batching` gives each row's batch and their count."""
        table = pa.table(features, list(map(str, range(len(features)))))
        write_batches(self.file("features", partition), table, *batching)
        write_batches(self.file("index", partition), index, *batching)

    def file(self, name: str, partition: int) -> Location:
        return self.folder / f"{name}-{partition}.arrow"

    def read(self, name: str, partition: int, batch: int = 0) -> pa.RecordBatch:
        """A record batch of a partition's `features` or `index`."""
        rows = read_batch(self.file(name, partition), batch)
        return rows.select(self.columns) if name == "features" and self.columns else rows

    def _read(self, name: str) -> Iterator[pa.RecordBatch]:
        return (self.read(name, n, batch) for n in range(self.partitions) for batch in self.batches)

    def timeline(self, shuffle: RandomOrder | None = None) -> Timeline:
        return Timeline(pa.Table.from_batches(self._read("index")), shuffle)

    def examples(self, timeline: Timeline, masks: Sequence[np.ndarray], width: int) -> list[Examples]:
        """The rows of each mask, with their first `width` features."""
        parts, places = [], []
        for mask in masks:
            chosen = in_draw_order(timeline.index, mask)
            weights, days = timeline.weights(chosen), timeline.column("day", chosen)
            parts.append(
                Examples(np.empty((len(chosen), width), np.float32), timeline.labels[chosen], 0, weights, days)
            )
            places.append(np.full(len(mask), -1))
            places[-1][chosen] = np.arange(len(chosen))
        start = 0
        for table in self._read("features"):
            columns = [column.to_numpy() for column in table.columns[:width]]
            for part, place in zip(parts, places, strict=True):
                wanted = np.flatnonzero(place[start : start + len(table)] >= 0)
                for first in range(0, len(wanted), _ROWS_A_BLOCK):
                    rows = wanted[first : first + _ROWS_A_BLOCK]
                    part.features[place[start + rows]] = np.stack([column.take(rows) for column in columns]).T
            start += len(table)
        return parts

    def fold_codes(self, timeline: Timeline, fold: Fold) -> dict[int, np.ndarray]:
        """For each categorical column, the new codes that the fold's training rows alone would give (see `recoded`)."""
        if fold.test_from == END or not self.coded_like:
            return {}
        known, start = timeline.natural & (timeline.order < fold.validation_until), 0
        stands_for = timeline.column(STANDS_FOR, np.arange(len(known)))
        counts = {source: np.zeros(self.layout.codes[source]) for source in self.coded_like.values()}
        for table in self._read("features"):
            for source, count in counts.items():
                codes = table.column(source).to_numpy()
                rows = np.flatnonzero(known[start : start + len(table)] & ~np.isnan(codes))
                count += np.bincount(codes[rows].astype(int), at(stands_for, start + rows), len(count))
            start += len(table)
        new = {}
        for column, source in self.coded_like.items():
            count, other = counts[source][:-1], len(counts[source]) - 1
            ranks = np.where(count >= FEWEST_ROWS_A_VALUE, np.argsort(np.argsort(-count, kind="stable")), other)
            new[column] = np.append(ranks, [other, np.nan]).astype(np.float32)
        return new


def recoded(column: np.ndarray, new_codes: np.ndarray) -> np.ndarray:
    """A categorical column with each code looked up in `new_codes`, whose last is for a missing value."""
    return new_codes[np.nan_to_num(column, nan=-1).astype(int)]


def in_draw_order(index: pa.Table, mask: np.ndarray) -> np.ndarray:
    """Positions, in the order in which models get their rows, so that they do not depend on files or partitions."""
    chosen, draws = np.flatnonzero(mask), index["draw"].to_numpy()
    chosen = chosen[np.argsort(draws[chosen])]
    repeats = np.diff(draws[chosen]) == 0
    tied = np.flatnonzero(np.append(repeats, False) | np.append(False, repeats))
    by = [name for name in (Col.WEIGHT, Col.LABEL, "copy", "draw") if name in index.column_names]
    chosen[tied] = chosen[tied][np.lexsort([index[name].to_numpy()[chosen[tied]] for name in by])]
    return chosen
