"""Running a `TrialPlan` on Ray Tune: its Tuner, searchers, ASHA scheduler and saved state."""

import logging
import math
import os
import signal
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from typing import Any
from unittest.mock import patch

import ray
from pyarrow import fs
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch
from ray.util.placement_group import PlacementGroup

from fraudray.arguments import Progress
from fraudray.data.storage.publishing import digest_of
from fraudray.errors import RunError
from fraudray.runtime.signals import deferring_signals
from fraudray.runtime.threads import share_cpus
from fraudray.training.trials import TrialLog, TrialPlan

_ONE_GOES_ON_IN = 3
_FAILURES_TO_GIVE_UP = 10
_SETTINGS = {
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "RAY_AIR_NEW_OUTPUT": "0",  # the new one prints even when told to be silent
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_FORCE_TRIAL_CLEANUP_S": "2",
}
_LOG = logging.getLogger(__name__)
_MONITOR: ContextVar["_Monitor"] = ContextVar("monitor")


def run_on_tune(plan: TrialPlan, progress: Progress) -> None:
    """Run the plan's trials until all have ended or the time is up. They leave their records in its workspace."""
    resources, done = plan.workspace.resources, plan.workspace.done
    needs = {"CPU": resources.workers * resources.cpus, "GPU": resources.gpus}
    at_once = resources.fits_at_once()
    # A trial with workers of its own only waits, and a CPU that it held could be the one that they need.
    bundle = needs if resources.workers == 1 else {"memory": 2**20}
    trainable = tune.with_resources(tune.with_parameters(_run_trial, plan=plan), tune.PlacementGroupFactory([bundle]))
    # A restored Tuner cannot change these. Where they differ a new one starts, and its trials find their records.
    name = f"tune-{digest_of([plan.count, bundle, at_once, ray.__version__])}"
    filesystem, tuner = _UnsavedFileSystem(done.parent.path, done.filesystem), None
    with patch.dict(os.environ, _SETTINGS), deferring_signals() as signals, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The reported value is ignored")  # Optuna's, when a trial starts again
        monitor = _Monitor(plan, progress, signals)
        token = _MONITOR.set(monitor)
        try:
            with suppress(Exception):  # there is no saved state, or a crash has cut it short
                tuner = tune.Tuner.restore(f"{done.name}/{name}", trainable, storage_filesystem=filesystem)
            run_config = tune.RunConfig(
                name=name,
                storage_path=done.name,
                storage_filesystem=filesystem,
                callbacks=[monitor],
                stop=monitor,
                failure_config=tune.FailureConfig(max_failures=1),
                verbose=0,
            )
            with _freeing_reservations() if resources.workers > 1 else nullcontext():
                (tuner or _new_tuner(plan, trainable, at_once, run_config)).fit()
        finally:
            _MONITOR.reset(token)


@contextmanager
def _freeing_reservations() -> Iterator[None]:
    """Afterwards, remove the placement groups that this job has made since.

    A trial that is ended in mid-fit leaves its workers' group, which would keep their CPUs from the final fit. Ray
    Train's own cleaner needs the dashboard, and a private Ray has none.
    """
    job, before = ray.get_runtime_context().get_job_id(), set(ray.util.placement_group_table())
    try:
        yield
    finally:
        for group in set(ray.util.placement_group_table()) - before:
            if group.endswith(job):  # a group's id ends with its job's
                ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID.from_hex(group)))


def _new_tuner(plan: TrialPlan, trainable: Any, at_once: int, run_config: Any) -> Any:
    config, space = tune.TuneConfig(num_samples=plan.count or -1, reuse_actors=True), {}
    if plan.search and not plan.search.is_grid:
        earlier = {trial.number: trial.settings for trial in plan.workspace.trials()}
        again = [earlier.get(number, {}) for number in range(max(earlier, default=-1) + 1)]
        config.search_alg = OptunaSearch(plan.search.suggest, "rank", "max", again, plan.search.sampler(len(again)))
        config.max_concurrent_trials = at_once
    else:
        space = {"number": tune.randint(0, plan.count)}
        config.search_alg = tune.search.BasicVariantGenerator([{"number": n} for n in range(plan.count or 0)], at_once)
    if plan.asha:
        config.scheduler = _Asha(
            "effort", "value", "max", _ONE_GOES_ON_IN**plan.steps, reduction_factor=_ONE_GOES_ON_IN
        )
    return tune.Tuner(trainable, param_space=space, tune_config=config, run_config=run_config)


def _run_trial(config: dict[str, Any], plan: TrialPlan) -> None:
    """Tune's trainable. It reports each step, even in mid-fit, and Tune ends it there if it has fallen behind."""
    share_cpus()
    reported = 0

    def report() -> None:
        nonlocal reported
        while reported < len(trial.rungs):
            reported += 1
            tune.report(_metrics(trial.rungs[:reported]) | {"done": reported == plan.steps})
        if trial.error:
            tune.report({"failed": True, "rank": 0, "done": True})

    try:
        trial = plan.trial_for(config)
        report()  # what an earlier attempt has on record
        while len(trial.rungs) < plan.steps and not trial.error:
            plan.advance(trial, report)
    except RunError as error:
        tune.report({"run_error": str(error), "rank": 0})


def _metrics(rungs: list[float]) -> dict[str, Any]:
    """What Tune is told of a trial. Values at different steps do not compare, so `rank` puts the furthest first."""
    effort = _ONE_GOES_ON_IN ** (len(rungs) - 1)  # ASHA judges trials at the powers of its factor
    return {"rungs": rungs, "value": rungs[-1], "effort": effort, "rank": len(rungs) + rungs[-1]}


class _Asha(ASHAScheduler):
    """Tune's ASHA, except that it never stops trial 0, and counts the trials of earlier attempts."""

    def on_trial_add(self, controller: Any, trial: Any) -> None:
        super().on_trial_add(controller, trial)
        rungs = trial.last_result.get("rungs", [])  # Tune restores its trials, but not its scheduler
        for step in range(len(rungs)):
            super().on_trial_result(controller, trial, _metrics(rungs[: step + 1]))

    def on_trial_result(self, controller: Any, trial: Any, result: dict[str, Any]) -> Any:
        decision = super().on_trial_result(controller, trial, result)
        return decision if trial.config["number"] else self.CONTINUE


class _Monitor(tune.Callback, tune.Stopper):
    """The driver's watch over the trials: it shows their progress, and says when Tune must end."""

    def __init__(self, plan: TrialPlan, progress: Progress, signals: list[int]) -> None:
        self.plan, self.progress, self.signals = plan, progress, signals
        self.spent = plan.workspace.done / "seconds-spent.json"
        self.last_running = time.monotonic()
        self.began = self.last_running - (self.spent.read_json() if self.spent.exists() else 0)
        self.ended, self.is_over = -1, False
        self.log, self.logged = TrialLog(plan), set[int]()
        self.run_error: str | None = None

    def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **_: Any) -> None:
        self.run_error = self.run_error or result.get("run_error")

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        record = self.plan.trial_for(trial.config)
        record.error = "Its process died; out of memory?"
        self.plan.workspace.save(record)

    def on_step_end(self, iteration: int, trials: Any, **_: Any) -> None:
        now, ended = time.monotonic(), [trial for trial in trials if trial.is_finished()]
        if len(ended) != self.ended or self.signals:
            self.ended = len(ended)
            self.spent.write_json(now - self.began)
            self.progress(self.plan.stage, self.ended, self.plan.count or 0)
            for number in sorted({trial.config["number"] for trial in ended} - self.logged):
                self.logged.add(number)
                if _LOG.isEnabledFor(logging.INFO) and (record := self.plan.workspace.trial(number)):
                    _LOG.info(self.log.line_for(record))
        if self.signals:
            signal.raise_signal(signal.SIGUSR1)  # on which Tune saves its state, ends its trials and returns
        if self.run_error:
            raise RunError(self.run_error)
        if any(trial.status == trial.RUNNING for trial in trials):
            self.last_running = now
        if now - self.last_running > self.plan.workspace.resources.wait_seconds:
            raise self.plan.workspace.resources.not_started()
        # Not before trial 0 has ended, so that the result is never worse than the defaults.
        if self.plan.search and any(trial.config["number"] == 0 for trial in ended):
            failed = sum(trial.status == trial.ERROR or "failed" in trial.last_result for trial in ended)
            self.is_over = now - self.began > (self.plan.seconds or math.inf)
            self.is_over |= failed == len(ended) >= _FAILURES_TO_GIVE_UP

    def stop_all(self) -> bool:
        return self.is_over

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def __reduce__(self) -> Any:
        """Tune pickles its callbacks, and a restored Tuner must get the monitor of the attempt that restores it."""
        return _current_monitor, ()


def _current_monitor() -> _Monitor:
    return _MONITOR.get()


class _UnsavedFileSystem(fs.SubTreeFileSystem):
    """A file system that Tune's pickles leave out, since it may hold a URI's keys. Only the driver uses it."""

    def __reduce__(self) -> Any:
        return fs.LocalFileSystem, ()
