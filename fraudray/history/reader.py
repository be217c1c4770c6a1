"""The work of one reading task: from batches of rows to spills by partition."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from fraudray.columns import Col
from fraudray.data.keys import ID_KEY, id_keys
from fraudray.data.labels.indexing import LabelIndex
from fraudray.data.reading.rows import KEPT
from fraudray.data.storage.overlap import begun_ahead
from fraudray.data.storage.spills import Spill
from fraudray.errors import FraudrayError
from fraudray.features.feature import Key
from fraudray.features.ordering import ROW_ONLY_HASH
from fraudray.history.cached_parsing import CachedParser
from fraudray.history.label_index import Labeller, labelling
from fraudray.history.narrowing import narrowed
from fraudray.history.parsing import Batch, Parser
from fraudray.history.read_plan import HISTORY, Piece, ReadPlan
from fraudray.history.read_stats import ReadStats
from fraudray.history.routes import ROUTE, partitions_of, routes_of, with_rest_spread
from fraudray.history.selection import select_rows, span_numbers
from fraudray.history.shuffle import Shuffle
from fraudray.history.versions import KEY_PARTITION
from fraudray.runtime.allocator import keep_freed_memory

_ROWS_A_RUN = 1024
_PIECES_AT_ONCE = 4


@dataclass(frozen=True)
class Reader:
    """Reads some pieces, and returns its spills and what it counted."""

    parser: Parser
    cached: CachedParser | None
    shuffle: Shuffle
    labels: LabelIndex | None
    history_files: Mapping[str, int]  # their numbers, by name
    filter_cells: int  # for the keys in demand

    @property
    def plan(self) -> ReadPlan:
        return self.parser.plan

    def __call__(self, task: tuple[int, list[Piece]]) -> tuple[list[Spill], ReadStats]:
        number, pieces = task
        if not self.plan.training:  # the same worker may go on to fit, and need all the memory
            keep_freed_memory()
        stats = ReadStats()
        with labelling(self.plan.spec, self.labels, number, self.parser.salt, stats) as with_labels:
            return self.shuffle.spill(number, self._routed(pieces, with_labels, stats)), stats

    def as_spilt(self, piece: Piece, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Rows that stayed in the cache, in the columns of history that was spilt."""
        rows = rows.drop_columns(ROUTE).append_column(Col.FILE, np.full(len(rows), self._number_of(piece), np.int32))
        rows = rows.append_column(Col.WANTED, np.zeros(len(rows), bool))
        return rows.select(_in_one_order(rows.schema.names))

    def read_again(self, piece: Piece, partition: int) -> Iterator[pa.RecordBatch]:
        """One partition's rows of a piece whose entry has since been lost or damaged. The entry is made again."""
        reader = replace(self, cached=self.cached and replace(self.cached, leaves_in_place=False))
        for rows in reader._routed([piece], lambda rows: rows, ReadStats()):
            yield from rows.filter(rows[Col.PARTITION].to_numpy() == partition).drop_columns(Col.PARTITION).to_batches()

    def _routed(self, pieces: Sequence[Piece], with_labels: Labeller, stats: ReadStats) -> Iterator[pa.Table]:
        """The rows to keep, each with its partition. Their counts are added to `stats`."""
        plan, spec = self.plan, self.plan.spec
        for piece, batches in self._begun(pieces, stats):
            for rows, summaries in batches:
                rows = with_labels(rows) if plan.training or spec.uses_labels else rows
                selected, counted = select_rows(plan, piece, rows, summaries)
                stats.add(counted)
                if len(rows := self._with_possible_copies(piece, rows, selected)):
                    partitions = self._partition_of(piece, rows, rows[ROUTE].to_numpy())
                    numbers, sizes = np.unique(partitions[rows[Col.WANTED].to_numpy()], return_counts=True)
                    stats.by_partition.update(dict(zip(numbers.tolist(), sizes.tolist(), strict=True)))
                    if spec.version:
                        rows = rows.append_column(KEY_PARTITION, [partitions])
                        partitions = self._partition_of(piece, rows, routes_of(id_keys(rows)))
                    rows = self.parser.keyed(rows.drop_columns(ROUTE))
                    rows = self._whole_or_narrow(piece, rows, stats)
                    yield rows.select(_in_one_order(rows.column_names)).append_column(Col.PARTITION, [partitions])

    def _whole_or_narrow(self, piece: Piece, rows: pa.Table, stats: ReadStats) -> pa.Table:
        """Rows that may be scored stay whole, and `stats` notes their demand. With versions, that is done later."""
        plan, spec = self.plan, self.plan.spec
        if not spec.time or spec.version:
            return self._with_kept_types(rows)
        if not self.parser.may_be_scored(piece, rows):
            return narrowed(rows, plan.compared) if plan.narrow_history else self._with_kept_types(rows)
        if Key.entities(spec):
            in_spans = span_numbers(rows, plan.spans, np.arange(len(rows))) < len(plan.spans)
            stats.demand.note(spec, rows, in_spans, self.filter_cells)
        return self._with_kept_types(rows)

    def _begun(self, pieces: Sequence[Piece], stats: ReadStats) -> Iterator[tuple[Piece, Iterator[Batch]]]:
        """Each piece with its batches. In an object store, the next pieces are opened meanwhile."""
        places = [piece.source.location for piece in pieces]
        if self.cached:  # which has a file for each row group
            pieces = [replace(piece, groups=(group,)) for piece in pieces for group in piece.groups]
            places.append(self.cached.cache.folder)
        counted = [ReadStats() for _ in pieces]
        at_once = 1 if all(place.is_local for place in places) else _PIECES_AT_ONCE
        batches = map((self.cached or self.parser).batches, pieces, counted)
        yield from zip(pieces, begun_ahead(batches, at_once), strict=True)
        for own in counted:
            stats.add(own)

    def _with_possible_copies(self, piece: Piece, rows: pa.Table, selected: pa.Table) -> pa.Table:
        """The selected rows and any other that could correct one of them, each with its own file's number."""
        spec = self.plan.spec
        if spec.id and len(selected) < len(rows):
            is_selected = np.isin(rows[Col.ROW].to_numpy(), selected[Col.ROW].to_numpy())
            possible = (rows[Col.PROBLEM].to_numpy() == 0) & ~is_selected
            if spec.time and not spec.version:
                possible &= self.plan.reach.with_copies().holds(rows[Col.TIME].to_numpy())
            others = rows.filter(possible)
            others = others.append_column(Col.FILE, [np.full(len(others), piece.file, np.int32)])
            selected = pa.concat_tables([selected, others.append_column(Col.WANTED, [np.zeros(len(others), bool)])])
        if piece.file != HISTORY:
            return selected
        numbers = np.full(len(selected), self._number_of(piece), np.int32)
        return selected.set_column(selected.column_names.index(Col.FILE), Col.FILE, [numbers])

    def _number_of(self, piece: Piece) -> int:
        return self.history_files[str(piece.source)] if piece.file == HISTORY else piece.file

    def _partition_of(self, piece: Piece, rows: pa.Table, routes: np.ndarray) -> np.ndarray:
        """Each row's partition: by its route, or else evenly. Never at random."""
        runs = rows[Col.ROW].to_numpy() // _ROWS_A_RUN + abs(piece.file)
        return partitions_of(with_rest_spread(routes, runs), self.shuffle.partitions)

    def _with_kept_types(self, rows: pa.Table) -> pa.Table:
        """The rows with every kept column in its one type, and empty for history, so that all spills match."""
        for name, kind in {**self.plan.keep, **(self.plan.for_rules.types if self.plan.for_rules else {})}.items():
            column = KEPT + name
            has_values = column in rows.column_names and rows[column].null_count < len(rows)
            try:
                values = rows[column].cast(kind) if has_values else pa.nulls(len(rows), kind)
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
                raise FraudrayError(f"Cannot --keep '{name}': its types in the input files do not mix.") from None
            rows = rows.select([own for own in rows.column_names if own != column]).append_column(column, values)
        return rows


def _in_one_order(columns: list[str]) -> list[str]:
    """The columns with the hashes last. Labels are joined after an entry's hashes were made, but before others'."""
    return sorted(columns, key=lambda name: name in (ID_KEY, ROW_ONLY_HASH))
