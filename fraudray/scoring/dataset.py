"""The Ray Data pipeline that scores every model. A block is one whole partition, and one task does all its steps."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import ray.data
from ray.data.block import BlockMetadata

from fraudray.columns import Col
from fraudray.runtime.tasks import stop_after_retries
from fraudray.scoring.output import Output

Build = Callable[[int], list[pa.Table]]  # a partition's features, unless it has no row to score
Score = Callable[[pa.Table], pa.Table]
ray.data.DataContext()  # the first one imports more of Ray, which is done now so that it can be done ahead


class Features(ray.data.Datasource):
    def __init__(self, build: Build, partitions: Sequence[int]) -> None:
        super().__init__()
        self.build, self.partitions = build, partitions

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, *_: Any, **__: Any) -> list[Any]:
        unknown = BlockMetadata(num_rows=None, size_bytes=None, input_files=None, exec_stats=None)
        return [ray.data.ReadTask(partial(self.build, partition), unknown) for partition in self.partitions]


class Scores(ray.data.Datasink):
    def __init__(self, output: Output) -> None:
        self.output = output

    def write(self, blocks: Iterable[pa.Table], ctx: Any) -> None:
        for block in filter(len, blocks):
            stop_after_retries(f"partition {block[Col.PARTITION][0]}")
            self.output.commit(block)


def run_dataset(build: Build, score: Score, partitions: Sequence[int], output: Output) -> None:
    """Build, score and commit each partition."""
    context = ray.data.DataContext.get_current().copy()  # for this pipeline alone
    context.target_max_block_size = None  # a partition is committed whole, so it must stay in one block
    context.raise_original_map_exception = True
    context.enable_progress_bars = False
    context.execution_no_progress_timeout_s = -1  # a network on CPUs may rightly take hours over one partition
    # Ray makes one task of the three steps, so no block waits anywhere. Its budgets would only hold tasks back: to one
    # at a time for the first second, and then for up to 0.1 s each. Giving the steps a pool size would split them.
    context.op_resource_reservation_enabled = False
    with ray.data.DataContext.current(context):
        features = ray.data.read_datasource(Features(build, partitions), override_num_blocks=len(partitions))
    features.map_batches(score, batch_format="pyarrow", batch_size=None).write_datasink(Scores(output))
