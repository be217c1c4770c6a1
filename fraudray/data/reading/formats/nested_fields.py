"""A table's columns in a data file that may be older than they are: found by id or stored name, at every depth."""

from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from fraudray.data.reading.formats.views import ordinary_type
from fraudray.data.reading.tables.snapshot import TableColumn, inner_types

_FIELD_ID = b"PARQUET:field_id"


def stored_field(column: TableColumn, fields: Iterable[pa.Field]) -> pa.Field | None:
    """Which of a file's columns, or of a struct's fields, holds a column of the table."""
    fields = list(fields)
    by_id = {int(field.metadata[_FIELD_ID]): field for field in fields if _FIELD_ID in (field.metadata or {})}
    if by_id and column.field_id is not None:
        return by_id.get(column.field_id)
    by_name = {field.name.casefold(): field for field in fields}
    return next((by_name[name.casefold()] for name in column.stored_names if name.casefold() in by_name), None)


def type_to_read(column: TableColumn, stored: pa.DataType | None) -> pa.DataType:
    """The type to read a column as. The table's counts for numbers, which may have been widened, and for zones."""
    declared = column.type
    is_number = pa.types.is_integer(declared) or pa.types.is_decimal(declared) or declared == pa.float64()
    if stored is None or is_number or column.parts:
        return ordinary_type(declared)
    if pa.types.is_timestamp(declared) and pa.types.is_timestamp(stored):
        return pa.timestamp(stored.unit, declared.tz)
    return stored


def as_declared(values: pa.Array, column: TableColumn) -> pa.Array:
    """Stored values in the table's shape: fields under today's names, added ones filled in, and dropped ones gone."""
    kind = ordinary_type(column.type)
    if not column.parts:
        return values.cast(kind, safe=not pa.types.is_timestamp(kind))
    absent = values.is_null()
    if pa.types.is_struct(kind):
        fields = [
            as_declared(pc.struct_field(values, [field.name]), part)
            if (field := stored_field(part, values.type))
            else pa.repeat(pa.scalar(part.default, ordinary_type(part.type)), len(values))
            for part in column.parts
        ]
        return pa.StructArray.from_arrays(fields, fields=list(kind), mask=absent)
    # A mask needs offsets that are no slice.
    offsets = pa.array(values.offsets.to_numpy(), pa.int64() if pa.types.is_large_list(kind) else pa.int32())
    if pa.types.is_map(kind):
        keys, items = (as_declared(values.values.field(place), part) for place, part in enumerate(column.parts))
        return pa.MapArray.from_arrays(offsets, keys, items, kind, mask=absent)
    lists = pa.LargeListArray if pa.types.is_large_list(kind) else pa.ListArray
    return lists.from_arrays(offsets, as_declared(values.values, column.parts[0]), kind, mask=absent)


def moved_fields(column: TableColumn, stored: pa.DataType) -> Iterator[tuple[str, str | None]]:
    """Each inner field that is not simply the stored one of its name, with the name that it is stored under."""
    if not pa.types.is_struct(stored):
        for part, kind in zip(column.parts, inner_types(stored), strict=False):
            yield from moved_fields(part, kind)
        return
    for part in column.parts:
        field = stored_field(part, stored)
        if (name := field.name if field else None) != (part.name if part.name in stored.names else None):
            yield part.name, name
        yield from moved_fields(part, field.type) if field else ()
