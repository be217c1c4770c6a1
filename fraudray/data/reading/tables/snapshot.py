"""One version of a table, in terms that do not depend on its format."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from fraudray.data.reading.folders import NULL_FOLDER
from fraudray.data.reading.listed import Listed
from fraudray.data.storage.location import Location
from fraudray.data.storage.redaction import masked, without_secrets
from fraudray.data.storage.uris import store_and_path, store_of
from fraudray.errors import FraudrayError

NO_ROWS = np.empty(0, np.int64)
ICEBERG_METADATA = re.compile(r"(?:v|(?=\d+-))(\d+)(?:-[\w-]+)?(?:\.gz)?\.metadata\.json(?:\.gz)?")


@dataclass(frozen=True)
class TableColumn:
    """A column of a table, and how to find it in a data file, which may be older than the column or its name."""

    name: str
    type: pa.DataType
    stored_names: tuple[str, ...]
    field_id: int | None = None  # it decides, in a file that has ids
    default: object = None  # in a file that lacks the column
    parts: tuple["TableColumn", ...] = ()  # a struct's fields, a list's element, or a map's key and value


@dataclass(frozen=True)
class TableVersion:
    """Which state of a table was read."""

    table: str  # as manifests and messages name it
    number: int  # Delta's commit, or Iceberg's snapshot id
    schema: int | None = None  # Iceberg's schema id, if the columns were changed after the snapshot

    @classmethod
    def held_in(cls, versions: Mapping[str, int], table: str) -> "TableVersion | None":
        return cls(table, versions[table], versions.get(f"{table}#schema")) if table in versions else None

    @property
    def as_versions(self) -> dict[str, int]:
        """As `list_files` takes it."""
        return {self.table: self.number} | ({} if self.schema is None else {f"{self.table}#schema": self.schema})

    @property
    def as_fingerprint(self) -> dict[str, Any]:
        """As a manifest records it for each of the table's files."""
        schema = {} if self.schema is None else {"table_schema": self.schema}
        return {"table": self.table, "table_version": self.number} | schema


def recorded_versions(fingerprints: Iterable[Mapping[str, Any]]) -> dict[str, int]:
    """The versions of the tables that a manifest's files belong to, as `list_files` takes them."""
    files = (file for file in fingerprints if "table" in file)
    versions = (TableVersion(file["table"], file["table_version"], file.get("table_schema")) for file in files)
    return {key: number for version in versions for key, number in version.as_versions.items()}


@dataclass(frozen=True)
class TableFile(Listed):
    """A live data file of a table. Such a file never changes, so it has no time of change."""

    version: TableVersion
    columns: Sequence[TableColumn] = field(compare=False, repr=False)
    partition: Mapping[str, pa.Scalar] = field(compare=False, repr=False)
    # The positions of its deleted records.
    deleted_rows: Callable[[], np.ndarray] = field(compare=False, repr=False)
    # A column's least and greatest value, if the table knows them and that no value is null.
    value_range: Callable[[TableColumn], pa.Array | None] = field(compare=False, repr=False)
    # Its partition as folders, such as ts_day=2025-03-05, which need not be where the file lies.
    partition_path: str = ""


@dataclass(frozen=True)
class Snapshot:
    """The live files of a table at one version."""

    root: Location
    version: TableVersion
    files: Sequence[TableFile]
    was_repartitioned: bool = False  # so that a partition's rows may lie outside its folder
    data_folder: str = ""  # the one that holds the partitions' folders

    @cached_property
    def files_at(self) -> dict[str, list[TableFile]]:
        """The files at or below each path in the table. A partition has a path even if it has no folder."""
        files_at, above = defaultdict(list), [self.data_folder] if self.data_folder else []
        for file in self.files:
            values = [f"{name}={value if value.is_valid else NULL_FOLDER}" for name, value in file.partition.items()]
            inside = file.location.path.startswith(f"{self.root.path}/")
            stored = file.location.path[len(self.root.path) + 1 :].split("/") if inside else []
            # Writers spell values differently, and may put folders of hashes above the partition's.
            spellings = [values]
            if file.partition_path:
                spellings += [file.partition_path.split("/"), [part for part in stored[:-1] if "=" in part]]
            paths = [stored, *([*above, *folders, file.location.name] for folders in spellings)]
            for path in {"/".join(parts[:depth]) for parts in paths for depth in range(len(parts) + 1)}:
                files_at[path].append(file)
        return dict(files_at)

    def select(self, path: str) -> Sequence[TableFile]:
        """The live files at or below a path in the table."""
        if self.was_repartitioned and "=" in path:
            raise FraudrayError(
                f"The partitioning of {self.version.table} has changed, so a partition's folder may lack some of "
                "its rows. Name the table itself, and choose rows with --date, --since or --until."
            )
        return (self.files_at.get(path) or self.files_at.get(unquote(path), [])) if path else self.files


def inner_types(kind: pa.DataType) -> list[pa.DataType]:
    """The types of a column's `parts`."""
    if pa.types.is_map(kind):
        return [kind.key_type, kind.item_type]
    return [kind.field(place).type for place in range(kind.num_fields)]


def table_name(root: Location) -> str:
    """A table as manifests and messages name it."""
    return masked(str(root))


def cannot_apply(root: Location, feature: str) -> FraudrayError:
    return FraudrayError(
        f"The table {table_name(root)} uses {feature}, which fraudray cannot apply. "
        "Export its rows as Parquet, or rewrite it without that."
    )


def locate(root: Location, uri: str) -> Location:
    """The file that a table names by an absolute path or URI. It must be on the table's own kind of storage."""
    store, path = store_and_path(uri)
    if store != store_of(root.scheme):
        raise cannot_apply(root, f"files on other storage ({store or 'a local disk'})")
    return root.at(path)


def first_line(error: Exception) -> str:
    """A library's error as a message may quote it."""
    return without_secrets(str(error).strip().partition("\n")[0]) or type(error).__name__
