"""Sending a slice's rows to the buckets of their entities: those of the keys in demand, and mostly as totals."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from fraudray.columns import Col
from fraudray.data.coverage import Activity
from fraudray.data.keys import parts_by_key
from fraudray.data.storage.spills import Spill
from fraudray.features.across_cards import EntityPlan
from fraudray.features.inputs import taken
from fraudray.features.totals import is_worth_adding_up, rolled_up, summed_span, window_edges
from fraudray.history.buckets import Buckets, OrderedRows, PartitionSlice
from fraudray.history.shuffle import Shuffle
from fraudray.history.wanted_rows import WantedRows

ORIGIN = ["slice", "place"]  # where a row's features go. History needs none, and is sent without them.
_FEWEST_ROWS_A_KEY = 20  # to be sent as totals: it becomes about three, and its other rows must be widened to match


@dataclass(frozen=True)
class BucketNumbering:
    """Which partitions of the two shuffles hold each entity's buckets. A bucket's number is added to the first."""

    entities: Sequence[EntityPlan]
    buckets: int  # for each entity
    most_summaries: int  # of any entity

    def first_of_rows(self, entity: int) -> int:
        return entity * self.buckets

    def first_of_summary(self, entity: int, summary: int) -> int:
        return (entity * self.most_summaries + summary) * self.buckets

    def routed(self, table: pa.Table, first: int) -> pa.Table:
        return table.append_column(Col.PARTITION, [parts_by_key(table[Col.KEY].to_numpy(), self.buckets) + first])


@dataclass(frozen=True)
class Router:
    """The work of one task: it spills a slice's rows and summaries for every entity."""

    buckets: Buckets
    numbering: BucketNumbering
    rows: Shuffle
    summaries: Shuffle
    wanted_rows: WantedRows | None

    def __call__(self, task: tuple[int, PartitionSlice]) -> tuple[list[Spill], list[Spill], np.ndarray, Activity]:
        """The spills, and the counts of the slice's wanted rows by entity and bucket, and by day."""
        (number, part), numbering = task, self.numbering
        rows = self.buckets.read(part)
        if self.wanted_rows:
            self.wanted_rows.store(number, rows)
        in_slice, positions = rows.in_slice[rows.order], np.flatnonzero(rows.wanted[rows.order])
        own = rows.columns if in_slice.all() else taken(rows.columns, np.flatnonzero(in_slice))
        tables, summaries, wanted = [], [], np.zeros((len(numbering.entities), numbering.buckets), np.int64)
        for entity, plan in enumerate(numbering.entities):
            first = numbering.first_of_rows(entity)
            asking, *past = (numbering.routed(table, first) for table in self._sent(plan, rows, positions, number))
            tables += [asking, *filter(len, past)]
            wanted[entity] = np.bincount(asking[Col.PARTITION].to_numpy() - first, minlength=numbering.buckets)
            for place, summary in enumerate(plan.summaries):
                summaries.append(numbering.routed(summary.summarise(own), numbering.first_of_summary(entity, place)))
        spills = self.rows.spill(number, tables), self.summaries.spill(number, summaries)
        return *spills, wanted, Activity.of(rows.columns[Col.TIME][positions], "UTC")

    def _sent(self, plan: EntityPlan, rows: OrderedRows, wanted: np.ndarray, number: int) -> Iterator[pa.Table]:
        """An entity's wanted rows, and then any history that they may need: as rows, and as totals."""
        demand = self.buckets.demand
        places = np.flatnonzero(demand.may_need(keys := rows.columns[plan.column]))
        sent, in_table = plan.columns_to_send(taken(rows.columns, places)), rows.order[places]
        asking = np.flatnonzero(is_wanted := rows.wanted[in_table])
        origin = {"slice": np.full(len(asking), number, np.int32), "place": rows.ranks[places[asking]]}
        yield pa.table({**taken(sent, asking), **origin})
        assert len(asking) == np.count_nonzero(keys[wanted]), "a wanted row's key is not in demand"
        assert demand.span.holds(sent[Col.TIME][asking]).all(), "totals would stand for rows that a window cuts"
        if not plan.reads_history:
            return
        span, past, is_past = demand.span, plan.as_history(sent), rows.in_slice[in_table] & ~is_wanted
        summed = np.flatnonzero(is_past & summed_span(plan.aggregates, span).holds(sent[Col.TIME]))
        if is_worth_adding_up((old := taken(past, summed))[Col.KEY], _FEWEST_ROWS_A_KEY):
            yield rolled_up(plan.as_events(old), window_edges(plan.aggregates, span))
            is_past[summed] = False
        yield pa.table(dict(taken(past, np.flatnonzero(is_past))))
