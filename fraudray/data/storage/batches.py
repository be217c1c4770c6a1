"""Arrow files in the scratch folder, with one record batch for each task that is to read them."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudray.data.storage.location import Location
from fraudray.data.storage.retries import Result

_REMOTE_READS = 32


def write_batches(
    place: Location, rows: pa.Table, readers: np.ndarray | None = None, count: int = 1, durable: bool = False
) -> None:
    """Write the rows as `count` batches. `readers` has each row's batch, within which rows keep their order."""
    batches = _divided(rows, readers, count)
    with place.writing(durable) as stream, pa.ipc.new_file(stream, rows.schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


def _divided(rows: pa.Table, readers: np.ndarray | None, count: int) -> list[pa.RecordBatch]:
    """The rows as one batch for each of `count` readers."""
    sizes = np.array([len(rows)]) if readers is None else np.bincount(readers, minlength=count)
    rows = rows if readers is None else rows.take(pc.sort_indices(readers))
    # combine_chunks would copy a lone chunk too.
    columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in rows.columns]
    batch = pa.record_batch(columns, rows.schema)
    return [batch.slice(start, size) for start, size in zip(np.cumsum(sizes) - sizes, sizes, strict=True)]


def read_batch(place: Location, reader: int | None = None) -> pa.RecordBatch:
    """The batch of a file that was written for one reader, or its only batch."""
    if place.is_local or reader is None:  # an object store is sent two requests, not four
        return pa.ipc.open_file(place.read_buffer()).get_batch(reader or 0)
    return place.read(lambda file: pa.ipc.open_file(file).get_batch(reader))


def read_each(read: Callable[[Location], Result], places: Sequence[Location]) -> Iterator[Result]:
    """The content of each file, in order. From an object store several are read at once, since each mostly waits."""
    if all(place.is_local for place in places):
        yield from map(read, places)
        return
    with ThreadPoolExecutor(_REMOTE_READS) as threads:
        for start in range(0, len(places), _REMOTE_READS):
            yield from threads.map(read, places[start : start + _REMOTE_READS])


@contextmanager
def on_local_disk(places: Sequence[Location]) -> Iterator[Sequence[Location]]:
    """Files of one folder on the local disk, to be read many times. Remote ones are fetched once."""
    if all(place.is_local for place in places):
        yield places
        return
    with TemporaryDirectory(prefix="fraudray-") as folder:

        def fetch(place: Location) -> Location:
            with (copy := Location.parse(folder) / place.name).writing(durable=False) as stream:
                stream.write(place.read_bytes())
            return copy

        yield list(read_each(fetch, places))
