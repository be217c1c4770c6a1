"""Which settings to try next, given the trials so far. Those are all of its state, so a search can resume."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from fraudray.experiments.spaces import Range, Space, grid_size, points_of

Method = Literal["optuna", "random", "grid"]
METHODS = get_args(Method)
_RANDOM_AT_FIRST = 8
_FEW_POINTS = 29


@dataclass
class Trial:
    number: int
    settings: dict[str, Any]
    state: Literal["running", "complete", "stopped", "failed"] = "running"
    # After each rung: the average precision of the first look, and then the mean over the folds so far.
    rungs: list[float] = field(default_factory=list)
    seconds: float = 0
    cpu_seconds: float = 0
    error: str | None = None

    @property
    def average_precision(self) -> float | None:
        return self.rungs[-1] if self.state == "complete" else None


@dataclass
class Search:
    """Trial 0 is `first`, which is the defaults unless given."""

    space: Space
    method: Method = "optuna"
    seed: int = 0
    first: dict[str, Any] = field(default_factory=dict)
    trials: dict[int, Trial] = field(default_factory=dict)

    @property
    def size(self) -> int | None:
        """How many different trials there are, where they can be listed."""
        return 1 + grid_size(self.space) if self._is_listed else None

    @property
    def _is_listed(self) -> bool:
        """A few lists are run through as a grid, since drawing from them would repeat trials."""
        sizes = [math.inf if isinstance(values, Range) else len(values) for values in self.space.values()]
        return self.method == "grid" or math.prod(sizes) <= _FEW_POINTS

    @property
    def best(self) -> Trial | None:
        complete = [trial for trial in self.trials.values() if trial.state == "complete"]
        return max(complete, key=lambda trial: (trial.rungs[-1], -trial.number), default=None)

    def ask(self) -> Trial:
        number = min(set(range(len(self.trials) + 1)) - set(self.trials))
        propose = self._from_grid if self._is_listed else self._from_optuna
        self.trials[number] = Trial(number, propose(number) if number else self.first)
        return self.trials[number]

    def _from_grid(self, number: int) -> dict[str, Any]:
        """In a shuffled order, so that a search that is cut short has varied every parameter."""
        points = [points_of(values) for values in self.space.values()]
        place = np.random.default_rng(self.seed).permutation(grid_size(self.space))[number - 1]
        chosen = np.unravel_index(place, list(map(len, points)))
        return {key: values[i] for key, values, i in zip(self.space, points, chosen, strict=True)}

    def _from_optuna(self, number: int) -> dict[str, Any]:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        distributions = {key: _distribution(values) for key, values in self.space.items()}
        seed = int(np.random.default_rng([self.seed, number]).integers(2**31))
        learning = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_AT_FIRST, seed=seed)
        sampler = learning if self.method == "optuna" else optuna.samplers.RandomSampler(seed)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        study.add_trials(
            optuna.trial.create_trial(
                state=TrialState.COMPLETE if trial.state == "complete" else TrialState.PRUNED,
                value=trial.average_precision,
                params=trial.settings,
                distributions=distributions,
                intermediate_values=dict(enumerate(trial.rungs)),
            )
            for trial in self.trials.values()
            if trial.number and trial.state != "running"
        )
        return dict(study.ask(distributions).params)


def _distribution(values: Range | list[Any]) -> BaseDistribution:
    if not isinstance(values, Range):
        return CategoricalDistribution(values)
    if values.whole:
        return IntDistribution(round(values.low), round(values.high), values.log)
    return FloatDistribution(values.low, values.high, values.log)
