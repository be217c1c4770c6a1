"""`reproduce`: a paper's experiments, under its own protocol and without leaks. It never yields a model."""

from dataclasses import asdict

from fraudray.api.public import BESIDE_OUT, verb
from fraudray.config.options.training import ReproduceOptions
from fraudray.reporting.study import render_study
from fraudray.training.comparing import CompareResult, publish_results
from fraudray.training.papers.reproducing import StudyPlan
from fraudray.training.resources import TrainingResources


@verb(ReproduceOptions, versions_in=BESIDE_OUT)
def reproduce(options: ReproduceOptions) -> CompareResult:
    """Run a paper's experiments on each data set given, under its own protocol and without leaks.

    It writes results.json and report.html, and never a model.

    Returns
    -------
    CompareResult
        The content of results.json: for each experiment, the paper's figures beside both of ours.

    Raises
    ------
    FraudrayError
        The study is unknown, an extra is missing, or the data cannot be used.
    RunError
        The cluster or the object store went on failing, or a fit waited 15 minutes for its GPUs or CPUs.

    Examples
    --------
    >>> study = fraudray.reproduce("clst", "creditcard.csv", quick=True, out="study")
    >>> study.results["experiments"][0]["table"]
    """
    plan = StudyPlan.checked(options)
    members = [member for comparison in plan.comparisons for member in comparison.members()]
    resources = TrainingResources.checked(members, gpus=options.gpus, cpus=options.cpus)
    with resources.staged(options, "a study", plan.data_sets[0].locations) as staging:
        comparisons, data = list(map(asdict, plan.comparisons)), [data_set.plan for data_set in plan.data_sets]
        staging.begin({"comparisons": comparisons, "quick": options.quick, "data": data})
        results = plan.run(resources, staging, options.progress)
        return publish_results(results, render_study(results), staging)
