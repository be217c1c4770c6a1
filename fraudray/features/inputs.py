"""The columns that features are computed from."""

from collections.abc import Callable, Collection, Iterator, Mapping

import numpy as np
import pyarrow as pa

from fraudray.columns import Col
from fraudray.config.specs import Spec
from fraudray.data.reading.rows import COUNTED, ENTITY, WHERE, added_roles, fields

Columns = Mapping[str, np.ndarray]
# The columns that label features read. They are described with `LABELS` in data/labels/events.py.
LABEL_COLUMNS: dict[str, type] = {Col.LABEL: np.int8, Col.KNOWN: np.int64, "changes": object}


def categorical_roles(spec: Spec) -> list[str]:
    """The roles whose values become codes."""
    listed = [f"input.{column}" for column in spec.categorical]
    return [Col.CATEGORY, *listed] if spec.category else listed


def role_types(spec: Spec) -> dict[str, type]:
    """Each role's type, once keys and categories are hashed."""
    keyed = {Col.CARD, Col.MERCHANT, *categorical_roles(spec), *(ENTITY + name for name in spec.entities)}
    keyed |= set(added_roles(spec, COUNTED))
    types: dict[str, type] = {Col.TIME: np.int64, Col.BIRTH_DATE: np.int64, Col.APPLIES: np.bool_, **LABEL_COLUMNS}
    types |= {WHERE + name: np.int8 for name in spec.filters.values()}
    return {
        field.role: np.uint64 if field.role in keyed else types.get(field.role, np.float32) for field in fields(spec)
    }


class LazyColumns(Mapping[str, np.ndarray]):
    """Columns that are each fetched when they are first read. Most of a wide table's history never is."""

    def __init__(self, names: Collection[str], fetch: Callable[[str], np.ndarray]) -> None:
        self._names, self._fetch = names, fetch
        self._fetched: dict[str, np.ndarray] = {}

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._fetched:
            self._fetched[name] = self._fetch(name)
        return self._fetched[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def columns_of(table: pa.Table, positions: np.ndarray) -> Columns:
    """The columns of a table's rows at these positions."""
    first = positions.min(initial=len(table))  # a night's own rows lie after the many pieces of its history
    table, positions = table[first:], positions - first
    return LazyColumns(table.column_names, lambda name: table[name].to_numpy().take(positions))


def few_rows_of(table: pa.Table, positions: np.ndarray) -> pa.Table:
    """A table's rows at these positions. Arrow's `take` would first copy each column that is in pieces."""
    batches, order = table.to_batches(), np.argsort(positions)
    starts = np.cumsum([0, *map(len, batches)])
    by_batch = np.split(positions[order], np.searchsorted(positions[order], starts[1:-1]))
    parts = (batch.take(own - start) for batch, own, start in zip(batches, by_batch, starts, strict=False) if len(own))
    return pa.Table.from_batches(parts, table.schema).take(np.argsort(order))


def taken(columns: Columns, positions: np.ndarray) -> Columns:
    """The columns at these positions."""
    return LazyColumns(columns.keys(), lambda name: columns[name].take(positions))
