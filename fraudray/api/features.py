"""`features`: the point-in-time feature table of a model, with ids and labels."""

from dataclasses import dataclass, fields, replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from fraudray.api.public import verb
from fraudray.columns import Col
from fraudray.config.options.auditing import FeaturesOptions
from fraudray.config.options.scoring import ScoreOptions
from fraudray.data.labels.files import LabelFiles
from fraudray.data.lookups.tables import open_tables
from fraudray.data.reading.listing import as_list, list_files
from fraudray.data.reading.rows import spec_columns
from fraudray.data.reading.span import Span
from fraudray.data.storage.location import Location
from fraudray.data.storage.publishing import claim
from fraudray.results import Result
from fraudray.runtime.resources import require, require_shared
from fraudray.runtime.session import output_folder, ray_session
from fraudray.scoring.auditing.table import label_column, refuse_shared_names, write_table
from fraudray.scoring.inputs import list_delivery, open_inputs
from fraudray.scoring.plan import plan_dump, run_fingerprint
from fraudray.scoring.setup import Setup, pointing_to_set, set_up
from fraudray.version import __version__

if TYPE_CHECKING:
    import pandas as pd

KIND = "a feature table"
# Not the name that scores have, so that nothing takes the table for a night.
MANIFEST = "_table.json"


@dataclass(frozen=True, repr=False)
class FeaturesResult(Result):
    """What `features` returns.

    Attributes
    ----------
    out
        The published folder, which `pandas.read_parquet` reads.
    rows, labelled, frauds
        The rows written, those of them that have a label, and those whose label is fraud.
    rows_rejected
        The input rows that could not be used, and the copies that do not count.
    label
        The name of the label's column.
    names
        The features' columns, in the model's order.
    warnings
        What the command line would show.
    """

    out: str
    rows: int
    labelled: int
    frauds: int
    rows_rejected: int
    label: str
    names: list[str]
    warnings: list[str]
    _folder: Location  # with the keys that `out` lacks

    _in_repr = ("rows", "labelled", "frauds", "out")

    def to_pandas(self) -> "pd.DataFrame":
        """The whole table, in memory."""
        return self._folder.read_parquet().to_pandas()


@verb(FeaturesOptions)
@pointing_to_set()
def features(options: FeaturesOptions) -> FeaturesResult:
    """Write each transaction's features as the model sees them, with its id and label, as Parquet.

    The folder appears whole or not at all.

    Returns
    -------
    FeaturesResult
        The counts of rows and labels, and the names of the columns.

    Raises
    ------
    RunError
        The cluster or the object store failed.
    FraudrayError
        The options, the model or the data cannot be used. Nothing is published.

    Examples
    --------
    >>> table = fraudray.features("dumps", model="model", out="features").to_pandas()
    """
    scoring = ScoreOptions(**{option.name: getattr(options, option.name) for option in fields(options)})
    folder, setup = output_folder(options.out), _set_up(scoring)
    model = setup.bundle.manifest.features
    refuse_shared_names(model, setup.options.keep)
    delivery = list_delivery(scoring)
    archive = list_files(options.history, but_not=delivery)
    inputs = open_inputs(setup, delivery, Span.chosen(setup.spec, options.since, options.until))
    read = [Location.parse(options.model), *delivery.locations, *archive.locations, *setup.locations]
    with claim(folder, KIND, options.overwrite, read) as staging, ray_session(options.address, options.verbose):
        require("CPU", 1, "--workers", options.progress)
        require_shared(staging.lock, [*delivery.locations[:1], *archive.locations[:1]])
        plan = plan_dump(setup, inputs, archive, staging, gpus=0, must_have_rows=False)
        table = write_table(plan)
        record = run_fingerprint(setup, plan.targets[0][0]).model_dump() | table.model_dump()
        record |= {"label": label_column(model), "names": model.names, "vocabularies": model.vocabularies}
        record |= {"code_version": __version__, "created": datetime.now(UTC).isoformat(timespec="seconds")}
        (staging.result / MANIFEST).write_json(record)
        staging.publish(MANIFEST)
    counts = table.rows, table.labelled, table.frauds, sum(cause.rows for cause in table.rejects)
    return FeaturesResult(str(folder), *counts, label_column(model), list(model.names), table.warnings, folder)


def _set_up(options: ScoreOptions) -> Setup:
    """As for scoring, but labels are always read, and data that is given whole starts cold, as it does in `train`."""
    setup = set_up(replace(options, labels=(), label_time=None, labels_until=None))
    spec, until = setup.spec, options.labels_until
    labels = LabelFiles.to_join(options.labels, spec, options.label_time, until, options.accepted_faults)
    warnings = [*setup.warnings, *(labels.listing.warnings if labels else [])]
    is_whole = options.since is None and not as_list(options.history)
    if is_whole and spec.uses_past and not options.cold_start:
        warnings.append(
            f"Rows in the data's first {spec.lookback} have only part of their past, as in training. "
            "Give --history, or leave them out with --since."
        )
    if spec.lineage.lookups_behind(weight := spec_columns(spec, [Col.WEIGHT])):  # which a score does not need
        setup = replace(setup, lookups=open_tables(spec, [*spec_columns(spec), *weight, *setup.options.keep]))
    cold_start = options.cold_start or is_whole
    return replace(setup, labels=labels, warnings=warnings, options=replace(setup.options, cold_start=cold_start))
