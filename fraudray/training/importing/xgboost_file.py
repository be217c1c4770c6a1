"""XGBoost's JSON and UBJSON formats."""

import json
import math
from itertools import pairwise
from typing import Any

import numpy as np

from fraudray.models.forest.importing import xgboost_tree
from fraudray.training.importing.team_model import TeamFeature, TeamModel, UnreproducibleError, first_rounds, scaled

_STORES_CATEGORIES = b"feature_segments"  # a key that came with XGBoost 3.1


def read_xgboost(content: bytes, rounds: int | None, missing: float | None) -> TeamModel:
    """The model that the interface which saved the file would run: `XGBClassifier` or `Booster`."""
    learner = _in_current_json(content)["learner"]
    booster = learner["gradient_booster"]
    if booster["name"] == "gblinear":
        raise UnreproducibleError("its booster is gblinear, and only trees can be compiled")
    model, (signs, bias) = booster.get("gbtree", booster)["model"], _to_log_odds(learner)
    if any(int(tree["tree_param"]["size_leaf_vector"]) > 1 for tree in model["trees"]):
        raise UnreproducibleError("it was trained with multi_output_tree. Train it with binary:logistic")
    starts, warnings = model["iteration_indptr"], []
    best = int(learner["attributes"].get("best_iteration", len(starts) - 2)) + 1
    if rounds is None and best < len(starts) - 1:
        stops_early = "scikit_learn" in learner["attributes"]
        rounds, other = (best, len(starts) - 1) if stops_early else (len(starts) - 1, best)
        warnings.append(
            f"Early stopping chose {best} of the file's {len(starts) - 1} rounds. Kept {rounds}, as "
            f"{'XGBClassifier' if stops_early else 'Booster'}, which saved it, does. For {other}, give --rounds."
        )
    count = starts[first_rounds(len(starts) - 1, rounds)]
    weights = booster.get("weight_drop", [1.0] * count)  # of dart
    trees = [scaled(xgboost_tree(model["trees"][i]), weights[i] * signs[model["tree_info"][i]]) for i in range(count)]
    if missing is None:  # older versions of XGBClassifier saved it
        missing = json.loads(learner["attributes"].get("scikit_learn", "{}")).get("missing")
    if missing is None:
        warnings.append("XGBoost's files do not record `missing=`. If it was not NaN, import again with --missing.")
    nodes = [(number, node) for number, tree in enumerate(trees) for node in range(len(tree))]
    marked = {} if missing is None or math.isnan(missing) else dict.fromkeys(nodes, float(missing))
    features = _features(learner, model, _STORES_CATEGORIES in content)
    return TeamModel("xgboost", features, trees, bias, marked, warnings=warnings)


def _in_current_json(content: bytes) -> Any:
    import xgboost  # scoring does without it

    try:
        with xgboost.config_context(verbosity=0):
            return json.loads(xgboost.Booster(model_file=bytearray(content)).save_raw("json"))
    except (xgboost.core.XGBoostError, UnicodeDecodeError):
        raise UnreproducibleError(
            f"XGBoost {xgboost.__version__} cannot load it. If it is whole, write it with save_model('model.json')"
        ) from None


def _to_log_odds(learner: Any) -> tuple[list[float], float]:
    """What each class's trees count for in the log-odds of class 1, and those log-odds before any tree."""
    objective, settings = learner["objective"]["name"], learner["learner_model_param"]
    base = [float(np.float32(value)) for value in settings["base_score"].strip("[]").split(",")]
    if int(settings["num_target"]) > 1:
        raise UnreproducibleError(f"it has {settings['num_target']} targets. Train it on the fraud label alone")
    if objective in ("binary:logistic", "reg:logistic"):
        return [1.0], math.log(base[0] / (1 - base[0]))
    if objective == "multi:softprob" and settings["num_class"] == "2":
        return [-1.0, 1.0], base[-1] - base[0]
    raise UnreproducibleError(
        f"its objective is {objective}, whose predictions are not the probability of one of two classes. "
        "Train it with binary:logistic"
    )


def _features(learner: Any, model: Any, stores_categories: bool) -> list[TeamFeature]:
    count = int(learner["learner_model_param"]["num_feature"])
    names, kinds = learner["feature_names"] or [None] * count, learner["feature_types"] or [None] * count
    features = []
    for name, kind, stored in zip(names, kinds, model["cats"]["enc"] or [{"values": []}] * count, strict=True):
        values = stored["values"]
        if not values:
            is_lost = kind == "c" and not stores_categories
            features.append(TeamFeature(name, lost_categories="XGBoost before 3.1 saved none" if is_lost else ""))
        elif "offsets" not in stored:
            features.append(TeamFeature(name, values))
        elif (text := np.array(values).astype(np.uint8).tobytes()).isascii():
            features.append(TeamFeature(name, [text[a:b].decode() for a, b in pairwise(stored["offsets"])]))
        else:  # it counts characters and stores that many bytes
            features.append(TeamFeature(name, lost_categories="XGBoost cuts those short that are not ASCII"))
    return features
