"""Joining served scores to the facts of their transactions, and to their labels."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fraudray.arguments import LookupPaths
from fraudray.clock import NO_TIME
from fraudray.columns import Col
from fraudray.data.coverage import Activity
from fraudray.data.labels.files import LabelFiles
from fraudray.data.labels.indexing import LabelIndex, index_labels
from fraudray.data.labels.maturity import Delays, count_delays
from fraudray.data.reading.listing import Listing
from fraudray.data.reading.source import inspect_all
from fraudray.data.storage.batches import read_batch
from fraudray.data.storage.location import Location
from fraudray.data.strays import stray_days
from fraudray.errors import FraudrayError
from fraudray.evaluation.corrections import add_corrected_facts, find_repeats
from fraudray.evaluation.dump_labels import add_dump_labels
from fraudray.evaluation.facts import (
    ROLES,
    WHERE_FACTS_ARE,
    Sources,
    add_facts,
    add_facts_by_id,
    find_sources,
    read_batches,
    renew_ids,
)
from fraudray.evaluation.lookups import FactTables
from fraudray.evaluation.scores_folder import ScoresFolder
from fraudray.evaluation.served import ServedScores, content_of, contents_of, read_served
from fraudray.evaluation.unknown_ids import count_unknown_ids, should_have_been_read
from fraudray.history.copies import has_input_columns


@dataclass(frozen=True)
class JoinPlan:
    """Which scores to join to which labels."""

    folders: Sequence[ScoresFolder]
    labels: LabelFiles
    moved: Listing  # the scored files, if they are no longer where they were
    by: Sequence[str] = ()  # further columns to give results by
    lookups: LookupPaths = None  # the tables, likewise


@dataclass(frozen=True)
class LabelFindings:
    """What joining the labels showed."""

    unmatched: int  # labels that match no scored row
    accepted: list[str]  # the faults that an option let pass
    unknown_ids: int = 0  # those of the unmatched that nothing explains
    reversed: int = 0  # scored transactions whose fraud was withdrawn
    delays: Delays = field(default_factory=Counter)
    newest: int = NO_TIME  # the latest time in the scores or the labels that is no stray


@dataclass(frozen=True)
class LabelledScores:
    """Every scored row with its facts and its label."""

    plan: JoinPlan
    served: ServedScores
    repeated: np.ndarray  # a mask of the rows that an earlier folder had scored
    ambiguous: np.ndarray  # a mask of the rows whose id another transaction has too
    findings: LabelFindings


def join_scores(plan: JoinPlan, scratch: Location) -> LabelledScores:
    """Read the scores, and find each row's facts and label."""
    files, served = plan.labels, read_served(plan.folders, plan.by)
    sources = _add_all_facts(served, plan, FactTables(plan.lookups, scratch / "lookups"))
    repeated, ambiguous = find_repeats(served)
    dumps = [
        has_input_columns(source, served.spec) or content_of(source.fingerprint()) in served.files
        for source in files.sources
        if any(source.group_rows)
    ]
    if served.spec.id and (files.is_feed or not all(dumps)):
        findings = _add_listed_labels(served, index_labels(files, scratch), repeated, sources)
    else:
        findings = LabelFindings(*add_dump_labels(served, files, ambiguous, sources))
    times = [(served[Col.TIME][rows] for rows in served.steps())]
    if served.spec.label_maturity and files.complete_until is None:
        batches = (rows for source in files.sources for rows in read_batches(source, served.spec, [Col.TIME]))
        times.append(rows[Col.TIME].to_numpy() for rows in batches if Col.TIME in rows.column_names)
    newest = max(
        findings.newest, *(_newest(_days_of(batches_of_times, served.spec.timezone)) for batches_of_times in times)
    )
    return LabelledScores(plan, served, repeated, ambiguous, replace(findings, newest=newest))


def _add_all_facts(served: ServedScores, plan: JoinPlan, tables: FactTables) -> Sources:
    """The scored files decide, since a label file's amount may be a chargeback's. Other files fill the blanks."""
    sources, scored = find_sources(served, plan.labels.sources, plan.moved.files), contents_of(served.inputs)
    renew_ids(served, sources)
    add_facts(served, sources, ROLES, plan.by, tables)
    # As few facts as will do, since the label files may spell them in any way.
    roles = ROLES if scored - sources.keys() else ()
    others = [*inspect_all(plan.moved.files if roles else (), served.spec), *plan.labels.sources]
    add_facts_by_id(
        served, [source for source in others if content_of(source.fingerprint()) not in scored], roles, plan.by, tables
    )
    add_corrected_facts(served, sources, tables)
    if (spec := served.spec_with("label_applies")) and (unknown := int(np.sum(served[Col.APPLIES] < 0))):
        raise FraudrayError(
            f"{unknown:,} scored row(s) lack a column of label_applies ({spec.label_applies}), which says which rows "
            f"can be judged. {WHERE_FACTS_ARE} To judge every row, give --set label_applies= with no value."
        )
    return sources


def _days_of(times: Iterable[np.ndarray], zone: str) -> Activity:
    return Activity.merged(Activity.of(some[some != NO_TIME], zone) for some in times)


def _newest(days: Activity) -> int:
    return days.without(stray_days(days)).last if days.days else NO_TIME


def _add_listed_labels(
    served: ServedScores, index: LabelIndex, repeated: np.ndarray, sources: Sources
) -> LabelFindings:
    """Fill in the column `label` from a feed, or from a list of ids and labels."""
    delays: Delays = Counter()
    with index.joining("scores") as join:
        for rows in served.steps():
            keys, times, is_first = served["key"][rows], served[Col.TIME][rows], ~repeated[rows]
            applies, is_due = served[Col.APPLIES][rows] != 0, index.files.complete_until is not None
            joined = join(keys, times, is_due, served[Col.CARD][rows], applies, is_first)
            served[Col.LABEL][rows] = joined.labels
            delays += count_delays(joined.labels[is_first], joined.reported[is_first], times[is_first])
    matches, reversals = index.matches([join.record]), 0
    suspects = []
    for labels in map(read_batch, index.shards):
        keys, label, known, is_reversed = (
            labels[n].to_numpy(False) for n in ("key", Col.LABEL, Col.KNOWN, "is_reversed")
        )
        is_scored = np.zeros(len(keys), bool)
        is_scored[served.by_key.matches(keys)[0]] = True
        reversals += int(np.sum(is_scored & is_reversed))
        suspects.append(keys[~is_scored & (label >= 0) & should_have_been_read(served, known, delays)])
    unknown = count_unknown_ids(served, np.concatenate(suspects), index.files, sources)
    accepted = index.accepted + matches.accepted
    return LabelFindings(matches.unmatched, accepted, unknown, reversals, delays, _newest(index.feed.days))
