"""Every use of Ray's private names. Check this file, with the `any_ray` tests, before allowing a newer Ray.

Ray is patched only where it has no switch for a promise of privacy. `patch` fails when a name is gone, so a later Ray
cannot start unguarded.
"""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch


def autoscaler_limits() -> dict[str, float]:
    """The most of each resource that the autoscaler may add up to. Empty where there is no autoscaler."""
    from ray._private.state import state

    return state.get_max_resources_from_cluster_config() or {}


def task_attempt() -> int:
    """How often the current task has been tried before."""
    from ray._private.worker import global_worker

    return global_worker.core_worker.get_current_task_attempt_number()


def was_started_on_demand() -> bool:
    """Whether this worker was started for a task or an actor, and not with its node."""
    return bool(os.environ.get("RAY_JOB_ID", "").strip("f"))


def loopback_if_imported() -> AbstractContextManager[Any]:
    """The setting for loopback, for a Ray that has read its environment already."""
    return patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)


@contextmanager
def without_servers() -> Iterator[None]:
    """For `ray.init`: start none of the processes that open ports without a token, or contact other hosts."""
    import ray

    ray._raylet.Config.initialize("")  # if Ray was imported earlier, 2.59 would not see that it needs the token
    with (
        # Even with the dashboard off, its process would start and ask the cloud metadata services.
        patch("ray._private.node.Node.start_api_server"),
        patch("ray._private.node.Node.start_monitor"),  # the autoscaler, whose metrics port takes no token
        # Makes the node's agent the minimal one, which opens no ports.
        patch("ray._private.utils.get_dashboard_dependency_error", return_value=ImportError()),
    ):
        yield


def can_serve_jobs() -> bool:
    from ray._private.utils import get_dashboard_dependency_error

    return not get_dashboard_dependency_error()


def ensure_token() -> None:
    from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled

    ensure_token_if_auth_enabled()


@contextmanager
def private_head(folder: str) -> Iterator[None]:
    """For starting a head with a job server, which then contacts nothing and keeps its address in `folder`."""
    from ray._private.node import Node
    from ray._private.utils import write_ray_address

    start_api_server = Node.start_api_server
    token_path = os.environ.get("RAY_AUTH_TOKEN_PATH") or str(Path.home() / ".ray" / "auth_token")

    def start_with_own_home(*arguments: Any, **keywords: Any) -> None:
        """Start the dashboard, which asks the cloud metadata services unless this file is in its home."""
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
        with patch.dict(os.environ, HOME=folder, RAY_AUTH_TOKEN_PATH=token_path):
            start_api_server(*arguments, **keywords)

    with (
        patch.object(Node, "start_api_server", start_with_own_home),
        # Its jobs find the address there, and other programs' "auto" does not lead here.
        patch("ray._private.utils.write_ray_address", partial(write_ray_address, temp_dir=folder)),
    ):
        yield


def keeping_other_address() -> AbstractContextManager[Any]:
    """For shutting such a head down, which would otherwise delete the address of another Ray."""
    return patch("ray._common.utils.reset_ray_address")
