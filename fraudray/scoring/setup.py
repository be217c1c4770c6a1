"""The first stage of scoring: the model, and the options checked against it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from fraudray.arguments import as_names
from fraudray.checks.drift import accepted_columns
from fraudray.checks.search import unused_columns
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
from fraudray.extras import require_extras
from fraudray.history.cache import Cache
from fraudray.models.bundle import READING_KEYS, Bundle
from fraudray.models.tracking.registry import Registered, open_model
from fraudray.runtime.resources import cluster_total, require, require_equipped
from fraudray.scoring.policy.loading import ACTION, RULE, Policy
from fraudray.scoring.shadowing.challenger import SHADOW_SCORE, Shadow
from fraudray.scoring.table_rows import EVENT_TIME, MODEL_ID, RUN

if TYPE_CHECKING:
    from fraudray.scoring.appending import ScoresTable


@dataclass(frozen=True)
class Setup:
    """A scoring run's model and checked options, which every stage uses."""

    bundle: Bundle
    options: ScoringOptions  # with the threshold filled in, and `keep` and `accept_drift` as column names
    labels: LabelFiles | None
    warnings: list[str]
    started: float
    registered: Registered | None = None  # if the model came from MLflow
    shadow: Shadow | None = None
    cache: Cache | None = None
    lookups: LookupTables = field(default_factory=dict)
    policy: Policy | None = None
    table: "ScoresTable | None" = None  # of --append-to

    @property
    def spec(self) -> Spec:
        return self.bundle.manifest.features.spec

    @property
    def unused_columns(self) -> set[str]:
        """The columns that only dropped entities read, and no rule of the policy."""
        unused = unused_columns(self.bundle.manifest.features)
        return {column for column in unused if not (self.policy and self.policy.reads(column, self.spec))}

    @property
    def locations(self) -> list[Location]:
        """What the run reads beside the transactions and the model."""
        labels = self.labels.listing.locations if self.labels else []
        return labels + locations(self.lookups) + (self.policy.read_from if self.policy else [])


def set_up(options: ScoringOptions) -> Setup:
    """Load the model, and refuse options that do not fit it."""
    started = time.monotonic()
    # A resumed backfill keeps its days' model. A resumed `score` restarts with the new one, so a rollback takes effect.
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
    _refuse_taken_names(options, [*keep, spec.id or ""])
    policy = None if options.policy is None else Policy.load(options.policy, spec)
    accepted = accepted_columns(spec, as_names(options.accept_drift), policy.checked(spec) if policy else ())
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
    lookups = open_tables(spec, [*spec_columns(spec), *keep, *(policy.columns if policy else ())])
    table = _open_table(options, bundle)
    return Setup(bundle, options, labels, warnings, started, registered, shadow, cache, lookups, policy, table)


def _refuse_taken_names(options: ScoringOptions, carried: list[str]) -> None:
    """Refuse an id or `--keep` column that is named like one that an option adds. A table ignores letter case."""
    added = {"shadow": [SHADOW_SCORE], "policy": [ACTION, RULE], "append_to": [EVENT_TIME, MODEL_ID, RUN]}
    for option, names in added.items():
        if getattr(options, option) is not None and (taken := set(names) & set(map(str.lower, carried))):
            flag = option.replace("_", "-")
            raise FraudrayError(f"--{flag} writes the column '{taken.pop()}', so the id or a --keep column cannot.")


def _open_table(options: ScoringOptions, bundle: Bundle) -> "ScoresTable | None":
    if options.append_to is None:
        return None
    require_extras(["delta"], "--append-to")
    from fraudray.scoring.appending import ScoresTable

    return ScoresTable.open(options.append_to, bundle.id, Location.parse(vars(options)["out"]))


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
