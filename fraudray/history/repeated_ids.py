"""Finding the rows that are copies of one transaction. Few rows are, so ids are first compared by their hashes."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from fraudray.clock import HOUR
from fraudray.columns import Col
from fraudray.data.keys import NO_KEY, id_keys


@dataclass(frozen=True)
class Groups:
    """Some rows, in groups that each hold the copies of one transaction. Its methods take a value for each member."""

    members: np.ndarray  # the rows' positions, group after group
    number: np.ndarray  # each member's group
    starts: np.ndarray  # where each group begins among the members

    @classmethod
    def of(cls, positions: np.ndarray, keys: list[np.ndarray], times: np.ndarray | None) -> "Groups":
        """Group the rows that agree in `keys` and follow each other within an hour. Lone rows are left out."""
        order = np.lexsort(keys if times is None else [times, *keys])
        continues = np.arange(len(order)) > 0
        for key in keys:
            continues[1:] &= key[order[1:]] == key[order[:-1]]
        if times is not None:
            continues[1:] &= np.diff(times[order]) <= HOUR
        grouped = continues | np.roll(continues, -1)
        begins = ~continues[grouped]
        return cls(positions[order[grouped]], np.cumsum(begins) - 1, np.flatnonzero(begins))

    def highest(self, values: np.ndarray) -> np.ndarray:
        """For each member, the highest value in its group."""
        return np.maximum.reduceat(values, self.starts)[self.number]

    def first_by(self, *keys: np.ndarray) -> np.ndarray:
        """For each member, the place among the members of its group's first in the order of `keys`."""
        return np.lexsort([*reversed(keys), self.number])[self.starts][self.number]


def find_copies(rows: pa.Table, usable: np.ndarray, key: str, by_id_alone: bool) -> Groups:
    """The usable rows that share an id and, unless `by_id_alone`, a `key` and times within an hour.

    A row outside `label_applies`, such as a refund with its purchase's id, is then no copy of one inside it.
    """
    ids, names = id_keys(rows), () if by_id_alone else rows.column_names
    keys = [ids, *([rows[key].to_numpy()] if key in names else [])]
    positions = np.flatnonzero(usable & (ids != NO_KEY))
    sums = sum(keys[1:], ids)[positions]
    rising = np.sort(sums)
    positions = positions[np.isin(sums, rising[1:][rising[1:] == rising[:-1]])]
    keys = [values[positions] for values in keys]
    if Col.APPLIES in names:
        keys.append(rows[Col.APPLIES].to_numpy()[positions])
    if by_id_alone:  # among a billion ids, two may share a hash
        keys.append(rows[Col.ID].take(positions).combine_chunks().dictionary_encode().indices.to_numpy())
    return Groups.of(positions, keys, rows[Col.TIME].to_numpy()[positions] if Col.TIME in names else None)
