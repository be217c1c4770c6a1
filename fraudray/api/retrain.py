"""`retrain`: train a challenger, judge it against the champion, and promote it only if it is better."""

import os
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

from fraudray.api.evaluate import evaluate
from fraudray.api.public import verb
from fraudray.api.score import score
from fraudray.api.train import train
from fraudray.config.options.common import LabelOptions, RayOptions
from fraudray.config.options.retraining import RetrainOptions
from fraudray.config.specs import Spec
from fraudray.data.lookups.tables import lookups_of
from fraudray.data.reading.listing import as_list
from fraudray.data.storage.location import Location
from fraudray.data.storage.locks import Confirm, locked
from fraudray.errors import FraudrayError, RunError
from fraudray.models.bundle import Bundle
from fraudray.models.tracking.registering import add_version, check_names, move_alias
from fraudray.models.tracking.registry import SCHEME, model_folder, open_model
from fraudray.models.tracking.server import reaching_mlflow
from fraudray.results import Result
from fraudray.runtime.preloading import SCORING, importing
from fraudray.runtime.session import output_folder, ray_session
from fraudray.training.retraining.inheriting import challenger_options, challenger_spec, label_settings
from fraudray.training.retraining.periods import judged_days
from fraudray.training.retraining.record import Record, options_digest, read_record

_FOR_TRAINING = ("since", "workers", "gpus", "drop_entities", "sample_rows")


@dataclass(frozen=True, repr=False)
class RetrainResult(Result):
    """What `retrain` returns.

    Attributes
    ----------
    out
        The folder with `challenger`, `challenger-scores`, `champion-scores`, `evaluation` and `retrain.json`.
    champion_version
        The version that was to be beaten.
    promoted_version
        The challenger's version, at which this run pointed the alias. None if the champion stayed.
    verdict
        Why, in a sentence.
    since, until
        The first day that was judged, and the day after the last.
    comparison
        `champion` of the evaluation's metrics.json. None if there was no day to judge on.
    is_repeat
        True if an earlier call had decided, so that this one did nothing.
    warnings
        Those of the training and the evaluation.
    """

    out: str
    champion_version: int
    promoted_version: int | None
    verdict: str
    since: str
    until: str
    comparison: dict[str, Any] | None
    is_repeat: bool
    warnings: list[str]

    _in_repr = ("champion_version", "promoted_version", "out")


@verb(RetrainOptions)
def retrain(options: RetrainOptions) -> RetrainResult:
    """Train a challenger on mature labels, and point an MLflow alias at it only if it beats the model there.

    The challenger has the champion's spec, family and parameters, unless others are given. Both are judged on later
    days, which neither has learnt from. After a crash, the same call resumes. Once it has decided, the same call
    changes nothing, so it never undoes a rollback.

    Returns
    -------
    RetrainResult
        The decision, and the comparison behind it.

    Raises
    ------
    FraudrayError
        There is no champion, or the options or the data cannot be used. The alias has not moved.
    RunError
        The cluster, the object store or MLflow failed, or someone moved the alias meanwhile. The same call resumes.

    Examples
    --------
    >>> fraudray.retrain("dumps", labels="chargebacks", labels_until="2025-07-01", name="fraud", out="retraining/july")
    """
    check_names(options.name, options.alias)
    folder = output_folder(options.out)
    with locked(folder) as confirm_lock:
        record = read_record(folder)
        is_repeat = bool(record and record.verdict)
        if not record or not record.verdict:
            record = _decide(options, folder, record, confirm_lock)
        elif record.options != options_digest(options):
            raise FraudrayError(f"{folder} holds the decision of a run with other options. Choose a new --out.")
    facts = record.model_dump(include={field.name for field in fields(RetrainResult)})
    return RetrainResult(out=str(folder), is_repeat=is_repeat, **facts)


def _decide(options: RetrainOptions, folder: Location, earlier: Record | None, confirm_lock: Confirm) -> Record:
    champion, registered = open_model(f"{SCHEME}{options.name}@{options.alias}")
    assert registered
    spec = challenger_spec(options, champion)
    since, until = judged_days(options, spec, champion.manifest.training)
    record = Record(
        options=options_digest(options), champion_version=registered.version, since=str(since), until=str(until)
    )
    if earlier and earlier.options == record.options:
        was_promoted = earlier.comparison and earlier.comparison["is_better"] and champion.id == earlier.challenger_id
        record = earlier if was_promoted or earlier.champion_version == registered.version else record
    if record.since >= record.until:
        record.verdict = f"The champion has learnt from every day before {until}, so there is none to judge on."
    else:
        if not record.comparison:
            record.save(folder)
            _compare(options, spec, champion, record, folder)
        assert record.comparison
        confirm_lock()
        record.promoted_version = _promote(options, record) if record.comparison["is_better"] else None
        record.verdict = record.comparison["verdict"]
    record.save(folder)
    return record


def _compare(options: RetrainOptions, spec: Spec, champion: Bundle, record: Record, folder: Location) -> None:
    """Take the steps that the record lacks, up to the comparison."""

    def step(name: str, run: Callable[..., Any], **own: Any) -> Any:
        if name in record.done:
            return None
        record.save(folder)  # with all that the step before it gave
        result = run(data, out=_inside(options, name), overwrite=True, **shared, **own)
        record.done.append(name)
        return result

    data, labels = as_list(options.data), _values(options, LabelOptions)
    labels["labels"] = as_list(options.labels)
    shared = (
        labels
        | _values(options, RayOptions)
        | {"max_rejects": options.max_rejects, "accept_drift": options.accept_drift}
    )
    training = {name: getattr(options, name) for name in _FOR_TRAINING} | challenger_options(options, champion)
    alert_rate = champion.manifest.training.alert_rate if options.alert_rate is None else options.alert_rate
    scoring = {"since": record.since, "until": record.until, "reasons": False}
    scoring |= {"allow_gaps": options.allow_gaps}
    # A model does not record a URI that holds a secret, so the challenger is told again.
    tables = {name: lookup.path for name, lookup in spec.lookups.items() if lookup.path}
    champions = lookups_of(champion.manifest.features.spec, options.lookups)
    with ray_session(options.address, options.verbose):
        with importing(SCORING.driver):  # the driver only waits while the challenger is trained
            trained = step("challenger", train, spec=spec, until=record.since, alert_rate=alert_rate, **training)
        if trained:
            record.challenger_id, record.warnings = trained.model_id, trained.warnings
        step("challenger-scores", score, model=_inside(options, "challenger"), lookups=tables, **scoring)
        version = f"{SCHEME}{options.name}/{record.champion_version}"
        step("champion-scores", score, model=version, settings=label_settings(spec), lookups=champions, **scoring)
    record.save(folder)
    labels["labels"] = labels["labels"] or data
    judged = evaluate(
        _inside(options, "challenger-scores"),
        champion=_inside(options, "champion-scores"),
        data=data,
        lookups=tables,
        out=_inside(options, "evaluation"),
        overwrite=True,
        **labels,
    )
    record.comparison, record.warnings = judged.metrics["champion"], record.warnings + judged.warnings
    if champion.manifest.training.last_time is None:
        record.warnings.append("The champion does not record its training period, so it may have seen the judged days.")
    record.save(folder)


def _promote(options: RetrainOptions, record: Record) -> int:
    with (
        model_folder(_inside(options, "challenger")) as (folder, bundle, _),
        reaching_mlflow(f"register '{options.name}'") as client,
    ):
        if bundle.id != record.challenger_id:
            raise FraudrayError(f"{folder} is no longer the model that was judged. Choose a new --out.")
        version, _ = add_version(client, options.name, folder, bundle)
        now = int(client.get_model_version_by_alias(options.name, options.alias).version)
        if now not in (record.champion_version, version):
            raise RunError(
                f"The alias '{options.alias}' moved from version {record.champion_version} to {now} during this run, "
                "and was left there. Run the same command to challenge that version."
            )
        move_alias(client, options.name, options.alias, version)
    return version


def _values(options: RetrainOptions, group: type) -> dict[str, Any]:
    return {field.name: getattr(options, field.name) for field in fields(group)}


def _inside(options: RetrainOptions, name: str) -> str:
    """A path in `out`, with its URI's settings."""
    out = os.fspath(options.out)
    path, mark, settings = out.partition("?") if "://" in out else (out, "", "")
    return f"{path.rstrip('/')}/{name}{mark}{settings}"
