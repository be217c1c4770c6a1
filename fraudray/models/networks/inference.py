"""Running a network over many rows, which come as a float32 array of columns by rows."""

import numpy as np
import torch

from fraudray.models.batch import Batch
from fraudray.models.networks.base import Encoding, Network
from fraudray.models.networks.device import CPU, Device

_POINTS = (1 / 6, 1 / 2, 5 / 6)  # on the way from a typical row to the row itself


def batch_size(network: Network, device: Device) -> int:
    return network.gpu_batch if device.is_cuda else network.cpu_batch


@torch.inference_mode()
def margins(network: Network, columns: np.ndarray, device: Device = CPU) -> np.ndarray:
    """Each row's log-odds, from a network that is on `device`."""
    size, rows, start = batch_size(network, device), columns.shape[1], 0
    outputs = torch.empty(rows, device=device.name)
    network.eval()
    with device.kernels(), device.precision(network.half_precision):
        while start < rows:
            try:
                batch = Batch.of(device.upload(columns[:, start : start + size]), network.layout)
                outputs[start : start + size] = network(batch)
                start += size
            except torch.OutOfMemoryError:
                if not (size := size // 2):
                    raise
    log_odds = (outputs + network.prior_shift).cpu().numpy().astype(np.float64)
    if device.uses_half(network.half_precision) and (overflowed := ~np.isfinite(log_odds)).any():
        log_odds[overflowed] = margins(network, columns[:, overflowed], device.plain())
    return log_odds


def attributions(network: Network, columns: np.ndarray, device: Device = CPU) -> np.ndarray:
    """Each value's part in each row's log-odds, by integrated gradients, as rows by columns.

    A gate on each value fades its encoding in, which serves categories too.
    """
    size, parts = batch_size(network, device) // 4, np.zeros(columns.shape[::-1])
    encodings = [module for module in network.modules() if isinstance(module, Encoding)]
    network.eval().requires_grad_(False)
    try:
        with device.kernels():
            for start in range(0, len(parts), size):
                rows = device.upload(columns[:, start : start + size])
                for point in _POINTS:
                    gates = torch.full_like(rows, point, requires_grad=True)
                    for encoding in encodings:
                        encoding.gates = Batch.of(gates, network.layout)
                    [slopes] = torch.autograd.grad(network(Batch.of(rows, network.layout)).sum(), gates)
                    parts[start : start + size] += slopes.nan_to_num(0, 0, 0).cpu().numpy() / len(_POINTS)
    finally:
        for encoding in encodings:
            encoding.gates = None
    return parts
