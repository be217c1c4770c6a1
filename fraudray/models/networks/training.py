"""One training loop for all networks. In a torch process group it is data-parallel."""

import io
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import distributed

from fraudray.errors import FraudrayError
from fraudray.features.examples import Examples
from fraudray.models.networks.base import Network
from fraudray.models.networks.checking import TOLERANCE, WrongDeviceError, difference_from_cpu, rows_to_check
from fraudray.models.networks.device import Device
from fraudray.models.networks.epochs import DeviceRows, EpochSampler, EpochSizes
from fraudray.models.networks.inference import margins
from fraudray.models.networks.step import TrainingStep

_ROWS_TO_ADAPT = 200_000
_LEGITIMATE_ROWS_JUDGED = 20_000
_WARM_UP, _LOOK_AFTER = 0.05, 0.25  # of the epochs
_STEPS_BEFORE_CHECK = 10
Curve = list[dict[str, float]]  # each epoch's losses


@dataclass(frozen=True)
class Schedule:
    """The settings of a network's training."""

    epochs: int
    batch_size: int  # over all workers
    learning_rate: float
    cosine_decay: bool
    l2: float
    patience: int
    seed: int
    tolerance: float = 0  # as `epochs_kept` takes it

    def rate_share(self, progress: float) -> float:
        """The share of the learning rate to use, when this share of the training is done."""
        return min(progress / _WARM_UP, 1) * (1 + math.cos(math.pi * progress)) / 2 if self.cosine_decay else 1


@dataclass(frozen=True)
class NetworkFit:
    """One worker's part in the training of a network."""

    new_network: Callable[[], Network]
    train: Examples
    validation: Examples
    epoch: EpochSizes
    schedule: Schedule
    natural_odds: float | None  # of fraud; without them, the log-odds are for an epoch's mix of rows
    save_checkpoint: Callable[[bytes], None] = lambda _: None
    on_epoch: Callable[[int, int], None] = lambda done, total: None
    look: Callable[[np.ndarray], None] | None = None  # takes the held-out log-odds once, early on

    def run(self, device: Device, checkpoint: bytes | None = None) -> tuple[Network, Curve]:
        """The network at its best epoch. If a GPU proves wrong, the fit begins again with its plainest kernels."""
        saved = torch.load(io.BytesIO(checkpoint), "cpu", weights_only=True) if checkpoint else None
        if not (saved and saved["is_plain"]):
            with suppress(WrongDeviceError):
                return _TrainingLoop(self, device).run(saved)
            saved = None
        return _TrainingLoop(self, device.plain()).run(saved)


class _TrainingLoop:
    def __init__(self, fit: NetworkFit, device: Device) -> None:
        self.fit, self.schedule, self.device = fit, fit.schedule, device
        self.rank = distributed.get_rank() if distributed.is_initialized() else 0
        self.workers = distributed.get_world_size() if distributed.is_initialized() else 1
        torch.manual_seed(self.schedule.seed)
        self.network, real = fit.new_network(), len(fit.train.labels) - fit.train.synthetic
        self.network.adapt(fit.train.features[: real : max(real // _ROWS_TO_ADAPT, 1)])
        device.place(self.network)
        self.sampler = EpochSampler(fit.train, fit.epoch)
        frauds, synthetic, legitimate = self._over_workers(*self.sampler.counts)
        if fit.natural_odds:
            self.network.prior_shift.fill_(math.log(fit.natural_odds * legitimate / (frauds + synthetic)))
        # Every worker takes the same number of steps, whatever the size of its shard.
        self.steps = math.ceil((frauds + synthetic + legitimate) / self.schedule.batch_size)
        size, rate, l2 = self.sampler.batch_size(self.steps), self.schedule.learning_rate, self.schedule.l2
        self.rows = DeviceRows(fit.train, device, size)
        self.step = TrainingStep(self.network, self.rows, device, size, rate, l2, self.workers)

    def run(self, saved: dict[str, Any] | None) -> tuple[Network, Curve]:
        curve, best = (saved["curve"], saved["best"]) if saved else ([], {})
        if saved:
            self.network.load_state_dict(saved["network"])
            self.step.load_state_dict(saved["step"])
        first_epoch = len(curve)
        self._check_device()  # before a wrong GPU can turn the weights into NaN, which would pass for divergence
        while len(curve) < self.schedule.epochs and self._since_best(curve) < self.schedule.patience:
            loss = self._train_epoch(len(curve), checks_device=len(curve) == first_epoch)
            curve.append({"loss": loss, "held_out_loss": self._validation_loss()})
            if not math.isfinite(curve[-1]["held_out_loss"]):
                raise FraudrayError("Training diverged. Lower it with --set learning_rate=0.0003.")
            if not self._since_best(curve):
                best = {name: value.to("cpu", copy=True) for name, value in self.network.state_dict().items()}
            self._save({"curve": curve, "best": best, "is_plain": self.device.is_plain})
            self.fit.on_epoch(len(curve), self.schedule.epochs)
            if self.fit.look and len(curve) == math.ceil(self.schedule.epochs * _LOOK_AFTER):
                self.fit.look(margins(self.network, self.fit.validation.features.T, self.device))
        self.network.load_state_dict(best)
        self.network.zero_tiny_weights()
        self._check_device()
        return self.network, curve

    def _since_best(self, curve: Curve) -> int:
        return len(curve) - epochs_kept(curve, self.schedule.tolerance)

    def _save(self, progress: dict[str, Any]) -> None:
        state = io.BytesIO()
        if self.rank == 0:
            torch.save(progress | {"network": self.network.state_dict(), "step": self.step.state_dict()}, state)
        self.fit.save_checkpoint(state.getvalue())

    def _train_epoch(self, epoch: int, checks_device: bool) -> float:
        # Seeded afresh, so that a run that resumes from a checkpoint ends with the same weights.
        random = np.random.default_rng([self.schedule.seed, self.rank, epoch])
        torch.manual_seed(random.integers(2**31))
        self.step.total_loss.zero_()
        self.network.train()
        with self.device.kernels():
            for number, positions in enumerate(self.rows.batches(self.sampler.draw(random, self.steps))):
                progress = (epoch + (number + 0.5) / self.steps) / self.schedule.epochs
                self.step(positions, self.schedule.rate_share(progress), number)
                if checks_device and number + 1 == min(_STEPS_BEFORE_CHECK, self.steps):
                    self._check_device()
                    self.network.train()
        return self._over_workers(self.step.total_loss.item())[0] / self.steps / self.workers

    def _check_device(self) -> None:
        """Stop every worker if the GPU of any gives other scores than its CPU."""
        if self.device.is_gpu:
            columns = self.fit.validation.features[: 16 * rows_to_check(self.network)].T
            own = difference_from_cpu(self.network, columns, margins(self.network, columns, self.device))
            [worst] = self._over_workers(own, operation=distributed.ReduceOp.MAX)
            if worst > TOLERANCE:
                raise WrongDeviceError.of(self.device, worst)

    def _validation_loss(self) -> float:
        """Log loss at the natural rate, estimated from every fraud and a fixed sample of the rest."""
        validation = self.fit.validation
        frauds, legitimate = (np.flatnonzero(validation.labels == label) for label in (1, 0))
        sample = legitimate[:: math.ceil(len(legitimate) / _LEGITIMATE_ROWS_JUDGED)]
        total, weights = 0.0, validation.weights_or_ones
        for rows, sign, weight in ((frauds, -1, 1), (sample, 1, len(legitimate) / len(sample))):
            own = rows[self.rank :: self.workers]
            log_odds = margins(self.network, validation.features[own].T, self.device)
            total += weight * (weights[own] * np.logaddexp(0, sign * log_odds)).sum()
        return self._over_workers(total)[0] / float(weights.sum())

    def _over_workers(self, *values: float, operation: Any = distributed.ReduceOp.SUM) -> list[float]:
        totals = torch.tensor(values, dtype=torch.float64, device=self.device.name)
        if self.workers > 1:  # a lone worker must not start NCCL, whose threads call CUDA during a capture
            distributed.all_reduce(totals, operation)
        return totals.tolist()


def epochs_kept(curve: Curve, tolerance: float) -> int:
    """How many epochs lead to the best: the last whose held-out loss is at most this share above the lowest."""
    losses = [epoch["held_out_loss"] for epoch in curve]
    return max((count for count, loss in enumerate(losses, 1) if loss / (1 + tolerance) <= min(losses)), default=0)
