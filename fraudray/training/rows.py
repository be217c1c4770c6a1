"""From labelled files to feature rows in the scratch folder, for `train`, `tune` and `compare` alike."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from fraudray import clock
from fraudray.arguments import Progress, as_names
from fraudray.checks.baseline import weekday_rows
from fraudray.checks.drift import accepted_columns
from fraudray.columns import Col
from fraudray.config.options.training import LabelledDataOptions
from fraudray.config.specs import Spec, load_spec
from fraudray.config.specs.loading import place_in
from fraudray.config.specs.names import WEIGHT
from fraudray.data.coverage import Activity
from fraudray.data.labels.files import LabelFiles
from fraudray.data.labels.lineage import LabelLineage
from fraudray.data.labels.maturity import Maturity, maturity_of
from fraudray.data.lookups.tables import LookupTables, fingerprints, locations, open_tables, refuse_unknown_lookups
from fraudray.data.reading.aggregate_check import refuse_unusable_aggregates
from fraudray.data.reading.copies import without_copies
from fraudray.data.reading.listing import Listing, as_list, list_files
from fraudray.data.reading.rows import WHERE, require_role, spec_columns
from fraudray.data.reading.source import Source, detect_spec, inspect_all
from fraudray.data.reading.span import Span
from fraudray.data.reading.unit_check import refuse_minor_units
from fraudray.data.reading.values.mixed_currencies import refuse_mixed_currencies
from fraudray.data.reading.values.recording import with_recorded_formats
from fraudray.data.storage.location import Location
from fraudray.data.strays import stray_days
from fraudray.errors import FraudrayError, check_share
from fraudray.features.catalogue import all_features
from fraudray.features.feature_set import FeatureSet
from fraudray.features.neighbour_lists import NeighbourLists
from fraudray.features.profile import Counts, added
from fraudray.history.bucketing import bucket_rows
from fraudray.history.buckets import PartitionSlice
from fraudray.history.copies import CONFLICT
from fraudray.history.feature_pipeline import FeaturePipeline
from fraudray.history.file_days import days_in_files
from fraudray.history.label_index import MatchedLabels
from fraudray.history.read_plan import Piece, ReadPlan, partition_count, pieces_within, with_pieces
from fraudray.history.recount import recount
from fraudray.models.bundle import LookupLineage
from fraudray.models.contract import Family
from fraudray.runtime.resources import cluster_cpus
from fraudray.runtime.tasks import run_tasks
from fraudray.training.building import PartitionBuilder, Totals, choose_sample
from fraudray.training.checks import check_training_rows
from fraudray.training.experiments.feature_store import FeatureStore
from fraudray.training.folds import STANDS_FOR
from fraudray.training.lookalike_survey import lookalike_width, with_lookalikes
from fraudray.training.neighbour_survey import with_best_columns
from fraudray.training.sample_size import SampleLimit
from fraudray.training.split import refuse_collapsed_labels
from fraudray.version import __version__

_FEWEST_SAMPLE_ROWS = 1000


@dataclass(frozen=True)
class TrainingRows:
    """Labelled feature rows in the scratch folder, and what was learnt while building them."""

    data: "LabelledData"
    store: FeatureStore
    features: FeatureSet
    totals: Totals
    days: Activity
    input_counts: Counts
    labelled_share: float
    warnings: list[str]
    lineage: LabelLineage
    lookups: dict[str, LookupLineage]

    def refuse_unreported_frauds(self) -> None:
        if self.features.spec.time:
            timeline = self.store.timeline()
            cards = timeline.index[Col.CARD].to_numpy()
            times, labels, cards = (column[timeline.natural] for column in (timeline.order, timeline.labels, cards))
            stands_for = timeline.column(STANDS_FOR, timeline.natural)
            refuse_collapsed_labels(times, labels, cards, self.features.spec.label_delay_span, stands_for)


@dataclass(frozen=True)
class LabelledData:
    """Input that has passed every check that needs no Ray."""

    listing: Listing
    spec: Spec
    span: Span
    inputs: Sequence[Source]
    labels: LabelFiles | None
    max_rejects: float
    warnings: list[str]
    accepted_columns: Sequence[str] = ()  # by --accept-drift
    lookups: LookupTables = field(default_factory=dict)

    @classmethod
    def checked(cls, options: LabelledDataOptions, listing: Listing | None = None) -> "LabelledData":
        """Check the files that the options name, or else those of `listing`."""
        listing = listing or list_files(options.data)
        check_share("--max-rejects", options.max_rejects)
        if options.sample_rows is not None and options.sample_rows < _FEWEST_SAMPLE_ROWS:
            raise FraudrayError(f"--sample-rows must be at least {_FEWEST_SAMPLE_ROWS:,}; got {options.sample_rows}.")
        spec = detect_spec(listing.files) if options.spec is None else load_spec(options.spec)
        refuse_unknown_lookups(options.lookups, [spec])
        spec = spec.with_lookups_at(options.lookups)
        if not spec.label and as_list(options.labels):  # a list of frauds has no such column, so a spec need name none
            spec = spec.model_copy(update={"label": "label"})
        if not spec.label:
            raise FraudrayError(f"Spec '{spec.name}' names no label column; add a line such as 'label: is_fraud'.")
        span = Span.chosen(spec, options.since, options.until)
        inputs = inspect_all(listing.files, spec)
        label_files = LabelFiles.to_join(
            options.labels, spec, options.label_time, options.labels_until, options.accepted_faults
        )
        refuse_unusable_aggregates(inputs, spec, partial(place_in, options.spec or spec))
        for source in inputs:
            source.require(spec.input_columns, f"Spec '{spec.name}' names it; fix the file or the spec.")
            source.require(spec.lineage.file_columns([WEIGHT] if spec.weight else []), "The spec's weight reads it.")
            if not label_files:
                require_role(source, spec, Col.LABEL, "Add it, or give the labels with --labels.")
        lookups = open_tables(spec, spec_columns(spec) + spec_columns(spec, [Col.WEIGHT]))
        refuse_mixed_currencies(inputs, spec)
        spec = with_recorded_formats(spec, inputs)
        refuse_minor_units(inputs, spec)
        inputs, copies = (inputs, []) if spec.id else without_copies(inputs)
        warnings = listing.warnings + copies + (label_files.listing.warnings if label_files else [])
        if spec.card and not spec.time:
            warnings.append("The spec has a card but no time, so the card's past is not used.")
        if spec.label_delay and not spec.uses_labels:
            warnings.append("label_delay makes no features, since those need a time, and a card or a merchant.")
        accepted = accepted_columns(spec, as_names(options.accept_drift))
        return cls(listing, spec, span, inputs, label_files, options.max_rejects, warnings, accepted, lookups)

    @property
    def locations(self) -> list[Location]:
        return self.listing.locations + locations(self.lookups) + (self.labels.listing.locations if self.labels else [])

    @property
    def plan(self) -> dict[str, Any]:
        """A fingerprint of the input. While it is unchanged, so are the rows."""
        return {
            "inputs": [source.fingerprint() for source in self.inputs],
            "spec": self.spec.model_dump(mode="json"),
            "labels": self.labels and self.labels.plan,
            "lookups": fingerprints(self.lookups),
            "span": [self.span.start, self.span.stop],
            "code_version": __version__,
        }

    def build(
        self,
        scratch: Location,
        families: Sequence[Family],
        limit: SampleLimit | None,
        progress: Progress,
        features: FeatureSet | None = None,
        untested: float = 1,
    ) -> TrainingRows:
        """Read the rows and build their features; of a table over the `limit`, only those of a weighted sample.

        Look-alikes, neighbours and the sample's pilot learn from only the earliest `untested` share of the rows.
        """
        spec, reach = self.spec, self.span.with_past(self.spec)
        pieces = pieces_within(Span() if spec.version else reach, self.inputs, [])  # a new version may have any time
        steps = max(family.steps_read for family in families)
        lists = NeighbourLists.allowed_by(spec, max(family.neighbours_read for family in families))
        width = len(list(all_features(spec, steps))) + lookalike_width(spec) + (lists.most_columns if lists else 0)
        partitions = partition_count(spec, pieces, Span(), width, cluster_cpus())
        plan = ReadPlan(
            spec, pieces, [self.span], reach, scratch, partitions, self.labels, training=True, lookups=self.lookups
        )
        history = bucket_rows(plan, progress)
        history.stats.refuse_too_many_rejects(spec, [str(source) for source in self.inputs], self.max_rejects)
        counted = recount(history, self.max_rejects, progress)
        stats = counted.stats
        usable = stats.wanted.rows if spec.time else sum(n for (_, _, problem), n in stats.rows.items() if not problem)
        if not usable:
            raise FraudrayError("There is no row to train on. Check the files, --since and --until.")
        maturity = Maturity()
        if spec.time:
            newest = self._newest_time(stats.usable, pieces, progress) if spec.label_maturity else None
            maturity = maturity_of(spec, newest, self.labels, stats.label_lags)
            if maturity.before <= stats.wanted.first:
                raise FraudrayError(
                    "Every row is too young to have had its label, by label_maturity or --labels-until. "
                    + " ".join([maturity.sentence, *maturity.warnings])
                )
        mature_until = maturity.before - 1
        if not features:
            features = FeatureSet.fit(spec, stats.categories, steps)
            features = with_lookalikes(features, history, stats.wanted.rows, mature_until, untested, progress)
            lists = lists and with_best_columns(lists, history.buckets, mature_until, untested, progress)
            features = features.with_neighbours(lists)
        findings = check_training_rows(history, features, mature_until, self.accepted_columns, progress)
        store = FeatureStore(scratch, partitions, features.layout, features.coded_like)
        pipeline = FeaturePipeline.prepare(
            history.buckets, list(map(PartitionSlice, range(partitions))), features, progress
        )
        builder = PartitionBuilder(pipeline, store, mature_until, families[0].seed)
        if limit and not limit.holds(usable, width := features.layout.width, families):
            most_rows = partial(limit.rows, width=width, families=families)
            builder = replace(builder, sample=choose_sample(builder, most_rows, untested, progress))
        builder = replace(builder, pipeline=pipeline.with_neighbours(builder.in_sample, progress))
        counts = Counter(unusable=sum(rows for (_, _, problem), rows in stats.rows.items() if problem))
        for fault, rows in counted.faults.items():
            counts["conflicting" if fault.problem == CONFLICT else "stray"] += rows
        built = run_tasks(builder, range(partitions), "Building features", progress)
        for part in built:
            counts.update(part.left_out)
        totals = Totals.merged(part.totals for part in built)
        lineage = self._lineage(history.labels, maturity, counts)
        warnings = lineage.warnings + counted.warnings
        period = (stats.usable.first, stats.usable.last) if spec.time else None
        if history.labels and (unexplained := history.labels.matches.unexplained(period, self.span == Span())):
            warnings.append(
                f"{unexplained:,} of {history.labels.feed.labels:,} label(s) match no transaction that was read. "
                f"Unless they belong to other files, check how they spell '{spec.id}'."
            )
        warnings = [*self.warnings, *history.lookup_warnings, *warnings, *maturity.warnings, *findings]
        warnings += [f"{finding} Accepted." for finding in lineage.accepted]
        labelled = min(stats.labelled.typical_day / max(stats.applying.typical_day, 1), 1)
        inputs = added(part.inputs for part in built) | weekday_rows(stats.wanted)
        warnings += [
            f"No training row meets the 'where' of the aggregate {name}. Check how the files spell its words."
            for name in spec.filters.values()
            if inputs.get(WHERE + name) == [0]
        ]
        if not builder.sample.is_whole:
            warnings.append(builder.sample.sentence(totals.rows, sum(part.kept for part in built)))
        lookups = {
            name: LookupLineage(files=files, matched_share=stats.matches.shares().get(name, 0))
            for name, files in (fingerprints(self.lookups) or {}).items()
        }
        return TrainingRows(self, store, features, totals, stats.wanted, inputs, labelled, warnings, lineage, lookups)

    def _lineage(self, labels: MatchedLabels | None, maturity: Maturity, left_out: Counter[str]) -> LabelLineage:
        facts: dict[str, Any] = {}
        if self.labels and labels:
            facts = {
                name: getattr(labels.feed, name) for name in ("last_event", "events", "frauds", "reversed", "pending")
            }
            facts |= {"files": self.labels.plan["files"], "until": self.labels.complete_until}
            facts |= {
                "unmatched": labels.matches.unmatched,
                "outside": labels.matches.outside,
                "accepted": labels.accepted,
            }
        return LabelLineage(
            **facts,
            maturity_days=maturity.days,
            maturity=maturity.sentence,
            mature_before=maturity.before if maturity.before < clock.LATEST else None,
            rows_left_out=+left_out,
        )

    def _newest_time(self, days: Activity, read: Sequence[Piece], progress: Progress) -> int:
        """The time of the newest row that is no stray. It may be in a row group that --until left unread."""
        later = pieces_within(Span(start=self.span.stop), self.inputs, [])
        unread = with_pieces(read, later)[len(read) :]
        days = Activity.merged([days, *days_in_files(self.spec, unread, progress).values()])
        return days.without(stray_days(days)).last if unread else days.last
