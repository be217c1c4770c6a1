"""The features that need the rows of many cards: what each partition sends for an entity, and what comes of it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa

from fraudray.clock import DAY
from fraudray.columns import Col
from fraudray.features.aggregates import PREVIOUS, WEIGHT, Aggregate, RunningTotal
from fraudray.features.feature import Feature
from fraudray.features.feature_set import FeatureSet
from fraudray.features.inputs import Columns, LazyColumns, taken
from fraudray.features.ordering import by_key_and_time
from fraudray.features.totals import NOT_ADDED
from fraudray.features.values import Input, KeyedRows, KeySummary, Own, Value, evaluate, series_of, walk

_SUMMAND = "summand."
_walked = lru_cache(maxsize=64)(walk)


@dataclass(frozen=True)
class EntityPlan:
    """The work for one entity of a model. All of it follows from the values of the entity's features."""

    model: FeatureSet
    column: str  # of the entity's keys

    @classmethod
    def all_in(cls, model: FeatureSet) -> list["EntityPlan"]:
        columns = dict.fromkeys(feature.by for feature in model.definitions if feature.by != Col.CARD)
        return [cls(model, column) for column in columns]

    @property
    def features(self) -> list[Feature]:
        return [feature for feature in self.model.definitions if feature.by == self.column]

    @property
    def summaries(self) -> list[KeySummary]:
        return [value for value in self._values if isinstance(value, KeySummary)]

    @property
    def aggregates(self) -> list[Aggregate]:
        return [value for value in self._values if isinstance(value, Aggregate)]

    @property
    def reads_history(self) -> bool:
        """Whether the rows that get no features must be sent too, and not only their summaries."""
        aggregates = self.aggregates
        assert all(aggregate.works_on_totals for aggregate in aggregates), "a busy key's rows are rolled up"
        return bool(aggregates)

    @cached_property
    def own_only(self) -> frozenset[str]:
        """The sent columns that only the rows which get features need, such as those that look-alikes compare."""
        values = self._values
        own = {value.series.name for value in values if isinstance(value, Own) and isinstance(value.series, Input)}
        of_history = {
            name for value in values if not isinstance(value, Own | KeySummary) for name in value.columns_read
        }
        series = {value.name for value in values if isinstance(value, Input)}
        return frozenset(own - of_history - series - {self.column, Col.TIME})

    def as_history(self, sent: Columns) -> Columns:
        """The sent columns that other rows' features read."""
        return LazyColumns([name for name in sent if name not in self.own_only], sent.__getitem__)

    def columns_to_send(self, columns: Columns) -> dict[str, np.ndarray]:
        """What the features read, from columns in card and time order. The entity's own column is called `key`."""
        read = (value.series if isinstance(value, Own) else value for value in self._values)
        series = {value.name: value.made_from or value for value in read if isinstance(value, Input)}
        series = {Col.KEY: series.pop(self.column), **dict(sorted(series.items()))}
        sent = dict(zip(series, series_of(list(series.values()), columns), strict=True))
        if PREVIOUS in sent:  # to every window, these times say the same as the ends of time, and they can be packed
            long_ago = sent[Col.TIME] - (self.model.spec.past_span + 2 * DAY)
            sent[PREVIOUS] = np.minimum(np.maximum(sent[PREVIOUS], long_ago), sent[Col.TIME])
        return sent

    def as_events(self, sent: Columns) -> dict[str, np.ndarray]:
        """Sent rows in the form that `rolled_up` takes: their keys and times, and the integers that windows add up."""
        summands = self._summands
        sums = (addends.astype(np.int64, copy=False) for addends in series_of(list(summands.values()), sent))
        return {name: sent[name] for name in NOT_ADDED if name in sent} | dict(zip(summands, sums, strict=True))

    def are_totals(self, sent: pa.RecordBatch) -> bool:
        return _SUMMAND + "0" in sent.column_names

    def compute(
        self, sent: Columns, count: int, summaries: Sequence[Iterable[pa.RecordBatch]], totals: pa.Table | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The features of the first `count` sent rows, as a float32 matrix; and which row each of its lines is for.

        `summaries` has the parts of each summary, and `totals` the older events that were rolled up.
        """
        rows = self.as_history(sent)
        if totals:
            rows = {
                name: _with_totals(values, totals, name) for name, values in {**rows, **self.as_events(rows)}.items()
            }
        order = by_key_and_time(rows[Col.KEY], rows[Col.TIME], count)
        ordered, positions = dict(taken(rows, order)), np.flatnonzero(order < count)
        ordered[self.column], lines = ordered.pop(Col.KEY), order[positions]
        known: dict[Value, object] = {summand: ordered[name] for name, summand in self._summands.items() if totals}
        known |= {summary: summary.merge(parts) for summary, parts in zip(self.summaries, summaries, strict=True)}
        values = [feature.value for feature in self.features]
        matrix = np.empty((count, len(values)), np.float32, order="F")
        own = LazyColumns(
            [*ordered, *self.own_only],
            lambda name: ordered[name].take(positions) if name in ordered else sent[name].take(lines),
        )
        keyed = KeyedRows(ordered, positions, own, self.model.vocabulary_keys)
        for column, computed in enumerate(evaluate(values, keyed, known)):
            matrix[:, column] = computed
        return matrix, lines

    @property
    def _values(self) -> list[Value]:
        return _walked(tuple(feature.value for feature in self.features))

    @property
    def _summands(self) -> Mapping[str, Value]:
        summands = dict.fromkeys(
            [WEIGHT, *(value.summand for value in self._values if isinstance(value, RunningTotal))]
        )
        return {f"{_SUMMAND}{number}": summand for number, summand in enumerate(summands)}


def _with_totals(values: np.ndarray, totals: pa.Table, name: str) -> np.ndarray:
    """A column followed by that of the totals, which have no value if they lack it."""
    if name in totals.column_names:
        return np.append(values, totals[name].to_numpy())
    return np.append(values, np.full(len(totals), np.nan if values.dtype.kind == "f" else 0, values.dtype))
