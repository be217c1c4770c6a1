"""Card-fraud training and batch scoring on Ray. The verbs here are the command line's; docs/api.md lists them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fraudray.errors import FraudrayError, NotDeliveredError, RunError
from fraudray.version import __version__ as __version__

if TYPE_CHECKING:
    from fraudray.models.registry import describe_models as describe_models
    from fraudray.runtime.session import ray_session as ray_session
    from fraudray.specs import Spec as Spec
    from fraudray.verbs.backfill import backfill as backfill
    from fraudray.verbs.compare import compare as compare
    from fraudray.verbs.demo import demo as demo
    from fraudray.verbs.evaluate import evaluate as evaluate
    from fraudray.verbs.explain import explain as explain
    from fraudray.verbs.features import features as features
    from fraudray.verbs.import_model import import_model as import_model
    from fraudray.verbs.init import init as init
    from fraudray.verbs.register import register as register
    from fraudray.verbs.reproduce import reproduce as reproduce
    from fraudray.verbs.retrain import retrain as retrain
    from fraudray.verbs.score import score as score
    from fraudray.verbs.simulate import simulate as simulate
    from fraudray.verbs.train import train as train
    from fraudray.verbs.tune import tune as tune

# Loaded on first use, so that `--help` and Ray's workers import only what they need.
_VERBS = ["backfill", "compare", "demo", "evaluate", "import_model", "init", "register", "reproduce", "score"]
_VERBS += ["explain", "features", "retrain", "simulate", "train", "tune"]
_HOMES = {"Spec": "specs", "describe_models": "models.registry", "ray_session": "runtime.session"}
_HOMES |= {name: f"verbs.{name}" for name in _VERBS}
__all__ = ["FraudrayError", "NotDeliveredError", "RunError"]
__all__ += list(_HOMES)
# A subpackage has this verb's name. Python binds it here only on its first import, so the name is freed for good.
import_module("fraudray.features")
globals().pop("features", None)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fraudray' has no attribute '{name}'")
    return getattr(import_module(f"fraudray.{_HOMES[name]}"), name)
