"""One input file: what can be known before reading it, and its raw records."""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from fraudray.errors import FraudrayError
from fraudray.reading.batch import RawBatch, is_text
from fraudray.reading.csv_file import OPEN_QUOTE, CsvLayout, inspect_csv, read_csv
from fraudray.reading.header import find_columns
from fraudray.reading.listing import Listed
from fraudray.reading.pruning import UNBOUNDED, Bounds, group_bounds
from fraudray.reading.times import TimeRules
from fraudray.specs import Spec, built_in_specs
from fraudray.storage.location import Location

_DIGEST_BYTES = 1 << 14
_BATCH_ROWS = 1 << 17


@dataclass(frozen=True)
class Source:
    location: Location
    size: int
    modified_ns: int
    digest: str
    header: tuple[str, ...]
    types: tuple[pa.DataType, ...]
    group_rows: tuple[int, ...]  # a CSV file is one group, of an estimated size, until it is cut
    group_times: tuple[Bounds, ...]
    csv: CsvLayout | None

    def __str__(self) -> str:
        return str(self.location)

    def fingerprint(self) -> dict[str, Any]:
        return {"path": str(self), "size": self.size, "modified_ns": self.modified_ns, "digest": self.digest}

    def find(self, columns: Iterable[str]) -> dict[str, int]:
        return find_columns(str(self), self.header, columns)

    def require(self, columns: Sequence[str], cure: str) -> None:
        found = self.find(columns)
        if (missing := [name for name in columns if name not in found]) and any(self.group_rows):
            listed = ", ".join(f"'{name}'" for name in missing[:8]) + (" and more" if missing[8:] else "")
            raise FraudrayError(f"{self} has no column {listed}. {cure}")

    def read(
        self, columns: Iterable[str], groups: Sequence[int], repetitive: Collection[str] = ()
    ) -> Iterator[RawBatch]:
        """Records of some row groups. `repetitive` text columns stay dictionary-encoded, which is faster."""
        positions = self.find(columns)
        with naming(self.location):
            if self.location.stamp(self.location.info()) != (self.size, self.modified_ns):
                raise FraudrayError(
                    f"{self} changed or vanished during the run, or this node cannot see it. "
                    "Run again once it is complete and on storage that every node shares."
                )
            if self.csv:
                yield from self._read_csv(self.csv, positions, groups)
                return
            names = {name: self.header[position] for name, position in positions.items()}
            encoded = [names[n] for n, p in positions.items() if n in repetitive and is_text(self.types[p])]
            with self.location.open() as file:
                parquet = pq.ParquetFile(file, read_dictionary=encoded, page_checksum_verification=True)
                for group in groups:
                    row = sum(self.group_rows[:group])
                    for batch in parquet.iter_batches(_BATCH_ROWS, [group], set(names.values()), False):
                        yield RawBatch({name: batch[own] for name, own in names.items()}, row, len(batch))
                        row += len(batch)

    def _read_csv(self, layout: CsvLayout, positions: dict[str, int], groups: Sequence[int]) -> Iterator[RawBatch]:
        """Group by group, so that the batches, in which spellings are judged, do not depend on the tasks."""
        for group in groups:
            rows = 0
            for batch in read_csv(self.location, layout, positions, group, sum(self.group_rows[:group])):
                rows += batch.size
                yield batch
            if layout.group_starts and rows != self.group_rows[group]:
                raise FraudrayError(f"Cannot read {self}: it changed during the run, or {OPEN_QUOTE}.")


@contextmanager
def naming(location: Location) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except (OSError, pa.ArrowException, UnicodeError) as error:
        cause = "its text is not in the spec's encoding" if isinstance(error, UnicodeError) else error
        raise FraudrayError(
            f"Cannot read {location}: {str(cause).strip().rstrip('.')}. "
            "If it is damaged or cut short, have it delivered again."
        ) from None


def inspect(file: Listed, spec: Spec | None = None) -> Source:
    location = file.location
    with naming(location):
        with location.open() as stream:
            head = stream.read(_DIGEST_BYTES)
            tail = stream.read_at(len(head), max(file.size - _DIGEST_BYTES, 0)) if head else b""
            known = location, file.size, file.modified_ns, hashlib.sha256(head + tail).hexdigest()[:32]
            if head.startswith(b"PAR1") or location.name.lower().endswith((".parquet", ".parq", ".pq")):
                parquet = pq.ParquetFile(stream)
                schema, footer = parquet.schema_arrow, parquet.metadata
                rows = tuple(footer.row_group(group).num_rows for group in range(footer.num_row_groups))
                times = (UNBOUNDED,) * len(rows)
                if spec and spec.time and (found := find_columns(str(location), schema.names, [spec.time])):
                    times = group_bounds(parquet, schema.names[found[spec.time]], TimeRules.of(spec))
                return Source(*known, tuple(schema.names), tuple(schema.types), rows, times, None)
        candidates = [spec] if spec else built_in_specs().values()
        expected = [name for one in candidates for name in (*one.columns, one.label or "label")]
        layout = inspect_csv(location, file.size, expected, spec.encoding if spec else "utf-8")
    types = (pa.string(),) * len(layout.header)
    return Source(*known, layout.header, types, (max(layout.estimated_rows, 1),), (UNBOUNDED,), layout)


def inspect_all(files: Iterable[Listed], spec: Spec) -> list[Source]:
    with ThreadPoolExecutor(8) as threads:
        return list(threads.map(lambda file: inspect(file, spec), files))


def detect_spec(files: Sequence[Listed]) -> Spec:
    """The built-in spec whose columns the data has."""
    specs = built_in_specs().values()
    for file in files:
        source = inspect(file)
        if any(source.group_rows):
            break
    closest = max(specs, key=lambda spec: len(source.find(spec.columns)) / len(spec.columns))
    cure = "Describe your columns in a YAML file (`fraudray init` proposes one) and pass it with --spec."
    if len(source.find(closest.columns)) * 2 <= len(closest.columns):
        raise FraudrayError(f"The columns of {source} match no built-in spec. {cure}")
    source.require(closest.columns, f"The built-in spec '{closest.name}' is closest and needs it. {cure}")
    return closest
