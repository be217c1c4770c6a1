"""The counts of training rows, once copies and strays are set aside.

Reading counts every usable row, since copies meet only in their partition. A model must not depend on the rows that
do not count, so its vocabulary, its period and its labels' delays come from here.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from fraudray.arguments import Progress
from fraudray.columns import Col
from fraudray.data.coverage import Activity
from fraudray.data.keys import keys_of
from fraudray.data.labels.maturity import Delays, count_delays
from fraudray.data.reading.rows import DUPLICATE
from fraudray.features.inputs import categorical_roles
from fraudray.history.bucketing import History
from fraudray.history.buckets import Buckets, PartitionSlice
from fraudray.history.read_stats import ReadStats
from fraudray.history.set_aside import RowFault, refuse_too_many_faults
from fraudray.runtime.tasks import run_tasks


@dataclass(frozen=True)
class Recount:
    """The counts of training rows without copies and strays."""

    stats: ReadStats
    faults: Counter[RowFault]  # among the wanted rows
    warnings: list[str]


@dataclass
class _PartitionCounts:
    """One partition's days, and what its rows that do not count had added to the counts of reading."""

    faults: Counter[RowFault]
    history_faults: Counter[RowFault]
    wanted: Activity = field(default_factory=Activity)
    usable: Activity = field(default_factory=Activity)
    categories: dict[str, Counter[int]] = field(default_factory=dict)  # by each value's key
    label_lags: Delays = field(default_factory=Counter)


def recount(history: History, max_rejects: float, progress: Progress) -> Recount:
    """Count again without copies and strays, and refuse too many conflicts and strays."""
    buckets, stats = history.buckets, history.stats
    if not (buckets.has_rows and (buckets.spec.id or buckets.stray_days)):
        return Recount(stats, Counter(), [])
    parts = run_tasks(partial(_count, buckets), range(buckets.shuffle.partitions), "Counting copies", progress)
    faults = sum((part.faults for part in parts), Counter[RowFault]())
    in_history = sum((part.history_faults for part in parts), Counter[RowFault]())
    warnings = refuse_too_many_faults(buckets.spec, stats, [faults], in_history, max_rejects)
    # Rows from after the period were read but not bucketed, and they are still the newest.
    later = stats.usable.only(lambda day, _: stats.usable.days[day][2] >= buckets.reach.stop)
    recounted = replace(
        stats,
        wanted=Activity.merged(part.wanted for part in parts),
        usable=Activity(Activity.merged(part.usable for part in parts).days | later.days),
        applying=stats.applying.without(buckets.stray_days),
        labelled=stats.labelled.without(buckets.stray_days),
        categories=_categories_less(stats, parts),
        label_lags=stats.label_lags - sum((part.label_lags for part in parts), Delays()),
    )
    return Recount(recounted, faults, warnings)


def _count(buckets: Buckets, partition: int) -> _PartitionCounts:
    spec, ordered = buckets.spec, buckets.read(PartitionSlice(partition))
    rows, problem, wanted = ordered.table, ordered.problem, ordered.wanted
    set_aside = (problem < 0) | (problem == DUPLICATE)
    counts = _PartitionCounts(
        faults=buckets.faults(ordered, np.flatnonzero(wanted & set_aside)),
        history_faults=buckets.history_faults(ordered),
    )
    if spec.time:
        times = rows[Col.TIME].to_numpy()
        counts.wanted = Activity.of(times[wanted & (problem == 0)], spec.timezone)
        counts.usable = Activity.of(times[problem == 0], spec.timezone)
    for role in categorical_roles(spec):
        keys, sizes = np.unique(rows[role].to_numpy()[set_aside & wanted], return_counts=True)
        counts.categories[role] = Counter(dict(zip(keys.tolist(), sizes.tolist(), strict=True)))
    if spec.time and Col.KNOWN in rows.column_names:
        labels, known = (rows[name].to_numpy()[set_aside] for name in (Col.LABEL, Col.KNOWN))
        counts.label_lags.update(count_delays(labels, known, times[set_aside]))
    return counts


def _categories_less(stats: ReadStats, parts: Sequence[_PartitionCounts]) -> defaultdict[str, Counter[str]]:
    categories = defaultdict[str, Counter[str]](Counter)
    for role, counts in stats.categories.items():
        too_many = sum((part.categories[role] for part in parts), Counter[int]())
        keys = keys_of(list(counts)).tolist()
        categories[role] = counts - Counter({value: too_many[key] for value, key in zip(counts, keys, strict=True)})
    return categories
