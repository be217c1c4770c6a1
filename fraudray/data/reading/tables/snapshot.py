"""One version of a table, in terms that do not depend on its format."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from fraudray.data.reading.folders import NULL_FOLDER
from fraudray.data.reading.listed import Listed
from fraudray.data.storage.location import Location
from fraudray.data.storage.redaction import masked
from fraudray.errors import FraudrayError

NO_ROWS = np.empty(0, np.int64)


@dataclass(frozen=True)
class TableColumn:
    """A column of a table, and how to find it in a data file, which may be older than the column or its name."""

    name: str
    type: pa.DataType
    stored_names: tuple[str, ...]
    field_id: int | None = None  # it decides, in a file that has ids
    default: object = None  # in a file that lacks the column


@dataclass(frozen=True)
class TableFile(Listed):
    """A live data file of a table. Such a file never changes, so it has no time of change."""

    table: str
    version: int
    columns: Sequence[TableColumn] = field(compare=False, repr=False)
    partition: Mapping[str, pa.Scalar] = field(compare=False, repr=False)
    # The positions of its deleted records.
    deleted_rows: Callable[[], np.ndarray] = field(compare=False, repr=False)
    # A column's least and greatest value, if the table knows them and that no value is null.
    value_range: Callable[[TableColumn], pa.Array | None] = field(compare=False, repr=False)


@dataclass(frozen=True)
class Snapshot:
    """The live files of a table at one version."""

    root: Location
    version: int
    files: Sequence[TableFile]
    was_repartitioned: bool = False  # so that a partition's rows may lie outside its folder
    data_folder: str = ""  # the one that holds the partitions' folders

    @property
    def name(self) -> str:
        return table_name(self.root)

    @cached_property
    def files_at(self) -> dict[str, list[TableFile]]:
        """The files at or below each path in the table. A partition has a path even if it has no folder."""
        found = defaultdict(list)
        for file in self.files:
            values = (f"{name}={value if value.is_valid else NULL_FOLDER}" for name, value in file.partition.items())
            paths = [[*filter(None, [self.data_folder]), *values, file.location.name]]
            if file.location.path.startswith(f"{self.root.path}/"):
                paths.append(file.location.path[len(self.root.path) + 1 :].split("/"))
            for path in {"/".join(parts[:depth]) for parts in paths for depth in range(len(parts) + 1)}:
                found[path].append(file)
        return dict(found)

    def select(self, path: str) -> Sequence[TableFile]:
        """The live files at or below a path in the table."""
        if self.was_repartitioned and "=" in path:
            raise FraudrayError(
                f"The partitioning of {self.name} has changed, so a partition's folder may lack some of its rows. "
                "Name the table itself, and choose rows with --date, --since or --until."
            )
        return (self.files_at.get(path) or self.files_at.get(unquote(path), [])) if path else self.files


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
    scheme, _, path = uri.rpartition("://")
    if not scheme or scheme == "file":
        scheme, path = "", path.removeprefix("file:")
    if scheme[:2] != root.scheme[:2]:  # Hadoop calls S3 `s3a`
        raise cannot_apply(root, f"files on other storage ({scheme or 'a local disk'})")
    return root.at(path)
