"""Recognising tables by their metadata, above a named path or below it."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import product

from pyarrow import fs

from fraudray.data.reading.tables.snapshot import (
    ICEBERG_METADATA,
    Snapshot,
    TableFile,
    TableVersion,
    first_line,
    table_name,
)
from fraudray.data.storage.location import CATALOG_SCHEME, Location
from fraudray.data.storage.overlap import overlapped
from fraudray.data.storage.redaction import masked, shown_argument
from fraudray.data.storage.retries import is_denied
from fraudray.errors import FraudrayError
from fraudray.extras import require_extras

# In order of precedence: a Delta table may also keep metadata for Iceberg's readers.
_MARKER_FOLDERS = {"Delta": "_delta_log", "Hudi": ".hoodie"}
_MARKER_FILES = {
    **{name: re.compile(rf"(|.*?/){re.escape(folder)}/.*") for name, folder in _MARKER_FOLDERS.items()},
    "Iceberg": re.compile(rf"(|.*/)metadata/{ICEBERG_METADATA.pattern}"),
}
_UUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_PARTITIONS = r"(/[^/]+=[^/]*)"
# Where the formats put their files: a folder's path, and a file's name.
_INSIDE_TABLES = (
    (re.compile(rf"(?P<root>.+?){_PARTITIONS}+"), re.compile(rf".*{_UUID}.*\.parquet")),
    (re.compile(rf"(?P<root>.+)/data{_PARTITIONS}*"), re.compile(rf"(.*/)?\d{{5}}-\d+-{_UUID}.*\.parquet")),
)
_IN_CATALOG = re.compile(rf"(?P<table>{CATALOG_SCHEME}[\w.-]+/[^/?@]+\.[^/?@]+)(?P<partition>/[^?]*)?")


class TableFinder:
    """Finds the tables that paths belong to, and loads each of them once."""

    def __init__(self, versions: Mapping[str, int], loaded: Mapping[Location, Snapshot]) -> None:
        self.snapshots: dict[Location, Snapshot] = {}
        self._versions, self._loaded = versions, loaded
        self._formats: dict[Location, str | None] = {}  # None for a folder that is no table
        self._denied: set[Location] = set()  # the folders that the user may not look into

    def search(self, folder: Location) -> dict[str, fs.FileInfo]:
        """Every file below a folder. In an object store the tables among them are noted, to save asking again."""
        files = folder.files()
        if not folder.is_local:
            for table_format, marker in reversed(_MARKER_FILES.items()):
                for above in {parts[1].rstrip("/") for parts in map(marker.fullmatch, files) if parts}:
                    self._formats[folder / above if above else folder] = table_format
            for path in {name[: slash.start()] for name in files for slash in re.finditer("/|$", name)}:
                self._formats.setdefault(folder / path, None)
        return files

    def root_of(self, location: Location) -> Location | None:
        """The innermost table that holds a path, also by way of a link."""
        folders = list(dict.fromkeys([*_upwards(location), *_upwards(location.resolved())]))
        unknown = [folder for folder in folders if folder not in self._formats]
        questions = list(product(unknown, _MARKER_FILES))
        with closing(overlapped(lambda asked: self._is_root(*asked), questions, location.at_once)) as answers:
            for folder in folders:
                if folder in unknown:
                    formats = (name for name in _MARKER_FILES if next(answers))
                    self._formats[folder] = next(formats, None)
                if self._formats[folder]:
                    return folder
        return None

    def _is_root(self, folder: Location, table_format: str) -> bool:
        """Whether a path is the root of a table of this format. A store's failure is raised, since it says nothing."""
        try:
            if marker := _MARKER_FOLDERS.get(table_format):
                return (folder / marker).exists()
            return any(map(ICEBERG_METADATA.fullmatch, (folder / "metadata").files(recursive=False)))
        except OSError as error:
            if is_denied(error):  # the path may be above those that the user may list
                self._denied.add(folder)
            elif not isinstance(error, NotADirectoryError | FileNotFoundError):  # `metadata` may be a file
                raise
        return False

    def refuse_unseen_table(self, folder: Location, files: Collection[str]) -> None:
        """Refuse a folder that is laid out like a part of a table whose root the user may not list."""
        for inside, file_name in _INSIDE_TABLES if self._denied and "_SUCCESS" not in files else ():
            parts = inside.fullmatch(folder.path)
            if parts and (root := folder.at(parts["root"])) in self._denied and any(map(file_name.fullmatch, files)):
                raise FraudrayError(
                    f"{masked(str(folder))} may be part of a table, whose replaced files must not be read. Get "
                    f"permission to list {masked(str(root))} or, if these are plain files, name them with a glob that "
                    "ends in *.parquet."
                )

    @staticmethod
    def path_in(root: Location, location: Location) -> str:
        """A path in a table, counted from its root."""
        inside = location if f"{location.path}/".startswith(f"{root.path}/") else location.resolved()
        return inside.path[len(root.path) + 1 :]

    def live_files(self, root: Location, location: Location) -> Sequence[TableFile]:
        """The live files at or below a path in a table. Iceberg's metadata file stands for the whole table."""
        if ICEBERG_METADATA.fullmatch(location.name) and location.parent == root / "metadata":
            return self.snapshot(root, location).files
        return self.snapshot(root).select(self.path_in(root, location))

    def snapshot(self, root: Location, metadata: Location | None = None) -> Snapshot:
        identity = root.resolved()
        if identity not in self.snapshots:
            self.snapshots[identity] = self._loaded.get(identity) or self._load(root, metadata)
        return self.snapshots[identity]

    def in_catalog(self, uri: str) -> tuple[Snapshot, str]:
        """The table that `iceberg://CATALOG/NAMESPACE.TABLE` names, and the partition that the URI goes on to."""
        if not (parts := _IN_CATALOG.fullmatch(uri)):
            raise FraudrayError(f"Write '{shown_argument(uri)}' as {CATALOG_SCHEME}CATALOG/NAMESPACE.TABLE.")
        name = parts["table"]
        known = (*self.snapshots.values(), *self._loaded.values())
        if not (snapshot := next((snapshot for snapshot in known if snapshot.version.table == name), None)):
            with _reading("Iceberg", name):
                from fraudray.data.reading.tables.iceberg import load_iceberg
                from fraudray.data.reading.tables.iceberg_metadata import from_catalog

                root, metadata = from_catalog(name)
                snapshot = load_iceberg(root, name, metadata, TableVersion.held_in(self._versions, name))
        self.snapshots[snapshot.root.resolved()] = snapshot
        return snapshot, (parts["partition"] or "").strip("/")

    def _load(self, root: Location, metadata: Location | None) -> Snapshot:
        name, table_format = table_name(root), str(self._formats[root])
        if table_format == "Hudi":
            raise FraudrayError(f"{name} is a Hudi table, which fraudray cannot read. Export its rows as Parquet.")
        held = TableVersion.held_in(self._versions, name)
        with _reading(table_format, name):
            if table_format == "Delta":
                from fraudray.data.reading.tables.delta import load_delta

                return load_delta(root, held.number if held else None)
            from fraudray.data.reading.tables.iceberg import load_iceberg
            from fraudray.data.reading.tables.iceberg_metadata import from_folder, read_metadata

            described = read_metadata(metadata) if metadata else from_folder(root, held.number if held else None)
            return load_iceberg(root, name, described, held)


@contextmanager
def _reading(table_format: str, name: str) -> Iterator[None]:
    """Require the format's library, and turn its failures into a message that names the table."""
    require_extras([table_format.lower()], f"The {table_format} table {name}")
    try:
        yield
    except (FraudrayError, MemoryError):
        raise
    except Exception as error:  # neither library has one type for damaged metadata
        raise FraudrayError(f"Cannot read the {table_format} table {name}: {first_line(error)}") from None


def _upwards(location: Location) -> list[Location]:
    """A path and the folders above it, from the inside out."""
    ends = [slash.start() for slash in re.finditer("/|$", location.path)]
    return [location.at(location.path[:end]) for end in reversed(ends) if end]
