"""A spec's `aggregates`, from training to a night's reasons."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import yaml

import fraudray
from fraudray import FraudrayError, Spec
from fraudray.history import read_plan
from tests.support.declared import KEYS, assert_equal_to_sql, by_sql, transactions
from tests.support.helpers import QUICK

DECLINED = "status = 'declined'"
AGGREGATES = {
    "declines_2h": {"by": "device", "op": "count", "last": "2h", "where": DECLINED},
    "towns_5d": {"by": "device", "op": "distinct", "of": "town", "last": "5d"},
    "cards_30h": {"by": "device", "op": "distinct", "of": "pan", "last": "30h"},
    "riskiest_5d": {"by": "device", "op": "max", "of": "risk", "last": "5d", "where": DECLINED},
    "spread_9d": {"by": "device", "op": "std", "of": "amount", "last": "9d"},
    "last_risk": {"by": "card", "op": "last", "of": "doubled", "last": "3d"},
    "never": {"by": "card", "op": "count", "last": "1d", "where": "status = 'decline'"},
}
SPEC = Spec(**KEYS, aggregates=AGGREGATES)


@pytest.mark.slow
def test_a_night_with_a_busy_key_equals_the_backfill_and_plain_sql(ray, tmp_path, monkeypatch):
    frame, days, model = transactions(1, 4000, cards=60), tmp_path / "days", tmp_path / "model"
    expected = by_sql(frame, SPEC)
    frame["y"] = ((expected["declines_2h"] >= 4) | (frame["id"] % 97 == 0)).astype(int)
    days.mkdir()
    for day, rows in frame.groupby(frame["t"].dt.date):
        rows.to_parquet(days / f"{day}.parquet")
    trained = fraudray.train(days, spec=SPEC, out=model, settings=QUICK)
    assert [text for text in trained.warnings if "'where'" in text] == [
        "No training row meets the 'where' of the aggregate never. Check how the files spell its words."
    ]

    monkeypatch.setattr(read_plan, "ROWS_A_PARTITION", 180)  # so that the busy device's older rows are rolled up
    monkeypatch.setenv("FRAUDRAY_KEY", "a key for this test")
    table = fraudray.features(days, model=model, out=tmp_path / "table", cold_start=True).to_pandas()
    table = table.set_index(table["id"].astype(int))
    assert len(table) == len(frame)
    assert_equal_to_sql(table, frame, SPEC)

    night = {"data": days / "2025-01-14.parquet", "history": days, "model": model}
    tonight = fraudray.features(out=tmp_path / "tonight", **night).to_pandas()
    np.testing.assert_array_equal(tonight[list(AGGREGATES)], table.loc[tonight["id"].astype(int), list(AGGREGATES)])

    # A team's own model of one column and one aggregate, as the challenger.
    own = lightgbm.LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1)
    own.fit(expected[["declines_2h"]].assign(amount=frame["amount"]), frame["y"]).booster_.save_model(
        tmp_path / "own.txt"
    )
    fraudray.import_model(tmp_path / "own.txt", spec=SPEC, out=tmp_path / "own")
    for out in ("filling", "scores"):
        fraudray.score(out=tmp_path / out, shadow=tmp_path / "own", cache=tmp_path / "cache", **night)
    scores, uncached = (pd.read_parquet(tmp_path / out).sort_values("id") for out in ("scores", "filling"))
    np.testing.assert_array_equal(scores["score"], uncached["score"])
    served = table.loc[scores["id"].astype(int), ["declines_2h", "amount"]]
    np.testing.assert_allclose(scores["shadow_score"], own.predict_proba(served)[:, 1], atol=1e-5)
    alert = scores.iloc[scores["score"].argmax()]
    sentence = (
        f"{table.loc[int(alert['id']), 'declines_2h']:.0f} declined payments from this device in the last 2 hours"
    )
    assert sentence in str(alert["reasons"])
    assert fraudray.explain(str(alert["id"]), scores=tmp_path / "scores").verified


def test_a_filter_that_only_rows_without_a_label_meet_is_not_doubted(ray, out):
    frame = transactions(1, 2000, cards=60)
    spec = Spec(**KEYS, aggregates={"declines_2h": AGGREGATES["declines_2h"]}, label_applies="status <> 'declined'")
    trained = fraudray.train(frame.assign(y=(frame["id"] % 11 == 0).astype(int)), spec=spec, out=out, settings=QUICK)
    assert not [text for text in trained.warnings if "'where'" in text]


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({"op": "sum", "of": "fee"}, "has no column 'fee'"),
        ({"op": "count", "where": "state = 'declined'"}, "has no column 'state'"),
        ({"op": "max", "of": "town"}, "'town' is not a number"),
        ({"op": "count", "where": "amount + 1"}, "is not true or false"),
    ],
)
def test_an_aggregate_that_the_files_cannot_give_stops_training_at_once(declared, message, tmp_path):
    transactions(0, 200).to_csv(tmp_path / "rows.csv", index=False)
    entry = yaml.safe_dump({"by": "card", "last": "1h"} | declared, default_flow_style=True)
    (tmp_path / "spec.yaml").write_text(f"aggregates:\n  own: {entry}{yaml.safe_dump(KEYS)}")
    with pytest.raises(FraudrayError, match=f"line 2: 'aggregates.own.*{message}"):
        fraudray.train(tmp_path / "rows.csv", spec=tmp_path / "spec.yaml", out=tmp_path / "model")
