"""The id and `--keep` columns, which go to the output with one type however the input files differ."""

from collections.abc import Iterable

import pyarrow as pa

from fraudray.data.reading.batch import is_text, matches

_INTEGER = r"0|-?[1-9]\d{0,17}"
_DECIMAL = r"-?(0|[1-9]\d{0,14})(\.\d+)?"


def types_that_fit(text: pa.Array) -> set[pa.DataType]:
    """The types that a CSV column can take without losing a digit."""
    text = text.drop_null()
    numeric = {pa.int64(): _INTEGER, pa.float64(): _DECIMAL}
    fitting = {kind for kind, form in numeric.items() if matches(text[:1], form).all() and matches(text, form).all()}
    return {pa.string(), *fitting}


def own_type(kind: pa.DataType) -> pa.DataType:
    """The type of a column's values, whatever their encoding."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    if isinstance(kind, pa.BaseExtensionType):
        kind = pa.string() if kind == pa.uuid() else kind.storage_type
    return pa.string() if is_text(kind) else kind


def common_type(kinds: Iterable[pa.DataType]) -> pa.DataType:
    """The type that all files agree on, or else text."""
    distinct = {own_type(kind) for kind in kinds} - {pa.null()}
    return distinct.pop() if len(distinct) == 1 else pa.string()


def narrowest(fitting: set[pa.DataType]) -> pa.DataType:
    """The narrowest of the types that fit: integer, then float, then text."""
    return next((kind for kind in (pa.int64(), pa.float64()) if kind in fitting), pa.string())
