"""Finding the rows that are copies of one transaction. Few rows are, so ids are first compared by their hashes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from fraudray.clock import HOUR
from fraudray.columns import Col
from fraudray.data.keys import NO_KEY, id_keys

FolderDays = Callable[[np.ndarray], np.ndarray]  # from the numbers of files to their folders' dates, or 0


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


def find_copies(rows: pa.Table, usable: np.ndarray, key: str, by_id_alone: bool, folder_days: FolderDays) -> Groups:
    """The usable rows that share an id and, unless `by_id_alone`, a `key` and times within an hour."""
    ids, names = id_keys(rows), () if by_id_alone else rows.column_names
    keys = [ids, *([rows[key].to_numpy()] if key in names else [])]
    positions = np.flatnonzero(usable & (ids != NO_KEY))
    sums = sum(keys[1:], ids)[positions]
    rising = np.sort(sums)
    positions = positions[np.isin(sums, rising[1:][rising[1:] == rising[:-1]])]
    keys = [values[positions] for values in keys]
    if by_id_alone:  # among a billion ids, two may share a hash
        keys.append(rows[Col.ID].take(positions).combine_chunks().dictionary_encode().indices.to_numpy())
    return group_transactions(rows, positions, keys, by_id_alone, folder_days)


def group_transactions(
    rows: pa.Table,
    positions: np.ndarray,
    keys: list[np.ndarray],
    by_id_alone: bool,
    folder_days: FolderDays,
) -> Groups:
    """The copies among the rows at some positions, given their `keys`.

    Unless `by_id_alone`, a refund that has its purchase's id is no copy of it. It shows by being on the other side of
    `label_applies`, or by coming later with the opposite sign.
    """
    names = () if by_id_alone else rows.column_names
    times, amounts, applies = (
        rows[name].to_numpy()[positions] if name in names else None for name in (Col.TIME, Col.AMOUNT, Col.APPLIES)
    )
    if applies is not None:
        days = folder_days(rows[Col.FILE].to_numpy()[positions])
        keys = [*keys, applies if times is None else _applies_in_the_end([*keys, times], applies, days)]
    groups = Groups.of(np.arange(len(positions)), keys, times)
    if times is not None and amounts is not None and len(members := groups.members):
        is_first, signs = times[members] == -groups.highest(-times[members]), np.sign(amounts[members])
        is_reversal = np.zeros(len(positions), bool)
        is_reversal[members] = ~is_first & (signs * groups.highest(np.where(is_first, signs, -1)) < 0)
        groups = Groups.of(np.arange(len(positions)), [*keys, is_reversal], times) if is_reversal.any() else groups
    return replace(groups, members=positions[groups.members])


def _applies_in_the_end(keys: list[np.ndarray], applies: np.ndarray, days: np.ndarray) -> np.ndarray:
    """A mask of the rows inside `label_applies`, or that a later folder moves there, as from pending to approved.

    Such a row is no refund, which is never delivered before its purchase.
    """
    groups, in_the_end = Groups.of(np.arange(len(applies)), keys, None), applies.copy()
    if len(members := groups.members):
        in_the_end[members] |= (days[members] > 0) & (days[members] < groups.highest(days[members] * applies[members]))
    return in_the_end
