"""What a challenger takes from the champion: its spec, its family and the parameters that were set for it."""

import json
from typing import Any

import numpy as np

from fraudray.config.options.retraining import RetrainOptions
from fraudray.config.specs import Spec, load_spec
from fraudray.data.labels.statuses import LABEL_KEYS, STATUS_KEYS, with_label_keys
from fraudray.data.lookups.tables import refuse_unknown_lookups
from fraudray.models.bundle import Bundle
from fraudray.models.cascade import Screen
from fraudray.models.ensemble import WEIGHTS_FILE, learnt_weights
from fraudray.models.imported import Imported
from fraudray.models.old_formats import settings_to_inherit, spec_to_inherit
from fraudray.models.registry import is_reached


def challenger_spec(options: RetrainOptions, champion: Bundle) -> Spec:
    """`--spec`, or the champion's without what only its own weights need; with the label keys from `--set`."""
    inherited = spec_to_inherit(champion.manifest.features.spec, champion.manifest.format_version)
    spec = inherited.model_copy(update={"thresholds": {}}) if options.spec is None else load_spec(options.spec)
    refuse_unknown_lookups(options.lookups, [spec, inherited])
    spec = spec.with_lookups_at(options.lookups)
    return with_label_keys(spec, {key: value for key, value in (options.settings or {}).items() if key in LABEL_KEYS})


def label_settings(spec: Spec) -> dict[str, Any]:
    """The `--set` values with which the champion reads the labels as the challenger's spec does."""
    return {key: getattr(spec, key) for key in STATUS_KEYS} if spec.label_status else {}


def challenger_options(options: RetrainOptions, champion: Bundle) -> dict[str, Any]:
    """`train`'s `model`, `settings` and `cascade`. With `--model`, none of them is the champion's."""
    members = champion.manifest.members
    given = {key: value for key, value in (options.settings or {}).items() if key not in LABEL_KEYS}
    if options.model or Imported.name in members:
        model = options.model or members[Imported.name]["library"]
        return {"model": model, "settings": given, "cascade": options.cascade}
    weights = json.loads(champion.files.get(WEIGHTS_FILE, "{}"))
    voters = [f"{name}:{np.format_float_positional(weight, trim='-')}" for name, weight in weights.items()]
    voters = voters or list(learnt_weights(champion.files))  # a member that was dropped gets another chance
    settings = settings_to_inherit(champion.manifest.training.settings, members)
    kept = {name: value for name, value in settings.items() if not any(is_reached(name, key) for key in given)}
    cascade = options.cascade or Screen.name in (*members, *champion.manifest.training.choices.get("dropped", ()))
    return {
        "model": "+".join(voters or (name for name in members if name != Screen.name)),
        "settings": kept | given,
        "cascade": cascade,
    }
