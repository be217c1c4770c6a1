"""Opening the model folders, score folders and specs that earlier releases wrote. No other file knows their formats.

A key that was merely added needs nothing here: its default says what a folder without it means.
"""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import pyarrow as pa

from fraudray.config.specs import Spec
from fraudray.config.specs.composite import parts_of
from fraudray.data.reading.values.card_numbers import mask_long_numbers
from fraudray.data.storage.location import Location
from fraudray.models.registry import changed_from_defaults


def upgrade_model(manifest: dict[str, Any]) -> None:
    """Edit a stored model's manifest in place, so that today's code scores with it as its own release did."""
    version, spec = manifest["format_version"], manifest["features"]["spec"]
    if version < 2:  # the key was accepted, and made no features
        spec["label_delay"] = None
    if version < 3:
        spec["unmasked"] = _columns_with_long_numbers(manifest["features"])
        spec["currency"] = "none"  # it may have learnt from amounts in several currencies
    if version < 4:
        spec["ignore_case"] = _keys_in_lower_case(Spec.model_validate(spec))


def spec_to_inherit(spec: Spec, version: int) -> Spec:
    """A stored model's spec for training a new model: without the keys that `upgrade_model` set, which nobody chose."""
    unchosen: dict[str, Any] = {"ignore_case": ()} if version < 4 else {}
    return spec.model_copy(update=unchosen | ({"unmasked": (), "currency": None} if version < 3 else {}))


def settings_to_inherit(settings: dict[str, Any] | None, members: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    """The parameters that were set for a stored model. Formats 1 and 2 do not say, so any but a default counts."""
    return changed_from_defaults(members) if settings is None else settings


def model_paths_in_command(command: Sequence[str], scores: Location) -> list[str]:
    """Where the model may be, for a scores manifest that records only its command.

    A relative path in that command starts at a folder that is likely to be above the scores.
    """
    words = [part for word in command for part in word.split("=", 1)]
    path = next((value for flag, value in pairwise(words) if flag == "--model"), "")
    if not path or "://" in path or path.startswith("/") or not scores.is_local:
        return [path]
    above = [scores.path[: slash.start()] for slash in re.finditer("/", scores.path)]
    return [path, *(f"{folder}/{path}" for folder in reversed(above))]


def _keys_in_lower_case(spec: Spec) -> list[str]:
    """The key columns whose letter case was ignored: every entity's, and a card's that is a list of columns."""
    cards = [spec.card] if spec.card and parts_of(spec.card, spec.lineage) else []
    return [*cards, *spec.entities.values()]


def _columns_with_long_numbers(features: Mapping[str, Any]) -> list[str]:
    """The columns whose vocabulary was made before long numbers were masked, and holds some."""
    return [
        role.removeprefix("input.") if role != "category" else features["spec"]["category"]
        for role, values in features["vocabularies"].items()
        if mask_long_numbers(pa.array(values, pa.string())).to_pylist() != values
    ]
