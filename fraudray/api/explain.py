"""`explain`: why one transaction got its score."""

import os
from dataclasses import replace

import numpy as np

from fraudray import clock
from fraudray.api.public import verb
from fraudray.config.options.auditing import ExplainOptions
from fraudray.config.specs import Spec
from fraudray.data.lookups.tables import open_tables, refuse_unknown_lookups
from fraudray.data.reading.listing import list_files
from fraudray.data.reading.rows import spec_columns
from fraudray.data.storage.redaction import without_secrets
from fraudray.errors import FraudrayError, RunError
from fraudray.evaluation.finding import find_folders
from fraudray.models.bundle import Bundle
from fraudray.scoring.auditing.explanation import Explanation
from fraudray.scoring.auditing.lineage import RunFiles, find_model
from fraudray.scoring.auditing.related import short
from fraudray.scoring.auditing.replay import Replayed, replay
from fraudray.scoring.auditing.served import Served, find_served

_OTHERS_NAMED = 3
# How far a score may lie from the served one. Except for trees, the last digits depend on the hardware and the batch.
_TOLERANCE, _ON_CPUS, _ON_GPUS = 1e-9, 1e-5, 1e-3


@verb(ExplainOptions)
def explain(options: ExplainOptions) -> Explanation:
    """Show why a transaction got its score, and check that score against the files that it came from.

    If the files have changed or gone, an alert is explained from the features that were stored with it. With
    `in_full=False` it always is, which reads no input and needs no Ray.

    Returns
    -------
    Explanation
        The served score, the model, each feature's value, words and contribution, and the rows that they rest on.

    Raises
    ------
    FraudrayError
        No such row was scored, or it is no alert and its model or its files can no longer give its score.
    RunError
        The cluster or the object store failed.

    Examples
    --------
    >>> explained = fraudray.explain("t-1042", scores="scores")
    >>> explained.to_pandas().head()
    """
    if options.rows < 0:
        raise FraudrayError("--rows cannot be negative.")
    served, warnings = _served(options)
    explanation, stored = _as_served(served, warnings), served.stored_features()
    try:
        bundle, path = find_model(served, os.fspath(options.model or ""), os.fspath(options.scores))
    except FraudrayError as error:
        if options.model or not (stored or served.reasons):
            raise
        explanation.warnings.append(
            f"{error} Until then, this is only what was stored with the alert, and is not checked."
        )
        return explanation.with_values(stored, "stored") if stored else explanation
    manifest, run = bundle.manifest, served.manifest
    explanation.model.update(path=path, created=manifest.created, calibration=manifest.calibration.model_dump())
    kept = served.stored_row(manifest.features)
    if not (options.in_full or options.data) and kept is not None and _gives_served_score(served, bundle, kept):
        return explanation.with_features(bundle, kept, "stored", served.stored_neighbour_ids())
    recorded = [*run.inputs, *run.history, *(run.labels or {}).get("files", [])]
    moved = list_files(options.data, with_reviews=True).files
    files = RunFiles.find(recorded, manifest.features.spec, moved, os.fspath(options.scores))
    explanation = replace(explanation, changed=files.changed, gone=files.gone)
    spec = Spec.model_validate(run.model.spec).with_lookups_at(options.lookups)  # with the run's own tables
    refuse_unknown_lookups(options.lookups, [spec])
    try:
        lookups = open_tables(spec, spec_columns(spec), run.lookups)
        replayed = replay(served, bundle, files, lookups, options)
    except RunError:
        raise
    except FraudrayError as error:
        return _from_stored(explanation, served, bundle, kept, [*files.sentences, str(error)])
    explanation = replace(explanation, recomputed_score=_score(bundle, replayed.values))
    if fault := _disagreement(served, bundle, replayed.values, kept):
        return _from_stored(explanation, served, bundle, kept, [*files.sentences, fault])
    if files.sentences:
        doubt = "" if stored else " A feature that has no effect on it may have been different."
        explanation.warnings.append(f"{' '.join(files.sentences)} What is there now gives the served score.{doubt}")
    return _from_files(explanation, bundle, replayed)


def _served(options: ExplainOptions) -> tuple[Served, list[str]]:
    """The row's latest score, and a warning if it has others."""
    folders, name = find_folders(options.scores).finished, str(options.id).strip()
    if not (matches := find_served(name, folders)):
        raise FraudrayError(
            f"No row '{name}' was scored in {without_secrets(os.fspath(options.scores))}. Give an id as the scores "
            "spell it, or SOURCE_FILE:SOURCE_ROW. A row that was rejected is listed in _rejects, and has no score."
        )
    *others, served = matches
    named = "; ".join(
        f"{other.score:.4g} for {other.place} in {other.folder}" for other in others[::-1][:_OTHERS_NAMED]
    )
    warning = (
        f"This is the latest of {len(matches)} scores for '{name}'. Others are {named}. "
        "To choose one, give its folder as --scores, and its SOURCE_FILE:SOURCE_ROW as the id."
    )
    return served, [warning] if others else []


def _as_served(served: Served, warnings: list[str]) -> Explanation:
    run = served.manifest
    row = served.id, served.source_file, served.source_row, str(served.folder), served.score, served.alert
    model = {"id": run.model_id, "name": run.model.name}
    return Explanation(
        *row, run.options["threshold"], model, served.reasons, warnings=warnings, action=served.action, rule=served.rule
    )


def _score(bundle: Bundle, row: np.ndarray) -> float:
    return float(bundle.scores(row[None])[0])


def _gives_served_score(served: Served, bundle: Bundle, row: np.ndarray) -> bool:
    if not bundle.is_exact:
        return abs(_score(bundle, row) - served.score) <= (_ON_GPUS if served.manifest.gpus else _ON_CPUS)
    return abs(_score(bundle, row) - served.score) <= _TOLERANCE * served.score


def _disagreement(served: Served, bundle: Bundle, row: np.ndarray, kept: np.ndarray | None) -> str | None:
    """How recomputed features differ from what was served and stored, if they do."""
    if not _gives_served_score(served, bundle, row):
        return f"The files now give the score {_score(bundle, row):.6g}, so the row or its past has changed."
    if kept is not None and len(columns := np.flatnonzero(~np.isclose(row, kept, 1e-6, 0, equal_nan=True))):
        name = bundle.manifest.features.columns[columns[0]]
        return f"The files now give the same score, but {len(columns)} feature(s) have changed, such as {name}."
    return None


def _from_files(explanation: Explanation, bundle: Bundle, replayed: Replayed) -> Explanation:
    zone = bundle.manifest.features.spec.timezone
    time = None if replayed.time is None else clock.to_datetime(replayed.time, zone).isoformat()
    explanation = replace(explanation, time=time, amount=short(replayed.amount), related=replayed.related)
    return explanation.with_features(bundle, replayed.values, "recomputed", replayed.neighbour_ids)


def _from_stored(
    explanation: Explanation, served: Served, bundle: Bundle, kept: np.ndarray | None, causes: list[str]
) -> Explanation:
    """What can be said without the files."""
    cause = " ".join([*causes, "If the run's files are elsewhere, name them with --data."])
    if kept is not None and _gives_served_score(served, bundle, kept):
        explanation.warnings.append(f"{cause} These are the features that were stored with the score.")
        return explanation.with_features(bundle, kept, "stored", served.stored_neighbour_ids())
    if kept is not None:
        raise FraudrayError(
            f"The served score is {served.score:.6g}, but the features stored with it give "
            f"{_score(bundle, kept):.6g}. So {served.folder} was changed after it was published."
        )
    if not served.reasons:
        raise FraudrayError(
            f"The served score is {served.score:.6g}, from model {bundle.id}, but it cannot be explained, since its "
            f"features were not stored. {cause}"
        )
    explanation.warnings.append(f"{cause} No features were stored with the score, so only its reasons are left.")
    return explanation
