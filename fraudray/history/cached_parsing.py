"""A piece's rows from the cache, where that has all that a run needs. Others are parsed, and stored for later."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np
import pyarrow as pa

from fraudray.checks.counting import Summaries, summarise
from fraudray.checks.summary import Summary
from fraudray.columns import Col
from fraudray.data.lookups.index import checksums_during
from fraudray.data.reading.rows import KEPT, spec_columns
from fraudray.data.reading.span import Span
from fraudray.data.reading.values.compared import FOR_RULES
from fraudray.history.cache import MOST_ROWS_AN_ENTRY, Cache
from fraudray.history.entries import Entry, RowFacts
from fraudray.history.narrowing import narrowed
from fraudray.history.parsing import Batch, Parser
from fraudray.history.read_plan import HISTORY, Piece, ReadPlan
from fraudray.history.read_stats import ReadStats
from fraudray.history.routes import ROUTE, with_rest_spread

# Of an entry for each partition: with fewer, fetching them costs more than spilling them with other entries' rows.
_FEWEST_IN_PLACE_ON_DISK, _FEWEST_IN_PLACE_REMOTE = 5000, 15_000


@dataclass(frozen=True)
class CachedParser:
    """Gives a piece's batches as its parser does, but none for an entry that stays in place. `stats` lists those."""

    parser: Parser
    cache: Cache
    names: Mapping[tuple[str, int], str]  # of the entries, by file and row group
    leaves_in_place: bool = True

    @classmethod
    def reserving(cls, parser: Parser, pieces: Sequence[Piece]) -> "CachedParser | None":
        """For some pieces, whose entries are kept for another look-back. None if the plan has no cache."""
        if not (cache := parser.plan.cache):
            return None
        groups = ((piece.source, group) for piece in pieces for group in piece.groups)
        return cls(parser, cache, cache.reserve(groups, not parser.plan.labels, parser.plan.compared))

    @property
    def plan(self) -> ReadPlan:
        return self.parser.plan

    def batches(self, piece: Piece, stats: ReadStats) -> Iterator[Batch]:
        """The batches of a piece that has one row group."""
        if not (entry := self.entry_of(piece)):
            yield from self._parsed_and_stored(piece, stats)
        elif self._stays_in_place(piece, entry):
            stats.add(self._counts_in_place(piece, entry))
        elif (rows := _rows_of(entry)) is None:
            yield from self._parsed_and_stored(piece, stats)
        elif batch := self._standing_in(piece, rows, entry.facts):
            stats.cached.update(reused=len(rows))
            yield batch
        else:
            yield from self._counted(piece, stats)

    def entry_of(self, piece: Piece) -> Entry | None:
        """The cache's entry for a piece of one row group, if it is up to date."""
        entry = self.cache.get(self._name_of(piece))
        return entry if entry and self._is_up_to_date(piece, entry) else None

    def _name_of(self, piece: Piece) -> str:
        return self.names[str(piece.source), piece.groups[0]]

    def _counted(self, piece: Piece, stats: ReadStats) -> Iterator[Batch]:
        for rows in self.parser.parsed(piece):
            stats.cached.update(parsed=len(rows))
            yield rows, None

    def _parsed_and_stored(self, piece: Piece, stats: ReadStats) -> Iterator[Batch]:
        if piece.rows > MOST_ROWS_AN_ENTRY:
            yield from self._counted(piece, stats)
            return
        made = []
        for rows, _ in self._counted(piece, stats):
            made.append(self._as_history(piece, rows))
            yield self._standing_in(piece, *made[-1]) or (rows, None)
        if made and (facts := reduce(add, (own for _, own in made))).rows:
            stored, lookups = pa.concat_tables(own for own, _ in made), self._lookups_during(facts.span)
            if not self.cache.put(self._name_of(piece), stored, facts, lookups, self._is_worth_bucketing(facts)):
                stats.cached.update(unwritten=1)

    def _as_history(self, piece: Piece, rows: pa.Table) -> tuple[pa.Table, RowFacts]:
        spec, usable = self.plan.spec, rows[Col.PROBLEM].to_numpy() == 0
        summaries = summarise(spec, str(piece.source), rows, np.zeros(len(rows), bool), usable)
        rows = self.parser.keyed(rows.select([name for name in rows.column_names if not name.startswith(KEPT)]))
        routes = with_rest_spread(rows[ROUTE].to_numpy(), rows[Col.ROW].to_numpy())  # alike for every job and task
        rows = rows.drop_columns(ROUTE).append_column(ROUTE, [routes])
        facts = RowFacts.of(rows, summaries.history_days, spec.timezone)
        return rows if spec.version else narrowed(rows, self.plan.compared), facts

    def _is_up_to_date(self, piece: Piece, entry: Entry) -> bool:
        """Whether an entry found today's versions in the lookups, and sampled the words that a policy compares."""
        needed = self._roles_for_rules(piece)
        has_samples = all(needed <= summary.samples.keys() for summary in entry.facts.days.values())
        return has_samples and entry.lookups == self._lookups_during(entry.facts.span)

    def _roles_for_rules(self, piece: Piece) -> set[str]:
        return {column.role for column in inputs.compared} if (inputs := self.parser.for_rules(piece)) else set()

    def _lookups_during(self, span: Span) -> dict[str, str]:
        """The checksums of the lookups on some days. One that is only kept is no part of an entry."""
        spec = self.plan.spec
        if not (self.parser.lookups and (names := spec.lineage.lookups_behind(spec_columns(spec)))):
            return {}
        return checksums_during({name: self.parser.lookups[name] for name in names}, span)

    def _is_worth_bucketing(self, facts: RowFacts) -> bool:
        """Whether each partition would get many of an entry's rows, and none must first be matched by its id."""
        plan = self.plan
        fewest = _FEWEST_IN_PLACE_ON_DISK if self.cache.folder.is_local else _FEWEST_IN_PLACE_REMOTE
        return not (plan.spec.version or plan.spec.uses_labels) and facts.usable.rows >= fewest * plan.partitions

    def _stays_in_place(self, piece: Piece, entry: Entry) -> bool:
        """Whether all of an entry's usable rows are history just as they are stored."""
        plan, facts, span = self.plan, entry.facts, entry.facts.span
        if entry.segments.first_routes is None or not self._is_worth_bucketing(facts):
            return False
        may_be_wanted = facts.timeless or any(span.start < own.stop and own.start < span.stop for own in plan.spans)
        is_in_reach = plan.reach.start <= span.start and span.stop <= plan.reach.stop
        return self.leaves_in_place and is_in_reach and (self.parser.is_only_history(piece) or not may_be_wanted)

    def _counts_in_place(self, piece: Piece, entry: Entry) -> ReadStats:
        """What reading would count of an entry's rows."""
        name, facts = str(piece.source), entry.facts
        return ReadStats(
            seen=Counter({name: facts.rows}),
            history_rows=facts.usable.rows,
            history_problems=Counter({(name, problem): count for problem, count in facts.problems.items()}),
            usable=facts.usable,
            summaries=self._summaries(piece, facts, ()),
            cached=Counter(reused=facts.rows),
            in_place=[(piece, entry.segments)],
        )

    def _standing_in(self, piece: Piece, rows: pa.Table, facts: RowFacts) -> Batch | None:
        """Stored rows with the summaries of their days in reach, if they have all that this run needs."""
        is_whole_history = self.plan.spec.version and piece.file == HISTORY
        if not is_whole_history and self.parser.may_be_scored(piece, rows):
            return None
        stop = self.plan.reach.stop
        later = {day: first for day, (_, first, last) in facts.usable.days.items() if last >= stop}
        if any(first < stop for first in later.values()):  # the reach ends within it
            return None
        return rows, self._summaries(piece, facts, later)

    def _summaries(self, piece: Piece, facts: RowFacts, later_days: Collection[int]) -> Summaries:
        needed, days = self._roles_for_rules(piece), {}
        for day, summary in facts.days.items():
            if day >= self.plan.first_day and day not in later_days:
                roles = (role for role in summary.samples if role in needed or not role.startswith(FOR_RULES))
                days[day] = Summary(summary.counts, {role: summary.samples[role] for role in roles})
        return Summaries.of_file(str(piece.source), days, {})


def _rows_of(entry: Entry) -> pa.Table | None:
    with suppress(Exception):  # whatever is wrong with them, the file itself is still there
        return pa.table(entry.segments.whole())
    return None
