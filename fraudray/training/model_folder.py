"""The stages from feature rows to a published model: hold rows out, fit, calibrate, and write the folder."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import metadata
from typing import Any

import numpy as np

from fraudray.arguments import Progress
from fraudray.evaluation.calibration import Calibration, choose_threshold
from fraudray.evaluation.folds import END, Fold, Timeline
from fraudray.evaluation.metrics import measure
from fraudray.evaluation.profile import Profile
from fraudray.experiments.trainers import FoldRows
from fraudray.features.coverage import LONGEST_GAP, longest_usual_gap
from fraudray.features.keys import NO_KEY
from fraudray.models.bundle import MANIFEST, Manifest, Training, save_bundle
from fraudray.models.cascade import cascade_warnings
from fraudray.models.contract import ADAPTED_FILE, SAMPLING_FILE, Files, Model
from fraudray.models.ensemble import train_members
from fraudray.models.subsampled import subsampling_warnings
from fraudray.options.training import ModelOptions
from fraudray.runtime.tasks import run_tasks
from fraudray.storage.publishing import Staging
from fraudray.training.fitting import RayTrainer
from fraudray.training.resources import TrainingResources
from fraudray.training.rows import TrainingRows
from fraudray.version import __version__

KIND = "a model"
_LIBRARIES = {"ray", "numpy", "pyarrow", "numba", "lightgbm", "xgboost", "scikit-learn", "ngboost"}
_NEURAL_LIBRARIES = {"torch", "transformers", "pytorch-tabnet"}
_FEW_FRAUDS = 20
_ROWS_PROFILED = 100_000


@dataclass(frozen=True)
class TrainResult:
    """What `train` returns.

    Attributes
    ----------
    out
        The model folder.
    model
        The model's name, such as `lightgbm+xgboost`.
    model_id
        The id that the model's scores carry.
    spec
        The name of the spec that read the rows.
    rows, frauds
        How many it was trained on, those held out included.
    threshold
        The score from which a row is an alert.
    validation
        Measures on the held-out rows, such as `average_precision`, `precision` and `recall`.
    sampling
        For each member that has a sampler, what it did.
    warnings
        What was left out, and what makes the model less sure.
    labels
        Sentences on the labels that were read, and on how long they were waited for.
    """

    out: str
    model: str
    model_id: str
    spec: str
    rows: int
    frauds: int
    threshold: float
    validation: dict[str, Any]
    sampling: dict[str, dict[str, Any]]
    warnings: list[str]
    labels: list[str]


@dataclass(frozen=True)
class ValidationSplit:
    """Which rows are held out, and what the manifest records about the training rows."""

    fold: Fold
    facts: dict[str, Any]
    profile: Profile


@dataclass(frozen=True)
class FittedModel:
    """A model's manifest and weights, not yet written."""

    manifest: Manifest
    files: Files
    warnings: list[str]


def hold_out(rows: TrainingRows, progress: Progress) -> ValidationSplit:
    """Choose the latest rows, which stop the training, calibrate the scores and choose the threshold."""
    return run_tasks(_split, [rows], "Holding out the latest rows", progress)[0]


def fit_model(
    members: Sequence[Model],
    rows: TrainingRows,
    split: ValidationSplit,
    resources: TrainingResources,
    options: ModelOptions,
) -> FittedModel:
    """Fit the members, calibrate their joint score, and choose the threshold."""
    fold, alert_rate = split.fold, options.alert_rate
    for member in members:
        member.check_frauds(fold.frauds_to_learn_from)
    members = [member.sized_for(fold.rows, fold.frauds) for member in members]
    trainer = RayTrainer(FoldRows(rows.store, fold), resources, options.progress)
    fitted = train_members(members, trainer)
    calibration = Calibration.fit(fitted.margins, trainer.labels)
    scores = calibration(fitted.margins)
    threshold = choose_threshold(scores, trainer.labels, alert_rate)
    validation = measure(scores, scores >= threshold, trainer.labels)
    training = Training(**split.facts, workers=trainer.reports, alert_rate=alert_rate, files=rows.data.plan["inputs"])
    adapted = {m.name: json.loads(fitted.files.get(f"{m.name}/{ADAPTED_FILE}", "{}")) for m in members}
    manifest = Manifest(
        members={member.name: member.model_dump() | adapted[member.name] for member in members},
        features=rows.features,
        calibration=calibration,
        threshold=threshold,
        training=training,
        validation=validation,
        profile=split.profile.with_scores(scores, threshold),
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        versions=_versions(_LIBRARIES | _NEURAL_LIBRARIES if any(m.is_neural for m in members) else _LIBRARIES),
    )
    warnings = rows.warnings + cascade_warnings(fitted.files)
    warnings += subsampling_warnings([family for member in members for family in member.families], fold.rows)
    if validation["frauds"] < _FEW_FRAUDS:
        warnings.append(f"The threshold and calibration rest on only {validation['frauds']} fraud(s).")
    return FittedModel(manifest, fitted.files, warnings)


def publish_model(model: FittedModel, staging: Staging) -> TrainResult:
    """Write the model's files beside whatever is staged already, and publish the folder."""
    manifest, bundle = model.manifest, save_bundle(model.manifest, model.files, staging.result)
    staging.publish(MANIFEST)
    reports = {name: text for name, text in model.files.items() if name.endswith(SAMPLING_FILE)}
    sampling = {name.rpartition("/")[0]: json.loads(text) for name, text in reports.items()}
    about = str(staging.out), bundle.name, bundle.id, manifest.features.spec.name
    counts = manifest.training.rows, manifest.training.frauds
    labels = manifest.training.labels.sentences if manifest.training.labels else []
    return TrainResult(*about, *counts, manifest.threshold, manifest.validation, sampling, model.warnings, labels)


def _split(rows: TrainingRows) -> ValidationSplit:
    timeline, is_timed = rows.store.timeline(), bool(rows.features.spec.time)
    fold, times = timeline.fold(), timeline.order[timeline.natural]
    rows.refuse_unreported_frauds()
    timed = {"first_time": int(times.min()), "last_time": int(times.max()), "validation_from": fold.validation_from}
    facts = {
        **(timed if is_timed else {}),
        "longest_gap": longest_usual_gap(rows.days) if is_timed else LONGEST_GAP,
        "rows_a_day": rows.days.typical_day,
        "without_card": float(np.mean(timeline.index["card"].to_numpy()[timeline.natural] == NO_KEY)),
        # Among the held-out rows, whose cards have had longest to build a past.
        "without_past": float(np.mean(~timeline.index["has_past"].to_numpy()[timeline.held_out(fold)])),
        "rows": fold.rows,
        "frauds": fold.frauds,
        "labelled_share": rows.labelled_share,
        "labels": rows.lineage,
    }
    return ValidationSplit(fold, facts, _profile(rows, timeline, fold))


def _profile(rows: TrainingRows, timeline: Timeline, fold: Fold) -> Profile:
    """The profile of a sample of the rows that have a whole look-back behind them, as a nightly run's rows do."""
    start = min(timeline.order.min() + rows.features.spec.past_span, fold.validation_from)
    chosen = timeline.natural & (timeline.order >= start)
    chosen &= timeline.index["draw"].to_numpy() <= END * min(_ROWS_PROFILED / chosen.sum(), 1.0)
    [sample] = rows.store.examples(timeline, [chosen], rows.store.layout.own)
    return Profile.of(rows.features, np.asfortranarray(sample.features), rows.input_counts)


def _versions(libraries: set[str]) -> dict[str, str]:
    versions = {"fraudray": __version__}
    for name in sorted(libraries):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
