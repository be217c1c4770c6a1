"""The features that need the rows of many cards: what each partition gives for an entity, and what comes of it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from fraudray.columns import Col
from fraudray.config.specs import Spec
from fraudray.data.keys import NO_KEY
from fraudray.data.reading.rows import ENTITY, TRACKED
from fraudray.features.entities import Windows, entity_features, tracked_and_ahead
from fraudray.features.events import as_events
from fraudray.features.known_labels import daily_totals, label_features
from fraudray.features.ordering import by_key_and_time
from fraudray.features.pairs import Pairs
from fraudray.features.row import Columns, Features


@dataclass(frozen=True)
class Entity:
    """A key other than the card. A merchant that is not among the spec's `entities` has only its known frauds."""

    spec: Spec
    name: str

    @classmethod
    def all_in(cls, spec: Spec) -> Sequence["Entity"]:
        has_merchant = spec.uses_labels and spec.merchant and spec.merchant not in spec.entities.values()
        return [cls(spec, name) for name in dict.fromkeys([*([Col.MERCHANT] if has_merchant else []), *spec.entities])]

    @property
    def has_windows(self) -> bool:
        return self.name in self.spec.entities

    @property
    def role(self) -> str:
        return ENTITY + self.name if self.has_windows else self.name

    def pairs(self, columns: Columns) -> Pairs:
        return Pairs(columns[Col.CARD], columns[Col.TIME], columns[self.role])

    def rows_of(self, columns: Columns) -> dict[str, np.ndarray]:
        """What `as_events` needs, from columns in card and time order."""
        rows = {role: values for role, values in columns.items() if role == Col.AMOUNT or role.startswith(TRACKED)}
        rows |= {"previous": self.pairs(columns).previous} if self.spec.card else {}
        return {"key": columns[self.role], Col.TIME: columns[Col.TIME]} | rows

    def label_totals(self, columns: Columns) -> pa.Table:
        return daily_totals(self.spec, columns, self.role)

    def features(self, events: Columns, rows: np.ndarray, label_totals: Iterable[pa.Table]) -> Features:
        """Of the rising `rows` of events in key and time order."""
        if self.spec.uses_labels:
            yield from label_features(self.spec, self.name, events["key"][rows], events[Col.TIME][rows], label_totals)
        if self.has_windows:
            for name, values in entity_features(Windows(self.spec, events, rows)):
                yield f"{self.name}.{name}", values

    def features_among(self, columns: Columns, rows: np.ndarray) -> Features:
        """Of `rows`, where `columns` hold every card's rows."""
        own = self.rows_of(columns)
        order = by_key_and_time(own["key"], own[Col.TIME])
        events, places = as_events({name: values[order] for name, values in own.items()}), np.argsort(order)[rows]
        totals = [self.label_totals(columns)] if self.spec.uses_labels else []
        back, has_key = np.argsort(np.argsort(places)), own["key"][rows] != NO_KEY
        for name, values in self.features(events, np.sort(places), totals):
            yield name, np.where(has_key, values[back], np.nan)


def card_and_pair_features(spec: Spec, columns: Columns, rows: np.ndarray, entities: Iterable[Entity]) -> Features:
    """What the card has in common with an entity, and how familiar it is with each of its own."""
    card = Windows(spec, as_events({**columns, "key": columns[Col.CARD]}), rows)
    found = [(Col.CARD, tracked_and_ahead(card))]
    found += [(entity.name, entity.pairs(columns).features(card)) for entity in entities if entity.has_windows]
    has_card = columns[Col.CARD][rows] != NO_KEY
    for key, features in found:
        yield from ((f"{key}.{name}", np.where(has_card, values, np.nan)) for name, values in features)
