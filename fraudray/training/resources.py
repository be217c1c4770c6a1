"""The workers, CPUs, GPUs, extras and pretrained weights that fits need, checked before any long work."""

import math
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
from fraudray.training.backends import workers_for
from fraudray.training.sample_size import SampleLimit

_SMALLEST_SHARE = 0.01  # of a GPU


@dataclass(frozen=True)
class TrainingResources:
    """What any one of a verb's fits needs."""

    families: list[Family]
    extras: list[str]
    workers: int
    cpus: int  # for each worker of a trial
    gpus: float  # one for each worker, or a share of one for a lone worker
    device: str  # of a worker that has a GPU, if any has
    pretrained: dict[str, Files]
    wait_seconds: float  # how long a fit waits for its CPUs and GPUs

    @classmethod
    def checked(cls, members: Sequence[Model], workers: int = 1, gpus: float = 0, cpus: int = 1) -> "TrainingResources":
        for option, count in (("--workers", workers), ("--cpus", cpus)):
            if count < 1:
                raise FraudrayError(f"{option} must be at least 1.")
        families = [family for member in members for family in member.families]
        if gpus and not any(family.trains_on_gpu for family in families):
            raise FraudrayError(
                "Only XGBoost and neural models use GPUs; the rest train on CPUs only. Leave out --gpus."
            )
        if gpus >= 0 and float(gpus).is_integer():
            gpus = int(gpus)
        elif not _SMALLEST_SHARE <= gpus < 1:
            raise FraudrayError(
                f"--gpus is a whole number, or a share of one GPU from {_SMALLEST_SHARE}; got {gpus:g}."
            )
        if gpus and workers not in (1, gpus):
            raise FraudrayError("Each worker takes one GPU. Give --gpus alone, or the same number as --workers.")
        extras = sorted({extra for member in members for extra in training_extras(member)})
        needing = dict.fromkeys(member.name for member in members if training_extras(member))
        require_extras(extras, f"Training {', '.join(needing)} like this")
        pretrained = {name: f.fetch_pretrained() for name, f in {f.starts_from: f for f in families}.items()}
        workers, device = math.ceil(gpus) or workers, cluster.device_for(gpus)
        return cls(families, extras, workers, cpus, gpus, device, pretrained, cluster.GROWTH_SECONDS)

    @contextmanager
    def staged(self, options: FitOptions, kind: str, inputs: Sequence[Location]) -> Iterator[Staging]:
        """Claim the output folder, and join or start a Ray that can do the work."""
        out, progress = output_folder(options.out), options.progress
        with claim(out, kind, options.overwrite, inputs) as staging, ray_session(options.address, options.verbose):
            cluster.require("CPU", self.workers * self.cpus, "--workers" if self.cpus == 1 else "--cpus", progress)
            cluster.require("GPU", math.ceil(self.gpus), "--gpus", progress)
            cluster.require_room(self.workers, self.cpus, bool(self.gpus))
            cluster.require_equipped(self.extras)
            cluster.require_shared(staging.lock, inputs[:1])
            yield staging

    def sample_limit(self, asked: int | None, for_trials: bool = False) -> SampleLimit:
        """What bounds the training rows. Trials fill the nodes, while a lone fit's workers have them to themselves."""
        workers = [workers_for(family, self.workers) for family in self.families]
        cpus = self.cpus if for_trials else cluster.cluster_cpus() / max(workers)
        return SampleLimit(asked, cluster.memory_for(cpus), min(workers))

    def gpus_for(self, family: Family) -> float:
        """How much of a GPU each worker of this family's fit takes."""
        return min(self.gpus, 1) if family.trains_on_gpu else 0

    def fits_at_once(self) -> int:
        """How many trials the cluster can hold. A trial's share of a GPU cannot span two."""
        most = cluster.cluster_capacity("CPU") // (self.workers * self.cpus)
        if self.gpus:
            on_each_gpu = math.floor(round(1 / min(self.gpus, 1), 6))
            most = min(most, cluster.cluster_capacity("GPU") * on_each_gpu // self.workers)
        return max(most, 1)

    def not_started(self) -> RunError:
        """The error for a fit that has waited for too long."""
        return cluster.never_came("GPU" if self.gpus else "CPU")
