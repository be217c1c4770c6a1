"""Trying a spec's `aggregates` on the first rows of the files, so that a mistake stops training at once."""

from collections.abc import Callable, Sequence

import numpy as np

from fraudray.columns import Col
from fraudray.config.specs import Spec
from fraudray.config.specs.aggregates import DeclaredAggregate
from fraudray.data.reading.formats.base import Source
from fraudray.data.reading.rows import (
    COUNTED,
    DUPLICATE,
    TRACKED,
    WHERE,
    added_roles,
    fields,
    problems,
    read_rows,
    role_of,
    spec_columns,
)
from fraudray.errors import FraudrayError


def refuse_unusable_aggregates(sources: Sequence[Source], spec: Spec, place_of: Callable[[Sequence[str]], str]) -> None:
    """Refuse an aggregate whose column is absent or holds no numbers, or whose filter is no condition.

    `place_of` says where the spec has some nested keys.
    """
    filled = [source for source in sources if any(source.group_rows)]
    columns = {field.role: field.column for field in fields(spec)}
    for name, declared in spec.aggregates.items() if filled else ():
        for key, role in _roles_to_try(spec, declared).items():
            try:
                for source in filled:
                    source.require(spec.lineage.file_columns([columns[role]]), "Fix the file or the spec.")
                _refuse_unreadable(filled[-1], spec, role)
            except FraudrayError as error:
                path = ("aggregates", name, key)
                raise FraudrayError(f"Spec {place_of(path)}: '{'.'.join(path)}': {error}") from None


def _roles_to_try(spec: Spec, declared: DeclaredAggregate) -> dict[str, str]:
    """By the aggregate's keys. A column that other features read too is theirs to complain of."""
    role = role_of(spec, declared)
    is_own = role and (role in added_roles(spec, TRACKED) or role in added_roles(spec, COUNTED))
    return ({"of": str(role)} if is_own else {}) | (
        {"where": WHERE + spec.filters[declared.where]} if declared.where else {}
    )


def _refuse_unreadable(source: Source, spec: Spec, role: str) -> None:
    """Refuse a role that most of a file's first rows with a value cannot give."""
    if spec.lineage.lookups_behind(spec_columns(spec, [role])):  # no table has been read yet
        return
    rows = next(read_rows(source, range(len(source.group_rows)), spec, [role]), None)
    if rows is None or role.startswith(COUNTED):
        return
    codes = rows[Col.PROBLEM].to_numpy()
    rejected, read = codes[codes > DUPLICATE], (codes == 0) & ~np.isnan(rows[role].to_numpy())
    if len(rejected) > np.count_nonzero(read):
        column, complaint = problems(spec)[np.bincount(rejected).argmax() - 1]
        advice = (
            "" if role.startswith(WHERE) else " Text can only be counted, or listed under 'categorical' for op: last."
        )
        raise FraudrayError(f"in most rows of {source}, '{column}' is {complaint}.{advice}")
