"""The keys of a spec. Each one's `Help` is its entry in docs/reference/spec-keys.md, which `make reference` writes."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, model_validator

from fraudray import clock
from fraudray.arguments import PathArg
from fraudray.config.options.declaring import Help
from fraudray.config.specs.aggregates import AggregateName, DeclaredAggregate
from fraudray.config.specs.composite import with_lists_derived
from fraudray.config.specs.lineage import Lineage
from fraudray.config.specs.lookups import Lookup, LookupName, absolute
from fraudray.config.specs.names import APPLIES, WEIGHT, filter_column, normalize_name
from fraudray.config.specs.values import (
    Duration,
    Encoding,
    EntityName,
    KeyColumn,
    Rates,
    RecordedFormat,
    Statuses,
    Zone,
)


class SpecKeys(BaseModel):
    """A spec's keys, each checked alone, and what follows from them."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    name: Annotated[str, Help("What messages and reports call the spec. A file's spec is named after the file.")] = (
        "custom"
    )
    id: Annotated[
        str | None,
        Help(
            "The transaction's id, or a list of columns. It is copied to the output, finds duplicates and joins labels."
        ),
    ] = None
    time: Annotated[
        str | None,
        Help("When the transaction happened. It orders history, and splits training rows from held-out rows."),
    ] = None
    card: Annotated[
        str | None,
        Help("The card's number or token, or a list of columns. With `time`, it turns on the history features."),
    ] = None
    entities: Annotated[
        dict[EntityName, KeyColumn],
        Help("Other keys with a history, by name, such as `{device: device_id}`. They need `time`."),
    ] = {}
    ignore_case: Annotated[
        tuple[str, ...],
        Help(
            "The columns of the card or of entities in which letter case does not tell keys apart, such as a street "
            "address. In an entity's e-mail addresses and hexadecimal ids it never does."
        ),
    ] = ()
    tracked: Annotated[
        tuple[str, ...], Help("Numbers or flags to average over the history of the card and of each entity.")
    ] = ()
    aggregates: Annotated[
        dict[AggregateName, DeclaredAggregate],
        Help(
            "Your own features of the earlier rows of the card or of an entity, by name, such as "
            "`{declines_10m: {by: device, op: count, last: 10m, where: status = 'declined'}}`."
        ),
    ] = {}
    hindsight: Annotated[
        Literal["day"] | None, Help("`day` lets features see the rest of the row's day, which a nightly job has.")
    ] = None
    amount: Annotated[str | None, Help("The amount of money. Refunds and zero amounts are ordinary rows.")] = None
    label: Annotated[
        str | None,
        Help(
            "Whether the transaction is a fraud. A row with an empty label is not trained on, but counts as history. "
            "With `--labels` you may leave the key out, and the column is then `label`."
        ),
    ] = None
    version: Annotated[
        str | None,
        Help(
            "A number or time that orders copies of one transaction; the highest wins. It needs `id`. An empty "
            "version is the lowest, and an unreadable one rejects its row."
        ),
    ] = None
    currency: Annotated[
        str | None,
        Help("The column of currency codes, which needs `rates`; or `none` if all amounts are in one currency."),
    ] = None
    rates: Annotated[Rates, Help("What one unit of each currency is worth in the reporting currency.")] = {}
    minor_units: Annotated[
        bool | None,
        Help(
            "`true` if amounts are in each currency's minor unit, such as cents and whole yen. It needs a `currency` "
            "column. `false` stops `train` from asking."
        ),
    ] = None
    derive: Annotated[
        dict[str, str], Help("Columns computed from the row, each by a SQL expression. Any other key may name one.")
    ] = {}
    lookups: Annotated[
        dict[LookupName, Lookup],
        Help(
            "Dimension tables by name, such as `{shop: {from: merchants.parquet, key: merchant_id, as_of: "
            "valid_from}}`. Other keys can then name `shop.risk`, which is read as it stood at the row's time."
        ),
    ] = {}
    merchant: Annotated[
        str | None,
        Help(
            "The merchant. It is compared with the card's habits and, with `label_delay`, gets label features. For "
            "the model to learn single merchants, list it under `categorical` too."
        ),
    ] = None
    category: Annotated[
        str | None, Help("The merchant's category: a categorical feature that is also compared with the card's habits.")
    ] = None
    birth_date: Annotated[
        str | None,
        Help(
            "The holder's date of birth, as a date or text, which gives their age. It needs `time`. A two-digit year "
            "that would fall after the transaction is read a century earlier."
        ),
    ] = None
    home_location: Annotated[
        tuple[str, str] | None,
        Help("The holder's `[latitude, longitude]` columns, for distances. It needs `merchant_location`."),
    ] = None
    merchant_location: Annotated[
        tuple[str, str] | None, Help("The merchant's `[latitude, longitude]` columns, for distances.")
    ] = None
    numeric: Annotated[tuple[str, ...], Help("More columns to use as numeric features.")] = ()
    categorical: Annotated[
        tuple[str, ...], Help("More columns to use as categorical features. The model stores their commonest values.")
    ] = ()
    unmasked: Annotated[
        tuple[str, ...], Help("Categorical columns whose long numbers are not card numbers, and so need no masking.")
    ] = ()

    calendar: Annotated[
        tuple[Literal["hour", "weekday"], ...], Help("The features to take from `time`: `hour`, `weekday` or both.")
    ] = ("hour", "weekday")
    lookback: Annotated[Duration, Help("How much history a card's or an entity's features use. At least `1h`.")] = "30d"
    label_maturity: Annotated[
        Duration | None,
        Help("How long frauds take to be reported. Younger rows are left out of training and evaluation."),
    ] = None
    label_delay: Annotated[
        Duration | None, Help("How long a label usually takes to arrive. It turns on the features from known frauds.")
    ] = None
    label_applies: Annotated[
        str | None,
        Help("A SQL condition for the rows that can get a label. Others are scored, but not trained on or evaluated."),
    ] = None
    weight: Annotated[
        str | None,
        Help("SQL for how many rows this one stands for, in training and in evaluation. Scoring does not read it."),
    ] = None
    label_status: Annotated[
        str | None, Help("The label files' column of statuses, or `none` if they have no such column.")
    ] = None
    reported: Annotated[
        Statuses,
        Help("The statuses that report a fraud. Without `label_status`, the three lists class the words of `label`."),
    ] = ()
    reversed: Annotated[Statuses, Help("The statuses that withdraw a fraud.")] = ()
    ignored: Annotated[Statuses, Help("The statuses that say nothing about fraud, such as an inquiry's.")] = ()

    timezone: Annotated[
        Zone, Help("The time zone of hours, days and `--date`, and of timestamps that name no zone.")
    ] = "UTC"
    time_unit: Annotated[
        Literal["ns", "us", "ms", "s", "m", "h", "d"] | None,
        Help(
            "The unit of numeric times: `ns`, `us`, `ms`, `s`, `m`, `h` or `d`. With it, `--since` and `--until` take "
            "such numbers too."
        ),
    ] = None
    time_format: Annotated[str | None, Help("The `strptime` pattern of `time`, such as `'%d/%m/%Y %H:%M'`.")] = None
    birth_date_format: Annotated[str | None, Help("The `strptime` pattern of `birth_date`.")] = None
    decimal: Annotated[
        Literal[".", ","] | None,
        Help(
            "The decimal mark of numbers and numeric times in text: `'.'` or `','`. By default each column's values "
            "decide."
        ),
    ] = None
    encoding: Annotated[
        Encoding,
        Help("The encoding of CSV files. A file that begins with a byte order mark is read as that mark says."),
    ] = "utf-8"
    columns: Annotated[tuple[str, ...], Help("All the columns, in order, of text files that have no header.")] = ()
    recorded_formats: Annotated[
        dict[str, RecordedFormat],
        Help(
            "Filled in by `init` and `train`: how each column was written in their files. It settles only a file that "
            "could be read two ways."
        ),
    ] = {}
    thresholds: Annotated[
        dict[str, Annotated[tuple[float, ...], AfterValidator(lambda cuts: tuple(sorted(cuts)))]],
        Help("Filled in by `import-model`: for each feature, numbers that rounding to float32 must not cross."),
    ] = {}

    def __hash__(self) -> int:
        return hash((self.name, self.numeric, self.categorical))  # pydantic's would fail on the mappings

    @model_validator(mode="before")
    @classmethod
    def _derive_composite_keys(cls, keys: Any) -> Any:
        return with_lists_derived(keys) if isinstance(keys, Mapping) else keys

    def with_lookups_at(self, paths: Mapping[str, PathArg] | None) -> Self:
        """This spec with some of its lookups' tables in other places. A name that it lacks is ignored."""
        places = {normalize_name(name): absolute(path) for name, path in (paths or {}).items()}
        return self._with_lookup_paths(
            {name: places.get(normalize_name(name), lookup.path) for name, lookup in self.lookups.items()}
        )

    def without_lookup_paths(self) -> Self:
        """This spec as it is wherever its tables lie."""
        return self._with_lookup_paths(dict.fromkeys(self.lookups))

    def _with_lookup_paths(self, paths: Mapping[str, str | None]) -> Self:
        lookups = {name: lookup.model_copy(update={"path": paths[name]}) for name, lookup in self.lookups.items()}
        return self.model_copy(update={"lookups": lookups})

    @property
    def feature_columns(self) -> list[str]:
        """The columns whose values a model can see, apart from `time`."""
        named = [self.amount, self.category, self.merchant, self.birth_date, *self.numeric, *self.categorical]
        named += [*self.tracked, *(self.home_location or ()), *(self.merchant_location or ())]
        return [name for name in named if name] + self.aggregated(shown=True) + self.filter_columns

    @property
    def naming_columns(self) -> list[str]:
        """The columns whose values name something, and so are text even where they are digits."""
        named = (self.id, self.card, self.merchant, self.category, self.currency_column, *self.categorical)
        return [name for name in (*named, *self.entities.values(), *self.aggregated(shown=False)) if name]

    def aggregated(self, *, shown: bool) -> list[str]:
        """The columns whose values the aggregates show, or else those whose values they only count."""
        return [declared.of for declared in self.aggregates.values() if declared.of and declared.shows_values == shown]

    def gives_category(self, declared: DeclaredAggregate) -> bool:
        """Whether an aggregate's result is a category: the last value of a categorical column."""
        categories = map(normalize_name, filter(None, (self.category, *self.categorical)))
        return declared.op == "last" and normalize_name(declared.of or "") in categories

    @property
    def filters(self) -> dict[str, str]:
        """Each different `where` of the aggregates, with the name of the first that has it."""
        return {declared.where: name for name, declared in reversed(self.aggregates.items()) if declared.where}

    @property
    def filter_columns(self) -> list[str]:
        """The derived column of each of the `filters`."""
        return list(map(filter_column, self.filters.values()))

    @property
    def derived_columns(self) -> dict[str, str]:
        """`derive`, and `label_applies`, `weight` and the aggregates' filters as more columns."""
        filters = dict(zip(self.filter_columns, self.filters, strict=True))
        own = {APPLIES: self.label_applies, WEIGHT: self.weight}
        return self.derive | {name: sql for name, sql in own.items() if sql} | filters

    @property
    def lineage(self) -> Lineage:
        """The derived and looked-up columns, and what each comes from."""
        return Lineage(self.derived_columns, self.lookups, self.time)

    @property
    def currency_column(self) -> str | None:
        """The column of currency codes, if amounts are converted."""
        return None if (self.currency or "none").lower() == "none" else self.currency

    @property
    def reporting_currency(self) -> str | None:
        """The code of the currency that amounts are converted to: the one whose rate is 1, if any."""
        return next((code for code, rate in self.rates.items() if rate == 1), None)

    @property
    def label_columns(self) -> list[str]:
        """The columns that a file needs to have the label."""
        return self.lineage.file_columns([self.label] if self.label else [])

    @property
    def label_is_status(self) -> bool:
        """Whether the label column holds statuses, and not flags."""
        return bool(self.label and self.reported and not self.label_status)

    @property
    def uses_history(self) -> bool:
        """Whether there are features from the card's earlier rows."""
        return bool(self.card and self.time)

    @property
    def uses_labels(self) -> bool:
        """Whether there are features from earlier labels."""
        return bool(self.label_delay and self.time and (self.card or self.merchant or self.entities))

    @property
    def uses_past(self) -> bool:
        """Whether scoring a row needs any earlier row."""
        return self.uses_history or self.uses_labels or bool(self.entities)

    @property
    def past_span(self) -> int:
        """How far back a row's features reach, in microseconds. The labels' look-back begins after their delay."""
        return (
            self.label_delay_span + self.label_lookback_days * clock.DAY
            if self.uses_labels
            else self.lookback_span * self.uses_past
        )

    @property
    def label_lookback_days(self) -> int:
        """`lookback`, rounded up to whole days."""
        return -(-self.lookback_span // clock.DAY)

    @property
    def lookback_span(self) -> int:
        """`lookback` in microseconds."""
        return clock.duration(self.lookback)

    @property
    def label_delay_span(self) -> int:
        """`label_delay` in microseconds, or 0."""
        return clock.duration(self.label_delay or "0s")

    @property
    def input_columns(self) -> list[str]:
        """The columns that a file needs to be scored. A derived column stands for those that it is computed from."""
        named = [self.id, self.time, self.card, self.amount, self.merchant, self.category, self.birth_date]
        named += [self.version, self.currency_column, *(self.home_location or ()), *(self.merchant_location or ())]
        named += [*self.entities.values(), *self.tracked, APPLIES if self.label_applies else None]
        named += [*(declared.of for declared in self.aggregates.values()), *self.filter_columns]
        return self.lineage.file_columns(name for name in [*named, *self.numeric, *self.categorical] if name)
