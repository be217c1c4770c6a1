"""A file that is sorted by a key and cut short. It has rows at every hour, and lacks all the keys after its last."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudray.checks.chance import ENOUGH_EVIDENCE, FEWEST_ROWS
from fraudray.checks.counting import key_roles
from fraudray.columns import Col
from fraudray.config.specs import Spec
from fraudray.data.reading.batch import decoded
from fraudray.data.reading.rows import fields, read_rows
from fraudray.data.reading.source import Source

_MOST_GROUPS = 16  # that are read on each side
_NEARLY_SORTED = 0.99  # of neighbouring keys; a database may collate a few otherwise
_SMALLEST_LOSS = 0.05
_DIGITS = 40
RowGroup = tuple[Source, int]


@dataclass(frozen=True)
class KeyOrderCheck:
    """The check for sorted files that were cut short. It runs in one task, so that no key leaves it."""

    spec: Spec
    delivered: Sequence[Source]
    earlier: Sequence[RowGroup]  # of deliveries like it

    def finding(self) -> str | None:
        """A sentence, if the delivery stops before its last keys."""
        columns = {field.role: field.column for field in fields(self.spec)}
        roles = [role for role in (*key_roles(self.spec), Col.ID) if role in columns]
        roles = [
            role for role in roles if not self.spec.lineage.lookups_behind([columns[role]])
        ]  # no file is sorted so
        last_keys: dict[str, list[str]] = {role: [] for role in roles}
        for source in sorted(self.delivered, key=str)[-_MOST_GROUPS:]:
            last_group = max(group for group, rows in enumerate(source.group_rows) if rows)
            for rows in read_rows(source, [last_group], self.spec, list(last_keys)):
                for role in list(last_keys):
                    keys = _sortable(rows[role])
                    if not _is_rising(keys):
                        del last_keys[role]
                    elif len(keys):
                        last_keys[role].append(pc.max(keys).as_py())
                if not last_keys:
                    return None
        for role, ends in last_keys.items():
            if ends and (share := self._share_after(role, max(ends))):
                return (
                    f"is sorted by '{columns[role]}', and ends before the keys that have {share:.0%} of the usual rows"
                )
        return None

    def _share_after(self, role: str, last_key: str) -> float:
        """The share of the earlier rows whose key is greater, or 0 if a whole delivery might well lack those keys."""
        rows = later_rows = 0
        later_keys = set()
        for keys in self._earlier_keys(role):
            later = keys.filter(pc.greater(keys, last_key))
            rows, later_rows = rows + len(keys), later_rows + len(later)
            later_keys.update(later.unique()[:FEWEST_ROWS].to_pylist())
        share, delivered_rows = later_rows / max(rows, 1), sum(sum(source.group_rows) for source in self.delivered)
        is_plain = len(later_keys) >= FEWEST_ROWS and share * delivered_rows >= 2 * ENOUGH_EVIDENCE
        return share if is_plain and share >= _SMALLEST_LOSS else 0

    def _earlier_keys(self, role: str) -> Iterator[pa.Array]:
        # Evenly spread, since those files may be sorted too.
        for place in np.unique(np.linspace(0, len(self.earlier) - 1, _MOST_GROUPS).astype(int)):
            source, group = self.earlier[place]
            yield from (_sortable(rows[role]) for rows in read_rows(source, [group], self.spec, [role]))


def _sortable(keys: pa.ChunkedArray) -> pa.Array:
    """The keys as text that sorts as they do. Whole numbers are padded."""
    text = decoded(keys.combine_chunks()).drop_null().cast(pa.string())
    return pc.if_else(pc.ascii_is_decimal(text), pc.ascii_lpad(text, _DIGITS, "0"), text)


def _is_rising(keys: pa.Array) -> bool:
    return len(keys) < 2 or pc.greater_equal(keys[1:], keys[:-1]).true_count >= _NEARLY_SORTED * (len(keys) - 1)
