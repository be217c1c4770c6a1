import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

import fraudray
from fraudray.config.specs import load_spec


def test_the_seed_decides_the_rows(tmp_path):
    tables = []
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        fraudray.simulate(out=tmp_path / name, cards=30, days=5, seed=seed)
        tables.append(pd.read_parquet(tmp_path / name))
    assert tables[0].equals(tables[1])
    assert not tables[0].equals(tables[2])


def test_each_file_is_one_day(dumps):
    files = sorted(dumps.glob("*.parquet"))
    assert len(files) == 70
    for file in files[::10]:
        assert set(pd.read_parquet(file)["trans_date_trans_time"].str[:10]) == {file.stem}


def test_fraud_is_rare_overlaps_with_honest_spending_and_spares_most_new_cards(all_rows):
    assert all_rows["trans_num"].is_unique
    assert 0.002 < all_rows["is_fraud"].mean() < 0.01
    assert 0.02 < average_precision_score(all_rows["is_fraud"], all_rows["amt"]) < 0.3
    first = all_rows.groupby("cc_num").first()
    new = first[first["trans_date_trans_time"] > "2025-01-15"]
    assert len(new) > 30
    assert new["is_fraud"].mean() < 0.1


def test_the_payments_lake_has_late_rows_and_a_feed_with_reversals(tmp_path):
    result = fraudray.simulate(out=tmp_path / "lake", layout="payments", cards=600, days=40, seed=3)
    rows, feed = (pd.read_parquet(tmp_path / "lake" / name) for name in ("payments", "chargebacks"))
    assert len(rows) == rows.txn_id.nunique() == result.rows
    lateness = (pd.to_datetime(rows.dt.astype(str), utc=True) - rows.auth_time.dt.floor("D")).dt.days
    assert set(lateness) == {0, 1, 2, 3}
    assert (lateness > 0).mean() < 0.02
    events = feed.merge(rows, on="txn_id", suffixes=("", "_of_payment"), validate="many_to_one")
    assert len(events) == len(feed)
    assert set(zip(events.status_of_payment, events.type, strict=True)) == {("approved", "purchase")}
    assert (pd.to_datetime(events.chargeback_date, utc=True) > events.auth_time).all()
    latest = events.sort_values("chargeback_date").groupby("txn_id").status.last()
    assert (latest == "opened").sum() == result.frauds > (latest == "reversed").sum() > 0
    cards_on_device = rows.groupby("device_id").card_token.transform("nunique")
    assert (cards_on_device[rows.txn_id.isin(feed.txn_id)] > 5).mean() > 10 * (cards_on_device > 5).mean()
    spec = load_spec(tmp_path / "lake" / "spec.yaml")
    assert set(spec.input_columns) <= set(rows)
    assert set(spec.rates) == set(rows.currency)


def test_fraudsters_return_to_zones_that_many_honest_people_share(payments, out):
    fraudray.simulate(out=out, layout="people", cards=600, days=40, seed=3)
    rows, feed = (pd.read_parquet(out / name) for name in ("payments", "chargebacks"))
    plain = pd.read_parquet(payments / "payments")
    assert rows[plain.columns].equals(plain)
    rows = rows.dropna(subset="delivery_zone")
    frauds = rows[rows.txn_id.isin(feed.txn_id)]
    assert rows.groupby("delivery_zone").customer_id.nunique().min() > 20
    returning = frauds.groupby(["delivery_zone", "fonts"]).auth_time.transform(lambda times: times.max() - times.min())
    assert (returning > pd.Timedelta("7D")).mean() > 0.3


@pytest.mark.parametrize(("cards", "days"), [(1, 3), (200, 5)])
def test_the_payments_lake_follows_its_seed(tmp_path, cards, days):
    for name in "ab":
        fraudray.simulate(out=tmp_path / name, layout="payments", cards=cards, days=days)
    assert pd.read_parquet(tmp_path / "a" / "payments").equals(pd.read_parquet(tmp_path / "b" / "payments"))
