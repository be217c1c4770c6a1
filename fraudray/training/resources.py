"""The workers, CPUs, GPUs, extras and pretrained weights that fits need, checked before any long work."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from fraudray.config.options.training import FitOptions
from fraudray.data.storage.location import Location
from fraudray.data.storage.publishing import Staging, claim
from fraudray.errors import FraudrayError, RunError
from fraudray.extras import require_extras
from fraudray.models.contract import Family, Files, Model
from fraudray.models.registry import training_extras
from fraudray.runtime import resources as cluster
from fraudray.runtime.session import output_folder, ray_session


@dataclass(frozen=True)
class TrainingResources:
    """What any one of a verb's fits needs."""

    families: list[Family]
    extras: list[str]
    workers: int
    cpus: int  # for each worker of a trial
    gpus: int
    pretrained: dict[str, Files]
    wait_seconds: float  # how long a fit waits for its CPUs and GPUs

    @classmethod
    def checked(cls, members: Sequence[Model], workers: int = 1, gpus: int = 0, cpus: int = 1) -> "TrainingResources":
        for option, count in (("--workers", workers), ("--cpus", cpus)):
            if count < 1:
                raise FraudrayError(f"{option} must be at least 1.")
        if gpus and not any(member.is_neural for member in members):
            raise FraudrayError("Only neural models use GPUs; the rest train on CPUs only. Leave out --gpus.")
        if gpus < 0 or (gpus and workers not in (1, gpus)):
            raise FraudrayError("Each worker takes one GPU. Give --gpus alone, or the same number as --workers.")
        extras = sorted({extra for member in members for extra in training_extras(member)})
        needing = dict.fromkeys(member.name for member in members if training_extras(member))
        require_extras(extras, f"Training {', '.join(needing)} like this")
        families = [family for member in members for family in member.families]
        pretrained = {name: f.fetch_pretrained() for name, f in {f.starts_from: f for f in families}.items()}
        return cls(families, extras, gpus or workers, cpus, gpus, pretrained, cluster.GROWTH_SECONDS)

    @contextmanager
    def staged(self, options: FitOptions, kind: str, inputs: Sequence[Location]) -> Iterator[Staging]:
        """Claim the output folder, and join or start a Ray that can do the work."""
        out, progress = output_folder(options.out), options.progress
        with claim(out, kind, options.overwrite, inputs) as staging, ray_session(options.address, options.verbose):
            cluster.require("CPU", self.workers * self.cpus, "--workers" if self.cpus == 1 else "--cpus", progress)
            cluster.require("GPU", self.gpus, "--gpus", progress)
            cluster.require_room(self.workers, self.cpus, bool(self.gpus))
            cluster.require_equipped(self.extras)
            cluster.require_shared(staging.lock, inputs[:1])
            yield staging

    def not_started(self) -> RunError:
        """The error for a fit that has waited for too long."""
        return cluster.never_came("GPU" if self.gpus else "CPU")
