"""The three shapes of the Ray Data pipeline, and its sink. In each, a block is one whole partition.

Trees score in tasks, and networks in a pool of actors that keep them loaded. On CPUs, features never leave the
worker that built them. With GPUs, CPU tasks build them for the GPU actors.
"""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from fraudray.columns import Col
from fraudray.runtime import resources
from fraudray.runtime.tasks import stop_after_retries
from fraudray.scoring.output import Output

Build = Callable[[int], list[pa.Table]]  # a partition's features, unless it has no row to score
Score = Callable[[pa.Table], pa.Table]
_ACTORS_A_GPU = 2  # so that one computes while the other takes in rows


def score_in_tasks(build: Build, score: Score, partitions: Sequence[int], output: Output) -> None:
    scored = _source(build, partitions).map_batches(score, batch_format="pyarrow", batch_size=None)
    # Ray makes one task of the three steps, so no block waits anywhere. Its budgets would only hold tasks back: to one
    # at a time for the first second, and then for up to 0.1 s each. Giving the steps a pool size would split them.
    scored.context.op_resource_reservation_enabled = False
    _commit(scored, output)


def score_in_cpu_actors(build: Build, score: Score, partitions: Sequence[int], output: Output) -> None:
    import ray.data

    class CpuNetwork:
        def __call__(self, batch: pa.Table) -> Iterator[pa.Table]:
            for partition in batch[Col.PARTITION].to_pylist():
                yield from map(score, build(partition))

    # These actors may hold every CPU, so the source only names the partitions, and asks for none. It runs one task at
    # a time, since Ray would start a worker for each.
    alone = ray.data.TaskPoolStrategy(size=1)
    names = _source(lambda partition: [pa.table({Col.PARTITION: [partition]})], partitions, num_cpus=0, compute=alone)
    size = max(min(resources.cluster_cpus(), len(partitions)), 1)  # the cluster may have scaled to zero
    _commit(_in_actors(names, CpuNetwork, size, in_flight=1, num_cpus=1), output, num_cpus=0)


def score_in_gpu_actors(build: Build, score: Score, partitions: Sequence[int], output: Output, gpus: int) -> None:
    # Ray wants a batch size for GPUs, and any would cut or join partitions. So each travels as one row.
    class GpuNetwork:
        def __call__(self, batch: pa.Table) -> pa.Table:
            return score(pa.ipc.open_stream(batch["table"][0].as_buffer()).read_all())

    def build_as_row(partition: int) -> list[pa.Table]:
        return list(map(_as_one_row, build(partition)))

    features = _source(build_as_row, partitions, timeout=resources.GROWTH_SECONDS)
    size = min(gpus * _ACTORS_A_GPU, len(partitions))
    scored = _in_actors(features, GpuNetwork, size, in_flight=2, num_cpus=0, num_gpus=1 / _ACTORS_A_GPU)
    _commit(scored, output, num_cpus=0)


def _as_one_row(table: pa.Table) -> pa.Table:
    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, table.schema) as writer:
        writer.write_table(table)
    content = stream.getvalue()
    offsets = pa.array([0, content.size], pa.int64()).buffers()[1]
    return pa.table({"table": pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, content])})


def _commit(scored: Any, output: Output, **each: float) -> None:
    """Run a pipeline, and commit each partition that comes out of it. Behind actors, it must ask for no CPU."""
    import ray.data
    from ray.data.exceptions import ExecutionTimeoutError

    class Scores(ray.data.Datasink):
        def write(self, blocks: Iterable[pa.Table], ctx: Any) -> None:
            for block in filter(len, blocks):
                stop_after_retries(f"partition {block[Col.PARTITION][0]}")
                output.commit(block)

    try:
        scored.write_datasink(Scores(), ray_remote_args=each)
    except ExecutionTimeoutError:
        raise resources.never_came("GPU") from None


def _source(read: Build, partitions: Sequence[int], timeout: float = -1, **options: Any) -> Any:
    """By default there is no `timeout`, since a network on CPUs may rightly take hours over one partition."""
    import ray.data
    from ray.data.block import BlockMetadata

    class Features(ray.data.Datasource):
        def estimate_inmemory_data_size(self) -> None:
            return None

        def get_read_tasks(self, *_: Any, **__: Any) -> list[Any]:
            unknown = BlockMetadata(num_rows=None, size_bytes=None, input_files=None, exec_stats=None)
            return [ray.data.ReadTask(partial(read, partition), unknown) for partition in partitions]

    context = ray.data.DataContext.get_current().copy()  # for this pipeline alone
    context.target_max_block_size = None  # a partition is committed whole, so it must stay in one block
    context.raise_original_map_exception = True
    context.enable_progress_bars = False
    context.execution_no_progress_timeout_s = timeout
    with ray.data.DataContext.current(context):
        return ray.data.read_datasource(Features(), override_num_blocks=len(partitions), **options)


def _in_actors(dataset: Any, network: type, size: int, in_flight: int, **each: float) -> Any:
    """The dataset mapped by a pool of actors. Each of its rows stands for a partition."""
    import ray.data

    pool = ray.data.ActorPoolStrategy(
        min_size=1, max_size=size, initial_size=size, max_tasks_in_flight_per_actor=in_flight
    )
    # Ray prints an error on every run whose actors may restart, so a pool that loses one is replaced instead.
    with warnings.catch_warnings(action="ignore"):  # max_restarts is deprecated, and has no successor
        return dataset.map_batches(network, batch_format="pyarrow", batch_size=1, compute=pool, max_restarts=0, **each)
