"""The command line. It parses arguments and calls the public API, and nothing else."""

import sys
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer
from typer import Argument, Option

import fraudray
from fraudray import terminal

app = typer.Typer(
    help="Card-fraud training and batch scoring on Ray. Start with `fraudray demo`.",
    epilog="Exit status: 0 done; 2 you can fix it; 3 the dump is not there yet; 1 anything else.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they print local variables, which may hold card numbers
    context_settings={"help_option_names": ["-h", "--help"]},
)

Data = Annotated[list[str], Argument(metavar="DATA...", help="Parquet or CSV: files, folders, globs or URIs.")]
Out = Annotated[str, Option(metavar="DIR", help="The folder to write.")]
Model = Annotated[str, Option(metavar="DIR", help="A model folder from `train`.")]
Since = Annotated[str | None, Option(metavar="TIME", help="Rows from here on; earlier ones serve as history.")]
Until = Annotated[str | None, Option(metavar="TIME", help="Rows before this time.")]
Keep = Annotated[list[str] | None, Option(metavar="COLUMN", help="Copy this input column to the output.")]
ColdStart = Annotated[bool, Option("--cold-start", help="The data really begins here.")]
AllowGaps = Annotated[bool, Option("--allow-gaps", help="Accept a hole in the history, as after an outage.")]
Threshold = Annotated[float | None, Option(help="Alert from this score up, instead of the model's threshold.")]
MaxRejects = Annotated[float, Option(metavar="SHARE", help="Fail if more of the rows than this are unusable.")]
Parameters = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="A model parameter, such as seed=1.")
]
Reading = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="How these files are spelt: time_format, decimal...")
]
Spec = Annotated[
    str | None, Option(metavar="NAME|FILE", help="What the columns mean; else the built-in spec that matches.")
]
ModelName = Annotated[str, Option(metavar="NAME", help="See `fraudray models`. A+B is a soft vote; A:2+B weighs it.")]
AlertRate = Annotated[
    float | None, Option(metavar="SHARE", help="Alert on this share of rows, instead of for the best F1.")
]
Labels = Annotated[list[str] | None, Option(metavar="PATH", help="Labels by id, in place of the files' own.")]
LabelTime = Annotated[str | None, Option(metavar="COLUMN", help="In --labels: when each became known.")]
LabelsUntil = Annotated[
    str | None, Option(metavar="DATE", help="--labels lists every fraud known before this; the rest are legitimate.")
]
Reasons = Annotated[bool, Option(help="Give each alert its top three reasons.")]
AcceptDrift = Annotated[list[str] | None, Option(metavar="FEATURE", help="Publish although this input looks broken.")]
TrialCpus = Annotated[int, Option(help="CPUs for each trial, or for each of its workers.")]
TrialGpus = Annotated[int, Option(help="GPUs for each trial of a neural model, one a worker.")]
TrialWorkers = Annotated[int, Option(help="Data-parallel workers for each trial.")]
Gpus = Annotated[int | None, Option(help="GPUs for a neural model; else all that the cluster has.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier result in --out.")]
Address = Annotated[str | None, Option(metavar="HOST:PORT", help="Join this Ray cluster; else one starts here.")]
Verbose = Annotated[bool, Option("--verbose", "-v", help="Show Ray's own logs.")]


def _examples(*commands: str) -> str:
    return "\n\n".join(["Examples:", *(f"fraudray {command}" for command in commands)])


def pairs(settings: list[str] | None) -> dict[str, str]:
    if any("=" not in setting for setting in settings or ()):
        raise typer.BadParameter("write it as KEY=VALUE", param_hint="--set")
    return dict(setting.split("=", 1) for setting in settings or ())


def _call(verb: Callable[..., Any], options: dict[str, Any]) -> Any:
    """A command's options are its verb's, by name. One that was not given is left to the verb."""
    given = {name: value for name, value in options.items() if value is not None}
    with terminal.progress_bar() as progress:
        return verb(**given | {"settings": pairs(options["settings"])}, progress=progress)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"fraudray {fraudray.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


@app.command(epilog=_examples("demo", "demo --out /tmp/tour --overwrite"))
def demo(out: Out = "fraudray-demo", overwrite: Overwrite = False, verbose: Verbose = False) -> None:
    """Simulate, train, score and evaluate, in about a minute."""
    with terminal.progress_bar() as progress:
        result = fraudray.demo(out=out, overwrite=overwrite, verbose=verbose, progress=progress)
    terminal.show_simulated(result.simulated)
    terminal.show_trained(result.trained)
    terminal.show_scored(result.scored)
    terminal.show_evaluated(result.evaluated)


@app.command(epilog=_examples("simulate --out dumps --cards 5000 --days 180"))
def simulate(
    out: Out,
    cards: Annotated[int, Option(help="Cards, each making about two payments a day.")] = 1000,
    days: Annotated[int, Option(help="Days, one file each.")] = 120,
    start: Annotated[str, Option(metavar="DATE", help="The first day.")] = "2025-01-01",
    seed: Annotated[int, Option(help="The same seed gives the same rows.")] = 0,
    overwrite: Overwrite = False,
) -> None:
    """Write simulated, labelled transactions in the Sparkov layout."""
    terminal.show_simulated(
        fraudray.simulate(out=out, cards=cards, days=days, start=start, seed=seed, overwrite=overwrite)
    )


@app.command(
    epilog=_examples(
        "train fraudTrain.csv --out model",
        "train dumps --spec bank.yaml --until 2025-04-01 --alert-rate 0.005 --out model",
        "train dumps --model lightgbm+xgboost --workers 4 --set learning_rate=0.1 --out model",
        "train dumps --model gan-bert --cascade --gpus 2 --out model",
    )
)
def train(
    data: Data,
    out: Out,
    spec: Spec = None,
    model: ModelName = "lightgbm",
    settings: Parameters = None,
    cascade: Annotated[
        bool, Option("--cascade", help="Have a forest choose the few rows that a neural model scores.")
    ] = False,
    since: Since = None,
    until: Until = None,
    labels: Labels = None,
    label_time: LabelTime = None,
    labels_until: LabelsUntil = None,
    alert_rate: AlertRate = None,
    workers: Annotated[int, Option(help="Data-parallel training workers.")] = 1,
    gpus: Annotated[int, Option(help="Train a neural model on this many GPUs, one a worker.")] = 0,
    max_rejects: MaxRejects = 0.01,
    overwrite: Overwrite = False,
    address: Address = None,
    verbose: Verbose = False,
) -> None:
    """Train a model on labelled transactions."""
    terminal.show_trained(_call(fraudray.train, locals()))


@app.command(
    epilog=_examples(
        "tune dumps --trials 50 --out model",
        "tune dumps --model clst --space space.yaml --search grid --time-budget 2h --gpus 1 --out model",
    )
)
def tune(
    data: Data,
    out: Out,
    spec: Spec = None,
    model: ModelName = "lightgbm",
    trials: Annotated[int | None, Option(help="How many; else 30, the whole grid, or all that time allows.")] = None,
    time_budget: Annotated[str | None, Option(metavar="TIME", help="End the search after this long: 30m.")] = None,
    space: Annotated[str | None, Option(metavar="FILE", help="What to search, in YAML; else the model's own.")] = None,
    search: Annotated[str, Option(metavar="optuna|random|grid", help="How to choose each trial.")] = "optuna",
    asha: Annotated[bool, Option(help="Stop trials that fall behind.")] = True,
    folds: Annotated[int, Option(help="Later periods of the training rows that judge a trial.")] = 3,
    settings: Parameters = None,
    since: Since = None,
    until: Until = None,
    labels: Labels = None,
    label_time: LabelTime = None,
    labels_until: LabelsUntil = None,
    alert_rate: AlertRate = None,
    cpus: TrialCpus = 1,
    gpus: TrialGpus = 0,
    workers: TrialWorkers = 1,
    max_rejects: MaxRejects = 0.01,
    overwrite: Overwrite = False,
    address: Address = None,
    verbose: Verbose = False,
) -> None:
    """Search a model's settings, and train it with the best."""
    terminal.show_tuned(_call(fraudray.tune, locals()))


@app.command(
    epilog=_examples(
        "compare dumps --models lightgbm,xgboost,lightgbm+xgboost --repeats 3 --out comparison",
        "compare dumps --models lightgbm,clst --samplers none,smote --split rolling --label-delay 7d --out backtest",
    )
)
def compare(
    data: Data,
    models: Annotated[list[str], Option(metavar="A,B", help="See `fraudray models`.")],
    out: Out,
    spec: Spec = None,
    samplers: Annotated[list[str] | None, Option(metavar="A,B", help="Try each model with each of these.")] = None,
    repeats: Annotated[int, Option(help="Seeds for each model.")] = 3,
    split: Annotated[
        str | None, Option(metavar="NAME", help="time (the default), rolling, stratified or kfold.")
    ] = None,
    folds: Annotated[int | None, Option(help="Of a rolling (4) or kfold (5) split.")] = None,
    test_share: Annotated[
        float | None, Option(metavar="SHARE", help="Of the rows, in each test period; else 0.2, or 0.5 in all.")
    ] = None,
    label_delay: Annotated[
        str | None, Option(metavar="TIME", help="Train on no row this close before the test: 7d. Else the spec's.")
    ] = None,
    trials: Annotated[int, Option(help="First tune each model with this many trials, on training rows.")] = 0,
    settings: Parameters = None,
    since: Since = None,
    until: Until = None,
    labels: Labels = None,
    label_time: LabelTime = None,
    labels_until: LabelsUntil = None,
    cpus: TrialCpus = 1,
    gpus: TrialGpus = 0,
    workers: TrialWorkers = 1,
    max_rejects: MaxRejects = 0.01,
    overwrite: Overwrite = False,
    address: Address = None,
    verbose: Verbose = False,
) -> None:
    """Rank models on rows that none has seen; write results.json and report.html."""
    terminal.show_compared(_call(fraudray.compare, locals()))


@app.command(epilog=_examples("reproduce clst creditcard.csv --quick --out study"))
def reproduce(
    study: Annotated[str, Argument(metavar="STUDY", help="hybrid-voting, clst, xgboost-lstm or gan-bert.")],
    data: Data,
    out: Out,
    quick: Annotated[bool, Option("--quick", help="Shrink the study to minutes.")] = False,
    spec: Spec = None,
    settings: Parameters = None,
    cpus: TrialCpus = 1,
    gpus: TrialGpus = 0,
    overwrite: Overwrite = False,
    address: Address = None,
    verbose: Verbose = False,
) -> None:
    """Run a paper's experiments, under its own protocol and without leaks."""
    terminal.show_reproduced(_call(fraudray.reproduce, locals()))


@app.command(
    epilog=_examples(
        "score dumps/2025-04-30.parquet --history dumps --model model --out scores/2025-04-30",
        "score dumps --since 2025-04-01 --model model --out scores/april --keep amt",
        "score first_dump.csv --cold-start --model model --out scores/first",
    )
)
def score(
    data: Data,
    model: Model,
    out: Out,
    history: Annotated[list[str] | None, Option(metavar="PATH", help="Earlier dumps, read but not scored.")] = None,
    since: Since = None,
    until: Until = None,
    labels: Labels = None,
    label_time: LabelTime = None,
    labels_until: LabelsUntil = None,
    date: Annotated[str | None, Option("--date", metavar="DATE", help="The rows of this one day.")] = None,
    cold_start: ColdStart = False,
    allow_gaps: AllowGaps = False,
    threshold: Threshold = None,
    reasons: Reasons = True,
    accept_drift: AcceptDrift = None,
    keep: Keep = None,
    max_rejects: MaxRejects = 0.01,
    settings: Reading = None,
    gpus: Gpus = None,
    expect_rows: Annotated[bool, Option("--expect-rows", help="Exit 3 if the dump is missing or has no rows.")] = False,
    ready_marker: Annotated[str | None, Option(metavar="PATH", help="Exit 3 unless this file exists.")] = None,
    overwrite: Overwrite = False,
    address: Address = None,
    verbose: Verbose = False,
) -> None:
    """Give every transaction a fraud probability and an alert."""
    terminal.show_scored(_call(fraudray.score, locals()))


@app.command(epilog=_examples("backfill dumps --since 2025-03-01 --until 2025-04-01 --model model --out scores"))
def backfill(
    data: Data,
    model: Model,
    out: Annotated[str, Option(metavar="DIR", help="Gets a date=YYYY-MM-DD folder for each day.")],
    since: Annotated[str, Option(metavar="DATE", help="The first day.")],
    until: Annotated[str, Option(metavar="DATE", help="The day after the last.")],
    labels: Labels = None,
    label_time: LabelTime = None,
    labels_until: LabelsUntil = None,
    redo_stale: Annotated[
        bool, Option("--redo-stale", help="Redo days whose files, model or options changed.")
    ] = False,
    cold_start: ColdStart = False,
    allow_gaps: AllowGaps = False,
    threshold: Threshold = None,
    reasons: Reasons = True,
    accept_drift: AcceptDrift = None,
    keep: Keep = None,
    max_rejects: MaxRejects = 0.01,
    settings: Reading = None,
    gpus: Gpus = None,
    address: Address = None,
    verbose: Verbose = False,
) -> None:
    """Score a range of days from an archive, skipping those that are done."""
    terminal.show_backfilled(_call(fraudray.backfill, locals()))


@app.command(epilog=_examples("init transactions.csv --out bank.yaml", "init dumps --label chargeback"))
def init(
    data: Data,
    out: Annotated[str | None, Option(metavar="FILE", help="A new file for the spec; else it is printed.")] = None,
    label: Annotated[str | None, Option(metavar="COLUMN", help="The fraud label, if its name hides it.")] = None,
) -> None:
    """Propose a commented spec for a table of your own."""
    proposal = fraudray.init(data, out=out, label=label)
    terminal.show_warnings(proposal.warnings)
    typer.echo(f"Wrote {out}. Read it through, then train with --spec {out}." if out else proposal.text)


@app.command(
    epilog=_examples(
        "evaluate scores --labels fraudTest.csv --by state --review-cost 12 --out evaluation",
        "evaluate new --champion old --require-better --labels chargebacks.csv --labels-until 2025-06-01 --out duel",
    )
)
def evaluate(
    scores: Annotated[str, Argument(metavar="SCORES", help="A folder from `score`.")],
    labels: Annotated[list[str], Option(metavar="DATA...", help="Labelled transactions, or ids and labels.")],
    out: Out,
    more_labels: Annotated[list[str] | None, Argument(hidden=True, metavar="")] = None,  # --labels A B
    label_time: LabelTime = None,
    labels_until: LabelsUntil = None,
    data: Annotated[list[str] | None, Option(metavar="PATH", help="The scored files, if moved or remote.")] = None,
    by: Annotated[list[str] | None, Option(metavar="COLUMN", help="Also give results by this column.")] = None,
    k: Annotated[int, Option("--k", help="Cards that the team can check a day.")] = 100,
    review_cost: Annotated[float, Option(help="Of reviewing one alert, in the amounts' unit.")] = 5.0,
    champion: Annotated[str | None, Option(metavar="SCORES", help="Another model's scores, to compare with.")] = None,
    require_better: Annotated[bool, Option("--require-better", help="Exit 2 unless it beats the champion.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Judge scores against labels; write metrics.json and report.html."""
    options = {name: value for name, value in locals().items() if value is not None}
    options["labels"] = labels + options.pop("more_labels", [])
    terminal.show_evaluated(fraudray.evaluate(**options))


@app.command(epilog=_examples("models"))
def models() -> None:
    """List the models, and the parameters that --set can change."""
    for name, (summary, defaults) in fraudray.describe_models().items():
        typer.echo(f"{name}: {summary}")
        for key, value in defaults.items():
            typer.echo(f"  {key}={value}")


def main(arguments: Sequence[str] | None = None) -> None:
    run(app, arguments, "fraudray")


def run(command: typer.Typer, arguments: Sequence[str] | None = None, name: str | None = None) -> None:
    try:
        command(arguments, prog_name=name)
    except fraudray.FraudrayError as error:
        terminal.show_error(error)
        sys.exit(error.exit_status)
