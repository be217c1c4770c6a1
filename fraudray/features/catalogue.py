"""Every feature that a spec allows. A new feature source is listed here, and nowhere else."""

from collections.abc import Iterator, Mapping
from functools import lru_cache

from fraudray.config.specs import Spec
from fraudray.features.feature import Feature, Key
from fraudray.features.rarities import Rarities
from fraudray.features.sources.card import card_features, sequence_features
from fraudray.features.sources.common import missing_without_key, rest_of_day, tracked_averages
from fraudray.features.sources.declared import declared_features
from fraudray.features.sources.entities import entity_features
from fraudray.features.sources.known_labels import label_features
from fraudray.features.sources.lookalikes import lookalike_features
from fraudray.features.sources.pairs import pair_features
from fraudray.features.sources.row import row_features


def all_features(spec: Spec, steps: int = 0, rarities: Rarities = ()) -> Iterator[Feature]:
    """The features in the order of a new model's columns, on which its id depends. The sequence comes last."""
    yield from row_features(spec)
    for key in (Key.card(spec), *Key.entities(spec)):
        yield from declared_features(key)
    for key in Key.all_of(spec) if rarities else ():
        yield from lookalike_features(key, rarities)
    for entity in Key.entities(spec):
        if spec.uses_labels:
            yield from label_features(entity)
        if entity.name in spec.entities:
            yield from (*entity_features(entity), *tracked_averages(entity), *rest_of_day(entity))
    if spec.uses_history:
        card = Key.card(spec)
        yield from missing_without_key([*tracked_averages(card), *rest_of_day(card)])
        for entity in Key.entities(spec):
            if entity.name in spec.entities:
                yield from missing_without_key(pair_features(entity))
        if spec.uses_labels:
            yield from label_features(card)
        yield from card_features(card)
        yield from sequence_features(card, steps)


@lru_cache(maxsize=16)
def features_by_name(spec: Spec, steps: int, rarities: Rarities = ()) -> Mapping[str, Feature]:
    """The same, for looking up the names that a model stores."""
    return {feature.name: feature for feature in all_features(spec, steps, rarities)}
