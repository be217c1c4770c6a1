"""The parts that score a simulated payments lake, with the features of four entities and with the card's alone."""

from collections.abc import Callable, Mapping
from datetime import date, timedelta
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import yaml

import fraudray
from benchmarks.speed.bench import SMALL_STORE, Bench, Job
from benchmarks.speed.layouts import made
from benchmarks.speed.measuring import run
from tools.timings import Run

CARDS, DAYS, START = 620_000, 31, date(2025, 1, 1)  # about 20M rows
HISTORY_DAYS = 20  # which gives the night the size of Sparkov's
_LONG_CARDS, _LONG_DAYS = 200_000, 96  # 90 days before the late rows of two nights
_TRAINING_CARDS, _TRAINING_DAYS = 3000, 100
AGGREGATES = {
    "declines_10m": {"by": "device", "op": "count", "last": "10m", "where": "status = 'declined'"},
    "countries_3d": {"by": "card", "op": "distinct", "of": "country", "last": "3d"},
    "largest_7d": {"by": "customer", "op": "max", "of": "amount", "last": "7d"},
    "payments_10m": {"by": "card", "op": "count", "last": "10m"},
    "spent_2d": {"by": "ip", "op": "sum", "of": "amount", "last": "2d"},
    "mean_6h": {"by": "merchant", "op": "mean", "of": "amount", "last": "6h"},
    "smallest_1h": {"by": "device", "op": "min", "of": "amount", "last": "1h"},
    "spread_14d": {"by": "card", "op": "std", "of": "amount", "last": "14d"},
    "last_abroad": {"by": "customer", "op": "last", "of": "amount", "last": "14d", "where": "abroad"},
    "since_decline": {"by": "card", "op": "seconds_since", "last": "7d", "where": "status = 'declined'"},
}
# What each model changes in the lake's spec.
_MODELS: dict[str, dict[str, object]] = {
    "card": {"entities": {}},
    "entities": {},
    "aggregates": {"aggregates": AGGREGATES},
    "attention": {},
}
_TRAINING = {"attention": {"model": "attention", "cascade": True}}  # where it is not the default


def _lake(folder: Path, cards: int, days: int) -> Path:
    if not folder.exists():
        print(fraudray.simulate(out=folder, layout="payments", cards=cards, days=days, start=START), flush=True)
    return folder


def training_lake(bench: Bench) -> Path:
    return _lake(bench.out / "payments-training", max(round(_TRAINING_CARDS * bench.scale), 600), _TRAINING_DAYS)


def scoring_lake(bench: Bench) -> Path:
    return _lake(bench.out / "payments", round(CARDS * bench.scale), DAYS)


def payments_model(bench: Bench, kind: str, changes: Mapping[str, object] | None = None) -> Path:
    """Trained on a small lake. It keeps every entity, whether or not that helps."""
    if not (model := bench.out / f"payments-{kind}").exists():
        lake = training_lake(bench)
        spec = yaml.safe_load((lake / "spec.yaml").read_text())
        spec = fraudray.Spec.model_validate(spec | dict(changes or _MODELS[kind]))
        labels = {"labels": lake / "chargebacks", "labels_until": START + timedelta(_TRAINING_DAYS + 30)}
        options = {"drop_entities": False, **labels, **_TRAINING.get(kind, {})}
        fraudray.train(lake / "payments", spec=spec, out=model, **options)  # type: ignore[arg-type]
    return model


def _scoring(bench: Bench, kind: str, changes: Mapping[str, object] | None = None) -> tuple[Callable[..., Job], Path]:
    """A maker of jobs, and the lake's payments."""
    model = payments_model(bench, kind, changes)
    return partial(bench.job, model=model, cold_start=True), scoring_lake(bench) / "payments"


def _last_days(bench: Bench) -> list[Path]:
    """The folders that the last two nights read."""
    return sorted((scoring_lake(bench) / "payments").iterdir())[-HISTORY_DAYS - 2 :]


def _rival(bench: Bench) -> Callable[[], Run]:
    module = ["-m", "benchmarks.rivals.with_entities"]
    if not (model := bench.out / "payments-reference.txt").exists():
        run([*module, "fit", model, training_lake(bench)])
    return lambda: run([*module, "score", model, bench.fresh(), *_last_days(bench)[1:]])


def cached_night(
    bench: Bench, kind: str, changes: Mapping[str, object] | None = None, **options: object
) -> Callable[[], Run]:
    """The lake's last night, with the cache of the night before. A new `kind` of model needs its `changes`."""
    job, days = _scoring(bench, kind, changes)[0], _last_days(bench)
    tonight = partial(job, days[-1], history=days[1:-1], **options)
    return partial(bench.running, bench.cached(tonight, job(days[-2], history=days[:-2])))


def payments_night(bench: Bench) -> None:
    models = {"The card alone": "card", "With four entities": "entities", "And ten declared aggregates": "aggregates"}
    works = {name: cached_night(bench, kind) for name, kind in models.items()}
    bench.compare("payments_night", works | {"Polars, with four entities": _rival(bench)})


def attention_night(bench: Bench) -> None:
    models = {"`lightgbm`": "entities", "`attention`, with `--cascade`": "attention"}
    bench.compare("attention_night", {name: cached_night(bench, kind) for name, kind in models.items()})


def payments_lookback(bench: Bench) -> None:
    """A lake with a third of the cards, which holds each look-back whole."""
    days = sorted(
        (_lake(bench.out / "payments-long", round(_LONG_CARDS * bench.scale), _LONG_DAYS) / "payments").iterdir()
    )

    def night(kind: str, changes: Mapping[str, object] | None = None) -> Callable[[], Run]:
        job = partial(bench.job, model=payments_model(bench, kind, changes))
        tonight = partial(job, days[-1], history=days[:-1])
        return partial(bench.running, bench.cached(tonight, job(days[-2], history=days[:-2])))

    works = {"A look-back of 30 days": night("entities"), "Of 90 days": night("entities-90d", {"lookback": "90d"})}
    uncached = partial(bench.job, days[-1], history=days[:-1], model=payments_model(bench, "entities-90d"))
    bench.compare("payments_lookback", works | {"The same without a cache": partial(bench.whole, uncached)})


def _with_busy_merchant(payments: Path, folder: Path) -> None:
    random, busiest = np.random.default_rng(0), None
    for file in sorted(payments.rglob("*.parquet")):
        rows = pq.ParquetFile(file).read()
        busiest = busiest or rows["merchant_id"][0]
        merchants = pc.if_else(random.random(len(rows)) < 1 / 3, busiest, rows["merchant_id"])
        (folder / file.parent.name).mkdir(exist_ok=True)
        rows = rows.set_column(rows.column_names.index("merchant_id"), "merchant_id", merchants)
        pq.write_table(rows, folder / file.relative_to(payments))


def payments_backfill(bench: Bench) -> None:
    (card, payments), (entities, _) = _scoring(bench, "card"), _scoring(bench, "entities")
    busy = made(bench.out / "payments-busy", partial(_with_busy_merchant, payments))
    jobs = {
        "The card alone": partial(card, payments),
        "With four entities": partial(entities, payments),
        "The same with a third of the rows at one merchant": partial(entities, busy),
    }
    works = {name: partial(bench.whole, job, SMALL_STORE) for name, job in jobs.items()}
    bench.compare("payments_backfill", works)
