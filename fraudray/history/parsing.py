"""A piece's rows, batch by batch: parsed from its file, or taken from the cache where that has all that is needed."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import add

import numpy as np
import pyarrow as pa

from fraudray.checks.counting import Summaries, summarise
from fraudray.checks.layout import WEEK
from fraudray.checks.summary import Summary
from fraudray.clock import DAY, LATEST, NO_TIME
from fraudray.columns import Col
from fraudray.data.keys import NO_KEY, keys_of, with_keys
from fraudray.data.lookups.index import LookupIndexes, checksums_during
from fraudray.data.reading.rows import (
    COUNTED,
    ENTITY,
    KEPT,
    MATCHED,
    added_roles,
    fields,
    has_role,
    read_rows,
    spec_columns,
)
from fraudray.data.reading.rule_inputs import RuleInputs
from fraudray.data.reading.span import Span
from fraudray.data.reading.values.compared import COMPARED, FOR_RULES
from fraudray.history.cache import MOST_ROWS_AN_ENTRY, Cache
from fraudray.history.entries import Entry, RowFacts
from fraudray.history.narrowing import narrowed
from fraudray.history.read_plan import HISTORY, Piece, ReadPlan, may_be_wanted
from fraudray.history.read_stats import ReadStats
from fraudray.history.routes import ROUTE, routes_of, with_rest_spread

# Of an entry for each partition: with fewer, fetching them costs more than spilling them with other entries' rows.
_FEWEST_IN_PLACE_ON_DISK, _FEWEST_IN_PLACE_REMOTE = 3000, 15_000
Batch = tuple[pa.Table, Summaries | None]  # with its summaries for the checks, if those are made already


@dataclass(frozen=True)
class Parser:
    """Gives the batches of any of a plan's pieces, each row with its ROUTE."""

    plan: ReadPlan
    correcting: Collection[str]  # the history files whose copies can beat an input's
    entries: Mapping[tuple[str, int], str]  # the names in the cache, by file and row group
    salt: str = field(repr=False)
    lookups: LookupIndexes = field(default_factory=dict)
    leaves_in_place: bool = True  # whether an entry may give no batch, and be listed in the stats instead

    def batches(self, piece: Piece, stats: ReadStats) -> Iterator[Batch]:
        if not self.plan.cache:
            yield from ((rows, None) for rows in self._parsed(piece))
            return
        for group in piece.groups:
            yield from self._through_cache(self.plan.cache, replace(piece, groups=(group,)), stats)

    def keyed(self, rows: pa.Table) -> pa.Table:
        secret = [Col.CARD, *(ENTITY + name for name in self.plan.spec.entities), *added_roles(self.plan.spec, COUNTED)]
        rows = rows.drop_columns([name for name in rows.column_names if name.startswith((COMPARED, MATCHED))])
        return with_keys(rows, dict.fromkeys(secret, self.salt))

    def may_be_scored(self, piece: Piece, rows: pa.Table) -> bool:
        """Whether some row of a batch is wanted, or may be scored in the place of a wanted copy."""
        if self._is_only_history(piece):
            return False
        times = rows[Col.TIME].to_numpy()
        first, last = times.min(initial=LATEST), times.max(initial=NO_TIME)
        spans = (span for span in self.plan.spans if first < span.stop and last >= span.start)
        return bool(first == NO_TIME or any(span.holds(times).any() for span in spans))

    def entry_of(self, piece: Piece) -> Entry | None:
        """The cache's entry for a piece of one row group, if it is up to date."""
        entry = self.plan.cache.get(self._name_of(piece)) if self.plan.cache else None
        return entry if entry and self._is_up_to_date(piece, entry) else None

    def _name_of(self, piece: Piece) -> str:
        return self.entries[str(piece.source), piece.groups[0]]

    def _is_only_history(self, piece: Piece) -> bool:
        return piece.file == HISTORY and str(piece.source) not in self.correcting

    def _parsed(self, piece: Piece) -> Iterator[pa.Table]:
        plan, spec = self.plan, self.plan.spec
        roles = [field.role for field in fields(spec) if field.role != Col.LABEL]
        if (plan.training or spec.uses_labels) and not plan.labels and has_role(piece.source, spec, Col.LABEL):
            roles.append(Col.LABEL)
        roles += [Col.WEIGHT] if plan.training else []
        keep = [] if piece.file == HISTORY else list(plan.keep)
        for rows in read_rows(
            piece.source,
            piece.groups,
            spec,
            roles,
            keep,
            plan.training,
            with_compared=True,
            lookups=self.lookups,
            for_rules=self._for_rules(piece),
        ):
            route = keys_of(rows[Col.CARD].combine_chunks()) if Col.CARD in roles else np.zeros(len(rows), np.uint64)
            if spec.id and (unplaced := route == NO_KEY).any():
                route[unplaced] = keys_of(rows[Col.ID].combine_chunks().filter(unplaced))
            yield rows.append_column(ROUTE, [routes_of(route)])

    def _for_rules(self, piece: Piece) -> RuleInputs | None:
        """What a policy needs of a piece. The week before the scored rows is the reference for its words."""
        plan = self.plan
        if not plan.for_rules or may_be_wanted(plan.spec, piece, plan.spans):
            return plan.for_rules
        is_recent = piece.may_reach(Span(plan.spans[0].start - WEEK * DAY, plan.spans[-1].stop))
        return plan.for_rules.for_history(piece.source, plan.spec) if is_recent else None

    def _through_cache(self, cache: Cache, piece: Piece, stats: ReadStats) -> Iterator[Batch]:
        """The batches of a piece that has one row group."""
        if not (entry := self.entry_of(piece)):
            yield from self._parsed_and_stored(cache, piece, stats)
        elif self._stays_in_place(piece, entry):
            stats.add(self._counts_in_place(piece, entry))
        elif (rows := _rows_of(entry)) is None:
            yield from self._parsed_and_stored(cache, piece, stats)
        elif batch := self._standing_in(piece, rows, entry.facts):
            stats.cached.update(reused=len(rows))
            yield batch
        else:
            yield from self._counted(piece, stats)

    def _counted(self, piece: Piece, stats: ReadStats) -> Iterator[Batch]:
        for rows in self._parsed(piece):
            stats.cached.update(parsed=len(rows))
            yield rows, None

    def _parsed_and_stored(self, cache: Cache, piece: Piece, stats: ReadStats) -> Iterator[Batch]:
        if piece.rows > MOST_ROWS_AN_ENTRY:
            yield from self._counted(piece, stats)
            return
        made = []
        for rows, _ in self._counted(piece, stats):
            made.append(self._as_history(piece, rows))
            yield self._standing_in(piece, *made[-1]) or (rows, None)
        if made and (facts := reduce(add, (own for _, own in made))).rows:
            stored, lookups = pa.concat_tables(own for own, _ in made), self._lookups_during(facts.span)
            if not cache.put(self._name_of(piece), stored, facts, lookups, self._is_worth_bucketing(facts)):
                stats.cached.update(unwritten=1)

    def _as_history(self, piece: Piece, rows: pa.Table) -> tuple[pa.Table, RowFacts]:
        spec, usable = self.plan.spec, rows[Col.PROBLEM].to_numpy() == 0
        summaries = summarise(spec, str(piece.source), rows, np.zeros(len(rows), bool), usable)
        rows = self.keyed(rows.select([name for name in rows.column_names if not name.startswith(KEPT)]))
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
        return {column.role for column in inputs.compared} if (inputs := self._for_rules(piece)) else set()

    def _lookups_during(self, span: Span) -> dict[str, str]:
        """The checksums of the lookups on some days. One that is only kept is no part of an entry."""
        spec = self.plan.spec
        if not (self.lookups and (names := spec.lineage.lookups_behind(spec_columns(spec)))):
            return {}
        return checksums_during({name: self.lookups[name] for name in names}, span)

    def _is_worth_bucketing(self, facts: RowFacts) -> bool:
        """Whether each partition would get many of an entry's rows, and none must first be matched by its id."""
        plan = self.plan
        fewest = _FEWEST_IN_PLACE_ON_DISK if plan.cache and plan.cache.folder.is_local else _FEWEST_IN_PLACE_REMOTE
        return not (plan.spec.version or plan.spec.uses_labels) and facts.usable.rows >= fewest * plan.partitions

    def _stays_in_place(self, piece: Piece, entry: Entry) -> bool:
        """Whether all of an entry's usable rows are history just as they are stored."""
        plan, facts, span = self.plan, entry.facts, entry.facts.span
        if entry.segments.first_routes is None or not self._is_worth_bucketing(facts):
            return False
        may_be_wanted = facts.timeless or any(span.start < own.stop and own.start < span.stop for own in plan.spans)
        is_in_reach = plan.reach.start <= span.start and span.stop <= plan.reach.stop
        return self.leaves_in_place and is_in_reach and (self._is_only_history(piece) or not may_be_wanted)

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
        if not is_whole_history and self.may_be_scored(piece, rows):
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
