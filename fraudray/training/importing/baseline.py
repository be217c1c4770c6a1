"""What a trained model knows of its rows, for an imported one: from `--data`, or as little as is safe to assume."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from fraudray import clock
from fraudray.config.options.exchanging import ImportOptions
from fraudray.config.specs import Spec
from fraudray.data.coverage import LONGEST_GAP, longest_usual_gap
from fraudray.data.keys import NO_KEY
from fraudray.data.reading.listing import as_list, list_files
from fraudray.data.reading.rows import has_role
from fraudray.data.reading.source import inspect_all
from fraudray.data.storage.location import Location
from fraudray.errors import FraudrayError
from fraudray.features.feature_set import FeatureSet
from fraudray.features.profile import Profile
from fraudray.models.batch import Batch
from fraudray.models.bundle import Training
from fraudray.models.calibration import choose_threshold, sigmoid
from fraudray.models.contract import Files
from fraudray.models.ensemble import load_predictor
from fraudray.models.imported import Imported
from fraudray.models.lightgbm import LightGBM
from fraudray.reporting.card import Assessment
from fraudray.reporting.measures.metrics import measure
from fraudray.runtime.resources import memory_for
from fraudray.runtime.tasks import run_tasks
from fraudray.training.assessing import assess_rows
from fraudray.training.experiments.feature_store import in_draw_order
from fraudray.training.folds import STANDS_FOR
from fraudray.training.holding_out import ROWS_PROFILED
from fraudray.training.rows import LabelledData, TrainingRows
from fraudray.training.sample_size import SampleLimit

DEFAULT_THRESHOLD = 0.5
_NEEDS_PROFILE = [
    "drift of the features, scores and alert rate",
    "the size and sign of amounts against training",
    "the shares of empty values against training",
    "the hours of the day against training",
]
_NEEDS_COUNTS = ["a day's rows against training", "the share of rows without a card, or without its past"]
_NO_LABEL = "label_not_given"
_FEW_FRAUDS = 20


@dataclass(frozen=True)
class ImportBaseline:
    """The parts of the manifest and the card that do not come from the model's file."""

    features: FeatureSet
    training: Training
    threshold: float = DEFAULT_THRESHOLD
    profile: Profile | None = None
    validation: dict[str, Any] = field(default_factory=dict)
    checks_off: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    assessment: Assessment | None = None


def assumed(features: FeatureSet, table: Training | None) -> ImportBaseline:
    """The baseline without `--data`. It takes what the model of `--features-of` recorded about the `table`."""
    unknown: dict[str, Any] = {"workers": [], "alert_rate": None, "files": []}
    if table is None:
        training = Training(longest_gap=LONGEST_GAP, rows=0, frauds=0, **unknown)
        return ImportBaseline(features, training, checks_off=_NEEDS_PROFILE + _NEEDS_COUNTS)
    not_its_own = dict.fromkeys(("first_time", "last_time", "validation_from", "settings"))
    return ImportBaseline(features, table.model_copy(update=unknown | not_its_own), checks_off=_NEEDS_PROFILE)


def checked_data(options: ImportOptions, spec: Spec) -> LabelledData:
    """`--data`. If it has no labels, its rows are read as legitimate, which gives a profile and no best F1."""
    listing = list_files(options.data)
    has_labels = as_list(options.labels) or any(
        has_role(source, spec, "label") for source in inspect_all(listing.files, spec)
    )
    if not has_labels and not spec.uses_labels:
        constant = f'CASE WHEN "{spec.input_columns[0]}" IS NULL THEN 0 ELSE 0 END'
        changes = {"label": _NO_LABEL, "derive": spec.derive | {_NO_LABEL: constant}, "label_maturity": None}
        spec = spec.model_copy(update=changes)
    return LabelledData.checked(replace(options, spec=spec, features_of=None), listing)


def measured(
    data: LabelledData, features: FeatureSet, files: Files, scratch: Location, options: ImportOptions
) -> ImportBaseline:
    """The baseline from the rows of `--data`, whose features are built as `train` builds them."""
    reading = features.model_copy(update={"spec": data.spec})
    limit = SampleLimit(options.sample_rows, memory_for(1))
    rows = data.build(scratch, [LightGBM.model_validate({})], limit, options.progress, reading)
    [baseline] = run_tasks(partial(_measure, files, options.alert_rate), [rows], "Scoring --data", options.progress)
    spec = features.spec.model_copy(
        update={"recorded_formats": data.spec.recorded_formats, "lookups": data.spec.lookups}
    )
    return replace(baseline, features=features.model_copy(update={"spec": spec}))


def _measure(files: Files, alert_rate: float | None, rows: TrainingRows) -> ImportBaseline:
    timeline, features, warnings = rows.store.timeline(), rows.features, list(rows.warnings)
    chosen, is_timed = timeline.natural, bool(features.spec.time)
    if not chosen.any():
        raise FraudrayError("No row of --data has a label. Give --labels, or files without the label's column.")
    # As a night's rows do, those that are measured have a whole look-back behind them.
    if features.reads_past and rows.data.span.start <= clock.EARLIEST:  # with --since, earlier rows are history
        settled = chosen & (timeline.order >= timeline.order.min() + features.spec.past_span)
        chosen = settled if settled.any() else chosen
    drawn = timeline.evenly_drawn(chosen, ROWS_PROFILED)
    everything, sample = rows.store.examples(timeline, [chosen, drawn], len(features.names))
    places, predictor = in_draw_order(timeline.index, chosen), load_predictor([Imported.name], files)
    scores, labels = sigmoid(predictor.log_odds(Batch.of(everything.features, features.layout))), everything.labels
    frauds, weights = int(labels.sum()), everything.weights
    has_both = 0 < frauds < len(labels)
    if has_both and alert_rate is None:
        rows.refuse_unreported_frauds()
    threshold = choose_threshold(scores, labels, alert_rate, weights) if has_both or alert_rate else DEFAULT_THRESHOLD
    if alert_rate is None and not has_both:
        warnings.append("The threshold is 0.5, since --data lacks frauds or legitimate rows. --alert-rate needs none.")
    elif alert_rate is None and frauds < _FEW_FRAUDS:
        warnings.append(f"The threshold rests on only {frauds} fraud(s).")
    # `evaluate` leaves out the rows whose labels chose the threshold.
    is_fitted, times = has_both and alert_rate is None, timeline.order[chosen]
    training = Training(
        first_time=int(times.min()) if is_fitted and is_timed else None,
        last_time=rows.totals.last_time if is_fitted and is_timed else None,
        longest_gap=longest_usual_gap(rows.days) if is_timed else LONGEST_GAP,
        rows_a_day=rows.days.typical_day,
        without_card=timeline.share(timeline.index["card"].to_numpy() == NO_KEY, chosen),
        without_past=timeline.share(~timeline.index["has_past"].to_numpy(), chosen),
        labelled_share=rows.labelled_share,
        rows=timeline.count(chosen),
        frauds=timeline.count(chosen & (timeline.labels == 1)),
        workers=[],
        alert_rate=alert_rate,
        files=rows.data.plan["inputs"] if is_fitted else [],
        labels=rows.lineage if frauds else None,
        lookups=rows.lookups,
    )
    profile = Profile.of(features, np.asfortranarray(sample.features), rows.input_counts)
    profile = profile.with_scores(scores, threshold, timeline.column(STANDS_FOR, places))
    if not has_both:
        return ImportBaseline(features, training, threshold, profile, warnings=warnings)
    assessment = assess_rows(predictor, features, everything, timeline.index.take(places), scores, threshold)
    validation = measure(scores, scores >= threshold, labels, weights)
    return ImportBaseline(features, training, threshold, profile, validation, [], warnings, assessment)
