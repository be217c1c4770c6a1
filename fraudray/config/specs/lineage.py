"""Which columns each derived column is computed from."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from fraudray.config.specs.expressions import Expression, parse_expression
from fraudray.config.specs.names import normalize_name


class _Source(NamedTuple):
    """A column that is read, or one field of it."""

    name: str
    is_derived: bool
    field: tuple[str, ...] = ()

    @property
    def normalized(self) -> "_Source":
        return self._replace(name=normalize_name(self.name))

    def overlaps(self, other: "_Source") -> bool:
        is_same_column = self.normalized[:2] == other.normalized[:2]
        return is_same_column and all(own == theirs for own, theirs in zip(self.field, other.field, strict=False))


class Lineage:
    """A spec's derived columns, by any spelling of their names.

    Inside its own expression, a derived column's name means the file's column, as in `amount: amount / 100`.
    """

    def __init__(self, derive: Mapping[str, str]) -> None:
        self._derive = derive
        self._names = {normalize_name(name): name for name in derive}

    def derived(self, column: str, within: str | None = None) -> str | None:
        """The key of `derive` that a name means, in a spec or `within` an expression. None for a file's column."""
        name = self._names.get(normalize_name(column))
        return None if name == within else name

    def expression(self, name: str) -> Expression:
        return parse_expression(self._derive[name])

    def check(self) -> None:
        """Raise ValueError for an expression that is not allowed, a repeated name or a cycle."""
        for name in self._derive:
            if self.derived(name) != name:
                raise ValueError(f"derive has two columns called '{name}'")
            try:
                self.expression(name)
            except ValueError as error:
                raise ValueError(f"derived column '{name}' {error}") from None
        self.file_columns(self._derive)

    def file_columns(self, columns: Iterable[str]) -> list[str]:
        """The file's own columns that the `columns` are, or are computed from."""
        return list(
            dict.fromkeys(origin.name for column in columns for origin in self._trace(column) if not origin.is_derived)
        )

    def derived_behind(self, columns: Iterable[str]) -> list[str]:
        """The derived columns that the `columns` are, or are computed from."""
        return list(dict.fromkeys(part.name for column in columns for part in self._trace(column) if part.is_derived))

    def reveals(self, column: str, secret: str, harmless: Iterable[str], *, is_key: bool) -> bool:
        """Whether `column` is computed from `secret`, or from what `secret` is computed from.

        A key is not revealed by its length, its first digits or its e-mail domain, and a struct's field is not revealed
        by another. `harmless` columns reveal nothing by themselves.
        """
        used, name = list(self._trace(column, shown_only=is_key)), self.derived(secret)
        if any(origin.overlaps(_Source(name or secret, bool(name))) for origin in used):
            return True
        parts = {origin.normalized for origin in self._trace(name) if not origin.is_derived} if name else set()
        shown = [part for part in parts if any(map(part.overlaps, used))]
        if name and len(parts) > 1 and self.expression(name).combines:
            return len(shown) == len(parts)
        return bool({part.name for part in shown} - set(map(normalize_name, self.file_columns(harmless))))

    def _trace(
        self, column: str, path: tuple[str, ...] = (), shown_only: bool = False, field: tuple[str, ...] = ()
    ) -> Iterator[_Source]:
        """A column and all that it is computed from."""
        name = self.derived(column, path[-1] if path else None)
        if name in path:
            raise ValueError(f"derived columns '{name}' and '{path[-1]}' are computed from each other")
        yield _Source(name or column, bool(name), field)
        if name:
            for reference in self.expression(name).references:
                if reference.shows == "all" or not shown_only:
                    yield from self._trace(reference.column, (*path, name), shown_only, reference.field)
