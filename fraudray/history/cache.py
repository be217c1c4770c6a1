"""`--cache`: each row group's parsed rows, kept between nights.

    _entries/NAME    one row group. The name is a keyed hash of all that decides its content.
    _uses/ID.json    the entries that one job needed, and for how long to keep them

Entries are encrypted and authenticated under FRAUDRAY_KEY. One that is missing or does not open is parsed again.
So is one whose rows could now find other versions in a lookup.
"""

import hashlib
import hmac
import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self
from uuid import uuid4

import pyarrow as pa

from fraudray.arguments import PathArg
from fraudray.clock import DAY, SECOND
from fraudray.config.specs import Spec
from fraudray.data.reading.source import Source
from fraudray.data.storage.batches import read_each
from fraudray.data.storage.location import UNFINISHED, Location
from fraudray.errors import FraudrayError
from fraudray.history.entries import Entry, RowFacts, open_entry, write_entry
from fraudray.version import code_digest

KEY_VARIABLE = "FRAUDRAY_KEY"
_STORE_FAILURES = OSError, pa.ArrowException, FraudrayError
_OWN_FILE = re.compile(rf"\.?[0-9a-f]{{32}}(\.json|{re.escape(UNFINISHED)})?")
_ENTRIES, _USES = "_entries", "_uses"  # readers of data pass over such names
MOST_ROWS_AN_ENTRY = 3_000_000  # a task holds it whole


@dataclass(frozen=True)
class Cache:
    """A cache folder, as one spec reads it."""

    folder: Location
    spec: Spec
    secret: bytes = field(repr=False)

    @classmethod
    def checked(cls, given: PathArg, spec: Spec) -> Self:
        if not (key := os.environ.get(KEY_VARIABLE, "").strip()):
            raise FraudrayError(
                f"--cache keeps card keys between nights, so it needs a secret in the variable {KEY_VARIABLE}. "
                "Make one with `openssl rand -hex 32`, and give every night the same."
            )
        # Slow on purpose, in case the key is a password.
        secret = hashlib.scrypt(os.fsencode(key), salt=b"fraudray cache", n=2**13, r=8, p=1, dklen=32)
        return cls(replace(Location.parse(given), hurried=True), spec, secret)

    @property
    def salt(self) -> str:
        """The salt under which the keys of cards and entities are hashed."""
        return self._signed("salt").hex()[:16]

    def _signed(self, text: str) -> bytes:
        return hmac.digest(self.secret, text.encode(errors="replace"), "sha256")

    def _name_of(self, source: Source, group: int, with_own_labels: bool, compared: tuple[str, ...]) -> str:
        """The name of a row group's entry. On a disk, it also shows a change whose time was set back."""
        file = source.fingerprint() | {"table_version": None}  # a commit to a table leaves most files as they were
        changed = None
        with suppress(OSError):  # reading will say that it has gone
            changed = Path(source.location.path).stat().st_ctime_ns if source.location.is_local else None
        layout = source.header, source.types, source.group_rows
        spec = self.spec.without_lookup_paths().model_dump_json(exclude={"name"})
        reading = spec, with_own_labels, compared, code_digest(), pa.__version__  # other code may store other columns
        return self._signed(repr((file, changed, layout, group, reading))).hex()[:32]

    def get(self, name: str) -> Entry | None:
        with suppress(Exception):  # whatever is wrong with it, the file itself is still there
            return open_entry(self.folder / _ENTRIES / name, self._signed("entries"))
        return None

    def put(self, name: str, rows: pa.Table, facts: RowFacts, lookups: dict[str, str], bucketed: bool) -> bool:
        """Store an entry, and say whether that worked."""
        with suppress(*_STORE_FAILURES, OverflowError):
            write_entry(self.folder / _ENTRIES / name, self._signed("entries"), rows, facts, lookups, bucketed)
            return True
        return False

    def reserve(
        self, groups: Iterable[tuple[Source, int]], with_own_labels: bool, compared: tuple[str, ...] = ()
    ) -> dict[tuple[str, int], str]:
        """The names of the entries that a job needs, by file and row group."""
        names = {
            (str(source), group): self._name_of(source, group, with_own_labels, compared) for source, group in groups
        }
        with suppress(*_STORE_FAILURES):  # writing the entries will show it
            self._record_use(names.values())
        return names

    def _record_use(self, names: Iterable[str]) -> None:
        """Keep these entries for another look-back, and remove those that no job has used for one."""
        uses, entries = self.folder / _USES, self.folder / _ENTRIES
        keep_seconds = max(self.spec.past_span, 2 * DAY) / SECOND
        (uses / f"{uuid4().hex}.json").write_json({"keep_seconds": keep_seconds, "entries": sorted(names)})
        # Entries are listed first: a job records its use before it writes any.
        stored, records = (_ages(folder) for folder in (entries, uses))
        needed = set()
        for (name, age), use in zip(
            records.items(), read_each(_read_use, [uses / name for name in records]), strict=True
        ):
            if age > (use[0] if use else keep_seconds):
                (uses / name).remove()
            elif use:
                needed.update(use[1])
        for name, age in stored.items():
            if name not in needed and age > (DAY / SECOND if name.endswith(UNFINISHED) else 0):
                (entries / name).remove()


def _ages(folder: Location) -> dict[str, float]:
    """The cache's own files in a folder, each with the seconds since it was written."""
    files = folder.files(recursive=False).items()
    return {name: time.time() - info.mtime_ns / 1e9 for name, info in files if _OWN_FILE.fullmatch(name)}


def _read_use(record: Location) -> tuple[float, list[str]] | None:
    with suppress(*_STORE_FAILURES, ValueError, KeyError, TypeError):
        use = record.read_json()
        return float(use["keep_seconds"]), list(map(str, use["entries"]))
    return None
