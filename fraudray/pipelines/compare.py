"""`compare`: which model to run, judged on rows that none of them has seen."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from fraudray.errors import FraudrayError
from fraudray.experiments.design import Design, entrants_of
from fraudray.models.subsampled import subsampling_warnings
from fraudray.pipelines.comparing import Comparison
from fraudray.pipelines.equipment import Equipment
from fraudray.pipelines.session import output_folder
from fraudray.pipelines.tally import DEFAULT_MAX_REJECTS
from fraudray.pipelines.tasks import Progress, no_progress, run_tasks
from fraudray.pipelines.training_rows import LabelledData, TrainingRows
from fraudray.pipelines.trials import Bench
from fraudray.reading.listing import Paths, list_files
from fraudray.reading.span import Moment
from fraudray.reports.comparison import render_comparison
from fraudray.specs import Spec
from fraudray.storage.location import PathArg

RESULTS, REPORT = "results.json", "report.html"


@dataclass(frozen=True)
class CompareResult:
    out: str
    results: dict[str, Any]
    warnings: list[str]


def compare(
    data: Paths,
    *,
    models: str | Sequence[str],
    out: PathArg,
    spec: Spec | PathArg | None = None,
    samplers: str | Sequence[str] = (),
    repeats: int = 3,
    split: str | None = None,
    folds: int | None = None,
    test_share: float | None = None,
    label_delay: str | None = None,
    trials: int = 0,
    settings: Mapping[str, Any] | None = None,
    since: Moment | None = None,
    until: Moment | None = None,
    labels: Paths = (),
    label_time: str | None = None,
    labels_until: Moment | None = None,
    cpus: int = 1,
    gpus: int = 0,
    workers: int = 1,
    max_rejects: float = DEFAULT_MAX_REJECTS,
    overwrite: bool = False,
    address: str | None = None,
    verbose: bool = False,
    progress: Progress = no_progress,
) -> CompareResult:
    """Compare `models` on `data`, and write results.json and report.html in `out`. Lists may be comma-separated."""
    if trials < 0:
        raise FraudrayError("--trials cannot be negative.")
    entrants, folder = entrants_of(_listed(models), _listed(samplers), settings or {}, trials), output_folder(out)
    labelled = LabelledData.checked(
        list_files(data), spec, since, until, max_rejects, (labels, label_time, labels_until)
    )
    comparison = Comparison(entrants, Design.checked(labelled.spec, split, folds, repeats, test_share, label_delay))
    equipment = Equipment.checked(comparison.members(), workers, gpus, cpus)
    inputs = labelled.locations
    with equipment.staged(folder, "a comparison", overwrite, inputs, address, verbose, progress) as staging:
        staging.begin(labelled.plan | asdict(comparison))
        rows = labelled.build(staging.scratch, equipment.families, progress)
        run_tasks(TrainingRows.refuse_unreported_frauds, [rows], "Checking the latest labels", progress)
        results = comparison.run(rows.store, Bench(equipment), staging.done, progress)
        warnings = rows.warnings + [f"{name} failed: {error}" for name, error in results["failed"].items()]
        warnings += subsampling_warnings(equipment.families, results["folds"][0][-1]["rows"])
        if comparison.design.is_random and labelled.spec.time:
            warnings.append("A random split lets models learn from the future, so these figures flatter them.")
        results |= {"spec": labelled.spec.name, "inputs": labelled.plan["inputs"], "warnings": warnings}
        (staging.result / RESULTS).write_json(results)
        (staging.result / REPORT).write_bytes(render_comparison(results).encode())
        staging.publish(RESULTS)
    return CompareResult(str(folder), results, warnings)


def _listed(names: str | Sequence[str]) -> list[str]:
    joined = names if isinstance(names, str) else ",".join(names)
    return [name for name in joined.lower().replace(" ", "").split(",") if name]
