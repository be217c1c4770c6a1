"""The reader interface. A format is a subclass of `Source`, and a branch in `source.inspect`."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, TypedDict

import pyarrow as pa
from pyarrow import fs

from fraudray.config.specs import normalize_name
from fraudray.data.reading.batch import RawBatch
from fraudray.data.reading.listed import Listed
from fraudray.data.reading.pruning import Bounds
from fraudray.data.storage.location import Location
from fraudray.data.storage.redaction import without_secrets
from fraudray.errors import FraudrayError

Split = tuple[int, int]  # the byte at which its first record starts, and its number of records


class Identity(TypedDict):
    """The fields of a `Source` that do not depend on its format."""

    location: Location
    size: int
    modified_ns: int
    private_columns: tuple[str, ...]
    name: str
    digest: str


@dataclass(frozen=True, kw_only=True)
class Source(Listed, ABC):
    """One input file: what is known before it is read, and the way to read it. Its unit of work is the row group."""

    name: str  # its path, masked, and then with a tag that tells it from others
    digest: str  # of the first and last bytes, and of whatever else decides its rows
    header: tuple[str, ...]
    types: tuple[pa.DataType, ...]  # of the header's columns, and then of the unlisted ones
    group_rows: tuple[int, ...]  # a text file is one group, of an estimated size, until it is split
    group_times: tuple[Bounds, ...]
    # Columns that the file does not store, such as those of its folders, with the value that every row has.
    constants: Mapping[str, pa.Scalar] = field(default_factory=dict, compare=False, repr=False)
    unlisted: tuple[str, ...] = ()  # columns that are found only when asked for, such as a folder's date

    is_text: ClassVar[bool] = False  # whether every value arrives as text, with no type of its own

    def __str__(self) -> str:
        return self.name

    def fingerprint(self) -> dict[str, Any]:
        """What identifies this delivery of the file, for plans and manifests."""
        return {"path": str(self), "size": self.size, "modified_ns": self.modified_ns, "digest": self.digest}

    def find(self, columns: Iterable[str]) -> dict[str, int]:
        """The position of each of the `columns` that the file has."""
        return find_columns(str(self), self.header + self.unlisted, columns)

    def require(self, columns: Sequence[str], advice: str) -> None:
        """Refuse a file that has rows but lacks one of the `columns`. `advice` ends the message."""
        present = self.find(columns)
        if (missing := [name for name in columns if name not in present]) and any(self.group_rows):
            listed = ", ".join(f"'{name}'" for name in missing[:8]) + (" and more" if missing[8:] else "")
            if self.is_text and len(missing) > 1 and not present:
                advice += " If the file has no header, list its columns under 'columns' in the spec."
            raise FraudrayError(f"{self} has no column {listed}. {advice}")

    def read(
        self, columns: Iterable[str], groups: Sequence[int], repetitive: Collection[str] = ()
    ) -> Iterator[RawBatch]:
        """The records of some row groups. `repetitive` text columns may stay dictionary-encoded, which is faster."""
        names, places = self.header + self.unlisted, self.find(columns)
        constants = {name: self.constants[names[at]] for name, at in places.items() if names[at] in self.constants}
        positions = {name: at for name, at in places.items() if name not in constants}

        def records(file: pa.NativeFile) -> Iterator[RawBatch]:
            if not self._is_unchanged(self.location.info_of(file)):
                raise FileNotFoundError
            for batch in self._read(file, positions, groups, repetitive) if any(self.group_rows) else ():
                repeated = {name: pa.repeat(value, batch.size) for name, value in constants.items()}
                yield replace(batch, columns=batch.columns | repeated)

        with explain_read_errors(self):
            try:
                yield from self.location.stream(records)
            except FileNotFoundError:
                raise FraudrayError(
                    f"{self} changed or vanished during the run, or this node cannot see it. "
                    "Run again once it is complete and on storage that every node shares."
                ) from None

    def _is_unchanged(self, info: fs.FileInfo) -> bool:
        return self.location.stamp(info) == (self.size, self.modified_ns)

    @abstractmethod
    def _read(
        self, file: pa.NativeFile, positions: dict[str, int], groups: Sequence[int], repetitive: Collection[str]
    ) -> Iterator[RawBatch]:
        """The groups' records in file order, with the column at each of the `positions` under that one's name."""

    def split_ranges(self) -> list[tuple[int, int]]:
        """The ranges of bytes that could each become a row group. Empty if the file is not to be split."""
        return []

    def find_split(self, start: int, stop: int) -> Split | None:
        """The records of one of those ranges, or None if that is in doubt. It reads the range, so run it in a task."""
        return None

    def split_at(self, results: Sequence[Split | None]) -> "Source":
        """This file with a row group for each result of `find_split`, or itself if it cannot be split."""
        return self


def find_columns(file: str, header: Sequence[str], wanted: Iterable[str]) -> dict[str, int]:
    """The position of each wanted column that the header has, whatever its letter case and spacing."""
    alike = defaultdict(list)
    for position, name in enumerate(header):
        alike[normalize_name(name)].append(position)
    places = {}
    for name in wanted:
        positions = [p for p in alike[normalize_name(name)] if header[p] == name] or alike[normalize_name(name)]
        if len(positions) > 1:
            raise FraudrayError(f"{file} has {len(positions)} columns called '{name}'; rename or drop one.")
        if positions:
            places[name] = positions[0]
    return places


@contextmanager
def explain_read_errors(file: Listed) -> Iterator[None]:
    """Turn a library's failure to read a file into a message that names the file."""
    try:
        yield
    except MemoryError:
        raise
    except FraudrayError as error:
        error.args = (str(error).replace(str(file.location), str(file)),)  # storage does not know the spec
        raise
    except (OSError, pa.ArrowException, UnicodeError) as error:
        cause = "its text is not in the spec's encoding" if isinstance(error, UnicodeError) else str(error)
        raise FraudrayError(
            f"Cannot read {file}: {without_secrets(cause, file.private_columns).strip().rstrip('.')}. "
            "If it is damaged or cut short, have it delivered again."
        ) from None


def same_content(first: object, second: object) -> bool:
    """Whether two fingerprints, or records that hold some, are equal but for the versions of their tables.

    A commit to a table gives every file a new version, and leaves most files as they were.
    """
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        keys, others = (record.keys() - {"table_version", "table_schema"} for record in (first, second))
        return keys == others and all(same_content(first[key], second[key]) for key in keys)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(same_content, first, second))
    return first == second
