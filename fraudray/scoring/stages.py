"""The stages that `score` and `backfill` share, from a plan to published folders."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from fraudray.data.reading.span import Span
from fraudray.features.neighbour_search import NeighbourSearch
from fraudray.history.bucketing import bucket_rows
from fraudray.history.read_plan import ReadPlan, partition_count
from fraudray.models.cascade import share_passed
from fraudray.runtime.resources import cluster_cpus
from fraudray.scoring.checks import check_input
from fraudray.scoring.gpu_actors import starting_actors
from fraudray.scoring.inputs import NEEDED_BY_MODEL
from fraudray.scoring.manifest import ScoreManifest
from fraudray.scoring.output import stored_type
from fraudray.scoring.pipeline import score_partitions
from fraudray.scoring.plan import ScorePlan
from fraudray.scoring.scratch import scratch_folder
from fraudray.scoring.shadowing.shared_features import features_to_build
from fraudray.scoring.summary import publish
from fraudray.scoring.verdicts import judge


def run_plan(plan: ScorePlan) -> list[ScoreManifest]:
    """Score and publish each period of the plan, and return their manifests."""
    setup, marks = plan.setup, [plan.setup.started, time.monotonic()]
    # A model without a past reads no history to keep.
    cache = setup.cache if setup.spec.uses_past else None
    features = features_to_build(setup.bundle.manifest.features, setup.shadow)
    compared = tuple(own.role for own in features.rarities)
    compared += tuple(NeighbourSearch(features.spec, features.neighbours).roles if features.neighbours else ())
    with (
        starting_actors(setup.bundle, plan.gpus) as gpus,
        scratch_folder(plan.targets[-1][1], setup.options.scratch) as scratch,  # publishing a period clears its own
        ThreadPoolExecutor(1) as thread,
    ):
        reading = replace(begin_reading(plan), scratch=scratch, narrow_history=True, compared=compared, cache=cache)
        history = bucket_rows(reading, setup.options.progress)
        checked = check_input(plan, history)
        verdicts = judge(plan, history, checked)
        marks.append(time.monotonic())
        scored = score_partitions(plan, history, checked, gpus)
        verdicts = replace(verdicts, uncovered={**scored.stopped, **verdicts.uncovered})
        marks.append(time.monotonic())
        if not setup.options.cases:  # which need their cards' rows
            thread.submit(scratch.remove)  # while the alerts are ranked
        return publish(plan, history, checked, verdicts, scored, marks)


def begin_reading(plan: ScorePlan) -> ReadPlan:
    """Resume matching staged output, and return the read plan."""
    setup, partitions = plan.setup, _partitions(plan)
    for piece in plan.pieces:
        piece.source.require(setup.spec.input_columns, NEEDED_BY_MODEL)
    for period, staging in plan.targets:
        staging.begin(plan.resume_key(period, partitions))
    spans, scratch = [period.span for period, _ in plan.targets], plan.targets[0][1].scratch
    keep = {name: stored_type(plan, name) for name in setup.options.keep}
    gap = setup.bundle.manifest.training.longest_gap
    return ReadPlan(
        setup.spec,
        plan.pieces,
        spans,
        plan.reach,
        scratch,
        partitions,
        setup.labels,
        keep,
        longest_gap=gap,
        lookups=setup.lookups,
        for_rules=plan.policy.inputs if plan.policy else None,
    )


def _partitions(plan: ScorePlan) -> int:
    """How many partitions to make. An interrupted run keeps its own, whatever size the cluster is now."""
    for period, staging in plan.targets:
        saved = staging.saved_plan()
        if saved and saved == plan.resume_key(period, saved.get("partitions", 0)):
            return int(saved["partitions"])
    setup, scored = plan.setup, Span(plan.targets[0][0].span.start, plan.targets[-1][0].span.stop)
    named = len(plan.features.names)
    neighbours = share_passed(setup.bundle.files) * (len(plan.features.columns) - named)  # in a cascade, few get any
    return partition_count(setup.spec, plan.pieces, scored, named + int(neighbours), cluster_cpus())
