"""Which features say the same thing, so that a row's reasons can be different facts."""

import numpy as np

from fraudray.columns import Col
from fraudray.features.feature import Fact, Feature, Subject
from fraudray.features.feature_set import FeatureSet


class Facts:
    """The fact that each of a model's features states. It depends on the row: of a new device, all say that it is."""

    def __init__(self, features: FeatureSet) -> None:
        self._names, self._keys = features.names, sorted(features.keys, key=lambda key: key == Col.CARD)
        definitions = features.definitions
        usual = [feature.fact for feature in definitions]
        special = [Fact(key, subject) for key in self._keys for subject in (Subject.MISSING, Subject.NO_PAST)]
        self.all = list(dict.fromkeys([*usual, *special]))
        self._numbers = {fact: number for number, fact in enumerate(self.all)}
        self._usual = np.array([self._numbers[fact] for fact in usual], np.int32)
        self._as_the_cards = np.array([self._numbers.get(Fact(Col.CARD, fact.subject), -1) for fact in usual], np.int32)
        self._is_past = np.array([not feature.looks_ahead for feature in definitions])
        self._columns = {key: np.array([_rests_on(key, feature) for feature in definitions]) for key in self._keys}

    def of(self, matrix: np.ndarray) -> np.ndarray:
        """For each value in `matrix`, the place in `all` of the fact that it states."""
        facts, is_blank = np.tile(self._usual, (len(matrix), 1)), np.isnan(matrix) | (matrix == 0)
        for key in self._keys:
            columns, count = self._columns[key], self._column(matrix, f"{key}.count_all")
            # An entity that only this card has used, such as its customer, repeats what the card's own past says.
            is_the_cards = (count > 0) & (count == self._column(matrix, f"{key}.pair_count_all"))
            np.copyto(facts, self._as_the_cards, where=is_the_cards[:, None] & (columns & (self._as_the_cards >= 0)))
            facts[(count == 0)[:, None] & (columns & self._is_past) & is_blank] = self._numbers[
                Fact(key, Subject.NO_PAST)
            ]
            facts[self._is_missing(matrix, key)[:, None] & columns] = self._numbers[Fact(key, Subject.MISSING)]
        return facts

    def _column(self, matrix: np.ndarray, name: str) -> np.ndarray:
        return matrix[:, self._names.index(name)] if name in self._names else np.full(len(matrix), np.nan)

    def _is_missing(self, matrix: np.ndarray, key: str) -> np.ndarray:
        """Whether each row lacks the key. A count is NaN only then, though the card's plain counts are 0."""
        counts = [f"{key}.count_all", f"known.{key}.count_all"]
        if key == Col.CARD:
            counts = [*(f"{other}.pair_choices_all" for other in self._keys), "card.count_later"]
        known = [name for name in counts if name in self._names]
        return np.isnan(self._column(matrix, known[0])) if known else np.zeros(len(matrix), bool)


def _rests_on(key: str, feature: Feature) -> bool:
    """How many devices a card has used says nothing of this device, and a pair's count rests on both."""
    if feature.is_of_a_pair:
        return key == Col.CARD or (key == feature.key and feature.fact.subject != Subject.CHOICES)
    return key == feature.key
