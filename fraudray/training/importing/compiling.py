"""A team's trees as a forest over fraudray's features."""

from dataclasses import replace

from fraudray.data.reading.values.single_precision import stand_ins
from fraudray.models.contract import Files, under
from fraudray.models.forest.importing import ZERO, rounded_down
from fraudray.models.forest.trees import LEAF, Forest, Node
from fraudray.models.imported import Imported, TreeInput, imported_files
from fraudray.training.importing.binding import Binding
from fraudray.training.importing.team_model import TeamModel


def _single(threshold: float) -> float:
    return rounded_down(threshold) if abs(threshold) > 2 * ZERO else threshold  # those at zero are rounded already


def compile_trees(model: TeamModel, binding: Binding) -> Files:
    """The model folder's weights. The forest has a column for each way in which the trees read a feature."""
    # Integer categories may be as large as postcodes, and the scorer's tables have a place for every code.
    ranks = {
        place: {code: rank for rank, code in enumerate(sorted({c for node in splits for c in node.categories or ()}))}
        for place, splits in model.splits().items()
        if place not in binding.codes
    }
    exact = {place: binding.features.spec.thresholds.get(name, ()) for place, name in binding.names.items()}
    edges = {
        place: dict(zip(thresholds, stand_ins(thresholds).tolist(), strict=True)) for place, thresholds in exact.items()
    }
    columns: dict[tuple[int, bool, float | None], int] = {}

    def moved(node: Node, missing: float | None) -> Node:
        if node.feature == LEAF:
            return node
        codes = node.categories
        if codes is not None and node.feature in ranks:
            codes = [ranks[node.feature][code] for code in codes]
        column = columns.setdefault((node.feature, codes is not None, missing), len(columns))
        threshold = edges[node.feature].get(node.threshold) or _single(node.threshold)
        return replace(node, feature=column, categories=codes, threshold=threshold)

    trees = [
        [moved(node, model.missing.get((number, place))) for place, node in enumerate(tree)]
        for number, tree in enumerate(model.trees)
    ]
    inputs = []
    for place, is_categorical, missing in columns:
        feature = binding.features.names.index(binding.names[place])
        if place in binding.codes:  # the libraries compare `missing` with the code, not the category
            pairs = [(ours, None if code == missing else code) for ours, code in sorted(binding.codes[place].items())]
            inputs.append(TreeInput(feature=feature, recoded=pairs))
        elif is_categorical:
            pairs, other = list(ranks[place].items()), len(ranks[place])
            inputs.append(TreeInput(feature=feature, missing=missing, truncated=True, recoded=pairs, other=other))
        else:
            inputs.append(TreeInput(feature=feature, missing=missing))
    return under(Imported.name, imported_files(Forest.of(trees, len(inputs), model.bias), inputs))
