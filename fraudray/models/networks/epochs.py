"""The rows of a network's training: which an epoch draws, and how they stay on the device."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fraudray.features.examples import Examples
from fraudray.models.networks.device import Device


@dataclass(frozen=True)
class EpochSizes:
    """How many synthetic and legitimate rows this worker draws for an epoch."""

    synthetic: int
    legitimate: int


class EpochSampler:
    """An epoch has every real fraud, and a fresh draw of the synthetic and the legitimate rows."""

    def __init__(self, train: Examples, sizes: EpochSizes) -> None:
        real = len(train.labels) - train.synthetic
        frauds, legitimate = (np.flatnonzero(train.labels[:real] == label) for label in (1, 0))
        self._pools = frauds, np.arange(real, len(train.labels)), legitimate
        self.counts = len(frauds), min(sizes.synthetic, train.synthetic), min(sizes.legitimate, len(legitimate))

    def batch_size(self, steps: int) -> int:
        return -(-sum(self.counts) // steps)

    def draw(self, random: np.random.Generator, steps: int) -> np.ndarray:
        """The rows of each step. A few come twice, since a replayed step needs batches of one size."""
        drawn = [
            random.choice(pool, count, replace=False) for pool, count in zip(self._pools, self.counts, strict=True)
        ]
        return np.resize(random.permutation(np.concatenate(drawn)), (steps, self.batch_size(steps)))


class DeviceRows:
    """A worker's training rows on its device: all of them if they fit, or else those of the next steps.

    The tensors never move, so that a replayed step finds them.
    """

    def __init__(self, train: Examples, device: Device, batch_size: int) -> None:
        self._arrays, self._device = (train.features, train.labels, train.weights_or_ones), device
        room = int(min(max(device.room_for_rows() / train.features[0].nbytes, batch_size), len(train.labels)))
        self._has_all = room == len(train.labels)
        self.features, self.labels, self.weights = self._tensors(slice(room), copy=not self._has_all)

    def _tensors(self, rows: slice | np.ndarray, copy: bool = False) -> list[Tensor]:
        arrays = (np.require(array[rows], np.float32, "W") for array in self._arrays)
        return [torch.from_numpy(array).to(self._device.name, copy=copy) for array in arrays]

    def batches(self, order: np.ndarray) -> Iterator[Tensor]:
        """For each step of `order`, the positions of its rows in `features`, `labels` and `weights`."""
        if self._has_all:
            yield from torch.from_numpy(order).to(self._device.name)
            return
        steps_a_piece = len(self.labels) // order.shape[1]
        for start in range(0, len(order), steps_a_piece):
            piece = order[start : start + steps_a_piece]
            for held, new in zip((self.features, self.labels, self.weights), self._tensors(piece.ravel()), strict=True):
                held[: piece.size] = new
            yield from torch.arange(piece.size, device=self._device.name).view(piece.shape)
