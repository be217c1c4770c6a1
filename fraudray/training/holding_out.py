"""What is settled before a model is fitted: the held-out rows, the entities that it reads, and its rows' profile."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fraudray.config.options.training import ModelOptions
from fraudray.data.coverage import LONGEST_GAP, longest_usual_gap
from fraudray.features.feature_set import FeatureSet
from fraudray.features.profile import Profile
from fraudray.runtime.tasks import run_tasks
from fraudray.training.experiments.entity_choice import EntityChoice, choose_entities
from fraudray.training.experiments.feature_store import FeatureStore
from fraudray.training.experiments.trainers import FoldRows
from fraudray.training.folds import Fold, Timeline
from fraudray.training.rows import TrainingRows
from fraudray.training.side_by_side import side_by_side

ROWS_PROFILED = 100_000


@dataclass(frozen=True)
class ValidationSplit:
    """Which rows are held out, which features are kept, and what the manifest records about the training rows."""

    fold: Fold
    entities: EntityChoice
    features: FeatureSet  # less those of the dropped entities, as is the store
    store: FeatureStore
    facts: dict[str, Any]
    profile: Profile


def hold_out(rows: TrainingRows, options: ModelOptions) -> ValidationSplit:
    """Choose the latest rows, which stop the training and set the threshold, and the entities worth keeping."""
    work = partial(_split, drop_entities=options.drop_entities)
    return run_tasks(work, [rows], "Holding out the latest rows, and weighing entities", options.progress)[0]


def _split(rows: TrainingRows, drop_entities: bool) -> ValidationSplit:
    timeline, is_timed = rows.store.timeline(), bool(rows.features.spec.time)
    fold, totals = timeline.fold(), rows.totals
    rows.refuse_unreported_frauds()
    timed = {"first_time": totals.first_time, "last_time": totals.last_time, "validation_from": fold.validation_from}
    facts = {
        **(timed if is_timed else {}),
        "longest_gap": longest_usual_gap(rows.days) if is_timed else LONGEST_GAP,
        "rows_a_day": rows.days.typical_day,
        "without_card": totals.without_card / totals.rows,
        # Among the held-out rows, whose cards have had longest to build a past.
        "without_past": timeline.share(~timeline.index["has_past"].to_numpy(), timeline.held_out(fold)),
        "rows": totals.rows,
        "frauds": totals.frauds,
        "labelled_share": rows.labelled_share,
        "labels": rows.lineage,
        "lookups": rows.lookups,
    }
    entities = EntityChoice()
    if drop_entities:
        entities = choose_entities(FoldRows(rows.store, fold), rows.features, partial(side_by_side, 1))
    kept = replace(
        rows, store=entities.applied_to(rows.store, rows.features), features=rows.features.without(entities.dropped)
    )
    return ValidationSplit(fold, entities, kept.features, kept.store, facts, _profile(kept, timeline, fold))


def _profile(rows: TrainingRows, timeline: Timeline, fold: Fold) -> Profile:
    """The profile of a sample of the rows that have a whole look-back behind them, as a nightly run's rows do."""
    start = min(timeline.order.min() + rows.features.spec.past_span, fold.validation_from)
    chosen = timeline.evenly_drawn(timeline.natural & (timeline.order >= start), ROWS_PROFILED)
    [sample] = rows.store.examples(timeline, [chosen], rows.store.layout.own)
    return Profile.of(rows.features, np.asfortranarray(sample.features), rows.input_counts)
