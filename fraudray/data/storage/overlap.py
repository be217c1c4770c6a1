"""Overlapping the requests to an object store, each of which mostly waits. Only a few are ever ahead of their use."""

import io
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from contextvars import ContextVar
from itertools import chain, islice
from typing import TypeVar

import pyarrow as pa

from fraudray.data.storage.retries import Result

Item = TypeVar("Item")
Range = tuple[int, int]  # of bytes, from a start up to a stop
AT_ONCE = 32
BLOCK_BYTES = 4 << 20
_BLOCKS_AHEAD, _BLOCKS_KEPT = 8, 2
_LONGEST_GAP = 1 << 19  # fetching this much takes less time than another request
_upload_behind: ContextVar[Callable[[Callable[[], None]], None] | None] = ContextVar("upload_behind", default=None)


def overlapped(
    work: Callable[[Item], Result], items: Iterable[Item], at_once: int = AT_ONCE
) -> Generator[Result, None, None]:
    """The result of `work` for each item, in order. Threads work on the next ones, up to `at_once` in all."""
    if at_once == 1:
        yield from map(work, items)
        return
    threads, pending = ThreadPoolExecutor(at_once), deque[Future[Result]]()
    try:
        for item in items:
            pending.append(threads.submit(work, item))
            if len(pending) == at_once:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        threads.shutdown(cancel_futures=True)


def begun_ahead(streams: Iterable[Iterator[Item]], at_once: int) -> Iterator[Iterator[Item]]:
    """The streams, in order. Threads take the first item of the next ones, which opens their files."""
    return overlapped(lambda stream: chain(list(islice(stream, 1)), stream), streams, at_once)


@contextmanager
def writing_behind() -> Iterator[None]:
    """Let the block go on while the files that it writes are uploaded, in any order. All are there when it ends."""
    uploads = deque[Future[None]]()

    def start(send: Callable[[], None]) -> None:
        if len(uploads) == _BLOCKS_AHEAD:
            uploads.popleft().result()
        uploads.append(threads.submit(send))

    with ThreadPoolExecutor(_BLOCKS_AHEAD) as threads:
        token = _upload_behind.set(start)
        try:
            yield
        finally:
            _upload_behind.reset(token)
    for ended in uploads:
        ended.result()


def upload(send: Callable[[], None]) -> None:
    """Call `send` now, or in a thread if this is inside `writing_behind`."""
    if start := _upload_behind.get():
        start(send)
    else:
        send()


@contextmanager
def reading_ahead(file: pa.NativeFile, ranges: Iterable[Range]) -> Iterator[pa.NativeFile]:
    """The file, whose `ranges` are fetched in a few large requests, ahead of a reader that goes from start to end."""

    def fetch(block: Range) -> tuple[int, pa.Buffer]:
        return block[0], pa.py_buffer(file.read_at(block[1] - block[0], block[0]))

    with closing(overlapped(fetch, _blocks(ranges, file.size()), _BLOCKS_AHEAD)) as blocks:
        yield pa.PythonFile(_FetchedFile(file, blocks), "r")


def _blocks(ranges: Iterable[Range], size: int) -> Iterator[Range]:
    """Rising blocks that cover the ranges, and the short gaps between them."""
    joined: list[Range] = []
    for start, stop in sorted((max(start, 0), min(stop, size)) for start, stop in ranges):
        if joined and start - joined[-1][1] <= _LONGEST_GAP:
            start, stop = joined[-1][0], max(stop, joined.pop()[1])
        joined.append((start, stop))
    return ((at, min(at + BLOCK_BYTES, stop)) for start, stop in joined for at in range(start, stop, BLOCK_BYTES))


class _FetchedFile(io.RawIOBase):
    """A file that is read from its blocks as they arrive. Any other part costs a request of its own."""

    def __init__(self, file: pa.NativeFile, blocks: Iterator[tuple[int, pa.Buffer]]) -> None:
        self._file, self._blocks, self._position = file, blocks, 0
        self._kept = deque[tuple[int, pa.Buffer]](maxlen=_BLOCKS_KEPT)

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size())[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        stop, parts = self._file.size() if size < 0 else min(self._position + size, self._file.size()), []
        while self._position < stop:
            part = self._fetched(self._position, stop) or self._file.read_at(stop - self._position, self._position)
            if not part:
                break
            parts.append(part)
            self._position += len(part)
        return b"".join(parts)

    def _fetched(self, start: int, stop: int) -> pa.Buffer | None:
        """The bytes from `start` towards `stop`, as far as one block has them."""
        while (not self._kept or start >= self._kept[-1][0] + len(self._kept[-1][1])) and (
            block := next(self._blocks, None)
        ):
            self._kept.append(block)
        held = (content[start - at : stop - at] for at, content in self._kept if at <= start < at + len(content))
        return next(held, None)
