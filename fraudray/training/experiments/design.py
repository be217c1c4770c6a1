"""The candidates of a comparison, and the folds that judge them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from fraudray import clock
from fraudray.arguments import Names
from fraudray.config.options.training import CompareOptions
from fraudray.config.specs import Spec
from fraudray.errors import FraudrayError, suggestion
from fraudray.models.contract import Model
from fraudray.models.registry import configure, parameters_named
from fraudray.training.experiments.feature_store import FeatureStore
from fraudray.training.folds import Fold, RandomOrder

_USUAL_FOLDS = {"time": 1, "rolling": 4, "stratified": 1, "kfold": 5}
_TEST_SHARE, _BACKTESTED = 0.2, 0.5
MOST_RUNS = 10_000


@dataclass(frozen=True)
class Candidate:
    """A model with its settings, under the name that the leaderboard shows."""

    name: str
    model: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    trials: int = 0  # of tuning, on rows before every test row
    first_trial: Mapping[str, Any] = field(default_factory=dict)

    def with_settings(self, settings: Mapping[str, Any]) -> "Candidate":
        """A copy that also has those of the settings that its model knows."""
        by_length = sorted(settings, key=lambda key: key.count("."))
        taken = {name: settings[key] for key in by_length for name in parameters_named(self.model, key)}
        first_trial = {
            k: v for k, v in self.first_trial.items() if taken.keys().isdisjoint(parameters_named(self.model, k))
        }
        return replace(self, settings={**self.settings, **taken}, first_trial=first_trial)

    @property
    def families(self) -> list[str]:
        return [family.name for member in self.members() for family in member.families]

    def members(self, repeat: int = 0) -> list[Model]:
        members = configure(self.model, self.settings)
        seeds = dict.fromkeys(parameters_named(self.model, "seed"), members[0].families[0].seed + repeat)
        return configure(self.model, {**self.settings, **seeds}) if repeat else members


def refuse_untaken(models: Sequence[str], settings: Mapping[str, Any]) -> None:
    for key in settings:
        if not any(parameters_named(model, key) for model in models):
            raise FraudrayError(f"None of the models has a parameter '{key}'. See `fraudray models`.")


def candidates_of(options: CompareOptions) -> list[Candidate]:
    """Every model with every sampler. A setting goes to the models that have it."""
    models, samplers, settings = _listed(options.models), _listed(options.samplers), options.settings or {}
    if options.trials < 0:
        raise FraudrayError("--trials cannot be negative.")
    if not models:
        raise FraudrayError("--models names no model. Write it as lightgbm,xgboost.")
    refuse_untaken(models, settings)
    if samplers and any(key.rpartition(".")[2] == "sampler" for key in settings):
        raise FraudrayError("Give either --samplers or --set sampler=..., not both.")
    variants = {f" ({sampler})": {"sampler": sampler} for sampler in samplers} or {"": {}}
    return [
        Candidate(model + suffix, model, variant, options.trials).with_settings(settings)
        for model in dict.fromkeys(models)
        for suffix, variant in variants.items()
    ]


def _listed(names: Names) -> list[str]:
    joined = names if isinstance(names, str) else ",".join(names)
    return [name for name in joined.lower().replace(" ", "").split(",") if name]


@dataclass(frozen=True)
class Design:
    """How a comparison splits the rows, and how often."""

    split: str
    folds: int
    repeats: int
    test_share: float  # of each fold
    label_delay: int

    @classmethod
    def of(cls, split: str, folds: int = 1, repeats: int = 1, label_delay: int = 0) -> "Design":
        """A design with the usual share of the rows in each fold's test."""
        share = 1 / max(folds, 1) if split == "kfold" else min(_TEST_SHARE, _BACKTESTED / max(folds, 1))
        return cls(split, folds, repeats, share, label_delay)

    @classmethod
    def checked(cls, spec: Spec, options: CompareOptions) -> "Design":
        folds, repeats, test_share = options.folds, options.repeats, options.test_share
        split = (options.split or ("time" if spec.time else "stratified")).lower().replace("-", "")
        if split not in _USUAL_FOLDS:
            raise FraudrayError(f"There is no split '{split}'; {suggestion(split, _USUAL_FOLDS)}")
        try:
            delay = clock.duration(options.label_delay or spec.label_delay or "0s")
        except ValueError as error:
            raise FraudrayError(f"--label-delay: {error}.") from None
        design = cls.of(split, _USUAL_FOLDS[split] if folds is None else folds, repeats, delay)
        design = design if test_share is None else replace(design, test_share=test_share)
        faults = {
            "--repeats must be at least 1.": repeats < 1,
            "--test-share must be between 0 and 1, such as 0.2.": test_share is not None and not 0 < test_share < 1,
            "--folds needs --split rolling or kfold.": _USUAL_FOLDS[split] == 1 and design.folds != 1,
            f"--split {split} needs at least 2 --folds.": _USUAL_FOLDS[split] > 1 and design.folds < 2,
            f"--split {split} needs a spec with a 'time' column.": not design.is_random and not spec.time,
            f"The spec's features use labels that are {spec.label_delay} old. Change its label_delay, and leave out "
            "--label-delay.": spec.uses_labels and delay != spec.label_delay_span,
            "--test-share is not for kfold, and rolling periods cannot add up to over 0.8.": test_share is not None
            and (split == "kfold" or (split == "rolling" and design.test_share * design.folds > 0.8)),
            "A label delay needs a split by time, or later labels would reach earlier rows. Use --split time or "
            "rolling.": design.is_random and delay > 0,
        }
        for fault in filter(faults.get, faults):
            raise FraudrayError(fault)
        return design

    @property
    def runs(self) -> int:
        """How many runs each candidate has."""
        return self.folds * self.repeats

    @property
    def untested(self) -> float:
        """The share of the rows that come before every test period."""
        return 0 if self.is_random else 1 - self.test_share * self.folds

    @property
    def is_random(self) -> bool:
        return self.split in ("stratified", "kfold")

    def cut(self, store: FeatureStore) -> list[list[Fold]]:
        """For each repeat, its folds. Only random splits differ from one repeat to the next."""
        if not self.is_random:
            return [store.timeline().latest(self.test_share * self.folds, self.folds, self.label_delay)] * self.repeats
        return [
            [
                store.timeline(RandomOrder(repeat, fold / self.folds)).last_of_shuffle(self.test_share)
                for fold in range(self.folds)
            ]
            for repeat in range(self.repeats)
        ]
