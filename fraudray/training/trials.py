"""Trials: what a set of them is to do, and the record that each one keeps of its steps."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np

from fraudray.data.storage.location import Location
from fraudray.errors import FraudrayError, RunError
from fraudray.models.contract import Model, Trainer
from fraudray.reporting.measures.metrics import curve_of
from fraudray.runtime.resources import memory_for
from fraudray.runtime.tasks import WorkerError
from fraudray.training.experiments.cache import FitCache
from fraudray.training.experiments.feature_store import FeatureStore
from fraudray.training.experiments.runs import Run
from fraudray.training.experiments.search import Search
from fraudray.training.experiments.trainers import FoldRows, LocalTrainer, SharingTrainer
from fraudray.training.fitting import RayTrainer
from fraudray.training.folds import Fold
from fraudray.training.resources import TrainingResources

_SHARE_FOR_CACHE = 0.25  # of a trial's part of its node's memory
Reached = Callable[[float], None]  # ends a trial's step with this value. It does not return if the trial is stopped.


@cache
def _actor_cache(cpus: int) -> FitCache:
    """The cache of this process. Tune gives an actor one trial after another, and ends it with the last."""
    return FitCache(int(_SHARE_FOR_CACHE * memory_for(cpus)))


@dataclass
class Trial:
    """One trial's record. `rungs` has its value after each step that it has run."""

    number: int
    settings: dict[str, Any]
    rungs: list[float] = field(default_factory=list)
    seconds: float = 0
    cpu_seconds: float = 0
    error: str | None = None


@dataclass(frozen=True)
class Workspace:
    """What trials work with: the feature rows, each fit's resources, and a folder that outlives the attempt."""

    store: FeatureStore
    resources: TrainingResources
    done: Location

    def run(
        self, members: Sequence[Model], fold: Fold, shared: Sequence[str] = (), looks: Mapping[str, Reached] = {}
    ) -> Run:
        """Train a model on a fold and judge it.

        The `shared` families are fitted once for all runs on that fold. Those named in `looks` give their held-out
        average precision early in their fit, if that runs in this process.
        """

        def look(reached: Reached, margins: np.ndarray) -> None:
            reached(curve_of(margins, trainer.labels, trainer.weights).average_precision)

        rows, resources = FoldRows(self.store, fold), self.resources
        trainer: Trainer
        if resources.workers > 1:
            device, trainer = "cpu", RayTrainer(rows, resources, cpus=resources.cpus)
        else:
            rows, device = replace(rows, cache=_actor_cache(resources.cpus)), resources.device
            at_margins = {name: partial(look, reached) for name, reached in looks.items()}
            trainer = LocalTrainer(rows, resources.pretrained, resources.cpus, device, at_margins)
        sharing = SharingTrainer(rows, trainer, shared)
        run = Run.of(members, rows, sharing, device)
        run.training_seconds += sharing.seconds_spared
        return run

    def trial(self, number: int) -> Trial | None:
        file = self.done / f"trial-{number}.json"
        return Trial(**file.read_json()) if file.exists() else None

    def trials(self) -> list[Trial]:
        records = (Trial(**(self.done / name).read_json()) for name in self.done.files() if name.startswith("trial-"))
        return sorted(records, key=lambda trial: trial.number)

    def save(self, trial: Trial) -> None:
        (self.done / f"trial-{trial.number}.json").write_json(asdict(trial))


@dataclass(frozen=True)
class TrialPlan:
    """A set of trials. Without a `search` they differ only in their numbers."""

    stage: str
    workspace: Workspace
    next_value: Callable[[Trial, Reached], float]  # runs a trial's next step, and may end another on the way
    count: int | None  # else as many as `seconds` allow
    steps: int = 1
    search: Search | None = None
    asha: bool = False
    seconds: float | None = None
    name_of: Callable[[int], str] = "Trial {}".format  # in the log, from its number

    def trial_for(self, config: dict[str, Any]) -> Trial:
        """The trial that Tune means, with the steps that it has on record.

        Tune saves its state only now and then, so after a crash it may ask for steps that were finished.
        """
        settings = self.search.settings_of(config) if self.search else {}
        earlier = self.workspace.trial(config["number"])
        return earlier if earlier and earlier.settings == settings else Trial(config["number"], settings)

    def advance(self, trial: Trial, report: Callable[[], None]) -> None:
        """Run a trial's next step, record it and `report`. A failure is an outcome, unless it is the cluster's."""
        since = [time.monotonic(), time.process_time()]

        def end_step(value: float | None) -> None:
            trial.rungs += [] if value is None else [value]
            trial.seconds += time.monotonic() - since[0]
            trial.cpu_seconds += time.process_time() - since[1]
            self.workspace.save(trial)
            report()
            since[:] = time.monotonic(), time.process_time()

        try:
            value = self.next_value(trial, end_step)
        except Exception as error:
            if isinstance(error, RunError) and not isinstance(error, WorkerError):
                raise
            value = None
            trial.error = str(error) if isinstance(error, FraudrayError) else f"{type(error).__name__}: {error}"
        end_step(value)


@dataclass
class TrialLog:
    """Words each trial of a plan as it ends."""

    plan: TrialPlan
    best: Trial | None = None  # of a search's trials that ran every step

    def line_for(self, trial: Trial) -> str:
        if trial.error or not trial.rungs:
            outcome = f"failed ({trial.error})"
        elif len(trial.rungs) < self.plan.steps:
            outcome = f"stopped after step {len(trial.rungs)} of {self.plan.steps}, at {trial.rungs[-1]:.4f}"
        else:
            outcome = f"average precision {trial.rungs[-1]:.4f}"
            if self.plan.search and (not self.best or trial.rungs[-1] > self.best.rungs[-1]):
                self.best = trial
        best = f" Best so far: {self.best.rungs[-1]:.4f} (trial {self.best.number})." if self.best else ""
        line = f"{self.plan.name_of(trial.number)}: {outcome}, {trial.seconds:.1f} s.{best}"
        return " ".join([*line.split(), *settings_as_text(trial.settings)])


def settings_as_text(settings: dict[str, Any]) -> list[str]:
    """Each setting as `--set` takes it, with numbers rounded."""
    return [f"{key}={value:.4g}" if isinstance(value, float) else f"{key}={value}" for key, value in settings.items()]
