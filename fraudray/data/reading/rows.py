"""Raw records to typed rows, whose columns are named by role.

Always there: `row` and `problem` (0, or one more than an index into `problems(spec)`).
Where the spec has them: `id`, `time`, `card`, `amount`, `label`, `version`, `merchant`, `category`,
`birth_date`, `home_lat`, `home_lon`, `merchant_lat`, `merchant_lon`, `input.NAME` for each listed column,
`tracked.NAME`, `entity.NAME`, `applies`, which is true for a row that can get a label, and for the aggregates
`counted.NAME` and `where.NAME`.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudray.clock import DAY, NO_TIME
from fraudray.columns import Col
from fraudray.config.specs import Spec, normalize_name
from fraudray.config.specs.aggregates import DeclaredAggregate
from fraudray.config.specs.names import APPLIES, WEIGHT, filter_column
from fraudray.data.reading.batch import ColumnError, RawBatch, clean_text, decoded, encoded, is_text
from fraudray.data.reading.identifiers import (
    ignores_case,
    to_cards,
    to_caseless_keys,
    to_categories,
    to_entities,
    to_ids,
)
from fraudray.data.reading.numbers import to_labels, to_numbers
from fraudray.data.reading.source import Source
from fraudray.data.reading.times import TimeRules, to_times
from fraudray.data.reading.values.card_numbers import mask_cards
from fraudray.data.reading.values.compared import compared_columns
from fraudray.data.reading.values.currencies import contradicts_code, has_odd_sign, to_rates
from fraudray.data.reading.values.empty_dates import without_empty_dates
from fraudray.data.reading.values.file_columns import FileColumns
from fraudray.data.reading.values.minor_units import rates_as_written
from fraudray.data.reading.values.placeholders import without_placeholders
from fraudray.data.reading.values.single_precision import to_single
from fraudray.data.reading.values.statuses import labels_from_statuses
from fraudray.data.reading.values.versions import to_versions
from fraudray.data.reading.values.whole_column import WholeColumn
from fraudray.errors import FraudrayError

if TYPE_CHECKING:
    from fraudray.data.lookups.index import LookupIndexes
    from fraudray.data.reading.rule_inputs import RuleInputs

LARGEST_AMOUNT = 1e12
RAGGED, DUPLICATE = 1, 2
KEPT, ENTITY, TRACKED = "kept.", "entity.", "tracked."
COUNTED, WHERE = "counted.", "where."  # for aggregates: a column whose values are only told apart, and a filter
MATCHED = "matched."  # before a lookup's name: whether the row found a version there; null without a key
_CENTURY = 36_525 * DAY
_NO_RATE = "not a currency that has one of the spec's rates"
_NOT_DERIVED = "not computable from the row's values"
# A parser takes a batch's values and their whole column. It gives the typed values, and a mask of the unusable ones.
Parser = Callable[[pa.Array, WholeColumn], tuple[Any, np.ndarray | None]]


@dataclass(frozen=True)
class Field:
    """A role, the column that has it, and its parser. `complaint` is the reason given for a row that it rejects."""

    role: str
    column: str
    parse: Parser
    complaint: str = ""
    repetitive: bool = False
    is_category: bool = False  # whether its text can reach a model


def fields(spec: Spec) -> list[Field]:
    """A field for each column that the spec names."""

    def key(role: str, column: str | None, parse: Callable[[pa.Array], pa.Array]) -> Field:
        parse = to_caseless_keys if role not in (Col.ID, Col.MERCHANT) and ignores_case(spec, column or "") else parse
        return Field(role, column or "", partial(_key, parse), repetitive=role != Col.ID)

    def category(role: str, column: str | None) -> Field:
        return Field(role, column or "", _category, "", True, is_category=True)

    def measured(role: str, column: str, flags: bool = False) -> Field:
        return Field(role, column, partial(_measure, spec, role, flags), "not a number")

    birth = TimeRules(format=spec.birth_date_format, format_key="birth_date_format", epochs=False)
    version = TimeRules(spec.timezone, format=spec.time_format, decimal=spec.decimal)
    possible = [
        key(Col.CARD, spec.card, to_cards),
        key(Col.ID, spec.id, to_ids),
        Field(Col.TIME, spec.time or "", partial(_time, TimeRules.of(spec)), "missing or not a time"),
        Field(Col.AMOUNT, spec.amount or "", partial(_amount, spec), "missing or not an amount"),
        Field(Col.LABEL, spec.label or "", partial(_label, spec), "not 0/1, true/false or yes/no"),
        Field(Col.BIRTH_DATE, spec.birth_date or "", partial(_birth_date, birth), "not a date", True),
        key(Col.MERCHANT, spec.merchant, to_categories),
        category(Col.CATEGORY, spec.category),
        *map(measured, ("home_lat", "home_lon"), spec.home_location or ()),
        *map(measured, ("merchant_lat", "merchant_lon"), spec.merchant_location or ()),
        *(measured(f"input.{column}", column, flags=True) for column in spec.numeric),
        *(category(f"input.{column}", column) for column in spec.categorical),
        *(measured(TRACKED + column, column, flags=True) for column in spec.tracked),
        *(measured(role, column, flags=True) for role, column in added_roles(spec, TRACKED).items()),
        *(Field(WHERE + name, filter_column(name), _filter, "not true or false") for name in spec.filters.values()),
        Field(Col.APPLIES, APPLIES if spec.label_applies else "", _condition, "not true or false"),
        # After all that features show, since rows of one instant are ordered by these columns, and keys are salted.
        *(key(ENTITY + name, column, to_entities) for name, column in spec.entities.items()),
        *(Field(role, column, _category, repetitive=True) for role, column in added_roles(spec, COUNTED).items()),
        Field(Col.VERSION, spec.version or "", partial(to_versions, version), "not a number or a time"),
    ]
    return [field for field in possible if field.column]


def _weight_fields(spec: Spec) -> list[Field]:
    """The weight's field, if there is one. It is not among the `fields`, which a scored file must have."""
    return [Field(Col.WEIGHT, WEIGHT, partial(_measure, spec, Col.WEIGHT, True))] if spec.weight else []


def role_of(spec: Spec, declared: DeclaredAggregate) -> str | None:
    """The role of an aggregate's column, if it has one. A column that is read anyway is not read again."""
    if not declared.of:
        return None
    if declared.shows_values and not spec.gives_category(declared):
        prefix, roles = TRACKED, {Col.AMOUNT: spec.amount} | {TRACKED + column: column for column in spec.tracked}
    else:
        prefix, roles = COUNTED, {Col.CATEGORY: spec.category, **{f"input.{name}": name for name in spec.categorical}}
        if not declared.shows_values:
            keys = {ENTITY + name: column for name, column in spec.entities.items()}
            roles = {Col.CARD: spec.card, **keys, Col.MERCHANT: spec.merchant, **roles}
    plain = normalize_name(declared.of)
    return next((role for role, column in roles.items() if normalize_name(column or "") == plain), prefix + declared.of)


def added_roles(spec: Spec, prefix: str) -> dict[str, str]:
    """The column of each role with this prefix that is read only for the aggregates."""
    roles = {str(role_of(spec, declared)): str(declared.of) for declared in spec.aggregates.values()}
    tracked = {TRACKED + column for column in spec.tracked}
    return {role: column for role, column in roles.items() if role.startswith(prefix) and role not in tracked}


def spec_columns(spec: Spec, roles: Collection[str] | None = None) -> list[str]:
    """The columns that these roles are read from, as the spec names them. By default, all that a score needs."""
    chosen = (
        fields(spec)
        if roles is None
        else [field for field in (*fields(spec), *_weight_fields(spec)) if field.role in roles]
    )
    # A filter may compare the amount.
    is_converted = spec.currency_column and any(
        field.role == Col.AMOUNT or field.role.startswith(WHERE) for field in chosen
    )
    return [field.column for field in chosen] + ([str(spec.currency_column)] if is_converted else [])


def problems(spec: Spec) -> list[tuple[str | None, str]]:
    """The column and reason behind each problem code, from code 1."""
    reasons = [(None, "wrong number of fields"), (spec.id, "duplicate of another row")]
    reasons += [(field.column, field.complaint) for field in fields(spec)]
    reasons += [(spec.currency_column, _NO_RATE)] if spec.currency_column else []
    return reasons + [(name, _NOT_DERIVED) for name in spec.derived_columns]


def has_role(source: Source, spec: Spec, role: str) -> bool:
    """Whether the spec has a role, and the file has all the columns that it is read or derived from."""
    named = spec_columns(spec, [role])
    needed = _as_written_in(source, spec).lineage.file_columns(named)
    return bool(named) and len(source.find(needed)) == len(needed)


def require_role(source: Source, spec: Spec, role: str, advice: str) -> None:
    """Refuse a file that lacks a column which the id or the label is read or derived from."""
    if not has_role(source, spec, role):
        source.require(spec.lineage.file_columns([getattr(spec, role) or role]), advice)


def read_rows(
    source: Source,
    groups: Sequence[int],
    spec: Spec,
    roles: Sequence[str],
    keep: Sequence[str] = (),
    needs_label: bool = True,
    with_compared: bool = False,
    lookups: "LookupIndexes | None" = None,
    for_rules: "RuleInputs | None" = None,
) -> Iterator[pa.Table]:
    """Typed rows with the given roles, and the `keep` columns as they are, under `kept.NAME`.

    `with_compared` adds the `compared_columns` and the MATCHED ones, for the checks. `lookups` has the index of each
    lookup that the roles or `keep` need. What is read `for_rules` is kept too.
    """
    coded = [(code, field) for code, field in enumerate(fields(spec), DUPLICATE + 1) if field.role in roles]
    # Where the label is only history, an unreadable one is unknown, and costs no row its score.
    coded = [(code * (needs_label or field.role != Col.LABEL), field) for code, field in coded]
    coded += [(0, field) for field in _weight_fields(spec) if field.role in roles]  # checked only where it counts
    named, looked_up = spec_columns(spec, roles), list(filter(spec.lineage.looked_up, keep))
    written, more = _as_written_in(source, spec), for_rules.columns if for_rules else []
    written = for_rules.added_to(written) if for_rules else written
    file = FileColumns(source, written, named + looked_up + more, lookups)
    matched = list(spec.lineage.lookups_behind(named) | written.lineage.lookups_behind(more)) if with_compared else []
    repetitive = {field.column for _, field in coded if field.repetitive}
    repetitive |= {key for lookup in spec.lookups.values() for key in lookup.row_key} - {spec.id}
    compared = [*compared_columns(spec), *(for_rules.compared if for_rules else ())] if with_compared else []
    for raw in file.read(groups, [name for name in keep if name not in looked_up], repetitive):
        try:
            columns = _typed(file, raw, spec, coded)
            columns |= {column.role: column.read(file, raw) for column in compared}
            columns |= {MATCHED + name: file.matches(raw, name).outcomes for name in matched}
            kept = raw.columns | {name: file.values(raw, name)[0] for name in looked_up}
            rule_inputs = for_rules.read(file, raw) if for_rules else {}
        except ColumnError as error:
            raise FraudrayError(f"Cannot use {source}. {error}") from None
        _mask_card_numbers(columns, spec, [field for _, field in coded if field.is_category])
        if Col.BIRTH_DATE in columns and "%y" in (spec.birth_date_format or ""):
            # A two-digit year takes the century that puts it before the row's own time.
            born = columns[Col.BIRTH_DATE]
            born[born > columns[Col.TIME]] -= _CENTURY
        kept |= rule_inputs
        yield pa.table(columns | {KEPT + name: decoded(kept[name]) for name in (*keep, *rule_inputs)})


def _as_written_in(source: Source, spec: Spec) -> Spec:
    """The spec for a file that holds a derived label or id ready-made, as a label file does, and not its parts."""
    derive = dict(spec.derive)
    for name in filter(None, (spec.lineage.derived(column) for column in (spec.label, spec.id) if column)):
        parts = spec.lineage.file_columns([name])
        if source.find([name]) and len(source.find(parts)) < len(parts):
            del derive[name]
    return spec.model_copy(update={"derive": derive})


def _typed(file: FileColumns, raw: RawBatch, spec: Spec, coded: list[tuple[int, Field]]) -> dict[str, Any]:
    problem = np.zeros(raw.size, np.int16)

    def reject(rows: np.ndarray | None, code: int) -> None:
        if rows is not None:
            problem[rows & (problem == 0)] = code

    def values_of(column: str, is_needed: bool = True) -> pa.Array:
        values, failed = file.values(raw, column)
        if failed is not None and is_needed:
            reject(failed, problems(spec).index((spec.lineage.derived(column), _NOT_DERIVED)) + 1)
        return values

    reject(raw.ragged, RAGGED)
    columns = {Col.ROW: raw.rows, Col.PROBLEM: problem}
    refusals = []
    for code, field in coded:
        try:
            values = values_of(field.column, is_needed=bool(code))
            typed, unusable = field.parse(values, file.whole(field.column))
            reject(unusable, code)
            if field.role == Col.AMOUNT:
                if currency := spec.currency_column:
                    codes = values_of(currency)
                    rates = to_rates(codes, rates_as_written(spec))
                    reject(np.isnan(rates), problems(spec).index((currency, _NO_RATE)) + 1)
                    reject(contradicts_code(decoded(values), codes) if _may_have_signs(values) else None, code)
                    typed = typed * rates
                reject(~(np.abs(typed) <= LARGEST_AMOUNT), code)
                typed = to_single(typed, spec.thresholds.get(Col.AMOUNT, ()))
            columns[field.role] = typed
        except ColumnError as error:
            refusals.append(f"Column '{field.column}' {error}.")
    if refusals:
        raise ColumnError(" ".join(refusals[:4]))
    return columns


def _mask_card_numbers(columns: dict[str, Any], spec: Spec, categories: Sequence[Field]) -> None:
    unmasked = set(map(normalize_name, spec.unmasked))
    for field in categories:
        if (name := normalize_name(field.column)) not in unmasked:
            are_merchants = name == normalize_name(spec.merchant or "")
            columns[field.role] = mask_cards(columns[field.role], columns.get(Col.CARD), are_merchants)


def _key(parse: Callable[[pa.Array], pa.Array], values: pa.Array, column: WholeColumn) -> tuple[pa.Array, None]:
    if pa.types.is_integer(values.type) and (pc.min(values).as_py() or 0) > 0 and str(pc.max(values)).strip("9"):
        return parse(values), None
    return without_placeholders(parse(values), column), None


def _category(values: pa.Array, _: WholeColumn) -> tuple[pa.Array, None]:
    return to_categories(values), None


def _label(spec: Spec, values: pa.Array, _: WholeColumn) -> tuple[np.ndarray, np.ndarray | None]:
    return labels_from_statuses(values, spec) if spec.label_is_status else to_labels(values)


def _condition(values: pa.Array, _: WholeColumn) -> tuple[np.ndarray, np.ndarray]:
    """As in SQL's WHERE, a condition on an empty value is not met."""
    flags, unreadable = to_labels(values)
    return flags == 1, unreadable


def _filter(values: pa.Array, column: WholeColumn) -> tuple[np.ndarray, np.ndarray]:
    """A condition as bytes, which Arrow hands on without unpacking."""
    is_met, unreadable = _condition(values, column)
    return is_met.view(np.int8), unreadable


def _time(rules: TimeRules, values: pa.Array, column: WholeColumn) -> tuple[np.ndarray, np.ndarray]:
    times = to_times(values, rules, column)
    return times, times == NO_TIME


def _amount(spec: Spec, values: pa.Array, column: WholeColumn) -> tuple[np.ndarray, np.ndarray]:
    """Float64 amounts in each row's own currency."""
    odd = has_odd_sign(decoded(values), column) if not spec.currency_column and _may_have_signs(values) else False
    amounts, _ = to_numbers(values, spec.decimal, flags=False, column=column, is_amount=True)
    return amounts, np.isnan(amounts) | odd


def _may_have_signs(amounts: pa.Array) -> bool:
    """Whether amounts are text with more than digits and marks. It is far quicker than a regular expression."""
    if not is_text((amounts := decoded(amounts)).type):
        return False
    content = np.frombuffer(amounts.buffers()[2] or b"", np.uint8)
    return bool(np.any((content > ord("9")) | (content == ord("$"))))


def _measure(spec: Spec, role: str, flags: bool, values: pa.Array, column: WholeColumn) -> tuple[Any, np.ndarray]:
    numbers, unreadable = to_numbers(values, spec.decimal, flags=flags, column=column)
    return to_single(numbers, spec.thresholds.get(role, ())), unreadable


def _birth_date(rules: TimeRules, values: pa.Array, column: WholeColumn) -> tuple[np.ndarray, np.ndarray]:
    coded = encoded(without_empty_dates(values))
    dates = clean_text(coded.dictionary) if is_text(coded.dictionary.type) else coded.dictionary
    times = np.append(to_times(dates, rules, column), NO_TIME)
    unreadable = (times == NO_TIME) & np.append(dates.is_valid().to_numpy(False), False)
    index = coded.indices.cast(pa.int32()).fill_null(len(dates)).to_numpy()
    return times[index], unreadable[index]
