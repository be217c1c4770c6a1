"""Card-fraud training and batch scoring on Ray. The verbs here are the command line's; see docs/reference/python.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fraudray.errors import FraudrayError, NotDeliveredError, RunError
from fraudray.version import __version__ as __version__

if TYPE_CHECKING:
    from fraudray.api.backfill import backfill as backfill
    from fraudray.api.compare import compare as compare
    from fraudray.api.demo import demo as demo
    from fraudray.api.evaluate import evaluate as evaluate
    from fraudray.api.explain import explain as explain
    from fraudray.api.features import features as features
    from fraudray.api.import_model import import_model as import_model
    from fraudray.api.init import init as init
    from fraudray.api.register import register as register
    from fraudray.api.reproduce import reproduce as reproduce
    from fraudray.api.retrain import retrain as retrain
    from fraudray.api.score import score as score
    from fraudray.api.simulate import simulate as simulate
    from fraudray.api.train import train as train
    from fraudray.api.tune import tune as tune
    from fraudray.config.specs import Spec as Spec
    from fraudray.models.registry import describe_models as describe_models
    from fraudray.runtime.session import ray_session as ray_session

# Loaded on first use, so that `--help` and Ray's workers import only what they need.
_VERBS = ["backfill", "compare", "demo", "evaluate", "import_model", "init", "register", "reproduce", "score"]
_VERBS += ["explain", "features", "retrain", "simulate", "train", "tune"]
_HOMES = {"Spec": "config.specs", "describe_models": "models.registry", "ray_session": "runtime.session"}
_HOMES |= {name: f"api.{name}" for name in _VERBS}
__all__ = ["FraudrayError", "NotDeliveredError", "RunError"]
__all__ += list(_HOMES)
# A subpackage has this verb's name. Python binds it here only on its first import, so the name is freed for good.
import_module("fraudray.features")
globals().pop("features", None)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fraudray' has no attribute '{name}'")
    return getattr(import_module(f"fraudray.{_HOMES[name]}"), name)
