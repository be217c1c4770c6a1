"""Checking a GPU against the CPU, since a GPU or a driver that nobody has tried may compute wrongly."""

import copy

import numpy as np

from fraudray.errors import FraudrayError
from fraudray.models.networks.base import Network
from fraudray.models.networks.device import Device
from fraudray.models.networks.inference import attributions, batch_size, margins

TOLERANCE = 1e-3
_STEEPEST_SLOPE = 0.25  # of a probability against its log-odds
_CERTAIN = 50  # log-odds beyond these all give one score, and their rounding alone may pass the tolerance


class WrongDeviceError(FraudrayError):
    """A GPU's scores are not the CPU's."""

    @classmethod
    def of(cls, device: Device, difference: float) -> "WrongDeviceError":
        return cls(
            f"The GPU {device} gives scores that differ from the CPU's by {difference:.1e}, even with the plainest "
            f"kernels; {TOLERANCE:g} is allowed. Try another driver or version of torch, or pass --gpus 0 to use CPUs."
        )


def rows_to_check(network: Network) -> int:
    return network.cpu_batch // 4


def difference_from_cpu(network: Network, columns: np.ndarray, log_odds: np.ndarray) -> float:
    """How far the scores of a sample of these rows can lie from the CPU's, given a device's `log_odds` of all.

    The sample has the riskiest rows and a spread of the others. A difference in log-odds counts as it would at a score
    of 0.5, since ordinary rows score so close to 0 that their scores would hide it.
    """
    ranked, half = np.argsort(log_odds), rows_to_check(network) // 2  # NaN ranks last
    sample = np.union1d(ranked[-half:], ranked[:: max(len(ranked) // half, 1)])
    on_cpu = margins(copy.deepcopy(network).cpu(), columns[:, sample])
    on_cpu, on_device = np.clip([on_cpu, log_odds[sample]], -_CERTAIN, _CERTAIN)
    differences = np.where(np.isnan(on_cpu), 0, np.abs(on_cpu - on_device))  # a diverged fit is no GPU's fault
    return float(np.nan_to_num(differences, nan=np.inf).max(initial=0)) * _STEEPEST_SLOPE


class CheckedNetwork:
    """A network on a device. A GPU's first results are given out only if they are the CPU's."""

    def __init__(self, network: Network, device: Device) -> None:
        device.place(network)
        self.network, self.device = network, device
        self._unchecked_rows = rows_to_check(network) if device.is_gpu else 0

    @property
    def batch_size(self) -> int:
        return batch_size(self.network, self.device)

    def margins(self, columns: np.ndarray) -> np.ndarray:
        log_odds = margins(self.network, columns, self.device)
        if self._unchecked_rows > 0:
            if (difference := difference_from_cpu(self.network, columns, log_odds)) > TOLERANCE:
                if self.device.is_plain:
                    raise WrongDeviceError.of(self.device, difference)
                self.device, self._unchecked_rows = self.device.plain(), rows_to_check(self.network)
                return self.margins(columns)
            self._unchecked_rows -= len(log_odds)
        return log_odds

    def attributions(self, columns: np.ndarray) -> np.ndarray:
        return attributions(self.network, columns, self.device)
