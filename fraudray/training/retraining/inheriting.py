"""What a challenger takes from the champion: its spec, its family and the parameters that were set for it."""

import json
from typing import Any

import numpy as np

from fraudray.config.options.retraining import RetrainOptions
from fraudray.config.specs import Spec, load_spec
from fraudray.models.bundle import Bundle
from fraudray.models.cascade import Screen
from fraudray.models.ensemble import WEIGHTS_FILE
from fraudray.models.imported import Imported
from fraudray.models.old_formats import settings_to_inherit, spec_to_inherit
from fraudray.models.registry import is_reached


def challenger_spec(options: RetrainOptions, champion: Bundle) -> Spec:
    """`--spec`, or the champion's without what only its own weights need."""
    if options.spec is not None:
        return load_spec(options.spec)
    spec = spec_to_inherit(champion.manifest.features.spec, champion.manifest.format_version)
    return spec.model_copy(update={"thresholds": {}})


def challenger_options(options: RetrainOptions, champion: Bundle) -> dict[str, Any]:
    """`train`'s `model`, `settings` and `cascade`. With `--model`, none of them is the champion's."""
    members, given = champion.manifest.members, dict(options.settings or {})
    if options.model or Imported.name in members:
        model = options.model or members[Imported.name]["library"]
        return {"model": model, "settings": given, "cascade": options.cascade}
    weights = json.loads(champion.files.get(WEIGHTS_FILE, "{}"))
    voters = [f"{name}:{np.format_float_positional(weight, trim='-')}" for name, weight in weights.items()]
    settings = settings_to_inherit(champion.manifest.training.settings, members)
    kept = {name: value for name, value in settings.items() if not any(is_reached(name, key) for key in given)}
    return {
        "model": "+".join(voters or (name for name in members if name != Screen.name)),
        "settings": kept | given,
        "cascade": options.cascade or champion.is_cascade,
    }
