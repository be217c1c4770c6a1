"""What a policy's rules need of each row. It is computed as the row is read, so that no key goes any further."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from fraudray.config.specs import Spec
from fraudray.config.specs.expressions import Reference
from fraudray.data.keys import NO_KEY
from fraudray.data.reading.batch import RawBatch
from fraudray.data.reading.source import Source
from fraudray.data.reading.values.compared import ComparedColumn
from fraudray.data.reading.values.file_columns import FileColumns
from fraudray.data.reading.values.whole_column import WholeColumn

RULE_INPUT = "rule input "  # and its number, for the name that one is kept under. No output may show it.
Read = tuple[pa.Array, np.ndarray | None]  # values, and a mask of those that are null because they cannot be read


@dataclass(frozen=True)
class ColumnInput:
    """A column, or one of its fields, in an SQL type."""

    reference: Reference
    kind: str

    @property
    def column(self) -> str:
        return self.reference.column

    def read(self, file: FileColumns, raw: RawBatch) -> Read:
        return file.operand(raw, self.reference, self.kind)


@dataclass(frozen=True)
class DerivedInput:
    """A part of a rule that reads a key, as a derived column."""

    column: str

    def read(self, file: FileColumns, raw: RawBatch) -> Read:
        return file.values(raw, self.column)


@dataclass(frozen=True)
class ListInput:
    """Whether a column's key is in a list."""

    column: str
    list_name: str
    hashed: Callable[[pa.Array, WholeColumn], np.ndarray] = field(compare=False, repr=False)
    listed: np.ndarray = field(compare=False, repr=False)

    def read(self, file: FileColumns, raw: RawBatch) -> Read:
        keys = self.hashed(file.values(raw, self.column)[0], file.whole(self.column))
        return _is_listed(keys, self.listed), None


def _is_listed(keys: np.ndarray, listed: np.ndarray) -> pa.Array:
    """Whether each hash is in a sorted list. As in SQL, it is null for a row without a key."""
    is_in = np.zeros(len(keys), bool)
    if len(listed):
        order = np.argsort(keys)  # a search in order stays in the CPU's cache
        is_in[order] = listed.take(np.searchsorted(listed, keys[order]), mode="clip") == keys[order]
    return pa.array(is_in, mask=keys == NO_KEY)


RuleInput = ColumnInput | DerivedInput | ListInput


@dataclass(frozen=True)
class RuleInputs:
    """A policy's inputs, by the names that they are kept under."""

    inputs: Mapping[str, RuleInput]
    types: Mapping[str, pa.DataType]
    derive: Mapping[str, str]  # the columns that they add to the spec's
    compared: Sequence[ComparedColumn] = ()  # for the check of their spelling

    @property
    def columns(self) -> list[str]:
        direct = [compared.column for compared in self.compared if not compared.within]
        behind = [compared.within for compared in self.compared if compared.within]
        return [*(needed.column for needed in self.inputs.values()), *direct, *behind]

    def for_history(self, source: Source, spec: Spec) -> "RuleInputs":
        """Only the compared columns that a file has as its own. They show how the words are usually spelt."""
        lineage = spec.lineage
        own = [
            replace(compared, within="")
            for compared in self.compared
            if not (lineage.derived(compared.column) or lineage.looked_up(compared.column) or compared.field)
        ]
        return RuleInputs({}, {}, {}, [compared for compared in own if source.find([compared.column])])

    def added_to(self, spec: Spec) -> Spec:
        return with_derived(spec, self.derive)

    def read(self, file: FileColumns, raw: RawBatch) -> dict[str, pa.Array]:
        """A batch's values. `file` must have a spec from `added_to`."""
        return {name: needed.read(file, raw)[0] for name, needed in self.inputs.items()}


def with_derived(spec: Spec, derive: Mapping[str, str]) -> Spec:
    return spec.model_copy(update={"derive": {**spec.derive, **derive}})
