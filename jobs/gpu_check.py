"""Prove a GPU host: train every neural model and XGBoost on it, check them against its CPUs, and time them.

ray job submit --working-dir . -- python jobs/gpu_check.py --out /shared/gpu-check

It exits with 1 if any score differs by over 1e-3, or if XGBoost learns less on the GPU.
"""

import shutil
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
import typer

import fraudray
from fraudray.api import cli
from fraudray.api.cli.commands import pairs
from fraudray.api.cli.terminal import progress_bar
from fraudray.arguments import Progress
from fraudray.data.storage.location import Location
from fraudray.extras import require_extras
from fraudray.models.bundle import Bundle, load_bundle
from fraudray.models.neural import networks_in
from fraudray.models.registry import MODELS
from fraudray.runtime.resources import device_for, on_a_gpu_node, require
from fraudray.runtime.session import output_folder

DAYS, TRAIN_UNTIL, COMPARED_SINCE = 80, "2025-03-08", "2025-03-12"
TOLERANCE = 1e-3
PRECISION_TOLERANCE = 0.02  # a GPU draws other columns for each tree, as another seed would
# Only `clst` trains in full. Three epochs are enough to give the others weights that a wrong kernel would show in.
BRIEF = {"epochs": 3}
CHECKS: dict[str, dict[str, Any]] = {
    "clst": {},
    "lstm": BRIEF,
    "mlp": BRIEF,
    "tabnet": BRIEF,
    "xgb-lstm": BRIEF | {"trees": 100},
    "gan-bert": BRIEF | {"sampler": "none"},
    "attention": BRIEF,
    "cascade": BRIEF | {"screen.trees": 100},
    "xgboost": {},
}
COLUMNS = ("Model", "From the CPU", "Alerts that differ", "Rows/s, whole run", "GPU busy", "Rows/s, network", "Train")
app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


class BusyShare:
    """An actor that watches its node's GPUs."""

    def start(self) -> None:
        query = ["nvidia-smi", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--loop-ms=200"]
        self.watch = subprocess.Popen(query, stdout=subprocess.PIPE, text=True) if shutil.which(query[0]) else None

    def stop(self) -> str:
        if not self.watch:
            return "unknown"
        self.watch.terminate()
        samples = [int(word) for word in self.watch.communicate()[0].split() if word.isdigit()]
        return f"{np.mean(samples):.0f}%" if samples else "unknown"


def network_speed(bundle: Bundle, device: str) -> tuple[str, float]:
    """The GPU's name, and the rows a second of the model's network alone, with the copy to the GPU."""
    [stored] = networks_in(bundle.predictor)
    loaded = stored.on(device)
    columns = np.zeros((stored.layout.width, 4 * loaded.batch_size), np.float32)
    loaded.margins(columns)  # loads the kernels
    started, rows = time.perf_counter(), 0
    while time.perf_counter() - started < 1:
        rows += len(loaded.margins(columns))
    return str(loaded.device), rows / (time.perf_counter() - started)


def untrained_encoder(folder: str) -> str:
    """A small BERT, so that the check downloads nothing."""
    from transformers import BertConfig, BertModel, logging

    logging.disable_progress_bar()
    shape = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 512}
    BertModel(BertConfig(vocab_size=9, **shape)).save_pretrained(folder)
    return folder


@dataclass(frozen=True)
class Host:
    """The cluster that is checked, with its simulated rows."""

    out: Location
    gpus: int
    progress: Progress
    gpu_names: set[str] = field(default_factory=set)

    def check_trees(self, name: str, options: dict[str, Any]) -> bool:
        """Print a line on trees from the GPU and from the CPUs, and say whether they are as good. CPUs score both."""
        common: dict[str, Any] = {"overwrite": True, "progress": self.progress}
        precisions, results = [], []
        for place, gpus in (("gpu", self.gpus), ("cpu", 0)):
            out = str(self.out / name / f"on-{place}")
            trained = fraudray.train(str(self.out / "data"), out=out, until=TRAIN_UNTIL, gpus=gpus, **options | common)
            seconds = sum(spent for stage, spent in trained.seconds.items() if stage.startswith("Fitting"))
            precisions.append(trained.validation["average_precision"])
            results.append(f"{precisions[-1]:.4f} after {seconds:.0f} s of fitting on the {place.upper()}")
        typer.echo(f"{name:>8}  Held-out average precision {', and '.join(results)}")
        return bool(precisions[0] >= precisions[1] - PRECISION_TOLERANCE)

    def check_network(self, name: str, options: dict[str, Any]) -> bool:
        """Print the model's line of the table, and say whether the GPU agrees with the CPU."""
        import ray

        data, model = str(self.out / "data"), str(self.out / name / "model")
        on_gpu, on_cpu = self.out / name / "on-gpu", self.out / name / "on-cpu"
        common: dict[str, Any] = {"overwrite": True, "progress": self.progress}
        watcher = ray.remote(num_cpus=0, **on_a_gpu_node())(BusyShare).remote()
        started = time.monotonic()
        fraudray.train(data, out=model, until=TRAIN_UNTIL, gpus=self.gpus, **options, **common)
        training_seconds = time.monotonic() - started

        ray.get(watcher.start.remote())
        started = time.monotonic()
        try:
            scored = fraudray.score(data, model=model, out=str(on_gpu), cold_start=True, gpus=self.gpus, **common)
        finally:
            seconds, busy = time.monotonic() - started, ray.get(watcher.stop.remote())
        timing = ray.remote(num_cpus=0, num_gpus=1)(network_speed)
        gpu_name, speed = ray.get(timing.remote(load_bundle(Location.parse(model)), device_for(1)))

        fraudray.score(data, model=model, out=str(on_cpu), since=COMPARED_SINCE, gpus=0, **common)
        cpu, gpu = (run.read_parquet().select(["trans_num", "score", "alert"]).to_pandas() for run in (on_cpu, on_gpu))
        both = cpu.merge(gpu, on="trans_num", how="left", suffixes=("_cpu", "_gpu"))
        difference = np.abs(both["score_cpu"].to_numpy() - both["score_gpu"].to_numpy()).max()
        alerts = f"{sum(both['alert_cpu'] != both['alert_gpu']):,} of {both['alert_cpu'].sum():,}"
        figures = [f"{scored.rows_scored / seconds:,.0f}", busy, f"{speed:,.0f}", f"{training_seconds:.0f} s"]
        for warning in scored.warnings:
            if "GPU" in warning:
                typer.echo(warning, err=True)
        self.gpu_names.add(gpu_name)
        show([name, f"{difference:.1e}", alerts, *figures])
        return bool(difference <= TOLERANCE)


def show(cells: Sequence[str]) -> None:
    typer.echo("  ".join(cell.rjust(max(len(column), 8)) for cell, column in zip(cells, COLUMNS, strict=True)))


@app.command()
def check(
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder to write.")],
    model: Annotated[list[str] | None, typer.Option(metavar="NAME", help=f"Of {', '.join(CHECKS)}; else all.")] = None,
    settings: Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A model parameter.")] = None,
    encoder: Annotated[str | None, typer.Option(metavar="NAME", help="For gan-bert; else a small BERT.")] = None,
    gpus: Annotated[int, typer.Option(min=1, help="GPUs to train and score on.")] = 1,
    cards: Annotated[int, typer.Option(help="Simulated cards, each with about 160 rows.")] = 6000,
) -> None:
    """The rows are simulated. A later check replaces what an earlier one left in --out."""
    families = {name: "clst" if name == "cascade" else name for name in model or CHECKS}
    if unknown := [name for name in families if name not in CHECKS]:
        raise fraudray.FraudrayError(f"There is no check of '{unknown[0]}'. Choose from {', '.join(CHECKS)}.")
    require_extras(sorted({extra for family in families.values() for extra in MODELS[family].extras}), "This check")
    wrong = []
    with progress_bar() as progress, fraudray.ray_session(), tempfile.TemporaryDirectory() as scratch:
        require("GPU", gpus, "--gpus", progress)
        host = Host(output_folder(out), gpus, progress)
        fraudray.simulate(out=str(host.out / "data"), cards=cards, days=DAYS, overwrite=True)
        show(COLUMNS)
        for name, family in families.items():
            own = {"encoder": encoder or untrained_encoder(scratch)} if name == "gan-bert" else {}
            options = {"model": family, "cascade": name == "cascade", "settings": CHECKS[name] | own | pairs(settings)}
            if not (host.check_network if MODELS[family].is_neural else host.check_trees)(name, options):
                wrong.append(name)
    for gpu_name in sorted(host.gpu_names):
        typer.echo(gpu_name)
    limits = f"within {TOLERANCE:g} in a network's scores and {PRECISION_TOLERANCE:g} in XGBoost's average precision"
    if wrong:
        typer.echo(f"The GPU's results are NOT the CPU's for {', '.join(wrong)}, {limits}.")
        raise typer.Exit(1)
    typer.echo(f"The GPU's results are the CPU's, {limits}.")


if __name__ == "__main__":
    cli.run(app)
