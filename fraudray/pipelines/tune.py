"""`tune`: search a model's settings on the training rows, and publish the best as a model folder."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from fraudray import clock
from fraudray.errors import FraudrayError, suggestion
from fraudray.experiments.search import METHODS, Search
from fraudray.experiments.spaces import Range, extremes, load_space
from fraudray.models.bundle import MANIFEST
from fraudray.models.registry import DEFAULT_MODEL, configure
from fraudray.pipelines.equipment import Equipment
from fraudray.pipelines.searching import Rungs, run_search
from fraudray.pipelines.session import output_folder
from fraudray.pipelines.tally import DEFAULT_MAX_REJECTS
from fraudray.pipelines.tasks import Progress, no_progress, run_tasks
from fraudray.pipelines.train import KIND, Finishing, TrainResult, check_alert_rate
from fraudray.pipelines.training_rows import LabelledData
from fraudray.pipelines.trials import Bench
from fraudray.reading.listing import Paths, list_files
from fraudray.reading.span import Moment
from fraudray.reports.tuning import render_tuning
from fraudray.specs import Spec
from fraudray.storage.location import PathArg

TRIALS, REPORT = "trials.json", "trials.html"
_USUAL_TRIALS = 30
_MOST_FOLDS = 20


@dataclass(frozen=True)
class TuneResult:
    trained: TrainResult
    best: dict[str, Any]  # one of the trials
    trials: list[dict[str, Any]]


def tune(
    data: Paths,
    *,
    out: PathArg,
    spec: Spec | PathArg | None = None,
    model: str = DEFAULT_MODEL,
    trials: int | None = None,
    time_budget: str | float | None = None,
    space: Mapping[str, Any] | PathArg | None = None,
    search: str = "optuna",
    asha: bool = True,
    folds: int = 3,
    settings: Mapping[str, Any] | None = None,
    since: Moment | None = None,
    until: Moment | None = None,
    labels: Paths = (),
    label_time: str | None = None,
    labels_until: Moment | None = None,
    alert_rate: float | None = None,
    cpus: int = 1,
    gpus: int = 0,
    workers: int = 1,
    max_rejects: float = DEFAULT_MAX_REJECTS,
    overwrite: bool = False,
    address: str | None = None,
    verbose: bool = False,
    progress: Progress = no_progress,
) -> TuneResult:
    """Tune `model` on `data` and publish the best in `out`. `time_budget` is seconds, or text such as 30m."""
    settings, folder, seconds = dict(settings or {}), output_folder(out), _seconds(time_budget)
    seed = configure(model, settings)[0].families[0].seed
    check_alert_rate(alert_rate)
    if (search := search.lower()) not in METHODS:
        raise FraudrayError(f"There is no search '{search}'; {suggestion(search, METHODS)}")
    if (trials is not None and trials < 1) or not 1 <= folds <= _MOST_FOLDS:
        raise FraudrayError(f"--trials must be at least 1, and --folds from 1 to {_MOST_FOLDS}.")
    searching = Search(load_space(model, settings, space), search, seed)  # type: ignore[arg-type]
    trials = trials or searching.size or (None if seconds else _USUAL_TRIALS)
    equipment = Equipment.checked(extremes(model, settings, searching.space), workers, gpus, cpus)
    labelled = LabelledData.checked(
        list_files(data), spec, since, until, max_rejects, (labels, label_time, labels_until)
    )
    searched = {key: v.model_dump() if isinstance(v, Range) else v for key, v in searching.space.items()}
    method = {"model": model, "settings": settings, "space": searched, "search": search, "asha": asha, "folds": folds}

    with equipment.staged(folder, KIND, overwrite, labelled.locations, address, verbose, progress) as staging:
        staging.begin(labelled.plan | method)
        rows = labelled.build(staging.scratch, equipment.families, progress)
        finishing, delay = Finishing.of(labelled, rows, progress), labelled.spec.label_delay_span
        [cut] = run_tasks(
            lambda s: s.timeline().for_tuning(folds, delay=delay), [rows.store], "Cutting folds", progress
        )
        rungs = Rungs(model, settings, rows.store, cut, finishing.fold, Bench(equipment), asha)
        best = run_search(searching, rungs, trials, seconds, staging.done, progress).number
        table = [asdict(t) | {"average_precision": t.average_precision} for _, t in sorted(searching.trials.items())]
        record = method | {"best": best, "trials": table}
        (staging.result / TRIALS).write_json(record)
        (staging.result / REPORT).write_bytes(render_tuning(record).encode())
        members = configure(model, settings | searching.trials[best].settings)
        trained = finishing.fit(members, equipment, alert_rate, staging.result, folder)
        staging.publish(MANIFEST)
    if failed := [trial for trial in table if trial["error"]]:
        trained.warnings.append(f"{len(failed)} trial(s) failed. The first: {failed[0]['error']}")
    return TuneResult(trained, next(trial for trial in table if trial["number"] == best), table)


def _seconds(budget: str | float | None) -> float | None:
    if budget is None:
        return None
    try:
        text = str(budget)
        seconds = float(text) if text.replace(".", "", 1).isdigit() else clock.duration(text) / clock.SECOND
    except ValueError:
        seconds = 0
    if not seconds:
        raise FraudrayError(f"--time-budget '{budget}' is not a time above 0, such as 90s, 30m or 2h.")
    return seconds
