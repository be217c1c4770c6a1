"""The label index: every id's label, in shards that are each sorted by the key of the id."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from statistics import median

from fraudray import clock
from fraudray.config.specs import Spec
from fraudray.data.labels import shards
from fraudray.data.labels.events import EVENTS, resolve
from fraudray.data.labels.feed import FeedCounts
from fraudray.data.labels.files import FRAUDS_ONLY, UNCLASSED, LabelFiles
from fraudray.data.labels.joining import Joiner, JoinRecord
from fraudray.data.labels.matches import Matches, count_matches
from fraudray.data.labels.maturity import delay_at
from fraudray.data.labels.reading import read_events
from fraudray.data.labels.shards import Runner, add_by_shard, in_this_process, read_shard
from fraudray.data.labels.silences import find_holes, find_late_start, find_stall
from fraudray.data.labels.statuses import refuse_unclassed, refuse_undeclared_status
from fraudray.data.reading.source import Source
from fraudray.data.reading.span import Span
from fraudray.data.storage.batches import on_local_disk, write_batches
from fraudray.data.storage.location import Location
from fraudray.data.storage.spills import Spill, SpillWriter
from fraudray.errors import FraudrayError

RowGroups = Sequence[tuple[Source, Sequence[int]]]
_ALL_TIME = (Span(),)
_STALLED = "--accept-stalled-labels"
_FULL_DAY, _NEARLY_ALL = 20, 0.9  # rows, and a share of them
_FEW_ROWS = 0.1  # a share of the median day's. Such a day has only late or misdated rows


@dataclass(frozen=True)
class LabelIndex:
    """An index in a scratch folder, where any task can join to it."""

    files: LabelFiles
    shards: Sequence[Location]
    feed: FeedCounts
    accepted: list[str]  # the faults that an option let pass
    is_cut_off: bool  # whether its labels are to be trained on or judged, and not made into features

    @contextmanager
    def joining(self, name: str) -> Iterator[Joiner]:
        """A function that finds transactions' labels. Its `record` says what matched; `name` keeps them apart."""
        matches = SpillWriter(self.shards[0].parent, f"label-matches-{name}", len(self.shards))
        with ExitStack() as copies:  # fetched one at a time, since each passes through memory
            local = [copies.enter_context(on_local_disk([shard]))[0] for shard in self.shards]
            yield Joiner(local, matches, self.files.spec.timezone)
        matches.close()

    def matches(
        self, joins: Sequence[JoinRecord], run: Runner = in_this_process, wanted: Sequence[Span] = _ALL_TIME
    ) -> Matches:
        """Count the labels that found a transaction, and refuse a feed that does not fit the `wanted` rows."""
        spec, matches = self.files.spec, Matches(unmatched=self.feed.labels)
        for join in joins:
            matches.rows_by_day.update(join.rows_by_day)
            matches.frauds_by_day.update(join.frauds_by_day)
        spills = [spill for join in joins for spill in join.spills]
        for part in run(partial(count_matches, spec, spills), list(enumerate(self.shards)), "Matching labels"):
            matches.add(part)
        self._refuse_transactions_as_frauds(matches)
        if matches.shared:
            finding = (
                f"{matches.shared:,} value(s) of '{spec.id}' in --labels each fit several different transactions, as "
                "when ids restart each day, so those would all get one label."
            )
            cure = "Make the spec's id a list of columns that is unique, such as id: [business_date, sequence]"
            matches.accepted.append(self.files.refuse_unless_accepted(finding, cure, "--accept-shared-ids"))
        if silence := self._silence(matches, wanted):
            cure = "Frauds that were reported then would count as legitimate. Add the files, use later transactions"
            matches.accepted.append(self.files.refuse_unless_accepted(silence, cure, _STALLED))
        return matches

    def _refuse_transactions_as_frauds(self, matches: Matches) -> None:
        """Refuse a file of unlabelled transactions among the labels. An export of frauds has the same columns."""
        days = matches.rows_by_day.items()
        full = [day for day, rows in days if matches.frauds_by_day[day] >= max(_FULL_DAY, rows * _NEARLY_ALL)]
        if full and (dumps := self.files.unlabelled_dumps):
            raise FraudrayError(
                f"{dumps[0]} in --labels has the transactions' columns but no label, so each of its rows reports a "
                f"fraud, and nearly all of {clock.day_of(min(full))} would be fraud. Take it out of --labels. If it "
                f"does list only frauds, give it the column '{self.files.label_name}', with 1 in every row."
            )

    def _silence(self, matches: Matches, wanted: Sequence[Span]) -> str | None:
        """A sentence, if the feed lacks days on which the frauds that the wanted rows need would have been reported."""
        spec = self.files.spec
        spans = [span.with_past(spec) if spec.uses_labels else span for span in wanted]
        fewest = _FEW_ROWS * median(matches.rows_by_day.values() or [0])
        days = [day for day, rows in matches.rows_by_day.items() if rows >= fewest]
        days = [day for day in days if _overlaps(Span.of_day(clock.day_of(day), spec.timezone), spans)]
        if self.files.complete_until is None or not days:
            return None
        maturity = spec.label_maturity
        last_report = max(days) + (clock.duration(maturity) / clock.DAY if maturity else math.inf)
        hole = find_holes(self.feed.rhythm, min(days), last_report)
        # A night needs only its look-back's labels, and has its own checks of those.
        if hole or not (self.is_cut_off and matches.delays):
            return hole
        return find_late_start(self.feed.days, min(days), delay_at(matches.delays, 0.5))


def _overlaps(day: Span, spans: Sequence[Span]) -> bool:
    return any(span.start < day.stop and day.start < span.stop for span in spans)


def index_labels(
    files: LabelFiles,
    scratch: Location,
    tasks: Sequence[RowGroups] | None = None,
    run: Runner = in_this_process,
    cut_off: bool = True,
) -> LabelIndex:
    """Read the files, refuse a feed that would mislead, and write the index.

    `tasks` share out the reading. Without `cut_off`, the events after `--labels-until` are kept too.
    """
    if tasks is None:
        tasks = [[(source, range(len(source.group_rows))) for source in files.sources if any(source.group_rows)]]
    count = sum(sum(source.group_rows) for source in files.sources) // shards.ROWS_A_SHARD + 1
    feed, spills = FeedCounts(), []
    for task_spills, counts in run(partial(_read, files, scratch, count), list(enumerate(tasks)), "Reading labels"):
        spills += task_spills
        feed.add(counts)
    accepted = _check_feed(files, feed, cut_off)
    if cut_off and not feed.legitimate_events:
        files.refuse_unread_folder_dates()
    places = [scratch / f"labels-{shard}.arrow" for shard in range(count)]
    write = partial(_write_shard, files.spec, files.complete_until if cut_off else None, spills)
    for counts in run(write, list(enumerate(places)), "Indexing labels"):
        feed.add(counts)
    return LabelIndex(files, places, feed, accepted, cut_off)


def _read(
    files: LabelFiles, scratch: Location, count: int, task: tuple[int, RowGroups]
) -> tuple[list[Spill], FeedCounts]:
    writer, counts = SpillWriter(scratch, f"label-events-{task[0]}", count), FeedCounts()
    for source, groups in task[1]:
        for events in read_events(files, source, groups, counts):
            add_by_shard(writer, events)
    return writer.close(), counts


def _check_feed(files: LabelFiles, feed: FeedCounts, cut_off: bool) -> list[str]:
    refuse_undeclared_status(feed.words, has_legitimate=feed.legitimate_events > 0)
    if UNCLASSED not in files.accepted:
        refuse_unclassed(feed.unclassed, files.spec)
    if files.complete_until is None:
        if not feed.legitimate_events and (files.feed_sources or not files.reviews):
            raise FraudrayError(f"--labels has no legitimate transaction. {FRAUDS_ONLY}")
    elif cut_off and files.reviews and feed.events == feed.outcomes:
        cure = "Every fraud that nobody reviewed would count as legitimate. Add the chargebacks"
        return [files.refuse_unless_accepted("--labels holds nothing but review files.", cure, _STALLED)]
    elif stall := find_stall(feed.rhythm, files.complete_until, files.spec.timezone, files.days_a_batch):
        cure = "Every later fraud would count as legitimate. Add the missing files, give an earlier --labels-until"
        return [files.refuse_unless_accepted(stall, cure, _STALLED)]
    return []


def _write_shard(spec: Spec, until: int | None, spills: Sequence[Spill], task: tuple[int, Location]) -> FeedCounts:
    shard, place = task
    labels = resolve(read_shard(place.parent, spills, shard, EVENTS), spec, until)
    write_batches(place, labels)
    return FeedCounts.of_labels(labels)
