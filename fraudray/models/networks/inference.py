"""Running a network over many rows, which come as a float32 array of columns by rows."""

from collections.abc import Callable

import numpy as np
import torch

from fraudray.models.batch import Batch
from fraudray.models.networks.base import Gated, Network
from fraudray.models.networks.device import CPU, Device

_POINTS = (1 / 6, 1 / 2, 5 / 6)  # on the way from a typical row to the row itself


def batch_size(network: Network, device: Device) -> int:
    return network.gpu_batch if device.is_cuda else network.cpu_batch


def _in_batches(work: Callable[[slice], None], rows: int, size: int) -> None:
    """Do the work for each batch of rows. Batches are halved until they fit in the GPU's memory."""
    start = 0
    while start < rows:
        try:
            work(slice(start, start + size))
            start += size
        except torch.OutOfMemoryError:
            if not (size := size // 2):
                raise


@torch.inference_mode()
def margins(network: Network, columns: np.ndarray, device: Device = CPU) -> np.ndarray:
    """Each row's log-odds, from a network that is on `device`."""
    outputs = torch.empty(columns.shape[1], device=device.name)

    def score(part: slice) -> None:
        outputs[part] = network(Batch.of(device.upload(columns[:, part]), network.layout))

    network.eval()
    with device.kernels(), device.precision(network.half_precision):
        _in_batches(score, len(outputs), batch_size(network, device))
    log_odds = (outputs + network.prior_shift).cpu().numpy().astype(np.float64)
    if device.uses_half(network.half_precision) and (overflowed := ~np.isfinite(log_odds)).any():
        log_odds[overflowed] = margins(network, columns[:, overflowed], device.plain())
    return log_odds


def attributions(network: Network, columns: np.ndarray, device: Device = CPU) -> np.ndarray:
    """Each value's part in each row's log-odds, by integrated gradients, as rows by columns.

    A gate on each value fades its encoding in, which serves categories too.
    """
    parts = np.zeros(columns.shape[::-1])
    gated = [module for module in network.modules() if isinstance(module, Gated)]

    def slopes(rows: torch.Tensor, point: float) -> torch.Tensor:
        gates = torch.full_like(rows, point, requires_grad=True)
        for module in gated:
            module.gates = Batch.of(gates, network.layout)
        return torch.autograd.grad(network(Batch.of(rows, network.layout)).sum(), gates)[0].nan_to_num(0, 0, 0)

    def attribute(part: slice) -> None:
        rows = device.upload(columns[:, part])
        parts[part] = torch.stack([slopes(rows, point) for point in _POINTS]).mean(0).cpu().numpy()

    network.eval().requires_grad_(False)
    try:
        with device.kernels():
            _in_batches(attribute, len(parts), batch_size(network, device) // 4)
    finally:
        for module in gated:
            module.gates = None
    return parts
