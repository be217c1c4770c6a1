"""Columns whose values are in the names of a file's folders, as Hive writes them: `channel=web/`."""

import re
from urllib.parse import unquote

from fraudray.config.specs import Spec, normalize_name

NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"
_CALENDAR = re.compile(r"dt|ds|year|month|day|hour|hr|.*(date|time).*|.*ed(at|on)")


def folder_values(path: str) -> dict[str, str | None]:
    """The columns that a file's folders name, with their values. Of two folders with one name, the inner counts."""
    columns = {}
    for folder in path.split("/")[:-1]:
        column, has_value, value = map(unquote, folder.partition("="))
        if column and has_value:
            columns[normalize_name(column)] = column, None if value in ("", NULL_FOLDER) else value
    return dict(columns.values())


def is_calendar(column: str) -> bool:
    """Whether a folder of this name says when its files were delivered, and so describes no row."""
    return bool(_CALENDAR.fullmatch(normalize_name(column)))


def private_columns(spec: Spec) -> tuple[str, ...]:
    """The columns that hold the spec's keys and personal data, or from which it derives them."""
    keys = spec.lineage.file_columns(filter(None, [spec.merchant, *spec.entities.values()]))
    named = spec.lineage.file_columns(filter(None, [spec.card, spec.birth_date, *(spec.home_location or ())]))
    listed = {spec.category, *spec.categorical, *spec.numeric}
    return tuple(dict.fromkeys([*named, *(key for key in keys if key not in listed)]))
