"""Integrated gradients, from a row of typical values to the row itself."""

import numpy as np
import torch

from fraudray.models.networks.base import Encoding, Network

_POINTS = (1 / 6, 1 / 2, 5 / 6)


def attributions(network: Network, features: np.ndarray) -> np.ndarray:
    """Each feature's part in the log-odds. A gate on each fades its encoding in, which serves categories too."""
    device, found = network.prior_shift.device, np.zeros(features.shape)
    size = (network.gpu_batch if device.type == "cuda" else network.cpu_batch) // 4
    encodings = [module for module in network.modules() if isinstance(module, Encoding)]
    network.eval().requires_grad_(False)
    try:
        with torch.backends.cudnn.flags(enabled=False):  # cuDNN's LSTM has gradients only in training
            for start in range(0, len(features), size):
                rows = torch.tensor(features[start : start + size], dtype=torch.float32, device=device)
                for point in _POINTS:
                    gates = torch.full_like(rows, point, requires_grad=True)
                    for encoding in encodings:
                        encoding.gates = gates
                    [slopes] = torch.autograd.grad(network(rows).sum(), gates)
                    found[start : start + size] += slopes.nan_to_num(0, 0, 0).cpu().numpy() / len(_POINTS)
    finally:
        for encoding in encodings:
            encoding.gates = None
    return found
