"""The progress of the scoring stage."""

import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from fraudray.arguments import Progress
from fraudray.scoring.output import Output

_STAGE = "Scoring"
_SHARE_SPENT_WATCHING = 0.01  # of the time, since listing thousands of commits, or a remote folder, is slow


@contextmanager
def reporting_commits(output: Output, partitions: Sequence[int], progress: Progress) -> Iterator[None]:
    """Report progress from a thread that counts the commits, since writing a dataset says nothing until it ends."""
    ended, total = threading.Event(), len(partitions)

    def watch(pause: float = 0) -> None:
        while not ended.wait(max(pause, 0.1)):
            started = time.monotonic()
            progress(_STAGE, total - len(output.uncommitted(partitions)), total)
            pause = min((time.monotonic() - started) / _SHARE_SPENT_WATCHING, 10)

    progress(_STAGE, 0, total)
    with ThreadPoolExecutor(1) as thread:
        watching = thread.submit(watch)
        try:
            yield
        finally:
            ended.set()
    watching.result()
    progress(_STAGE, total, total)
