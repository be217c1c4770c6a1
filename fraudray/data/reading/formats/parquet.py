"""Parquet files."""

import base64
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

import pyarrow as pa
import pyarrow.parquet as pq

from fraudray.config.specs import Spec
from fraudray.data.reading.batch import RawBatch, is_text
from fraudray.data.reading.formats.base import Identity, Source, find_columns
from fraudray.data.reading.formats.views import as_ordinary, ordinary_type
from fraudray.data.reading.pruning import UNBOUNDED, Bounds, bounds_between
from fraudray.data.storage.overlap import BLOCK_BYTES, Range, reading_ahead

_BATCH_ROWS = 1 << 17


@dataclass(frozen=True, kw_only=True)
class ParquetSource(Source):
    """A Parquet file. Its footer gives its columns, its row groups and their times."""

    stored_names: tuple[str, ...]  # what the file calls each column of the header

    @classmethod
    def inspect(cls, identity: Identity, stream: pa.NativeFile, spec: Spec | None) -> "ParquetSource":
        parquet = open_parquet(stream)
        names, footer, stored = tuple(parquet.schema_arrow.names), parquet.metadata, stored_types(parquet)
        rows = tuple(footer.row_group(group).num_rows for group in range(footer.num_row_groups))
        times = (UNBOUNDED,) * len(rows)
        if spec and spec.time and (places := find_columns(identity["name"], names, [spec.time])):
            times = group_bounds(parquet, names[places[spec.time]], spec)
        types = tuple(stored[name] for name in names)
        return cls(**identity, header=names, types=types, group_rows=rows, group_times=times, stored_names=names)

    def _read(
        self, file: pa.NativeFile, positions: dict[str, int], groups: Sequence[int], repetitive: Collection[str]
    ) -> Iterator[RawBatch]:
        names = {name: self.stored_names[position] for name, position in positions.items()}
        encoded = [names[n] for n, p in positions.items() if n in repetitive and is_text(self.types[p])]
        with self._opened(file, set(names.values()), groups, encoded) as parquet:
            sizes = (parquet.metadata.row_group(group).num_rows for group in range(max(groups, default=0)))
            starts = [0, *accumulate(sizes)]
            in_file_order = [name for name in dict.fromkeys(parquet.schema_arrow.names) if name in names.values()]
            for group in groups:
                row = starts[group]
                for batch in parquet.iter_batches(_BATCH_ROWS, [group], in_file_order, False):
                    columns = {name: self._as_read(batch[own], positions[name]) for name, own in names.items()}
                    yield RawBatch(columns, row, len(batch))
                    row += len(batch)

    @contextmanager
    def _opened(
        self, file: pa.NativeFile, columns: Collection[str], groups: Sequence[int], encoded: Sequence[str]
    ) -> Iterator[pq.ParquetFile]:
        """The file, to read these columns of these groups. Arrow would ask an object store for each part in turn."""
        if self.location.is_local:
            yield open_parquet(file, encoded)
        elif self.size <= BLOCK_BYTES:
            yield open_parquet(pa.BufferReader(file.read_buffer()), encoded)
        else:
            footer = open_parquet(file).metadata
            with reading_ahead(file, _chunk_ranges(footer, columns, groups)) as fetched:
                yield open_parquet(fetched, encoded, footer)

    def _as_read(self, values: pa.Array, position: int) -> pa.Array:
        """Stored values in the type of the header's column at `position`."""
        values, kind = as_ordinary(values), self.types[position]
        return values if values.type == kind or pa.types.is_dictionary(values.type) else values.cast(kind)


def open_parquet(
    file: pa.NativeFile, encoded: Sequence[str] = (), footer: pq.FileMetaData | None = None
) -> pq.ParquetFile:
    return pq.ParquetFile(
        file,
        metadata=footer,
        read_dictionary=encoded,
        pre_buffer=False,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit="us",  # in nanoseconds, 9999-12-31 would wrap round to an ordinary year
    )


def _chunk_ranges(footer: pq.FileMetaData, columns: Collection[str], groups: Sequence[int]) -> Iterator[Range]:
    """Where these columns of these row groups are stored."""
    paths = (footer.schema.column(leaf).path for leaf in range(footer.num_columns))
    leaves = [leaf for leaf, path in enumerate(paths) if path in columns or path.partition(".")[0] in columns]
    for chunk in (footer.row_group(group).column(leaf) for group in groups for leaf in leaves):
        start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
        yield start, start + chunk.total_compressed_size


def stored_types(parquet: pq.ParquetFile) -> dict[str, pa.DataType]:
    """Each column's type. INT96 times are UTC instants, unless Arrow wrote them and noted that they have no zone."""
    types = {field.name: ordinary_type(field.type) for field in parquet.schema_arrow}
    if legacy := [leaf.path for leaf in parquet.schema if leaf.physical_type == "INT96" and leaf.path in types]:
        noted = (parquet.metadata.metadata or {}).get(b"ARROW:schema")
        written = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(noted))) if noted else ()
        local = {field.name for field in written if pa.types.is_timestamp(field.type) and not field.type.tz}
        types |= {name: pa.timestamp("us", "UTC") for name in legacy if name not in local}
    return types


def group_bounds(parquet: pq.ParquetFile, column: str, spec: Spec) -> tuple[Bounds, ...]:
    """The earliest and latest time that each row group can hold, by its statistics."""
    footer, kind = parquet.metadata, ordinary_type(parquet.schema_arrow.field(column).type)
    leaves = [footer.schema.column(i).path for i in range(footer.num_columns)]
    bounds = [UNBOUNDED] * footer.num_row_groups
    for group in range(footer.num_row_groups if column in leaves else 0):
        chunk = footer.row_group(group).column(leaves.index(column))
        known = chunk.statistics if chunk.physical_type != "INT96" else None  # whose order writers disagree on
        # A row without a time has to be read, to be rejected.
        if known is not None and known.has_min_max and known.null_count == 0:
            bounds[group] = bounds_between(partial(_ends, known, kind), spec)
    return tuple(bounds)


def _ends(statistics: pq.Statistics, kind: pa.DataType) -> pa.Array:
    return pa.array([statistics.min, statistics.max], kind)
