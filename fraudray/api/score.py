"""`score`: a fraud probability and an alert for every row of a dump."""

from fraudray.api.public import BESIDE_OUT, verb
from fraudray.config.options.scoring import ScoreOptions
from fraudray.data.reading.listing import list_files
from fraudray.data.reading.span import Span
from fraudray.data.storage.location import Location
from fraudray.data.storage.publishing import claim
from fraudray.runtime.preloading import SCORING
from fraudray.runtime.resources import require_shared
from fraudray.runtime.session import output_folder, session_for
from fraudray.scoring.inputs import list_delivery, open_inputs
from fraudray.scoring.manifest import KIND, ScoreResult, read_manifest
from fraudray.scoring.plan import plan_dump
from fraudray.scoring.setup import pointing_to_set, require_cluster, set_up
from fraudray.scoring.shadowing.own_run import with_shadow_run
from fraudray.scoring.stages import run_plan


@verb(ScoreOptions, versions_in=BESIDE_OUT)
@pointing_to_set()
def score(options: ScoreOptions) -> ScoreResult:
    """Give every transaction a fraud probability and an alert, and publish them in a folder.

    The folder appears whole or not at all. After a crash, the same call resumes.

    Returns
    -------
    ScoreResult
        The counts of rows and alerts, warnings, and the content of `_manifest.json`.

    Raises
    ------
    NotDeliveredError
        A dump was expected, and is missing, lacks hours or most of its rows, is cut short, or is an earlier one again.
    RunError
        The cluster or the object store failed. The same call resumes.
    FraudrayError
        The options, the model or the data cannot be used. Nothing is published.

    Examples
    --------
    >>> scored = fraudray.score("dumps", since="2025-02-15", model="model", out="scores")
    >>> fraudray.score(tonight, history=archive, model=trained).to_pandas()
    """
    folder, setup = output_folder(options.out), set_up(options)
    span = Span.chosen(setup.spec, options.since, options.until, options.date)
    delivery = list_delivery(options)
    archive = list_files(options.history, but_not=delivery)
    inputs = open_inputs(setup, delivery, span)
    read = [Location.parse(options.model), *delivery.locations, *archive.locations, *setup.locations]
    with (
        claim(folder, KIND, options.overwrite, read) as staging,
        session_for(SCORING, options.address, options.verbose),
    ):
        gpus = require_cluster(setup)
        require_shared(staging.lock, [*delivery.locations[:1], *archive.locations[:1]])
        plan = plan_dump(setup, inputs, archive, staging, gpus, options.must_have_rows)
        if staging.has_just_published(lambda saved: saved == plan.resume_key(plan.targets[0][0], saved["partitions"])):
            return ScoreResult.of(folder, read_manifest(folder))
        [manifest] = run_plan(with_shadow_run(plan, score))
        return ScoreResult.of(folder, manifest)
