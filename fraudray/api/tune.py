"""`tune`: search a model's settings on the training rows, and publish the best as a model folder."""

from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from fraudray.api.public import BESIDE_OUT, verb
from fraudray.config.options.training import TuneOptions
from fraudray.models.registry import configure
from fraudray.models.tracking.runs import log_model
from fraudray.results import Result
from fraudray.training.experiments.spaces import extremes
from fraudray.training.holding_out import hold_out
from fraudray.training.model_folder import KIND, TrainResult, fit_model, publish_model
from fraudray.training.progress import Stopwatch
from fraudray.training.resources import TrainingResources
from fraudray.training.rows import LabelledData
from fraudray.training.searching import SearchPlan, write_trials
from fraudray.training.trials import Workspace


@dataclass(frozen=True, repr=False)
class TuneResult(Result):
    """What `tune` returns.

    Attributes
    ----------
    trained
        The model that was trained with the best settings.
    best
        The best of the trials that ran every fold.
    trials
        Every trial as in trials.json: its `number`, `settings`, `state` (complete, stopped or failed), `rungs` (its
        value after each step), `average_precision`, `seconds`, `cpu_seconds` and `error`.
    warnings
        Those of `trained`, which also tell of trials that failed.
    """

    trained: TrainResult
    best: dict[str, Any]
    trials: list[dict[str, Any]]
    warnings: list[str] = field(default_factory=list)

    _in_repr = ("trials", "trained")

    def _shown(self, name: str) -> Any:
        return len(self.trials) if name == "trials" else self.trained

    def __fspath__(self) -> str:
        return str(self._noted("uri") or self.trained.out)

    def to_pandas(self) -> pd.DataFrame:
        """A row for each trial, with a column for each setting, such as `settings.num_leaves`."""
        return pd.json_normalize(self.trials)


@verb(TuneOptions, versions_in=BESIDE_OUT)
def tune(options: TuneOptions) -> TuneResult:
    """Search a model's settings on the training rows, and publish the best as a model folder.

    After an interruption, the same call carries the search on.

    Returns
    -------
    TuneResult
        The trained model, the best trial, and every trial.

    Raises
    ------
    FraudrayError
        The options, the space or the data cannot be used, or every trial failed.
    RunError
        The cluster or the object store went on failing, or a fit waited 15 minutes for its GPUs or CPUs.

    Examples
    --------
    >>> tuned = fraudray.tune("dumps", until="2025-02-15", trials=4, out="tuned")
    >>> tuned.best["settings"]
    """
    options = replace(options, progress=(stopwatch := Stopwatch(options.progress)))
    plan = SearchPlan.checked(options)
    possible = extremes(plan.model, plan.settings, plan.search.space)
    resources = TrainingResources.checked(possible, options.workers, options.gpus, options.cpus)
    data = LabelledData.checked(options)
    with resources.staged(options, KIND, data.locations) as staging:
        staging.begin(data.plan | plan.method | {"drop_entities": options.drop_entities, "rows": options.sample_rows})
        limit = resources.sample_limit(options.sample_rows, for_trials=True)
        rows = data.build(staging.scratch, resources.families, limit, options.progress)
        split = hold_out(rows, options)
        workspace = Workspace(split.store, resources, staging.done)
        search = plan.run(workspace, split.fold, data.spec.label_delay_span, options.progress)
        write_trials(plan, search, data.spec.hindsight, staging.result)
        best = configure(plan.model, {**plan.settings, **search.best["settings"]})
        model = fit_model(best, rows, split, resources, options)
        model.warnings.extend(search.warnings)
        trained = publish_model(model, staging)
    trained.seconds.update(stopwatch.seconds())
    trained.warnings.extend(log_model(trained.out, search.trials))
    return TuneResult(trained, search.best, search.trials, trained.warnings)
