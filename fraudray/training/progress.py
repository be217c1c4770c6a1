"""Following a training run: the steps of a fit in another process, and the time that each stage takes."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from fraudray.arguments import Progress, no_progress
from fraudray.data.storage.location import Location
from fraudray.errors import FraudrayError

_SECONDS_BETWEEN_UPDATES = 1.0


@dataclass
class StepFile:
    """A file through which a worker tells the driver how many trees or epochs it has fitted."""

    file: Location
    _written: float = -math.inf

    def write(self, done: int, total: int) -> None:
        """In the worker, after each step. Most calls write nothing."""
        if time.monotonic() - self._written >= _SECONDS_BETWEEN_UPDATES:
            with suppress(OSError, FraudrayError):  # a bar is not worth a fit
                self.file.write_json([done, total])
            self._written = time.monotonic()

    @contextmanager
    def shown(self, stage: str, progress: Progress) -> Iterator[None]:
        """In the driver, pass the steps on to `progress` while the block runs."""
        ended = threading.Event()

        def watch() -> None:
            shown = steps = [0, 0]
            is_last = progress is no_progress
            while not is_last:
                is_last = ended.wait(_SECONDS_BETWEEN_UPDATES)
                with suppress(OSError, FraudrayError):
                    steps = self.file.read_json()
                if steps != shown:
                    progress(stage, *(shown := steps))

        progress(stage, 0, 0)
        self.file.write_json([0, 0])  # NFS would remember that it was missing
        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            ended.set()
            watcher.join()


class Stopwatch:
    """A progress function that adds up the seconds of each stage, and passes every call on."""

    def __init__(self, progress: Progress) -> None:
        self._progress, self._stage, self._since = progress, "Starting", time.monotonic()
        self._seconds: defaultdict[str, float] = defaultdict(float)

    def __call__(self, stage: str, done: int, total: int) -> None:
        self._count()
        self._stage = stage
        self._progress(stage, done, total)

    def seconds(self) -> dict[str, float]:
        """The seconds so far, by stage, in the order in which the stages began."""
        self._count()
        return dict(self._seconds)

    def _count(self) -> None:
        now = time.monotonic()
        self._seconds[self._stage] += now - self._since
        self._since = now
