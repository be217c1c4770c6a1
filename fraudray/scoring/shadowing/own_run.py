"""A challenger that cannot share the served model's features is scored first, in a run of its own."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fraudray.checks.drift import accepted_columns
from fraudray.data.lookups.tables import lookups_of
from fraudray.data.storage.location import Location
from fraudray.errors import FraudrayError
from fraudray.models.bundle import Bundle
from fraudray.scoring.addresses import address
from fraudray.scoring.inputs import optional_columns
from fraudray.scoring.plan import ScorePlan
from fraudray.scoring.shadowing.time_limit import own_run_limit


def with_shadow_run(plan: ScorePlan, verb: Callable[..., Any], **period: Any) -> ScorePlan:
    """The plan with such a challenger's scores, or its error. `verb` is the one that made the plan."""
    setup, shadow = plan.setup, plan.setup.shadow
    if not shadow or not shadow.bundle:
        return plan
    if shadow.can_share_features(setup.bundle.manifest.features) and not _lacks_columns(plan, shadow.bundle):
        return plan
    out, unlimited = plan.targets[0][1].scratch / "_shadow", own_run_limit.set(shadow.time_limit)
    try:
        verb(**_options(plan, shadow.bundle) | period | {"model": shadow.reference, "out": out})
        shadow = replace(shadow, own_run=_scores_in(out, pa.array(map(str, plan.inputs), pa.string())))
        out.remove()
    except Exception as error:
        shadow = shadow.failed(error)
    finally:
        own_run_limit.reset(unlimited)
    return replace(plan, setup=replace(setup, shadow=shadow))


def _lacks_columns(plan: ScorePlan, challenger: Bundle) -> bool:
    """Whether a file lacks the column of an entity that only the challenger kept. Its own run then says which."""
    needed = {*optional_columns(plan.setup.bundle.manifest.features)} - {
        *optional_columns(challenger.manifest.features)
    }
    return any(needed.intersection(piece.source.unlisted) for piece in plan.pieces)


def _options(plan: ScorePlan, challenger: Bundle) -> dict[str, Any]:
    """The run's options, less those that fit only the served model or add nothing to a score."""
    options, accepted = plan.setup.options, []
    for column in options.accept_drift:
        with suppress(FraudrayError):
            accepted += accepted_columns(challenger.manifest.features.spec, [column])
    own = replace(
        options,
        shadow=None,
        policy=None,
        append_to=None,
        cases=None,
        reasons=False,
        keep=(),
        lookups=lookups_of(challenger.manifest.features.spec, options.lookups),
        threshold=1,
        accept_drift=accepted,
        gpus=options.gpus if challenger.is_neural else None,
        progress=lambda stage, done, total: options.progress(f"Shadow: {stage}", done, total),
    )
    return vars(own)


def _scores_in(folder: Location, files: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The rising addresses of the rows of `files` that are scored in a folder, and their scores."""
    addresses, scores = [], []
    for name in folder.files():
        if name.endswith(".parquet"):
            part = (folder / name).read(lambda file: pq.ParquetFile(file).read(["source_file", "source_row", "score"]))
            numbers = pc.index_in(part["source_file"], files).fill_null(len(files))
            addresses.append(address(numbers.to_numpy(), part["source_row"].to_numpy()))
            scores.append(part["score"].to_numpy())
    order = np.argsort(all_addresses := np.concatenate(addresses))
    return all_addresses[order], np.concatenate(scores)[order]
