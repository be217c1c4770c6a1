"""The cluster's CPUs, GPUs and disks. Work that they can never do is refused, since Ray would wait for ever."""

import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from fraudray.arguments import Progress
from fraudray.data.storage.location import Location
from fraudray.errors import FraudrayError, RunError
from fraudray.extras import require_extras
from fraudray.runtime import ray_internals
from fraudray.runtime.tasks import as_own_error

GROWTH_SECONDS = 900.0
_SECONDS_TO_FREE = 1.5  # before the CPUs of a stage that has just ended show as free
_GPU_DEVICE = "cuda"
_MOST_THREADS = 16  # boosting gains little from more


def this_node() -> str:
    """The start of this node's id."""
    import ray

    return str(ray.get_runtime_context().get_node_id())[:8]


def _nodes_with(resource: str) -> dict[str, int]:
    import ray

    counts = {node["NodeID"]: int(node["Resources"].get(resource, 0)) for node in ray.nodes() if node["Alive"]}
    return {node: count for node, count in counts.items() if count}


def cluster_total(resource: str) -> int:
    return sum(_nodes_with(resource).values())


def cluster_cpus() -> int:
    return cluster_total("CPU")


def largest_node(resource: str) -> int:
    """The most of a resource that any one node has."""
    return max(_nodes_with(resource).values(), default=1)


def memory_for(cpus: float) -> float:
    """The bytes that a worker with this many CPUs can count on, whichever node it gets."""
    memory = _nodes_with("memory")
    return min(memory.get(node, 0) * min(cpus / count, 1) for node, count in _nodes_with("CPU").items())


def is_loopback_cluster() -> bool:
    """Whether the nodes have loopback addresses, so that they are on one machine and off the network."""
    import ray

    return any(node["NodeManagerAddress"].startswith(("127.", "::1", "localhost")) for node in ray.nodes())


def _at_full_size(resource: str) -> int:
    """The most of a resource that the autoscaler may add up to; 0 where there is no autoscaler."""
    return int(ray_internals.autoscaler_limits().get(resource, 0))


def cluster_capacity(resource: str) -> int:
    """How much of a resource the cluster has, or can grow to."""
    return max(cluster_total(resource), _at_full_size(resource))


def is_one_node() -> bool:
    """Whether this node is all of the cluster, which cannot grow."""
    return not _other_nodes() and _at_full_size("CPU") <= cluster_cpus()


def require(resource: str, needed: int, option: str, progress: Progress) -> None:
    """Refuse more CPUs or GPUs than the cluster can ever have, and wait for those that it can grow to."""
    if needed <= cluster_total(resource):
        return
    if needed > (most := cluster_capacity(resource)):
        raise FraudrayError(
            f"This needs {needed} {resource}(s), and the cluster can have at most {most}. Lower {option}, or add nodes."
        )
    from ray.util import placement_group, remove_placement_group

    progress("Waiting for the cluster to grow", 0, 0)
    demand = placement_group([{resource: 1}] * needed)  # what the autoscaler reacts to
    deadline = time.monotonic() + GROWTH_SECONDS
    try:
        while cluster_total(resource) < needed:
            if time.monotonic() > deadline:
                raise FraudrayError(
                    f"The cluster did not grow to {needed} {resource}(s) in {GROWTH_SECONDS / 60:g} minutes. "
                    f"Check its autoscaler and quota, or lower {option}."
                )
            time.sleep(0.5)
    finally:
        remove_placement_group(demand)


@contextmanager
def reserved_gpu(cpus: int, gpus: float, wait_seconds: float) -> Iterator[dict[str, Any]]:
    """Hold a GPU, or a share of one, and CPUs beside it. Yields Ray's options for a task that runs there."""
    import ray
    from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

    group = ray.util.placement_group([{"CPU": cpus, "GPU": gpus}])
    try:
        if not ray.wait([group.ready()], timeout=wait_seconds)[0]:
            raise never_came("GPU")
        yield {"num_gpus": gpus, "scheduling_strategy": PlacementGroupSchedulingStrategy(group)}
    finally:
        ray.util.remove_placement_group(group)


def device_for(gpus: float) -> str:
    """torch's name for what a worker computes on. Ray shows each worker only its own GPU."""
    return _GPU_DEVICE if gpus else "cpu"


def require_equipped(extras: Sequence[str]) -> None:
    """Before any long work, have the other nodes look for the extras."""
    if extras:
        _check_on(_other_nodes(), lambda: require_extras(extras, f"Node {socket.gethostname()}"))


def _most_workers(cpus_each: int, with_gpus: bool) -> int:
    cpus = _nodes_with("CPU")
    places = _nodes_with("GPU") if with_gpus else cpus
    return sum(min(cpus.get(node, 0) // cpus_each, count) for node, count in places.items())


def require_room(workers: int, cpus_each: int, with_gpus: bool) -> None:
    if cpus_each > 1 and _most_workers(cpus_each, with_gpus) < workers:
        raise FraudrayError(f"The nodes cannot hold {workers} worker(s) of {cpus_each} CPUs each. Lower --cpus.")


def threads_for(workers: int, with_gpus: bool = False) -> int:
    """CPUs for each training worker: what is free now, in a shape that the nodes can hold."""
    import ray

    deadline = time.monotonic() + _SECONDS_TO_FREE
    while ray.available_resources().get("CPU", 0) < cluster_cpus() and time.monotonic() < deadline:
        time.sleep(0.05)
    most = min(int(ray.available_resources().get("CPU", 0)) // workers, _MOST_THREADS)
    return next((n for n in range(most, 1, -1) if _most_workers(n, with_gpus) >= workers), 1)


def require_shared(lock: Location, inputs: Sequence[Location]) -> None:
    """Ask every other node whether it sees the output's lock, and the inputs."""
    if local := [location for location in (lock, *inputs) if location.is_local]:
        _check_on(_other_nodes(), partial(refuse_unseen, local))


def _on(node: str) -> dict[str, Any]:
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=True)}


def _other_nodes() -> list[dict[str, Any]]:
    return [_on(node) for node in _nodes_with("CPU") | _nodes_with("GPU") if not node.startswith(this_node())]


def on_a_gpu_node() -> dict[str, Any]:
    """Ray's options for work that runs beside a GPU without holding it."""
    return _on(next(iter(_nodes_with("GPU"))))


def _check_on(places: Sequence[dict[str, Any]], check: Callable[[], None]) -> None:
    """Run `check` once with each of these scheduling options, and raise what it raises."""
    import ray

    checks = [ray.remote(num_cpus=0, **place)(lambda: check()).remote() for place in places]
    try:
        ray.get(checks, timeout=GROWTH_SECONDS)
    except ray.exceptions.GetTimeoutError:
        for waiting in checks:
            ray.cancel(waiting)
        raise never_came("node") from None
    except ray.exceptions.RayError as error:
        raise as_own_error(error, "checking the nodes") from None


def never_came(resource: str) -> RunError:
    """The error for work that has waited too long for a resource."""
    return RunError(
        f"No {resource} was available to this job for {GROWTH_SECONDS / 60:g} minutes. Other jobs may hold them all, "
        "or their nodes may have gone. Check `ray status`, and run the same command to resume."
    )


def refuse_unseen(locations: Sequence[Location]) -> None:
    """Refuse local paths that do not exist on this node."""
    for location in locations:
        if location.is_local and not location.exists():
            raise FraudrayError(
                f"Node {socket.gethostname()} cannot see {location}. On a cluster, the data and --out must be "
                "on storage that every node mounts at the same path, or be URIs such as s3://bucket/folder."
            )
