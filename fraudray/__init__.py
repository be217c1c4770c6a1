"""Card-fraud training and batch scoring on Ray. The verbs here are the command line's."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fraudray.errors import FraudrayError, NotDeliveredError

if TYPE_CHECKING:
    from fraudray.models.registry import describe_models
    from fraudray.pipelines.backfill import backfill
    from fraudray.pipelines.compare import compare
    from fraudray.pipelines.demo import demo
    from fraudray.pipelines.evaluate import evaluate
    from fraudray.pipelines.reproduce import reproduce
    from fraudray.pipelines.score import score
    from fraudray.pipelines.session import ray_session
    from fraudray.pipelines.train import train
    from fraudray.pipelines.tune import tune
    from fraudray.proposing.proposal import init
    from fraudray.simulation.dumps import simulate
    from fraudray.specs import Spec

__version__ = "0.1.0"
__all__ = [
    "FraudrayError",
    "NotDeliveredError",
    "Spec",
    "backfill",
    "compare",
    "demo",
    "describe_models",
    "evaluate",
    "init",
    "ray_session",
    "reproduce",
    "score",
    "simulate",
    "train",
    "tune",
]

# Loaded on first use, so that `--help` and Ray's workers import only what they need.
_HOMES = {
    "Spec": "specs",
    "backfill": "pipelines.backfill",
    "compare": "pipelines.compare",
    "demo": "pipelines.demo",
    "describe_models": "models.registry",
    "evaluate": "pipelines.evaluate",
    "init": "proposing.proposal",
    "ray_session": "pipelines.session",
    "reproduce": "pipelines.reproduce",
    "score": "pipelines.score",
    "simulate": "simulation.dumps",
    "train": "pipelines.train",
    "tune": "pipelines.tune",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fraudray' has no attribute '{name}'")
    return getattr(import_module(f"fraudray.{_HOMES[name]}"), name)
