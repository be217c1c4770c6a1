"""The text columns that `derive` and `label_applies` compare with something, read so that their spelling is checked."""

from dataclasses import dataclass, replace
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from fraudray.config.specs import Spec, normalize_name
from fraudray.config.specs.names import APPLIES
from fraudray.data.reading.batch import RawBatch, encoded
from fraudray.data.reading.values.file_columns import FileColumns
from fraudray.data.reading.values.operands import as_text

COMPARED = "compared."  # the prefix of their roles. No feature reads them, so they go no further than the reading task.


@dataclass(frozen=True)
class ComparedColumn:
    """A column, and the words that it is compared with. There are none if it is compared with another column."""

    role: str
    column: str
    within: str  # a derived column that compares it
    ignores_case: bool
    words: frozenset[str]

    def read(self, file: FileColumns, raw: RawBatch) -> pa.DictionaryArray:
        """A batch's values, as the comparison sees them."""
        values = file.values(raw, self.column, self.within)[0]
        coded = encoded(pa.nulls(len(values)) if pa.types.is_nested(values.type) else values)
        text = as_text(coded.dictionary)
        return pa.DictionaryArray.from_arrays(coded.indices, pc.utf8_lower(text) if self.ignores_case else text)


@cache
def compared_columns(spec: Spec) -> list[ComparedColumn]:
    """The compared columns that a score can depend on."""
    used = [*spec.feature_columns, *spec.naming_columns, *filter(None, [spec.time, spec.label_applies and APPLIES])]
    lineage, checked_already = spec.lineage, {normalize_name(name) for name in (*spec.naming_columns, *spec.numeric)}
    columns: dict[tuple[str, bool, bool], ComparedColumn] = {}
    for name in lineage.derived_behind(used):
        for column, words, ignores_case in lineage.expression(name).comparisons:
            if words or normalize_name(column) not in checked_already:
                key = normalize_name(column), bool(lineage.derived(column, name)), ignores_case
                earlier = columns.get(
                    key, ComparedColumn(f"{COMPARED}{len(columns)}", column, name, ignores_case, words)
                )
                columns[key] = replace(earlier, words=earlier.words | words)
    return list(columns.values())
