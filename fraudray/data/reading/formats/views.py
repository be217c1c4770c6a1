"""Arrow's view types (`string_view` and its kin) as the ordinary ones, since few compute functions take views."""

import pyarrow as pa

_ORDINARY = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}


def ordinary_type(kind: pa.DataType) -> pa.DataType:
    """The type that holds the same values with no view at any depth."""
    if isinstance(kind, pa.BaseExtensionType):
        stored = ordinary_type(kind.storage_type)
        return kind if stored == kind.storage_type else stored
    given = [kind.field(index) for index in range(kind.num_fields)]
    fields = [field.with_type(ordinary_type(field.type)) for field in given]
    if isinstance(kind, pa.ListViewType | pa.LargeListViewType):
        return pa.list_(*fields)
    if fields == given:
        return kind if fields else _ORDINARY.get(kind, kind)
    if pa.types.is_map(kind):
        return pa.map_(*fields[0].type)
    return pa.struct(fields) if pa.types.is_struct(kind) else pa.list_(*fields)


def as_ordinary(values: pa.Array) -> pa.Array:
    kind = ordinary_type(values.type)
    if "list_view<" in str(values.type):  # Arrow's cast of these gives an invalid array
        return pa.array(values.to_pylist(), kind)
    return values if kind == values.type else values.cast(kind)
