"""How each trial of a search gets its settings: from a grid by its number, or from one of Optuna's samplers."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import optuna

from fraudray.errors import FraudrayError, suggestion
from fraudray.training.experiments.spaces import Range, Space, grid_size, points_of

_METHODS = ("optuna", "random", "grid")
_RANDOM_AT_FIRST = 8
_FEW_POINTS = 29


@dataclass(frozen=True)
class Search:
    """A space, and the method that searches it. Trial 0 is `first`, which is the defaults unless given."""

    space: Space
    method: str = "optuna"
    seed: int = 0
    first: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.method not in _METHODS:
            raise FraudrayError(f"There is no search '{self.method}'; {suggestion(self.method, _METHODS)}")

    @property
    def is_grid(self) -> bool:
        """Whether the trials are a grid's points. A few lists always are, since draws from them would repeat."""
        sizes = [math.inf if isinstance(values, Range) else len(values) for values in self.space.values()]
        return self.method == "grid" or math.prod(sizes) <= _FEW_POINTS

    @property
    def size(self) -> int | None:
        """How many different trials there are, if they are a grid's."""
        return 1 + grid_size(self.space) if self.is_grid else None

    def sampler(self, earlier_trials: int = 0) -> optuna.samplers.BaseSampler:
        """Optuna's sampler. After earlier trials it has another seed, or it would draw them again."""
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        seed = int(np.random.default_rng([self.seed, earlier_trials]).integers(2**31))
        if self.method == "random":
            return optuna.samplers.RandomSampler(seed)
        return optuna.samplers.TPESampler(n_startup_trials=_RANDOM_AT_FIRST, seed=seed)

    def suggest(self, trial: optuna.Trial) -> dict[str, Any]:
        """The space in Optuna's define-by-run form. It returns the trial's config."""
        config: dict[str, Any] = {"number": trial.number}
        for key, values in self.space.items() if trial.number else ():
            if not isinstance(values, Range):
                config[key] = trial.suggest_categorical(key, values)
            elif values.whole:
                config[key] = trial.suggest_int(key, round(values.low), round(values.high), log=values.log)
            else:
                config[key] = trial.suggest_float(key, values.low, values.high, log=values.log)
        return config

    def settings_of(self, config: dict[str, Any]) -> dict[str, Any]:
        """A trial's settings. A grid is shuffled, so that a search that is cut short has varied every parameter."""
        if not config["number"]:
            return self.first
        if not self.is_grid:
            return {key: config[key] for key in self.space}
        points = [points_of(values) for values in self.space.values()]
        place = np.random.default_rng(self.seed).permutation(grid_size(self.space))[config["number"] - 1]
        chosen = np.unravel_index(place, list(map(len, points)))
        return {key: values[i] for key, values, i in zip(self.space, points, chosen, strict=True)}
