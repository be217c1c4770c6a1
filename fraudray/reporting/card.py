"""The model card, `card.html`. It is no part of the model's id or checksums."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import yaml

from fraudray import clock
from fraudray.config.specs import Spec
from fraudray.data.reading.values.card_numbers import mask_long_numbers
from fraudray.reporting.charts import Chart, Series, curve_charts, log_share_axis
from fraudray.reporting.measures.metrics import HEADLINES, Curve
from fraudray.reporting.pages import render

CARD = "card.html"
_FEW_FRAUDS = 100  # with fewer, the interval of a recall is about 0.2 wide


class Importance(NamedTuple):
    """How far a feature moves the log-odds."""

    name: str
    key: str | None  # the card or entity that it describes
    share: float  # of all features' mean absolute contributions, with the two classes weighted equally
    in_frauds: float  # the mean contribution
    in_others: float


@dataclass(frozen=True)
class Assessment:
    """What the card shows of the held-out rows, beyond the manifest's measures."""

    intervals: dict[str, list[float]]
    curve: Curve
    calibration: dict[str, Any]
    importances: Sequence[Importance]
    segments: dict[str, list[dict[str, Any]]]


def render_card(
    name: str, model_id: str, manifest: dict[str, Any], assessment: Assessment | None, warnings: Sequence[str]
) -> str:
    """The page of the model with this `manifest`. It has no `assessment` if it was imported without labels."""
    spec = Spec.model_validate(manifest["features"]["spec"])
    keys = spec.model_dump(mode="json", exclude_defaults=True, exclude={"thresholds"})  # which may be thousands
    lines = yaml.safe_dump(keys, sort_keys=False, allow_unicode=True)
    is_imported = "imported" in manifest["members"]
    limits = _limits_of_imported(manifest) if is_imported else _limits_of_trained(manifest, spec)
    shares: dict[str, float] = defaultdict(float)
    for feature in assessment.importances if assessment else ():
        shares[feature.key or ""] += feature.share
    return render(
        "card",
        name=name,
        model_id=model_id,
        manifest=manifest,
        spec=spec,
        spec_lines=mask_long_numbers(pa.array(lines.splitlines())).to_pylist(),
        assessment=assessment,
        key_shares=dict(sorted(shares.items(), key=lambda pair: -pair[1])),
        headlines=HEADLINES,
        charts=_charts(assessment) if assessment else [],
        is_imported=is_imported,
        limits=[*limits, *_limits(manifest, spec)],
        warnings=warnings,
        when=lambda time: clock.show(time, spec.timezone),
    )


def _charts(assessment: Assessment) -> list[Chart]:
    curve, bins = assessment.curve, [score_bin for score_bin in assessment.calibration["bins"] if score_bin["rows"]]
    reached = np.cumsum(curve.frauds + curve.others) > 0
    precision = Series("Precision", curve.recall[reached], curve.precision[reached])
    dots = Series(
        "Rows by score",
        [score_bin["predicted"] for score_bin in bins],
        [score_bin["observed"] for score_bin in bins],
        "dots",
    )
    axes = log_share_axis("Mean score"), log_share_axis("Share that were frauds")
    return [
        *curve_charts([precision], [Series("Recall", curve.false_positive_rate, curve.recall)]),
        Chart("Scores against frauds", *axes, [dots, Series("Perfect", [0, 1], [0, 1])]),
    ]


def _limits_of_imported(manifest: dict[str, Any]) -> Iterator[str]:
    yield "The model was trained outside fraudray, which does not know on which rows, and does not recalibrate it."
    if not manifest["validation"]:
        yield "Its quality was not measured. For that, import it with --data that has frauds and legitimate rows."
    else:
        yield (
            "The held-out rows are those of --data, which also set the threshold. If the model was trained on any of "
            "them, the figures here are too good."
        )
    if off := manifest["checks_off"]:
        yield f"Without --data, these checks are off when scoring: {'; '.join(off)}."


def _limits_of_trained(manifest: dict[str, Any], spec: Spec) -> Iterator[str]:
    yield (
        "The held-out rows also stopped the training and set the calibration and the threshold, so the figures here "
        "are somewhat optimistic. For an independent test, evaluate the model's scores of later rows."
    )
    if refitted := [name for name, parameters in manifest["members"].items() if parameters.get("refit")]:
        yield (
            f"The published {' and '.join(refitted)} was fitted again with the held-out rows. The figures, the "
            "calibration and the threshold are from the first fit, which had not learnt from them."
        )
    if dropped := [
        key for key, choice in manifest["training"]["choices"].get("entities", {}).items() if not choice["kept"]
    ]:
        yield (
            f"The past of these keys did not help on the latest rows, and the model does not use it: "
            f"{', '.join(dropped)}. It may miss an attack that shows only there."
        )
    if not spec.time:
        yield "The spec has no time, so the held-out rows are a random sample, and say nothing of drift."
    if spec.weight:
        yield "The held-out rows are weighted as the spec says, so their counts are sums of weights."
    if spec.label_applies:
        yield "Rows outside label_applies are scored, but the model was neither trained nor measured on such rows."


def _limits(manifest: dict[str, Any], spec: Spec) -> Iterator[str]:
    if spec.hindsight:
        yield (
            "With hindsight: day, features see the rest of each transaction's day. The model can score only whole "
            "days, and its figures do not compare with those of real-time scores."
        )
    if (frauds := manifest["validation"].get("frauds", _FEW_FRAUDS)) < _FEW_FRAUDS:
        yield f"Only {frauds:,} fraud(s) were held out, so the figures and the threshold are uncertain."
    if spec.time and not spec.uses_past:
        yield "The spec has no card or entity, so each row is scored without any past."
    if spec.uses_labels:
        yield f"Some features count frauds that are {spec.label_delay} old or more. Scoring needs current labels."
    if manifest["validation"]:
        yield "A fraud that was never reported counts as legitimate, in training and in these figures."
