"""Tables in memory and Ray datasets, written as Parquet, so that they are read as any other files are."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fraudray.data.reading.nested import nested_array
from fraudray.data.storage.location import Location
from fraudray.runtime.tasks import as_own_error

_ROWS_A_GROUP = 1 << 17
_NOT_FOR_PARQUET = (pd.CategoricalDtype, pd.SparseDtype, pd.PeriodDtype, pd.IntervalDtype)


def is_dataset(value: object) -> bool:
    return _is_of(value, "ray.data", "Dataset")


def is_table(value: object) -> bool:
    """Whether it is a Ray dataset, or a table of pandas, Polars or any library that exports Arrow."""
    is_pandas = isinstance(value, pd.DataFrame | pd.Series)
    is_arrow = hasattr(value, "__arrow_c_stream__") and not isinstance(value, pa.ChunkedArray)
    return is_pandas or is_arrow or is_dataset(value) or _is_of(value, "polars", "LazyFrame")


def _is_of(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))  # without importing it


def write_table(table: Any, folder: Location) -> dict[str, int]:
    """Write a table into a folder. It gives each file's number of rows, in the table's order."""
    if is_dataset(table):
        _write_dataset(table, folder)
    if not folder.files():
        _write(pa.table({}) if is_dataset(table) else table, folder / "part.parquet")
    files = [folder / name for name in folder.files() if name.endswith(".parquet")]
    return {str(file): file.read(pq.read_metadata).num_rows for file in files}


def _write(table: Any, file: Location) -> None:
    """Equal tables give equal bytes, which is how `evaluate` knows the rows that were scored."""
    with file.writing(durable=False) as stream:
        pq.write_table(_as_arrow(table).replace_schema_metadata().combine_chunks(), stream, _ROWS_A_GROUP)


def _write_dataset(dataset: Any, folder: Location) -> None:
    import ray.data

    class Parts(ray.data.Datasink):
        def write(self, blocks: Iterable[Any], ctx: Any) -> None:
            for number, block in enumerate(filter(len, blocks)):
                _write(block, folder / f"part-{ctx.task_idx:07}-{number:05}.parquet")

    ordered = ray.data.Dataset.copy(dataset, _deep_copy=True)  # so that the caller's keeps its settings
    ordered.context.execution_options.preserve_order = True
    ordered.context.enable_progress_bars = False
    try:
        ordered.write_datasink(Parts())
    except ray.exceptions.RayError as error:
        raise as_own_error(error, "writing the dataset") from None


def _as_arrow(table: Any) -> pa.Table:
    if isinstance(table, pd.Series) or _is_of(table, "polars", "Series"):
        table = table.to_frame()
    if _is_of(table, "polars", "LazyFrame"):
        table = table.collect()
    if _is_of(table, "polars", "DataFrame"):
        return table.to_arrow()
    if not isinstance(table, pd.DataFrame):
        return pa.table(table)
    columns = [(str(name), values) for name, values in table.items()]
    for level, name in enumerate(table.index.names):  # as after set_index("txn_id")
        if name is not None and name not in table.columns:
            columns.append((str(name), table.index.get_level_values(level).to_series()))
    return pa.table([_column(values) for _, values in columns], [name for name, _ in columns])


def _column(values: pd.Series) -> pa.Array:
    """A pandas column. Dicts become structs. Mixed or unusual values become text, which is read as a CSV file's is."""
    if isinstance(values.dtype, _NOT_FOR_PARQUET):
        values = values.astype(object)
    may_be_mixed = values.dtype == object and pd.api.types.infer_dtype(values) != "string"
    types = set(map(type, values.dropna())) if may_be_mixed else set()
    if types & {dict, list, np.ndarray}:
        return nested_array(values.where(values.notna(), None).tolist())
    if len(types) <= 1 and tuple not in types:
        with suppress(pa.ArrowException, OverflowError, TypeError):
            return pa.array(values, from_pandas=True)
    return pa.array(list(map(str, values)), pa.string(), mask=values.isna().to_numpy())
