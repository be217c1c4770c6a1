"""A team's own table from training to evaluation: text in a local spelling, currencies and derived columns."""

import numpy as np
import pandas as pd
import pytest

import fraudray
from fraudray import FraudrayError, Spec
from tests.support.helpers import NIGHT, QUICK, TRAIN_UNTIL, manifest_of

pytestmark = pytest.mark.usefixtures("ray")
TIME = "trans_date_trans_time"
KEYS = {"id": "id", "time": "at", "card": "pan", "amount": "price", "category": "kind", "label": "fraud"}
KEYS |= {"derive": {"price": "cents / 100", "fraud": "outcome = 'chargeback'"}}
RATES = {"currency": "currency", "rates": {"EUR": 1, "JPY": 0.01}}


@pytest.fixture(scope="module")
def lake(all_rows, tmp_path_factory):
    """One CSV file before the training period's end, and one for each later day, with day-first dates."""
    in_yen, folder = all_rows.index % 4 == 0, tmp_path_factory.mktemp("lake")
    rows = pd.DataFrame(
        {
            "id": all_rows["trans_num"],
            "at": pd.to_datetime(all_rows[TIME]).dt.strftime("%d/%m/%Y %H:%M:%S"),
            "pan": all_rows["cc_num"],
            "cents": (all_rows["amt"] * np.where(in_yen, 10_000, 100)).round().astype(int),
            "currency": np.where(in_yen, "jpy", "EUR"),
            "kind": all_rows["category"],
            "outcome": np.where(all_rows["is_fraud"], "chargeback", "settled"),
        }
    )
    for name, its_rows in rows.groupby(all_rows[TIME].str[:10].where(all_rows[TIME] >= TRAIN_UNTIL, "past")):
        its_rows.to_csv(folder / f"{name}.csv", index=False)
    return folder


def test_training_refuses_currencies_that_the_spec_does_not_name(lake, out):
    with pytest.raises(FraudrayError, match="currency"):
        fraudray.train(lake / "past.csv", spec=Spec(**KEYS), out=out)


def test_it_trains_scores_and_evaluates_in_the_reporting_currency(lake, all_rows, tmp_path, out):
    model = tmp_path / "model"
    trained = fraudray.train(lake / "past.csv", spec=Spec(**KEYS, **RATES), settings=QUICK, out=model)
    assert trained.frauds == all_rows["is_fraud"][all_rows[TIME] < TRAIN_UNTIL].sum()
    assert "at" in manifest_of(model)["features"]["spec"]["recorded_formats"]

    # 05/03/2025 could be either way round, so the format that training recorded decides.
    night = fraudray.score(lake / f"{NIGHT}.csv", history=lake, date=NIGHT, model=model, out=tmp_path / "night")
    assert night.rows_scored == all_rows[TIME].str.startswith(NIGHT).sum()

    fraudray.score(lake, since=TRAIN_UNTIL, model=model, out=out)
    queue = pd.read_csv(out / "_alerts.csv")
    assert set(queue["currency"]) == {"EUR"}
    np.testing.assert_allclose(queue["amount"], all_rows.set_index("trans_num")["amt"][queue["id"]], rtol=1e-6)

    metrics = fraudray.evaluate(out, labels=lake, out=tmp_path / "judged").metrics
    stolen = all_rows["amt"][(all_rows[TIME] >= TRAIN_UNTIL) & (all_rows["is_fraud"] == 1)].sum()
    assert (metrics["currency"], metrics["money"]["fraud_amount"]) == ("EUR", pytest.approx(stolen))
    assert " EUR</b>net saving" in (tmp_path / "judged/report.html").read_text()


def test_a_list_of_frauds_needs_no_label_key_and_groups_show_no_card(all_rows, tmp_path, out):
    rows, frauds, model = tmp_path / "rows.parquet", tmp_path / "frauds.csv", tmp_path / "model"
    all_rows.drop(columns="is_fraud").assign(note="ref:" + all_rows["cc_num"].astype(str)).to_parquet(rows)
    all_rows.loc[all_rows["is_fraud"] == 1, ["trans_num"]].to_csv(frauds, index=False)
    spec, labels = Spec(id="trans_num", time=TIME, amount="amt"), {"labels": frauds, "labels_until": "2025-04-01"}
    assert fraudray.train(rows, spec=spec, until=TRAIN_UNTIL, settings=QUICK, out=model, **labels).frauds > 50
    fraudray.score(rows, since=TRAIN_UNTIL, model=model, out=tmp_path / "scores")
    fraudray.evaluate(tmp_path / "scores", by="note", out=out, **labels)
    written = (out / "metrics.json").read_text() + (out / "report.html").read_text()
    assert "ref:[card]" in written and "99990000" not in written
