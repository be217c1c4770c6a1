"""`_features`: the features of the alerts and of the cases' rows, which can then be explained without the inputs."""

from collections.abc import Iterable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fraudray.columns import Col
from fraudray.data.storage.batches import read_batch, write_batches
from fraudray.data.storage.overlap import overlapped
from fraudray.features.feature_set import FeatureSet
from fraudray.reporting.queue import unused_name
from fraudray.scoring.model_inputs import NEIGHBOUR_TYPES, input_names
from fraudray.scoring.output import FEATURE, Destination, Output, part_name

FEATURES = "_features"  # one Parquet file without an extension, as `_rejects` is
STORED = "_"  # before the names of the neighbours' columns, to set them apart from features
_EXTENSION = "features"
_ROWS_A_GROUP = 20_000


def stage_features(destination: Destination, partition: int, scored: pa.Table, chosen: np.ndarray) -> None:
    """Stage the features of the `chosen` positions in a partition's table."""
    kept = (Col.ADDRESS, "alert", Col.ID, "source_file", "source_row")
    names = [*(name for name in scored.column_names if name in kept), *input_names(scored)]
    # File order shows no card's rows together.
    in_file_order = chosen[np.argsort(scored[Col.ADDRESS].to_numpy()[chosen])]
    rows = scored.select(names).take(in_file_order)
    write_batches(destination.done / part_name(partition, _EXTENSION), rows, durable=True)


def staged_features(destination: Destination, partition: int) -> pa.Table:
    return pa.table(read_batch(destination.done / part_name(partition, _EXTENSION)))


def write_features(
    output: Output, destination: Destination, features: FeatureSet, partitions: Iterable[int], in_cases: pa.Array
) -> None:
    """Gather the rows that `partitions` staged, if they are alerts or their addresses are `in_cases`."""
    own = {Col.ID: output.passthrough[Col.ID]} if output.spec.id else {}
    own |= {"source_file": pa.string(), "source_row": pa.int64()}
    names, lists = features.names, NEIGHBOUR_TYPES if features.neighbours else {}
    staged = [*own, *(f"{FEATURE}{number}" for number in range(len(names))), *lists]
    shown = {unused_name(str(output.spec.id), names) if role == Col.ID else role: kind for role, kind in own.items()}
    schema = pa.schema(shown | dict.fromkeys(names, pa.float32()) | {STORED + name: lists[name] for name in lists})
    with (
        (destination.result / FEATURES).writing() as stream,
        pq.ParquetWriter(stream, schema, use_dictionary=["source_file"], write_statistics=list(shown)) as writer,
    ):
        held: list[pa.Table] = []
        for rows in overlapped(partial(staged_features, destination), partitions, destination.done.at_once):
            rows = rows.filter(pc.or_(rows["alert"], pc.is_in(rows[Col.ADDRESS], in_cases)))
            held.append(rows.select(staged).rename_columns(schema.names).cast(schema))
            if sum(map(len, held)) >= _ROWS_A_GROUP:
                writer.write_table(pa.concat_tables(held))
                held = []
        if held:
            writer.write_table(pa.concat_tables(held))
