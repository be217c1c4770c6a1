"""What the neural families share. torch is imported only where a network really runs."""

import json
import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import asdict, fields
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic import Field

from fraudray.features.examples import Layout
from fraudray.models.batch import Batch
from fraudray.models.contract import BatchPredictor, Family, Files, Fitting, StandIn, json_file, padded

if TYPE_CHECKING:
    from fraudray.models.networks.base import Network
    from fraudray.models.networks.checking import CheckedNetwork

WEIGHTS_FILE, SHAPE_FILE, CURVE_FILE = "weights.safetensors", "network.json", "curve.json"
_MOST_SYNTHETIC_DRAWS = 5
_FEWEST_STEPS_AN_EPOCH = 100
Builder = Callable[[Layout, dict[str, Any]], "Network"]


class NetworkPredictor(BatchPredictor):
    """A stored network. It is built on a device when it first runs there."""

    def __init__(self, build: Builder, files: Files) -> None:
        shape = json.loads(files[SHAPE_FILE])
        self.layout, self._shape = Layout(**shape.pop("layout")), shape
        self._build, self._weights = build, files[WEIGHTS_FILE]
        self._resident: dict[str, CheckedNetwork] = {}

    def log_odds(self, batch: Batch, device: str = "cpu") -> np.ndarray:
        return self.on(device).margins(batch.columns(self.layout))

    def attributions(self, batch: Batch, device: str = "cpu") -> np.ndarray:
        return padded(self.on(device).attributions(batch.columns(self.layout)), batch)

    def with_networks(self, stand_in: StandIn) -> BatchPredictor:
        return stand_in(self)

    def on(self, device: str) -> "CheckedNetwork":
        import torch
        from safetensors.torch import load

        from fraudray.models.networks.checking import CheckedNetwork
        from fraudray.models.networks.device import Device

        if device not in self._resident:
            with torch.random.fork_rng(devices=[]):  # this may be the user's process, and its seed
                network = self._build(self.layout, self._shape)
            network.load_state_dict(load(self._weights))
            network.zero_tiny_weights()
            self._resident[device] = CheckedNetwork(network, Device.usable(device))
        return self._resident[device]


def networks_in(predictor: BatchPredictor) -> list[NetworkPredictor]:
    """A model's networks, in the order in which `with_networks` meets them."""
    networks = []

    def collect(network: NetworkPredictor) -> NetworkPredictor:
        networks.append(network)
        return network

    predictor.with_networks(collect)
    return networks


def _recorded(layout: Layout) -> dict[str, Any]:
    """A layout as it is stored. Neighbours are left out where there are none, since a model's id rests on its files."""
    unused = () if layout.has_neighbours else ("neighbours", "compared")
    return {name: value for name, value in asdict(layout).items() if name not in unused}


class NeuralFamily(Family):
    extras: ClassVar[tuple[str, ...]] = ("deep",)
    is_neural = True
    fewest_legitimate_rows: ClassVar[int] = 120_000  # in an epoch

    epochs: int = Field(12, ge=1, le=10_000)
    patience: int = Field(10, ge=1)
    batch_size: int = Field(512, ge=1)
    learning_rate: float = Field(0.003, gt=0, le=1)
    cosine_decay: bool = True
    l2: float = Field(1e-4, ge=0)
    natural_rate: bool = True  # else its log-odds are for the mix of rows in an epoch, as in papers

    @property
    def synthetic_draws(self) -> int:
        return min(self.epochs, _MOST_SYNTHETIC_DRAWS)

    def _defaults_for(self, rows: int, frauds: int) -> dict[str, Any]:
        """Few frauds get more legitimate rows each, and a small epoch gets small batches, to take enough steps."""
        suited: dict[str, Any] = {}
        if "r_maj" not in self.model_fields_set and self.r_maj != "all":
            suited["r_maj"] = max(self.r_maj, float(self.fewest_legitimate_rows // frauds))
        legitimate = self.model_copy(update=suited).legitimate_wanted(frauds, rows - frauds)
        epoch = frauds + legitimate + self.synthetic_wanted(frauds, legitimate)
        largest_batch = 2 ** int(math.log2(max(epoch / _FEWEST_STEPS_AN_EPOCH, 32)))
        return suited | {"batch_size": min(self.batch_size, largest_batch)}

    @abstractmethod
    def _shape(self, fitting: Fitting) -> dict[str, Any]:
        """All that `_build` needs besides the layout, as JSON."""

    @classmethod
    @abstractmethod
    def _build(cls, layout: Layout, shape: dict[str, Any]) -> "Network": ...

    def _start_from(self, network: Any, pretrained: Files) -> None:
        pass

    def _tolerance(self, fitting: Fitting) -> float:
        """By what share an epoch's held-out loss may exceed the lowest so far, and the epoch still be kept."""
        return 0

    def _fit(self, fitting: Fitting, natural_odds: float) -> Files:
        import torch
        from safetensors.torch import save

        from fraudray.models.networks.device import Device
        from fraudray.models.networks.epochs import EpochSizes
        from fraudray.models.networks.training import NetworkFit, Schedule

        def new_network() -> "Network":
            network = self._build(fitting.layout, shape)
            self._start_from(network, fitting.pretrained)
            return network

        torch.set_num_threads(fitting.threads)
        shape, frauds = self._shape(fitting), len(fitting.all_frauds) / fitting.workers
        drawn = self.legitimate_wanted(frauds, int(np.sum(fitting.train.labels == 0)))
        settings = self.model_dump(include={field.name for field in fields(Schedule)})
        schedule = Schedule(**settings, tolerance=self._tolerance(fitting))
        epoch = EpochSizes(self.synthetic_wanted(frauds, drawn), drawn)
        train, _ = fitting.train.with_classes_alike()  # so that r_maj alone decides an epoch's mix
        odds = natural_odds if self.natural_rate else None
        callbacks = fitting.save_checkpoint, fitting.on_step, fitting.look
        fit = NetworkFit(new_network, train, fitting.validation, epoch, schedule, odds, *callbacks)
        network, curve = fit.run(Device.usable(fitting.device), fitting.checkpoint)
        return {
            # Copies, since safetensors refuses layers that share their weights.
            WEIGHTS_FILE: save({name: value.clone() for name, value in network.cpu().state_dict().items()}),
            SHAPE_FILE: json_file(shape | {"layout": _recorded(fitting.layout)}),
            CURVE_FILE: json_file(curve),
        }

    @classmethod
    def load(cls, files: Files) -> NetworkPredictor:
        return NetworkPredictor(cls._build, files)
