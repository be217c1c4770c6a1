"""A Ray of our own that listens on loopback only, contacts nothing, and leaves nothing behind."""

import json
import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from fraudray.runtime import ray_internals
from fraudray.runtime.preloading import PRELOAD_VARIABLE, READING, Preload, importing

# Ray's processes inherit these. HOME stays, so workers keep the user's credentials and caches.
_GUARDS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would upload the current folder
    "RAY_AUTH_MODE": "token",  # other users of this machine can reach loopback too
    "RAY_worker_niceness": "0",  # niced, boosting's threads wait on each other and crawl on a busy machine
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
}
# A Unix socket's whole path must fit in 107 bytes, and Ray adds up to 85.
_LONGEST_TEMP_PATH = 20
# One token a process, since Ray reads it only once.
_TOKEN = secrets.token_hex(32)


@contextmanager
def on_loopback() -> Iterator[None]:
    """Keep Ray on loopback. Despite its name the setting works on Linux, and skips a route look-up to 8.8.8.8."""
    with (
        patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"),
        ray_internals.loopback_if_imported(),
    ):
        yield


@contextmanager
def guarded(**environment: str) -> Iterator[str]:
    """The settings to start Ray under, and a folder of its own, so that it disturbs no other Ray."""
    parent = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    folder = tempfile.mkdtemp(prefix="fr-", dir=parent if len(parent) <= _LONGEST_TEMP_PATH else "/tmp")
    try:
        with patch.dict(os.environ, _GUARDS | environment), on_loopback():
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def private_ray(preload: Preload = READING, **options: Any) -> Iterator[None]:
    """Start a one-node Ray with these options for `ray.init`, and stop it afterwards."""
    token = os.environ.get("RAY_AUTH_TOKEN") or _TOKEN
    with guarded(RAY_AUTH_TOKEN=token, RAY_enable_metrics_collection="0") as folder:
        import ray

        try:
            with (
                ray_internals.without_servers(),
                patch.dict(os.environ, _for_workers(preload)),
                importing(preload.driver),
            ):
                ray.init(address="local", include_dashboard=False, _temp_dir=folder, **options)
            yield
        finally:
            ray.shutdown()


def _for_workers(preload: Preload) -> dict[str, str]:
    """The settings that have workers start and import with their node. `ray.init` may notice it a second later."""
    return {
        "RAY_enable_worker_prestart": "1",
        # By default, an object store that is not quite ready is tried again only a second later.
        "RAY_raylet_client_connect_timeout_milliseconds": "50",
        "RAY_raylet_client_num_connect_attempts": "200",
        "RAY_preload_python_modules": "fraudray.runtime.worker_start",
        PRELOAD_VARIABLE: json.dumps(vars(preload)),
        "PYTHONPATH": os.pathsep.join(map(str, sys.path)),  # so that they find this fraudray, and no other copy
    }
