"""One step of a network's training. It is the same function on every device, and a GPU replays it as a graph."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from fraudray.models.batch import Batch
from fraudray.models.networks.base import SMALLEST_WEIGHT, Network, zero_below
from fraudray.models.networks.device import Device
from fraudray.models.networks.epochs import DeviceRows

_STEPS_TO_WARM_UP = 3
_STEPS_BETWEEN_ZEROING = 50  # too few for a value to decay from SMALLEST_WEIGHT into the subnormal range


class TrainingStep:
    """Adam on one batch's cross-entropy. All that differs between steps is in tensors, which a graph can read."""

    def __init__(
        self, network: Network, rows: DeviceRows, device: Device, batch_size: int, rate: float, l2: float, workers: int
    ) -> None:
        self._network, self._rows, self._device = network, rows, device
        # DDP starts every worker from the first one's weights and encoding.
        self._forward = nn.parallel.DistributedDataParallel(network) if workers > 1 else network
        groups = network.parameter_groups(rate)
        self._full_rates = [group["lr"] for group in groups]
        self._rates = [torch.tensor(rate, device=device.name) for rate in self._full_rates]
        self._optimiser = torch.optim.Adam(groups, weight_decay=l2, fused=True, capturable=device.is_cuda)
        self._use_own_rates()
        self._scaler = self._new_scaler()
        self._positions = torch.zeros(batch_size, dtype=torch.int64, device=device.name)
        self.total_loss = torch.zeros((), device=device.name)
        self._is_to_be_captured = device.can_replay and network.can_be_captured and workers == 1
        self._run: Callable[[], None] = self._step
        self._steps_run = 0

    def _new_scaler(self) -> torch.amp.GradScaler:
        return torch.amp.GradScaler(enabled=self._device.uses_half(self._network.half_precision))

    def _use_own_rates(self) -> None:
        for group, rate in zip(self._optimiser.param_groups, self._rates, strict=True):
            group["lr"] = rate

    def state_dict(self) -> dict[str, Any]:
        return {"optimiser": self._optimiser.state_dict(), "scaler": self._scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._optimiser.load_state_dict(state["optimiser"])
        self._use_own_rates()
        self._scaler.load_state_dict(state["scaler"])

    def __call__(self, positions: Tensor, rate_share: float, number: int) -> None:
        """Take an epoch's step of this number, on the rows at these positions."""
        self._positions.copy_(positions)
        for rate, full_rate in zip(self._rates, self._full_rates, strict=True):
            rate.fill_(full_rate * rate_share)
        if self._is_to_be_captured and self._steps_run == _STEPS_TO_WARM_UP:
            self._capture()
        if self._is_to_be_captured:
            self._device.warm_up(self._step)
        else:
            self._run()
        self._steps_run += 1
        if number % _STEPS_BETWEEN_ZEROING == 0:
            self._zero_tiny_values()

    def _capture(self) -> None:
        self._is_to_be_captured = False
        if replay := self._device.capture(self._step):
            self._run = replay
        else:
            self._scaler = self._new_scaler()  # it may have been left in mid-step

    def _step(self) -> None:
        self._optimiser.zero_grad()
        with self._device.precision(self._network.half_precision):
            log_odds = self._forward(Batch.of(self._rows.features[self._positions], self._network.layout))
            labels, weights = self._rows.labels[self._positions], self._rows.weights[self._positions]
            loss = nn.functional.binary_cross_entropy_with_logits(log_odds, labels, weights)
        self._scaler.scale(loss + self._network.take_penalty()).backward()
        self._scaler.unscale_(self._optimiser)
        nn.utils.clip_grad_norm_(self._network.parameters(), 1.0, foreach=True)
        self._scaler.step(self._optimiser)
        self._scaler.update()
        self.total_loss += loss.detach().nan_to_num(0, 0, 0)  # the scaler skips a step that overflows

    def _zero_tiny_values(self) -> None:
        """L2 drives unused weights towards zero, and Adam's averages with them."""
        self._network.zero_tiny_weights()
        for averages in self._optimiser.state.values():
            zero_below(averages["exp_avg"], SMALLEST_WEIGHT)
            zero_below(averages["exp_avg_sq"], SMALLEST_WEIGHT**2)
