"""From what the user typed (score folders, globs, or their parents) to the folders of scores."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from fnmatch import fnmatchcase

from pyarrow import fs

from fraudray.arguments import Paths
from fraudray.data.reading.listing import as_list
from fraudray.data.reading.pruning import folder_date
from fraudray.data.storage.location import Location, is_in_catalog
from fraudray.data.storage.publishing import SUCCESS
from fraudray.data.storage.retries import with_retries
from fraudray.errors import FraudrayError
from fraudray.scoring.manifest import MANIFEST

_WILDCARD = re.compile(r"[*?\[]")
_STAGING = re.compile(r"\.(.+)\.staging")
_DATE_IN_NAME = re.compile(r"(?<!\d)(20\d\d)[-_]?(\d\d)[-_]?(\d\d)(?!\d)")


@dataclass(frozen=True)
class FoundFolders:
    """What some paths hold."""

    finished: list[Location]
    unfinished: list[Location]  # `score` began them, and is running or has failed
    absent: list[date]  # nights that were named, and have no folder

    @property
    def is_series(self) -> bool:
        """Whether there is more than one night."""
        return len(self.finished) + len(self.unfinished) + len(self.absent) > 1


def find_folders(paths: Paths) -> FoundFolders:
    """The folders of scores that `paths` name. Each comes once, by whatever link it was reached."""
    given, absent = [Location.parse(path) for path in as_list(paths)], []
    by_real_path: dict[Location, Location] = {}
    for location in given:
        folders = list(_folders_at(location))
        # A shell's `*` brings other things along, and its `{01..31}` names the nights that are missing.
        if not folders and len(given) > 1 and (night := night_in_name(location)):
            absent.append(night)
        elif not folders and (len(given) == 1 or not location.exists()):
            raise _no_scores(location)
        for folder in folders:
            by_real_path.setdefault(folder.resolved(), folder)
    finished = [
        folder for folder in by_real_path.values() if (folder / SUCCESS).exists() and (folder / MANIFEST).exists()
    ]
    if not finished:
        raise _no_scores(given[0]) if given else FraudrayError("Name at least one folder of scores.")
    return FoundFolders(finished, [folder for folder in by_real_path.values() if folder not in finished], absent)


def holds_scores(paths: Paths) -> bool:
    """Whether any of the paths names a folder from `score`, and not just data files."""
    folders = (
        folder for path in as_list(paths) if not is_in_catalog(path) for folder in _folders_at(Location.parse(path))
    )
    return any((folder / MANIFEST).exists() for folder in folders)


def night_in_name(folder: Location) -> date | None:
    """The date in a folder's own name, or else in a `date=` folder above it."""
    if named := _DATE_IN_NAME.search(folder.name):
        with suppress(ValueError):
            return date(*map(int, named.groups()))
    return folder_date(folder)


def _no_scores(location: Location) -> FraudrayError:
    return FraudrayError(
        f"{location} is not a finished result of `score`, and holds none: one has {MANIFEST} and {SUCCESS}."
    )


def _entries(folder: Location) -> list[fs.FileInfo]:
    if folder.is_file():
        return []
    inside = fs.FileSelector(folder.path, allow_not_found=True)
    try:
        return list(with_retries(lambda: folder.filesystem.get_file_info(inside), str(folder)))
    except OSError as error:
        raise FraudrayError(f"Cannot list {folder}: {error}") from None


def _subfolders(entries: Sequence[fs.FileInfo]) -> list[str]:
    """The names of the folders that are there, or are being staged."""
    names = {_STAGING.sub(r"\1", entry.base_name) for entry in entries if entry.type == fs.FileType.Directory}
    return sorted(name for name in names if not name.startswith((".", "_")))


def _expand(pattern: Location) -> list[Location]:
    """The folders that a glob matches, with those that so far exist only in staging."""
    if not (wildcard := _WILDCARD.search(pattern.path)):
        return [pattern]
    start = pattern.path[: wildcard.start()].rpartition("/")[0]
    part, _, rest = pattern.path[len(start) + 1 :].partition("/")
    folder = pattern.at(start or "/")
    matches = [folder / name for name in _subfolders(_entries(folder)) if fnmatchcase(name, part)]
    if not rest:
        return matches
    below = (
        [folder / rest, *(parent / f"**/{rest}" for parent in matches)] if part == "**" else [m / rest for m in matches]
    )
    return [match for parent in below for match in _expand(parent)]


def _folders_at(location: Location) -> Iterator[Location]:
    for folder in [location] if location.exists() else _expand(location):
        yield from _folders_in(folder)


def _folders_in(folder: Location) -> Iterator[Location]:
    """The folder itself if `score` has written or staged it, and else such folders below it."""
    entries = _entries(folder)
    names = {entry.base_name for entry in entries}
    has_scores = MANIFEST in names or any(re.fullmatch(r"part-\d{5}\.parquet", name) for name in names)
    if has_scores or (not names and (folder.parent / f".{folder.name}.staging").exists()):
        yield folder
    else:
        for name in _subfolders(entries):
            yield from _folders_in(folder / name)
