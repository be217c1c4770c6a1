"""A spec in the making: the columns that have no role yet, the lines chosen so far, and their YAML text."""

import json
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow as pa
import yaml

from fraudray.config.specs import normalize_name
from fraudray.config.specs.expressions import connect, parse_expression
from fraudray.data.infer_spec.profile import Column
from fraudray.data.reading.values.deriving import bind, evaluate
from fraudray.data.reading.values.operands import as_text

_ORDER = (
    "id version time time_unit time_format timezone calendar card amount currency minor_units rates merchant category",
    "label label_applies label_status reported reversed ignored label_maturity label_delay",
    "entities ignore_case tracked lookback hindsight",
    "derive",
    "encoding decimal recorded_formats",
    "numeric categorical",
)
_ABOUT = {
    "entities": "further keys with a past; train drops those that do not help",
    "tracked": "averaged over the past of the card and of each entity",
    "recorded_formats": "used only for a file that could be read two ways",
}
_MOST_OTHERS_NAMED = 5
_WIDTH = 120


class Draft:
    """The state that the steps of a proposal share. Each step takes the columns that it has a use for."""

    def __init__(self, columns: Sequence[Column], fields: Mapping[str, str]) -> None:
        self.columns = list(columns)
        self._fields = dict(fields)  # the SQL for each column that is a struct's field, until it is derived
        self.free = [column for column in columns if column.filled]
        self.left_out = {column: "empty, or of a type that cannot be used" for column in columns if not column.filled}
        self.roles: dict[str, Column] = {}
        self.labels: np.ndarray | None = None  # of the sample's rows: 1, 0, or -1 where unknown
        self.times: np.ndarray | None = None  # in microseconds, or NaN
        self.time_format: str | None = None
        self.heading = ["Proposed from a sample of the data. Check each line; see docs/reference/init.md."]
        self.warnings: list[str] = []
        self.needed: set[str] = set()
        self._lines: dict[str, list[str]] = {}
        self.names = {normalize_name(column.name) for column in columns}

    def has(self, key: str) -> bool:
        """Whether the spec sets a key, and does not just suggest it."""
        return any(line.startswith(f"{key}:") for line in "\n".join(self._lines.get(key, ())).splitlines())

    @property
    def has_past(self) -> bool:
        return self.has("time") and (self.has("card") or self.has("entities"))

    def take(self, *columns: Column) -> None:
        self.free = [column for column in self.free if column not in columns]

    def leave_out(self, column: Column, why: str) -> None:
        self.take(column)
        self.left_out[column] = why

    def assign(self, role: str, column: Column, why: str, others: Iterable[Column] = ()) -> None:
        """Give a column a role, and say why, and which `others` might have had it."""
        self.roles[role] = column
        self.take(column)
        self.set(role, quoted(column.name), why + also_considered(other for other in others if other is not column))

    def set(self, key: str, value: str, why: str = "") -> None:
        self._lines[key] = [_line(f"{key}: {value}".rstrip(), why)]

    def add(self, key: str, entry: str, why: str = "") -> None:
        """Add an entry to the list or mapping under a key."""
        self._lines.setdefault(key, [_line(f"{key}:", _ABOUT.get(key, ""))]).append(_line(f"  {entry}", why))

    def suggest(self, key: str, value: str, why: str) -> None:
        """Show a line as a comment, for the user to turn on."""
        self._lines[key] = [_line(f"# {key}: {value}", why)]

    def need(self, key: str, value: str, why: str) -> None:
        """Show a line that the user must complete before training."""
        self.suggest(key, value, f"NEEDED: {why}")
        self.needed.add(key)
        self.warnings.append(f"Complete the line '{key}:' before training: {why}.")

    def report(self, problem: str) -> None:
        """Say at the top what will stop training, where no one line is the cause."""
        self.heading.append(f"NEEDED: {' '.join(problem.split())}")
        self.warnings.append(problem)

    def convert(self, column: Column, sql: str, why: str, values: pa.Array) -> None:
        """Put a derived column with these `values` in a column's place, under the same name."""
        if column.name in self._fields:
            sql = sql.replace(sql_name(column.name), self._fields.pop(column.name))
        self.add("derive", f"{quoted(column.name)}: {yaml_sql(sql)}", why)
        for columns in (self.columns, self.free):
            columns[columns.index(column)] = replace(column, values=values)

    def derive(self, name: str, sql: str, why: str) -> str:
        """Add a derived column and return its name, which differs from all others."""
        while normalize_name(name) in self.names:
            name = f"derived_{name}"
        self.names.add(normalize_name(name))
        self.add("derive", f"{quoted(name)}: {yaml_sql(sql)}", why)
        return name

    def derive_fields(self) -> None:
        """Derive each field of a struct that some line names."""
        lines = "\n".join(line for lines in self._lines.values() for line in lines)
        for name, sql in self._fields.items():
            if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", lines):
                self.add("derive", f"{quoted(name)}: {yaml_sql(sql)}")

    def computed(self, sql: str, *columns: Column) -> Column:
        """The sample's values of an expression that reads its columns, or else these `columns`, as text."""
        expression, by_name = parse_expression(sql), {column.name: column for column in columns or self.columns}
        operands = [as_text(by_name[reference.column].values) for reference in expression.references]
        _, query = bind(expression.sql, ("VARCHAR",) * len(operands), "UTC")
        return Column("", evaluate(query, operands, len(operands[0]), "UTC")[0], self.columns[0].share)

    @property
    def text(self) -> str:
        blocks = [[f"# {line}" for line in self.heading]]
        blocks += [[line for key in keys.split() for line in self._lines.get(key, ())] for keys in _ORDER]
        if left_out := [column for column in self.columns if column in self.left_out]:
            blocks.append(
                ["# Left out:", *(f"#   {quoted(column.name)}: {self.left_out[column]}" for column in left_out)]
            )
        return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def _line(text: str, why: str) -> str:
    """A line with its comment, which goes above it if the two are too long for one line."""
    if len(line := f"{text}  # {why}" if why else text) <= _WIDTH or not why:
        return line
    indent = " " * (len(text) - len(text.lstrip())) + "# "
    return textwrap.fill(why, _WIDTH, initial_indent=indent, subsequent_indent=indent) + "\n" + text


def also_considered(others: Iterable[Column]) -> str:
    names = [quoted(other.name) for other in others][:_MOST_OTHERS_NAMED]
    return f"; also considered: {', '.join(names)}" if names else ""


def quoted(name: str) -> str:
    """A name or value for YAML, on one line."""
    is_plain = re.fullmatch(r"[A-Za-z_]\w*", name) and yaml.safe_load(name) == name
    return name if is_plain else json.dumps(name, ensure_ascii=not name.isprintable())


def listed(names: Iterable[str]) -> str:
    return f"[{', '.join(map(quoted, names))}]"


def yaml_sql(sql: str) -> str:
    if not sql.isprintable() or re.search(r":( |$)| #", sql):
        return quoted(sql)
    return f"({sql})" if sql.startswith('"') else sql  # YAML would take the quote for its own


def sql_name(name: str) -> str:
    is_plain = re.fullmatch(r"[A-Za-z_][A-Za-z\d_]*", name) and name.lower() not in _reserved_words()
    return name if is_plain else '"{}"'.format(name.replace('"', '""'))


def sql_is_one_of(column: Column, values: Sequence[str]) -> str:
    """The condition that a column has one of these lower-case values, in any letter case."""
    values = list(dict.fromkeys(as_text(pa.array(values, pa.string())).drop_null().to_pylist()))  # 1.0 reads as 1
    literals = ", ".join("'{}'".format(value.replace("'", "''")) for value in values)
    return f"lower({sql_name(column.name)}) " + (f"= {literals}" if len(values) == 1 else f"IN ({literals})")


@cache
def _reserved_words() -> frozenset[str]:
    with connect() as database:
        query = "SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category <> 'unreserved'"
        return frozenset(name for (name,) in database.execute(query).fetchall())
