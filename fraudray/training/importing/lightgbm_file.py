"""LightGBM's text format."""

import json
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from fraudray.models.forest.importing import ZERO, Block, lightgbm_blocks, lightgbm_tree, rounded_down, zero_as_missing
from fraudray.training.importing.team_model import TeamFeature, TeamModel, UnreproducibleError, first_rounds, scaled

_LARGEST = 1e38  # a threshold beyond it only parts numbers from missing values
_BITS_BEYOND_SINGLE = 2**26  # the low bits of a float64 that the mean of two near float32 values leaves empty


def read_lightgbm(text: str, rounds: int | None) -> TeamModel:
    """The model that `Booster.predict` would run."""
    has_parameters = "\nparameters:" in text
    if "\nend of trees" not in text or (has_parameters and "\nend of parameters" not in text):
        raise UnreproducibleError("the file is cut short. Copy or save it again")
    settings, blocks = lightgbm_blocks(text)
    weights = _weights_in_a_round(settings)
    rounds = first_rounds(len(blocks) // len(weights), rounds)
    blocks = blocks[: rounds * len(weights)]
    if any(block.get("is_linear") == ["1"] for block in blocks):
        raise UnreproducibleError("it was trained with linear_tree, and only constant leaves can be compiled")
    share = 1 / rounds if "average_output" in settings else 1  # a random forest
    trees = [scaled(lightgbm_tree(block), weights[i % len(weights)] * share) for i, block in enumerate(blocks)]
    thresholds = defaultdict(set)
    for block, tree in zip(blocks, trees, strict=True):
        for place, threshold in enumerate(map(float, block["threshold"])):
            if tree[place].categories is None and ZERO < abs(threshold) < _LARGEST:
                tree[place] = replace(tree[place], threshold=threshold)
                thresholds[tree[place].feature].add(threshold)
    columns = enumerate(zip(settings["feature_names"], settings["feature_infos"], strict=True))
    features = [_feature(place, name, info, thresholds[place]) for place, (name, info) in columns]
    missing = {(number, node): 0.0 for number, block in enumerate(blocks) for node in zero_as_missing(block)}
    categories = json.loads(text.partition("\npandas_categorical:")[2] or "null") or ()
    return TeamModel("lightgbm", features, trees, missing=missing, unplaced_categories=categories)


def _weights_in_a_round(settings: Block) -> list[float]:
    """What each tree of a round counts for in the log-odds of class 1."""
    objective, *options = settings.get("objective") or ["custom"]
    values = dict(option.partition(":")[::2] for option in options)
    if objective in ("binary", "cross_entropy"):
        return [float(values.get("sigmoid", 1))]
    if objective == "multiclass" and values["num_class"] == "2":
        return [-1.0, 1.0]
    raise UnreproducibleError(
        f"its objective is {' '.join([objective, *options])}, whose predictions are not the probability of one of "
        "two classes. Train it with binary or cross_entropy"
    )


def _feature(place: int, name: str, info: str, thresholds: Collection[float]) -> TeamFeature:
    """`info` is `[lowest:highest]`, or a category's codes with -1 for missing ones, or `none` for a constant."""
    values = [] if info == "none" else [float(value) for value in info.strip("[]").split(":")]
    values = values if info.startswith("[") else [code for code in values if code >= 0]
    span = (min(values), max(values)) if values else None
    exact = [] if not thresholds or _was_single(values, thresholds) else sorted(thresholds)
    name_given, is_categorical = None if name == f"Column_{place}" else name, info[0] not in "[n"
    return TeamFeature(name_given, float64_thresholds=exact, span=span, is_categorical=is_categorical)


def _was_single(extremes: list[float], thresholds: Collection[float]) -> bool:
    """Whether LightGBM was given float32 values, or small whole numbers, so that rounding to the nearest is right.

    A threshold is the mean of two values from training, or the next float64 above that.
    """
    sizes = np.abs(list(thresholds)).view(np.uint64)
    is_short = (sizes + np.uint64(1)) % np.uint64(_BITS_BEYOND_SINGLE) <= 2
    return all(abs(end) <= ZERO or rounded_down(end) == end for end in extremes) and is_short.mean() >= 0.5
