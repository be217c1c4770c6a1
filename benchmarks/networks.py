"""Each network's speed on a GPU, host-to-device copy included, and whether its scores are the CPU's.

python -m benchmarks.networks [--device cuda] [--seconds 3] [NETWORK...]

It needs only torch and NumPy. Each network first trains briefly on made-up rows of the Sparkov features' shape.
With `--device cpu` the CPU's own half precision stands in for the GPU's.
"""

import argparse
import copy
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from fraudray.errors import FraudrayError
from fraudray.features.examples import Examples, Layout
from fraudray.models.networks.agreement import Agreement
from fraudray.models.networks.base import Network
from fraudray.models.networks.bert import BertNetwork
from fraudray.models.networks.clst import ClstNetwork
from fraudray.models.networks.scoring import margins, usable_device
from fraudray.models.networks.training import EpochSizes, Schedule, TrainingLoop

SPARKOV = Layout(codes=(0,) * 51 + (3, 15, 15, 15, 15), step_codes=(0, 0, 0, 15), steps=8)
FRAUD_RATE = 0.02
BATCHES_A_CALL = 6  # about one partition


def bert(layers: int, size: int) -> Network:
    shape = {"num_hidden_layers": layers, "hidden_size": size, "num_attention_heads": size // 64}
    usual = {"hidden_act": "gelu", "layer_norm_eps": 1e-12, "max_position_embeddings": 512, "type_vocab_size": 2}
    config = {"model_type": "bert", "intermediate_size": 4 * size, **shape, **usual}
    return BertNetwork(SPARKOV.up_to(0), config, to_score=True)


PAPER: dict[str, Any] = {"filters": 64, "units": 128, "dense_layers": 3}
# How to build each, and on how many rows to train it and to check it.
NETWORKS: dict[str, tuple[Callable[[], Network], int]] = {
    "clst": (lambda: ClstNetwork(SPARKOV), 50_000),
    "clst-paper": (lambda: ClstNetwork(SPARKOV, **PAPER), 20_000),
    "lstm": (lambda: ClstNetwork(SPARKOV, "lstm", dense_layers=0), 50_000),
    "bert-small": (lambda: bert(2, 128), 20_000),
    "bert-base": (lambda: bert(12, 768), 2_000),
}


def made_up(seed: int, rows: int, width: int) -> Examples:
    random = np.random.default_rng(seed)
    labels = (random.random(rows) < FRAUD_RATE).astype(np.int8)
    features = np.exp(random.standard_normal((rows, width), np.float32))
    features[:, :6] *= 1 + 3 * labels[:, None]
    for column, codes in enumerate((SPARKOV.codes + SPARKOV.step_codes * SPARKOV.steps)[:width]):
        if codes:
            features[:, column] = random.integers(codes, size=rows)
    features[random.random(features.shape, np.float32) < 0.02] = np.nan
    return Examples(features, labels)


def train(network: Network, rows: int, width: int, device: torch.device) -> None:
    schedule = Schedule(epochs=2, batch_size=64, learning_rate=0.001, cosine_decay=True, l2=0, patience=2, seed=0)
    training = TrainingLoop(network, made_up(0, rows, width), EpochSizes(0, rows // 5), schedule, device)
    training.run(made_up(1, rows // 10, width), FRAUD_RATE, None, lambda _: None)


def rows_a_second(network: Network, rows: np.ndarray, seconds: float) -> float:
    margins(network, rows)  # loads the kernels
    started, done = time.perf_counter(), 0
    while not done or time.perf_counter() - started < seconds:
        done += len(margins(network, rows))
    return done / (time.perf_counter() - started)


def measure(name: str, device: torch.device, seconds: float) -> bool:
    torch.manual_seed(0)
    build, rows = NETWORKS[name]
    network, width = build(), SPARKOV.own if name.startswith("bert") else SPARKOV.width
    train(network, rows, width, device)
    checked = made_up(2, rows, width).features
    on_cpu, on_device = (
        1 / (1 + np.exp(-found))
        for found in (margins(copy.deepcopy(network).cpu(), checked), margins(network, checked, half=True))
    )
    agreement = Agreement.of(on_cpu, on_device, float(np.quantile(on_cpu, 1 - FRAUD_RATE)))
    batch = network.gpu_batch if device.type == "cuda" else network.cpu_batch
    speed = rows_a_second(network, made_up(3, batch * BATCHES_A_CALL, width).features, seconds)
    print(f"{name:<11}{speed:>13,.0f} rows/s; in half precision, {agreement}", flush=True)
    return agreement.holds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", help=f"of {', '.join(NETWORKS)}; else all")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--seconds", type=float, default=3, help="for each timing")
    options = parser.parse_args()
    names = options.networks or list(NETWORKS)
    if unknown := set(names) - set(NETWORKS):
        parser.error(f"there is no network '{unknown.pop()}'")
    try:
        device = usable_device(options.device)
    except FraudrayError:
        parser.error(f"torch {torch.__version__} cannot use '{options.device}' here; try --device cpu")
    hardware = (
        torch.cuda.get_device_name(device) if device.type == "cuda" else f"{torch.get_num_threads()} CPU thread(s)"
    )
    print(f"{hardware}, torch {torch.__version__}")
    return sum(not measure(name, device, options.seconds) for name in names)


if __name__ == "__main__":
    sys.exit(main())
