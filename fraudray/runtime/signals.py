"""SIGTERM as an orderly exit, so that a stopped job or an evicted pod releases its lock and can resume."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Terminated(SystemExit):
    """The process was asked to stop. Unless it is caught, the exit status is the shell's usual 143."""


def _terminate(number: int, frame: object) -> None:
    signal.signal(number, signal.SIG_IGN)  # a second one must not cut the clean-up short
    raise Terminated(128 + number)


@contextmanager
def exiting_on_sigterm() -> Iterator[None]:
    """Raise `Terminated` on SIGTERM. A handler that the calling program has set stays; Ray's own does not."""
    before = signal.getsignal(signal.SIGTERM)
    is_free = before in (signal.SIG_DFL, _terminate) or getattr(before, "__module__", "").startswith("ray.")
    if takes_over := is_free and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, _terminate)
    try:
        yield
    except SystemExit as stop:
        # Ray's waits change the status to 1, and while Ray starts, its own handler exits with the signal's number.
        if takes_over and (signal.getsignal(signal.SIGTERM) == signal.SIG_IGN or stop.code == signal.SIGTERM):
            raise Terminated(128 + signal.SIGTERM) from None
        raise
    finally:
        if takes_over:
            signal.signal(signal.SIGTERM, before)


@contextmanager
def restoring_handlers() -> Iterator[dict[int, Any]]:
    """Yield the signal handlers that Ray Train and Ray Tune replace, and put them back afterwards."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1) if is_main else ()
    before = {int(number): signal.getsignal(number) for number in numbers}
    try:
        yield before
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def deferring_signals() -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM in the list that this yields, and act on the first only as the block ends."""
    received: list[int] = []
    with restoring_handlers() as before:
        for number in (signal.SIGINT, signal.SIGTERM):
            if callable(before.get(number)):
                signal.signal(number, lambda number, _: received.append(number))
        yield received
    if received:
        signal.raise_signal(received[0])
        raise KeyboardInterrupt  # the program's own handler has returned, but the block's work is not complete
