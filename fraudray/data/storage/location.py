"""A file or folder on any pyarrow filesystem."""

import json
import os
import shutil
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from fraudray.arguments import PathArg
from fraudray.data.storage.overlap import AT_ONCE, upload
from fraudray.data.storage.redaction import escape_password, shown_argument, without_secrets
from fraudray.data.storage.retries import Result, with_retries
from fraudray.data.storage.uris import store_of
from fraudray.errors import FraudrayError

UNFINISHED = ".unfinished"
CATALOG_SCHEME = "iceberg://"
# With the first, a small file is written in one request and not three. Without the second, Arrow would try for
# 15 minutes, far longer than a lease lasts.
_DEFAULT_OPTIONS = {"s3": ("allow_delayed_open", "true"), "gs": ("retry_limit_seconds", "5")}


def is_in_catalog(path: object) -> bool:
    """Whether an input is a table's name in an Iceberg catalog, and so no path."""
    return isinstance(path, str) and path.startswith(CATALOG_SCHEME)


@dataclass(frozen=True)
class Location:
    """A file or folder, local or remote. Each operation is retried if an object store fails in passing."""

    filesystem: fs.FileSystem = field(compare=False, repr=False)
    path: str
    scheme: str = ""
    hurried: bool = field(default=False, compare=False, repr=False)  # retry only briefly, as clean-up should

    @classmethod
    def parse(cls, given: "PathArg | Location") -> "Location":
        if isinstance(given, Location):
            return given
        text = os.fspath(given)
        if not text:
            raise FraudrayError("A path is empty; is a variable in the command unset?")
        if "://" not in text:
            return cls(fs.LocalFileSystem(), os.path.normpath(Path(text).expanduser().absolute()))
        if is_in_catalog(text):
            raise FraudrayError(f"{shown_argument(text)} is a table in a catalog, which can only be read as data.")
        uri = escape_password(text)
        if (option := _DEFAULT_OPTIONS.get(store_of(uri.partition("://")[0]))) and f"{option[0]}=" not in uri:
            uri += ("&" if "?" in uri else "?") + "=".join(option)
        try:
            filesystem, path = with_retries(lambda: fs.FileSystem.from_uri(uri), uri)  # S3 may be asked the region
        except (pa.ArrowException, OSError, ValueError, ImportError) as error:
            shown = shown_argument(uri)
            raise FraudrayError(f"Cannot open {shown} : {without_secrets(str(error).replace(uri, shown))}") from None
        scheme = "" if isinstance(filesystem, fs.LocalFileSystem) else text.partition("://")[0]
        return cls(filesystem, path.rstrip("/"), scheme)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.path}" if self.scheme else self.path

    def __truediv__(self, name: str) -> "Location":
        return self.at(f"{self.path.rstrip('/')}/{name}")

    def at(self, path: str) -> "Location":
        return replace(self, path=path)

    @property
    def is_local(self) -> bool:
        return not self.scheme

    @property
    def at_once(self) -> int:
        """How many operations are worth overlapping here."""
        return 1 if self.is_local else AT_ONCE

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        return self.at(self.path.rpartition("/")[0] or "/")

    def resolved(self) -> "Location":
        """This location with links followed, so that two names of one file compare equal."""
        return self.at(os.path.realpath(self.path)) if self.is_local else self

    def holds(self, other: "Location") -> bool:
        return f"{other.resolved()}/".startswith(f"{self.resolved()}/")

    def _retried(self, operation: Callable[[], Result]) -> Result:
        return with_retries(operation, str(self), self.hurried)

    def info(self) -> fs.FileInfo:
        return self._retried(lambda: self.filesystem.get_file_info(self.path))

    def info_of(self, file: pa.NativeFile) -> fs.FileInfo:
        """The `info` of this file, which is open. S3 has told it already."""
        if not isinstance(self.filesystem, fs.S3FileSystem):
            return self.info()
        changed = datetime.fromisoformat(file.metadata()["Last-Modified"].decode())
        return fs.FileInfo(self.path, fs.FileType.File, mtime_ns=int(changed.timestamp()) * 10**9, size=file.size())

    def stamp(self, info: fs.FileInfo) -> tuple[int, int]:
        """A file's size and time of change. Object stores agree with themselves only to the second."""
        changed = info.mtime_ns or 0
        return info.size, changed if self.is_local else changed - changed % 10**9

    def exists(self) -> bool:
        return bool(self.info().type != fs.FileType.NotFound)

    def is_file(self) -> bool:
        return bool(self.info().is_file)

    def files(self, recursive: bool = True) -> dict[str, fs.FileInfo]:
        """Every file below this folder, or only those directly in it, by relative name."""
        below = fs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
        entries = self._retried(lambda: self.filesystem.get_file_info(below))
        start = len(self.path.rstrip("/")) + 1
        return {info.path[start:]: info for info in sorted(entries, key=lambda i: i.path) if info.is_file}

    def read(self, reader: Callable[[pa.NativeFile], Result]) -> Result:
        """What `reader` makes of the open file. After a failure it is called again, on a newly opened one."""

        def attempt() -> Result:
            with self.filesystem.open_input_file(self.path) as file:
                return reader(file)

        return self._retried(attempt)

    def read_range(self, start: int, stop: int, version: Hashable) -> pa.Buffer:
        """Some bytes of this file, whose `version` changes with its size. An object store is sent one request."""
        if self.is_local:
            return pa.py_buffer(self.read(lambda file: file.read_at(stop - start, start)))
        return pa.py_buffer(self._retried(lambda: _kept_open(self, version).read_at(stop - start, start)))

    def stream(self, reader: Callable[[pa.NativeFile], Iterator[Result]]) -> Iterator[Result]:
        """What `reader` yields from the open file, each item once.

        After a failure it starts again and the items so far are skipped, so it must yield the same ones each time.
        """

        def attempt() -> Iterator[Result]:
            with self.filesystem.open_input_file(self.path) as file:
                yield from islice(reader(file), given, None)

        given, items = 0, attempt()

        def next_item() -> Result | None:
            nonlocal items
            try:
                return next(items, None)
            except Exception:
                items = attempt()
                raise

        while (item := self._retried(next_item)) is not None:
            given += 1
            yield item

    def read_parquet(self, columns: Sequence[str] | None = None) -> pa.Table:
        """The rows of this Parquet file, or of all those in this folder."""
        return self._retried(
            lambda: pq.read_table(self.path, filesystem=self.filesystem, columns=columns, partitioning=None)
        )

    def read_bytes(self) -> bytes:
        return self.read(lambda file: bytes(file.read()))

    def read_buffer(self) -> pa.Buffer:
        """This file's content, which is not copied if it is local."""
        if not self.is_local:
            return self.read(lambda file: file.read_buffer())
        with pa.memory_map(self.path) as file:
            return file.read_buffer()

    def read_json(self) -> Any:
        return json.loads(self.read_bytes())

    @contextmanager
    def writing(self, durable: bool = True) -> Iterator[pa.NativeFile]:
        """A stream whose content appears under this name whole or not at all."""
        if not self.is_local:
            # Closing a remote stream commits it, even after an error, so the content is gathered first.
            content = pa.BufferOutputStream()
            yield content
            upload(partial(self._retried, partial(self._upload, content.getvalue())))
            return
        draft = Path(self.parent.path, f".{uuid4().hex}{UNFINISHED}")
        draft.parent.mkdir(parents=True, exist_ok=True)
        try:
            with pa.OSFile(str(draft), "wb") as stream:
                yield stream
                if durable:
                    os.fsync(stream.fileno())
            draft.replace(self.path)
        finally:
            draft.unlink(missing_ok=True)

    def _upload(self, content: pa.Buffer) -> None:
        with self.filesystem.open_output_stream(self.path, compression=None) as stream:
            stream.write(content)

    def copy_to(self, target: "Location") -> None:
        """Copy this file within its own store."""
        target._retried(lambda: self.filesystem.copy_file(self.path, target.path))

    def write_bytes(self, content: bytes) -> None:
        with self.writing() as stream:
            stream.write(content)

    def write_json(self, content: Any) -> None:
        self.write_bytes(json.dumps(content, indent=1, allow_nan=False).encode() + b"\n")

    def remove(self) -> None:
        """Delete this file or folder, if it is there."""
        if (info := self.info()).is_file:
            self.remove_file()
        elif info.type != fs.FileType.NotFound:
            self.remove_folder()

    def remove_file(self) -> None:
        """`remove`, in fewer requests, for what can only be a file."""
        with suppress(FileNotFoundError):
            self._retried(lambda: self.filesystem.delete_file(self.path))

    def remove_folder(self) -> None:
        """`remove`, in fewer requests, for what can only be a folder."""
        with suppress(FileNotFoundError):
            if self.is_local:
                shutil.rmtree(self.path)
            else:
                self._retried(lambda: self.filesystem.delete_dir(self.path))


def input_name(given: "PathArg | Location") -> str:
    """An input as an absolute path or a URI without its keys. Unlike a `Location`, it may be a table in a catalog."""
    return str(given if is_in_catalog(given) else Location.parse(given))


@lru_cache(maxsize=1024)
def _kept_open(remote: Location, version: Hashable) -> pa.NativeFile:
    """Opening costs a request, which only asks for the size."""
    return remote.filesystem.open_input_file(remote.path)
