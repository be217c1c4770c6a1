import os
import signal
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest

import fraudray
from fraudray.history import bucketing
from tests.support.helpers import NIGHT, QUICK, TRAIN_UNTIL, killing_one, scores_by_id

# A shell starts background jobs with Ctrl-C ignored, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def ray():
    """One private Ray, started the product's own guarded way, for every test that needs one."""
    with fraudray.ray_session("local"):
        yield


@pytest.fixture(scope="session")
def dumps(tmp_path_factory):
    """Daily files from 1 January to 11 March 2025."""
    folder = tmp_path_factory.mktemp("simulated") / "dumps"
    fraudray.simulate(out=folder, cards=500, days=70, seed=1)
    return folder


@pytest.fixture(scope="session")
def large_days(tmp_path_factory):
    """Four daily files, each so large that its rows are read from a cache where they lie."""
    folder = tmp_path_factory.mktemp("simulated") / "large"
    fraudray.simulate(out=folder, cards=25_000, days=4, seed=2)
    return folder


@pytest.fixture
def in_place(monkeypatch):
    """How many entries stayed in the cache, for each run in which any did."""
    monkeypatch.setattr("fraudray.scoring.stages.partition_count", lambda *_: 2)  # however many CPUs there are
    counts, make = [], bucketing.RowsInPlace
    monkeypatch.setattr(bucketing, "RowsInPlace", lambda *given: counts.append(len(given[1])) or make(*given))
    return counts


@pytest.fixture(scope="session")
def all_rows(dumps):
    return pd.read_parquet(dumps)


@pytest.fixture
def night(dumps):
    return pd.read_parquet(dumps / f"{NIGHT}.parquet")


@pytest.fixture(scope="session")
def model(ray, dumps, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained") / "model"
    fraudray.train(dumps, out=folder, until=TRAIN_UNTIL, settings=QUICK)
    return folder


@pytest.fixture(scope="session")
def full_run(model, dumps, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scored") / "everything"
    fraudray.score(dumps, model=model, out=folder, cold_start=True)
    return folder


@pytest.fixture(scope="session")
def reference(full_run):
    """Every row's score by id. No other way of scoring a row may give another."""
    return scores_by_id(full_run)


@pytest.fixture(scope="session")
def payments(tmp_path_factory):
    """A lake with entities, from 1 January to 9 February 2025. Its spec hardly waits for labels."""
    folder = tmp_path_factory.mktemp("payments") / "lake"
    fraudray.simulate(out=folder, layout="payments", cards=600, days=40, seed=3)
    (spec := folder / "spec.yaml").write_text(spec.read_text().replace("label_maturity: 30d", "label_maturity: 1d"))
    return folder


@pytest.fixture(scope="session")
def payments_model(ray, payments, tmp_path_factory):
    """With the features of every entity."""
    folder = tmp_path_factory.mktemp("payments") / "model"
    options = {"spec": payments / "spec.yaml", "labels": payments / "chargebacks", "labels_until": "2025-03-04"}
    fraudray.train(payments / "payments", out=folder, drop_entities=False, settings=QUICK, **options)
    return folder


@pytest.fixture(scope="session")
def deep_model(ray, dumps, tmp_path_factory):
    """Trained by two workers, one of which is killed after its second epoch."""
    folder = tmp_path_factory.mktemp("deep")
    seen = set()

    def has_checkpoint():
        """A second one shows that Ray has recorded the first."""
        with suppress(FileNotFoundError):  # Ray deletes old ones
            seen.update(folder.glob(".model.staging/scratch/*/fit-*/ray-train-*/*/state.pt"))
        return len(seen) > 1

    with killing_one("ray::RayTrainWorker", has_checkpoint):
        fraudray.train(dumps, out=folder / "model", until=TRAIN_UNTIL, model="clst", workers=2, settings={"r_maj": 20})
    return folder / "model"


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    """A folder with a tiny, untrained BERT, so that only one test needs the hub."""
    import torch
    from transformers import BertConfig, BertForSequenceClassification

    folder = tmp_path_factory.mktemp("encoder")
    torch.manual_seed(0)
    config = BertConfig(vocab_size=9, hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32)
    BertForSequenceClassification(config).save_pretrained(folder)  # with a head, as FinBERT has
    return folder


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture(scope="session")
def shared_data():
    if not os.environ.get("FRAUDRAY_DATA"):
        pytest.skip("FRAUDRAY_DATA does not point at the public data sets")
    return Path(os.environ["FRAUDRAY_DATA"]).resolve()
