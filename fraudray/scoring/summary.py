"""The last stage of scoring: adding up the partitions' records into a manifest, queue and report, and publishing."""

import sys
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import zip_longest
from typing import Any

import pyarrow as pa

from fraudray.checks.drift import Drift
from fraudray.config.policy import PolicyFile
from fraudray.data.coverage import Activity
from fraudray.data.lookups.index import checksums_during
from fraudray.data.reading.folders import private_columns
from fraudray.data.storage.batches import on_local_disk, read_batch, read_each
from fraudray.data.storage.location import Location
from fraudray.data.storage.overlap import writing_behind
from fraudray.data.storage.redaction import masked, shown_argument
from fraudray.features.profile import SCORES, added
from fraudray.history.bucketing import History
from fraudray.history.read_stats import TIMELESS, ReadStats
from fraudray.history.set_aside import COPY_REASONS
from fraudray.models.bundle import Bundle
from fraudray.reporting.prometheus import prometheus_text
from fraudray.reporting.queue import MOST_ALERTS, queue_csv, ranked
from fraudray.reporting.scoring import first_alerts, render_scoring
from fraudray.scoring.checks import CheckedInput, new_card_warnings
from fraudray.scoring.manifest import (
    MANIFEST,
    AcceptedFinding,
    AppendRecord,
    ModelRecord,
    RejectCount,
    RuleCount,
    ScoreManifest,
    ShadowRecord,
    TrainingPeriod,
)
from fraudray.scoring.output import (
    RECORDS,
    SCORES_EXTENSION,
    Destination,
    Output,
    PartitionRecord,
    part_name,
    write_rejects,
)
from fraudray.scoring.pipeline import ScoredPartitions
from fraudray.scoring.plan import ScorePlan, run_fingerprint
from fraudray.scoring.review.cases import Cases, find_cases
from fraudray.scoring.review.review_file import keep_filled_reviews
from fraudray.scoring.review.stored_features import write_features
from fraudray.scoring.shadowing.challenger import Shadow
from fraudray.scoring.table_rows import EVENT_TIME, TABLE_EXTENSION
from fraudray.scoring.verdicts import Verdicts, baseline_of
from fraudray.version import __version__

ALERTS, REPORT, PROMETHEUS = "_alerts.csv", "_report.html", "_metrics.prom"
# Each timing, as the marks that it lies between.
_TIMINGS = {"start_seconds": (0, 1), "read_seconds": (1, 2), "score_seconds": (2, 3), "total_seconds": (0, 3)}


def publish(
    plan: ScorePlan,
    history: History,
    checked: CheckedInput,
    verdicts: Verdicts,
    scored: ScoredPartitions,
    marks: Sequence[float],
) -> list[ScoreManifest]:
    """Publish each period that depends on no broken file or day, and then refuse the others."""
    setup, stats, progress, manifests = plan.setup, history.stats, plan.setup.options.progress, []
    spec = setup.spec.model_dump(mode="json", exclude_defaults=True)
    registry = setup.registered.model_dump() if setup.registered else None
    path = str(setup.options.model)
    path = path if path.startswith("models:/") else masked(str(Location.parse(setup.options.model)))
    for number, (period, staging) in enumerate(plan.targets):
        if number in verdicts.stopped:
            continue
        destination = scored.output.destinations[number]
        records = _whole_records(destination, scored.partitions, _rows_read(stats, number, destination))
        days = stats.wanted.within(period.span.start, period.span.stop).without(checked.stray_days)
        accepted = [*verdicts.accepted[number], *checked.accepted]
        drift = _drift(setup.bundle, records, days, accepted, verdicts.is_whole_day)
        rows, alerts = sum(record.scored for record in records), sum(record.alerts for record in records)
        without_past = sum(record.without_past for record in records) if setup.spec.uses_history else 0
        rejects = _rejects(records)
        warnings = [*plan.warnings, *checked.warnings[number], *scored.warnings, *_reject_warnings(rejects)]
        warnings += history.lookup_warnings
        warnings += [f"Drift: {text}" for text in (drift or {}).get("changes", ())]
        warnings += [f"{item.finding} Accepted." for item in accepted]
        if setup.cache and stats.cached["unwritten"]:
            warnings.append(f"Could not write to --cache {setup.cache.folder}, so later nights will parse these files.")
        if alerts > MOST_ALERTS:
            warnings.append(f"{ALERTS} holds only the top {MOST_ALERTS:,} alerts.")
        if (shadow := _shadow(setup.shadow, records)) and shadow.error:
            warnings.append(f"The shadow model failed, which changed no served score: {shadow.error}")
        last_time, cases = days.last if days.days else None, None
        if scored.output.cases:
            cases = find_cases(setup.bundle, history.buckets, scored.output, number, records, last_time, progress)
        manifest = ScoreManifest(
            **dict(run_fingerprint(setup, period)),
            rows_read=rows + rejects.total(),
            rows_scored=rows,
            rows_rejected=rejects.total(),
            rows_passed_over=plan.late_rows,
            rows_without_past=without_past,
            history_rows=stats.history_rows,
            cache={f"rows_{how}": stats.cached[how] for how in ("reused", "parsed")} if setup.cache else None,
            history_rows_unusable=stats.history_problems.total(),
            alerts=alerts,
            rejects=[RejectCount(column=column, reason=why, rows=n) for (column, why), n in rejects.most_common()],
            label_counts=history.labels.counts if history.labels else None,
            labels_seen=history.labels.seen_on(days.days, setup.spec) if history.labels else None,
            lookups_matched=stats.matches.shares(days.days if setup.spec.time else None) or None,
            lookups_seen=checksums_during(history.lookups, period.span.with_past(setup.spec)) or None,
            first_time=days.first if days.days else None,
            last_time=last_time,
            warnings=warnings + new_card_warnings(setup, without_past, rows),
            drift=drift,
            accepted=accepted,
            cases=len(cases.lines) if cases else None,
            shadow=shadow,
            rules=_rule_counts(setup.policy.file, records) if setup.policy else None,
            appended=_append(plan, scored.output, number, records, days),
            model=ModelRecord(
                name=setup.bundle.name, spec=spec, training=_training_period(setup.bundle), path=path, registry=registry
            ),
            command=[shown_argument(argument, private_columns(setup.spec)) for argument in sys.argv],
            code_version=__version__,
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            nodes=sorted({record.node for record in records}),
            gpus=plan.gpus,
            partitions=scored.partitions,
            partitions_resumed=scored.resumed,
            timings={name: round(marks[stop] - marks[start], 3) for name, (start, stop) in _TIMINGS.items()},
        )
        _write_summaries(setup.bundle, scored.output, destination, manifest, records, cases, staging.out)
        staging.publish(MANIFEST)
        manifests.append(manifest)
    if verdicts.stopped:
        raise verdicts.refusal(plan)
    return manifests


def _training_period(bundle: Bundle) -> TrainingPeriod:
    return TrainingPeriod(**bundle.manifest.training.model_dump(include=set(TrainingPeriod.model_fields)))


def _shadow(shadow: Shadow | None, records: Sequence[PartitionRecord]) -> ShadowRecord | None:
    if not shadow:
        return None
    error = shadow.error or next((record.shadow_error for record in records if record.shadow_error), None)
    if not (bundle := shadow.bundle):
        return ShadowRecord(error=error)
    return ShadowRecord(
        model_id=bundle.id,
        name=bundle.name,
        threshold=bundle.manifest.threshold,
        error=error,
        hindsight=bundle.manifest.features.spec.hindsight,
        training=_training_period(bundle),
    )


def _rule_counts(policy: PolicyFile, records: Sequence[PartitionRecord]) -> list[RuleCount]:
    counts = map(sum, zip_longest([0] * len(policy.decisions), *(record.by_rule for record in records), fillvalue=0))
    return [
        RuleCount(rule=rule, action=action, alert=action in policy.alert_on, rows=rows)
        for (rule, action), rows in zip(policy.decisions, counts, strict=True)
    ]


def _append(
    plan: ScorePlan, output: Output, number: int, records: Sequence[PartitionRecord], days: Activity
) -> AppendRecord | None:
    """Commit a period's rows to the table. It comes before the publishing, which a rerun after a crash then reaches."""
    if not (table := plan.setup.table):
        return None
    (period, staging), spec = plan.targets[number], plan.setup.spec
    parts = [staging.done / part_name(part, TABLE_EXTENSION) for part, record in enumerate(records) if record.scored]
    identified_by = [*filter(None, [spec.id, spec.time and EVENT_TIME])] or ["source_file", "source_row"]
    return table.append(staging.out, period.span, days, parts, output.schema, identified_by)


def _rows_read(stats: ReadStats, period: int, destination: Destination) -> int:
    return sum(
        count
        for (span, file, _), count in stats.rows.items()
        if span == period or (span == TIMELESS and file in destination.files)
    )


def _rejects(records: Sequence[PartitionRecord]) -> Counter[tuple[str | None, str]]:
    return sum((Counter({(column, why): n for column, why, n in record.rejects}) for record in records), Counter())


def _reject_warnings(rejects: Counter[tuple[str | None, str]]) -> list[str]:
    """A warning for each cause that leaves transactions without a score. A copy's transaction has one."""
    return [
        f"Rejected {rows:,} row(s): {f'column {column!r} is' if column else 'lines have the'} {reason}."
        for (column, reason), rows in rejects.most_common()
        if reason not in COPY_REASONS
    ]


def _whole_records(destination: Destination, partitions: int, rows_read: int) -> list[PartitionRecord]:
    """A period's records, once it is certain that every row that was read is staged exactly once."""
    files = [destination.done / part_name(partition, "json") for partition in range(partitions)]
    records, staged = RECORDS.validate_python(list(read_each(Location.read_json, files))), destination.result.files()
    has_all = all(
        part_name(partition, SCORES_EXTENSION) in staged for partition, record in enumerate(records) if record.scored
    )
    if not has_all or rows_read != sum(record.scored for record in records) + _rejects(records).total():
        destination.done.remove()
        raise RuntimeError(f"{rows_read:,} rows were read, but not all of them are staged. Nothing was published.")
    return records


def _drift(
    bundle: Bundle,
    records: Sequence[PartitionRecord],
    days: Activity,
    accepted: Sequence[AcceptedFinding],
    is_whole_day: bool,
) -> dict[str, Any] | None:
    """A period against the training rows; None without rows, or for a model that has no profile of them."""
    model, rows = bundle.manifest, sum(record.scored for record in records)
    if not (rows and model.profile):
        return None
    weekday_rows = baseline_of(bundle).rows_on(days.day_at(0.5)) if days.days else None
    return Drift(model.features, model.profile, added(record.counts for record in records), rows, is_whole_day).report(
        sum(record.usual_alerts for record in records) / rows,
        days.usual_row_day,
        weekday_rows or model.training.rows_a_day,
        [item.column for item in accepted if item.column],
    )


@writing_behind()
def _write_summaries(
    bundle: Bundle,
    output: Output,
    destination: Destination,
    manifest: ScoreManifest,
    records: Sequence[PartitionRecord],
    cases: Cases | None,
    out: Location,
) -> None:
    """Stage every file of the result but the scores."""
    write_rejects(destination, records)
    with_features = [
        partition for partition, record in enumerate(records) if record.alerts or (cases and record.scored)
    ]
    in_cases = cases.addresses if cases else pa.array([], pa.int64())
    write_features(output, destination, bundle.manifest.features, with_features, in_cases)
    if cases:
        cases.write(destination.result)
    keep_filled_reviews(out, destination.result)
    parts = [destination.done / part_name(partition, "arrow") for partition in range(manifest.partitions)]
    with on_local_disk(parts) as near, (destination.result / ALERTS).writing() as stream:
        bands = ranked(lambda pick: (pick(read_batch(part)) for part in near))
        stream.write(queue_csv(best := next(bands)))
        for band in bands:
            stream.write(queue_csv(band, is_first=False))
    run, profile = manifest.model_dump(), bundle.manifest.profile
    scores = added({SCORES: record.counts[SCORES]} for record in records)[SCORES]
    alerts, usual = first_alerts(best, output.queue_names), profile.counts[SCORES] if profile else None
    page = render_scoring(run, cases.views if cases else [], alerts, scores, usual)
    (destination.result / REPORT).write_bytes(page.encode())
    (destination.result / PROMETHEUS).write_bytes(prometheus_text(run, str(out)).encode())
    (destination.result / MANIFEST).write_json(run)
