"""The actors that keep a model's networks on GPUs. They run the networks and nothing else.

Scoring tasks send them features as columns, and get log-odds back. They belong to the run and not to its Ray Data
pipeline, so that they load torch and the model while the rows are still being read.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fraudray.features.examples import Layout
from fraudray.models.batch import Batch
from fraudray.models.bundle import Bundle
from fraudray.models.contract import BatchPredictor, padded
from fraudray.models.neural import networks_in
from fraudray.runtime import resources
from fraudray.runtime.allocator import keep_freed_memory
from fraudray.runtime.tasks import RETRIES, as_own_error

if TYPE_CHECKING:
    from fraudray.models.networks.checking import CheckedNetwork

Loader = Callable[[], list["CheckedNetwork"]]
_CPUS_AN_ACTOR = 8  # an actor takes in rows about ten times as fast as a CPU builds them
_MOST_ACTORS_A_GPU = 4  # more only queue for it
_SECONDS_FOR_STRAGGLERS = 10


def actors_a_gpu(cpus: int, gpus: int) -> int:
    return min(max(math.ceil(cpus / gpus / _CPUS_AN_ACTOR), 1), _MOST_ACTORS_A_GPU)


class GpuNetworks:
    """An actor that holds a model's networks on a GPU. A network is named by its index.

    Every call says how to load them, so a restarted actor needs nothing else, and an error reaches the caller whole.
    """

    def __init__(self) -> None:
        keep_freed_memory()
        self._networks: list[CheckedNetwork] = []

    def _loaded(self, load: Loader) -> list["CheckedNetwork"]:
        self._networks = self._networks or load()
        return self._networks

    def prepare(self, load: Loader) -> str:
        """Load the networks, and say on which node."""
        self._loaded(load)
        return resources.this_node()

    def margins(self, load: Loader, network: int, columns: np.ndarray) -> np.ndarray:
        return self._loaded(load)[network].margins(columns)

    def attributions(self, load: Loader, network: int, columns: np.ndarray) -> np.ndarray:
        return self._loaded(load)[network].attributions(columns)

    def has_fallen_back(self) -> bool:
        return any(network.device.is_plain for network in self._networks)


@dataclass(frozen=True)
class GpuActor:
    """A scoring task's handle on an actor that has loaded."""

    handle: Any
    load: Loader
    node: str
    patience: float  # seconds

    def running(self, predictor: BatchPredictor) -> BatchPredictor:
        """The same model with its networks run by this actor. Its trees stay in the task."""
        numbers = itertools.count()
        return predictor.with_networks(lambda network: _RemoteNetwork(self, next(numbers), network.layout))

    def status(self) -> Future[bool]:
        """Whether it has fallen back to the plainest kernels. It answers even while it works."""
        return self.handle.has_fallen_back.options(concurrency_group="status").remote().future()

    def call(self, method: str, network: int, columns: np.ndarray) -> np.ndarray:
        """Call the actor. It waits without `ray.get`, which would free the task's CPU and let ever more tasks start."""
        from ray.exceptions import RayError

        result = getattr(self.handle, method).remote(self.load, network, columns).future()
        try:
            while True:
                try:
                    return result.result(self.patience)
                except TimeoutError:  # it is busy if it answers this, and otherwise has no GPU to restart on
                    self.status().result(self.patience)
        except TimeoutError:
            raise resources.never_came("GPU") from None
        except RayError as error:
            raise as_own_error(error, "a GPU actor") from None


@dataclass(frozen=True)
class _RemoteNetwork(BatchPredictor):
    actor: GpuActor
    number: int
    layout: Layout

    def log_odds(self, batch: Batch, device: str = "cpu") -> np.ndarray:
        return self.actor.call("margins", self.number, batch.columns(self.layout))

    def attributions(self, batch: Batch, device: str = "cpu") -> np.ndarray:
        return padded(self.actor.call("attributions", self.number, batch.columns(self.layout)), batch)


@dataclass(frozen=True)
class GpuPool:
    """A run's actors, which may still be loading. It is empty where networks run on CPUs."""

    load: Loader
    loading: Mapping[Any, Any]  # the handles, by their calls of `prepare`

    def loaded(self) -> list[GpuActor]:
        """Wait for the actors. Those whose GPU another job holds are left out, as long as one has loaded."""
        import ray

        if not self.loading:
            return []
        if not ray.wait(list(self.loading), timeout=resources.GROWTH_SECONDS)[0]:
            raise resources.never_came("GPU")
        answered, _ = ray.wait(list(self.loading), num_returns=len(self.loading), timeout=_SECONDS_FOR_STRAGGLERS)
        try:
            return [
                GpuActor(self.loading[call], self.load, ray.get(call), resources.GROWTH_SECONDS) for call in answered
            ]
        except ray.exceptions.RayError as error:
            raise as_own_error(error, "a GPU actor") from None


def fallback_warnings(actors: Sequence[GpuActor]) -> list[str]:
    """Which GPUs had to use their plainest kernels. An actor that has died since its last rows says nothing."""
    warnings = []
    for actor in actors:
        asked = actor.status()
        if asked in wait([asked], _SECONDS_FOR_STRAGGLERS).done and not asked.exception() and asked.result():
            warnings.append(f"A GPU of node {actor.node} disagreed with its CPU, and so used slower, exact kernels.")
    return list(dict.fromkeys(warnings))


@contextmanager
def starting_actors(bundle: Bundle, gpus: int) -> Iterator[GpuPool]:
    """Start actors on this many GPUs without waiting for them, and end them afterwards."""
    import ray

    model, device, handles = ray.put(bundle) if gpus else None, resources.device_for(gpus), []

    def load() -> list["CheckedNetwork"]:
        return [network.on(device) for network in networks_in(ray.get(model).predictor)]

    if gpus:
        each = actors_a_gpu(resources.cluster_cpus(), gpus)
        actor = ray.remote(
            num_cpus=0,  # the tasks that feed it may need every CPU of its node
            num_gpus=1 / each,
            max_restarts=RETRIES,
            max_task_retries=RETRIES,
            concurrency_groups={"status": 1},
        )(GpuNetworks)
        handles = [actor.remote() for _ in range(gpus * each)]
    try:
        yield GpuPool(load, {handle.prepare.remote(load): handle for handle in handles})
    finally:
        for handle in handles:
            ray.kill(handle)
