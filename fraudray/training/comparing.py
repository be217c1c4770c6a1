"""A comparison: every candidate on every fold of every repeat, each run a Tune trial."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import pandas as pd

from fraudray.arguments import Progress
from fraudray.data.storage.publishing import Staging, digest_of
from fraudray.errors import FraudrayError
from fraudray.features.feature_set import FeatureSet
from fraudray.models.contract import Family, Model
from fraudray.models.subsampled import subsampling_warnings
from fraudray.results import Result
from fraudray.runtime.tasks import run_tasks
from fraudray.training.experiments.design import MOST_RUNS, Candidate, Design
from fraudray.training.experiments.entity_choice import EntityChoice, choose_entities
from fraudray.training.experiments.feature_store import FeatureStore
from fraudray.training.experiments.leaderboard import rank
from fraudray.training.experiments.search import Search
from fraudray.training.experiments.spaces import extremes, load_space
from fraudray.training.experiments.trainers import FoldRows
from fraudray.training.folds import Fold
from fraudray.training.rows import TrainingRows
from fraudray.training.searching import NoTrialError, SearchPlan
from fraudray.training.side_by_side import side_by_side
from fraudray.training.trial_runner import run_trials
from fraudray.training.trials import Reached, Trial, TrialPlan, Workspace

RESULTS, REPORT = "results.json", "report.html"


@dataclass(frozen=True, repr=False)
class CompareResult(Result):
    """What `compare` and `reproduce` return.

    Attributes
    ----------
    out
        The folder that was written.
    results
        The content of its results.json.
    warnings
        What a reader of the results should know, such as models that failed.
    """

    out: str
    results: dict[str, Any]
    warnings: list[str]

    _in_repr = ("out",)

    def to_pandas(self) -> pd.DataFrame:
        """The leaderboard, best first, with columns such as `mean.average_precision`. Or a study's tables."""
        if "experiments" in self.results:
            return pd.json_normalize(self.results["experiments"], "table", "title")
        board = self.results["leaderboard"]
        return pd.json_normalize([{key: entry[key] for key in ("name", "mean", "deviation")} for entry in board])


def publish_results(results: dict[str, Any], report: str, staging: Staging) -> CompareResult:
    """Publish results.json and report.html."""
    (staging.result / RESULTS).write_json(results)
    (staging.result / REPORT).write_bytes(report.encode())
    staging.publish(RESULTS)
    return CompareResult(str(staging.out), results, results["warnings"])


@dataclass(frozen=True)
class Comparison:
    """Which candidates to compare, and on which folds."""

    candidates: Sequence[Candidate]
    design: Design
    at_half: bool = False  # alert where the raw model says 0.5, as papers do
    search: str = "optuna"
    tuning_folds: int = 3
    drop_entities: bool = False  # as `train` does, on each fold's training rows

    def members(self) -> list[Model]:
        """Every model that its runs may fit. Making them checks the settings."""
        if (runs := len(self.candidates) * self.design.runs) > MOST_RUNS:
            raise FraudrayError(f"This comparison has {runs:,} runs; the limit is {MOST_RUNS:,}.")
        members = []
        for candidate in self.candidates:
            if candidate.trials and self.design.is_random and self.design.runs > 1:
                raise FraudrayError("--trials needs rows that no fold tests on. Split by time, or give --repeats 1.")
            space = load_space(candidate.model, candidate.settings) if candidate.trials else {}
            members += candidate.members() + extremes(candidate.model, candidate.settings, space)
        return members

    def run(self, workspace: Workspace, features: FeatureSet, progress: Progress) -> dict[str, Any]:
        """Tune, train and judge the candidates, and return their ranking as results.json has it."""
        [folds] = run_tasks(self.design.cut, [workspace.store], "Cutting folds", progress)
        entities = self._entities(workspace.store, features, folds, progress)
        stores = {fold: choice.applied_to(workspace.store, features) for fold, choice in entities.items()}
        first = replace(workspace, store=stores[folds[0][0]])
        tuned = [
            self._tuned(candidate, replace(first, done=workspace.done / f"tuning-{number}"), folds[0][0], progress)
            for number, candidate in enumerate(self.candidates)
        ]
        # If a later attempt tunes to other settings, these runs must not count for it.
        workspace = replace(workspace, done=workspace.done / f"runs-{digest_of(list(map(asdict, tuned)))}")
        # Votes come last, and find their members fitted.
        runs = _Runs(self, sorted(tuned, key=lambda candidate: len(candidate.families)), folds, stores, workspace)
        plan = TrialPlan(
            "Training and judging", workspace, runs.judge, len(tuned) * self.design.runs, name_of=runs.name
        )
        summaries: dict[str, list[dict[str, Any]]] = {candidate.name: [] for candidate in tuned}
        failed: dict[str, str] = {}
        for trial in run_trials(plan, progress):
            name = runs.candidates[trial.number // self.design.runs].name
            if trial.error:
                failed.setdefault(name, trial.error)
            else:
                summaries[name].append((workspace.done / f"summary-{trial.number}.json").read_json())
        if len(failed) == len(tuned):
            workspace.done.remove()
            raise FraudrayError("Every model failed. {}: {}".format(*next(iter(failed.items()))))
        return {
            **rank({name: its_runs for name, its_runs in summaries.items() if name not in failed}),
            "failed": failed,
            "design": asdict(self.design),
            "entrants": {c.name: {"model": c.model, "settings": dict(c.settings), "trials": c.trials} for c in tuned},
            "folds": [[asdict(fold) | entities[fold].record() for fold in its_folds] for its_folds in folds],
        }

    def warnings(self, results: dict[str, Any], rows: TrainingRows, families: Sequence[Family]) -> list[str]:
        """What a reader of the results should know."""
        warnings = rows.warnings + [f"{name} failed: {error}" for name, error in results["failed"].items()]
        warnings += subsampling_warnings(families, results["folds"][0][-1]["rows"])
        if self.design.is_random and rows.data.spec.time:
            warnings.append("A random split lets models learn from the future, so these figures flatter them.")
        return warnings

    def _entities(
        self, store: FeatureStore, features: FeatureSet, folds: list[list[Fold]], progress: Progress
    ) -> dict[Fold, EntityChoice]:
        """Each fold's choice of entities, which all of its runs share."""
        choices = {fold: EntityChoice() for its_folds in folds for fold in its_folds}
        if not self.drop_entities or not features.keys:
            return choices
        rows = [FoldRows(store, fold) for fold in choices]
        choose = partial(choose_entities, features=features, side_by_side=partial(side_by_side, 1))
        made = run_tasks(choose, rows, "Weighing entities", progress)
        return dict(zip(choices, made, strict=True))

    def _tuned(self, candidate: Candidate, workspace: Workspace, fold: Fold, progress: Progress) -> Candidate:
        if not candidate.trials:
            return candidate
        search = Search(load_space(candidate.model, candidate.settings), self.search, first=dict(candidate.first_trial))
        asha = self.tuning_folds > 1
        plan = SearchPlan(candidate.model, candidate.settings, search, self.tuning_folds, asha, candidate.trials)
        try:
            best = plan.run(workspace, fold, self.design.label_delay, progress).best
        except NoTrialError:  # its own runs then say why it fails, and the others go on
            return candidate
        return replace(candidate, settings={**candidate.settings, **best["settings"]})


@dataclass(frozen=True)
class _Runs:
    """A comparison's runs. Trials are numbered by candidate, then by repeat, and then by fold."""

    comparison: Comparison
    candidates: list[Candidate]
    folds: list[list[Fold]]
    stores: dict[Fold, FeatureStore]  # without the entities that each fold drops
    workspace: Workspace

    def name(self, number: int) -> str:
        candidate, run = divmod(number, self.comparison.design.runs)
        return f"{self.candidates[candidate].name}, run {run + 1} of {self.comparison.design.runs}"

    def judge(self, trial: Trial, _: Reached) -> float:
        """Do one run, write its summary, and return its average precision."""
        candidate, its_run = divmod(trial.number, self.comparison.design.runs)
        if (first := self.workspace.trial(trial.number - its_run)) and first.error:
            raise FraudrayError(first.error)  # a candidate that has failed is not ranked, so spare its other runs
        repeat, place = divmod(its_run, self.comparison.design.folds)
        fold = self.folds[repeat][place]
        members = [member.sized_for(fold.rows, fold.frauds) for member in self.candidates[candidate].members(repeat)]
        uses = Counter(family for entrant in self.candidates for family in entrant.families)
        workspace = replace(self.workspace, store=self.stores[fold])
        run = workspace.run(members, fold, shared=[family for family in uses if uses[family] > 1])
        summary = run.summary(self.comparison.at_half) | {"repeat": repeat, "fold": place}
        (self.workspace.done / f"summary-{trial.number}.json").write_json(summary)
        return run.average_precision
