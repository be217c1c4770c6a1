"""What the card, each entity and the look-alikes add on the latest training rows, and which a model does without."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from fraudray.features.examples import Examples
from fraudray.features.feature import Subject
from fraudray.features.feature_set import FeatureSet
from fraudray.models.contract import SideBySide
from fraudray.models.forest.importing import from_lightgbm
from fraudray.models.forest.scorer import ForestScorer
from fraudray.models.lightgbm_bins import Bins, fit_each
from fraudray.reporting.measures.metrics import Curve, curve_of
from fraudray.training.experiments.feature_store import FeatureStore
from fraudray.training.experiments.trainers import FoldRows
from fraudray.training.folds import END, Timeline

_JUDGED_ON = 0.3  # the share of frauds, the latest. A tenth may hold none of the attacks that an entity shows.
_FRAUDS_TO_MEASURE, FRAUDS_TO_DROP = 20, 200  # among the judged rows
# The probes learn from a sample and are judged on one, so their time and memory do not grow with the table.
_MOST_FRAUDS, _LEGITIMATE_A_FRAUD, _LEGITIMATE_LEARNT, _LEGITIMATE_JUDGED = 20_000, 10, (20_000, 100_000), 150_000
_PROBE = {"learning_rate": 0.2, "max_delta_step": 2.0, "lambda_l2": 5.0, "feature_fraction": 0.5}
_PROBE_BINS = {"max_bin": 63, "bin_construct_sample_cnt": 20_000, "num_threads": 1}
_PROBE_TREES = 75
_NEGLIGIBLE = 0.01  # of the average precision, or of what it lacks to 1
_FRAUDS_BY_CHANCE = 3  # two fits can differ by this many frauds' worth of average precision


@dataclass(frozen=True)
class EntityChoice:
    """Which keys, of the card and the entities, are dropped, and why. The look-alikes count as one more key."""

    worth: dict[str, float] = field(default_factory=dict)  # the average precision lost without this key alone
    dropped: tuple[str, ...] = ()
    frauds: int = 0  # that the worth was measured on

    def record(self) -> dict[str, Any]:
        """The choice in the form that manifests and results store."""
        entities = {key: {"worth": worth, "kept": key not in self.dropped} for key, worth in self.worth.items()}
        return {"entities": entities, "entities_judged_on": self.frauds} if entities else {}

    def applied_to(self, store: FeatureStore, features: FeatureSet) -> FeatureStore:
        """The store of `features` as a model without the dropped keys reads it."""
        kept = features.without(self.dropped)
        places = tuple(map({name: place for place, name in enumerate(features.columns)}.__getitem__, kept.columns))
        return store.with_columns(places, kept.layout, kept.coded_like) if self.dropped else store


@dataclass
class Probes:
    """Small LightGBM fits that do without some keys, and their average precision on later rows."""

    bins: Bins
    judged: Examples  # in random order
    weights: np.ndarray  # how many rows each judged one stands for, by label
    groups: Sequence[set[str]]  # of each column
    side_by_side: SideBySide | None = None
    _whole: ForestScorer = field(init=False)

    def without(self, choices: Sequence[Collection[str]]) -> list[float]:
        """For each choice of keys, the average precision of a probe that never saw them."""
        allowed = [np.flatnonzero(~self._columns(keys)).tolist() for keys in choices]
        size = self.bins.cells * _PROBE_TREES * len(choices)
        texts = fit_each(partial(_probe, self.bins), allowed, size, 1, self.side_by_side)
        precisions = []
        for keys, text in zip(choices, texts, strict=True):
            probe = ForestScorer(from_lightgbm(text)) if text else None
            if probe and not keys:
                self._whole = probe
            precisions.append(self._precision(probe, self.judged.features) if probe else 0)
        return precisions

    def scrambled(self, keys: Collection[str]) -> float:
        """The average precision of the probe that saw every key, with these keys' features shuffled among the rows."""
        features, columns = self.judged.features.copy(), self._columns(keys)
        features[:, columns] = np.roll(features[:, columns], 1, axis=0)
        return 0 if columns.all() else self._precision(self._whole, features)

    def _columns(self, keys: Collection[str]) -> np.ndarray:
        return np.array([not groups.isdisjoint(keys) for groups in self.groups])

    def _precision(self, probe: ForestScorer, features: np.ndarray) -> float:
        curve = curve_of(probe.margins(features), self.judged.labels, self.judged.weights)
        return Curve(curve.frauds * self.weights[1], curve.others * self.weights[0]).average_precision


def _probe(bins: Bins, columns: list[int], threads: int) -> str:
    """The text of a model that splits only on these columns, or none if there are none."""
    if not columns:
        return ""
    booster = bins.booster(_PROBE | {"interaction_constraints": [columns], "num_threads": threads})
    for _ in range(_PROBE_TREES):
        booster.update()
    return str(booster.model_to_string())


def choose_entities(rows: FoldRows, features: FeatureSet, side_by_side: SideBySide | None = None) -> EntityChoice:
    """Weigh each key on the fold's training rows alone."""
    timeline, layout = rows.timeline(), rows.store.layout
    is_known, is_fraud = timeline.order < rows.fold.validation_until, timeline.labels == 1
    fraud_times = np.sort(timeline.order[is_known & is_fraud & timeline.natural])
    is_late = timeline.order >= fraud_times[int(len(fraud_times) * (1 - _JUDGED_ON))]
    early, late = is_known & ~is_late, is_known & is_late & timeline.natural
    counts = [np.sum(part & (is_fraud == label)) for part in (early, late) for label in (0, 1)]
    if not features.keys or min(counts) < _FRAUDS_TO_MEASURE:
        return EntityChoice()
    legitimate = int(np.clip(_LEGITIMATE_A_FRAUD * counts[1], *_LEGITIMATE_LEARNT))
    samples = [_sample(timeline, early, legitimate), _sample(timeline, late, _LEGITIMATE_JUDGED)]
    learnt, judged = rows.examples(timeline, samples, layout.up_to(0))
    groups = [feature.groups for feature in features.definitions[: layout.own]]
    learnt, _ = learnt.with_classes_alike()  # heavy legitimate rows would leave the frauds too light to split on
    bins = Bins(learnt, None, layout.categorical, _PROBE_BINS)
    probes = Probes(bins, judged, counts[2:] / np.bincount(judged.labels), groups, side_by_side)
    return eliminate(features.keys + [Subject.LOOKALIKES] * bool(features.rarities), probes, int(counts[3]))


def eliminate(keys: Sequence[str], probes: Probes, frauds: int) -> EntityChoice:
    """Drop the keys that the model does not use, and then those that it clearly does as well without.

    A device and its IP each seem worthless beside the other. So each key is tried together with those already dropped.
    """
    whole, *precisions = probes.without([[], *([key] for key in keys)])
    best, alone = whole, dict(zip(keys, precisions, strict=True))
    worth = {key: whole - alone[key] for key in keys}
    if frauds < FRAUDS_TO_DROP:
        return EntityChoice(worth, (), frauds)
    # Two fits differ by chance, and losing a useful key costs more than keeping a useless one.
    negligible, chance = _NEGLIGIBLE * min(whole, 1 - whole), _FRAUDS_BY_CHANCE / frauds
    dropped: list[str] = []
    for key in sorted(keys, key=worth.__getitem__):
        if (lost := whole - probes.scrambled([*dropped, key])) <= negligible:
            dropped.append(key)
            worth[key] = min(worth[key], lost)
    for key in sorted(keys, key=worth.__getitem__):
        if key not in dropped and worth[key] + chance <= negligible:
            precision = probes.without([[*dropped, key]])[0] if dropped else alone[key]
            if best - precision + chance <= negligible:
                dropped.append(key)
                best = max(best, precision)
            else:
                worth[key] = best - precision
    return EntityChoice(worth, tuple(dropped), frauds)


def _sample(timeline: Timeline, rows: np.ndarray, legitimate: int) -> np.ndarray:
    """A mask of about this many of the legitimate rows, and of the frauds up to their limit."""
    chances = np.array([legitimate, _MOST_FRAUDS]) / np.bincount(timeline.labels[rows])
    return rows & (timeline.index["draw"].to_numpy() <= END * chances[timeline.labels])
