"""Fitting each family of a model: in one task, or on Ray Train, data-parallel across workers."""

import hashlib
import math
import os
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from unittest.mock import patch
from uuid import uuid4

import numpy as np

from fraudray.arguments import Progress, no_progress
from fraudray.data.storage.location import Location
from fraudray.errors import FraudrayError, RunError
from fraudray.features.examples import Period
from fraudray.models.batch import Batch
from fraudray.models.contract import SAMPLING_FILE, Family, Fitted, Predictor
from fraudray.runtime.resources import device_for, largest_node, reserved_gpu, this_node, threads_for
from fraudray.runtime.signals import restoring_handlers
from fraudray.runtime.tasks import WorkerError, run_tasks
from fraudray.runtime.threads import PASSIVE_WAITING
from fraudray.training.backends import peers_of, trainer_for, workers_for
from fraudray.training.experiments.shards import Sharding
from fraudray.training.experiments.trainers import FoldRows, FoldTrainer, HeldOut, files_in, write_files
from fraudray.training.progress import StepFile
from fraudray.training.resources import TrainingResources
from fraudray.training.side_by_side import side_by_side

_RESTARTS = 2
_SECONDS_A_START = 60  # Ray Train does not notice Ctrl-C while it waits for its workers
_CHECKPOINT_FILE = "state.pt"


@dataclass
class RayTrainer(FoldTrainer):
    """A trainer that fits in other processes of the cluster."""

    resources: TrainingResources
    progress: Progress = no_progress
    cpus: int | None = None  # for each worker that was asked for; else all that are free
    reports: list[dict[str, Any]] = field(default_factory=list)  # what each worker did in each family's last fit

    @cached_property
    def held_out(self) -> HeldOut:
        """From a task, so that the driver never reads the index of the training rows."""
        return run_tasks(FoldRows.held_out, [self.rows], "Reading the held-out labels", no_progress)[0]

    def fit(self, family: Family, period: Period = "all", lead: Predictor | None = None) -> Fitted:
        folder = self.rows.store.folder / f"fit-{uuid4().hex[:8]}"
        write_files(folder / "pretrained", self.resources.pretrained[family.starts_from])
        gpus, workers = self.resources.gpus_for(family), workers_for(family, self.resources.workers)
        shards = self._shards(workers) if workers > 1 else [self.rows]
        if self.cpus and gpus:
            threads = self.cpus
        elif self.cpus:  # a lone worker gets the others' CPUs too
            threads = min(self.cpus * self.resources.workers // workers, largest_node("CPU"))
        else:
            threads = threads_for(workers, bool(gpus))
        fit = _Fit(family, shards, period, lead, folder, threads, device_for(gpus), workers == 1 and not self.cpus)
        stage = f"Fitting {family.name}" + (" again, on all rows" if period == "with held-out" else "")
        with fit.steps.shown(stage, self.progress):
            if workers == 1 and not family.is_neural:
                self._in_one_task(fit, gpus, stage)
            else:
                self._on_ray_train(fit, gpus)
        self.reports = [report for report in self.reports if report["fitted"] != family.name]
        self.reports += [(folder / f"worker-{rank}.json").read_json() for rank in range(workers)]
        margins = [np.frombuffer((folder / f"margins-{rank}").read_bytes()) for rank in range(workers)]
        return Fitted(files_in(folder / "weights"), np.concatenate(margins))

    def _shards(self, workers: int) -> list[FoldRows]:
        """Each worker's rows. They are written once for all the fits on this fold."""
        sharding, partitions = Sharding(self.rows, workers), range(self.rows.store.partitions)
        parts = [partitions[rank::workers] for rank in range(workers)]
        run_tasks(sharding.write, parts, "Sharding the training rows", self.progress)
        return [sharding.shard(rank) for rank in range(workers)]

    def _in_one_task(self, fit: "_Fit", gpus: float, stage: str) -> None:
        """For a fit with no peer to meet and no checkpoint to keep. Ray Train takes longer to start than most do."""
        with ExitStack() as stack:
            place = stack.enter_context(reserved_gpu(fit.threads, gpus, self.resources.wait_seconds)) if gpus else {}
            run_tasks(fit.run, [0], stage, no_progress, fit.threads, **place)

    def _on_ray_train(self, fit: "_Fit", gpus: float) -> None:
        from ray import train

        seconds_a_start = min(self.resources.wait_seconds, _SECONDS_A_START)
        starts = math.ceil(self.resources.wait_seconds / seconds_a_start)
        trainer = trainer_for(fit.family, fit.device)(
            lambda: fit.run_in_train_worker(),
            scaling_config=train.ScalingConfig(
                num_workers=len(fit.shards), use_gpu=bool(gpus), resources_per_worker={"CPU": fit.threads, "GPU": gpus}
            ),
            run_config=train.RunConfig(
                name=f"ray-train-{fit.folder.name}",
                storage_path=fit.folder.path,
                storage_filesystem=fit.folder.filesystem,
                failure_config=train.FailureConfig(max_failures=_RESTARTS, controller_failure_limit=starts - 1),
                checkpoint_config=train.CheckpointConfig(num_to_keep=1),
                worker_runtime_env={"env_vars": PASSIVE_WAITING},
            ),
        )
        settings = {
            "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": str(seconds_a_start),
            "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",  # workers wait this long at each checkpoint; by default 2 s
        }
        try:
            with patch.dict(os.environ, settings), restoring_handlers():
                trainer.fit()
        except train.ControllerError as error:
            if "Timeout" in type(error.controller_failure).__name__:
                raise self.resources.not_started() from error
            raise _failure(fit.family, "could not start", error.controller_failure) from error
        except train.WorkerGroupError as error:
            first = next(iter(error.worker_failures.values()), error)
            raise _failure(fit.family, f"failed {_RESTARTS + 1} times, perhaps for lack of memory", first) from error
        except SystemExit as stop:  # Ray Train answers Ctrl-C with the exit status of success
            raise (stop if stop.code else KeyboardInterrupt) from None
        finally:
            for refusal in files_in(fit.folder / "refusals").values():
                raise FraudrayError(refusal.decode()) from None


@dataclass(frozen=True)
class _Fit:
    """One fit of one family, as each of its workers gets it. They leave their results in `folder`."""

    family: Family
    shards: list[FoldRows]  # by rank
    period: Period
    lead: Predictor | None
    folder: Location
    threads: int
    device: str
    spreads: bool  # whether it may start tasks of its own

    @property
    def steps(self) -> StepFile:
        return StepFile(self.folder / "steps.json")

    def run_in_train_worker(self) -> None:
        import ray.train

        rank = ray.train.get_context().get_world_rank()
        if (self.folder / "refusals").files():
            return  # the other workers' failure has brought this restart
        state = None
        if checkpoint := ray.train.get_checkpoint():
            with checkpoint.as_directory() as directory:
                state = Path(directory, _CHECKPOINT_FILE).read_bytes()
        try:
            self.run(rank, state)
        except FraudrayError as error:
            if not isinstance(error, RunError):  # written, so that it reaches the user as itself
                (self.folder / "refusals" / str(rank)).write_bytes(str(error).encode())
            if isinstance(error, RunError) or len(self.shards) > 1:
                raise  # to be tried again, or so that the others do not wait for this one

    def run(self, rank: int, state: bytes | None = None) -> None:
        workers = len(self.shards)
        fitting = replace(
            self.shards[rank].fitting(self.family, self.period, self.lead, rank, workers),
            pretrained=files_in(self.folder / "pretrained"),
            threads=self.threads,
            device=self.device,
            peers=peers_of(self.family, workers),
            checkpoint=state,
            save_checkpoint=_save_checkpoint,
            side_by_side=partial(side_by_side, self.threads) if self.spreads else None,
        )
        files = self.family.fit(fitting if rank else replace(fitting, on_step=self.steps.write))
        if rank == 0:
            write_files(self.folder / "weights", files)
        held_out = Batch.of(np.array_split(fitting.validation.features, workers)[rank], fitting.layout)
        (self.folder / f"margins-{rank}").write_bytes(self.family.load(files).log_odds(held_out, self.device).tobytes())
        weights = hashlib.sha256(b"".join(content for name, content in files.items() if name != SAMPLING_FILE))
        report = {
            "fitted": self.family.name,
            "rows": len(fitting.train.labels),
            "node": this_node(),
            "device": self.device,
            "resumed": state is not None,
            "weights": weights.hexdigest()[:16],
        }
        (self.folder / f"worker-{rank}.json").write_json(report)


def _failure(family: Family, what: str, error: BaseException) -> WorkerError:
    cause = str(getattr(error, "cause", None) or error).strip().partition("\n")[0]
    return WorkerError(f"The workers that fit {family.name} {what} ({cause})")


def _save_checkpoint(state: bytes) -> None:
    """Report an epoch's end to Ray Train. Every worker must, and only the first has a state to give."""
    import ray.train

    with tempfile.TemporaryDirectory() as directory:
        Path(directory, _CHECKPOINT_FILE).write_bytes(state)
        ray.train.report({}, ray.train.Checkpoint.from_directory(directory) if state else None)
