"""Each slice's wanted rows with the features of their cards, so that a long history is read and ordered only once.

They are stored by the tasks that route the entities, which have each slice at hand.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from fraudray.columns import Col
from fraudray.data.storage.batches import read_batch, write_batches
from fraudray.data.storage.location import Location
from fraudray.features.feature_set import FeatureSet
from fraudray.features.inputs import Columns, columns_of, few_rows_of
from fraudray.history.buckets import Buckets, OrderedRows
from fraudray.history.copies import CONFLICT
from fraudray.runtime.resources import refuse_unseen

_FEWEST_PAST_ROWS = 8  # for each wanted one. With fewer, storing its features costs more than reading them again.
_OWN = ["slice.rank", "slice.in_slice", "slice.is_history", "slice.problem"]


@dataclass(frozen=True)
class WantedRows:
    """Two files for each slice, in the scratch folder."""

    folder: Location
    features: FeatureSet  # those that need only the card's rows

    @classmethod
    def if_worth_storing(cls, buckets: Buckets, features: FeatureSet) -> "WantedRows | None":
        by_card = [feature.name for feature in features.definitions if feature.by == Col.CARD]
        if len(by_card) == len(features.names) or buckets.history_rows < _FEWEST_PAST_ROWS * buckets.wanted_rows:
            return None
        return cls(buckets.shuffle.scratch / "wanted", features.only(by_card))

    def store(self, number: int, rows: OrderedRows) -> None:
        """Keep a slice's wanted rows, and the conflicts in its history, which are counted with them."""
        positions, ranks = np.flatnonzero(rows.wanted[rows.order]), np.full(len(rows.table), -1, np.int32)
        ranks[rows.order[positions]] = np.arange(len(positions))
        kept = np.flatnonzero(rows.wanted | rows.is_history & (rows.problem == CONFLICT))
        table = few_rows_of(rows.table, kept)
        for name, values in zip(_OWN, (ranks, rows.in_slice, rows.is_history, rows.problem), strict=True):
            table = table.append_column(name, [values[kept]])
        write_batches(self.folder / f"rows-{number}.arrow", table)
        own = columns_of(rows.table, rows.order[positions])
        matrix = self.features.matrix(_up_to_card_of(rows, positions.max(initial=0)), positions, own=own)
        write_batches(self.folder / f"features-{number}.arrow", pa.table(list(matrix.T), list(self.features.names)))

    def read(self, number: int) -> OrderedRows:
        refuse_unseen([file := self.folder / f"rows-{number}.arrow"])  # this node may have joined since
        table = pa.table(read_batch(file))
        ranks, *others = (table[name].to_numpy() for name in _OWN)
        return OrderedRows(table.drop_columns(_OWN), np.argsort(ranks)[np.count_nonzero(ranks < 0) :], *others)

    def features_of(self, number: int, ranks: np.ndarray) -> dict[str, np.ndarray]:
        stored = read_batch(self.folder / f"features-{number}.arrow")
        return {name: values.to_numpy().take(ranks) for name, values in zip(stored.schema.names, stored, strict=True)}


def _up_to_card_of(rows: OrderedRows, position: int) -> Columns:
    """The columns, less the cards after the one at a position. Those without a wanted row end the order."""
    if Col.CARD not in rows.columns:
        return rows.columns
    cards = rows.columns[Col.CARD][position:]
    return columns_of(rows.table, rows.order[: position + np.count_nonzero(cards == cards[:1])])
