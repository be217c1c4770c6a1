"""What the model card says of a model's quality, from the held-out rows."""

from collections.abc import Iterator
from functools import partial
from itertools import starmap
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fraudray import clock
from fraudray.arguments import Progress
from fraudray.data.reading.rows import fields
from fraudray.features.examples import Examples, at
from fraudray.features.feature import Subject
from fraudray.features.feature_set import FeatureSet
from fraudray.features.neighbour_lists import list_name
from fraudray.features.wording import Wording
from fraudray.models.batch import Batch
from fraudray.models.bundle import Bundle
from fraudray.models.contract import BatchPredictor
from fraudray.reporting.card import Assessment, Importance
from fraudray.reporting.measures.groups import amount_bands, by_group
from fraudray.reporting.measures.metrics import curve_of, intervals
from fraudray.reporting.measures.team import calibration
from fraudray.runtime.tasks import run_tasks
from fraudray.training.experiments.feature_store import in_draw_order
from fraudray.training.holding_out import ValidationSplit

_ROWS_A_CLASS, _ROWS_A_CLASS_OF_NETWORK = 500, 50  # whose contributions are averaged
_MOST_COLUMNS, _MOST_GROUPS = 8, 15


def assess(model: Bundle, split: ValidationSplit, scores: np.ndarray, progress: Progress) -> Assessment:
    """Assess the held-out rows for the card. `scores` are from the fit that had not seen them, as `model` may have."""
    return run_tasks(partial(_assess, model, scores), [split], "Assessing the model", progress)[0]


def _assess(model: Bundle, scores: np.ndarray, split: ValidationSplit) -> Assessment:
    features, timeline = split.features, split.store.timeline()
    held_out = timeline.held_out(split.fold)
    [examples] = split.store.examples(timeline, [held_out], features.layout.width)
    index = timeline.index.take(in_draw_order(timeline.index, held_out))
    most = _ROWS_A_CLASS_OF_NETWORK if model.is_neural else _ROWS_A_CLASS
    return assess_rows(model.predictor, features, examples, index, scores, model.manifest.threshold, most)


def assess_rows(
    predictor: BatchPredictor,
    features: FeatureSet,
    examples: Examples,
    index: pa.Table,
    scores: np.ndarray,
    threshold: float,
    most: int = _ROWS_A_CLASS,
) -> Assessment:
    """Assess any labelled rows in draw order, with their part of the timeline's `index`."""
    alerts, labels, weights = scores >= threshold, examples.labels, examples.weights
    rows = pd.DataFrame(
        {"score": scores, "alert": alerts, "label": labels} | ({} if weights is None else {"weight": weights})
    )
    importances = _importances(predictor, features, examples, most)
    segments = dict(_own_segments(features, examples.features, [feature.name for feature in importances]))
    if features.spec.uses_history and features.reads_past:
        segments["the card's past"] = pd.Categorical(np.where(index["has_past"], "earlier rows", "no earlier row"))
    if features.spec.time:
        mondays = (clock.local_days(index["order"].to_numpy(), features.spec.timezone) + 3) // 7 * 7 - 3
        segments["week"] = pd.Categorical(mondays).rename_categories(lambda day: f"from {clock.day_of(day)}")
    return Assessment(
        intervals=intervals(scores, alerts, labels, index["card"].to_numpy() if features.spec.card else None, weights),
        curve=curve_of(scores, labels, weights),
        calibration=calibration(rows),
        importances=importances,
        segments={name: _measured(rows, groups) for name, groups in segments.items()},
    )


def _importances(predictor: BatchPredictor, features: FeatureSet, examples: Examples, most: int) -> list[Importance]:
    """From the first rows of each class, which are a random sample. The most important feature comes first."""

    def means(label: int) -> np.ndarray:
        """A class's mean contributions, and their mean sizes."""
        rows = np.flatnonzero(examples.labels == label)[:most]
        parts = _by_name(features, predictor.attributions(Batch.of(examples.features[rows], features.layout)))
        return np.asarray(np.average([parts, np.abs(parts)], axis=1, weights=at(examples.weights, rows)))

    (others, others_sizes), (frauds, frauds_sizes) = means(0), means(1)
    sizes = (others_sizes + frauds_sizes) / 2
    columns = (sizes / (sizes.sum() or 1), frauds, others)
    keys = [Subject.LOOKALIKES if feature.is_lookalike else feature.key for feature in features.definitions]
    lists = features.neighbours.lists if features.neighbours else []
    names, keys = [*features.names, *starmap(list_name, lists)], [*keys, *(key for key, _ in lists)]
    importances = map(Importance, names, keys, *(column.tolist() for column in columns))
    return sorted(importances, key=lambda feature: -feature.share)


def _by_name(features: FeatureSet, parts: np.ndarray) -> np.ndarray:
    """Attributions with one column for each feature, and then one for each list of neighbours."""
    batch = Batch.of(parts, layout := features.layout)
    return np.hstack([parts[:, : layout.named], batch.neighbours.sum(axis=(2, 3))])


def _own_segments(features: FeatureSet, matrix: np.ndarray, ranked: list[str]) -> Iterator[tuple[str, pd.Categorical]]:
    """By amount, and by the categorical columns that matter most. Values are those of the model's vocabularies."""
    wording, spec = Wording(features), features.spec
    if "amount" in features.names:
        unit = f" in {spec.reporting_currency}" if spec.reporting_currency else ""
        yield f"amount{unit}", amount_bands(matrix[:, features.names.index("amount")])
    columns = {field.role: field.column for field in fields(spec)}
    for name in [name for name in ranked if name in features.vocabularies][:_MOST_COLUMNS]:
        column = features.names.index(name)
        # Codes rise as values get rarer, and the last is for all those outside the vocabulary.
        rare = min(_MOST_GROUPS, len(features.vocabularies[name]))
        codes = np.nan_to_num(np.minimum(matrix[:, column], rare), nan=rare + 1).astype(int)
        texts = [*(wording.value(column, code) for code in range(rare)), "(all others)", "(empty)"]
        groups = pd.Categorical(texts, categories=pd.Index(dict.fromkeys(texts))).take(codes)
        yield f"column {columns[name]}", groups


def _measured(rows: pd.DataFrame, groups: pd.Categorical) -> list[dict[str, Any]]:
    return by_group(rows, groups.codes, groups.categories.__getitem__)
