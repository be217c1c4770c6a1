"""The work of one reading task: from row groups, or their cache entries, to spills by partition."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from fraudray.checks.counting import Summaries, summarise
from fraudray.clock import LATEST, NO_TIME
from fraudray.errors import FraudrayError
from fraudray.features.keys import ID_KEY, NO_KEY, id_keys, keys_of, with_keys
from fraudray.features.ordering import ROW_ONLY_HASH
from fraudray.history.cache import MOST_ROWS_AN_ENTRY, Entry
from fraudray.history.label_index import Labeller, labelling
from fraudray.history.narrowing import narrowed
from fraudray.history.read_plan import HISTORY, Piece, ReadPlan
from fraudray.history.read_stats import ReadStats
from fraudray.history.selection import select_rows
from fraudray.history.shuffle import PARTITION, Shuffle
from fraudray.history.versions import KEY_PARTITION
from fraudray.labels.indexing import LabelIndex
from fraudray.reading.rows import ENTITY, KEPT, fields, has_role, read_rows
from fraudray.runtime.allocator import keep_freed_memory
from fraudray.storage.batches import Spill

_ROWS_A_RUN = 1024
_ROUTE = "route"  # the hash that places a row. Unlike its key, it is the same in every attempt.


@dataclass(frozen=True)
class Reader:
    """Reads some pieces, and returns its spills and what it counted."""

    plan: ReadPlan
    shuffle: Shuffle
    labels: LabelIndex | None
    history_files: Mapping[str, int]  # their numbers, by name
    correcting: Collection[str]  # those of them whose copies can beat an input's
    entries: Mapping[tuple[str, int], str]  # the names in the cache, by file and row group
    salt: str = field(repr=False)

    def __call__(self, task: tuple[int, list[Piece]]) -> tuple[list[Spill], ReadStats]:
        number, pieces = task
        if not self.plan.training:  # the same worker may go on to fit, and need all the memory
            keep_freed_memory()
        stats = ReadStats()
        with labelling(self.plan.spec, self.labels, number, self.salt, stats) as with_labels:
            return self.shuffle.spill(number, self._routed(pieces, with_labels, stats)), stats

    def _routed(self, pieces: Sequence[Piece], with_labels: Labeller, stats: ReadStats) -> Iterator[pa.Table]:
        """The rows to keep, each with its partition. Their counts are added to `stats`."""
        plan, spec = self.plan, self.plan.spec
        for piece in pieces:
            for rows, summaries in self._through_cache(piece, stats):
                rows = with_labels(rows) if plan.training or spec.uses_labels else rows
                selected, counted = select_rows(plan, piece, rows, summaries)
                stats.add(counted)
                if len(rows := self._with_possible_copies(piece, rows, selected)):
                    partitions = self._partition_of(piece, rows, rows[_ROUTE].to_numpy())
                    found, sizes = np.unique(partitions[rows["wanted"].to_numpy()], return_counts=True)
                    stats.by_partition.update(dict(zip(found.tolist(), sizes.tolist(), strict=True)))
                    if spec.version:
                        rows = rows.append_column(KEY_PARTITION, [partitions])
                        partitions = self._partition_of(piece, rows, id_keys(rows))
                    rows = self._keyed(rows.drop_columns(_ROUTE))
                    rows = narrowed(rows) if self._may_be_narrow(piece, rows) else self._with_kept_types(rows)
                    yield rows.select(_in_one_order(rows)).append_column(PARTITION, [partitions])

    def _parsed(self, piece: Piece, groups: Sequence[int]) -> Iterator[pa.Table]:
        plan, spec = self.plan, self.plan.spec
        roles = [field.role for field in fields(spec) if field.role != "label"]
        if (plan.training or spec.uses_labels) and not self.labels and has_role(piece.source, spec, "label"):
            roles.append("label")
        keep = [] if piece.file == HISTORY else list(plan.keep)
        for rows in read_rows(piece.source, groups, spec, roles, keep, plan.training):
            route = keys_of(rows[plan.key].combine_chunks()) if plan.key in roles else np.zeros(len(rows), np.uint64)
            if spec.id and (unplaced := route == NO_KEY).any():
                route[unplaced] = keys_of(rows["id"].combine_chunks().filter(unplaced))
            yield rows.append_column(_ROUTE, [route])

    def _through_cache(self, piece: Piece, stats: ReadStats) -> Iterator[tuple[pa.Table, Summaries | None]]:
        """A piece's batches, each with its summaries for the checks if those are made already."""
        if not (cache := self.plan.cache):
            yield from ((rows, None) for rows in self._parsed(piece, piece.groups))
            return
        for group in piece.groups:
            entry = cache.get(name := self.entries[str(piece.source), group])
            if entry and all(self._can_stand_in(piece, rows) for rows, _ in entry):
                stats.cached.update(reused=sum(len(rows) for rows, _ in entry))
                yield from ((rows, summaries if self._in_reach(rows).all() else None) for rows, summaries in entry)
                continue
            made: Entry = []
            is_due = not entry and piece.source.group_rows[group] <= MOST_ROWS_AN_ENTRY
            for rows in self._parsed(piece, [group]):
                stats.cached.update(parsed=len(rows))
                made += [self._as_history(piece, rows)] if is_due else []
                is_summarised = is_due and self._can_stand_in(piece, rows) and self._in_reach(rows).all()
                yield rows, made[-1][1] if is_summarised else None
            if is_due and not cache.put(name, made):
                stats.cached.update(unwritten=1)

    def _as_history(self, piece: Piece, rows: pa.Table) -> tuple[pa.Table, Summaries]:
        spec, usable = self.plan.spec, rows["problem"].to_numpy() == 0
        summaries = summarise(spec, str(piece.source), rows, np.zeros(len(rows), bool), usable)
        rows = self._keyed(rows.select([name for name in rows.column_names if not name.startswith(KEPT)]))
        return rows if spec.version else narrowed(rows), summaries

    def _can_stand_in(self, piece: Piece, rows: pa.Table) -> bool:
        """Whether a cache entry has all that this run needs of a batch. Its summaries are of all rows, as history."""
        in_reach = self._in_reach(rows)
        is_whole_history = bool(self.plan.spec.version) and piece.file == HISTORY
        is_enough = is_whole_history or not self._may_be_scored(piece, rows["time"].to_numpy())
        return is_enough and bool(in_reach.all() or not in_reach.any())

    def _in_reach(self, rows: pa.Table) -> np.ndarray:
        """For each usable row, whether it lies in the time that the run needs."""
        return self.plan.reach.holds(rows["time"].to_numpy()[rows["problem"].to_numpy() == 0])

    def _may_be_scored(self, piece: Piece, times: np.ndarray) -> bool:
        """Whether some row of a batch is wanted, or may be scored in the place of a wanted copy."""
        if piece.file == HISTORY and str(piece.source) not in self.correcting:
            return False
        first, last = times.min(initial=LATEST), times.max(initial=NO_TIME)
        spans = (span for span in self.plan.spans if first < span.stop and last >= span.start)
        return bool(first == NO_TIME or any(span.holds(times).any() for span in spans))

    def _may_be_narrow(self, piece: Piece, rows: pa.Table) -> bool:
        can_be = self.plan.narrow_history and self.plan.spec.time and not self.plan.spec.version
        return bool(can_be) and not self._may_be_scored(piece, rows["time"].to_numpy())

    def _keyed(self, rows: pa.Table) -> pa.Table:
        secret = [self.plan.key, *(ENTITY + name for name in self.plan.spec.entities)]
        return with_keys(rows, dict.fromkeys(secret, self.salt))

    def _with_possible_copies(self, piece: Piece, rows: pa.Table, selected: pa.Table) -> pa.Table:
        """The selected rows and any other that could correct one of them, each with its own file's number."""
        spec = self.plan.spec
        if spec.id and len(selected) < len(rows):
            possible = (rows["problem"].to_numpy() == 0) & ~np.isin(rows["row"].to_numpy(), selected["row"].to_numpy())
            if spec.time and not spec.version:
                possible &= self.plan.reach.with_copies().holds(rows["time"].to_numpy())
            others = rows.filter(possible)
            others = others.append_column("file", [np.full(len(others), piece.file, np.int32)])
            selected = pa.concat_tables([selected, others.append_column("wanted", [np.zeros(len(others), bool)])])
        if piece.file != HISTORY:
            return selected
        numbers = np.full(len(selected), self.history_files[str(piece.source)], np.int32)
        return selected.set_column(selected.column_names.index("file"), "file", [numbers])

    def _partition_of(self, piece: Piece, rows: pa.Table, keys: np.ndarray) -> np.ndarray:
        """Each row's partition: by its key, or else evenly. Never at random."""
        if (unplaced := keys == NO_KEY).any():
            evenly = rows["row"].to_numpy() // _ROWS_A_RUN + abs(piece.file)
            keys = np.where(unplaced, evenly.astype(np.uint64), keys)
        return (keys % np.uint64(self.shuffle.partitions)).astype(np.int32)

    def _with_kept_types(self, rows: pa.Table) -> pa.Table:
        """The rows with every `--keep` column in its one type, and empty for history, so that all spills match."""
        for name, kind in self.plan.keep.items():
            column = KEPT + name
            has_values = column in rows.column_names and rows[column].null_count < len(rows)
            try:
                values = rows[column].cast(kind) if has_values else pa.nulls(len(rows), kind)
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
                raise FraudrayError(f"Cannot --keep '{name}': its types in the input files do not mix.") from None
            rows = rows.select([own for own in rows.column_names if own != column]).append_column(column, values)
        return rows


def _in_one_order(rows: pa.Table) -> list[str]:
    """The columns with the hashes last. Labels are joined after an entry's hashes were made, but before others'."""
    return sorted(rows.column_names, key=lambda name: name in (ID_KEY, ROW_ONLY_HASH))
