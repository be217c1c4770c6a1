"""From what the user typed (files, folders, globs, URIs) to a list of files."""

import glob
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from fsspec.utils import glob_translate
from pyarrow import fs

from fraudray.arguments import PathArg, Paths
from fraudray.config.specs import normalize_name
from fraudray.data.reading.file_names import (
    UNFINISHED_OUTPUT,
    is_hidden,
    is_side_file,
    named_like_data,
    perhaps_data,
    review_files,
    uncommitted,
    unreadable_data,
)
from fraudray.data.reading.folders import folder_values, is_calendar
from fraudray.data.reading.listed import Listed
from fraudray.data.reading.source import inspect
from fraudray.data.reading.tables.finder import TableFinder
from fraudray.data.reading.tables.held_versions import held_versions, hold
from fraudray.data.reading.tables.snapshot import Snapshot, recorded_versions
from fraudray.data.storage.location import Location, is_in_catalog
from fraudray.data.storage.overlap import overlapped
from fraudray.data.storage.redaction import masked, without_secrets
from fraudray.errors import FraudrayError, RunError

_WILDCARD = re.compile(r"[*?\[]")


class NoFilesError(FraudrayError):
    """A path matches no data file."""


@dataclass
class Listing:
    """The data files that some paths name, the folders searched, and what was found but is not read."""

    files: list[Listed] = field(default_factory=list)
    folders: list[Location] = field(default_factory=list)
    passed_over: list[Location] = field(default_factory=list)  # not named like data
    not_live: list[Location] = field(default_factory=list)  # unfinished output, or no longer part of a table
    tables: dict[Location, Snapshot] = field(default_factory=dict)
    with_reviews: bool = False  # whether folders and globs also give their `_review.csv`, as labels must

    @property
    def locations(self) -> list[Location]:
        return [*self.folders, *(file.location for file in self.files)]

    @property
    def table_versions(self) -> dict[str, int]:
        """The version that was read of each Delta or Iceberg table, as `list_files` takes them."""
        return {key: number for table in self.tables.values() for key, number in table.version.as_versions.items()}

    @property
    def warnings(self) -> list[str]:
        warnings = []
        if self.passed_over:
            warnings.append(
                f"Passed over {len(self.passed_over)} file(s) not named like data, "
                f"such as {_example(self.passed_over)}. Name a file itself to have it read."
            )
        if self.not_live:
            warnings.append(
                f"Passed over {len(self.not_live)} path(s) with only unfinished or replaced data, "
                f"such as {_example(self.not_live)}."
            )
        return warnings


def _example(locations: Sequence[Location]) -> str:
    """The first path, for a warning. No spec says here which folders are personal, so only dates are shown."""
    path = str(locations[0])
    return masked(path, [column for column in folder_values(f"{path}/") if not is_calendar(column)])


def as_list(paths: Paths) -> list[PathArg]:
    return list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]


def list_files(
    paths: Paths, but_not: Listing | None = None, versions: Mapping[str, int] | None = None, with_reviews: bool = False
) -> Listing:
    """The files that `paths` name, in name order. Each comes once, however often and by whatever link it was named.

    A table gives its live files: as `but_not` saw them, or else at its version in `versions`, or else at the one
    that this run holds it at, or else its latest.
    """
    listing, given = Listing(with_reviews=with_reviews), as_list(paths)
    locations = [Location.parse(path) for path in given if not is_in_catalog(path)]
    finder = TableFinder(versions or held_versions(), but_not.tables if but_not else {})
    for uri in filter(is_in_catalog, given):
        _add_from_catalog(listing, finder, str(uri))
    for location in locations:
        before = len(listing.files)
        try:
            # A shell's `*` brings side files, unfinished output and a table's dead files along with the data.
            if len(given) > 1 and is_side_file(location.name) and location.is_file():
                continue
            _add_named(listing, finder, location)
            is_expected = len(listing.files) > before or (len(given) > 1 and _may_give_nothing(finder, location))
            if not is_expected:
                raise _no_files(finder, location)
        except OSError as error:
            raise FraudrayError(f"Cannot list {masked(str(location))}: {without_secrets(str(error))}") from None
    if locations and not listing.files:
        raise _no_files(finder, locations[0])
    seen = {file.location.resolved() for file in but_not.files} if but_not else set()
    named, listing.files = sorted(listing.files, key=lambda file: str(file.location)), []
    for file in named:
        if (identity := file.location.resolved()) not in seen:
            seen.add(identity)
            listing.files.append(file)
    listing.tables = finder.snapshots
    hold(listing.table_versions)
    return listing


def list_again(fingerprints: Sequence[Mapping[str, Any]]) -> list[Listed]:
    """The files that may be those of a manifest, by place and size. A table is taken at its recorded version."""
    versions, listed = recorded_versions(fingerprints), []
    # A masked path is a glob, once its tag is gone.
    for path in dict.fromkeys(
        file.get("table") or re.sub(r"#[0-9a-f]{12}$", "", file["path"]) for file in fingerprints
    ):
        # A URI is on record without the options that opened it, so it might lead to another store.
        if "://" not in path or is_in_catalog(path):
            with suppress(FraudrayError):
                listed += list_files(path, versions=versions).files
    sizes = {file["size"] for file in fingerprints}
    return [file for file in listed if file.size in sizes]


def _may_give_nothing(finder: TableFinder, location: Location) -> bool:
    return (_is_unfinished(location) or finder.root_of(location) is not None) and location.exists()


def _no_files(finder: TableFinder, location: Location) -> NoFilesError:
    if _is_unfinished(location):
        problem = f"is unfinished output, which is never read: it lies in {UNFINISHED_OUTPUT}/"
    elif root := finder.root_of(location):
        problem = f"has no live rows in the table {masked(str(root))}"
    else:
        problem = "holds no Parquet, CSV or JSON Lines file" if location.exists() else "matches no file"
    return NoFilesError(f"{masked(str(location))} {problem}.")


def _is_unfinished(location: Location) -> bool:
    return any(UNFINISHED_OUTPUT in path.split("/") for path in (location.path, location.resolved().path))


def _add_from_catalog(listing: Listing, finder: TableFinder, uri: str) -> None:
    table, partition = finder.in_catalog(uri)
    below = f"{table.data_folder}/{partition}" if partition else ""
    paths = _matching(below, table.files_at) if _WILDCARD.search(below) else [below]
    if not (live := [file for path in paths for file in table.select(path)]):
        raise NoFilesError(f"{masked(uri)} has no live rows.")
    listing.files += live
    listing.folders.append(table.root)


def _add_named(listing: Listing, finder: TableFinder, location: Location) -> None:
    wildcard = _WILDCARD.search(location.path)
    if (info := location.info()).type != fs.FileType.NotFound:
        _add(listing, finder, location, info)
    elif wildcard:
        _add_glob(listing, finder, location, location.at(location.path[: wildcard.start()].rpartition("/")[0]))
    elif finder.root_of(location):  # a table's partition need not have a folder
        _add(listing, finder, location, info)


def _add_glob(listing: Listing, finder: TableFinder, pattern: Location, start: Location) -> None:
    """Add what a glob matches. `start` is its folder before the first wildcard."""
    if root := finder.root_of(start):
        table = finder.snapshot(root)
        below = f"{finder.path_in(root, start)}/{pattern.path[len(start.path) + 1 :]}".lstrip("/")
        listing.files += [file for path in _matching(below, table.files_at) for file in table.select(path)]
        return
    if pattern.is_local:
        paths = glob.glob(pattern.path, recursive=True)  # noqa: PTH207
    else:
        files = [(start / name).path for name in finder.search(start)]
        folders = {path[: slash.start()] for path in files for slash in re.finditer("/", path)}
        paths = _matching(pattern.path, [*files, *folders])
    names = {path[len(start.path) + 1 :]: path.rstrip("/") for path in sorted(paths)}
    reviews = review_files(names) if listing.with_reviews else set()
    matches = [pattern.at(path) for name, path in names.items() if name in reviews or not is_hidden(name)]
    unfinished = _uncommitted_among(matches)
    for match, info in zip(matches, overlapped(Location.info, matches, start.at_once), strict=True):
        if not (match in unfinished or _is_marker(info) or (is_side_file(match.name) and info.is_file)):
            _add(listing, finder, match, info)


def _matching(pattern: str, paths: Iterable[str]) -> list[str]:
    # Only a whole `**` spans folders, and fsspec refuses any other run of stars.
    parts = [part if part == "**" else re.sub(r"\*+", "*", part) for part in pattern.split("/")]
    return list(filter(re.compile(glob_translate("/".join(parts))).match, paths))


def _uncommitted_among(matches: Sequence[Location]) -> set[Location]:
    folders = {match.parent for match in matches if "-tid-" in match.name}
    return {folder / name for folder in folders for name in uncommitted(folder, folder.files(recursive=False))}


def _add(listing: Listing, finder: TableFinder, location: Location, info: fs.FileInfo) -> None:
    """Add a file, a folder, or a part of a table."""
    if _is_unfinished(location):
        listing.not_live.append(location)
    elif root := finder.root_of(location):
        _add_from_table(listing, finder, root, location)
    elif not info.is_file:
        _add_folder(listing, finder, location)
    else:
        listing.files.append(Listed(location, *location.stamp(info)))


def _add_from_table(listing: Listing, finder: TableFinder, root: Location, location: Location) -> None:
    live = finder.live_files(root, location)
    listing.files += live
    if not live:
        listing.not_live.append(location)
    if root not in listing.folders:
        listing.folders.append(root)


def _add_folder(listing: Listing, finder: TableFinder, folder: Location) -> None:
    listing.folders.append(folder)
    files = finder.search(folder)
    finder.refuse_unseen_table(folder, files)
    in_tables, parts = set(), {}
    for path in sorted({name.rpartition("/")[0] for name in files} - {""}):
        if root := finder.root_of(folder / path):
            in_tables.add(path)
            part = root if root.path.startswith(f"{folder.path}/") else folder / path  # a link into a table
            parts[part] = root
    for part, root in parts.items():
        if not is_hidden(part.path[len(folder.path) + 1 :]):
            _add_from_table(listing, finder, root, part)
    unfinished, loose = uncommitted(folder, files), {}
    for name, info in files.items():
        if name in unfinished:
            listing.not_live.append(folder / name)
        elif name.rpartition("/")[0] not in in_tables and not _is_clutter(name, info):
            loose[name] = info
    reviews = review_files(files) if listing.with_reviews else set()
    data, loose = named_like_data(loose) | reviews, loose | {name: files[name] for name in reviews}
    if unreadable := unreadable_data(loose, data):
        raise FraudrayError(
            f"{_example([folder / unreadable[0]])} seems to hold rows, in a form that fraudray cannot read. Unpack or "
            "convert it, or move it away, or name the other files with a glob."
        )
    listed = {name: Listed(folder.at(info.path), *folder.stamp(info)) for name, info in loose.items()}
    data |= _with_columns_of(data, listed)
    listing.files += [file for name, file in listed.items() if name in data]
    listing.passed_over += [file.location for name, file in listed.items() if name not in data]


def _with_columns_of(data: Collection[str], files: Mapping[str, Listed]) -> set[str]:
    """The `.txt` and `.json` files that have most of the columns of the `data`, and so are no notes or settings."""

    def columns(names: Collection[str]) -> set[str]:
        try:
            source = inspect(max((files[name] for name in sorted(names)), key=lambda file: file.size))
        except RunError:
            raise
        except FraudrayError:
            return set()
        return {normalize_name(name) for name in source.header if name not in source.constants}

    groups = perhaps_data(files, data)
    usual = columns(data) if groups and data else set()
    return {name for names in groups if usual and 2 * len(columns(names) & usual) > len(usual) for name in names}


def _is_clutter(path: str, info: fs.FileInfo) -> bool:
    return is_hidden(path) or _is_marker(info) or is_side_file(info.base_name)


def _is_marker(info: fs.FileInfo) -> bool:
    """Whether a file is a marker, such as READY. An empty file that is named like data is a failed delivery."""
    return bool(info.is_file and info.size == 0 and "." not in info.base_name)
