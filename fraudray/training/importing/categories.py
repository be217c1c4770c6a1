"""A team's categories: which column each list belongs to, and their values as fraudray reads them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from fraudray.config.specs import Spec, normalize_name
from fraudray.data.reading.identifiers import to_categories
from fraudray.data.reading.values.card_numbers import MASK, mask_long_numbers
from fraudray.models.forest.trees import Node
from fraudray.training.importing.team_model import TeamFeature, TeamModel, UnreproducibleError


def place_categories(
    model: TeamModel, likely: Collection[int], given: Mapping[int, Sequence[Any]]
) -> list[TeamFeature]:
    """The features, with each of LightGBM's lists at the one that it belongs to.

    The evidence is the file's, the spec's that the `likely` features are categorical, and the categories that the user
    has `given`. The answer must be the same whichever counts most, and however ties are broken.
    """
    features, lists = model.features, model.unplaced_categories

    def evidence(place: int, values: Sequence[Any], of_spec: int, of_file: int) -> int | None:
        low, high = features[place].span or (0, 0)
        if low < 0 or low % 1 or high % 1 or high >= max(len(values), 1):
            return None
        if place in given:
            return 10 if list(map(str, given[place])) == list(map(str, values)) else 0
        return of_spec * (place in likely) + of_file * features[place].is_categorical + (high == len(values) - 1)

    answers = []
    for weights in ((1, 3), (3, 0)):  # an ordered categorical looks like a number in the file
        scores = [[evidence(place, values, *weights) for values in lists] for place in range(len(features))]
        answers += [dict(zip(_best_places(scores, late), lists, strict=True)) for late in (False, True)]
    for place in model.splits().keys() - given.keys():
        if any(answer.get(place) != answers[0].get(place) for answer in answers):
            raise UnreproducibleError(
                f"the file does not say whether '{features[place].name}' was a pandas categorical, or with which "
                "categories. Give those of each such column with --categories"
            )
    return [
        replace(feature, categories=answers[0].get(place, feature.categories)) for place, feature in enumerate(features)
    ]


def _best_places(scores: Sequence[Sequence[int | None]], prefers_late: bool) -> tuple[int, ...]:
    """Rising places, one for each list, with the most evidence in all. `scores` has a row for each place."""
    best: dict[int, tuple[int, tuple[int, ...]]] = {0: (0, ())}  # by the number of lists placed
    for place, row in enumerate(scores):
        for count, (total, places) in list(best.items()):
            score = row[count] if count < len(row) else None
            if score is not None and total + score + prefers_late > best.get(count + 1, (-1,))[0]:
                best[count + 1] = total + score, (*places, place)
    if len(scores[0]) not in best:
        raise UnreproducibleError("its pandas_categorical line does not fit its features. Save it again")
    return best[len(scores[0])][1]


def vocabulary_of(spec: Spec, column: str, categories: Sequence[Any], splits: Sequence[Node]) -> dict[str, int]:
    """Each value as it is read from a file, with the team's code for it.

    Reading ignores letter case and masks long numbers, so some values become one. The trees must treat those alike.
    """
    values = pa.array(categories if len(set(map(type, categories))) == 1 else list(map(str, categories)))
    read, plain = to_categories(values).dictionary_decode(), normalize_name(column)
    masked = mask_long_numbers(read, are_merchants=plain == normalize_name(spec.merchant or ""))
    names = (read if plain in map(normalize_name, spec.unmasked) else masked).to_pylist()
    codes: dict[str | None, int | None] = {None: None, MASK: None}  # as for a missing or an unseen value
    for code, name in enumerate(names):
        first = codes.setdefault(name, code)
        if first == code or _turns(splits, first) == _turns(splits, code):
            continue
        if name is None:
            cause = "an empty text from a missing value, which files do not. Train it with those as one"
        elif MASK in (masked[code].as_py() or ""):
            cause = "long numbers apart, which are masked as they may be cards'. If they are not, list it as unmasked"
        else:
            cause = (
                f"'{categories[first or 0]}' from '{categories[code]}', which are read as one value whatever their "
                "letter case, spaces and leading zeros. Train it with one spelling"
            )
        raise UnreproducibleError(f"in '{column}' it tells {cause}")
    return {name: code for name, code in codes.items() if name is not None and code is not None}


def _turns(splits: Sequence[Node], code: int | None) -> list[bool]:
    """Whether a code, or a missing value, goes right at each split."""
    if code is None:
        return [not node.missing_left for node in splits]
    return [code > node.threshold if node.categories is None else code in node.categories for node in splits]
