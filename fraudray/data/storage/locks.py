"""One run at a time for each output folder. A killed run never blocks its rerun."""

import fcntl
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from uuid import uuid4

from fraudray.data.storage.location import Location
from fraudray.errors import FraudrayError, RunError

LEASE_SECONDS = 60.0
_RENEWALS_A_LEASE = 6
# Raises if the lock has been lost.
Confirm = Callable[[], None]


def lock_of(folder: Location) -> Location:
    return folder.parent / f".{folder.name}.lock"


def locked(folder: Location) -> AbstractContextManager[Confirm]:
    """The lock on an output folder, as a context. It is refused if another run holds it."""
    lock = lock_of(folder)
    busy = FraudrayError(f"Another run is writing {folder}. Wait for it, or choose another --out.")
    return _os_lock(Path(lock.path), busy) if folder.is_local else _lease(lock, busy)


@contextmanager
def _os_lock(path: Path, busy: Exception) -> Iterator[Confirm]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # A run that has just ended may have unlinked the file that was opened here.
            if not os.path.samestat(os.fstat(file.fileno()), path.stat()):
                raise busy
        except (BlockingIOError, FileNotFoundError):
            raise busy from None
        try:
            yield lambda: None
        finally:
            path.unlink(missing_ok=True)


@contextmanager
def _lease(leases: Location, busy: Exception) -> Iterator[Confirm]:
    """A lock on an object store. Each run writes its lease and then looks for others', so of two, one sees both."""
    mine, ended = leases / uuid4().hex, threading.Event()
    hurried = replace(mine, hurried=True)  # a run that is ending waits for the renewal and the release
    renewed, lapsed = time.monotonic(), False

    def has_lapsed() -> bool:
        return lapsed or time.monotonic() - renewed > LEASE_SECONDS * 0.8

    def keep_renewing() -> None:
        nonlocal renewed, lapsed
        while not ended.wait(LEASE_SECONDS / _RENEWALS_A_LEASE):
            with suppress(OSError, RunError):
                hurried.write_bytes(b"")
                lapsed, renewed = has_lapsed(), time.monotonic()

    def confirm() -> None:
        if has_lapsed():
            raise RunError(f"This run could not renew its lease in {leases}. Run it again to resume.")

    renewer = threading.Thread(target=keep_renewing, daemon=True)
    renewer.start()
    try:
        mine.write_bytes(b"")
        _outlast_others(leases, mine, busy)
        yield confirm
    finally:
        ended.set()
        renewer.join()
        with suppress(OSError, RunError):
            hurried.remove_file()


def _outlast_others(leases: Location, mine: Location, busy: Exception) -> None:
    """Wait until every other lease has expired, by the store's own clock; give up if one is renewed."""
    first_seen: dict[str, int] = {}
    while True:
        stamps = {name: info.mtime_ns for name, info in leases.files().items()}
        now = stamps.pop(mine.name)
        for name, stamp in list(stamps.items()):
            if first_seen.setdefault(name, stamp) != stamp:
                raise busy
            if now - stamp > LEASE_SECONDS * 1e9:
                (leases / name).remove()
                del stamps[name]
        if not stamps:
            return
        time.sleep(LEASE_SECONDS / _RENEWALS_A_LEASE / 2)
