"""`compare`: which model to run, judged on rows that none of them has seen."""

from dataclasses import asdict

from fraudray.api.public import BESIDE_OUT, verb
from fraudray.config.options.training import CompareOptions
from fraudray.reporting.comparison import render_comparison
from fraudray.runtime.tasks import run_tasks
from fraudray.training.comparing import CompareResult, Comparison, publish_results
from fraudray.training.experiments.design import Design, candidates_of
from fraudray.training.resources import TrainingResources
from fraudray.training.rows import LabelledData, TrainingRows
from fraudray.training.trials import Workspace


@verb(CompareOptions, versions_in=BESIDE_OUT)
def compare(options: CompareOptions) -> CompareResult:
    """Rank models on rows that none of them has seen, and write results.json and report.html.

    Returns
    -------
    CompareResult
        The content of results.json, whose `leaderboard` has the best model first.

    Raises
    ------
    FraudrayError
        The options or the data cannot be used, or every model failed.
    RunError
        The cluster or the object store went on failing, or a fit waited 15 minutes for its GPUs or CPUs.

    Examples
    --------
    >>> compared = fraudray.compare("dumps", models="lightgbm,xgboost", repeats=1, out="comparison")
    >>> compared.results["leaderboard"][0]["name"]
    """
    candidates = candidates_of(options)
    data = LabelledData.checked(options)
    comparison = Comparison(candidates, Design.checked(data.spec, options), drop_entities=options.drop_entities)
    resources = TrainingResources.checked(comparison.members(), options.workers, options.gpus, options.cpus)
    with resources.staged(options, "a comparison", data.locations) as staging:
        staging.begin(data.plan | asdict(comparison) | {"rows": options.sample_rows})
        limit = resources.sample_limit(options.sample_rows, for_trials=True)
        untested = comparison.design.untested
        rows = data.build(staging.scratch, resources.families, limit, options.progress, untested=untested)
        run_tasks(TrainingRows.refuse_unreported_frauds, [rows], "Checking the latest labels", options.progress)
        results = comparison.run(Workspace(rows.store, resources, staging.done), rows.features, options.progress)
        warnings = comparison.warnings(results, rows, resources.families)
        results |= {
            "spec": data.spec.name,
            "hindsight": data.spec.hindsight,
            "inputs": data.plan["inputs"],
            "warnings": warnings,
        }
        return publish_results(results, render_comparison(results), staging)
