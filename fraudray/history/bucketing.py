"""Reading a run's files in tasks, and sending all rows of each key to one partition."""

import secrets
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from fraudray.arguments import Progress
from fraudray.errors import FraudrayError
from fraudray.features.coverage import Activity
from fraudray.features.keys import NO_KEY, keys_of, with_keys
from fraudray.features.strays import lateness, stray_days
from fraudray.history.buckets import Buckets
from fraudray.history.copies import CopyRule, Origin
from fraudray.history.label_index import Labeller, MatchedLabels, labelling, match_labels, read_labels
from fraudray.history.read_plan import HISTORY, Piece, ReadPlan, read_tasks
from fraudray.history.read_stats import ReadStats
from fraudray.history.selection import select_rows
from fraudray.history.shuffle import PARTITION, Shuffle
from fraudray.history.versions import KEY_PARTITION, PARTITIONS_A_TASK, Settler
from fraudray.labels.indexing import LabelIndex
from fraudray.reading.rows import ENTITY, KEPT, fields, has_role, read_rows
from fraudray.runtime.allocator import keep_freed_memory
from fraudray.runtime.resources import cluster_cpus
from fraudray.runtime.tasks import run_tasks

_ROWS_A_RUN = 1024


@dataclass(frozen=True)
class History:
    """The result of reading: the bucketed rows, and what was counted on the way."""

    buckets: Buckets
    stats: ReadStats  # its `wanted` and `found` days are without the strays
    labels: MatchedLabels | None
    strays: Activity = field(default_factory=Activity)  # the wanted ones


def bucket_rows(plan: ReadPlan, progress: Progress) -> History:
    """Read the plan's pieces, join their labels, and write their rows to the scratch folder by key."""
    labels = read_labels(plan.labels, plan.scratch, plan.training, progress) if plan.labels else None
    shuffle, stats, spills = Shuffle.begun(plan.scratch, plan.partitions), ReadStats(), []
    first = Shuffle.begun(plan.scratch / "by-id", plan.partitions) if plan.spec.version else shuffle
    rule = CopyRule(plan.key, bool(plan.spec.version), _origins(plan.pieces), plan.spans)
    history_files = {origin.name: file for file, origin in rule.origins.items() if file < 0}
    tasks = list(enumerate(read_tasks(_with_large_files_split(plan.pieces, progress), cluster_cpus())))
    # The tasks get their own pieces, and need not each unpack all the others.
    reader = _Reader(replace(plan, pieces=()), first, labels, history_files)
    for its_spills, its_stats in run_tasks(reader, tasks, "Reading", progress):
        spills += its_spills
        stats.add(its_stats)
    matched = match_labels(labels, stats.label_spills, progress) if labels else None
    spills = first.divided(spills, progress)
    if plan.spec.version and spills:
        spills = _settle_versions(Settler(plan.spec, rule, plan.reach, first, spills, shuffle), stats, progress)
    strays = _stray_days(plan, stats)
    wanted_strays = stats.wanted.only(lambda day, _: day in strays)
    stats.wanted, stats.found = stats.wanted.without(strays), stats.found.without(strays)
    return History(Buckets(plan.spec, rule, plan.reach, shuffle, spills, strays), stats, matched, wanted_strays)


def _origins(pieces: Sequence[Piece]) -> dict[int, Origin]:
    """The files, by the number that their rows get."""
    inputs = {piece.file: piece.source for piece in pieces if piece.file != HISTORY}
    history = {str(piece.source): piece.source for piece in pieces if piece.file == HISTORY}
    numbered = inputs | {HISTORY - number: source for number, source in enumerate(history.values())}
    return {file: Origin.of(source) for file, source in numbered.items()}


def _settle_versions(settler: Settler, stats: ReadStats, progress: Progress) -> list[str]:
    """The spills by key of rows that are bucketed by id. `stats` gets the counts of the copies that count."""
    partitions = range(settler.by_id.partitions)
    size = max(min(PARTITIONS_A_TASK, len(partitions) // max(cluster_cpus(), 1)), 1)
    parts = run_tasks(settler, [partitions[n : n + size] for n in partitions[::size]], "Finding copies", progress)
    settler.by_id.scratch.remove()
    stats.by_partition = sum((part.by_partition for part in parts), Counter())
    stats.wanted = Activity.merged(part.wanted for part in parts)
    stats.found = Activity.merged(part.found for part in parts)
    return settler.by_key.divided([name for part in parts for name in part.spills], progress)


def _stray_days(plan: ReadPlan, stats: ReadStats) -> set[int]:
    """The strays among all rows that were read. The bulk of what was asked for is none, however far it lies."""
    asked = [stats.wanted.within(span.start, span.stop) for span in plan.spans]
    ordinary = [days.day_at(0.5) for days in asked if days.days]
    return stray_days(stats.found, ordinary, plan.longest_gap, behind=0 if plan.training else lateness(plan.spec))


def _with_large_files_split(pieces: Sequence[Piece], progress: Progress) -> list[Piece]:
    """The pieces, with each that is too large for one task cut into several, where its format allows."""
    fair = sum(piece.rows for piece in pieces) / max(cluster_cpus(), 1)
    ranges = [piece.source.split_ranges() if piece.rows > fair / 2 else [] for piece in pieces]
    tasks = [(piece.source, span) for piece, spans in zip(pieces, ranges, strict=True) for span in spans]
    splits, smaller = iter(run_tasks(lambda task: task[0].find_split(*task[1]), tasks, "Finding lines", progress)), []
    for piece, spans in zip(pieces, ranges, strict=True):
        source = piece.source.split_at([next(splits) for _ in spans])
        groups = piece.groups if source is piece.source else range(len(source.group_rows))
        smaller += [Piece(piece.file, source, (group,)) for group in groups]
    return smaller


@dataclass(frozen=True)
class _Reader:
    """The work of one reading task."""

    plan: ReadPlan
    shuffle: Shuffle
    labels: LabelIndex | None
    history_files: Mapping[str, int]  # their numbers, by name
    # Never saved, so the keys in a scratch folder that a crash leaves behind lead to no card.
    salt: str = field(default_factory=lambda: secrets.token_urlsafe(12), repr=False)

    def __call__(self, task: tuple[int, list[Piece]]) -> tuple[list[str], ReadStats]:
        number, pieces = task
        if not self.plan.training:  # the same worker may go on to fit, and need all the memory
            keep_freed_memory()
        stats = ReadStats()
        with labelling(self.plan.spec, self.labels, number, self.salt, stats) as with_labels:
            return self.shuffle.spill(number, self._routed(pieces, with_labels, stats)), stats

    def _routed(self, pieces: Sequence[Piece], with_labels: Labeller, stats: ReadStats) -> Iterator[pa.Table]:
        """The rows to keep, each with its partition. Their counts are added to `stats`."""
        plan, spec = self.plan, self.plan.spec
        needs_labels = plan.training or spec.uses_labels
        secret = [plan.key, *(ENTITY + name for name in spec.entities)]
        for piece in pieces:
            roles = [field.role for field in fields(spec) if field.role != "label"]
            if needs_labels and not self.labels and has_role(piece.source, spec, "label"):
                roles.append("label")
            keep = [] if piece.file == HISTORY else list(plan.keep)
            for rows in read_rows(piece.source, piece.groups, spec, roles, keep, plan.training):
                rows = with_labels(rows) if needs_labels else rows
                selected, counted = select_rows(plan, piece, rows)
                stats.add(counted)
                if len(rows := self._with_possible_copies(piece, rows, selected)):
                    partitions = self._partition_of(piece, rows, (plan.key, "id"))
                    found, sizes = np.unique(partitions[rows["wanted"].to_numpy()], return_counts=True)
                    stats.by_partition.update(dict(zip(found.tolist(), sizes.tolist(), strict=True)))
                    if spec.version:
                        rows = rows.append_column(KEY_PARTITION, [partitions])
                        partitions = self._partition_of(piece, rows, ("id",))
                    rows = with_keys(rows.append_column(PARTITION, [partitions]), dict.fromkeys(secret, self.salt))
                    yield self._with_kept_types(rows)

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

    def _partition_of(self, piece: Piece, rows: pa.Table, roles: Sequence[str]) -> np.ndarray:
        """Each row's partition: by the first of the `roles` that it has, or else evenly. Never at random."""
        keys = np.zeros(len(rows), np.uint64)
        for role in roles:
            if role in rows.column_names and (unplaced := keys == NO_KEY).any():
                names = rows[role].combine_chunks()
                keys[unplaced] = keys_of(names if unplaced.all() else names.filter(unplaced))
        evenly = (rows["row"].to_numpy() // _ROWS_A_RUN + abs(piece.file)).astype(np.uint64)
        return (np.where(keys == NO_KEY, evenly, keys) % np.uint64(self.shuffle.partitions)).astype(np.int32)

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
