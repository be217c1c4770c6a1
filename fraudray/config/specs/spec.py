"""The spec: each key is documented in docs/input.md."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, model_validator

from fraudray import clock
from fraudray.config.specs.composite import with_lists_derived
from fraudray.config.specs.lineage import Lineage
from fraudray.config.specs.names import APPLIES
from fraudray.config.specs.rules import check_rules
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


class Spec(BaseModel):
    """What the columns of a table of transactions mean, and how their values are written.

    It has the keys of a YAML spec, and can be passed as `spec` wherever such a file can. It must name at least one
    feature, and training needs `label` too. Column names match whatever their letter case, spaces, `_` and `-`.

    Attributes
    ----------
    name : str
        What messages and reports call the spec.
    id : str or list of str, optional
        The transaction's id. It is copied to the output, finds duplicates and joins labels.
    time : str, optional
        When the transaction happened.
    card : str or list of str, optional
        The card's key. With `time`, it turns on the features from the card's past.
    entities : dict of str to str or list of str
        Further keys with a past, such as {"device": "device_id"}. They need `time`.
    tracked : tuple of str
        Numbers or flags that are averaged over the past of the card and of each entity.
    hindsight : {"day"}, optional
        Lets features see the rest of the row's day.
    amount : str, optional
        The amount of money.
    label : str, optional
        Whether the transaction is a fraud: 0/1, true/false or yes/no. It is empty where that is not known.
    version : str, optional
        A number or a time that orders copies of one transaction. The highest wins. It needs `id`.
    currency : str, optional
        The column of currency codes, or "none" to say that all amounts are in one currency. A column needs `rates`.
    rates : dict of str to float
        What one unit of each currency is worth in the reporting currency.
    derive : dict of str to str
        Columns computed from the row, each by a SQL expression. Any other key may name one.
    merchant : str, optional
        The merchant, which is compared with the card's habits.
    category : str, optional
        The merchant's category: a categorical feature that is also compared with the card's habits.
    birth_date : str, optional
        The holder's date of birth, which gives their age. It needs `time`.
    home_location, merchant_location : tuple of two str, optional
        Latitude and longitude columns, for distances. `home_location` needs `merchant_location`.
    numeric, categorical : tuple of str
        Further feature columns.
    unmasked : tuple of str
        Categorical columns whose long numbers are not card numbers, and so are read as they are.
    calendar : tuple of {"hour", "weekday"}
        The features to take from `time`. Both by default.
    lookback : str, default "30d"
        How far back a card's past reaches: a number and one of s, m, h, d and w. At least "1h".
    label_maturity : str, optional
        Rows younger than this, counted from the newest row, stay out of training and evaluation.
    label_delay : str, optional
        How long a label takes to arrive. It turns on the features from earlier labels.
    label_applies : str, optional
        A SQL condition for the rows that can get a label. Others are scored, but neither trained on nor judged.
    label_status : str, optional
        The label files' column of statuses, or "none" to say that they have no such column.
    reversed : tuple of str
        The statuses that withdraw a fraud.
    timezone : str, default "UTC"
        The zone of hours and days, and of timestamps that name none.
    time_unit : {"ns", "us", "ms", "s", "m", "h", "d"}, optional
        The unit of numeric times.
    time_format, birth_date_format : str, optional
        A `strptime` pattern, such as "%d/%m/%Y %H:%M".
    decimal : {".", ","}, optional
        The decimal mark of numbers in text. By default, each column's values decide.
    encoding : str, default "utf-8"
        The encoding of CSV files.
    columns : tuple of str
        The columns of text files that have no header.
    recorded_formats : dict of str to str
        How columns were written in the files that `init` or `train` read. It settles only a file that could be read
        two ways: "day-first", "month-first", "decimal-point", "decimal-comma", or "never-zero" for a key.
    thresholds : dict of str to tuple of float
        For each feature, numbers that rounding to float32 must not carry a value across. `import_model` fills it in.

    Raises
    ------
    pydantic.ValidationError
        A key is unknown or has an invalid value, no feature is named, or the label, card or id is also a feature.

    Examples
    --------
    >>> spec = fraudray.Spec(id="txn_id", time="created_at", card="pan", amount="amount", label="is_fraud")
    >>> spec.input_columns
    ['txn_id', 'created_at', 'pan', 'amount']
    >>> fraudray.train("transactions.csv", spec=spec, out="model")
    """

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    name: str = "custom"
    id: str | None = None
    time: str | None = None
    card: str | None = None
    entities: dict[EntityName, KeyColumn] = {}
    tracked: tuple[str, ...] = ()
    hindsight: Literal["day"] | None = None
    amount: str | None = None
    label: str | None = None
    version: str | None = None
    currency: str | None = None
    rates: Rates = {}
    derive: dict[str, str] = {}
    merchant: str | None = None
    category: str | None = None
    birth_date: str | None = None
    home_location: tuple[str, str] | None = None
    merchant_location: tuple[str, str] | None = None
    numeric: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    unmasked: tuple[str, ...] = ()

    calendar: tuple[Literal["hour", "weekday"], ...] = ("hour", "weekday")
    lookback: Duration = "30d"
    label_maturity: Duration | None = None
    label_delay: Duration | None = None
    label_applies: str | None = None
    label_status: str | None = None
    reversed: Statuses = ()

    timezone: Zone = "UTC"
    time_unit: Literal["ns", "us", "ms", "s", "m", "h", "d"] | None = None
    time_format: str | None = None
    birth_date_format: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: Encoding = "utf-8"
    columns: tuple[str, ...] = ()
    recorded_formats: dict[str, RecordedFormat] = {}
    thresholds: dict[str, Annotated[tuple[float, ...], AfterValidator(lambda cuts: tuple(sorted(cuts)))]] = {}

    def __hash__(self) -> int:
        return hash((self.name, self.numeric, self.categorical))  # pydantic's would fail on the mappings

    @model_validator(mode="before")
    @classmethod
    def _derive_composite_keys(cls, keys: Any) -> Any:
        return with_lists_derived(keys) if isinstance(keys, Mapping) else keys

    @model_validator(mode="after")
    def _check_keys_together(self) -> Self:
        check_rules(self)
        return self

    @property
    def feature_columns(self) -> list[str]:
        """The columns whose values a model can see, apart from `time`."""
        named = [self.amount, self.category, self.merchant, self.birth_date, *self.numeric, *self.categorical]
        named += [*self.tracked, *(self.home_location or ()), *(self.merchant_location or ())]
        return [name for name in named if name]

    @property
    def naming_columns(self) -> list[str]:
        """The columns whose values name something, and so are text even where they are digits."""
        named = (self.id, self.card, self.merchant, self.category, self.currency_column, *self.categorical)
        return [name for name in (*named, *self.entities.values()) if name]

    @property
    def derived_columns(self) -> dict[str, str]:
        """`derive`, and `label_applies` as one more column."""
        return self.derive | ({APPLIES: self.label_applies} if self.label_applies else {})

    @property
    def lineage(self) -> Lineage:
        """The derived columns, and what each is computed from."""
        return Lineage(self.derived_columns)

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
        return self.lineage.file_columns(name for name in [*named, *self.numeric, *self.categorical] if name)
