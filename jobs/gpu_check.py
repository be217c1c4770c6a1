"""Train and score on this cluster's GPUs, and check the scores against its CPUs'. Exits with 1 if they disagree.

ray job submit --working-dir . -- python jobs/gpu_check.py --out /shared/gpu-check
"""

from typing import Annotated, Any

import typer

import fraudray
from fraudray.api import cli
from fraudray.api.cli.commands import pairs
from fraudray.api.cli.scoring import show_scored
from fraudray.api.cli.terminal import progress_bar
from fraudray.api.cli.training import show_trained
from fraudray.data.storage.location import Location
from fraudray.models.networks.agreement import Agreement
from fraudray.runtime.resources import require
from fraudray.runtime.session import output_folder

DAYS, TRAIN_UNTIL = 80, "2025-03-01"
app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command()
def check(
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder to write.")],
    model: Annotated[str, typer.Option(metavar="NAME", help="A neural model.")] = "clst",
    settings: Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A model parameter.")] = None,
    gpus: Annotated[int, typer.Option(min=1, help="GPUs to train and score on.")] = 1,
    cards: Annotated[int, typer.Option(help="Simulated cards, each with about 160 rows.")] = 5000,
) -> None:
    """The rows are simulated. A later check replaces what an earlier one left in --out."""
    data, folder, on_gpu, on_cpu = (str(output_folder(out) / name) for name in ("data", "model", "on-gpu", "on-cpu"))
    with progress_bar() as progress, fraudray.ray_session():
        common: dict[str, Any] = {"overwrite": True, "progress": progress}
        require("GPU", gpus, "--gpus", progress)
        fraudray.simulate(out=data, cards=cards, days=DAYS, overwrite=True)
        trained = fraudray.train(
            data, out=folder, until=TRAIN_UNTIL, model=model, settings=pairs(settings), gpus=gpus, **common
        )
        results = [
            fraudray.score(data, model=folder, out=output, since=TRAIN_UNTIL, gpus=count, **common)
            for output, count in ((on_gpu, gpus), (on_cpu, 0))
        ]
    show_trained(trained)
    for result in results:
        show_scored(result)
    cpu, gpu = (Location.parse(its).read_parquet().sort_by("trans_num")["score"].to_numpy() for its in (on_cpu, on_gpu))
    agreement = Agreement.of(cpu, gpu, trained.threshold)
    typer.echo(f"GPU against CPU: {agreement}")
    raise typer.Exit(0 if agreement.holds else 1)


cli.run(app)
