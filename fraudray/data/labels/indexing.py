"""The label index: every id's label, in shards that are each sorted by the key of the id."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

from fraudray.config.specs import Spec
from fraudray.data.labels import shards
from fraudray.data.labels.events import EVENTS, resolve
from fraudray.data.labels.feed import FeedCounts
from fraudray.data.labels.files import FRAUDS_ONLY, LabelFiles
from fraudray.data.labels.joining import Joiner
from fraudray.data.labels.matches import Matches, count_matches
from fraudray.data.labels.shards import Runner, ShardWriter, in_this_process, read_shard
from fraudray.data.labels.statuses import refuse_unread_statuses
from fraudray.data.reading.source import Source
from fraudray.data.storage.batches import on_local_disk, write_batches
from fraudray.data.storage.location import Location
from fraudray.errors import FraudrayError

RowGroups = Sequence[tuple[Source, Sequence[int]]]


@dataclass(frozen=True)
class LabelIndex:
    """An index in a scratch folder, where any task can join to it."""

    files: LabelFiles
    shards: Sequence[Location]
    feed: FeedCounts
    accepted: list[str]  # the faults that an option let pass

    @contextmanager
    def joining(self, name: str) -> Iterator[Joiner]:
        """A function that finds transactions' labels. Its `spills` say what matched; `name` keeps them apart."""
        matches = ShardWriter(self.shards[0].parent, f"label-matches-{name}", len(self.shards))
        with ExitStack() as copies:  # fetched one at a time, since each passes through memory
            yield Joiner([copies.enter_context(on_local_disk([shard]))[0] for shard in self.shards], matches)
        matches.flush()

    def matches(self, spills: Sequence[Location], run: Runner = in_this_process) -> Matches:
        """Count the labels that found a transaction, and refuse those that found several."""
        spec, found = self.files.spec, Matches(unmatched=self.feed.labels)
        for part in run(partial(count_matches, spec, spills), list(enumerate(self.shards)), "Matching labels"):
            found.add(part)
        if found.shared:
            finding = (
                f"{found.shared:,} value(s) of '{spec.id}' in --labels each fit several different transactions, as "
                "when ids restart each day, so those would all get one label."
            )
            cure = "Make the spec's id a list of columns that is unique, such as id: [business_date, sequence]"
            found.accepted.append(self.files.refuse_unless_accepted(finding, cure, "--accept-shared-ids"))
        return found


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
    for its_spills, counts in run(partial(_read, files, scratch, count), list(enumerate(tasks)), "Reading labels"):
        spills += its_spills
        feed.add(counts)
    accepted = _check_feed(files, feed)
    if cut_off and not feed.legitimate_events:
        files.refuse_unread_folder_dates()
    places = [scratch / f"labels-{shard}.arrow" for shard in range(count)]
    write = partial(_write_shard, files.spec, files.complete_until if cut_off else None, spills)
    for counts in run(write, list(enumerate(places)), "Indexing labels"):
        feed.add(counts)
    return LabelIndex(files, places, feed, accepted)


def _read(
    files: LabelFiles, scratch: Location, count: int, task: tuple[int, RowGroups]
) -> tuple[list[Location], FeedCounts]:
    writer, counts = ShardWriter(scratch, f"label-events-{task[0]}", count), FeedCounts()
    for source, groups in task[1]:
        for events in files.read(source, groups, counts):
            writer.add(events)
    writer.flush()
    return writer.spills, counts


def _check_feed(files: LabelFiles, feed: FeedCounts) -> list[str]:
    refuse_unread_statuses(feed.statuses, files.spec, has_legitimate=feed.legitimate_events > 0)
    if files.complete_until is None:
        if not feed.legitimate_events:
            raise FraudrayError(f"--labels has no legitimate transaction. {FRAUDS_ONLY}")
    elif stall := feed.stall(files.complete_until, files.spec.timezone, files.days_a_batch):
        cure = "Every later fraud would count as legitimate. Add the missing files, give an earlier --labels-until"
        return [files.refuse_unless_accepted(stall, cure, "--accept-stalled-labels")]
    return []


def _write_shard(spec: Spec, until: int | None, spills: Sequence[Location], task: tuple[int, Location]) -> FeedCounts:
    shard, place = task
    labels = resolve(read_shard(spills, shard, EVENTS), spec, until)
    write_batches(place, labels)
    return FeedCounts.of_labels(labels)
