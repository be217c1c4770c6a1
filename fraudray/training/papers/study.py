"""What a study is made of."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fraudray.config.specs import Spec
from fraudray.features.feature_set import FeatureSet
from fraudray.training.experiments.design import Candidate, Design
from fraudray.training.experiments.feature_store import FeatureStore
from fraudray.training.papers.protocols import Protocol

Figures = Mapping[str, Mapping[str, float]]  # by candidate, then by measure


def as_it_is(spec: Spec) -> Spec:
    return spec


def without_past(spec: Spec) -> Spec:
    """The spec with no feature from any other row."""
    of_the_past = ("card", "entities", "tracked", "aggregates", "hindsight", "label_delay")
    return spec.model_copy(update={key: Spec.model_fields[key].default for key in of_the_past})


@dataclass(frozen=True)
class Experiment:
    """One of a paper's comparisons, with the figures that the paper gives for it."""

    title: str
    candidates: Sequence[Candidate]
    measures: Sequence[str]
    figures: Figures  # the paper's; what it does not give is left out
    features: Callable[[Spec], Spec] = as_it_is
    folds: int = 1
    repeats: int = 1
    contest: Sequence[str] = ()  # candidates among which to name the winner by ROC AUC

    def design(self, leaky: bool, label_delay: int) -> Design:
        splits = ("stratified", "kfold") if leaky else ("time", "rolling")
        return Design.of(splits[self.folds > 1], self.folds, self.repeats, 0 if leaky else label_delay)


@dataclass(frozen=True)
class Study:
    """A paper's experiments, its protocol, and the ways in which our run of them differs."""

    subject: str
    spec: str  # of the paper's data; its figures are for that alone
    protocol: Protocol
    experiments: Sequence[Experiment]
    notes: Sequence[str]
    reductions: Sequence[str]
    most_rows: int | None = None
    sample_note: str = ""  # one more reduction, which holds only with `most_rows`
    leaky_settings: Mapping[str, Any] = field(default_factory=dict)
    leak_free_settings: Mapping[str, Any] = field(default_factory=dict)  # the protocol's steps, on training rows only
    exhibits: Callable[[FeatureStore, FeatureSet], dict[str, Any]] = lambda store, features: {}

    @property
    def all_reductions(self) -> list[str]:
        return [*self.reductions, self.sample_note] if self.most_rows and self.sample_note else list(self.reductions)

    def candidates(self, experiment: Experiment, leaky: bool, settings: Mapping[str, Any]) -> list[Candidate]:
        own = self.leaky_settings if leaky else self.leak_free_settings
        return [candidate.with_settings(own).with_settings(settings) for candidate in experiment.candidates]
