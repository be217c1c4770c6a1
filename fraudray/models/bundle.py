"""The model folder: a JSON manifest and the members' weights. docs/reference/output.md describes it."""

import hashlib
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from fraudray.arguments import LookupPaths
from fraudray.config.specs import Spec
from fraudray.data.labels.lineage import LabelLineage
from fraudray.data.labels.statuses import LABEL_KEYS, with_label_keys
from fraudray.data.storage.location import Location
from fraudray.data.storage.publishing import digest_of
from fraudray.errors import FraudrayError, explain_invalid, suggestion
from fraudray.extras import require_extras
from fraudray.features.feature_set import FeatureSet
from fraudray.features.profile import Profile
from fraudray.models.batch import Batch
from fraudray.models.calibration import Calibration
from fraudray.models.cascade import Screen
from fraudray.models.contract import BatchPredictor, Files
from fraudray.models.ensemble import load_predictor
from fraudray.models.old_formats import upgrade_model
from fraudray.models.registry import MODELS

FORMAT_VERSION = 4
MANIFEST = "manifest.json"
READING_KEYS = (
    "time_format",
    "time_unit",
    "birth_date_format",
    "decimal",
    "encoding",
    "currency",
    "rates",
    "minor_units",
)
# The id covers all that decides a score or an alert, so training twice on the same rows gives the same id.
_DECIDING = ("format_version", "members", "features", "calibration", "threshold", "checksums")


class LookupLineage(BaseModel):
    """A lookup's table as the training read it."""

    files: list[dict[str, Any]]
    matched_share: float  # of the rows that had its key


class Training(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    first_time: int | None = None
    last_time: int | None = None
    validation_from: int | None = None
    longest_gap: int
    rows_a_day: float = 0
    without_card: float = 1  # shares of the rows
    without_past: float = 1
    labelled_share: float = 1  # of a typical day's rows, where labels make features
    rows: int
    frauds: int
    workers: list[dict[str, Any]]
    alert_rate: float | None
    files: list[dict[str, Any]]
    labels: LabelLineage | None = None  # formats 1 and 2 have none
    lookups: dict[str, LookupLineage] = {}
    settings: dict[str, Any] | None = None  # the parameters that were set or tuned; formats 1 and 2 have none
    choices: dict[str, Any] = {}  # what `train` chose, and what each entity was worth


class Manifest(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    format_version: int = FORMAT_VERSION
    members: dict[str, dict[str, Any]]
    features: FeatureSet
    calibration: Calibration
    threshold: float
    training: Training
    validation: dict[str, Any]
    profile: Profile | None = None  # format 1 has none
    checks_off: list[str] = []  # for a model that was imported without rows
    created: str
    versions: dict[str, str]


@dataclass(frozen=True)
class Bundle:
    id: str
    manifest: Manifest
    files: Files

    @property
    def _voters(self) -> list[str]:
        return [name for name in self.manifest.members if name != Screen.name]

    @property
    def name(self) -> str:
        voters = "+".join(self._voters)
        return f"{voters} in a cascade" if self.is_cascade else voters

    @property
    def is_cascade(self) -> bool:
        return Screen.name in self.manifest.members

    @property
    def is_neural(self) -> bool:
        return any(MODELS[name].is_neural for name in self._voters)

    @property
    def is_exact(self) -> bool:
        """Whether it scores the same on every CPU. Only trees do: other models use vector maths, which varies."""
        return all(MODELS[name].is_exact for name in self._voters)

    @property
    def extras(self) -> list[str]:
        return [extra for name in self._voters for extra in MODELS[name].extras]

    def reading_with(self, settings: Mapping[str, Any], lookups: LookupPaths = None) -> "Bundle":
        """The same model, for files that spell their values in another way. An empty value means the default.

        `rates={EUR: 1.1}` and `rates.EUR=1.1` add to the model's rates, or replace some. `lookups` moves its tables.
        """
        settings, rates = _without_rates(settings)
        of_labels = {key: settings.pop(key) for key in LABEL_KEYS if key in settings}
        if unknown := set(settings) - set(READING_KEYS):
            key = unknown.pop()
            raise FraudrayError(
                f"When scoring, --set cannot change '{key}'; {suggestion(key, READING_KEYS + LABEL_KEYS)}"
            )
        features = self.manifest.features
        keys = {key: value for key, value in (features.spec.model_dump() | dict(settings)).items() if value != ""}
        keys["rates"] = features.spec.rates | rates if keys.get("currency") else rates
        try:
            spec = with_label_keys(Spec.model_validate(keys), of_labels).with_lookups_at(lookups)
            features = features.model_copy(update={"spec": spec})
        except ValidationError as error:
            raise FraudrayError(f"Bad --set value: {explain_invalid(error, ())}.") from None
        return Bundle(self.id, self.manifest.model_copy(update={"features": features}), self.files)

    @cached_property
    def predictor(self) -> BatchPredictor:
        return load_predictor(list(self.manifest.members), self.files)

    def batch(self, features: np.ndarray) -> Batch:
        """A matrix with a column for each of the model's features, as its predictor takes it."""
        return Batch.of(features, self.manifest.features.layout)

    def scores(self, features: np.ndarray) -> np.ndarray:
        return self.manifest.calibration(self.predictor.log_odds(self.batch(features)))


def _without_rates(settings: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings that are not rates, and the rates by their codes."""
    others = {key: value for key, value in settings.items() if key.partition(".")[0] != "rates"}
    rates = settings.get("rates") or {}
    if isinstance(rates, str):
        with suppress(yaml.YAMLError):
            pairs = re.sub(r"[:=]", ": ", rates.strip().strip("{}"))
            rates = yaml.load(f"{{{pairs}}}", yaml.BaseLoader)
    if not isinstance(rates, Mapping):
        raise FraudrayError(
            "Bad --set value: write a rate as rates.EUR=1.09, or several as 'rates={EUR: 1.09, GBP: 1.3}'."
        )
    rates = {**rates, **{key.removeprefix("rates."): settings[key] for key in settings if key.startswith("rates.")}}
    return others, {str(code).strip().upper(): rate for code, rate in rates.items()}


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def save_bundle(manifest: Manifest, files: Files, folder: Location) -> Bundle:
    record = manifest.model_dump(mode="json") | {"checksums": {n: _checksum(c) for n, c in files.items()}}
    # Recorded formats and lookups' paths describe the files, and the same rows give the same id in any files.
    features = manifest.features.model_dump(mode="json")
    features["spec"] = manifest.features.spec.without_lookup_paths().model_dump(
        mode="json", exclude={"recorded_formats"}
    )
    # Without empty keys, so that a key which a later release adds changes the id only where it is used.
    features = {key: value for key, value in features.items() if value not in (None, [])}
    features["spec"] = {key: value for key, value in features["spec"].items() if value not in (None, [], {})}
    model_id = digest_of([(record | {"features": features})[key] for key in _DECIDING])
    record = {"id": model_id, **record}
    for name, content in files.items():
        (folder / name).write_bytes(content)
    (folder / MANIFEST).write_json(record | {"manifest_checksum": digest_of(record)})
    return Bundle(model_id, manifest, files)


def load_bundle(folder: Location) -> Bundle:
    def damaged(name: str, how: str) -> FraudrayError:
        return FraudrayError(f"The model in {folder} is damaged: {name} {how}. Restore it, or train again.")

    def too_new(what: str) -> FraudrayError:
        return FraudrayError(f"The model in {folder} has {what}, which is newer than this fraudray. Upgrade it.")

    try:
        record = (folder / MANIFEST).read_json()
        if record["format_version"] > FORMAT_VERSION:
            raise too_new(f"format {record['format_version']}")
        if record.pop("manifest_checksum") != digest_of(record):
            raise damaged(MANIFEST, "was changed after training")
        model_id, checksums = record.pop("id"), record.pop("checksums")
        upgrade_model(record)
        manifest = Manifest.model_validate(record)
    except OSError as error:
        cause = f"it has no {MANIFEST}" if isinstance(error, FileNotFoundError) else error
        raise FraudrayError(f"Cannot load a model from {folder}: {cause}. Name a folder that `train` wrote.") from None
    except (ValueError, KeyError, TypeError):
        raise damaged(MANIFEST, "is not a fraudray manifest") from None
    if unknown := [name for name in manifest.members if name != Screen.name and name not in MODELS]:
        raise FraudrayError(
            f"The model in {folder} has a '{unknown[0]}' member. Install the package that adds that family, on every "
            "node, or a newer fraudray."
        )
    files = {}
    for name, checksum in checksums.items():
        if ".." in name or not (folder / name).is_file():
            raise damaged(name, "is missing")
        files[name] = (folder / name).read_bytes()
        if _checksum(files[name]) != checksum:
            raise damaged(name, "does not match its checksum")
    bundle = Bundle(model_id, manifest, files)
    require_extras(bundle.extras, f"The model in {folder}")
    return bundle
