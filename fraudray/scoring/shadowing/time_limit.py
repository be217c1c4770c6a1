"""A limit on the time that a challenger may take over one partition, so that one that hangs costs no night."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import ContextVar
from threading import Thread
from typing import Any, TypeVar

from fraudray.errors import FraudrayError

Outcome = TypeVar("Outcome")
SECONDS_A_PARTITION = 600.0
own_run_limit: ContextVar[float | None] = ContextVar("own_run_limit", default=None)  # set while a challenger runs alone
_overdue: list[Future[Any]] = []  # of this worker


def in_time(seconds: float | None, work: Callable[[], Outcome]) -> Outcome:
    """The outcome of `work`, unless it takes longer. A thread cannot be stopped, so while it runs on, none is begun."""
    if seconds is None:
        return work()
    outcome: Future[Outcome] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    if all(earlier.done() for earlier in _overdue):
        Thread(target=run, daemon=True).start()
        if wait([outcome], seconds).done:
            return outcome.result()
        _overdue[:] = [outcome]
    raise FraudrayError(f"The challenger took more than {seconds:g} seconds over a partition, and was given up.")
