"""The model and the files that a manifest names, as they are now."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from fraudray.config.specs import Spec
from fraudray.data.reading.listing import Listed, Listing, list_files
from fraudray.data.reading.source import Source, inspect
from fraudray.data.reading.tables.snapshot import recorded_versions
from fraudray.data.storage.location import is_in_catalog
from fraudray.data.storage.overlap import overlapped
from fraudray.data.storage.redaction import without_keys, without_secrets
from fraudray.errors import FraudrayError, RunError
from fraudray.models.bundle import Bundle
from fraudray.models.old_formats import model_paths_in_command
from fraudray.models.tracking.registry import SCHEME, open_model
from fraudray.scoring.auditing.served import Served

Fingerprint = Mapping[str, Any]
_TAG = re.compile(r"#[0-9a-f]{12}$")  # without it, a masked path is a glob


def reachable(recorded: str, scores: str) -> str | None:
    """A recorded path as it can be opened.

    A URI is on record without the keys and options that opened it, so it might lead to another store. It is followed
    only in the store of the `scores`, with theirs.
    """
    scheme, is_uri, path = recorded.partition("://")
    if not is_uri or is_in_catalog(recorded):
        return recorded
    if not scores.startswith(f"{scheme}://"):
        return None
    own = re.escape(without_keys(scores).partition("://")[2])
    return re.sub(rf"(?<=[/@]){own}(?=\?|$)", lambda _: path, scores, count=1)


def find_model(served: Served, given: str, scores: str) -> tuple[Bundle, str]:
    """The model that gave a score, and where it is. Only one with the recorded id will do."""
    wanted, problems = served.manifest.model_id, []
    for place in [given] if given else _likely_places(served, scores):
        try:
            bundle = open_model(place)[0]
        except FraudrayError as error:
            problems.append(str(error).partition(". ")[0] + ".")
            continue
        if bundle.id == wanted:
            return bundle.reading_with(served.manifest.options.get("reading") or {}), without_secrets(place)
        problems.append(f"{without_secrets(place)} now holds model {bundle.id}.")
    problem = problems[0] if problems else "The manifest does not say where it can be reached."
    raise FraudrayError(f"The score is from model {wanted}. {problem} Name that model with --model.")


def _likely_places(served: Served, scores: str) -> list[str]:
    """Where the model that a manifest names may be now."""
    model = served.manifest.model
    if registered := model.registry:  # by its version, since the alias may have moved
        return [f"{SCHEME}{registered['name']}/{registered['version']}"]
    paths = [model.path] if model.path else model_paths_in_command(served.manifest.command, served.folder)
    return list(filter(None, (reachable(path, scores) for path in paths)))


@dataclass(frozen=True)
class RunFiles:
    """What is left of a run's files, by their recorded paths. One that has changed is there as it is now."""

    sources: dict[str, Source]
    changed: list[str]
    gone: list[str]
    listed: dict[str, Listed]  # by each source's name. Only this says how a table's file is read.

    @classmethod
    def find(cls, files: Sequence[Fingerprint], spec: Spec, moved: Sequence[Listed], scores: str) -> "RunFiles":
        """Look for each file among the `moved` ones and where it was: by its content, and else by its path."""
        sizes = {file["size"] for file in files}
        listed = [file for file in moved if file.size in sizes] + _where_they_were(files, scores)
        tried = zip(overlapped(lambda file: _opened(file, spec), listed), listed, strict=True)
        opened = [(source, file) for source, file in tried if source]
        by_path, by_content = {str(source): source for source, _ in opened}, defaultdict(list)
        for source in by_path.values():
            by_content[source.size, source.digest].append(source)
        run_files = cls({}, [], [], {str(source): file for source, file in opened})
        for path, file in {file["path"]: file for file in files}.items():
            if equal := by_content[file["size"], file["digest"]]:
                # Of files with equal content, the one whose path ends most alike, since a folder's date orders copies.
                run_files.sources[path] = max(equal, key=lambda source: _shared_ending(str(source), path))
            elif path in by_path:
                run_files.sources[path] = by_path[path]
                run_files.changed.append(path)
            else:
                run_files.gone.append(path)
        return run_files

    def of(self, files: Sequence[Fingerprint]) -> list[Source]:
        """Those of the recorded `files` that are there, each once."""
        sources = (self.sources[file["path"]] for file in files if file["path"] in self.sources)
        return list({str(source): source for source in sources}.values())

    def listing(self, files: Sequence[Fingerprint]) -> Listing:
        """The same, not yet opened."""
        return Listing([self.listed[str(source)] for source in self.of(files)])

    @property
    def sentences(self) -> list[str]:
        """What has happened to the files, if anything."""
        fates = (self.changed, "changed since"), (self.gone, "gone, or cannot be reached")
        return [
            f"{len(paths):,} file(s) that the run read have {fate}: {paths[0]}{' and more' if paths[1:] else ''}."
            for paths, fate in fates
            if paths
        ]


def _where_they_were(files: Sequence[Fingerprint], scores: str) -> list[Listed]:
    """A table is taken at the version that was read."""
    versions = recorded_versions(files)

    def listed(recorded: str) -> list[Listed]:
        with suppress(FraudrayError):
            if path := reachable(recorded, scores):
                return list_files(path, versions=versions).files
        return []

    paths = dict.fromkeys(file.get("table") or _TAG.sub("", file["path"]) for file in files)
    names = {_TAG.sub("", file["path"]).rpartition("/")[2] for file in files}
    sizes = {file["size"] for file in files}
    candidates = [file for files in overlapped(listed, paths) for file in files]
    return [file for file in candidates if file.size in sizes or file.location.name in names]


def _opened(file: Listed, spec: Spec) -> Source | None:
    try:
        return inspect(file, spec)
    except RunError:
        raise
    except FraudrayError:  # what stands there now is no longer data
        return None


def _shared_ending(first: str, second: str) -> int:
    pairs = zip(reversed(first.split("/")), reversed(second.split("/")), strict=False)
    return next((depth for depth, (part, other) in enumerate(pairs) if part != other), len(second))
