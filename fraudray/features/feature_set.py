"""A model's features: their names, their vocabularies, and the matrix for any rows."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, ConfigDict

from fraudray.columns import Col
from fraudray.config.specs import Spec
from fraudray.data.keys import keys_of
from fraudray.features.catalogue import all_features, features_by_name
from fraudray.features.examples import Layout
from fraudray.features.feature import Feature
from fraudray.features.inputs import Columns, categorical_roles, taken
from fraudray.features.neighbour_lists import NeighbourLists
from fraudray.features.rarities import Rarities
from fraudray.features.values import KeyedRows, evaluate

LARGEST_VOCABULARY = 1000
FEWEST_ROWS_A_VALUE = 5
_CARD_COUNT = "card.count_all"


class FeatureSet(BaseModel):
    """The features that one model reads, as its manifest stores them."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    spec: Spec
    names: tuple[str, ...]
    vocabularies: dict[str, tuple[str, ...]]
    steps: int = 0  # the card's earlier transactions, which are the last of the names
    rarities: Rarities = ()  # of the values of the own columns, if there are look-alikes
    neighbours: NeighbourLists | None = None

    @classmethod
    def fit(cls, spec: Spec, counts: Mapping[str, Counter[str]], steps: int = 0) -> "FeatureSet":
        """All the features that `spec` allows, given how often each category occurs in the training rows."""
        vocabularies = {}
        for role in categorical_roles(spec):
            common = sorted((-n, value) for value, n in counts[role].items() if n >= FEWEST_ROWS_A_VALUE)
            vocabularies[role] = tuple(value for _, value in common[:LARGEST_VOCABULARY])
        names = tuple(feature.name for feature in all_features(spec, steps))
        return cls(spec=spec, names=names, vocabularies=vocabularies, steps=steps * spec.uses_history)

    @property
    def definitions(self) -> list[Feature]:
        """The feature that each name stands for."""
        by_name = features_by_name(self.spec, self.steps, self.rarities)
        return [by_name[name] for name in self.names]

    @property
    def layout(self) -> Layout:
        def codes_of(step: int) -> tuple[int, ...]:
            roles = (feature.vocabulary for feature in self.definitions if feature.step == step)
            return tuple(len(self.vocabularies[role]) + 1 if role else 0 for role in roles)

        layout = Layout(codes_of(0), codes_of(1), self.steps)
        if not self.neighbours:
            return layout
        compared = tuple(self.names.index(name) if name in self.names else -1 for name in self.neighbours.numbers)
        return replace(layout, neighbours=self.neighbours.shape, compared=compared)

    @property
    def columns(self) -> list[str]:
        """A name for each column of the model's matrix: the features', and then the neighbours'."""
        return [*self.names, *(self.neighbours.columns if self.neighbours else ())]

    @property
    def coded_like(self) -> dict[int, int]:
        """For each categorical column, the one whose values make its vocabulary."""
        roles = enumerate(feature.vocabulary for feature in self.definitions)
        return {column: self.names.index(role) for column, role in roles if role}

    @property
    def keys(self) -> list[str]:
        """The card and the entities whose past some feature sums up. A sequence does not count."""
        return list(dict.fromkeys(feature.key for feature in self.definitions if feature.key and not feature.step))

    @property
    def reads_past(self) -> bool:
        """Whether any feature needs earlier rows. A model of raw columns needs none, though its spec has a card."""
        return bool(self.keys or self.steps)

    def without(self, groups: Collection[str]) -> "FeatureSet":
        """The features that are in none of these groups, in the same order."""
        kept = self.only([feature.name for feature in self.definitions if feature.groups.isdisjoint(groups)])
        return kept.with_neighbours(self.neighbours and self.neighbours.without(groups))

    def with_neighbours(self, neighbours: NeighbourLists | None) -> "FeatureSet":
        return self.model_copy(update={"neighbours": neighbours})

    def within(self, layout: Layout) -> "FeatureSet":
        """The features that are left if a model reads only this much of their matrix."""
        kept = self.model_copy(update={"names": self.names[: layout.named], "steps": layout.steps})
        return kept if layout.has_neighbours else kept.with_neighbours(None)

    def only(self, names: Collection[str]) -> "FeatureSet":
        """The features with these names, in the same order."""
        kept = [feature for feature in self.definitions if feature.name in names]
        rarities = self.rarities if any(feature.is_lookalike for feature in kept) else ()
        return self.model_copy(update={"names": tuple(feature.name for feature in kept), "rarities": rarities})

    def matrix(
        self, columns: Columns, positions: np.ndarray, given: Columns | None = None, own: Columns | None = None
    ) -> np.ndarray:
        """The float32 features, column by column, of the rows at rising positions in columns sorted by card and time.

        `given` has features of those rows by name, among them all that need the rows of other cards. `own` has those
        rows' columns, if the caller needs them too.
        """
        matrix, given = np.empty((len(positions), len(self.names)), np.float32, order="F"), given or {}
        if not len(positions):
            return matrix
        to_compute = [feature for feature in self.definitions if feature.name not in given]
        assert all(feature.by == Col.CARD for feature in to_compute), "an entity's features must be given"
        rows = KeyedRows(columns, positions, own or taken(columns, positions), self.vocabulary_keys)
        computed = evaluate([feature.value for feature in to_compute], rows)
        for column, name in enumerate(self.names):
            matrix[:, column] = given[name] if name in given else next(computed)
        return matrix

    def has_past(self, matrix: np.ndarray) -> np.ndarray:
        """Whether each row's card has an earlier row. All have, if no feature tells."""
        if _CARD_COUNT not in self.names:
            return np.full(len(matrix), self.spec.uses_history)
        return matrix[:, self.names.index(_CARD_COUNT)] > 0

    @cached_property
    def vocabulary_keys(self) -> dict[str, pa.Array]:
        """Each vocabulary's values, hashed as the rows' are."""
        return {role: pa.array(keys_of(values)) for role, values in self.vocabularies.items()}
