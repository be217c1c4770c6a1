"""The actors that keep a model's networks on GPUs. They run the networks and nothing else.

Scoring tasks send them features as columns, and get log-odds back. They belong to the run and not to its Ray Data
pipeline, so that they load torch and the model while the rows are still being read.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import wait
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from fraudray.errors import FraudrayError
from fraudray.models.batch import Batch
from fraudray.models.bundle import Bundle
from fraudray.models.contract import BatchPredictor, padded
from fraudray.models.neural import networks_in
from fraudray.runtime import resources
from fraudray.runtime.allocator import keep_freed_memory
from fraudray.runtime.tasks import RETRIES, as_own_error

_CPUS_AN_ACTOR = 8  # an actor takes in rows about ten times as fast as a CPU builds them
_MOST_ACTORS_A_GPU = 4  # more only queue for it
_SECONDS_FOR_STRAGGLERS = 10


def actors_a_gpu(cpus: int, gpus: int) -> int:
    return min(max(math.ceil(cpus / gpus / _CPUS_AN_ACTOR), 1), _MOST_ACTORS_A_GPU)


class GpuNetworks:
    """One actor. A network goes by its place among the model's."""

    def __init__(self, bundle: Bundle, device: str) -> None:
        keep_freed_memory()
        self._error = None
        try:
            self._networks = [network.on(device) for network in networks_in(bundle.predictor)]
        except FraudrayError as error:  # raised from here, it would reach the user as the death of an actor
            self._error = error

    def node(self) -> str:
        """Where it runs, once it has loaded."""
        self._raise_any_error()
        return resources.this_node()

    def has_fallen_back(self) -> bool:
        return any(network.device.is_plain for network in self._networks)

    def margins(self, network: int, columns: np.ndarray) -> np.ndarray:
        self._raise_any_error()
        return self._networks[network].margins(columns)

    def attributions(self, network: int, columns: np.ndarray) -> np.ndarray:
        self._raise_any_error()
        return self._networks[network].attributions(columns)

    def _raise_any_error(self) -> None:
        if self._error:
            raise self._error


@dataclass(frozen=True)
class GpuActor:
    """A scoring task's handle on an actor that has loaded."""

    handle: Any
    node: str
    patience: float  # seconds

    def running(self, predictor: BatchPredictor) -> BatchPredictor:
        """The same model with its networks run by this actor. Its trees stay in the task."""
        numbers = itertools.count()
        return predictor.with_networks(lambda network: _RemoteNetwork(self, next(numbers), network.layout.steps))

    def answer(self, call: Any) -> Any:
        """A call's result. `ray.get` would lend out the task's CPU, and more and more tasks would start and wait."""
        from ray.exceptions import RayError

        result = call.future()
        try:
            while True:
                try:
                    return result.result(self.patience)
                except TimeoutError:  # it is busy if it answers this, and otherwise has no GPU to restart on
                    self.handle.node.options(concurrency_group="status").remote().future().result(self.patience)
        except TimeoutError:
            raise resources.never_came("GPU") from None
        except RayError as error:
            raise as_own_error(error, "a GPU actor") from None


@dataclass(frozen=True)
class _RemoteNetwork(BatchPredictor):
    actor: GpuActor
    number: int
    steps: int

    def log_odds(self, batch: Batch, device: str = "cpu") -> np.ndarray:
        return self.actor.answer(self.actor.handle.margins.remote(self.number, batch.columns(self.steps)))

    def attributions(self, batch: Batch, device: str = "cpu") -> np.ndarray:
        call = self.actor.handle.attributions.remote(self.number, batch.columns(self.steps))
        return padded(self.actor.answer(call), batch)


@dataclass(frozen=True)
class GpuPool:
    """A run's actors, which may still be loading. It is empty where networks run on CPUs."""

    handles: Sequence[Any] = ()

    def loaded(self) -> list[GpuActor]:
        """Wait for the actors. Those whose GPU another job holds are left out, as long as one has loaded."""
        import ray

        if not self.handles:
            return []
        asked = {handle.node.remote(): handle for handle in self.handles}
        if not ray.wait(list(asked), timeout=resources.GROWTH_SECONDS)[0]:
            raise resources.never_came("GPU")
        answered, _ = ray.wait(list(asked), num_returns=len(asked), timeout=_SECONDS_FOR_STRAGGLERS)
        try:
            return [GpuActor(asked[call], ray.get(call), resources.GROWTH_SECONDS) for call in answered]
        except ray.exceptions.RayError as error:
            raise as_own_error(error, "a GPU actor") from None


def fallback_warnings(actors: Sequence[GpuActor]) -> list[str]:
    """Which GPUs had to use their plainest kernels. An actor that has died since its last rows says nothing."""
    warnings = []
    for actor in actors:
        asked = actor.handle.has_fallen_back.remote().future()
        if asked in wait([asked], _SECONDS_FOR_STRAGGLERS).done and not asked.exception() and asked.result():
            warnings.append(f"A GPU of node {actor.node} disagreed with its CPU, and so used slower, exact kernels.")
    return list(dict.fromkeys(warnings))


@contextmanager
def starting_actors(bundle: Bundle, gpus: int) -> Iterator[GpuPool]:
    """Start actors on this many GPUs without waiting for them, and end them afterwards."""
    import ray

    handles = []
    if gpus:
        each, model = actors_a_gpu(resources.cluster_cpus(), gpus), ray.put(bundle)
        actor = ray.remote(
            num_cpus=0,  # the tasks that feed it may need every CPU of its node
            num_gpus=1 / each,
            max_restarts=RETRIES,
            max_task_retries=RETRIES,
            concurrency_groups={"status": 1},
        )(GpuNetworks)
        handles = [actor.remote(model, resources.device_for(gpus)) for _ in range(gpus * each)]
    try:
        yield GpuPool(handles)
    finally:
        for handle in handles:
            ray.kill(handle)
