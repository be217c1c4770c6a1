"""`train`: from labelled transactions to a model folder."""

from dataclasses import replace

from fraudray.api.public import verb
from fraudray.config.options.training import TrainOptions
from fraudray.models.registry import configure
from fraudray.models.tracking.runs import log_model
from fraudray.training.holding_out import hold_out
from fraudray.training.model_folder import KIND, TrainResult, fit_model, publish_model
from fraudray.training.progress import Stopwatch
from fraudray.training.resources import TrainingResources
from fraudray.training.rows import LabelledData


@verb(TrainOptions)
def train(options: TrainOptions) -> TrainResult:
    """Train a model on labelled transactions, and publish it as a model folder.

    The latest rows are held out to stop the training, calibrate the scores and choose the threshold. All but
    the papers' networks are then fitted again with them. An entity that does not help on the latest rows is dropped.

    Returns
    -------
    TrainResult
        The model's id and threshold, and its measures on the held-out rows.

    Raises
    ------
    FraudrayError
        The options, the spec or the data cannot be used. Nothing is published.
    RunError
        The cluster or the object store went on failing, or a fit waited 15 minutes for its GPUs or CPUs.

    Examples
    --------
    >>> trained = fraudray.train("dumps", until="2025-02-15", out="model")
    >>> trained.validation["average_precision"]
    """
    options = replace(options, progress=(stopwatch := Stopwatch(options.progress)))
    members = configure(options.model, options.settings or {}, options.cascade)
    resources = TrainingResources.checked(members, options.workers, options.gpus)
    data = LabelledData.checked(options)
    with resources.staged(options, KIND, data.locations) as staging:
        staging.begin(data.plan)
        limit = resources.sample_limit(options.sample_rows)
        rows = data.build(staging.scratch, resources.families, limit, options.progress)
        split = hold_out(rows, options)
        model = fit_model(members, rows, split, resources, options)
        trained = publish_model(model, staging)
    trained.seconds.update(stopwatch.seconds())
    trained.warnings.extend(log_model(trained.out))
    return trained
