"""The rules that concern several keys of a spec."""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations

from fraudray import clock
from fraudray.config.specs.aggregates import DeclaredAggregate
from fraudray.config.specs.keys import SpecKeys
from fraudray.config.specs.names import APPLIES, OUTPUT_COLUMNS, filter_column, normalize_name
from fraudray.errors import suggestion

MOST_COLUMNS = 2000
# The features without a dot in their names, and the other columns of a table of features.
_BUILT_IN = ("amount", "hour", "weekday", "age", "km_from_home", "category", "id", "time", "label", "card")


class BadEntryError(ValueError):
    """A rule that one entry of a spec breaks. Its `path` of keys leads to the line."""

    def __init__(self, path: tuple[str, ...], problem: str) -> None:
        super().__init__(f"'{'.'.join(path)}': {problem}")
        self.path = path


def check_rules(spec: SpecKeys) -> None:
    """Raise ValueError for the first rule that a spec breaks."""
    spec.lineage.check()
    for name, declared in spec.aggregates.items():
        for key, problem in _aggregate_problems(spec, name, declared):
            raise BadEntryError(("aggregates", name, *key), problem)
    for check in (_no_column_leaks, _no_derived_column_leaks, _lookups, _entities, _label_status, _currency, _roles):
        check(spec)


def _aggregate_problems(spec: SpecKeys, name: str, declared: DeclaredAggregate) -> Iterator[tuple[list[str], str]]:
    """What is wrong with an aggregate, and under which of its keys."""
    keys = ({"card": spec.card} if spec.card else {}) | spec.entities
    if not (spec.time and keys):
        yield [], "an aggregate needs 'time', and 'card' or 'entities'"
    if declared.by not in keys:
        yield ["by"], f"'{declared.by}' is neither the card nor an entity; {suggestion(declared.by, keys)}"
    if declared.span > spec.lookback_span:
        yield ["last"], f"{declared.last} is longer than 'lookback', which is {spec.lookback}"
    others = [*_BUILT_IN, *OUTPUT_COLUMNS, *spec.derive, *spec.input_columns, *spec.label_columns]
    others += [other for other in spec.aggregates if other != name]
    if normalize_name(name) in map(normalize_name, others):
        yield [], "a column or another feature has this name already"
    if declared.op == "distinct" and normalize_name(declared.of or "") == normalize_name(keys[declared.by]):
        yield ["of"], f"'{declared.of}' is the key that it is taken by, which has only one value"
    lineage = spec.lineage
    harmless = [column for column in (spec.time, spec.amount) if column and not lineage.derived(column)]
    condition = filter_column(spec.filters[declared.where]) if declared.where else None
    for key, column in (("of", declared.of), ("where", condition)):
        for role, secret in _secrets(spec) if column and (key == "where" or declared.shows_values) else ():
            if role != "label" and lineage.reveals(str(column), secret, harmless, is_key=True):
                yield [key], f"it would reveal the {role}, '{secret}'"
        if column and spec.label and lineage.reveals(column, spec.label, harmless, is_key=False):
            yield [key], f"it cannot use the label, '{spec.label}', which is not known when a row is scored"
    if declared.shows_values and spec.currency_column and spec.amount:
        in_own_currency = set(
            map(normalize_name, [*lineage.file_columns([spec.amount]), *lineage.derived_behind([spec.amount])])
        )
        if normalize_name(declared.of or "") in in_own_currency - {normalize_name(spec.amount)}:
            yield ["of"], f"'{declared.of}' is in each row's own currency; use '{spec.amount}', which is converted"


def _no_column_leaks(spec: SpecKeys) -> None:
    feature_names = set(map(normalize_name, spec.feature_columns))
    for key, column in _secrets(spec):
        if normalize_name(column) in feature_names:
            raise ValueError(f"'{column}' is the {key}, so it cannot also be a feature")
    roles = {"label": spec.label, "card": spec.card, **_entity_roles(spec), "time": spec.time, "id": spec.id}
    named = [(key, column) for key, column in roles.items() if column]
    for (key, column), (other_key, other) in combinations(named, 2):
        if key != "time" and normalize_name(column) == normalize_name(other):
            shown = ", which is copied to the output" if other_key == "id" and key != "label" else ""
            raise ValueError(f"'{column}' is the {key}, so it cannot also be the {other_key}{shown}")


def _no_derived_column_leaks(spec: SpecKeys) -> None:
    lineage = spec.lineage
    harmless = [name for name in (spec.time, spec.amount) if name and not lineage.derived(name)]
    for key, secret in _secrets(spec) if spec.derived_columns or spec.lookups else ():
        for column in [*spec.feature_columns, *filter(None, [spec.time])]:
            if lineage.reveals(column, secret, harmless, is_key=key != "label"):
                raise ValueError(f"'{column}' would reveal the {key}, '{secret}', so it cannot be a feature")
    needed = _entity_roles(spec) | ({APPLIES: APPLIES} if spec.label_applies else {})
    for key, column in needed.items():
        if spec.label and lineage.reveals(column, spec.label, harmless, is_key=False):
            raise ValueError(f"{key} cannot use the label, '{spec.label}', which is not known when a row is scored")


def _lookups(spec: SpecKeys) -> None:
    for name, lookup in spec.lookups.items():
        if lookup.has_versions and not spec.time:
            raise ValueError(f"the lookup '{name}' has an as_of, which needs 'time'")
    for key in ("id", "time", "version", "card", "label") if spec.lookups else ():
        if (column := getattr(spec, key)) and spec.lineage.lookups_behind([column]):
            raise ValueError(f"the {key} must be the transaction's own, so '{column}' cannot come from a lookup")


def _entities(spec: SpecKeys) -> None:
    if spec.entities and not spec.time:
        raise ValueError("'entities' needs 'time'")
    for key in ("tracked", "hindsight"):
        if getattr(spec, key) and not (spec.uses_history or spec.entities):
            raise ValueError(f"'{key}' needs 'time', and 'card' or 'entities'")
    if len(set(map(normalize_name, spec.tracked))) < len(spec.tracked):
        raise ValueError("a column is listed twice under tracked")
    named = spec.entities.get("merchant")
    if spec.merchant and named and normalize_name(named) != normalize_name(spec.merchant):
        raise ValueError(f"the entity called merchant must be the merchant, '{spec.merchant}'; give it another name")


def _label_status(spec: SpecKeys) -> None:
    lists = {"reported": spec.reported, "reversed": spec.reversed, "ignored": spec.ignored}
    for key, statuses in lists.items():
        if statuses and not (spec.label_status or spec.label_is_status):
            raise ValueError(
                f"'{key}' needs 'label_status', the label files' column of statuses; or else 'label' and 'reported', "
                "for statuses in the transactions' own label column"
            )
    for key, other in combinations(lists, 2):
        if twice := set(map(str.lower, lists[key])) & set(map(str.lower, lists[other])):
            raise ValueError(f"the status '{min(twice)}' is listed under both '{key}' and '{other}'")


def _currency(spec: SpecKeys) -> None:
    if spec.currency_column and not spec.amount:
        raise ValueError("'currency' needs 'amount'")
    if spec.currency_column and not spec.rates:
        raise ValueError("'currency' needs 'rates', such as rates: {USD: 1, EUR: 1.09}")
    if spec.minor_units and not spec.currency_column:
        raise ValueError("'minor_units' needs 'currency', the column of currency codes; or derive amount / 100")
    if spec.rates and not spec.currency:
        raise ValueError("'rates' needs 'currency', the column of currency codes")


def _roles(spec: SpecKeys) -> None:
    inputs = [spec.amount, spec.category, *spec.numeric, *spec.categorical]
    listed = Counter(map(normalize_name, spec.numeric + spec.categorical))
    if repeated := [name for name in spec.numeric + spec.categorical if listed[normalize_name(name)] > 1]:
        raise ValueError(f"'{repeated[0]}' is listed twice under numeric and categorical")
    for key in ("birth_date", "label_maturity"):
        if getattr(spec, key) and not spec.time:
            raise ValueError(f"'{key}' needs 'time'")
    if spec.version and not spec.id:
        raise ValueError("'version' needs 'id'")
    if spec.home_location and not spec.merchant_location:
        raise ValueError("'home_location' needs 'merchant_location'")
    if not any(inputs) and not (spec.time and (spec.calendar or spec.card or spec.entities)):
        raise ValueError("it names no feature; add amount, category, numeric or categorical")
    if spec.id in OUTPUT_COLUMNS:
        raise ValueError(f"the id cannot be called '{spec.id}', which is a column of the output")
    if len(inputs) > MOST_COLUMNS:
        raise ValueError(f"it names more than {MOST_COLUMNS:,} feature columns, which is the limit")
    if spec.lookback_span < clock.HOUR:
        raise ValueError("'lookback' must be at least 1h")


def _entity_roles(spec: SpecKeys) -> dict[str, str]:
    return {f"entity {name}": column for name, column in spec.entities.items()}


def _secrets(spec: SpecKeys) -> list[tuple[str, str]]:
    """The columns that no feature may show, each with what it is. A merchant may be shown."""
    roles = {"label": spec.label, "card": spec.card, "id": spec.id}
    merchant = normalize_name(spec.merchant or spec.entities.get("merchant", ""))
    roles |= {role: column for role, column in _entity_roles(spec).items() if normalize_name(column) != merchant}
    return [(role, column) for role, column in roles.items() if column]
