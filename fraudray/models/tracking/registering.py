"""Adding a model folder to MLflow's registry, and moving an alias."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import Any
from uuid import uuid4

from fraudray.data.storage.location import Location
from fraudray.errors import FraudrayError
from fraudray.models.bundle import MANIFEST, Bundle
from fraudray.models.tracking.registry import MODEL_ID, VERSION_TAG, model_id_of
from fraudray.models.tracking.runs import experiment_id, log_run, upload
from fraudray.models.tracking.server import unless_there
from fraudray.reporting.card import CARD


def check_names(name: str, alias: str | None) -> None:
    """Refuse before anything is uploaded. A name goes into MLflow's queries and into `models:/NAME@ALIAS`."""
    if not re.fullmatch(r"\w([\w. -]*\w)?", name):
        raise FraudrayError(f"--name may hold letters, digits, spaces, '.', '_' and '-'; got '{name}'.")
    if alias is not None and not re.fullmatch(r"(?!(latest|v\d+)$)[\w-]{1,255}", alias, re.ASCII | re.IGNORECASE):
        raise FraudrayError(f"--alias must be one word such as champion, and not latest or like v1; got '{alias}'.")


def add_version(client: Any, name: str, folder: Location, bundle: Bundle) -> tuple[int, bool]:
    """The version that holds this model, and whether it is new. It appears only once all its files are there."""
    with unless_there():
        client.create_registered_model(name)
    if same := next((version for version in _versions(client, name) if model_id_of(version) == bundle.id), None):
        return int(same.version), False
    has_id = f"tags.`{MODEL_ID}` = '{bundle.id}'"
    logged = client.search_runs([experiment_id(client)], f"{has_id} AND attributes.status = 'FINISHED'", max_results=1)
    run = logged[0].info if logged else log_run(client, folder, bundle)
    card = [CARD] if (folder / CARD).is_file() else []
    place = f"model-{uuid4().hex[:8]}"  # so that no other version's files are written over
    upload(client, run.run_id, folder, [MANIFEST, *bundle.files, *card], place)
    client.log_text(run.run_id, _mlmodel(bundle), f"{place}/MLmodel")
    version = client.create_model_version(name, f"{run.artifact_uri}/{place}", run.run_id, {VERSION_TAG: bundle.id})
    return int(version.version), True


def _versions(client: Any, name: str) -> Iterator[Any]:
    """A model's versions with their tags, newest first. Unity Catalog searches only by name, and gives no tags."""
    pages = [client.search_model_versions(f"name = '{name}'")]
    while pages[-1].token:
        pages.append(client.search_model_versions(f"name = '{name}'", page_token=pages[-1].token))
    for version in sorted(chain(*pages), key=lambda version: -int(version.version)):
        yield version if isinstance(version.tags, dict) else client.get_model_version(name, version.version)


def _mlmodel(bundle: Bundle) -> str:
    """MLflow's description of a model, whose signature Unity Catalog requires. It names no code for MLflow to load."""
    from mlflow.models import Model, ModelSignature
    from mlflow.types import ColSpec, Schema

    features = Schema([ColSpec("float", name) for name in bundle.manifest.features.names])
    scores = Schema([ColSpec("double", "score"), ColSpec("boolean", "alert")])
    flavor = {"model_id": bundle.id, "format_version": bundle.manifest.format_version}
    return str(Model(signature=ModelSignature(features, scores), flavors={"fraudray": flavor}).to_yaml())


def move_alias(client: Any, name: str, alias: str, version: int) -> int | None:
    """Point the alias at a version, and return the one that it pointed at."""
    previous = client.get_registered_model(name).aliases.get(alias)
    client.set_registered_model_alias(name, alias, str(version))
    return int(previous) if previous else None
