"""The pipeline that scores every model: read a partition's features, score them, and commit them."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from fraudray.arguments import Progress
from fraudray.columns import Col
from fraudray.data.storage.publishing import digest_of
from fraudray.errors import RunError
from fraudray.history.bucketing import History
from fraudray.history.buckets import Buckets
from fraudray.history.feature_pipeline import FeaturePipeline
from fraudray.history.set_aside import refuse_too_many_faults
from fraudray.runtime import resources
from fraudray.runtime.tasks import RETRIES, Outcome, WorkerError, as_own_error, run_tasks, stop_after_retries
from fraudray.scoring import datasets
from fraudray.scoring.checks import CheckedInput
from fraudray.scoring.faults import staged_faults
from fraudray.scoring.features import FeatureBuilder, spill_resumed_keys
from fraudray.scoring.output import Output, PartitionRecord, output_for
from fraudray.scoring.plan import ScorePlan
from fraudray.scoring.scorer import Scorer
from fraudray.scoring.shadowing.challenger import Shadow, described
from fraudray.scoring.shadowing.shared_features import features_to_build, sharing_challenger
from fraudray.scoring.shadowing.time_limit import in_time, own_run_limit

_STAGE = "Scoring"
_SHARE_SPENT_WATCHING = 0.01  # of the time, since listing thousands of commits, or a remote folder, is slow


@dataclass(frozen=True)
class ScoredPartitions:
    """The staged output, once every partition is committed."""

    output: Output
    partitions: int
    resumed: int  # of those, how many an earlier attempt had committed
    warnings: Sequence[str] = ()


def score_partitions(plan: ScorePlan, history: History, checked: CheckedInput) -> ScoredPartitions:
    """Score and commit the partitions that no earlier attempt has, and refuse too many conflicts and strays."""
    options, buckets = plan.setup.options, history.buckets.rejecting(checked.stray_days)
    slices = buckets.slices(history.stats.by_partition)
    output = output_for(plan, history.stats, slices)
    # Where a partition is split by time, the edges depend on the rows of every period.
    keys = [plan.resume_key(period, buckets.shuffle.partitions) for period, _ in plan.targets]
    for _, staging in plan.targets:
        staging.divide_as(digest_of(keys) if len(slices) > buckets.shuffle.partitions else None)
    pending = output.uncommitted(range(len(slices)))
    if buckets.spills and output.cases and plan.setup.spec.entities:
        resumed = sorted(set(range(len(slices))) - set(pending))
        run_tasks(
            partial(spill_resumed_keys, buckets, output),
            resumed,
            "Reading the keys of resumed partitions",
            options.progress,
        )
    if buckets.spills and pending:
        _score(plan, buckets, output, pending)
    else:
        for partition in pending:
            output.commit_empty(partition, [PartitionRecord()] * len(plan.targets))
    by_period, in_history = staged_faults(output.destinations)
    warnings = refuse_too_many_faults(plan.setup.spec, history.stats, by_period, in_history, options.max_rejects)
    return ScoredPartitions(output, len(slices), len(slices) - len(pending), warnings)


def _score(plan: ScorePlan, buckets: Buckets, output: Output, pending: Sequence[int]) -> None:
    model, progress = plan.setup.bundle.manifest, plan.setup.options.progress

    def pipeline_for(shadow: Shadow | None) -> FeaturePipeline:
        return FeaturePipeline.prepare(buckets, output.slices, features_to_build(model.features, shadow), progress)

    def run(shadow: Shadow | None) -> None:
        if unfinished := output.uncommitted(pending):
            files = list(map(str, plan.inputs))
            _run(plan, FeatureBuilder(pipeline, output, model.features, model.profile, files, shadow), unfinished)

    pipeline, shadow = _sparing_the_night(pipeline_for, plan.setup.shadow)
    with _reporting(output, pending, progress):
        _sparing_the_night(run, shadow)


def _sparing_the_night(
    work: Callable[[Shadow | None], Outcome], shadow: Shadow | None
) -> tuple[Outcome, Shadow | None]:
    """Do work that a challenger may share. If it fails, as when workers keep dying, go on without the challenger."""
    try:
        return work(shadow), shadow
    except Exception as error:
        is_the_clusters = isinstance(error, RunError) and not isinstance(error, WorkerError)
        if not (shadow and sharing_challenger(shadow)) or is_the_clusters:
            raise
        shadow = shadow.failed(RunError(f"Scoring failed with it, and went on without it. {described(error)}"))
    return work(shadow), shadow


def _run(plan: ScorePlan, builder: FeatureBuilder, partitions: Sequence[int]) -> None:
    """Score and commit the partitions. Ray retries a task that dies, but a pool of actors is replaced from here."""
    from ray.exceptions import RayError

    for retries_left in range(RETRIES * _in_actors(plan), -1, -1):
        try:
            _attempt(plan, builder, partitions)
            return
        except RayError as error:
            partitions = builder.output.uncommitted(partitions) or partitions
            own = as_own_error(error, f"partition {partitions[0]}")
            if not (retries_left and isinstance(own, WorkerError)):
                raise own from None


def _in_actors(plan: ScorePlan) -> bool:
    """On CPUs, a cascade's network has less to do than it takes to start actors."""
    return bool(plan.gpus) or (plan.setup.bundle.is_neural and not plan.setup.bundle.is_cascade)


def _attempt(plan: ScorePlan, builder: FeatureBuilder, partitions: Sequence[int]) -> None:
    import ray

    bundle, threshold = plan.setup.bundle, float(plan.setup.options.threshold or 0)
    model, shared_builder, time_limit = ray.put(bundle), ray.put(builder), own_run_limit.get()
    scorer = Scorer(bundle.id, lambda: ray.get(model), threshold, resources.device_for(plan.gpus), builder.output)

    def build(partition: int) -> list[pa.Table]:
        stop_after_retries(f"partition {partition}")
        table = ray.get(shared_builder)(partition)
        return [table] if len(table) else []

    def score(batch: pa.Table) -> pa.Table:
        stop_after_retries(f"partition {batch[Col.PARTITION][0]}")
        return in_time(time_limit, lambda: scorer(batch))

    if plan.gpus:
        datasets.score_in_gpu_actors(build, score, partitions, builder.output, plan.gpus)
    elif _in_actors(plan):
        datasets.score_in_cpu_actors(build, score, partitions, builder.output)
    else:
        datasets.score_in_tasks(build, score, partitions, builder.output)


@contextmanager
def _reporting(output: Output, partitions: Sequence[int], progress: Progress) -> Iterator[None]:
    """Report progress from a thread that counts the commits, since writing a dataset says nothing until it ends."""
    ended, total = threading.Event(), len(partitions)

    def watch(pause: float = 0) -> None:
        while not ended.wait(max(pause, 0.1)):
            started = time.monotonic()
            progress(_STAGE, total - len(output.uncommitted(partitions)), total)
            pause = min((time.monotonic() - started) / _SHARE_SPENT_WATCHING, 10)

    progress(_STAGE, 0, total)
    with ThreadPoolExecutor(1) as thread:
        watching = thread.submit(watch)
        try:
            yield
        finally:
            ended.set()
    watching.result()
    progress(_STAGE, total, total)
