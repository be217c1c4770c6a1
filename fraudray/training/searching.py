"""A search for a model's best settings, in which each trial is judged on later and later folds."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from fraudray import clock
from fraudray.arguments import Progress
from fraudray.config.options.training import TuneOptions
from fraudray.data.storage.location import Location
from fraudray.errors import FraudrayError
from fraudray.models.boosted import BoostedTrees
from fraudray.models.registry import configure, parameters_named
from fraudray.reporting.tuning import render_tuning
from fraudray.runtime.tasks import run_tasks
from fraudray.training.experiments.search import Search
from fraudray.training.experiments.spaces import Range, load_space
from fraudray.training.folds import Fold
from fraudray.training.trial_runner import run_trials
from fraudray.training.trials import Reached, Trial, TrialPlan, Workspace

_USUAL_TRIALS = 30
_MOST_FOLDS = 20


class NoTrialError(FraudrayError):
    """Every trial of a search failed."""


@dataclass(frozen=True)
class SearchResult:
    """The trials of a search as trials.json lists them, and the best of those that ran every fold."""

    best: dict[str, Any]
    trials: list[dict[str, Any]]

    @property
    def warnings(self) -> list[str]:
        errors = [trial["error"] for trial in self.trials if trial["error"]]
        return [f"{len(errors)} trial(s) failed. The first: {errors[0]}"] if errors else []


@dataclass(frozen=True)
class SearchPlan:
    """What to search, and for how long."""

    model: str
    settings: Mapping[str, Any]  # those that are fixed
    search: Search
    folds: int
    asha: bool
    trials: int | None
    seconds: float | None = None

    @classmethod
    def checked(cls, options: TuneOptions) -> "SearchPlan":
        settings, seconds = (
            options.settings or {},
            None if options.time_budget is None else _seconds(options.time_budget),
        )
        if (options.trials is not None and options.trials < 1) or not 1 <= options.folds <= _MOST_FOLDS:
            raise FraudrayError(f"--trials must be at least 1, and --folds from 1 to {_MOST_FOLDS}.")
        seed = configure(options.model, settings)[0].families[0].seed
        search = Search(load_space(options.model, settings, options.space), options.search.lower(), seed)
        trials = options.trials or search.size or (None if seconds else _USUAL_TRIALS)
        return cls(options.model, settings, search, options.folds, options.asha, trials, seconds)

    @property
    def method(self) -> dict[str, Any]:
        """All that decides a trial's outcome, besides the rows. While it is unchanged, the search can resume."""
        space = {key: v.model_dump() if isinstance(v, Range) else v for key, v in self.search.space.items()}
        what = {"model": self.model, "settings": dict(self.settings), "space": space}
        return what | {"search": self.search.method, "asha": self.asha, "folds": self.folds}

    @property
    def looked_at(self) -> str | None:
        """The family whose first fit ASHA may stop early: a network, or boosted trees that are all of the model."""
        families = [family for member in configure(self.model, self.settings) for family in member.families]
        alone = [family for family in families if isinstance(family, BoostedTrees) and len(families) == 1]
        networks = [family for family in families if family.is_neural]
        return next((family.name for family in alone + networks if self.asha), None)

    def run(self, workspace: Workspace, final: Fold, label_delay: int, progress: Progress) -> SearchResult:
        """Search on the training rows of `final`, the fold that the best settings will then be trained on."""
        within = self.folds, final.validation_until, label_delay
        [folds] = run_tasks(
            lambda store: store.timeline(final.shuffle).for_tuning(*within),
            [workspace.store],
            "Cutting folds",
            progress,
        )
        next_value = partial(self._next_value, workspace, folds, final)
        count = min(filter(None, [self.trials, self.search.size]), default=None)
        stage, steps = f"Tuning {self.model}", len(folds) + bool(self.looked_at)
        plan = TrialPlan(stage, workspace, next_value, count, steps, self.search, self.asha, self.seconds)
        trials = [_described(trial, steps) for trial in run_trials(plan, progress)]
        if not (complete := [trial for trial in trials if trial["state"] == "complete"]):
            workspace.done.remove()
            raise NoTrialError(f"No trial of {self.model} ran to its end. The first: {trials[0]['error']}")
        return SearchResult(max(complete, key=lambda trial: trial["average_precision"]), trials)

    def _next_value(
        self, workspace: Workspace, folds: Sequence[Fold], final: Fold, trial: Trial, reached: Reached
    ) -> float:
        """The mean average precision over the folds so far. On the way to the first, it gives ASHA's first look."""
        once = dict.fromkeys(parameters_named(self.model, "refit"), False)  # the first fit ranks settings as well
        members = configure(self.model, {**self.settings, **trial.settings, **once})
        members = [member.sized_for(final.rows, final.frauds) for member in members]

        def look(precision: float) -> None:
            if not trial.rungs:
                reached(precision)

        looked_at = self.looked_at
        before = max(len(trial.rungs) - bool(looked_at), 0)
        looks = {looked_at: look} if looked_at and not trial.rungs else {}
        precision = workspace.run(members, folds[before], looks=looks).average_precision
        if looks:
            look(precision)  # if the fit ended first, or ran on other workers
        return (trial.rungs[-1] * before + precision) / (before + 1) if before else precision


def write_trials(plan: SearchPlan, result: SearchResult, hindsight: str | None, folder: Location) -> None:
    """Write trials.json and trials.html."""
    record = plan.method | {"best": result.best["number"], "hindsight": hindsight, "trials": result.trials}
    (folder / "trials.json").write_json(record)
    (folder / "trials.html").write_bytes(render_tuning(record).encode())


def _seconds(budget: str | float) -> float:
    try:
        text = str(budget)
        seconds = float(text) if text.replace(".", "", 1).isdigit() else clock.duration(text) / clock.SECOND
    except ValueError:
        seconds = 0
    if not seconds:
        raise FraudrayError(f"--time-budget '{budget}' is not a time above 0, such as 90s, 30m or 2h.")
    return seconds


def _described(trial: Trial, steps: int) -> dict[str, Any]:
    if len(trial.rungs) == steps:
        return asdict(trial) | {"state": "complete", "average_precision": trial.rungs[-1]}
    return asdict(trial) | {"state": "failed" if trial.error else "stopped", "average_precision": None}
