"""What the card and each entity add on the latest training rows, and which of them a model does without."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fraudray.evaluation.folds import END, Timeline
from fraudray.evaluation.metrics import Curve, curve_of
from fraudray.experiments.feature_store import FeatureStore
from fraudray.experiments.trainers import FoldRows
from fraudray.features.feature_set import FeatureSet, key_of
from fraudray.forest.importing import from_lightgbm
from fraudray.forest.scorer import ForestScorer

_JUDGED_ON = 0.3  # the share of frauds, the latest. A tenth may hold none of the attacks that an entity shows.
_FRAUDS_TO_MEASURE, FRAUDS_TO_DROP = 20, 200  # among the judged rows
# The probes learn from a sample and are judged on one, so their time and memory do not grow with the table.
_MOST_FRAUDS, _LEGITIMATE_A_FRAUD, _LEGITIMATE_LEARNT, _LEGITIMATE_JUDGED = 20_000, 10, (20_000, 100_000), 150_000
_PROBE = {"objective": "binary", "learning_rate": 0.1, "max_delta_step": 2.0, "lambda_l2": 5.0, "max_bin": 63}
_PROBE |= {"feature_fraction": 0.5, "deterministic": True, "force_col_wise": True, "verbosity": -1}
_PROBE_TREES = 150
_NEGLIGIBLE = 0.01  # of the average precision, or of what it lacks to 1


@dataclass(frozen=True)
class EntityChoice:
    """Which keys, of the card and the entities, are dropped, and why."""

    worth: dict[str, float] = field(default_factory=dict)  # the average precision lost without this key alone
    dropped: tuple[str, ...] = ()
    frauds: int = 0  # that the worth was measured on

    def record(self) -> dict[str, Any]:
        """As manifests and results have it."""
        entities = {key: {"worth": worth, "kept": key not in self.dropped} for key, worth in self.worth.items()}
        return {"entities": entities, "entities_judged_on": self.frauds} if entities else {}

    def applied_to(self, store: FeatureStore, features: FeatureSet) -> FeatureStore:
        """The store of `features` as a model without the dropped keys reads it."""
        kept = features.without(self.dropped)
        places = tuple(map(features.names.index, kept.names))
        return store.with_columns(places, kept.layout, kept.coded_like) if self.dropped else store


def choose_entities(rows: FoldRows, features: FeatureSet, threads: int = 1) -> EntityChoice:
    """Fit small LightGBM probes with and without each key, on the fold's training rows alone."""
    import lightgbm  # scoring does without it

    timeline, layout, keys = rows.timeline(), rows.store.layout, features.keys
    is_known, is_fraud = timeline.order < rows.fold.validation_until, timeline.labels == 1
    fraud_times = np.sort(timeline.order[is_known & is_fraud & timeline.natural])
    is_late = timeline.order >= fraud_times[int(len(fraud_times) * (1 - _JUDGED_ON))]
    early, late = is_known & ~is_late, is_known & is_late & timeline.natural
    counts = [np.sum(part & (is_fraud == label)) for part in (early, late) for label in (0, 1)]
    if not keys or min(counts) < _FRAUDS_TO_MEASURE:
        return EntityChoice()

    legitimate = int(np.clip(_LEGITIMATE_A_FRAUD * counts[1], *_LEGITIMATE_LEARNT))
    samples = [_sample(timeline, early, legitimate), _sample(timeline, late, _LEGITIMATE_JUDGED)]
    learnt, judged = rows.examples(timeline, samples, steps=0)
    weights = counts[2:] / np.bincount(judged.labels)

    def precision_without(left_out: Collection[str]) -> float:
        columns = [i for i, name in enumerate(features.names[: layout.own]) if key_of(name) not in left_out]
        if not columns:
            return 0
        coded = [place for place, column in enumerate(columns) if layout.codes[column]]
        train = lightgbm.Dataset(learnt.features[:, columns], learnt.labels, categorical_feature=coded)
        probe = lightgbm.train(_PROBE | {"num_threads": threads}, train, _PROBE_TREES)
        margins = ForestScorer(from_lightgbm(probe.model_to_string())).margins(judged.features[:, columns])
        curve = curve_of(margins, judged.labels)
        return Curve(curve.frauds * weights[1], curve.others * weights[0]).average_precision

    return eliminate(keys, precision_without, int(counts[3]))


def eliminate(keys: Sequence[str], precision_without: Callable[[Collection[str]], float], frauds: int) -> EntityChoice:
    """Drop keys one at a time, the least useful first, while the model stays as good as the best so far.

    A device and its IP each seem worthless beside the other. So each is tried again without those already dropped.
    """
    best = whole = precision_without(())
    alone = {key: precision_without([key]) for key in keys}
    negligible = _NEGLIGIBLE * min(whole, 1 - whole)
    useless = [key for key in keys if alone[key] >= whole - negligible and frauds >= FRAUDS_TO_DROP]
    dropped: list[str] = []
    worth = {key: whole - alone[key] for key in keys}
    for key in sorted(useless, key=worth.__getitem__):
        found = precision_without([*dropped, key]) if dropped else alone[key]
        if found >= best - negligible:
            dropped.append(key)
            best = max(best, found)
        else:
            worth[key] = best - found
    return EntityChoice(worth, tuple(dropped), frauds)


def _sample(timeline: Timeline, rows: np.ndarray, legitimate: int) -> np.ndarray:
    """A mask of about this many of the legitimate rows, and of the frauds up to their limit."""
    chances = np.array([legitimate, _MOST_FRAUDS]) / np.bincount(timeline.labels[rows])
    return rows & (timeline.index["draw"].to_numpy() <= END * chances[timeline.labels])
