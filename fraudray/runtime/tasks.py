"""Running one function over many small items as Ray tasks, and giving up on a task that keeps dying."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from fraudray.arguments import Progress
from fraudray.errors import FraudrayError, RunError
from fraudray.runtime import ray_internals
from fraudray.runtime.shipping import code_check
from fraudray.runtime.threads import share_cpus

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
RETRIES = 3
_TASKS_A_CPU = 2  # one runs and one waits, which also tells an autoscaler that there is more to do
_SECONDS_TO_STOP = 1


class WorkerError(RunError):
    """A worker went on dying when it was started again. In a search, that fails only its own trial."""


def run_tasks(
    work: Callable[[Item], Outcome],
    items: Sequence[Item],
    stage: str,
    progress: Progress,
    cpus: int = 1,
    **options: Any,
) -> list[Outcome]:
    """The outcome of `work` for each item, in order. Rows stay in the tasks: only small summaries come back.

    Ray retries a task whose worker or node dies, so `work` must be safe to repeat. After a failure no further task
    starts, and those under way end by themselves, since cancelling a task as it ends can abort the whole process.
    `options` are Ray's, for each task.
    """
    import ray

    if not items:
        return []
    progress(stage, 0, len(items))
    # "DEFAULT" lets the tasks of a Tune trial run outside the trial's own placement group, which has no CPU for them.
    options = {"scheduling_strategy": "DEFAULT"} | options
    task = ray.remote(name=stage, num_cpus=cpus, max_retries=RETRIES, **options)(_attempt)
    shared, check_code = ray.put(work), code_check()
    names = [f"part {number} of the stage '{stage}'" for number in range(len(items))]
    waiting = list(enumerate(items))[::-1]
    running: dict[Any, int] = {}
    outcomes: dict[int, Outcome] = {}
    failures: dict[int, Exception] = {}
    try:
        while running or (waiting and not failures):
            while waiting and not failures and len(running) <= _TASKS_A_CPU * ray.cluster_resources().get("CPU", 0):
                number, item = waiting.pop()
                running[task.remote(shared, item, names[number], check_code)] = number
            [ended], _ = ray.wait(list(running))
            number = running.pop(ended)
            try:
                outcomes[number] = ray.get(ended)
            except Exception as error:
                failures[number] = as_own_error(error, names[number])
            progress(stage, len(outcomes), len(items))
    finally:  # tasks are left only after an interruption, and a long fit must not keep its CPUs
        for unfinished in ray.wait(list(running), num_returns=len(running), timeout=_SECONDS_TO_STOP)[1]:
            ray.cancel(unfinished, force=True)
    if failures:
        raise failures[min(failures)]
    return [outcomes[number] for number in range(len(items))]


def _attempt(work: Callable[[Any], Any], item: Any, name: str, check_code: Callable[[], None]) -> Any:
    check_code()
    stop_after_retries(name)
    share_cpus()
    return work(item)


def as_own_error(error: Exception, name: str) -> Exception:
    """An error from a worker, without Ray's wrapping where the user can act on it."""
    from ray import exceptions

    while isinstance(error, exceptions.RayTaskError) and isinstance(error.cause, FraudrayError | OSError):
        error = error.cause
    deaths = (
        exceptions.OutOfMemoryError,
        exceptions.WorkerCrashedError,
        exceptions.NodeDiedError,
        exceptions.RayActorError,
    )
    return _keeps_dying(name) if isinstance(error, deaths) else error


def stop_after_retries(name: str) -> None:
    """In a task, fail if it has died too often. Ray would retry for ever one that its memory monitor kills."""
    if ray_internals.task_attempt() > RETRIES:
        raise _keeps_dying(name)


def _keeps_dying(name: str) -> WorkerError:
    return WorkerError(
        f"Gave up on {name}, whose worker keeps dying, most likely because it runs out of memory. "
        "Give the nodes more memory for each CPU, and run the same command again."
    )
