"""One file's columns as a spec names them: its own, those of its lookups, and those derived from them."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudray.clock import NO_TIME
from fraudray.config.specs import Spec, normalize_name
from fraudray.config.specs.composite import parts_of
from fraudray.config.specs.expressions import Reference
from fraudray.data.reading.batch import ColumnError, RawBatch, decoded, is_text
from fraudray.data.reading.formats.base import Source
from fraudray.data.reading.identifiers import whole_numbers, without_idle_case
from fraudray.data.reading.nested import field_of, from_json
from fraudray.data.reading.times import TimeRules, to_times
from fraudray.data.reading.values.currencies import has_odd_sign, to_rates
from fraudray.data.reading.values.deriving import bind, evaluate, nested_type
from fraudray.data.reading.values.empty_dates import empty_dates_for, without_zero_dates
from fraudray.data.reading.values.minor_units import rates_as_written
from fraudray.data.reading.values.operands import as_text, as_type, own_type
from fraudray.data.reading.values.placeholders import without_placeholder_words
from fraudray.data.reading.values.whole_column import CHUNK_ROWS, WholeColumn

if TYPE_CHECKING:
    from fraudray.data.lookups.index import JoinedVersions, LookupIndexes

_SHORTEST_CARD_NUMBER = 12


@lru_cache(maxsize=256)
def _findings(file: str, spec: str) -> defaultdict[tuple[str, bool], dict[Any, Any]]:
    """What this process has found in a file's whole columns, so that its tasks need not each look again."""
    return defaultdict(dict)


class FileColumns:
    """Reads some of a spec's `columns` from a file, batch by batch, and any one of them as a whole.

    `lookups` must have the index of each lookup that those columns need.
    """

    def __init__(
        self, source: Source, spec: Spec, columns: Sequence[str], lookups: "LookupIndexes | None" = None
    ) -> None:
        self._source, self._spec, self._lineage = source, spec, spec.lineage
        self._needed = self._lineage.file_columns(columns)
        self._recorded = {normalize_name(name): form for name, form in spec.recorded_formats.items()}
        self._lookups = lookups or {}
        salts = [index.salt for index in self._lookups.values()]  # which differ in each run, as the tables may
        self._findings = _findings(repr((source.fingerprint(), source.header, salts)), spec.model_dump_json())
        self._opening: list[RawBatch] | None = None  # the file's first batches, which settle most questions
        self._has_more = True
        self._derived: dict[str, tuple[RawBatch, pa.Array, np.ndarray]] = {}
        self._matches: dict[str, tuple[RawBatch, JoinedVersions]] = {}

    def read(self, groups: Sequence[int], keep: Sequence[str], repetitive: Collection[str]) -> Iterator[RawBatch]:
        """The records of some row groups, with the file's own columns that are needed, and those to `keep`."""
        self._source.require(self._needed, "The spec needs it.")
        batches = (raw for raw in self._source.read([*self._needed, *keep], groups, repetitive) if raw.size)
        if list(groups) == list(range(len(groups))):
            opening, has_more = _opening_of(batches)
            has_more = has_more or len(groups) < len(self._source.group_rows)
            self._opening, self._has_more = opening, has_more
            yield from opening
        yield from batches

    def values(self, raw: RawBatch, column: str, within: str | None = None) -> tuple[pa.Array, np.ndarray | None]:
        """A column of a batch and, if it is derived, a mask of the rows on which that failed."""
        if looked_up := self._lineage.looked_up(column, within):
            return self.matches(raw, looked_up.lookup).column(looked_up.column), None
        if not (name := self._lineage.derived(column, within)):
            return raw.columns[column], None
        if name not in self._derived or self._derived[name][0] is not raw:
            self._derived[name] = (raw, *self._derive(raw, name))
        return self._derived[name][1:]

    def matches(self, raw: RawBatch, name: str) -> "JoinedVersions":
        """The version that each row of a batch finds in a lookup."""
        if name not in self._matches or self._matches[name][0] is not raw:
            spec, lookup, times = self._spec, self._spec.lookups[name], None
            if lookup.has_versions and spec.time:
                times = to_times(self.values(raw, spec.time)[0], TimeRules.of(spec), self.whole(spec.time))
            key = [self.values(raw, column)[0] for column in lookup.row_key]
            self._matches[name] = raw, self._lookups[name].join(key, times, spec)
        return self._matches[name][1]

    def whole(self, column: str, within: str | None = None) -> WholeColumn:
        """A column over the whole file, whichever groups are being read."""
        if looked_up := self._lineage.looked_up(column, within):
            return self._lookups[looked_up.lookup].whole(looked_up.column)
        key = normalize_name(column), bool(self._lineage.derived(column, within))
        return WholeColumn(partial(self._batches_of, column, within), self._recorded.get(key[0]), self._findings[key])

    def type_of(self, raw: RawBatch, reference: Reference) -> str:
        """The SQL type that a policy's rule prefers for a column."""
        return self._type_for(reference, "", self._referenced(raw, reference, "")[0])

    def operand(self, raw: RawBatch, reference: Reference, kind: str) -> tuple[pa.Array, np.ndarray | None]:
        """A column as a policy's rule reads it, and a mask of the values that do not have that SQL type."""
        values, _ = self._referenced(raw, reference, "")
        with _blaming(reference):
            return self._operand(reference, "", kind, values)

    def _batches_of(self, column: str, within: str | None) -> Iterator[pa.Array]:
        groups = range(len(self._source.group_rows))
        if self._opening is None:
            self._opening, self._has_more = _opening_of(self._source.read(self._needed, groups))
        yield from (self.values(raw, column, within)[0] for raw in self._opening)
        seen = sum(raw.size for raw in self._opening)
        needed = self._lineage.file_columns([column]) if self._lineage.derived(column, within) else [column]
        for raw in self._source.read(needed or self._needed, groups) if self._has_more else ():
            if raw.size > seen:
                yield self.values(raw, column, within)[0][seen:]
            seen = max(seen - raw.size, 0)

    def _whole_of(self, reference: Reference, within: str) -> WholeColumn:
        """The column or field that an expression reads, over the whole file."""
        if not reference.field:
            return self.whole(reference.column, within)
        name = ".".join([normalize_name(reference.column), *reference.field])

        def batches() -> Iterator[pa.Array]:
            return (field_of(values, reference.field) for values in self.whole(reference.column, within).batches())

        return WholeColumn(batches, None, self._findings[name, bool(self._lineage.derived(reference.column, within))])

    def _referenced(self, raw: RawBatch, reference: Reference, name: str) -> tuple[pa.Array, np.ndarray | None]:
        """As `values`, for a column or field that the expression of `name` reads. An empty date is null."""
        values, failed = self.values(raw, reference.column, name)
        with _blaming(reference):
            values = field_of(values, reference.field)
        if reference.wanted == "parts" and (kind := self._whole_of(reference, name).found_by(_json_type)):
            parts = from_json(values, with_numbers=True)
            with suppress(pa.ArrowException, TypeError):  # a batch of empty lists does not show their items' type
                if not pa.types.is_nested(parts.type) or "null" in str(parts.type):
                    parts = pa.array(parts.to_pylist(), kind)
            return parts, failed
        sql = self._lineage.expression(name).sql if name else ""
        values = empty_dates_for(sql, values, is_compared=reference.wanted == "text")
        if (reference.wanted, reference.shows) == ("text", "nothing"):  # it only asks whether there is a value
            values = without_zero_dates(
                values, (reference.column, *reference.field)[-1], self._whole_of(reference, name)
            )
        return values, failed

    def _derive(self, raw: RawBatch, name: str) -> tuple[pa.Array, np.ndarray]:
        expression, zone = self._lineage.expression(name), self._spec.timezone
        references, failed = expression.references, np.zeros(raw.size, bool)
        given = [self._referenced(raw, reference, name) for reference in references]
        preferred = tuple(
            self._type_for(reference, name, values) for reference, (values, _) in zip(references, given, strict=True)
        )
        types, query = bind(expression.sql, preferred, zone)
        # An expression that also looks at a column's text deals with its odd values itself.
        guarded = {reference.column for reference in references if reference.wanted == "text"}
        operands = []
        for reference, kind, (values, failed_before) in zip(references, types, given, strict=True):
            with _blaming(reference):
                operand, unreadable = self._operand(reference, name, kind, values)
            operands.append(
                self._converted(raw, operand) if self._filters_by_amount(reference, name, kind) else operand
            )
            for mask in (failed_before, None if reference.column in guarded else unreadable):
                failed |= False if mask is None else mask
        result, failed_here = evaluate(query, operands, raw.size, zone)
        failed |= failed_here
        return (result.take(pa.array(np.arange(raw.size), mask=failed)) if failed.any() else result), failed

    def _filters_by_amount(self, reference: Reference, name: str, kind: str) -> bool:
        """Whether an aggregate's `where` reads an amount that is still in each row's own currency."""
        is_amount = kind == "DOUBLE" and normalize_name(reference.column) == normalize_name(self._spec.amount or "")
        return is_amount and bool(self._spec.currency_column) and name in self._spec.filter_columns

    def _converted(self, raw: RawBatch, amounts: pa.Array) -> pa.Array:
        codes, _ = self.values(raw, str(self._spec.currency_column))
        return pc.multiply(amounts, pa.array(to_rates(codes, rates_as_written(self._spec)), from_pandas=True))

    def _type_for(self, reference: Reference, name: str, values: pa.Array) -> str:
        if pa.types.is_nested(values.type):
            return nested_type(values, self._spec.timezone)
        is_name = reference.wanted == "result" and name in map(self._lineage.derived, self._spec.naming_columns)
        if is_name or reference.wanted in ("text", "comparable"):
            return "VARCHAR"
        if reference.wanted == "integer":
            return "BIGINT"
        return self._whole_of(reference, name).found_by(own_type) or "DOUBLE"

    def _operand(
        self, reference: Reference, name: str, kind: str, values: pa.Array
    ) -> tuple[pa.Array, np.ndarray | None]:
        if pa.types.is_nested(values.type):
            return values, None
        if kind != "VARCHAR":
            column = self._whole_of(reference, name)
            amounts = self._lineage.file_columns([self._spec.amount] if self._spec.amount else [])
            is_money = reference.column in amounts and is_text(decoded(values).type)
            rules = self._time_rules(kind, column)
            typed, unreadable = as_type(values, kind, column, rules, is_amount=is_money and len(amounts) == 1)
            if is_money and not self._spec.currency_column:
                unreadable |= has_odd_sign(decoded(values), column)
            return typed, unreadable
        text = as_text(values, comparable=reference.wanted == "comparable")
        with_a_past = list(filter(None, (self._spec.card, *self._spec.entities.values())))
        if parts_of(name, self._lineage):  # 0742 in a text file is 742 in a typed one
            text = whole_numbers(text if name == self._spec.id else without_idle_case(text))
        if reference.wanted != "comparable" and name in map(self._lineage.derived, with_a_past):
            text = without_placeholder_words(text)  # or `bank || card` would make one busy card of each bank's N/A
        keys = {normalize_name(key) for key in (self._spec.card, self._spec.id) if key}
        if reference.shows == "prefix" and normalize_name(reference.column) in keys - {normalize_name(name)}:
            # The first digits of a card number name its issuer. Those of a short key are the key.
            text = pc.if_else(pc.less(pc.utf8_length(text), _SHORTEST_CARD_NUMBER), None, text)
        return text, None

    def _time_rules(self, kind: str, column: WholeColumn) -> TimeRules:
        """The spec's rules for times, with whichever of its formats reads this column, if any."""
        rules = replace(TimeRules.of(self._spec), format=None)
        stated = (self._spec.time_format, self._spec.birth_date_format) if kind in ("TIMESTAMPTZ", "DATE") else ()
        for form in filter(None, stated):
            first = column.found_by(_first_values)
            if np.sum(to_times(first, replace(rules, format=form)) != NO_TIME) * 2 > len(first):
                return replace(rules, format=form)
        return rules


@contextmanager
def _blaming(reference: Reference) -> Iterator[None]:
    try:
        yield
    except ColumnError as error:
        raise ColumnError(f"is derived from '{reference.column}', which {error}") from None


def _json_type(chunks: Iterator[pa.Array]) -> pa.DataType | None:
    """The type of a column of JSON text, by its first values. None for any other column."""
    first = _first_values(chunks)
    kind = from_json(first, with_numbers=True).type
    return kind if is_text(first.type) and pa.types.is_nested(kind) else None


def _first_values(chunks: Iterator[pa.Array]) -> pa.Array:
    return next((chunk.drop_null()[:100] for chunk in chunks if chunk.null_count < len(chunk)), pa.nulls(0))


def _opening_of(batches: Iterator[RawBatch]) -> tuple[list[RawBatch], bool]:
    """The batches that hold the first chunk of rows, and whether more may follow."""
    opening = []
    for raw in batches:
        opening += [raw] if raw.size else []
        if sum(batch.size for batch in opening) >= CHUNK_ROWS:
            return opening, True
    return opening, False
