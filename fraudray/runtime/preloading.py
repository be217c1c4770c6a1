"""Importing a verb's modules in the driver and in the workers while Ray starts, and not each in its turn."""

import gc
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Any

# Nearly all that the libraries make as they load lives to the end, so searching it for garbage is a waste.
OBJECTS_A_COLLECTION = 50_000
PRELOAD_VARIABLE = "FRAUDRAY_PRELOAD"  # how a private Ray's workers are told
_MOST_WORKERS = 16  # a small run must not start every worker of a large cluster


@dataclass(frozen=True)
class Preload:
    """The modules that a verb is sure to need."""

    driver: Sequence[str] = ()
    workers: Sequence[str] = ("fraudray.history.reader",)


READING = Preload()
SCORING = Preload(
    ("fraudray.scoring.dataset",),
    (*Preload.workers, "fraudray.scoring.pipeline", "fraudray.scoring.dataset"),
)


def import_all(modules: Sequence[str]) -> None:
    for name in modules:
        import_module(name)


@contextmanager
def importing(modules: Sequence[str]) -> Iterator[None]:
    """Import in a thread while the block waits. A module that fails here fails again where it is needed."""
    with ThreadPoolExecutor(1) as thread:
        thread.submit(import_all, modules)
        yield


def preload_workers(modules: Sequence[str], after: Sequence[Any] = ()) -> None:
    """Have a cluster's workers import the modules, without waiting. Those that ran the tasks `after` are reused."""
    import ray

    def preload(*_: object) -> None:  # Ray sends a nested function whole, so it also runs on a node without fraudray
        gc.set_threshold(OBJECTS_A_COLLECTION)
        with suppress(Exception):
            for name in modules:
                import_module(name)
        gc.freeze()

    task = ray.remote(name="Starting", num_cpus=1, max_retries=0)(preload)
    for number in range(min(int(ray.cluster_resources().get("CPU", 0)), _MOST_WORKERS)):
        task.remote(*after[number : number + 1])
