"""A piece's rows, batch by batch, as they are parsed from its file."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from fraudray.checks.counting import Summaries
from fraudray.checks.layout import WEEK
from fraudray.clock import DAY, LATEST, NO_TIME
from fraudray.columns import Col
from fraudray.data.keys import NO_KEY, keys_of, with_keys
from fraudray.data.lookups.index import LookupIndexes
from fraudray.data.reading.rows import COUNTED, ENTITY, MATCHED, added_roles, fields, has_role, read_rows
from fraudray.data.reading.rule_inputs import RuleInputs
from fraudray.data.reading.span import Span
from fraudray.data.reading.values.compared import COMPARED
from fraudray.history.read_plan import HISTORY, Piece, ReadPlan, may_be_wanted
from fraudray.history.read_stats import ReadStats
from fraudray.history.routes import ROUTE, routes_of

Batch = tuple[pa.Table, Summaries | None]  # with its summaries for the checks, if those are made already


@dataclass(frozen=True)
class Parser:
    """Gives the batches of any of a plan's pieces, each row with its ROUTE."""

    plan: ReadPlan
    correcting: Collection[str]  # the history files whose copies can beat an input's
    salt: str = field(repr=False)
    lookups: LookupIndexes = field(default_factory=dict)

    def batches(self, piece: Piece, _: ReadStats) -> Iterator[Batch]:
        return ((rows, None) for rows in self.parsed(piece))

    def keyed(self, rows: pa.Table) -> pa.Table:
        secret = [Col.CARD, *(ENTITY + name for name in self.plan.spec.entities), *added_roles(self.plan.spec, COUNTED)]
        rows = rows.drop_columns([name for name in rows.column_names if name.startswith((COMPARED, MATCHED))])
        return with_keys(rows, dict.fromkeys(secret, self.salt))

    def may_be_scored(self, piece: Piece, rows: pa.Table) -> bool:
        """Whether some row of a batch is wanted, or may be scored in the place of a wanted copy."""
        if self.is_only_history(piece):
            return False
        times = rows[Col.TIME].to_numpy()
        first, last = times.min(initial=LATEST), times.max(initial=NO_TIME)
        spans = (span for span in self.plan.spans if first < span.stop and last >= span.start)
        return bool(first == NO_TIME or any(span.holds(times).any() for span in spans))

    def is_only_history(self, piece: Piece) -> bool:
        return piece.file == HISTORY and str(piece.source) not in self.correcting

    def parsed(self, piece: Piece) -> Iterator[pa.Table]:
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
            for_rules=self.for_rules(piece),
        ):
            route = keys_of(rows[Col.CARD].combine_chunks()) if Col.CARD in roles else np.zeros(len(rows), np.uint64)
            if spec.id and (unplaced := route == NO_KEY).any():
                route[unplaced] = keys_of(rows[Col.ID].combine_chunks().filter(unplaced))
            yield rows.append_column(ROUTE, [routes_of(route)])

    def for_rules(self, piece: Piece) -> RuleInputs | None:
        """What a policy needs of a piece. The week before the scored rows is the reference for its words."""
        plan = self.plan
        if not plan.for_rules or may_be_wanted(plan.spec, piece, plan.spans):
            return plan.for_rules
        is_recent = piece.may_reach(Span(plan.spans[0].start - WEEK * DAY, plan.spans[-1].stop))
        return plan.for_rules.for_history(piece.source, plan.spec) if is_recent else None
