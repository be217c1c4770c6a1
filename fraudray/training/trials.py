"""Trials: what a set of them is to do, and the record that each one keeps of its steps."""

import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from fraudray.data.storage.location import Location
from fraudray.errors import FraudrayError, RunError
from fraudray.models.contract import Model, Trainer
from fraudray.runtime.resources import device_for
from fraudray.runtime.tasks import WorkerError
from fraudray.training.experiments.feature_store import FeatureStore
from fraudray.training.experiments.runs import Run
from fraudray.training.experiments.search import Search
from fraudray.training.experiments.trainers import FoldRows, LocalTrainer, SharingTrainer
from fraudray.training.fitting import RayTrainer
from fraudray.training.folds import Fold
from fraudray.training.resources import TrainingResources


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

    def run(self, members: Sequence[Model], fold: Fold, shared: Sequence[str] = ()) -> Run:
        """Train a model on a fold and judge it. The `shared` families are fitted once for all runs on that fold."""
        rows, resources = FoldRows(self.store, fold), self.resources
        device = device_for(resources.gpus if resources.workers == 1 else 0)
        trainer: Trainer = LocalTrainer(rows, resources.pretrained, resources.cpus, device)
        if resources.workers > 1:
            trainer = RayTrainer(rows, resources, cpus=resources.cpus)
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
    next_value: Callable[[Trial], float]  # runs a trial's next step
    count: int | None  # else as many as `seconds` allow
    steps: int = 1
    search: Search | None = None
    asha: bool = False
    seconds: float | None = None

    def trial_for(self, config: dict[str, Any]) -> Trial:
        """The trial that Tune means, with the steps that it has on record.

        Tune saves its state only now and then, so after a crash it may ask for steps that were finished.
        """
        settings = self.search.settings_of(config) if self.search else {}
        earlier = self.workspace.trial(config["number"])
        return earlier if earlier and earlier.settings == settings else Trial(config["number"], settings)

    def advance(self, trial: Trial) -> None:
        """Run a trial's next step and record it. Its failure is an outcome, unless the cluster is at fault."""
        started, cpu_started = time.monotonic(), time.process_time()
        try:
            trial.rungs.append(self.next_value(trial))
        except Exception as error:
            if isinstance(error, RunError) and not isinstance(error, WorkerError):
                raise
            trial.error = str(error) if isinstance(error, FraudrayError) else f"{type(error).__name__}: {error}"
        trial.seconds += time.monotonic() - started
        trial.cpu_seconds += time.process_time() - cpu_started
        self.workspace.save(trial)
