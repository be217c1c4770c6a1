"""The text columns that `derive` and `label_applies` compare with something, read so that their spelling is checked."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from fraudray.config.specs import Spec, normalize_name
from fraudray.config.specs.names import APPLIES
from fraudray.data.reading.batch import RawBatch, encoded
from fraudray.data.reading.nested import field_of
from fraudray.data.reading.values.file_columns import FileColumns
from fraudray.data.reading.values.operands import as_text

COMPARED = "compared."  # the prefix of their roles. No feature reads them, so they go no further than the reading task.
FOR_RULES = COMPARED + "rules."  # of those that a policy compares


@dataclass(frozen=True)
class ComparedColumn:
    """A column, and the words that it is compared with. There are none if it is compared with another column."""

    role: str
    column: str
    within: str  # a derived column that compares it, or nothing for a rule
    ignores_case: bool
    words: frozenset[str]
    field: tuple[str, ...] = ()  # of a struct
    pattern: str | None = None  # the values that match this regular expression count as the one word

    @property
    def is_for_rules(self) -> bool:
        return self.role.startswith(FOR_RULES)

    def read(self, file: FileColumns, raw: RawBatch) -> pa.DictionaryArray:
        """A batch's values, as the comparison sees them."""
        values = field_of(file.values(raw, self.column, self.within)[0], self.field)
        coded = encoded(pa.nulls(len(values)) if pa.types.is_nested(values.type) else values)
        text = as_text(coded.dictionary)
        text = pc.utf8_lower(text) if self.ignores_case else text
        return pa.DictionaryArray.from_arrays(coded.indices, self._as_word(text) if self.pattern else text)

    def _as_word(self, text: pa.Array) -> pa.Array:
        """The word in place of each match, and in another letter case where only that keeps a value from matching."""
        [word] = self.words
        nearly = pc.match_substring_regex(text, self.pattern, ignore_case=True)
        exactly = nearly if self.ignores_case else pc.match_substring_regex(text, self.pattern)
        return pc.if_else(exactly, word, pc.if_else(nearly, word.lower() if word.isupper() else word.upper(), text))


@cache
def compared_columns(spec: Spec) -> list[ComparedColumn]:
    """The compared columns that a score can depend on."""
    used = [*spec.feature_columns, *spec.naming_columns, *filter(None, [spec.time, spec.label_applies and APPLIES])]
    lineage, checked_already = spec.lineage, {normalize_name(name) for name in (*spec.naming_columns, *spec.numeric)}
    columns: dict[Hashable, ComparedColumn] = {}
    for name in lineage.derived_behind(used):
        for column, words, ignores_case, field, pattern in lineage.expression(name).comparisons:
            if words or normalize_name(column) not in checked_already:
                key = normalize_name(column), bool(lineage.derived(column, name)), ignores_case, field, pattern
                earlier = columns.get(
                    key, ComparedColumn(f"{COMPARED}{len(columns)}", column, name, ignores_case, words, field, pattern)
                )
                columns[key] = earlier if pattern else replace(earlier, words=earlier.words | words)
    return list(columns.values())
