"""Keys that are a list of columns. Each becomes a derived column, named after its parts: `bin+last4`."""

from collections.abc import Mapping
from typing import Any

from fraudray.config.specs.lineage import Lineage

_JOINER = "+"


def with_lists_derived(keys: Mapping[str, Any]) -> dict[str, Any]:
    """A spec's keys, with one derived column in place of each list under `id`, `card` and `entities`."""
    derived = {}

    def single(key: Any) -> Any:
        if not (isinstance(key, list | tuple) and key and all(isinstance(part, str | int) for part in key)):
            return key
        name = _JOINER.join(map(str, key))
        if len(key) > 1:
            derived[name] = " || '|' || ".join('"{}"'.format(str(part).replace('"', '""')) for part in key)
        return name

    rewritten = {name: single(value) if name in ("id", "card") else value for name, value in keys.items()}
    if isinstance(entities := keys.get("entities"), Mapping):
        rewritten["entities"] = {name: single(key) for name, key in entities.items()}
    if derived and isinstance(written := keys.get("derive", {}), Mapping):
        rewritten["derive"] = {**written, **derived}
    return rewritten


def parts_of(column: str, lineage: Lineage) -> list[str]:
    """The columns of the list that a key was given as. Empty for any other column."""
    name = lineage.derived(column) if _JOINER in column else None
    parts = [reference.column for reference in lineage.expression(name).references] if name else []
    return parts if _JOINER.join(parts) == name else []
