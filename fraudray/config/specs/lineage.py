"""Where a name leads: to a file's column, a derived one or a lookup's, and which columns those come from."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from fraudray.config.specs.expressions import Expression, Reference, SqlComparison, parse_expression
from fraudray.config.specs.lookups import Lookup
from fraudray.config.specs.names import normalize_name


class LookedUp(NamedTuple):
    """A column of a lookup's table, which a spec calls `lookup.column`."""

    lookup: str
    column: str


class _Source(NamedTuple):
    """A column that is read, or one field of it."""

    name: str
    is_derived: bool
    field: tuple[str, ...] = ()
    looked_up: LookedUp | None = None

    @property
    def normalized(self) -> "_Source":
        return self._replace(name=normalize_name(self.name))

    def overlaps(self, other: "_Source") -> bool:
        is_same_column = self.normalized[:2] == other.normalized[:2]
        return is_same_column and all(own == theirs for own, theirs in zip(self.field, other.field, strict=False))


class Lineage:
    """A spec's derived and looked-up columns, by any spelling of their names.

    Inside its own expression, a derived column's name means the file's column, as in `amount: amount / 100`.
    """

    def __init__(
        self, derive: Mapping[str, str], lookups: Mapping[str, Lookup] | None = None, time: str | None = None
    ) -> None:
        self._derive, self._lookups, self._time = derive, lookups or {}, time
        self._lookup_names = {normalize_name(name): name for name in self._lookups}
        self._names = {normalize_name(name): name for name in derive}

    def derived(self, column: str, within: str | None = None) -> str | None:
        """The key of `derive` that a name means, in a spec or `within` an expression. None for a file's column."""
        name = self._names.get(normalize_name(column))
        return None if name == within else name

    def looked_up(self, column: str, within: str | None = None) -> LookedUp | None:
        """The lookup and column that a name such as `shop.risk` means. None for any other column."""
        prefix, _, own = column.partition(".")
        lookup = self._lookup_names.get(normalize_name(prefix)) if own else None
        return LookedUp(lookup, own) if lookup and not self.derived(column, within) else None

    def expression(self, name: str) -> Expression:
        """A derived column's expression, with `shop.risk` as one column where SQL sees a field of `shop`."""
        parsed = parse_expression(self._derive[name])
        if not self._lookups:
            return parsed
        references = tuple(replace(own, **self._resolved(own)) for own in parsed.references)
        comparisons = tuple(own._replace(**self._resolved(own)) for own in parsed.comparisons)
        return replace(parsed, references=references, comparisons=comparisons)

    def _resolved(self, mention: Reference | SqlComparison) -> dict[str, Any]:
        """The `column` and `field` that a mention of a lookup's column should have. Nothing for any other."""
        if not (mention.field and normalize_name(mention.column) in self._lookup_names):
            return {}
        return {"column": f"{mention.column}.{mention.field[0]}", "field": mention.field[1:]}

    def check(self) -> None:
        """Raise ValueError for an expression that is not allowed, a repeated name or a cycle."""
        for name in self._derive:
            if self.derived(name) != name:
                raise ValueError(f"derive has two columns called '{name}'")
            try:
                self.expression(name)
            except ValueError as error:
                raise ValueError(f"derived column '{name}' {error}") from None
        for name in self._lookups:
            if self._lookup_names[normalize_name(name)] != name:
                raise ValueError(f"there are two lookups called '{name}'")
        self.file_columns([*self._derive, *(key for lookup in self._lookups.values() for key in lookup.row_key)])

    def file_columns(self, columns: Iterable[str]) -> list[str]:
        """The file's own columns that the `columns` are, or are computed from or looked up by."""
        origins = (origin for column in columns for origin in self._trace(column))
        return list(dict.fromkeys(origin.name for origin in origins if not (origin.is_derived or origin.looked_up)))

    def copied_from(self, column: str) -> list[str]:
        """The columns that a file needs for one to be copied as it is: that one, or those by which it is looked up."""
        return self.file_columns([column]) if self.looked_up(column) else [column]

    def lookups_behind(self, columns: Iterable[str]) -> dict[str, list[str]]:
        """The lookups that the `columns` come from or are computed from, each with those columns of its table."""
        tables: dict[str, list[str]] = {}
        origins = (origin.looked_up for column in columns for origin in self._trace(column)) if self._lookups else ()
        for lookup, column in dict.fromkeys(filter(None, origins)):
            tables.setdefault(lookup, []).append(column)
        return tables

    def derived_behind(self, columns: Iterable[str]) -> list[str]:
        """The derived columns that the `columns` are, or are computed from."""
        return list(dict.fromkeys(part.name for column in columns for part in self._trace(column) if part.is_derived))

    def reveals(self, column: str, secret: str, harmless: Iterable[str], *, is_key: bool) -> bool:
        """Whether `column` is computed from `secret`, or from what `secret` is computed from.

        A key is not revealed by its length, its first digits, its e-mail domain or what is looked up by it, and a
        struct's field is not revealed by another. `harmless` columns reveal nothing by themselves.
        """
        used, name = list(self._trace(column, shown_only=is_key)), self.derived(secret)
        if any(origin.overlaps(_Source(name or secret, bool(name))) for origin in used):
            return True
        behind = self._trace(name, with_keys=False) if name else ()
        parts = {origin.normalized for origin in behind if not origin.is_derived}
        shown = [part for part in parts if any(map(part.overlaps, used))]
        if name and len(parts) > 1 and self.expression(name).combines:
            return len(shown) == len(parts)
        return bool({part.name for part in shown} - set(map(normalize_name, self.file_columns(harmless))))

    def _trace(
        self,
        column: str,
        path: tuple[str, ...] = (),
        shown_only: bool = False,
        field: tuple[str, ...] = (),
        with_keys: bool = True,
    ) -> Iterator[_Source]:
        """A column and all that it is computed from. `with_keys` includes the columns that a lookup goes by."""
        within = path[-1] if path else None
        name, looked_up = self.derived(column, within), self.looked_up(column, within)
        if name in path:
            raise ValueError(f"derived columns '{name}' and '{path[-1]}' are computed from each other")
        yield _Source(name or column, bool(name), field, looked_up)
        if looked_up and with_keys:
            if (step := f"{looked_up.lookup}.*") in path:
                raise ValueError(f"the key or the time for the lookup '{looked_up.lookup}' comes from that lookup")
            for key in self._looked_up_by(looked_up, shown_only):
                yield from self._trace(key, (*path, step), shown_only)
        if name:
            for reference in self.expression(name).references:
                if reference.shows == "all" or not shown_only:
                    yield from self._trace(reference.column, (*path, name), shown_only, reference.field, with_keys)

    def _looked_up_by(self, column: LookedUp, shown_only: bool) -> list[str]:
        """The columns by which a row finds a lookup's column. Only the table's own copy of a key shows that key."""
        lookup = self._lookups[column.lookup]
        if shown_only:
            pairs = zip(lookup.key, lookup.row_key, strict=True)
            return [row_key for key, row_key in pairs if normalize_name(key) == normalize_name(column.column)]
        return [*lookup.row_key, *([self._time] if self._time and lookup.has_versions else [])]
