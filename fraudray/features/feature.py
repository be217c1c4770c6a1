"""A feature: its name, how it is computed, and how a reason words it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Final, Literal

from fraudray.columns import Col
from fraudray.config.specs import Spec
from fraudray.data.reading.rows import ENTITY
from fraudray.features.aggregates import Aggregate
from fraudray.features.values import Value, inputs_of, walk
from fraudray.features.windows import Ahead

TIME_UNITS = {"s": "second", "m": "minute", "h": "hour", "d": "day", "w": "week"}
_AHEAD = {"next_hour": "in the next hour", "later": "in the rest of the day"}
_NTH = {1: "previous transaction", 2: "second-last transaction", 3: "third-last transaction"}


class Subject:
    """What several features can be about."""

    # Of the row
    AMOUNT: Final = "amount"
    HOUR: Final = "hour"
    CATEGORY: Final = "category"
    DISTANCE: Final = "distance"
    # Of a key
    PACE: Final = "pace"
    SPENDING: Final = "spending"
    CATEGORIES: Final = "categories"
    CARDS: Final = "cards"
    FAMILIARITY: Final = "familiarity"
    CHOICES: Final = "choices"
    FRAUDS: Final = "frauds"
    LOOKALIKES: Final = "look-alikes"
    MISSING: Final = "missing"  # the row lacks the key
    NO_PAST: Final = "no past"


@dataclass(frozen=True)
class Fact:
    """A subject, such as the pace of the card or of an entity. Those of the row itself have no `key`."""

    key: str | None
    subject: str


@dataclass(frozen=True)
class Habit:
    """How often the card had something that the row has, such as its country."""

    share: str  # the feature with that share of the card's earlier rows
    thing: str = "that"
    own: str = ""  # the feature with the row's value
    is_count: bool = False  # whether `share` counts the rows instead


@dataclass(frozen=True)
class Words:
    """Templates for a feature's sentence. They name `blanks`, the number `v`, or one of the forms in `Wording`."""

    says: str
    missing: str  # the subject of "... is not known". If it is empty, a missing value means that the key has no past.
    blanks: Mapping[str, str] = field(default_factory=dict)
    below: tuple[tuple[float, str], ...] = ()  # other templates, for the values under some rising limits
    as_flag: tuple[str, str] | None = None  # for 0 and 1, if the training rows show a flag
    # For a reason. Other features are given by name, and are passed over if a model lacks them.
    telling: Literal["either", "low", "high", "never"] = "either"  # which of its rare values a person would notice
    plainer: str = ""  # the feature that says the same more plainly
    whole: str = ""  # the same measure over the whole look-back
    habit: Habit | None = None
    fact: str = ""  # a reason's sentence, if it is made of several features' values
    others: Mapping[str, str] = field(default_factory=dict)  # those features' names, by blank
    fact_if_zero: Mapping[str, str] = field(default_factory=dict)  # other sentences, by the blank that is 0


@dataclass(frozen=True, eq=False)
class Feature:
    """One column of a model's matrix. Stored models list their features by name, so a name's meaning never changes."""

    name: str
    value: Value
    words: Words
    fact: Fact  # of the features that state one fact, a row's reasons name only the strongest
    key: str | None = None  # "card", or the name of the entity that it describes; None for the row's own
    by: str = Col.CARD  # the key's column whose rows must be together to compute it
    vocabulary: str | None = None  # the role whose codes it holds
    step: int = 0  # in a sequence of the card's earlier transactions, newest first
    is_declared: bool = False  # under the spec's `aggregates`, and so never dropped with its key

    @cached_property
    def inputs(self) -> frozenset[str]:
        """The columns that it is computed from."""
        return inputs_of([self.value])

    @cached_property
    def aggregates(self) -> list[Aggregate]:
        return [value for value in walk([self.value]) if isinstance(value, Aggregate)]

    @property
    def looks_ahead(self) -> bool:
        return any(isinstance(aggregate.last, Ahead) for aggregate in self.aggregates)

    @property
    def reads_labels(self) -> bool:
        return Col.LABEL in self.inputs

    @property
    def is_lookalike(self) -> bool:
        return self.fact.subject == Subject.LOOKALIKES

    @property
    def groups(self) -> set[str]:
        """What `train` may drop it with: its key, and the look-alikes. Declared features and sequences stay."""
        if not self.key or self.step or self.is_declared:
            return set()
        return {self.key, Subject.LOOKALIKES} if self.is_lookalike else {self.key}

    @property
    def describes_entity(self) -> bool:
        return self.key not in (None, Col.CARD)

    @property
    def is_of_a_pair(self) -> bool:
        """Whether it says how familiar the card and an entity are to each other."""
        return self.describes_entity and self.by == Col.CARD


@dataclass(frozen=True)
class Key:
    """The card or an entity: something that transactions are grouped by."""

    spec: Spec
    name: str
    column: str

    @classmethod
    def card(cls, spec: Spec) -> "Key":
        return cls(spec, Col.CARD, Col.CARD)

    @classmethod
    def entities(cls, spec: Spec) -> list["Key"]:
        """The spec's entities. With labels, a merchant that is not among them comes first, for its known frauds."""
        has_merchant = spec.uses_labels and spec.merchant and spec.merchant not in spec.entities.values()
        columns = ({Col.MERCHANT: Col.MERCHANT} if has_merchant else {}) | {
            name: ENTITY + name for name in spec.entities
        }
        return [cls(spec, name, column) for name, column in columns.items()]

    @classmethod
    def all_of(cls, spec: Spec) -> list["Key"]:
        """The card, if it has a past, and the entities."""
        return ([cls.card(spec)] if spec.uses_history else []) + cls.entities(spec)

    def feature(
        self,
        name: str,
        value: Value,
        about: str | Fact,
        says: str,
        missing: str = "",
        window: str = "all",
        nth: int = 1,
        column: str = "",
        **more_words: Any,
    ) -> Feature:
        """The feature `KEY.name`, which is `about` one of this key's subjects, or states another fact.

        Its words may use the blanks `who`; `w` or `ahead`, the window; `all` and `long`, the look-back as a noun and
        as an adjective; `nth`, an earlier transaction; and `column`. `more_words` are other fields of `Words`.
        """
        lookback = self.spec.lookback
        blanks = {"who": in_words(self.name), "all": spelt(lookback), "long": spelt(lookback, as_adjective=True)}
        blanks |= (
            {"ahead": _AHEAD[window]} if window in _AHEAD else {"w": spelt(lookback if window == "all" else window)}
        )
        blanks |= {"nth": _NTH.get(nth, f"transaction {nth} back"), "column": column}
        fact = about if isinstance(about, Fact) else Fact(self.name, about)
        return Feature(
            f"{self.name}.{name}", value, Words(says, missing, blanks, **more_words), fact, self.name, self.column
        )


def in_words(key: str) -> str:
    """A key's name as a sentence has it."""
    return key.replace("_", " ")


def spelt(duration: str, as_adjective: bool = False) -> str:
    """A duration such as `30d` in words: "30 days", or "30-day"."""
    duration = duration.strip().lower()
    count, unit = int(duration[:-1]), TIME_UNITS[duration[-1]]
    return f"{count}-{unit}" if as_adjective else f"{count} {unit}s" if count != 1 else unit
