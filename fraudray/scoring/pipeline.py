"""The pipeline that scores every model: read a partition's features, score them, and commit them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from fraudray.columns import Col
from fraudray.data.storage.publishing import digest_of
from fraudray.errors import RunError
from fraudray.history.bucketing import History
from fraudray.history.buckets import Buckets
from fraudray.history.feature_pipeline import FeaturePipeline
from fraudray.history.set_aside import excess_faults, refuse_too_many_faults
from fraudray.models.bundle import Bundle
from fraudray.runtime.shipping import code_check
from fraudray.runtime.tasks import Outcome, WorkerError, as_own_error, run_tasks, stop_after_retries
from fraudray.scoring.checks import CheckedInput
from fraudray.scoring.faults import staged_faults
from fraudray.scoring.features import FeatureBuilder, all_features, needing_neighbours, spill_resumed_keys
from fraudray.scoring.gpu_actors import GpuActor, GpuPool, fallback_warnings
from fraudray.scoring.output import Output, PartitionRecord, output_for
from fraudray.scoring.plan import ScorePlan
from fraudray.scoring.progress import reporting_commits
from fraudray.scoring.rejects import with_later_periods
from fraudray.scoring.scorer import Scorer
from fraudray.scoring.shadowing.challenger import Shadow, described
from fraudray.scoring.shadowing.shared_features import sharing_challenger
from fraudray.scoring.shadowing.time_limit import in_time, own_run_limit


@dataclass(frozen=True)
class ScoredPartitions:
    """The staged output, once every partition is committed."""

    output: Output
    partitions: int
    resumed: int  # of those, how many an earlier attempt had committed
    warnings: Sequence[str]
    stopped: Mapping[int, str]  # the periods that conflicts and strays stop, and why


def score_partitions(plan: ScorePlan, history: History, checked: CheckedInput, gpus: GpuPool) -> ScoredPartitions:
    """Score and commit the partitions that no earlier attempt has, and refuse too many conflicts and strays."""
    options, buckets = plan.setup.options, history.buckets.rejecting(checked.stray_days)
    slices = buckets.slices(history.stats.by_partition)
    output = output_for(plan, history.stats, slices)
    # Where a partition is split by time, the edges depend on the rows of every period.
    keys = [plan.resume_key(period, buckets.shuffle.partitions) for period, _ in plan.targets]
    for _, staging in plan.targets:
        staging.divide_as(digest_of(keys) if len(slices) > buckets.shuffle.partitions else None)
    pending = output.uncommitted(range(len(slices)))
    if buckets.has_rows and output.cases and plan.setup.spec.entities:
        resumed = sorted(set(range(len(slices))) - set(pending))
        run_tasks(
            partial(spill_resumed_keys, buckets, output),
            resumed,
            "Reading the keys of resumed partitions",
            options.progress,
        )
    warnings = []
    if buckets.has_rows and pending:
        warnings = _score(plan, buckets, output, pending, gpus)
    else:
        for partition in pending:
            output.commit_empty(partition, [PartitionRecord()] * len(plan.targets))
    by_period, in_history = staged_faults(output.destinations)
    excess = excess_faults(plan.setup.spec, history.stats, by_period, options.max_rejects)
    stopped = with_later_periods(plan, history.stats, excess)
    warnings += refuse_too_many_faults(plan.setup.spec, history.stats, [], in_history, options.max_rejects)
    return ScoredPartitions(output, len(slices), len(slices) - len(pending), warnings, stopped)


def _score(plan: ScorePlan, buckets: Buckets, output: Output, pending: Sequence[int], gpus: GpuPool) -> list[str]:
    model, progress = plan.setup.bundle.manifest, plan.setup.options.progress
    rules = plan.policy.rules if plan.policy else None

    def pipeline_for(shadow: Shadow | None) -> FeaturePipeline:
        features = all_features(model.features, shadow, rules)
        own = FeaturePipeline.prepare(buckets, output.slices, features, progress, needs_past=False)
        return own.with_neighbours(partial(needing_neighbours, plan.setup.bundle, own), progress)

    def run(shadow: Shadow | None) -> None:
        if unfinished := output.uncommitted(pending):
            files = list(map(str, plan.inputs))
            builder = FeatureBuilder(pipeline, output, model.features, model.profile, files, shadow, rules)
            _run(plan.setup.bundle, float(plan.setup.options.threshold or 0), builder, actors, unfinished)

    pipeline, shadow = _retry_without_shadow(pipeline_for, plan.setup.shadow)
    actors = gpus.loaded()
    with reporting_commits(output, pending, progress):
        _retry_without_shadow(run, shadow)
    return fallback_warnings(actors)


def _retry_without_shadow(
    work: Callable[[Shadow | None], Outcome], shadow: Shadow | None
) -> tuple[Outcome, Shadow | None]:
    """Run with the shadow model; if that fails, as when workers keep dying, run again without it."""
    try:
        return work(shadow), shadow
    except Exception as error:
        is_the_clusters = isinstance(error, RunError) and not isinstance(error, WorkerError)
        if not (shadow and sharing_challenger(shadow)) or is_the_clusters:
            raise
        shadow = shadow.failed(RunError(f"Scoring failed with it, and went on without it. {described(error)}"))
    return work(shadow), shadow


def _run(
    bundle: Bundle, threshold: float, builder: FeatureBuilder, actors: Sequence[GpuActor], partitions: Sequence[int]
) -> None:
    """Score and commit the partitions. Ray retries a task that dies, and restarts an actor."""
    import ray

    from fraudray.scoring.dataset import run_dataset  # which imports Ray Data

    model, shared_builder, time_limit = ray.put(bundle), ray.put(builder), own_run_limit.get()
    scorer = Scorer(bundle.id, lambda: ray.get(model), threshold, actors, builder.output, builder.rules)
    check_code = code_check()

    def build(partition: int) -> list[pa.Table]:
        check_code()
        stop_after_retries(f"partition {partition}")
        table = ray.get(shared_builder)(partition)
        return [table] if len(table) else []

    def score(batch: pa.Table) -> pa.Table:
        stop_after_retries(f"partition {batch[Col.PARTITION][0]}")
        return in_time(time_limit, lambda: scorer(batch))

    try:
        run_dataset(build, score, partitions, builder.output)
    except ray.exceptions.RayError as error:
        unfinished = builder.output.uncommitted(partitions) or partitions
        raise as_own_error(error, f"partition {unfinished[0]}") from None
