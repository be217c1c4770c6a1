"""Adding a model folder to MLflow's registry, and moving an alias."""

import re
from typing import Any
from uuid import uuid4

from fraudray.data.storage.location import Location
from fraudray.errors import FraudrayError
from fraudray.models.bundle import MANIFEST, Bundle
from fraudray.models.tracking.registry import MODEL_ID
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
    has_id = f"tags.`{MODEL_ID}` = '{bundle.id}'"
    if same := client.search_model_versions(f"name = '{name}' AND {has_id}"):
        return max(int(version.version) for version in same), False
    logged = client.search_runs([experiment_id(client)], f"{has_id} AND attributes.status = 'FINISHED'", max_results=1)
    run = logged[0].info if logged else log_run(client, folder, bundle)
    card = [CARD] if (folder / CARD).is_file() else []
    place = f"model-{uuid4().hex[:8]}"  # so that no other version's files are written over
    upload(client, run.run_id, folder, [MANIFEST, *bundle.files, *card], place)
    version = client.create_model_version(name, f"{run.artifact_uri}/{place}", run.run_id, {MODEL_ID: bundle.id})
    return int(version.version), True


def move_alias(client: Any, name: str, alias: str, version: int) -> int | None:
    """Point the alias at a version, and return the one that it pointed at."""
    previous = client.get_registered_model(name).aliases.get(alias)
    client.set_registered_model_alias(name, alias, str(version))
    return int(previous) if previous else None
