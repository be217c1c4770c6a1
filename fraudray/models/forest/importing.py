"""LightGBM's and XGBoost's saved models as forests, without importing either library."""

import json
import math

import numpy as np

from fraudray.models.forest.trees import Forest, Node

_CATEGORICAL, _DEFAULT_LEFT = 1, 2
_NONE_MISSING, _MISSING_IS_ZERO = 0, 1
# LightGBM reads every value this close to zero as zero.
ZERO = float(np.float32(1e-35))
Block = dict[str, list[str]]


def _just_below(value: float) -> float:
    return float(np.nextafter(np.float32(value), np.float32(-np.inf)))


def rounded_down(threshold: float) -> float:
    """The float32 that divides float32 values exactly as LightGBM's float64 threshold does."""
    if -ZERO <= threshold <= ZERO:
        return _just_below(-ZERO) if threshold < 0 else ZERO
    with np.errstate(over="ignore"):
        nearest = float(np.float32(threshold))
    return _just_below(nearest) if nearest > threshold else nearest


def from_lightgbm(model_text: str) -> Forest:
    """A forest from the text of a LightGBM model that fraudray trained. `importing/` reads anybody's."""
    settings, blocks = lightgbm_blocks(model_text)
    if settings["objective"] != ["binary", "sigmoid:1"] or "average_output" in settings:
        raise ValueError("Only boosted LightGBM models with the binary objective can be compiled.")
    if any(block.get("is_linear") == ["1"] for block in blocks):
        raise ValueError("LightGBM's linear trees cannot be compiled.")
    trees = list(map(lightgbm_tree, blocks))
    if any(map(zero_as_missing, blocks)):
        raise ValueError("LightGBM models with zero_as_missing cannot be compiled.")
    return Forest.of(trees, int(settings["max_feature_idx"][0]) + 1)


def lightgbm_blocks(model_text: str) -> tuple[Block, list[Block]]:
    """The model's settings, and each tree's."""
    head, *blocks = model_text.partition("end of trees")[0].split("\nTree=")
    return _key_values(head), list(map(_key_values, blocks))


def _key_values(block: str) -> Block:
    pairs = (line.partition("=") for line in block.split("\n"))
    return {key: list(filter(None, values.split(" "))) for key, _, values in pairs}


def zero_as_missing(tree: Block) -> set[int]:
    """The splits that send zero where they send a missing value."""
    decisions = enumerate(map(int, tree["decision_type"]))
    return {i for i, decision in decisions if decision >> 2 == _MISSING_IS_ZERO and not decision & _CATEGORICAL}


def lightgbm_tree(tree: Block) -> list[Node]:
    """Its splits in LightGBM's order, and then its leaves."""
    splits = len(tree["leaf_value"]) - 1
    nodes = []
    for i in range(splits):
        decision, threshold = int(tree["decision_type"][i]), float(tree["threshold"][i])
        left, right = (c if c >= 0 else splits + ~c for c in (int(tree["left_child"][i]), int(tree["right_child"][i])))
        common = float(tree["internal_value"][i]), float(tree["internal_weight"][i]), int(tree["split_feature"][i])
        if decision & _CATEGORICAL:
            start, stop = map(int, tree["cat_boundaries"][int(threshold) : int(threshold) + 2])
            words = np.array(tree["cat_threshold"][start:stop], "<u4")
            codes = np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little")).tolist()
            # LightGBM lists the codes that go left, and sends all else, NaN too, the other way.
            nodes.append(Node(*common, left=right, right=left, missing_left=True, categories=codes))
        else:
            # A feature that had no NaN in training reads NaN as zero.
            missing_left = threshold >= 0 if decision >> 2 == _NONE_MISSING else bool(decision & _DEFAULT_LEFT)
            nodes.append(Node(*common, left, right, missing_left, rounded_down(threshold)))
    weights = tree["leaf_weight"] or ["0"]
    return nodes + [Node(float(v), float(w)) for v, w in zip(tree["leaf_value"], weights, strict=True)]


def from_xgboost(model_json: bytes) -> Forest:
    """A forest from the JSON of an XGBoost model that fraudray trained."""
    learner = json.loads(model_json)["learner"]
    if learner["objective"]["name"] != "binary:logistic" or learner["gradient_booster"]["name"] != "gbtree":
        raise ValueError("Only XGBoost gbtree models with the binary:logistic objective can be compiled.")
    settings = learner["learner_model_param"]
    prior = float(np.float32(settings["base_score"].strip("[]")))
    trees = [xgboost_tree(tree) for tree in learner["gradient_booster"]["model"]["trees"]]
    return Forest.of(trees, int(settings["num_feature"]), bias=math.log(prior / (1 - prior)))


def xgboost_tree(tree: dict[str, list]) -> list[Node]:
    """Its nodes in XGBoost's order."""
    spans = zip(tree["categories_nodes"], tree["categories_segments"], tree["categories_sizes"], strict=True)
    categories = {node: tree["categories"][start : start + size] for node, start, size in spans}
    nodes: dict[int, Node] = {}
    for i in reversed(range(len(tree["left_children"]))):  # children have higher numbers than their parent
        left, right, cover = tree["left_children"][i], tree["right_children"][i], tree["sum_hessian"][i]
        condition = tree["split_conditions"][i]
        if left < 0:
            nodes[i] = Node(float(np.float32(condition)), cover)
            continue
        mean = sum(nodes[child].value * nodes[child].cover for child in (left, right)) / (cover or 1)
        # XGBoost goes left strictly below its threshold.
        threshold = 0.0 if i in categories else _just_below(condition)
        feature, missing_left = tree["split_indices"][i], bool(tree["default_left"][i])
        nodes[i] = Node(mean, cover, feature, left, right, missing_left, threshold, categories.get(i))
    return [nodes[i] for i in range(len(nodes))]
