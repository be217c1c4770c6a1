"""The features of entities, whose rows lie in every card's partition.

Each partition sends the rows of the keys in demand, in a few narrow columns, to buckets by entity and key. Most of the
look-back goes as totals. A task computes a bucket's features, and sends them back. A bucket with a very busy key is
split by time, and holds more of its rows as totals.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from fraudray.arguments import Progress
from fraudray.data.coverage import Activity
from fraudray.data.reading.span import Span
from fraudray.features.across_cards import EntityPlan
from fraudray.features.feature_set import FeatureSet
from fraudray.features.totals import summed_span
from fraudray.history import read_plan
from fraudray.history.buckets import Buckets, PartitionSlice
from fraudray.history.entity_buckets import BucketTask, BucketWorker
from fraudray.history.entity_routing import BucketNumbering, Router
from fraudray.history.shuffle import Shuffle, Shuffled
from fraudray.history.wanted_rows import WantedRows
from fraudray.runtime.resources import cluster_cpus
from fraudray.runtime.tasks import run_tasks

_SWOLLEN = 1.5  # times the rows that a task is sized for
_USUAL_WIDTH = 100  # an entity's features and own columns, past which a task takes fewer rows
_PAST_ROWS_A_WANTED = 3  # that take the same memory
_TOTALS_A_ROW = 0.3


@dataclass(frozen=True)
class EntityFeatures:
    """The features of a run's wanted rows, by entity, where each slice of the cards' partitions can fetch its own."""

    names: Sequence[Sequence[str]] = field(default_factory=list)
    values: Sequence[Shuffled] = field(default_factory=list)

    def of(self, number: int, ranks: np.ndarray) -> dict[str, np.ndarray]:
        """The features of some rows of one slice, by their ranks among its wanted ones. NaN where a row has no key."""
        features: dict[str, np.ndarray] = {}
        for names, shuffled in zip(self.names, self.values, strict=True):
            batches = list(shuffled.batches(number))
            places = np.concatenate([np.zeros(0, np.int32), *(batch["place"].to_numpy() for batch in batches)])
            blank = np.full(len(names), np.nan, np.float32)
            values = np.concatenate([*(batch["values"].flatten().to_numpy() for batch in batches), blank])
            lookup = np.full(max(places.max(initial=0), ranks.max(initial=0)) + 1, len(places))
            lookup[places] = np.arange(len(places))
            features |= dict(zip(names, values.reshape(-1, len(names)).take(lookup[ranks], axis=0).T, strict=True))
        return features


def compute_entities(
    buckets: Buckets,
    slices: Sequence[PartitionSlice],
    features: FeatureSet,
    wanted_rows: WantedRows | None,
    progress: Progress,
) -> EntityFeatures:
    """The features of each entity that the model uses. It stores any `wanted_rows` on the way."""
    if not (entities := EntityPlan.all_in(features)):
        return EntityFeatures()
    scratch = buckets.shuffle.scratch / "entities"
    width = max(_USUAL_WIDTH, *(len(entity.features) + len(entity.own_only) for entity in entities))
    most_rows = max(read_plan.ROWS_A_PARTITION * _USUAL_WIDTH // width, 1)
    past_rows = int(buckets.history_rows * max(_share_sent(entity, buckets.demand.span) for entity in entities))
    size = buckets.wanted_rows + past_rows * _USUAL_WIDTH // (width * _PAST_ROWS_A_WANTED)
    count = read_plan.parts(size, most_rows, cluster_cpus())
    numbering = BucketNumbering(entities, count, max(len(entity.summaries) for entity in entities))
    rows = Shuffle.begun(scratch / "rows", count * len(entities))
    summaries = Shuffle.begun(scratch / "summaries", rows.partitions * numbering.most_summaries)
    router = Router(buckets, numbering, rows, summaries, wanted_rows)
    routed = run_tasks(router, list(enumerate(slices)), "Routing entities", progress)
    row_spills, summary_spills, wanted, wanted_days = zip(*routed, strict=True)
    days = Activity.merged(wanted_days)
    tasks = [
        BucketTask(entity, bucket, span)
        for (entity, bucket), size in np.ndenumerate(np.sum(wanted, axis=0))
        for span in _time_slices(days, size / most_rows)
    ]
    results = [Shuffle.begun(scratch / f"features-{entity}", len(slices)) for entity in range(len(entities))]
    sent = rows.finished(row_spills, progress), summaries.finished(summary_spills, progress)
    compute = BucketWorker(numbering, *sent, results, int(_SWOLLEN * _PAST_ROWS_A_WANTED * read_plan.ROWS_A_PARTITION))
    done = list(zip(tasks, run_tasks(compute, list(enumerate(tasks)), "Computing entities", progress), strict=True))
    for shuffle in (rows, summaries):
        shuffle.scratch.remove()
    values = [
        shuffle.finished([spills for task, spills in done if task.entity == entity], progress)
        for entity, shuffle in enumerate(results)
    ]
    return EntityFeatures([[feature.name for feature in entity.features] for entity in entities], values)


def _share_sent(entity: EntityPlan, wanted: Span) -> float:
    """About how many rows a row of history becomes. If they are more, a bucket's task rolls them up further."""
    summed = summed_span(entity.aggregates, wanted)
    return entity.reads_history - (1 - _TOTALS_A_ROW) * (summed.stop - summed.start) / entity.model.spec.past_span


def _time_slices(days: Activity, size: float) -> list[Span]:
    """The spans of the tasks for a bucket whose wanted rows fill `size` tasks. Each has an equal share of the run's."""
    if not size:
        return []
    whole = Span(days.first, days.last + 1)
    if size <= _SWOLLEN:
        return [whole]
    counts, firsts, lasts = np.array([days.days[day] for day in sorted(days.days)]).T
    passed = np.cumsum(counts) / counts.sum()
    shares, times = np.ravel([passed - counts / counts.sum(), passed], "F"), np.ravel([firsts, lasts], "F")
    edges = np.interp(np.linspace(0, 1, int(np.ceil(size)) + 1)[1:-1], shares, times).astype(np.int64)
    return [Span(*ends) for ends in pairwise([whole.start, *np.unique(edges).tolist(), whole.stop])]
