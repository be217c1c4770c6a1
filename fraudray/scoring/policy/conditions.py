"""A rule's condition, with the parts that read a key taken out. Those are computed as the rows are read."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

from fraudray.config.specs import Spec, normalize_name
from fraudray.config.specs.expressions import Node, children, parse_tree, references_in, sql_of
from fraudray.errors import FraudrayError
from fraudray.features.catalogue import features_by_name

_LOGIC = {"CONJUNCTION_AND", "CONJUNCTION_OR", "OPERATOR_NOT"}


def parse_rule(when: str, spec: Spec) -> Node:
    """A condition's syntax tree, with `shop.risk` as one name where it is a feature or a lookup's column."""
    tree, features = parse_tree(when), {name.lower() for name in features_by_name(spec, 0)}
    for node, reference in references_in(tree):
        names = node["column_names"]
        if reference.name.lower() in features:
            node["column_names"] = [reference.name]
        elif spec.lineage.looked_up(".".join(names[:2])):
            node["column_names"] = [".".join(names[:2]), *names[2:]]
    return tree


def list_tests(root: Node, lists: Collection[str]) -> Iterator[tuple[Node, Node, str]]:
    """Each `KEY IN list` or `KEY IN (list)` in an expression, with its key and its list."""
    operands, by_name = children(root), {normalize_name(name): name for name in lists}
    if root.get("function_name") == "contains":  # as DuckDB parses IN without brackets
        operands = operands[::-1]
    if len(operands) == 2 and (root.get("function_name") == "contains" or root["type"] == "COMPARE_IN"):
        key, collection = operands
        if name := by_name.get(normalize_name(plain_column(collection))):
            yield root, key, name
            return
    for operand in operands:
        yield from list_tests(operand, lists)


def plain_column(node: Node) -> str:
    """The name of the column that an expression is, or else nothing."""
    return node["column_names"][0] if node["class"] == "COLUMN_REF" and len(node["column_names"]) == 1 else ""


@dataclass
class KeyParts:
    """Replaces those parts of conditions by columns, and remembers what each column stands for."""

    spec: Spec
    lists: Collection[str]
    is_of_the_row: Callable[[str], bool]  # whether a name means a column, and not the score or a feature
    derive: dict[str, str] = field(default_factory=dict)
    tests: dict[str, tuple[str, str, str]] = field(default_factory=dict)  # the column, its name in the rule, the list

    def take_from(self, root: Node) -> None:
        for node, key, name in list(list_tests(root, self.lists)):
            if not self._reads_only_the_row(key):
                raise FraudrayError(f"looks in the list '{name}' for a score, an amount or a feature, which is no key")
            test = plain_column(key) or self._derived(key), plain_column(key), name
            self.tests[column := f"list test {len(self.tests)}"] = test
            _replace(node, column)
        self._take_keys(root)

    def _take_keys(self, node: Node) -> None:
        lineage = self.spec.lineage
        keys = lineage.file_columns(filter(None, (self.spec.card, *self.spec.entities.values())))
        used = lineage.file_columns(reference.column for _, reference in references_in(node))
        if set(map(normalize_name, keys)).isdisjoint(map(normalize_name, used)):
            return
        if node["type"] not in _LOGIC and self._reads_only_the_row(node):
            _replace(node, self._derived(node))
        for operand in children(node):
            self._take_keys(operand)

    def _reads_only_the_row(self, node: Node) -> bool:
        names = [reference.name for _, reference in references_in(node)]
        return all(name not in self.tests and self.is_of_the_row(name) for name in names)

    def _derived(self, node: Node) -> str:
        self.derive[column := f"rule part {len(self.derive)}"] = sql_of(node)
        return column


def _replace(node: Node, column: str) -> None:
    node.clear()
    node.update({"class": "COLUMN_REF", "type": "COLUMN_REF", "alias": "", "column_names": [column]})
