"""What `--model` names: a folder, `models:/NAME@ALIAS` or `models:/NAME/VERSION`."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from fraudray.arguments import PathArg
from fraudray.data.reading.tables.held_versions import held_versions, hold
from fraudray.data.storage.location import Location
from fraudray.errors import FraudrayError
from fraudray.models.bundle import MANIFEST, Bundle, load_bundle
from fraudray.models.tracking.server import reaching_mlflow

SCHEME = "models:/"
MODEL_ID = "fraudray.model_id"  # a tag of runs, and of the versions that earlier releases registered
VERSION_TAG = "fraudray_model_id"  # Unity Catalog allows no dot in a tag's name
_REFERENCE = re.compile(r"models:/+(?P<name>[^/]+)(?:@(?P<alias>[^/@]+)|/(?P<version>\d+))/?")


class Registered(BaseModel):
    """The registry's version that a run used."""

    model_config = ConfigDict(frozen=True)

    name: str
    alias: str | None
    version: int
    warnings: list[str] = Field([], exclude=True)


def model_id_of(version: Any) -> str | None:
    """The id of the model in one of the registry's versions, if fraudray registered it."""
    return version.tags.get(VERSION_TAG) or version.tags.get(MODEL_ID)


def open_model(reference: PathArg, stays: bool = False) -> tuple[Bundle, Registered | None]:
    """The model, and its version if it came from the registry.

    An alias is looked up here, once. With `stays`, a call that resumes an interrupted one keeps that one's version.
    """
    with model_folder(reference, stays) as (_, bundle, registered):
        return bundle, registered


@contextmanager
def model_folder(reference: PathArg, stays: bool = False) -> Iterator[tuple[Location, Bundle, Registered | None]]:
    """As `open_model`, and first a folder that has the model's files until the end of the block."""
    text = os.fspath(reference)
    if not text.startswith(SCHEME):
        yield (folder := Location.parse(text)), load_bundle(folder), None
        return
    if not (parts := _REFERENCE.fullmatch(text)):
        raise FraudrayError(f"Write '{text}' as models:/NAME@ALIAS or models:/NAME/VERSION.")
    with TemporaryDirectory(prefix="fraudray-model-") as scratch:
        with reaching_mlflow(f"fetch {text}") as client:
            version, registered = _resolve(client, parts["name"], parts["alias"], parts["version"], stays)
            exact = f"{SCHEME}{registered.name}/{registered.version}"
            if not model_id_of(version):
                raise FraudrayError(
                    f"{exact} did not come from `fraudray register`, and MLflow's own models are not loaded, since "
                    "they may be pickles. Use `fraudray import-model` on its LightGBM or XGBoost file."
                )
            from mlflow.artifacts import download_artifacts

            folder = Location.parse(download_artifacts(exact, dst_path=scratch))
        try:
            bundle = load_bundle(folder)
        except FraudrayError as error:
            raise FraudrayError(str(error).replace(str(folder), exact)) from None
        if bundle.id != model_id_of(version):
            raise FraudrayError(f"The {MANIFEST} of {exact} was replaced after it was registered. Register it again.")
        yield folder, bundle, registered


def _resolve(client: Any, name: str, alias: str | None, number: str | None, stays: bool) -> tuple[Any, Registered]:
    version = client.get_model_version_by_alias(name, alias) if alias else client.get_model_version(name, number)
    key, warnings = f"{SCHEME}{name}@{alias}", []
    if alias and stays:
        hold({key: held_versions().get(key, int(version.version))})
        if (held := held_versions().get(key, int(version.version))) != int(version.version):
            warnings.append(
                f"{key} has moved to version {version.version}. This run resumed one with version {held}, and kept "
                "that. For the new one, run it again with --redo-stale."
            )
            version = client.get_model_version(name, str(held))
    return version, Registered(name=name, alias=alias, version=int(version.version), warnings=warnings)
