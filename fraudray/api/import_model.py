"""`import-model`: from a team's own LightGBM or XGBoost file to a model folder."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import pandas as pd

from fraudray.api.public import verb
from fraudray.config.options.exchanging import ImportOptions
from fraudray.config.specs import load_spec
from fraudray.data.storage.location import Location
from fraudray.data.storage.publishing import claim
from fraudray.errors import FraudrayError
from fraudray.models.bundle import MANIFEST, Manifest, save_bundle
from fraudray.models.calibration import Calibration
from fraudray.models.imported import Imported
from fraudray.models.tracking.registry import open_model
from fraudray.reporting.card import CARD, render_card
from fraudray.results import Result, one_row
from fraudray.runtime.resources import require, require_shared
from fraudray.runtime.session import output_folder, ray_session
from fraudray.training.importing.baseline import assumed, checked_data, measured
from fraudray.training.importing.binding import Binding, bind_to_columns, bind_to_features, named
from fraudray.training.importing.compiling import compile_trees
from fraudray.training.importing.files import read_categories, read_file, read_model
from fraudray.training.importing.team_model import TeamModel, UnreproducibleError
from fraudray.training.model_folder import KIND
from fraudray.version import __version__


@dataclass(frozen=True, repr=False)
class ImportResult(Result):
    """What `import_model` returns.

    Attributes
    ----------
    out
        The model folder.
    model_id
        The id that the model's scores carry.
    library
        `lightgbm` or `xgboost`.
    trees
        How many trees were kept.
    features
        For each of the file's features that a tree reads, what fraudray calls it.
    threshold
        The score from which a row is an alert.
    validation
        Measures on `data`, if it has labels.
    checks_off
        The checks that scoring cannot make without `data`.
    warnings
        What the file did not say, and what was assumed.
    """

    out: str
    model_id: str
    library: str
    trees: int
    features: dict[str, str]
    threshold: float
    validation: dict[str, Any]
    checks_off: list[str]
    warnings: list[str]

    _in_repr = ("library", "model_id", "trees", "threshold", "out")

    def to_pandas(self) -> pd.DataFrame:
        """One row: the model, its threshold, and each measure on `data`, such as `validation_average_precision`."""
        facts = {name: getattr(self, name) for name in self._in_repr}
        return one_row(facts | {f"validation_{name}": value for name, value in self.validation.items()})


@verb(ImportOptions)
def import_model(options: ImportOptions) -> ImportResult:
    """Make a model folder from a LightGBM or XGBoost file. Its scores are the library's own probabilities.

    Returns
    -------
    ImportResult
        The model's id and threshold, and the checks that are off.

    Raises
    ------
    FraudrayError
        The file is a pickle, its scores cannot be reproduced, or the options or the data cannot be used.
    RunError
        The cluster or the object store went on failing.

    Examples
    --------
    >>> imported = fraudray.import_model("model.txt", spec="bank.yaml", data="march", out="model")
    >>> fraudray.score("april", model=imported.out, out="scores")
    """
    file, out = Location.parse(options.file), output_folder(options.out)
    content, table = read_file(file), open_model(options.features_of)[0].manifest if options.features_of else None
    try:
        model, binding = _bound(read_model(content, options.rounds, options.missing), table, options)
    except UnreproducibleError as error:
        raise FraudrayError(f"Cannot import {file}: {error}.") from None
    files = compile_trees(model, binding)
    data = checked_data(options, binding.features.spec) if options.data else None
    read = [file, *(data.locations if data else ()), *map(Location.parse, filter(None, [options.features_of]))]
    with claim(out, KIND, options.overwrite, read) as staging:
        source = {"library": model.library, "trees": len(model.trees), "sha256": hashlib.sha256(content).hexdigest()}
        staging.begin(source | (data.plan if data else {}))
        baseline = assumed(binding.features, table.training if table else None)
        if data:
            with ray_session(options.address, options.verbose):
                require("CPU", 1, "--workers", options.progress)
                require_shared(staging.lock, data.locations[:1])
                baseline = measured(data, binding.features, files, staging.scratch, options)
        manifest = Manifest(
            members={Imported.name: source},
            calibration=Calibration(slope=1, intercept=0),
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            versions={"fraudray": __version__},
            **{key: value for key, value in vars(baseline).items() if key in Manifest.model_fields},
        )
        model_id = save_bundle(manifest, files, staging.result).id
        warnings = [*model.warnings, *binding.warnings, *baseline.warnings]
        record = manifest.model_dump(mode="json")
        card = render_card(f"{Imported.name} {model.library}", model_id, record, baseline.assessment, warnings)
        (staging.result / CARD).write_bytes(card.encode())
        staging.publish(MANIFEST)
    features = {model.features[place].name or "": name for place, name in binding.names.items()}
    about = str(out), model_id, model.library, len(model.trees), features, baseline.threshold, baseline.validation
    return ImportResult(*about, baseline.checks_off, warnings)


def _bound(model: TeamModel, table: Manifest | None, options: ImportOptions) -> tuple[TeamModel, Binding]:
    listed = [options.columns] if isinstance(options.columns, str) else options.columns
    columns = [name.strip() for name in listed[0].split(",")] if len(listed) == 1 else listed
    given = options.categories or {}
    categories = given if isinstance(given, Mapping) else read_categories(Location.parse(given))
    if not isinstance(categories, Mapping) or any(isinstance(v, str | Mapping) for v in categories.values()):
        raise FraudrayError("--categories must give a list for each column, as in {channel: [app, pos, web]}.")
    lists: dict[str, Sequence[Any]] = {name: list(values) for name, values in categories.items()}
    if table:
        model = named(model, columns, table.features.names)
        return model, bind_to_features(model, table.features, lists)
    model = named(model, columns)
    return model, bind_to_columns(model, load_spec(options.spec or ""), lists)
