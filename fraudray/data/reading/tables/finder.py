"""Recognising tables by their metadata, above a named path or below it."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from pyarrow import fs

from fraudray.data.reading.tables.snapshot import Snapshot, TableFile, table_name
from fraudray.data.storage.location import Location
from fraudray.data.storage.redaction import without_secrets
from fraudray.errors import FraudrayError
from fraudray.extras import require_extras

ICEBERG_METADATA = re.compile(r"(?:v|(?=\d+-))(\d+)(?:-[\w-]+)?(?:\.gz)?\.metadata\.json(?:\.gz)?")
# In order of precedence: a Delta table may also keep metadata for Iceberg's readers.
_MARKER_FOLDERS = {"Delta": "_delta_log", "Hudi": ".hoodie"}
_MARKER_FILES = {
    **{name: re.compile(rf"(|.*?/){re.escape(folder)}/.*") for name, folder in _MARKER_FOLDERS.items()},
    "Iceberg": re.compile(rf"(|.*/)metadata/{ICEBERG_METADATA.pattern}"),
}


class TableFinder:
    """Finds the tables that paths belong to, and loads each of them once."""

    def __init__(self, versions: Mapping[str, int], loaded: Mapping[Location, Snapshot]) -> None:
        self.snapshots: dict[Location, Snapshot] = {}
        self._versions, self._loaded = versions, loaded
        self._formats: dict[Location, str | None] = {}  # None for a folder that is no table

    def search(self, folder: Location) -> dict[str, fs.FileInfo]:
        """Every file below a folder. In an object store the tables among them are noted, to save asking again."""
        files = folder.files()
        if not folder.is_local:
            for table_format, marker in _MARKER_FILES.items():
                for above in {found[1].rstrip("/") for found in map(marker.fullmatch, files) if found}:
                    self._formats.setdefault(folder / above if above else folder, table_format)
            for path in {name[: slash.start()] for name in files for slash in re.finditer("/|$", name)}:
                self._formats.setdefault(folder / path, None)
        return files

    def root_of(self, location: Location) -> Location | None:
        """The innermost table that holds a path, also by way of a link."""
        for folder in dict.fromkeys([*_upwards(location), *_upwards(location.resolved())]):
            if folder not in self._formats:
                self._formats[folder] = _format_of(folder)
            if self._formats[folder]:
                return folder
        return None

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

    def _load(self, root: Location, metadata: Location | None) -> Snapshot:
        name, table_format = table_name(root), str(self._formats[root])
        if table_format == "Hudi":
            raise FraudrayError(f"{name} is a Hudi table, which fraudray cannot read. Export its rows as Parquet.")
        require_extras([table_format.lower()], f"The {table_format} table {name}")
        try:
            if table_format == "Delta":
                from fraudray.data.reading.tables.delta import load_delta

                return load_delta(root, self._versions.get(name))
            from fraudray.data.reading.tables.iceberg import load_iceberg

            return load_iceberg(root, self._versions.get(name), metadata)
        except (FraudrayError, MemoryError):
            raise
        except Exception as error:  # neither library has one type for damaged metadata
            cause = without_secrets(str(error).strip().partition("\n")[0]) or type(error).__name__
            raise FraudrayError(f"Cannot read the {table_format} table {name}: {cause}") from None


def _upwards(location: Location) -> list[Location]:
    """A path and the folders above it, from the inside out."""
    ends = [found.start() for found in re.finditer("/|$", location.path)]
    return [location.at(location.path[:end]) for end in reversed(ends) if end]


def _format_of(folder: Location) -> str | None:
    with suppress(OSError):  # the path may be a file's, or above those that the user may list
        for table_format, marker in _MARKER_FOLDERS.items():
            if (folder / marker).exists():
                return table_format
        if any(map(ICEBERG_METADATA.fullmatch, (folder / "metadata").files(recursive=False))):
            return "Iceberg"
    return None
