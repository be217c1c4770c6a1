"""Holding each table at one version for a whole run, and for the rerun that resumes it."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass

from fraudray.data.storage.location import Location
from fraudray.errors import FraudrayError, RunError

# Long enough for a scheduler's retries, and too short for the next night, whose command may be the same.
_SECONDS_HELD = 12 * 3600


@dataclass(frozen=True)
class _Held:
    versions: dict[str, int]
    record: Location | None
    command: str


_HELD: ContextVar[_Held | None] = ContextVar("held_versions", default=None)


def held_versions() -> Mapping[str, int]:
    """The version at which this run reads each table that it has met."""
    return held.versions if (held := _HELD.get()) else {}


def hold(versions: Mapping[str, int]) -> None:
    """Keep these tables at these versions from now on."""
    if (held := _HELD.get()) and versions.keys() - held.versions.keys():
        held.versions.update(versions)
        if held.record:
            until = time.time() + _SECONDS_HELD
            with suppress(OSError):  # claiming the output says why it cannot be written
                held.record.write_json({"command": held.command, "versions": held.versions, "until": until})


@contextmanager
def holding_versions(record: Location | None, command: str) -> Iterator[None]:
    """Hold the tables that are listed inside. The `record` outlives an interruption, for the same `command` to read.

    It does not outlive a refusal: the user then fixes the table, and the rerun must see that.
    """
    versions: dict[str, int] = {}
    with suppress(OSError, ValueError):
        saved = record.read_json() if record else {}
        if saved.get("command") == command and time.time() < saved["until"]:
            versions = saved["versions"]
    token, is_interrupted = _HELD.set(_Held(versions, record, command)), False
    try:
        yield
    except BaseException as error:
        is_interrupted = isinstance(error, RunError) or not isinstance(error, FraudrayError)
        raise
    finally:
        _HELD.reset(token)
        if record and versions and not is_interrupted:
            with suppress(OSError):
                record.remove()
