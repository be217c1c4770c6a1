"""The accuracy that the README claims, with default settings. `make accuracy` measures the rest."""

import pandas as pd
import pytest

import fraudray

pytestmark = pytest.mark.usefixtures("ray")


@pytest.mark.slow
def test_sparkov(shared_data, tmp_path, out):
    past, future = (shared_data / f"sparkov/fraud{part}.parquet" for part in ("Train", "Test"))
    fraudray.train(past, out=tmp_path / "model")
    scored = fraudray.score(future, history=past, model=tmp_path / "model", out=out)
    assert scored.rows_scored == 569_950
    metrics = fraudray.evaluate(out, labels=future, out=tmp_path / "judged").metrics
    assert metrics["average_precision"] >= 0.985
    assert metrics["calibration"]["alerts"]["predicted"] == pytest.approx(metrics["precision"], abs=0.03)

    options = {"model": tmp_path / "model", "out": out, "overwrite": True, "cold_start": True}
    assert fraudray.score(shared_data / "samples/kaggle_fraudTest_head.csv", **options).rows_scored == 2145
    rows = pd.read_parquet(future, filters=[("is_fraud", "=", 0)])
    rows[rows["trans_date_trans_time"].str.startswith("2020-09-15")].to_parquet(tmp_path / "honest.parquet")
    cold = fraudray.score(tmp_path / "honest.parquet", **options)
    assert cold.alerts / cold.rows_scored < 0.02


@pytest.mark.slow
def test_european(shared_data, tmp_path, out):
    data, last_fifth = shared_data / "european", 145_248
    fraudray.train(data, until=last_fifth, out=tmp_path / "model")
    assert fraudray.score(data, model=tmp_path / "model", out=out).rows_scored == 284_807
    metrics = fraudray.evaluate(out, labels=data, out=tmp_path / "judged").metrics
    assert (metrics["rows"], metrics["frauds"]) == (56_962, 75)
    assert metrics["average_precision"] >= 0.77
    assert metrics["roc_auc"] >= 0.97
