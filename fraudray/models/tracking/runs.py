"""A model's run in MLflow: its parameters, its measures and its card."""

import math
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fraudray.data.storage.location import Location
from fraudray.errors import FraudrayError
from fraudray.models.bundle import Bundle, load_bundle
from fraudray.models.tracking.registry import MODEL_ID
from fraudray.models.tracking.server import TRACKING_URI, reaching_mlflow, unless_there

_PAGES = ("card.html", "trials.html", "trials.json")


def log_model(out: str, trials: Sequence[Mapping[str, Any]] = ()) -> list[str]:
    """Log a published model folder if a tracking server is set. A failure is only a warning, which is returned."""
    if not os.environ.get(TRACKING_URI):
        return []
    try:
        with reaching_mlflow("log the run") as client:
            folder = Location.parse(out)
            log_run(client, folder, load_bundle(folder), trials)
    except FraudrayError as error:
        return [f"{error} The model is saved, and `fraudray register` will log it."]
    return []


def log_run(client: Any, folder: Location, bundle: Bundle, trials: Sequence[Mapping[str, Any]] = ()) -> Any:
    """Log a new run. It names no file and holds no weights."""
    from mlflow.entities import Metric, Param

    manifest, now = bundle.manifest, int(time.time() * 1000)
    parameters = {"model": bundle.name, "spec": manifest.features.spec.name, "alert_rate": manifest.training.alert_rate}
    parameters |= dict(_flat(manifest.members))
    measures = dict(_flat(manifest.validation, "validation.")) | {"threshold": manifest.threshold}
    measures |= {"rows": manifest.training.rows, "frauds": manifest.training.frauds}
    steps = [(key, value, 0) for key, value in measures.items()]
    steps += [("trial.average_precision", trial["average_precision"], trial["number"]) for trial in trials]
    metrics = [Metric(k, v, now, step) for k, v, step in steps if isinstance(v, int | float) and math.isfinite(v)]
    tags = {MODEL_ID: bundle.id, "fraudray.version": manifest.versions["fraudray"]}
    run = client.create_run(experiment_id(client), tags=tags, run_name=f"{bundle.name} {bundle.id}").info
    client.log_batch(run.run_id, metrics, [Param(key, str(value)) for key, value in parameters.items()])
    upload(client, run.run_id, folder, [name for name in _PAGES if (folder / name).is_file()])
    client.set_terminated(run.run_id)
    return run


def upload(client: Any, run_id: str, folder: Location, names: Sequence[str], under: str | None = None) -> None:
    """Add some of a folder's files to a run's artifacts. The folder may be on an object store."""
    with TemporaryDirectory(prefix="fraudray-model-") as scratch:
        for name in names:
            Location.parse(Path(scratch, name)).write_bytes((folder / name).read_bytes())
        client.log_artifacts(run_id, scratch, under)


def experiment_id(client: Any) -> str:
    """The experiment that MLflow's own variables name, or else `fraudray`. It is made if need be."""
    if given := os.environ.get("MLFLOW_EXPERIMENT_ID"):
        return given
    # On Databricks, an experiment's name is a path in the workspace.
    default = "/Shared/fraudray" if os.environ[TRACKING_URI].startswith("databricks") else "fraudray"
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or default
    if not client.get_experiment_by_name(name):
        with unless_there():
            client.create_experiment(name)
    return str(client.get_experiment_by_name(name).experiment_id)


def _flat(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        yield from _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]
