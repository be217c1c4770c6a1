"""What a model provides. A new family is one file, and one line in `registry.py`."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Protocol, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from fraudray.features.examples import Examples, Layout, Period
from fraudray.models.batch import Batch
from fraudray.models.calibration import sigmoid
from fraudray.models.sampling.options import SamplingOptions
from fraudray.models.sampling.resampling import Resampling

Files = dict[str, bytes]
SAMPLING_FILE = "sampling.json"
ADAPTED_FILE = "adapted.json"  # the parameters that the held-out rows chose, such as the number of trees
CHOICE_FILE = "choice.json"  # how the candidates for those parameters did


def under(folder: str, files: Files) -> Files:
    return {f"{folder}/{name}": content for name, content in files.items()}


def within(folder: str, files: Files) -> Files:
    return {name.partition("/")[2]: content for name, content in files.items() if name.startswith(f"{folder}/")}


def json_file(content: Any) -> bytes:
    return json.dumps(content, indent=1, allow_nan=False).encode()


class BatchPredictor(ABC):
    """A trained model, ready to score. A row's result depends on that row alone."""

    @abstractmethod
    def log_odds(self, batch: Batch, device: str = "cpu") -> np.ndarray:
        """The log-odds of fraud for each row."""

    @abstractmethod
    def attributions(self, batch: Batch, device: str = "cpu") -> np.ndarray:
        """Each value's part in each row's log-odds, beyond those of a typical row, as rows by `batch.width`."""

    def with_networks(self, stand_in: "StandIn") -> "BatchPredictor":
        """This model with a stand-in for each of its networks, such as one that runs it on another node's GPU."""
        return self


StandIn = Callable[[Any], BatchPredictor]  # given a `NetworkPredictor`


class Predictor(BatchPredictor):
    """A trained model that reads only each row's own features, as a matrix."""

    @abstractmethod
    def margins(self, features: np.ndarray, device: str = "cpu") -> np.ndarray:
        """The log-odds of fraud for each row of `features`, a float32 matrix of rows by features."""

    @abstractmethod
    def contributions(self, features: np.ndarray, device: str = "cpu") -> np.ndarray:
        """Each feature's part in each row's log-odds, beyond those of a typical row. The same shape as `features`."""

    def log_odds(self, batch: Batch, device: str = "cpu") -> np.ndarray:
        return self.margins(batch.features, device)

    def attributions(self, batch: Batch, device: str = "cpu") -> np.ndarray:
        return padded(self.contributions(batch.features, device), batch)


def padded(parts: np.ndarray, batch: Batch) -> np.ndarray:
    """With zeros for the steps and neighbours that only another member reads."""
    return np.pad(parts, ((0, 0), (0, batch.width - parts.shape[1])))


def rescaled(contributions: np.ndarray, total: np.ndarray) -> np.ndarray:
    """The same proportions, adding up to `total`. That carries them through a rising function, as DeepLIFT does."""
    before = contributions.sum(axis=1)
    return contributions * np.divide(total, before, np.ones(len(total)), where=np.abs(before) > 1e-9)[:, None]


def in_probability(member: BatchPredictor, batch: Batch, device: str) -> tuple[np.ndarray, np.ndarray]:
    """A member's probabilities, and its contributions to them."""
    margins, parts = member.log_odds(batch, device), member.attributions(batch, device)
    probabilities, typical = sigmoid(margins), sigmoid(margins - parts.sum(axis=1))
    return probabilities, rescaled(parts, probabilities - typical)


# Takes the held-out rows' log-odds early in a fit. It may raise, to end a trial that has fallen behind.
Look = Callable[[np.ndarray], None]
# (fit, items): `fit(item, threads)` for each item, in other processes, with the outcomes in the items' order
SideBySide = Callable[[Callable[[Any, int], Any], Sequence[Any]], list[Any]]


def _make_anew(key: Hashable, make: Callable[[], Any], size: int) -> Any:
    return make()


@dataclass(frozen=True)
class Fitting:
    """One worker's part in a fit: its own shard of the training rows, and all of the validation rows."""

    train: Examples
    validation: Examples
    layout: Layout
    all_frauds: np.ndarray  # the training frauds of every shard
    pretrained: Files = field(default_factory=dict)
    is_refit: bool = False  # the validation rows are among the training rows, and must decide nothing
    days_spanned: float = 0  # by the training rows of every shard
    rank: int = 0
    workers: int = 1
    threads: int = 1
    device: str = "cpu"
    peers: Mapping[str, Any] = field(default_factory=dict)  # how to reach the other workers
    checkpoint: bytes | None = None  # the last that was saved, if a worker has died
    save_checkpoint: Callable[[bytes], None] = lambda _: None
    on_step: Callable[[int, int], None] = lambda done, total: None  # after each tree or epoch
    look: Look | None = None
    # (key, make, its bytes): what an earlier fit on the same rows made under this key, if it was kept; else `make()`
    reuse: Callable[[Hashable, Callable[[], Any], int], Any] = _make_anew
    side_by_side: SideBySide | None = None  # if the fit may use more of the cluster than its own CPUs

    @property
    def validation_batch(self) -> Batch:
        return Batch.of(self.validation.features, self.layout)


@dataclass(frozen=True)
class Fitted:
    files: Files
    margins: np.ndarray  # of the validation rows


class Trainer(Protocol):
    """Fits families, wherever that runs, so that a model only has to say what to fit and how to combine it."""

    @property
    def labels(self) -> np.ndarray:
        """Of the validation rows."""

    @property
    def weights(self) -> np.ndarray | None:
        """Likewise, if the spec has a `weight` or the rows are a sample."""

    def fit(self, family: "Family", period: Period = "all", lead: Predictor | None = None) -> Fitted:
        """`period` cuts the training rows by time. With `lead`, its log-odds are one more feature."""


def with_lead(examples: Examples, layout: Layout, lead: Predictor) -> Examples:
    """Training rows with another model's log-odds as their last own feature."""
    batch = Batch.of(examples.features, layout)
    return replace(examples, features=batch.with_feature(lead.log_odds(batch)).columns(layout).T.copy())


class Model(BaseModel, ABC):
    """What `--model` names. Its fields are its parameters, which `--set` changes."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    name: ClassVar[str]
    summary: ClassVar[str]
    extras: ClassVar[tuple[str, ...]] = ()  # to score with
    fitting_extras: ClassVar[tuple[str, ...]] = ()
    is_neural: ClassVar[bool] = False
    is_exact: ClassVar[bool] = False  # whether it scores bit for bit the same on every CPU

    weight: float = Field(default=1.0, gt=0, exclude=True)  # in a vote; the model's name gives it, not `--set`
    vote: Literal["mean", "learnt"] = Field(default="mean", exclude=True)  # the same for all of a vote's members

    @property
    @abstractmethod
    def families(self) -> list["Family"]: ...

    @abstractmethod
    def sized_for(self, rows: int, frauds: int) -> Self:
        """With the defaults that suit this many training rows. What the user has set stays."""

    def check_frauds(self, frauds: int) -> None:
        """Refuse, before any fit, if there are too few to learn from."""
        for family in self.families:
            family.refuse_too_few(frauds)

    @abstractmethod
    def train(self, trainer: Trainer) -> Fitted: ...

    @classmethod
    @abstractmethod
    def load(cls, files: Files) -> BatchPredictor: ...


class Family(Model, SamplingOptions):
    """A model that one fit makes."""

    is_distributed: ClassVar[bool] = True  # whether several workers can fit it together
    search_space: ClassVar[Mapping[str, Any]] = {}  # for `tune`, of another package's family; ours are in spaces.yaml

    seed: int = Field(default=0, ge=0, lt=2**31)

    @property
    def families(self) -> list["Family"]:
        return [self]

    @property
    def trains_on_gpu(self) -> bool:
        """Whether `--gpus` gives its fit a GPU."""
        return self.is_neural

    @property
    def steps_read(self) -> int:
        """How many of the card's earlier transactions it reads."""
        return 0

    @property
    def neighbours_read(self) -> int:
        """How many neighbours it reads in each list."""
        return 0

    @property
    def synthetic_draws(self) -> int:
        """For a family that draws its rows afresh each epoch, for how many epochs to make synthetic ones."""
        return 0

    def sized_for(self, rows: int, frauds: int) -> Self:
        suited = self._defaults_for(rows, frauds)
        values = dict(self) | {key: suited[key] for key in suited.keys() - self.model_fields_set}
        return self.model_construct(self.model_fields_set, **values)

    def _defaults_for(self, rows: int, frauds: int) -> dict[str, Any]:
        return {}

    @property
    def starts_from(self) -> str:
        """The name of what `fetch_pretrained` gives."""
        return ""

    def fetch_pretrained(self) -> Files:
        """Called once, before any long work."""
        return {}

    def train(self, trainer: Trainer) -> Fitted:
        return trainer.fit(self)

    def fit(self, fitting: Fitting) -> Files:
        """Resample and train, and return the weights as named files, none of them a pickle."""
        legitimate = max(np.sum(fitting.train.labels == 0), 1)
        natural_odds = len(fitting.all_frauds) / fitting.workers / legitimate * fitting.train.with_classes_alike()[1]
        if not self.samplers:
            return self._fit(fitting, natural_odds)
        on_gpu, seed = fitting.device == "cuda", self.seed + fitting.rank  # each worker makes other synthetic rows
        resampling = Resampling(self, fitting.layout, fitting.all_frauds, fitting.workers, seed, on_gpu)
        train, report = resampling.run(fitting.train, self.synthetic_draws)
        return self._fit(replace(fitting, train=train, reuse=_make_anew), natural_odds) | {
            SAMPLING_FILE: json_file(report)
        }

    @abstractmethod
    def _fit(self, fitting: Fitting, natural_odds: float) -> Files: ...


def layout_read(families: Iterable[Family], stored: Layout) -> Layout:
    """The first columns of a stored matrix that hold all that these families read."""
    steps, neighbours = np.max([(family.steps_read, family.neighbours_read) for family in families], axis=0).tolist()
    return stored if neighbours else stored.up_to(steps)
