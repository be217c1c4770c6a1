"""`demo`: simulate, train, score and evaluate, with nothing to download."""

from dataclasses import dataclass

from fraudray.api.evaluate import EvaluateResult, evaluate
from fraudray.api.public import verb
from fraudray.api.score import score
from fraudray.api.simulate import SimulateResult, simulate
from fraudray.api.train import train
from fraudray.config.options.starting import DemoOptions
from fraudray.data.storage.location import Location
from fraudray.runtime.session import ray_session
from fraudray.scoring.manifest import ScoreResult
from fraudray.training.model_folder import TrainResult

_TRAIN_UNTIL = "2025-04-01"


@dataclass(frozen=True)
class DemoResult:
    """The results of the demo's four steps."""

    simulated: SimulateResult
    trained: TrainResult
    scored: ScoreResult
    evaluated: EvaluateResult


@verb(DemoOptions)
def demo(options: DemoOptions) -> DemoResult:
    """Train on three simulated months, then score and judge the fourth, on a private Ray.

    Returns
    -------
    DemoResult
        The results of `simulate`, `train`, `score` and `evaluate`.

    Raises
    ------
    FraudrayError
        `out` cannot be written, or holds an earlier result and `overwrite` is not set.

    Examples
    --------
    >>> fraudray.demo(out="tour").evaluated.metrics["average_precision"]
    """
    data, model, scores, evaluation = (
        str(Location.parse(options.out) / name) for name in ("data", "model", "scores", "evaluation")
    )
    options.progress("Simulating", 0, 0)
    simulated = simulate(out=data, overwrite=options.overwrite)
    options.progress("Starting Ray", 0, 0)
    with ray_session("local", options.verbose):
        trained = train(data, out=model, until=_TRAIN_UNTIL, overwrite=options.overwrite, progress=options.progress)
        scored = score(
            data, model=model, out=scores, since=_TRAIN_UNTIL, overwrite=options.overwrite, progress=options.progress
        )
    options.progress("Evaluating", 0, 0)
    return DemoResult(
        simulated, trained, scored, evaluate(scores, labels=data, out=evaluation, overwrite=options.overwrite)
    )
