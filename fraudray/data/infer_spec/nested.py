"""Columns of structs, as lakes of events have them. Each field stands as a column, such as `device_id`."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from fraudray.config.specs import normalize_name
from fraudray.data.infer_spec.draft import sql_name
from fraudray.data.infer_spec.profile import Column
from fraudray.data.reading.nested import from_json
from fraudray.data.reading.values.empty_dates import without_empty_dates


def with_fields(columns: list[Column]) -> tuple[list[Column], dict[str, str]]:
    """The columns with each struct's fields in its place, and the SQL for each field by its name."""
    taken, flat, sql = {normalize_name(column.name) for column in columns}, [], {}
    for column in columns:
        for path, values in _leaves((column.name,), from_json(column.values)):
            if len(path) == 1:
                flat.append(replace(column, values=without_empty_dates(values)))
            elif normalize_name(name := "_".join(part.lstrip("$") for part in path)) not in taken:
                taken.add(normalize_name(name))
                flat.append(Column(name, without_empty_dates(values), column.share))
                sql[name] = ".".join(map(sql_name, path))
    return flat, sql


def _leaves(path: tuple[str, ...], values: pa.Array) -> Iterator[tuple[tuple[str, ...], pa.Array]]:
    if not pa.types.is_struct(values.type):
        yield path, values
        return
    for place, field in enumerate(values.type):
        yield from _leaves((*path, field.name), pc.struct_field(values, place))
