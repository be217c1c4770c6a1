"""One training loop for all networks. In a torch process group it is data-parallel."""

import io
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import distributed, nn

from fraudray.errors import FraudrayError
from fraudray.features.examples import Examples
from fraudray.models.networks.base import Network
from fraudray.models.networks.scoring import margins

_ROWS_TO_ADAPT = 200_000
_LEGITIMATE_ROWS_JUDGED = 20_000
_WARM_UP = 0.05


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


@dataclass(frozen=True)
class EpochSizes:
    """How many synthetic and legitimate rows this worker draws for an epoch."""

    synthetic: int
    legitimate: int


def _sum_over_workers(device: torch.device, *values: float) -> list[float]:
    totals = torch.tensor(values, dtype=torch.float64, device=device)
    if distributed.is_initialized():
        distributed.all_reduce(totals)
    return totals.tolist()


class TrainingLoop:
    """One worker's training loop. An epoch has every real fraud, and a fresh draw of the other kinds of row."""

    def __init__(
        self, network: Network, train: Examples, epoch: EpochSizes, schedule: Schedule, device: torch.device
    ) -> None:
        self.train, self.schedule, self.device = train, schedule, device
        self.rank = distributed.get_rank() if distributed.is_initialized() else 0
        self.workers = distributed.get_world_size() if distributed.is_initialized() else 1
        real = len(train.labels) - train.synthetic
        frauds, legitimate = (np.flatnonzero(train.labels[:real] == label) for label in (1, 0))
        self.pools = [
            (frauds, len(frauds)),
            (np.arange(real, len(train.labels)), min(epoch.synthetic, train.synthetic)),
            (legitimate, min(epoch.legitimate, len(legitimate))),
        ]
        network.adapt(train.features[: real : max(real // _ROWS_TO_ADAPT, 1)])
        self.network = network.to(device)
        # DDP starts every worker from the first one's weights and encoding.
        self.parallel = nn.parallel.DistributedDataParallel(network) if self.workers > 1 else network
        self.optimiser = torch.optim.Adam(
            network.parameter_groups(schedule.learning_rate), weight_decay=schedule.l2, fused=True
        )
        self.rates = [group["lr"] for group in self.optimiser.param_groups]
        self.scaler = torch.amp.GradScaler(device.type, enabled=device.type == "cuda")
        self.drawn = _sum_over_workers(device, *(count for _, count in self.pools))
        self.steps = math.ceil(sum(self.drawn) / schedule.batch_size)

    def run(
        self, validation: Examples, natural_odds: float | None, checkpoint: bytes | None, save: Callable[[bytes], None]
    ) -> list[dict[str, float]]:
        """Train, leave the network at its best epoch, and return each epoch's losses."""
        frauds, synthetic, legitimate = self.drawn
        if natural_odds:
            self.network.prior_shift.fill_(math.log(natural_odds * legitimate / (frauds + synthetic)))
        curve: list[dict[str, float]] = []
        best: dict[str, Any] = {}
        parts: dict[str, Any] = {"network": self.network, "optimiser": self.optimiser, "scaler": self.scaler}
        if checkpoint:
            saved = torch.load(io.BytesIO(checkpoint), "cpu", weights_only=True)
            curve, best = saved["curve"], saved["best"]
            for name, part in parts.items():
                part.load_state_dict(saved[name])
        while len(curve) < self.schedule.epochs and _since_best(curve) < self.schedule.patience:
            curve.append({"loss": self._train_epoch(len(curve)), "held_out_loss": self._validation_loss(validation)})
            if not math.isfinite(curve[-1]["held_out_loss"]):
                raise FraudrayError("Training diverged. Lower it with --set learning_rate=0.0003.")
            if not _since_best(curve):
                best = {name: value.to("cpu", copy=True) for name, value in self.network.state_dict().items()}
            state = io.BytesIO()
            if self.rank == 0:
                torch.save({"curve": curve, "best": best} | {n: part.state_dict() for n, part in parts.items()}, state)
            save(state.getvalue())
        self.network.load_state_dict(best)
        return curve

    def _train_epoch(self, epoch: int) -> float:
        # Seeded afresh, so that a run that resumes from a checkpoint ends with the same weights.
        random = np.random.default_rng([self.schedule.seed, self.rank, epoch])
        torch.manual_seed(random.integers(2**31))
        rows = random.permutation(np.concatenate([random.choice(*pool, replace=False) for pool in self.pools]))
        total = torch.zeros((), device=self.device)
        self.network.train()
        # Every worker takes the same number of steps, whatever the size of its shard.
        for step, batch in enumerate(np.array_split(np.resize(rows, max(len(rows), self.steps)), self.steps)):
            self._set_rates((epoch + (step + 0.5) / self.steps) / self.schedule.epochs)
            features = torch.from_numpy(self.train.features[batch]).to(self.device)
            labels = torch.from_numpy(self.train.labels[batch]).to(self.device)
            with torch.autocast(self.device.type, torch.float16, enabled=self.scaler.is_enabled()):
                loss = nn.functional.binary_cross_entropy_with_logits(self.parallel(features), labels.float())
            self.optimiser.zero_grad()
            self.scaler.scale(loss + self.network.penalty).backward()
            self.scaler.unscale_(self.optimiser)
            nn.utils.clip_grad_norm_(self.network.parameters(), 1.0, foreach=True)
            self.scaler.step(self.optimiser)
            self.scaler.update()
            total += loss.detach().nan_to_num(0, 0, 0)  # the scaler skips a step that overflows
        return _sum_over_workers(self.device, total.item())[0] / self.steps / self.workers

    def _set_rates(self, progress: float) -> None:
        share = min(progress / _WARM_UP, 1) * (1 + math.cos(math.pi * progress)) / 2
        for group, rate in zip(self.optimiser.param_groups, self.rates, strict=True):
            group["lr"] = rate * share if self.schedule.cosine_decay else rate

    def _validation_loss(self, validation: Examples) -> float:
        """Log loss at the natural rate, estimated from every fraud and a fixed sample of the rest."""
        frauds, legitimate = (np.flatnonzero(validation.labels == label) for label in (1, 0))
        sample = legitimate[:: math.ceil(len(legitimate) / _LEGITIMATE_ROWS_JUDGED)]
        total = 0.0
        for rows, sign, weight in ((frauds, -1, 1), (sample, 1, len(legitimate) / len(sample))):
            found = margins(self.network, validation.features[rows[self.rank :: self.workers]])
            total += weight * np.logaddexp(0, sign * found).sum()
        return _sum_over_workers(self.device, total)[0] / len(validation.labels)


def _since_best(curve: list[dict[str, float]]) -> int:
    return int(np.argmin([epoch["held_out_loss"] for epoch in reversed(curve)])) if curve else 0
