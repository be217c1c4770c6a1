"""The Ray Data pipeline that scores every model: read a partition's features, score them, and commit them.

Trees score in tasks, and networks in a pool of actors that keep them loaded. On CPUs, features never leave the
worker that built them. With GPUs, CPU tasks build them for the GPU actors.
"""

import os
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest.mock import patch

import pyarrow as pa

from fraudray.arguments import Progress
from fraudray.history.bucketing import History
from fraudray.history.entities import compute_entities
from fraudray.history.set_aside import refuse_too_many_faults
from fraudray.runtime import resources
from fraudray.runtime.tasks import RETRIES, WorkerError, as_own_error, stop_after_retries
from fraudray.scoring.checks import CheckedInput
from fraudray.scoring.faults import staged_faults
from fraudray.scoring.features import FeatureBuilder
from fraudray.scoring.output import Output, PartitionRecord, output_for
from fraudray.scoring.plan import ScorePlan
from fraudray.scoring.scorer import Scorer
from fraudray.storage.publishing import digest_of

_STAGE = "Scoring"
# Read as Ray Data is imported. Its fetching thread would leave a CPU idle for 0.1 s more after every task.
_RAY_DATA_SETTINGS = {"RAY_DATA_METADATA_PREFETCH_ON_THREAD": "0"}
_ACTORS_A_GPU = 2  # so that one computes while the other takes in rows
_ROWS_A_GPU_BATCH = 1 << 17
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
    options, model, buckets = plan.setup.options, plan.setup.bundle.manifest, history.buckets
    output, slices = output_for(plan, history.stats), buckets.slices(history.stats.by_partition)
    # Where a partition is split by time, the edges depend on the rows of every period.
    keys = [plan.resume_key(period, buckets.shuffle.partitions) for period, _ in plan.targets]
    for _, staging in plan.targets:
        staging.divide_as(digest_of(keys) if len(slices) > buckets.shuffle.partitions else None)
    pending = output.uncommitted(range(len(slices)))
    if buckets.spills and pending:
        entities = compute_entities(history, slices, model.features, options.progress)
        files = list(map(str, plan.inputs))
        builder = FeatureBuilder(
            buckets, slices, entities, model.features, model.profile, files, checked.stray_days, output
        )
        with _reporting(output, pending, options.progress):
            _run(plan, builder, pending, RETRIES)
    else:
        for partition in pending:
            output.commit_empty(partition, [PartitionRecord()] * len(plan.targets))
    by_period, in_history = staged_faults(output.destinations)
    warnings = refuse_too_many_faults(plan.setup.spec, history.stats, by_period, in_history, options.max_rejects)
    return ScoredPartitions(output, len(slices), len(slices) - len(pending), warnings)


def _run(plan: ScorePlan, builder: FeatureBuilder, partitions: Sequence[int], retries: int) -> None:
    with patch.dict(os.environ, _RAY_DATA_SETTINGS | os.environ):
        import ray.data
    from ray.data.exceptions import ExecutionTimeoutError

    bundle, options, gpus = plan.setup.bundle, plan.setup.options, plan.gpus
    model, shared_builder, device = ray.put(bundle), ray.put(builder), resources.device_for(gpus)
    scorer = Scorer(bundle.id, lambda: ray.get(model), float(options.threshold or 0), options.reasons, device)

    def build(partition: int) -> list[pa.Table]:
        stop_after_retries(f"partition {partition}")
        table = ray.get(shared_builder)(partition)
        return [table] if len(table) else []

    def score(batch: pa.Table) -> pa.Table:
        stop_after_retries(f"partition {batch['partition'][0]}")
        return scorer(batch)

    class GpuNetwork:
        __call__ = staticmethod(score)

    class CpuNetwork:
        def __call__(self, batch: pa.Table) -> Iterator[pa.Table]:
            for partition in batch["partition"].to_pylist():
                yield from map(score, build(partition))

    # On CPUs, a cascade's network has less to do than it takes to start actors.
    in_actors = bool(gpus) or (bundle.is_neural and not bundle.is_cascade)
    if gpus:
        size, each = min(gpus * _ACTORS_A_GPU, len(partitions)), {"num_cpus": 0, "num_gpus": 1 / _ACTORS_A_GPU}
        features = _source(build, partitions, gpus)
        scores = _in_actors(features, GpuNetwork, size, in_flight=2, batch_size=_ROWS_A_GPU_BATCH, **each)
    elif in_actors:
        # These actors may hold every CPU, so the source only names the partitions, and asks for none.
        size = min(resources.cluster_cpus(), len(partitions))
        names = _source(lambda partition: [pa.table({"partition": [partition]})], partitions, gpus, takes_cpu=False)
        scores = _in_actors(names, CpuNetwork, size, in_flight=1, batch_size=None, num_cpus=1)
    else:
        features = _source(build, partitions, gpus)
        scores = features.map_batches(score, batch_format="pyarrow", batch_size=None)
    try:
        # Actors may hold every CPU, so the sink behind them asks for none.
        scores.write_datasink(_sink(builder.output), ray_remote_args={"num_cpus": 0} if in_actors else {})
    except ExecutionTimeoutError:
        raise resources.never_came("GPU") from None
    except ray.exceptions.RayError as error:
        unfinished = builder.output.uncommitted(partitions) or partitions
        own = as_own_error(error, f"partition {unfinished[0]}")
        if not (in_actors and retries and isinstance(own, WorkerError)):
            raise own from None
        _run(plan, builder, unfinished, retries - 1)


def _context(gpus: int) -> Any:
    """Ray Data's settings for this pipeline alone."""
    import ray.data

    context = ray.data.DataContext.get_current().copy()
    context.target_max_block_size = None  # a partition is committed whole, so it must stay in one block
    context.raise_original_map_exception = True
    context.enable_progress_bars = False
    # A network on CPUs may rightly take hours over one partition.
    context.execution_no_progress_timeout_s = resources.GROWTH_SECONDS if gpus else -1
    return context


def _source(read: Callable[[int], list[pa.Table]], partitions: Sequence[int], gpus: int, takes_cpu: bool = True) -> Any:
    import ray.data
    from ray.data.block import BlockMetadata

    class Features(ray.data.Datasource):
        def estimate_inmemory_data_size(self) -> None:
            return None

        def get_read_tasks(self, *_: Any, **__: Any) -> list[Any]:
            unknown = BlockMetadata(num_rows=None, size_bytes=None, input_files=None, exec_stats=None)
            return [ray.data.ReadTask(partial(read, partition), unknown) for partition in partitions]

    with ray.data.DataContext.current(_context(gpus)):
        if takes_cpu:
            return ray.data.read_datasource(Features(), override_num_blocks=len(partitions))
        # One at a time, since Ray would start a worker for every task that needs no CPU.
        one = ray.data.TaskPoolStrategy(size=1)
        return ray.data.read_datasource(Features(), override_num_blocks=len(partitions), num_cpus=0, compute=one)


def _in_actors(dataset: Any, network: type, size: int, in_flight: int, **options: Any) -> Any:
    import ray.data

    pool = ray.data.ActorPoolStrategy(
        min_size=1, max_size=size, initial_size=size, max_tasks_in_flight_per_actor=in_flight
    )
    # Ray prints an error on every run whose actors may restart, so a pool that loses one is replaced instead.
    with warnings.catch_warnings(action="ignore"):  # max_restarts is deprecated, and has no successor
        return dataset.map_batches(network, batch_format="pyarrow", compute=pool, max_restarts=0, **options)


def _sink(output: Output) -> Any:
    import ray.data

    class Scores(ray.data.Datasink):
        def write(self, blocks: Iterable[pa.Table], ctx: Any) -> None:
            for block in filter(len, blocks):
                stop_after_retries(f"partition {block['partition'][0]}")
                output.commit(block)

    return Scores()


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
