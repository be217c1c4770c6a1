"""Running a network over many rows."""

import socket

import numpy as np
import torch

from fraudray.errors import FraudrayError
from fraudray.models.networks.base import Network


def usable_device(name: str) -> torch.device:
    """The torch device of this name. One that does not work is refused, lest a GPU job crawl on CPUs."""
    try:
        torch.ones(1, device=name).add(1).item()
    except (AssertionError, RuntimeError) as error:
        raise FraudrayError(
            f"A worker on {socket.gethostname()} was given a GPU, but torch {torch.__version__} cannot use it: "
            f"{str(error).splitlines()[0].rstrip('.')}. Install a CUDA build of torch and its driver there, "
            "or pass --gpus 0 to use CPUs."
        ) from None
    return torch.device(name)


@torch.inference_mode()
def margins(network: Network, features: np.ndarray, half: bool | None = None) -> np.ndarray:
    """Log-odds, on the network's own device. A GPU works in half precision unless `half` says otherwise."""
    device = network.prior_shift.device
    on_gpu = device.type == "cuda"
    size = network.gpu_batch if on_gpu else network.cpu_batch
    half = on_gpu if half is None else half
    found = torch.empty(len(features), device=device)
    network.eval()
    start = 0
    with torch.autocast(device.type, torch.float16, enabled=half):
        while start < len(features):
            rows = torch.from_numpy(np.require(features[start : start + size], np.float32, ["C", "W"]))
            try:
                found[start : start + size] = network(rows.to(device, non_blocking=True))
                start += size
            except torch.OutOfMemoryError:
                if not (size := size // 2):
                    raise
    result = (found + network.prior_shift).cpu().numpy().astype(np.float64)
    if half and (overflowed := ~np.isfinite(result)).any():
        result[overflowed] = margins(network, features[overflowed], half=False)
    return result
