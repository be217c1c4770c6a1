"""Nested values: Python's dicts and lists as Arrow's structs and lists, and a struct's fields as columns."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudray.data.reading.batch import ColumnError, decoded, is_text, outer_bytes

_LISTS = list, tuple, np.ndarray
_MOST_FIELDS = 1000  # a dict with more keys is a map, whose keys are data
_DEEPEST = 32
_QUOTED_NUMBER = re.compile(r'(?<!\\)"(-?(?:0|[1-9]\d{0,14})(?:\.\d+)?)"(?=\s*[,\]}])')


def nested_array(values: Sequence[Any], depth: int = 0) -> pa.Array:
    """Values of any shape as one array. Most of them decide the shape, and a value of another shape is null.

    Numbers and text in one field become text, so that no long number loses a digit.
    """
    shapes = Counter(_shape(value) for value in values if value is not None)
    shape = max(shapes, key=shapes.__getitem__) if shapes and depth < _DEEPEST else None
    absent = pa.array([_shape(value) is not shape for value in values], pa.bool_())
    if shape is list:
        lists = [value if isinstance(value, _LISTS) else () for value in values]
        offsets = pa.array(accumulate(map(len, lists), initial=0), pa.int32())
        items = nested_array([item for items in lists for item in items], depth + 1)
        return pa.ListArray.from_arrays(offsets, items, mask=absent)
    if shape is dict:
        records = [value if isinstance(value, dict) else {} for value in values]
        keys = dict.fromkeys(key for record in records for key in record)
        if 0 < len(keys) <= _MOST_FIELDS:  # Parquet has no struct without fields
            fields = [nested_array([record.get(key) for record in records], depth + 1) for key in keys]
            return pa.StructArray.from_arrays(fields, list(map(str, keys)), mask=absent)
    if shapes.keys() == {None}:
        with suppress(pa.ArrowException, OverflowError, TypeError, UnicodeError):
            return pa.array(values, from_pandas=True)
    return as_json_text(values)


def as_json_text(values: Sequence[Any]) -> pa.Array:
    """Text as it is, and any other value as JSON."""
    texts = (value if value is None or isinstance(value, str) else json.dumps(value, default=str) for value in values)
    return pa.array([text and text.encode(errors="replace") for text in texts], pa.string())


def from_json(values: pa.Array, *, with_numbers: bool = False) -> pa.Array:
    """Text that mostly holds JSON objects or lists, as structs or lists. Any other column stays as it is.

    The JSON Lines reader hands numbers on in quotes. `with_numbers` makes them numbers again.
    """
    if not is_text((values := decoded(values)).type):
        return values
    sizes, first, _ = outer_bytes(values.cast(pa.string()))
    if np.isin(first[sizes > 0], list(b"{[")).sum() * 2 <= np.count_nonzero(sizes):
        return values
    parsed = [_parse(text, with_numbers) for text in values.to_pylist()]
    return nested_array(parsed) if any(value is not None for value in parsed) else values


def field_of(values: pa.Array, path: Sequence[str]) -> pa.Array:
    """A field of structs, maps or JSON text, by its lower-case path. In a map or JSON, an absent one is null."""
    if not path:
        return values
    values, (name, *rest) = decoded(values), path
    if pa.types.is_struct(values.type) and name in (names := [own.lower() for own in values.type.names]):
        return field_of(pc.struct_field(values, names.index(name)), rest)
    if pa.types.is_map(values.type):
        items = [_lookup(dict(pairs or ()), [name]) for pairs in values.to_pylist()]
        return field_of(pa.array(items, values.type.item_type), rest)
    if values.null_count == len(values):
        return pa.nulls(len(values), pa.string())
    if is_text(values.type):
        parsed = [_parse(text) for text in values.to_pylist()]
        if any(isinstance(value, dict) for value in parsed):
            return as_json_text([_lookup(value, path) for value in parsed])
    raise ColumnError(f"has no field '{name}'")


def _shape(value: object) -> type | None:
    return dict if isinstance(value, dict) else list if isinstance(value, _LISTS) else None


def _lookup(value: Any, path: Sequence[str]) -> Any:
    for name in path:
        items = value.items() if isinstance(value, dict) else ()
        value = next((item for key, item in items if str(key).lower() == name), None)
    return value


def _parse(text: str | None, with_numbers: bool = False) -> Any:
    """The object or list in some JSON, or None."""
    with suppress(TypeError, ValueError, RecursionError):
        if with_numbers and text:
            value = json.loads(_QUOTED_NUMBER.sub(r"\1", text))
        else:
            value = json.loads(text or "", parse_int=str, parse_float=str)
        return value if _shape(value) else None
    return None
