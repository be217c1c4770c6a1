"""The Ray Train backends through which each library's workers find one another."""

import os
import tempfile
from collections.abc import Sequence
from functools import partial
from typing import Any
from uuid import uuid4

from fraudray.models.boosted import BoostedTrees
from fraudray.models.contract import Family
from fraudray.models.lightgbm import LightGBM
from fraudray.runtime.resources import is_loopback_cluster


def workers_for(family: Family, asked: int) -> int:
    """How many workers fit a family.

    LightGBM and XGBoost listen for their peers on every interface, without authentication, and have no setting
    for it. So on a Ray that keeps to loopback, trees get one worker.
    """
    can_join = family.is_neural or (isinstance(family, BoostedTrees) and not is_loopback_cluster())
    return asked if family.is_distributed and can_join else 1


def lone_worker_notes(families: Sequence[Family], asked: int) -> list[str]:
    """A sentence for each family that gets one worker although more were asked for."""
    loopback = "this Ray keeps to loopback, and its workers would listen on the network"
    reasons = {
        family.name: loopback if family.is_distributed and isinstance(family, BoostedTrees) else "it cannot share a fit"
        for family in families
        if workers_for(family, asked) < asked
    }
    return [f"{name} was fitted by one worker, not {asked}: {reason}." for name, reason in reasons.items()]


def trainer_for(family: Family, device: str) -> Any:
    """The Ray Train trainer class for a family."""
    if family.is_neural:
        from ray.train.torch import TorchConfig, TorchTrainer

        config = _loopback_torch_config() if is_loopback_cluster() else TorchConfig
        return partial(TorchTrainer, torch_config=config(backend="nccl" if device == "cuda" else "gloo"))
    from ray.train.lightgbm import LightGBMTrainer
    from ray.train.xgboost import XGBoostTrainer

    return LightGBMTrainer if isinstance(family, LightGBM) else XGBoostTrainer


def peers_of(family: Family, workers: int) -> dict[str, Any]:
    """The parameters with which this worker reaches the others. Only LightGBM needs any."""
    if workers == 1 or not isinstance(family, LightGBM):
        return {}
    from ray.train.lightgbm import get_network_params

    return dict(get_network_params())


def _loopback_torch_config() -> Any:
    """A torch backend whose workers meet in a file, since torch's usual meeting point listens on every interface."""
    from ray.train.torch import TorchConfig

    class FileRendezvous(TorchConfig().backend_cls):  # type: ignore[misc]
        def on_start(self, worker_group: Any, backend_config: Any) -> None:
            file = f"{tempfile.gettempdir()}/fraudray-{uuid4().hex}"
            worker_group.execute(_join_torch_group, file, backend_config.backend)

    class LoopbackTorchConfig(TorchConfig):
        backend_cls = FileRendezvous

    return LoopbackTorchConfig


def _join_torch_group(file: str, backend: str) -> None:
    import ray.train
    from torch import distributed

    context = ray.train.get_context()
    if (workers := context.get_world_size()) > 1:
        os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
        distributed.init_process_group(backend, f"file://{file}", world_size=workers, rank=context.get_world_rank())
