"""The words that a policy's rules compare columns with, for the check of their spelling."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import replace

from fraudray.config.specs import Spec, normalize_name
from fraudray.config.specs.expressions import Node, parse_expression, references_in, sql_of
from fraudray.data.reading.values.compared import FOR_RULES, ComparedColumn, compared_columns


def compared_by_rules(trees: Sequence[Node], spec: Spec, listed: Collection[str]) -> list[ComparedColumn]:
    """The columns that the conditions compare with words, also through `derive`, unless the spec's check covers them.

    Keys are left out, and so are the `listed` columns, which are sought in a list.
    """
    lineage = spec.lineage
    named = [reference.column for tree in trees for _, reference in references_in(tree)]
    expressions = [("", parse_expression(sql_of(tree))) for tree in trees]
    expressions += [(name, lineage.expression(name)) for name in lineage.derived_behind(named)]
    keys = list(filter(None, (spec.id, spec.card, spec.merchant, *spec.entities.values(), *listed)))
    columns: dict[str, ComparedColumn] = {}
    for within, expression in expressions:
        for column, words, ignores_case, field, pattern in expression.comparisons:
            if words and not any(lineage.reveals(column, key, (), is_key=True) for key in keys):
                compared = ComparedColumn("", column, within, ignores_case, words, field, pattern)
                earlier = columns.get(role := _role(compared, spec), compared)
                columns[role] = replace(earlier, role=role, words=earlier.words | (frozenset() if pattern else words))
    checked = {_role(column, spec): column.words for column in compared_columns(spec)}
    return [column for role, column in columns.items() if not column.words <= checked.get(role, frozenset())]


def _role(compared: ComparedColumn, spec: Spec) -> str:
    """A name for how the column is read. It is the same under any policy, since the cache keeps the counts."""
    is_derived = bool(spec.lineage.derived(compared.column, compared.within))
    reading = normalize_name(compared.column), is_derived, compared.ignores_case, compared.field, compared.pattern
    return FOR_RULES + hashlib.sha256(repr(reading).encode()).hexdigest()[:16]
