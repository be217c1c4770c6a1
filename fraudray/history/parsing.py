"""A piece's rows, batch by batch: parsed from its file, or taken from the cache where that has all that is needed."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from fraudray.checks.counting import Summaries, summarise
from fraudray.checks.layout import WEEK
from fraudray.checks.summary import Summary
from fraudray.clock import DAY, EARLIEST, LATEST, NO_TIME
from fraudray.columns import Col
from fraudray.data.coverage import Activity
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
from fraudray.history.cache import MOST_ROWS_AN_ENTRY, Cache, Entry, StoredBatch
from fraudray.history.narrowing import narrowed
from fraudray.history.read_plan import HISTORY, Piece, ReadPlan, may_be_wanted
from fraudray.history.read_stats import ReadStats

ROUTE = "route"  # the hash that places a row. Unlike its key, it is the same in every attempt.
Batch = tuple[pa.Table, Summaries | None]  # with its summaries for the checks, if those are made already


@dataclass(frozen=True)
class Parser:
    """Gives the batches of any of a plan's pieces, each row with its ROUTE."""

    plan: ReadPlan
    correcting: Collection[str]  # the history files whose copies can beat an input's
    entries: Mapping[tuple[str, int], str]  # the names in the cache, by file and row group
    salt: str = field(repr=False)
    lookups: LookupIndexes = field(default_factory=dict)

    def batches(self, piece: Piece, stats: ReadStats) -> Iterator[Batch]:
        if not self.plan.cache:
            yield from ((rows, None) for rows in self._parsed(piece, piece.groups))
            return
        for group in piece.groups:
            yield from self._through_cache(self.plan.cache, piece, group, stats)

    def keyed(self, rows: pa.Table) -> pa.Table:
        secret = [Col.CARD, *(ENTITY + name for name in self.plan.spec.entities), *added_roles(self.plan.spec, COUNTED)]
        rows = rows.drop_columns([name for name in rows.column_names if name.startswith((COMPARED, MATCHED))])
        return with_keys(rows, dict.fromkeys(secret, self.salt))

    def may_be_scored(self, piece: Piece, rows: pa.Table) -> bool:
        """Whether some row of a batch is wanted, or may be scored in the place of a wanted copy."""
        if piece.file == HISTORY and str(piece.source) not in self.correcting:
            return False
        times = rows[Col.TIME].to_numpy()
        first, last = times.min(initial=LATEST), times.max(initial=NO_TIME)
        spans = (span for span in self.plan.spans if first < span.stop and last >= span.start)
        return bool(first == NO_TIME or any(span.holds(times).any() for span in spans))

    def _parsed(self, piece: Piece, groups: Sequence[int]) -> Iterator[pa.Table]:
        plan, spec = self.plan, self.plan.spec
        roles = [field.role for field in fields(spec) if field.role != Col.LABEL]
        if (plan.training or spec.uses_labels) and not plan.labels and has_role(piece.source, spec, Col.LABEL):
            roles.append(Col.LABEL)
        roles += [Col.WEIGHT] if plan.training else []
        keep = [] if piece.file == HISTORY else list(plan.keep)
        for rows in read_rows(
            piece.source,
            groups,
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
            yield rows.append_column(ROUTE, [route])

    def _for_rules(self, piece: Piece) -> RuleInputs | None:
        """What a policy needs of a piece. The week before the scored rows is the reference for its words."""
        plan = self.plan
        if not plan.for_rules or may_be_wanted(plan.spec, piece, plan.spans):
            return plan.for_rules
        is_recent = piece.may_reach(Span(plan.spans[0].start - WEEK * DAY, plan.spans[-1].stop))
        return plan.for_rules.for_history(piece.source, plan.spec) if is_recent else None

    def _through_cache(self, cache: Cache, piece: Piece, group: int, stats: ReadStats) -> Iterator[Batch]:
        entry = cache.get(name := self.entries[str(piece.source), group])
        if entry and not all(self._is_up_to_date(piece, stored) for stored in entry):
            entry = None
        if entry and all(batches := [self._standing_in(piece, stored) for stored in entry]):
            stats.cached.update(reused=sum(len(stored.rows) for stored in entry))
            yield from filter(None, batches)
            return
        made: Entry = []
        for rows in self._parsed(piece, [group]):
            stats.cached.update(parsed=len(rows))
            if entry or piece.source.group_rows[group] > MOST_ROWS_AN_ENTRY:
                yield rows, None
                continue
            made.append(self._as_history(piece, rows))
            yield self._standing_in(piece, made[-1]) or (rows, None)
        if made and not cache.put(name, made):
            stats.cached.update(unwritten=1)

    def _as_history(self, piece: Piece, rows: pa.Table) -> StoredBatch:
        spec, usable = self.plan.spec, rows[Col.PROBLEM].to_numpy() == 0
        summaries = summarise(spec, str(piece.source), rows, np.zeros(len(rows), bool), usable)
        rows = self.keyed(rows.select([name for name in rows.column_names if not name.startswith(KEPT)]))
        stored = rows if spec.version else narrowed(rows, self.plan.compared)
        if spec.card:  # so that the partitions gather a card's rows from neighbouring places
            stored = stored.take(np.argsort(stored[Col.CARD].to_numpy(), kind="stable"))
        return StoredBatch(stored, summaries.history_days, self._lookups_seen(rows))

    def _is_up_to_date(self, piece: Piece, stored: StoredBatch) -> bool:
        """Whether a batch found today's versions in the lookups, and sampled the words that a policy compares."""
        needed = self._roles_for_rules(piece)
        has_samples = all(needed <= summary.samples.keys() for summary in stored.days.values())
        return has_samples and stored.lookups == self._lookups_seen(stored.rows)

    def _roles_for_rules(self, piece: Piece) -> set[str]:
        return {column.role for column in inputs.compared} if (inputs := self._for_rules(piece)) else set()

    def _lookups_seen(self, rows: pa.Table) -> dict[str, str]:
        """The checksums of the lookups on these rows' days. One that is only kept is no part of an entry."""
        spec = self.plan.spec
        if not (self.lookups and (names := spec.lineage.lookups_behind(spec_columns(spec)))):
            return {}
        times = rows[Col.TIME].to_numpy()
        span = Span(int(times.min(where=times != NO_TIME, initial=LATEST)), int(times.max(initial=EARLIEST)) + 1)
        return checksums_during({name: self.lookups[name] for name in names}, span)

    def _standing_in(self, piece: Piece, stored: StoredBatch) -> Batch | None:
        """A stored batch with the summaries of its days in reach, if it has all that this run needs."""
        rows, plan = stored.rows, self.plan
        is_whole_history = plan.spec.version and piece.file == HISTORY
        if not is_whole_history and self.may_be_scored(piece, rows):
            return None
        times = rows[Col.TIME].to_numpy()
        is_later = (times >= plan.reach.stop) & (rows[Col.PROBLEM].to_numpy() == 0)
        later = Activity.of(times[is_later], plan.spec.timezone).days
        if any(count < stored.days[day].rows for day, (count, _, _) in later.items()):  # the reach ends within it
            return None
        needed, days = self._roles_for_rules(piece), {}
        for day, summary in stored.days.items():
            if day >= plan.first_day and day not in later:
                roles = (role for role in summary.samples if role in needed or not role.startswith(FOR_RULES))
                days[day] = Summary(summary.counts, {role: summary.samples[role] for role in roles})
        return rows, Summaries.of_file(str(piece.source), days, {})
