"""The first stage of scoring: the model, and the options checked against it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from fraudray.arguments import as_names
from fraudray.checks.drift import accepted_columns
from fraudray.config.options.scoring import BackfillOptions, ScoringOptions
from fraudray.config.specs import Spec
from fraudray.config.specs.composite import parts_of
from fraudray.config.specs.names import OUTPUT_COLUMNS
from fraudray.data.labels.files import LabelFiles
from fraudray.data.lookups.tables import LookupTables, locations, open_tables, refuse_unknown_lookups
from fraudray.data.reading.listing import as_list
from fraudray.data.reading.rows import spec_columns
from fraudray.data.storage.location import Location
from fraudray.errors import FraudrayError, check_share
from fraudray.history.cache import Cache
from fraudray.models.bundle import READING_KEYS, Bundle
from fraudray.models.tracking.registry import Registered, open_model
from fraudray.runtime.resources import cluster_total, require, require_equipped
from fraudray.scoring.shadowing.challenger import SHADOW_SCORE, Shadow


@dataclass(frozen=True)
class Setup:
    """What every stage of a scoring run works from."""

    bundle: Bundle
    options: ScoringOptions  # with the threshold filled in, and `keep` and `accept_drift` as column names
    labels: LabelFiles | None
    warnings: list[str]
    started: float
    registered: Registered | None = None  # if the model came from MLflow
    shadow: Shadow | None = None
    cache: Cache | None = None
    lookups: LookupTables = field(default_factory=dict)

    @property
    def spec(self) -> Spec:
        return self.bundle.manifest.features.spec

    @property
    def locations(self) -> list[Location]:
        """What the run reads beside the transactions and the model."""
        return (self.labels.listing.locations if self.labels else []) + locations(self.lookups)


def set_up(options: ScoringOptions) -> Setup:
    """Load the model, and refuse options that do not fit it."""
    started = time.monotonic()
    # A resumed backfill keeps its days' model. A resumed `score` begins anew with another, so a rollback takes effect.
    bundle, registered = open_model(options.model, stays=isinstance(options, BackfillOptions))
    bundle = bundle.reading_with(options.settings or {}, options.lookups)
    spec = bundle.manifest.features.spec
    threshold = bundle.manifest.threshold if options.threshold is None else options.threshold
    check_share("--threshold", threshold)
    check_share("--max-rejects", options.max_rejects)
    if options.cases is not None and options.cases < 1:
        raise FraudrayError(f"--cases must be at least 1; got {options.cases}.")
    id_parts = spec.lineage.file_columns(parts_of(spec.id or "", spec.lineage))
    keep = [name for name in dict.fromkeys([*id_parts, *as_names(options.keep)]) if name != spec.id]
    if taken := set(keep) & set(OUTPUT_COLUMNS):
        raise FraudrayError(f"Cannot --keep '{taken.pop()}': the output has its own column of that name.")
    if options.shadow is not None and SHADOW_SCORE in (*keep, spec.id):
        raise FraudrayError(f"--shadow writes the column '{SHADOW_SCORE}', so the id or a --keep column cannot.")
    accepted = accepted_columns(spec, as_names(options.accept_drift))
    labels, warnings = None, []
    if spec.uses_labels:
        labels = LabelFiles.to_join(
            options.labels, spec, options.label_time, options.labels_until, options.accepted_faults
        )
        warnings = labels.listing.warnings if labels else []
    elif as_list(options.labels):
        warnings = ["This model has no feature from labels, so --labels was not read."]
    options = replace(options, threshold=threshold, keep=keep, accept_drift=accepted)
    for flag, folder in (("--cache", options.cache), ("--scratch", options.scratch)):
        if folder is not None and Location.parse(vars(options)["out"]).holds(Location.parse(folder)):
            raise FraudrayError(f"{flag} lies inside --out, which is replaced as a whole. Name a folder outside it.")
    cache = None if options.cache is None else Cache.checked(options.cache, spec)
    warnings = warnings + (registered.warnings if registered else [])
    shadow = Shadow.load(options)
    if not shadow or shadow.bundle:  # a name may be meant for a shadow that failed to load, which must stop nothing
        models = [bundle, *([shadow.bundle] if shadow and shadow.bundle else [])]
        refuse_unknown_lookups(options.lookups, [model.manifest.features.spec for model in models])
    lookups = open_tables(spec, [*spec_columns(spec), *keep])
    return Setup(bundle, options, labels, warnings, started, registered, shadow, cache, lookups)


def require_cluster(setup: Setup) -> int:
    """Refuse a cluster that cannot run the model, and return the GPUs to use: for a network, all unless told."""
    bundle, gpus, progress = setup.bundle, setup.options.gpus, setup.options.progress
    require("CPU", 1, "--workers", progress)
    if gpus is None:
        gpus = cluster_total("GPU") if bundle.is_neural else 0
    if gpus < 0 or (gpus and not bundle.is_neural):
        raise FraudrayError(f"{bundle.name} cannot score on {gpus} GPU(s). Leave out --gpus.")
    require("GPU", gpus, "--gpus", progress)
    require_equipped(bundle.extras)
    return gpus


@contextmanager
def pointing_to_set() -> Iterator[None]:
    """Add to an error that names a key of the spec how to give it, since a trained model's spec cannot be edited."""
    try:
        yield
    except FraudrayError as error:
        if " spec" in str(error) and any(key in str(error) for key in READING_KEYS):
            raise type(error)(f"{error} When scoring, give that key as --set KEY=VALUE.") from None
        raise
