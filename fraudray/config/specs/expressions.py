"""The SQL expressions of `derive`: parsed by DuckDB, and checked to be row-wise and deterministic."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

Node = dict[str, Any]
# What an expression wants of a column: its text, text to compare with another column's, its value, a whole number,
# its parts as a list or struct, or whatever the derived column itself is used for.
Wanted = Literal["text", "comparable", "value", "integer", "parts", "result"]
# How much of a column's value can pass into a result. A domain is that of an e-mail address.
Shown = Literal["all", "prefix", "domain", "nothing"]

_ROW_WISE = {"BETWEEN", "CASE", "CAST", "COLLATE", "COLUMN_REF", "COMPARISON", "CONJUNCTION", "CONSTANT", "FUNCTION"}
_ROW_WISE |= {"OPERATOR", "TYPE"}
_PLAIN_MACROS = {"if", "nullif", "split_part", "date_add", "days_in_month", "fdiv", "fmod", "round_even"}
# DuckDB parses these as columns, but they read the clock or the session.
_SESSION = re.compile(
    r"current_(date|time|timestamp|user|role|schema|catalog)|localtime(stamp)?"
    r"|session_user"
)
# Its catalogue calls these functions consistent, but they describe the engine or the machine.
_NOT_FROM_THE_ROW = re.compile(r"current_.*|getenv|version|json_(de)?serialize_.*")
_JOINING = {"||", "concat", "concat_ws"}
_EQUALITIES = {"EQUAL", "NOTEQUAL", "IN", "NOT_IN", "DISTINCT_FROM", "NOT_DISTINCT_FROM"}
_TAKING_APART = re.compile(r"(list|array|struct)_.*|len|length", re.IGNORECASE)
_TEXT_TYPES = {"VARCHAR", "TEXT", "STRING", "CHAR"}
_TYPED_LITERAL = re.compile(r"(?!000[01])\d{4}-\d\d-\d\d.*|\d\d?:\d\d.*|true|false", re.IGNORECASE)
_CHANGING_CASE, _KEEPING_WORDS = {"lower", "upper", "lcase", "ucase"}, {"trim", "ltrim", "rtrim"}
_LIKE, _ILIKE = {"~~", "!~~"}, {"~~*", "!~~*"}
# The functions that look for a text, each with the regular expression around it.
_SEARCHES = {"starts_with": "^{}", "prefix": "^{}", "^@": "^{}", "ends_with": "{}$", "suffix": "{}$", "contains": "{}"}
_REGULAR = {"regexp_matches": "{}", "regexp_full_match": "^(?:{})$"}
_ISSUER_DIGITS = 8


@dataclass(frozen=True)
class Reference:
    """One mention of a column in an expression."""

    column: str
    wanted: Wanted
    shows: Shown
    field: tuple[str, ...] = ()  # of a struct, as in device.id

    @property
    def name(self) -> str:
        return ".".join([self.column, *self.field])


class SqlComparison(NamedTuple):
    """A test of a column's text: against some words or a pattern or, if there are none, against another column."""

    column: str
    words: frozenset[str]
    ignores_case: bool
    field: tuple[str, ...] = ()  # of a struct
    pattern: str | None = None  # the one word as a regular expression, if it is a pattern


@dataclass(frozen=True)
class Expression:
    """A checked expression. Its `sql` calls the column or field of each of the `references` by its place: c0, c1..."""

    sql: str
    references: tuple[Reference, ...]
    combines: bool  # whether it joins texts or conditions, so that no single column gives its result
    comparisons: tuple[SqlComparison, ...]


def connect() -> "DuckDBPyConnection":
    """A database in memory that cannot reach files, the network or extensions."""
    import duckdb

    off = ("enable_external_access", "autoload_known_extensions", "autoinstall_known_extensions")
    return duckdb.connect(config={**dict.fromkeys(off, False), "python_enable_replacements": False, "threads": 1})


@cache
def _parser() -> "DuckDBPyConnection":
    return connect()


def _call(function: str, argument: str) -> str:
    with _parser().cursor() as cursor:
        return str(cursor.execute(f"SELECT {function}(?)", [argument]).fetchall()[0][0])


@cache
def _select(text: str) -> str:
    """The syntax tree of a query for `text`, as JSON."""
    return _call("json_serialize_sql", f"SELECT {text}")


def parse_tree(text: str) -> Node:
    """The syntax tree of the expression in `text`. Raises ValueError unless its result depends on the row alone."""
    tree, bare = json.loads(_select(text)), json.loads(_select("1"))
    if tree["error"] and tree["error_type"] == "parser":
        raise ValueError(f"is not valid SQL: {tree['error_message'].splitlines()[0]}")
    selected: list[Node] = [] if tree["error"] else tree["statements"][0]["node"].get("select_list", [])
    if len(selected) != 1 or _clauses(tree) != _clauses(bare) or selected[0].get("alias"):
        raise ValueError("must be one expression, with no FROM, AS, other clause or second statement")
    for node in _descendants(selected[0]):
        _require_row_wise(node)
    return selected[0]


def sql_of(root: Node) -> str:
    """The SQL of a syntax tree."""
    tree = json.loads(_select("1"))
    tree["statements"][0]["node"]["select_list"] = [root]
    return _call("json_deserialize_sql", json.dumps(tree)).removeprefix("SELECT ")


def references_in(root: Node) -> list[tuple[Node, Reference]]:
    """Each mention of a column in a syntax tree, with its node."""
    return list(_references(root, None, "result"))


@cache
def parse_expression(text: str) -> Expression:
    """The expression in `text`. Raises ValueError as `parse_tree` does."""
    root = parse_tree(text)
    nodes, mentions = list(_descendants(root)), references_in(root)
    comparisons = tuple(comparison for node in nodes for comparison in _comparisons(node))
    for place, (node, _) in enumerate(mentions):
        node["column_names"] = [f"c{place}"]
    combines = root["type"] == "CONJUNCTION_AND" or any(node.get("function_name") in _JOINING for node in nodes)
    return Expression(sql_of(root), tuple(reference for _, reference in mentions), combines, comparisons)


def _clauses(tree: Node) -> list[Node]:
    return [statement["node"] | {"select_list": None} for statement in tree["statements"]]


@cache
def _row_wise_functions() -> frozenset[str]:
    # Overloads that use the time zone are not called consistent, but the spec fixes the zone.
    query = """
        SELECT function_name FROM duckdb_functions() WHERE function_type = 'scalar' GROUP BY ALL
        HAVING bool_or(stability = 'CONSISTENT') AND NOT bool_or(has_side_effects)
    """
    with _parser().cursor() as cursor:
        names = {name for (name,) in cursor.execute(query).fetchall() if not _NOT_FROM_THE_ROW.fullmatch(name)}
    return frozenset(names | _PLAIN_MACROS)


def _require_row_wise(node: Node) -> None:
    kind, name = node["class"], node.get("function_name", "").lower()
    if kind not in _ROW_WISE:
        what = {"STAR": "*", "WINDOW": "a window function"}.get(kind, f"a {kind.lower()}")
        raise ValueError(f"uses {what}, but may use only the row's own columns")
    if kind == "COLUMN_REF" and _SESSION.fullmatch(name := node["column_names"][0].lower()):
        raise ValueError(f"uses {name}, which does not depend on the row alone")
    # With one argument, age counts up to today.
    if kind == "FUNCTION" and (name not in _row_wise_functions() or (name == "age" and len(children(node)) < 2)):
        raise ValueError(f"uses {name}(), which is unknown or does not depend on the row alone")


def children(part: Any) -> list[Node]:
    """The expressions directly below a part of DuckDB's syntax tree, in order."""
    inner = part.values() if isinstance(part, dict) else part if isinstance(part, list) else ()
    return [
        node
        for child in inner
        for node in ([child] if isinstance(child, dict) and "class" in child else children(child))
    ]


def _descendants(node: Node) -> Iterator[Node]:
    yield node
    for child in children(node):
        yield from _descendants(child)


def _references(node: Node, parent: Node | None, wanted: Wanted) -> Iterator[tuple[Node, Reference]]:
    if node["class"] == "COLUMN_REF":
        column, *field = node["column_names"]
        yield node, Reference(column, wanted, _shown_by(parent) if parent else "all", tuple(map(str.lower, field)))
    for child in children(node):
        yield from _references(child, node, _wanted_of(child, node, wanted))


def _wanted_of(child: Node, parent: Node, of_parent: Wanted) -> Wanted:
    """What an expression wants of one of its operands. Where that is a value, the column's own values give the type."""
    name, others = parent.get("function_name"), [node for node in children(parent) if node is not child]
    if parent["class"] == "CASE":
        return "value" if any(check["when_expr"] is child for check in parent["case_checks"]) else of_parent
    if parent["type"] == "OPERATOR_COALESCE" or parent["class"] == "COLLATE":
        return of_parent
    if parent["class"] == "CAST":
        return "text" if parent["try_cast"] or parent["type_expr"]["type_name"].upper() in _TEXT_TYPES else "value"
    if name in _JOINING or parent["type"].endswith("_NULL"):
        return "text"
    if parent["type"].removeprefix("COMPARE_") in _EQUALITIES or name == "nullif":
        if all(node["class"] == "COLUMN_REF" for node in (child, *others)):
            return "comparable"
        if any(_is_plain_string(node) for node in others):
            return "text"
    if _TAKING_APART.fullmatch(name or parent["type"]) and child is children(parent)[0]:
        return "parts"
    return "integer" if name == "//" else "value"


def _comparisons(node: Node) -> Iterator[SqlComparison]:
    operands = children(node)
    if not (pattern := _pattern(node)) and node["type"].removeprefix("COMPARE_") not in _EQUALITIES:
        return
    words = frozenset(operand["literal"]["text"] for operand in operands if _is_plain_string(operand)) - {""}
    for operand in operands if words or all(operand["class"] == "COLUMN_REF" for operand in operands) else ():
        inner, ignores_case = operand, node.get("function_name") in _ILIKE
        while inner.get("function_name") in _CHANGING_CASE | _KEEPING_WORDS or inner["type"] == "OPERATOR_COALESCE":
            inner, ignores_case = children(inner)[0], ignores_case or inner.get("function_name") in _CHANGING_CASE
        if inner["class"] == "COLUMN_REF" and (words or len(inner["column_names"]) == 1):
            column, *field = inner["column_names"]
            own_words = frozenset(map(str.lower, words)) if ignores_case else words
            yield SqlComparison(column, own_words, ignores_case, tuple(map(str.lower, field)), pattern)


def _pattern(node: Node) -> str | None:
    """The regular expression that a LIKE, or a function such as starts_with, tests a text with."""
    name, operands = node.get("function_name", ""), children(node)
    if len(operands) != 2 or not _is_plain_string(operands[1]):
        return None
    text: str = operands[1]["literal"]["text"]
    literals = [character if character.isalnum() else f"\\x{{{ord(character):x}}}" for character in text]
    if name in _LIKE | _ILIKE:
        wild = ({"%": ".*", "_": "."}.get(own, literal) for own, literal in zip(text, literals, strict=True))
        return f"^{''.join(wild)}$"
    if name in _SEARCHES:
        return _SEARCHES[name].format("".join(literals))
    return _REGULAR[name].format(text) if name in _REGULAR else None


def _is_plain_string(node: Node) -> bool:
    literal = node.get("literal", {})
    return literal.get("kind") == "STRING" and not _TYPED_LITERAL.fullmatch(literal["text"])


def _shown_by(parent: Node) -> Shown:
    name, operands = parent.get("function_name"), children(parent)
    compares_columns = parent["class"] == "COMPARISON" and all(node["class"] == "COLUMN_REF" for node in operands)
    if compares_columns or parent["type"].endswith("_NULL") or name in ("length", "len"):
        return "nothing"
    *start, length = [node.get("literal", {}).get("text", "") for node in operands[1:]] or [""]
    if name == "split_part" and (start, length) == (["@"], "2"):
        return "domain"
    is_prefix = (name == "left" and not start) or (name in ("substr", "substring") and start == ["1"])
    return "prefix" if is_prefix and length.isdigit() and int(length) <= _ISSUER_DIGITS else "all"
