"""A model's features: their names, their vocabularies, and the matrix for any rows."""

from collections import Counter
from collections.abc import Collection, Mapping
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, ConfigDict

from fraudray.columns import Col
from fraudray.config.specs import Spec
from fraudray.data.keys import NO_KEY, keys_of
from fraudray.data.reading.rows import ENTITY, fields
from fraudray.features.across_cards import Entity, card_and_pair_features
from fraudray.features.examples import Layout
from fraudray.features.known_labels import KNOWN, LABEL_COLUMNS, daily_totals, label_features
from fraudray.features.pairs import PAIR
from fraudray.features.past import HABIT, LAGS, STEP, past_features
from fraudray.features.row import Columns, Features, row_features

LARGEST_VOCABULARY = 1000
FEWEST_ROWS_A_VALUE = 5
_CARD_COUNT = "card.count_all"


def categorical_roles(spec: Spec) -> list[str]:
    """The roles whose values become codes."""
    listed = [f"input.{column}" for column in spec.categorical]
    return [Col.CATEGORY, *listed] if spec.category else listed


def key_of(feature: str) -> str | None:
    """The card or the entity whose past a feature sums up. None for the row's own, and for a sequence's steps."""
    key, has_key, _ = feature.removeprefix(KNOWN).partition(".")
    return key if has_key and key != "input" and not key.startswith(STEP) else None


def blank_row(spec: Spec) -> Columns:
    """One keyed row of zeros, in each role's type."""
    keyed = {Col.CARD, Col.MERCHANT, *categorical_roles(spec), *(ENTITY + name for name in spec.entities)}
    types = dict.fromkeys(keyed, np.uint64) | {Col.TIME: np.int64, Col.BIRTH_DATE: np.int64, Col.APPLIES: np.bool_}
    types |= LABEL_COLUMNS
    roles = [*(field.role for field in fields(spec)), *LABEL_COLUMNS]
    return {role: np.zeros(1, types.get(role, np.float32)) for role in roles}


def is_of_a_pair(feature: str) -> bool:
    """Whether a feature says how familiar a card and an entity are to each other."""
    return feature.startswith(f"{key_of(feature)}.{PAIR}")


class FeatureSet(BaseModel):
    """The features that one model reads, as its manifest stores them."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    spec: Spec
    names: tuple[str, ...]
    vocabularies: dict[str, tuple[str, ...]]
    steps: int = 0  # the card's earlier transactions, which are the last of the names

    @classmethod
    def fit(cls, spec: Spec, counts: Mapping[str, Counter[str]], steps: int = 0) -> "FeatureSet":
        """All the features that `spec` allows, given how often each category occurs in the training rows."""
        vocabularies = {}
        for role in categorical_roles(spec):
            common = sorted((-n, value) for value, n in counts[role].items() if n >= FEWEST_ROWS_A_VALUE)
            vocabularies[role] = tuple(value for _, value in common[:LARGEST_VOCABULARY])
        unnamed = cls(spec=spec, names=(), vocabularies=vocabularies, steps=steps * spec.uses_history)
        keys = [Col.CARD, *(entity.name for entity in Entity.all_in(spec))]
        blank = blank_row(spec)
        names = tuple(name for name, _ in unnamed._features(blank, np.arange(1), blank, keys, None))
        return cls(spec=spec, names=names, vocabularies=vocabularies, steps=unnamed.steps)

    @property
    def layout(self) -> Layout:
        codes = {role: len(values) + 1 for role, values in self.vocabularies.items()}
        earlier_categories = [f"{STEP}1.category", *(f"card.category_{lag}_back" for lag in LAGS)]
        codes |= dict.fromkeys(earlier_categories, codes.get(Col.CATEGORY, 0))
        own = tuple(codes.get(name, 0) for name in self.names if not name.startswith(STEP))
        return Layout(own, tuple(codes.get(name, 0) for name in self.names if name.startswith(f"{STEP}1.")), self.steps)

    @property
    def coded_like(self) -> dict[int, int]:
        """For each categorical column, the one whose values make its vocabulary."""
        counts = (*self.layout.codes, *self.layout.step_codes * self.steps)
        return {
            column: column if name in self.vocabularies else self.names.index(Col.CATEGORY)
            for column, (name, count) in enumerate(zip(self.names, counts, strict=True))
            if count
        }

    @property
    def keys(self) -> list[str]:
        """The card and the entities whose past some feature uses."""
        return [key for key in dict.fromkeys(map(key_of, self.names)) if key]

    @property
    def reads_past(self) -> bool:
        """Whether any feature needs earlier rows. A model of raw columns needs none, though its spec has a card."""
        return bool(self.keys or self.steps)

    def without(self, keys: Collection[str]) -> "FeatureSet":
        """The features that use nothing of the past of these keys, in the same order."""
        names = tuple(name for name in self.names if key_of(name) not in keys)
        return FeatureSet(spec=self.spec, names=names, vocabularies=self.vocabularies, steps=self.steps)

    def columns_of(self, table: pa.Table, order: np.ndarray, without: Collection[str] = ()) -> Columns:
        """The columns that features are made from, in the given order."""
        roles = [field.role for field in fields(self.spec) if field.role not in (Col.ID, Col.LABEL, *without)]
        roles += list(LABEL_COLUMNS) if self.spec.uses_labels else []
        return {role: table[role].to_numpy().take(order) for role in roles}

    @property
    def names_across_cards(self) -> dict[str, list[str]]:
        """For each entity in use, its features that need the rows of other cards."""
        entities = [key for key in self.keys if key != Col.CARD]
        alone = [name for name in self.names if not is_of_a_pair(name)]
        return {key: names for key in entities if (names := [name for name in alone if key_of(name) == key])}

    def matrix(
        self, columns: Columns, rows: np.ndarray, across_cards: Columns | None = None, own: Columns | None = None
    ) -> np.ndarray:
        """Float32 features of `rows`, which are rising positions in columns sorted by card and time.

        Unless `columns` hold every card's rows, `across_cards` must have those rows' `names_across_cards`.
        They may lack the `row_only_columns` if `own` has every column of just those rows.
        """
        position = {name: index for index, name in enumerate(self.names)}
        matrix = np.empty((len(rows), len(self.names)), np.float32, order="F")
        if len(rows):
            own = {role: values[rows] for role, values in columns.items()} if own is None else own
            for name, values in self._features(columns, rows, own, self.keys, across_cards):
                if name in position:
                    matrix[:, position.pop(name)] = values
            assert not position, f"features not built: {list(position)}"
        return matrix

    def has_past(self, matrix: np.ndarray) -> np.ndarray:
        """Whether each row's card has an earlier row. All have, if no feature tells."""
        if _CARD_COUNT not in self.names:
            return np.full(len(matrix), self.spec.uses_history)
        return matrix[:, self.names.index(_CARD_COUNT)] > 0

    def _features(
        self, columns: Columns, rows: np.ndarray, own: Columns, keys: Collection[str], across_cards: Columns | None
    ) -> Features:
        spec = self.spec
        yield from row_features(spec, own)
        yield from ((role, self._codes(role, own[role])) for role in self.vocabularies)
        entities = [entity for entity in Entity.all_in(spec) if entity.name in keys]
        if across_cards is None:
            across_cards = dict(pair for entity in entities for pair in entity.features_among(columns, rows))
        yield from across_cards.items()
        if not spec.uses_history:
            return
        if spec.entities or spec.tracked or spec.hindsight:
            yield from card_and_pair_features(spec, columns, rows, entities)
        if spec.uses_labels and Col.CARD in keys:
            totals = [daily_totals(spec, columns, Col.CARD)]
            yield from label_features(spec, Col.CARD, columns[Col.CARD][rows], columns[Col.TIME][rows], totals)
        if Col.CARD in keys or self.steps:
            habits = [name for name in spec.categorical if not self.names or f"card.{HABIT}{name}" in self.names]
            codes = {Col.CATEGORY: self._codes(Col.CATEGORY, columns[Col.CATEGORY])} if spec.category else {}
            yield from past_features(spec, Col.CARD, columns, codes, rows, self.steps, habits)

    @cached_property
    def _vocabulary_keys(self) -> dict[str, pa.Array]:
        return {role: pa.array(keys_of(values)) for role, values in self.vocabularies.items()}

    def _codes(self, role: str, keys: np.ndarray) -> np.ndarray:
        """The place in the vocabulary; one more code for rare and unseen values; NaN where missing."""
        known = self._vocabulary_keys[role]
        codes = pc.index_in(keys, known).fill_null(len(known)).to_numpy().astype(np.float32)
        codes[keys == NO_KEY] = np.nan
        return codes
