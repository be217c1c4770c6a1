"""Whether a cluster needs to be sent this copy of fraudray. All nodes must run the same code."""

import socket
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import Any

from fraudray.errors import FraudrayError
from fraudray.runtime import ray_internals
from fraudray.version import PACKAGE, code_digest

WITH_THIS_COPY = {"py_modules": [str(PACKAGE)], "excludes": ["__pycache__"]}
_SECONDS_TO_ANSWER = 10


def ask_nodes() -> list[Any]:
    """Start a task on each node, which gives the digest of its own fraudray, or None."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    def digest() -> str | None:  # Ray sends a nested function whole
        try:
            return str(import_module("fraudray.version").code_digest())
        except (ImportError, AttributeError):
            return None

    task = ray.remote(name="Finding fraudray", num_cpus=0, max_retries=0)(digest)
    places = (NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in ray.nodes() if node["Alive"])
    return [task.options(scheduling_strategy=place).remote() for place in places]


def all_have_this_copy(answers: Sequence[Any]) -> bool:
    """By the answers to `ask_nodes`. Nothing is known of the nodes that an autoscaler may add."""
    import ray

    if ray_internals.autoscaler_limits().get("CPU", 0) > ray.cluster_resources().get("CPU", 0):
        return False
    try:
        return set(ray.get(list(answers), timeout=_SECONDS_TO_ANSWER)) == {code_digest()}
    except ray.exceptions.RayError:
        return False


def code_check() -> Callable[[], None]:
    """For tasks to call first. Nobody has asked a job's nodes for their copies, or a node that joins later."""
    import ray

    return partial(_refuse_other_code, ray.get_runtime_context().get_node_id(), code_digest())


def _refuse_other_code(drivers_node: str, drivers_digest: str) -> None:
    import ray

    if ray.get_runtime_context().get_node_id() != drivers_node and code_digest() != drivers_digest:
        raise FraudrayError(
            f"Node {socket.gethostname()} has another copy of fraudray than the driver, so results could differ. "
            "Install the same on every node, or submit the job with --working-dir."
        )
