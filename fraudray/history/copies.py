"""Which copy of a transaction counts. docs/reference/corrections.md states the rule."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import TypeVar

import numpy as np
import pyarrow as pa

from fraudray.columns import Col
from fraudray.config.specs import Spec
from fraudray.data.keys import ID_KEY
from fraudray.data.reading.listing import Listed
from fraudray.data.reading.pruning import folder_date
from fraudray.data.reading.rows import DUPLICATE, KEPT
from fraudray.data.reading.source import Source
from fraudray.data.reading.span import Span
from fraudray.data.reading.values.versions import NO_VERSION
from fraudray.features.inputs import few_rows_of
from fraudray.features.ordering import content_columns
from fraudray.history.repeated_ids import Groups, find_copies

# Problem codes. They are below 0, since those above belong to the problems that a row has by itself.
SUPERSEDED, CONFLICT = -1, -2
_UNDATED = 0
File = TypeVar("File", bound=Listed)


@dataclass(frozen=True)
class Origin:
    """The file that a row came from."""

    name: str
    folder_day: int  # the ordinal of its folder's date, or 0

    @classmethod
    def of(cls, source: Source) -> "Origin":
        day = folder_date(source.location)
        return cls(str(source), day.toordinal() if day else _UNDATED)


@dataclass(frozen=True)
class CopyRule:
    """The rule for one run. In the rows' `file` column, inputs count up from 0, and history files down from -1."""

    key: str
    by_version: bool
    origins: Mapping[int, Origin]
    spans: Sequence[Span] = (Span(),)

    def apply(self, rows: pa.Table) -> pa.Table:
        """The rows with a problem for each copy that does not count, and a column `rival`.

        The copy that counts has the transaction's label. In a conflict, `rival` is a file that disagrees.
        """
        problem, rival = rows[Col.PROBLEM].to_numpy(), np.zeros(len(rows), np.int32)
        if not {Col.ID, ID_KEY} & set(rows.column_names):
            return rows.append_column(Col.RIVAL, [rival])
        groups = find_copies(rows, problem == 0, self.key, self.by_version, self.folder_days)
        if not len(groups.members):
            return rows.append_column(Col.RIVAL, [rival])

        copies = few_rows_of(rows, groups.members)
        files, newest = copies[Col.FILE].to_numpy(), self.newest(copies, groups)
        names = self._by_file(files, lambda origins: np.argsort(np.argsort([origin.name for origin in origins])))
        leading = newest & ((files >= 0) | ~groups.highest(newest & (files >= 0)))
        # Among equals: a row to score, then the newest, then the first by its place.
        preference = ~copies[Col.WANTED].to_numpy(), ~newest, names, copies[Col.ROW].to_numpy()
        leader = groups.first_by(~leading, *preference)
        agrees = _equal_content(copies, leader)
        dissenter = groups.first_by(~(leading & ~agrees), *preference)
        in_conflict = ~agrees[dissenter] & leading[dissenter]

        winner = groups.first_by(~agrees, *preference)
        verdict = np.where(winner == np.arange(len(copies)), 0, np.where(agrees, DUPLICATE, SUPERSEDED))
        rival[groups.members] = files[np.where(agrees, dissenter, leader)]
        rows = _with_values(rows, Col.PROBLEM, groups.members, np.where(in_conflict, CONFLICT, verdict))
        if Col.LABEL in rows.column_names:
            rows = _with_values(rows, Col.LABEL, groups.members, self.labels(copies, groups))
        delivered = groups.first_by(*preference)
        chosen = groups.starts[self._stands_in(copies, winner, delivered)[groups.starts] & ~in_conflict[groups.starts]]
        rows = _with_places_swapped(rows, groups.members[winner[chosen]], groups.members[delivered[chosen]])
        return rows.append_column(Col.RIVAL, [rival])

    def newest(self, copies: pa.Table, groups: Groups, among: np.ndarray | np.bool_ = np.True_) -> np.ndarray:
        """A mask of the members that no other `among` them beats by its version, or else by its folder's date."""
        versions = versions_of(copies)
        days = self.folder_days(copies[Col.FILE].to_numpy())
        highest = among & (versions == groups.highest(np.where(among, versions, NO_VERSION)))
        return highest & ((days == _UNDATED) | (days == groups.highest(np.where(highest, days, _UNDATED))))

    def labels(self, copies: pa.Table, groups: Groups) -> np.ndarray:
        """For each member, the label of the newest copy that has one. Among equals, fraud wins."""
        labels = copies[Col.LABEL].to_numpy()
        return groups.highest(np.where(self.newest(copies, groups, labels >= 0), labels, -1))

    def folder_days(self, files: np.ndarray) -> np.ndarray:
        """For each number of a file, the ordinal of its folder's date, or 0."""
        return self._by_file(files, lambda origins: np.array([origin.folder_day for origin in origins], np.int64))

    def _by_file(self, files: np.ndarray, values: Callable[[list[Origin]], np.ndarray]) -> np.ndarray:
        """For each row, its file's entry in the `values` of the different files."""
        files, place = np.unique(files, return_inverse=True)
        return values([self.origins[file] for file in files.tolist()])[place]

    def _stands_in(self, copies: pa.Table, winner: np.ndarray, delivered: np.ndarray) -> np.ndarray:
        """A mask of the members whose winner lies in the history, and is to be scored in a delivered row's place."""
        stands_in = (copies[Col.FILE].to_numpy()[winner] < 0) & copies[Col.WANTED].to_numpy()[delivered]
        if Col.TIME not in copies.column_names:
            return stands_in & bool(self.spans)
        times = copies[Col.TIME].to_numpy()
        in_one_span = [span.holds(times[winner]) & span.holds(times[delivered]) for span in self.spans]
        return stands_in & np.any(in_one_span, axis=0)


def able_to_correct(spec: Spec, inputs: Sequence[Listed], history: Sequence[File]) -> list[File]:
    """The history files whose copy of a transaction can beat an input's."""
    first = min(filter(None, (folder_date(file.location) for file in inputs)), default=date.max)
    return [file for file in history if spec.version or (spec.id and (folder_date(file.location) or date.min) > first)]


def has_input_columns(source: Source, spec: Spec) -> bool:
    """Whether a file holds transactions, and so may hold a copy of one."""
    return len(source.find(spec.input_columns)) == len(spec.input_columns)


def versions_of(rows: pa.Table) -> np.ndarray:
    """Each row's version. Without that column, all are the lowest."""
    return rows[Col.VERSION].to_numpy() if Col.VERSION in rows.column_names else np.full(len(rows), NO_VERSION)


def _equal_content(copies: pa.Table, other: np.ndarray) -> np.ndarray:
    """A mask of the rows that a model cannot tell from the row at their position in `other`."""
    equal = np.ones(len(copies), bool)
    for name in content_columns(copies):
        own = copies[name].to_numpy()
        equal &= (own == own[other]) | (own != own) & (own[other] != own[other])  # NaN equals NaN
    return equal


def _with_values(rows: pa.Table, name: str, positions: np.ndarray, values: np.ndarray) -> pa.Table:
    column = rows[name].to_numpy().copy()
    column[positions] = values
    return rows.set_column(rows.column_names.index(name), name, [column])


def _with_places_swapped(rows: pa.Table, winners: np.ndarray, delivered: np.ndarray) -> pa.Table:
    """The rows with each winner in a delivered row's place, so that every input row is either scored or rejected."""
    if not len(winners):
        return rows
    source = np.arange(len(rows))
    source[winners], source[delivered] = delivered, winners
    for position, name in enumerate(rows.column_names):
        if name in (Col.FILE, Col.ROW, Col.WANTED) or name.startswith(KEPT):
            rows = rows.set_column(position, name, rows[name].take(source))
    return rows
