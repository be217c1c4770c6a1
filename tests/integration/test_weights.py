"""The spec's `weight`, from training to evaluation."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

import fraudray
from fraudray import FraudrayError, Spec
from tests.support.helpers import QUICK, TRAIN_UNTIL

pytestmark = pytest.mark.usefixtures("ray")
KEYS = {"id": "trans_num", "time": "trans_date_trans_time", "amount": "amt", "label": "is_fraud"}


def test_weights_reach_training_and_evaluation_and_scoring_does_without(all_rows, tmp_path, out):
    rows, bare = tmp_path / "rows.parquet", tmp_path / "bare.parquet"
    weighted = all_rows.assign(weight=np.where(all_rows["is_fraud"] == 1, 0.25, 1))
    weighted.to_parquet(rows)
    all_rows.to_parquet(bare)
    spec = Spec(**KEYS, weight="1 / weight")
    model = fraudray.train(rows, spec=spec, until=TRAIN_UNTIL, settings=QUICK, out=tmp_path / "model")
    assert model.validation["frauds"] >= 4 * 50 and model.validation["frauds"] % 4 == 0
    scored = fraudray.score(bare, since=TRAIN_UNTIL, model=model.out, out=tmp_path / "scores")
    with pytest.raises(FraudrayError, match=r"The weight \(1 / weight\) is empty"):
        fraudray.evaluate(scored.out, labels=bare, out=out)
    scored = fraudray.score(rows, since=TRAIN_UNTIL, model=model.out, out=tmp_path / "again")
    metrics = fraudray.evaluate(scored.out, labels=rows, champion=scored.out, out=out).metrics
    assert (metrics["champion"]["rows"], metrics["champion"]["frauds"]) == (metrics["rows"], metrics["frauds"])
    judged = pd.read_parquet(scored.out).merge(weighted, on="trans_num")
    weights, labels = 1 / judged["weight"], judged["is_fraud"]
    assert metrics["average_precision"] == pytest.approx(
        average_precision_score(labels, judged["score"], sample_weight=weights)
    )
    assert metrics["frauds"] == 4 * labels.sum()
    assert np.average(judged["score"], weights=weights) > 2 * labels.mean()


@pytest.mark.parametrize(("weight", "message"), [("amt - 50", "is negative"), ("1 / share", "share.*weight reads it")])
def test_bad_weights_are_refused(weight, message, dumps, out):
    with pytest.raises(FraudrayError, match=f"(?s){message}"):
        fraudray.train(dumps, spec=Spec(**KEYS, weight=weight), settings=QUICK, out=out)
