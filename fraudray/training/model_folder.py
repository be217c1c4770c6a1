"""The stages from feature rows to a published model: fit, calibrate, and write the folder."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from importlib import metadata
from typing import Any

import pandas as pd

from fraudray.config.options.training import ModelOptions
from fraudray.data.storage.publishing import Staging
from fraudray.models.bundle import MANIFEST, Bundle, Manifest, Training, save_bundle
from fraudray.models.calibration import Calibration, choose_threshold
from fraudray.models.cascade import cascade_warnings
from fraudray.models.contract import ADAPTED_FILE, CHOICE_FILE, SAMPLING_FILE, Files, Model, layout_read
from fraudray.models.ensemble import kept_members, learnt_weights, train_members
from fraudray.models.registry import settings_of
from fraudray.models.subsampled import subsampling_warnings
from fraudray.reporting.card import CARD, Assessment, render_card
from fraudray.reporting.measures.metrics import measure
from fraudray.results import Result, one_row
from fraudray.training.assessing import assess
from fraudray.training.backends import lone_worker_notes
from fraudray.training.experiments.trainers import FoldRows
from fraudray.training.fitting import RayTrainer
from fraudray.training.holding_out import ValidationSplit
from fraudray.training.resources import TrainingResources
from fraudray.training.rows import TrainingRows
from fraudray.version import __version__

KIND = "a model"
_LIBRARIES = {"ray", "numpy", "pyarrow", "numba", "lightgbm", "xgboost", "scikit-learn", "ngboost"}
_NEURAL_LIBRARIES = {"torch", "transformers", "pytorch-tabnet"}
_FEW_FRAUDS = 20


@dataclass(frozen=True, repr=False)
class TrainResult(Result):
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
        Measures on the held-out rows, such as `average_precision`, `precision` and `recall`. They are of the fit that
        had not seen those rows.
    sampling
        For each member that has a sampler, what it did.
    warnings
        What was left out, and what makes the model less sure.
    labels
        Sentences on the labels that were read, how long they were waited for, and the rows that were left out.
    choices
        What the latest training rows chose. `entities` has the `worth` of the card and of each entity, in average
        precision, and whether it was `kept`. `candidates` has, for each LightGBM member, the average precision of
        each set of parameters that was tried, and which was `chosen`. With `vote=learnt`, `vote` has each member's
        weight, and `dropped` names those with none, and a cascade's `screen` if it went with them.
    hindsight
        `"day"` if the features see the rest of each row's day, so that the measures do not compare with real-time ones.
    notes
        Sentences on how it ran, such as that a member was fitted by fewer workers than were asked for.
    seconds
        The time that each stage took.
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
    choices: dict[str, Any]
    hindsight: str | None
    notes: list[str] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict, compare=False)

    _in_repr = ("model", "model_id", "rows", "frauds", "threshold", "out")

    def to_pandas(self) -> pd.DataFrame:
        """One row: the model, its threshold, and each held-out measure, such as `validation_average_precision`."""
        facts = {name: getattr(self, name) for name in self._in_repr}
        return one_row(facts | {f"validation_{name}": value for name, value in self.validation.items()})


@dataclass(frozen=True)
class FittedModel:
    """A model's manifest and weights, not yet written."""

    manifest: Manifest
    files: Files
    warnings: list[str]
    assessment: Assessment
    notes: list[str] = field(default_factory=list)


def fit_model(
    members: Sequence[Model],
    rows: TrainingRows,
    split: ValidationSplit,
    resources: TrainingResources,
    options: ModelOptions,
) -> FittedModel:
    """Fit the members, calibrate their joint score, and choose the threshold."""
    fold, alert_rate, settings = split.fold, options.alert_rate, settings_of(members)
    for member in members:
        member.check_frauds(fold.frauds_to_learn_from)
    members = [member.sized_for(fold.rows, fold.frauds) for member in members]
    trainer = RayTrainer(FoldRows(split.store, fold), resources, options.progress)
    fitted = train_members(members, trainer)
    kept = kept_members((member.name for member in members), fitted.files)
    if dropped := [member.name for member in members if member.name not in kept]:
        # What only they read need not be computed each night.
        members = [member for member in members if member.name in kept]
        layout = layout_read((family for member in members for family in member.families), split.store.layout)
        split = replace(split, features=split.features.within(layout))
    calibration = Calibration.fit(fitted.margins, trainer.labels, trainer.weights)
    scores = calibration(fitted.margins)
    threshold = choose_threshold(scores, trainer.labels, alert_rate, trainer.weights)
    validation = measure(scores, scores >= threshold, trainer.labels, trainer.weights)
    choices = split.entities.record() | {"candidates": _by_member(fitted.files, CHOICE_FILE)}
    choices |= {"vote": weights, "dropped": dropped} if (weights := learnt_weights(fitted.files)) else {}
    training = Training(
        **split.facts,
        workers=trainer.reports,
        alert_rate=alert_rate,
        settings=settings,
        files=rows.data.plan["inputs"],
        choices=choices,
    )
    adapted = _by_member(fitted.files, ADAPTED_FILE)
    manifest = Manifest(
        members={member.name: member.model_dump() | adapted.get(member.name, {}) for member in members},
        features=split.features,
        calibration=calibration,
        threshold=threshold,
        training=training,
        validation=validation,
        profile=split.profile.with_scores(scores, threshold, trainer.held_out.stands_for),
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        versions=_versions(_LIBRARIES | _NEURAL_LIBRARIES if any(m.is_neural for m in members) else _LIBRARIES),
    )
    warnings = rows.warnings + cascade_warnings(fitted.files)
    families = [family for member in members for family in member.families]
    warnings += subsampling_warnings(families, fold.rows)
    if (frauds := int(trainer.labels.sum())) < _FEW_FRAUDS:
        warnings.append(f"The threshold and calibration rest on only {frauds} fraud(s).")
    assessment = assess(Bundle("", manifest, fitted.files), split, scores, options.progress)
    return FittedModel(manifest, fitted.files, warnings, assessment, lone_worker_notes(families, resources.workers))


def publish_model(model: FittedModel, staging: Staging) -> TrainResult:
    """Write the model's files beside whatever is staged already, and publish the folder."""
    manifest, bundle = model.manifest, save_bundle(model.manifest, model.files, staging.result)
    notes = manifest.training.labels.sentences if manifest.training.labels else []
    card = render_card(
        bundle.name, bundle.id, manifest.model_dump(mode="json"), model.assessment, [*model.warnings, *notes]
    )
    (staging.result / CARD).write_bytes(card.encode())
    staging.publish(MANIFEST)
    return TrainResult(
        out=str(staging.out),
        model=bundle.name,
        model_id=bundle.id,
        spec=manifest.features.spec.name,
        rows=manifest.training.rows,
        frauds=manifest.training.frauds,
        threshold=manifest.threshold,
        validation=manifest.validation,
        sampling=_by_member(model.files, SAMPLING_FILE),
        warnings=model.warnings,
        labels=notes,
        choices=manifest.training.choices,
        hindsight=manifest.features.spec.hindsight,
        notes=model.notes,
    )


def _by_member(files: Files, name: str) -> dict[str, Any]:
    """The content of each member's JSON file of this name."""
    return {path.rpartition("/")[0]: json.loads(text) for path, text in files.items() if path.endswith(f"/{name}")}


def _versions(libraries: set[str]) -> dict[str, str]:
    versions = {"fraudray": __version__}
    for name in sorted(libraries):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
