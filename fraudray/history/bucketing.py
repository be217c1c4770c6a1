"""Reading a run's files in tasks, and sending all rows of each key to one partition."""

import math
import secrets
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from fraudray.arguments import Progress
from fraudray.columns import Col
from fraudray.data.coverage import Activity
from fraudray.data.lookups.index import LookupIndexes
from fraudray.data.storage.spills import Spill
from fraudray.data.strays import lateness, stray_days
from fraudray.history.buckets import Buckets
from fraudray.history.cache import MOST_ROWS_AN_ENTRY
from fraudray.history.cached_parsing import CachedParser
from fraudray.history.copies import CopyRule, Origin, able_to_correct
from fraudray.history.demand import filter_cells
from fraudray.history.in_place import RowsInPlace
from fraudray.history.label_index import MatchedLabels, match_labels, read_labels
from fraudray.history.lookup_index import read_lookups
from fraudray.history.parsing import Parser
from fraudray.history.read_plan import HISTORY, Piece, ReadPlan, may_be_wanted, read_tasks
from fraudray.history.read_stats import ReadStats
from fraudray.history.reader import Reader
from fraudray.history.shuffle import Shuffle
from fraudray.history.splitting import with_large_files_split
from fraudray.history.versions import PARTITIONS_A_TASK, Settler
from fraudray.runtime.resources import cluster_cpus
from fraudray.runtime.tasks import run_tasks


@dataclass(frozen=True)
class History:
    """The result of reading: the bucketed rows, and what was counted on the way."""

    buckets: Buckets
    stats: ReadStats  # its `wanted` and `usable` days are without the strays
    labels: MatchedLabels | None
    strays: Activity = field(default_factory=Activity)  # the wanted ones
    lookups: LookupIndexes = field(default_factory=dict)  # whose files may have gone

    @property
    def lookup_warnings(self) -> list[str]:
        return [warning for index in self.lookups.values() for warning in index.warnings]


def bucket_rows(plan: ReadPlan, progress: Progress) -> History:
    """Read the plan's pieces, join their lookups and labels, and write their rows to the scratch folder by key."""
    labels = read_labels(plan.labels, plan.scratch, plan.training, progress) if plan.labels else None
    lookups = read_lookups(plan.lookups, plan.spec, plan.scratch / "lookups", progress)
    shuffle, stats, spills = Shuffle.begun(plan.scratch, plan.partitions), ReadStats(), []
    first = Shuffle.begun(plan.scratch / "by-id", plan.partitions) if plan.spec.version else shuffle
    rule = CopyRule(Col.CARD, bool(plan.spec.version), _origins(plan.pieces), plan.spans)
    history_files = {origin.name: file for file, origin in rule.origins.items() if file < 0}
    pieces = with_large_files_split(plan.pieces, progress, MOST_ROWS_AN_ENTRY if plan.cache else math.inf)
    tasks = list(enumerate(read_tasks(pieces, cluster_cpus())))
    # Never saved, so the keys in a scratch folder that a crash leaves behind lead to no card.
    salt = plan.cache.salt if plan.cache else secrets.token_urlsafe(12)
    # The tasks get their own pieces, and need not each unpack all the others.
    parser = Parser(replace(plan, pieces=()), _correcting(plan), salt, lookups)
    cells = _filter_cells(plan, [task for _, task in tasks])
    reader = Reader(parser, CachedParser.reserving(parser, pieces), first, labels, history_files, cells)
    for task_spills, task_stats in run_tasks(reader, tasks, "Reading", progress):
        spills += task_spills
        stats.add(task_stats)
    if lookups and not stats.in_place:  # an entry that is lost must be made again
        (plan.scratch / "lookups").remove()
    matched = match_labels(labels, stats.label_joins, plan.spans, progress) if labels else None
    spills = first.divided(spills, progress)
    if plan.spec.version and spills:
        settler = Settler(plan.spec, rule, plan.reach, first, spills, shuffle, cells)
        spills = _settle_versions(settler, stats, progress)
    strays = _stray_days(plan, stats)
    wanted_strays = stats.wanted.only(lambda day, _: day in strays)
    stats.wanted, stats.usable = stats.wanted.without(strays), stats.usable.without(strays)
    demand = replace(stats.demand, days=stats.demand.days.without(strays))
    in_place = RowsInPlace(reader, stats.in_place) if stats.in_place else None
    buckets = Buckets(
        plan.spec, rule, plan.reach, shuffle, spills, in_place, stats.wanted.rows, stats.history_rows, demand, strays
    )
    return History(buckets, stats, matched, wanted_strays, lookups)


def _filter_cells(plan: ReadPlan, tasks: Sequence[list[Piece]]) -> int:
    wanted = [sum(piece.rows for piece in task if may_be_wanted(plan.spec, piece, plan.spans)) for task in tasks]
    noting = plan.partitions if plan.spec.version else sum(map(bool, wanted))
    return filter_cells(plan.spec, sum(wanted), sum(piece.rows for piece in plan.pieces), noting)


def _origins(pieces: Sequence[Piece]) -> dict[int, Origin]:
    """The files, by the number that their rows get."""
    inputs = {piece.file: piece.source for piece in pieces if piece.file != HISTORY}
    history = {str(piece.source): piece.source for piece in pieces if piece.file == HISTORY}
    numbered = inputs | {HISTORY - number: source for number, source in enumerate(history.values())}
    return {file: Origin.of(source) for file, source in numbered.items()}


def _correcting(plan: ReadPlan) -> set[str]:
    inputs, history = (
        [piece.source for piece in plan.pieces if (piece.file == HISTORY) == side] for side in (False, True)
    )
    return set(map(str, able_to_correct(plan.spec, inputs, history)))


def _settle_versions(settler: Settler, stats: ReadStats, progress: Progress) -> list[Spill]:
    """The spills by key of rows that are bucketed by id. `stats` gets the counts of the copies that count."""
    partitions = range(settler.by_id.partitions)
    size = max(min(PARTITIONS_A_TASK, len(partitions) // max(cluster_cpus(), 1)), 1)
    parts = run_tasks(settler, [partitions[n : n + size] for n in partitions[::size]], "Finding copies", progress)
    settler.by_id.scratch.remove()
    stats.by_partition = sum((part.by_partition for part in parts), Counter())
    stats.wanted = Activity.merged(part.wanted for part in parts)
    stats.usable = Activity.merged(part.usable for part in parts)
    for part in parts:
        stats.demand.add(part.demand)
    return settler.by_key.divided([spill for part in parts for spill in part.spills], progress)


def _stray_days(plan: ReadPlan, stats: ReadStats) -> set[int]:
    """The strays among all rows that were read. The bulk of what was asked for is none, however far it lies."""
    asked = [stats.wanted.within(span.start, span.stop) for span in plan.spans]
    ordinary = [days.day_at(0.5) for days in asked if days.days]
    return stray_days(stats.usable, ordinary, plan.longest_gap, behind=0 if plan.training else lateness(plan.spec))
