"""Features against a slow, plain statement of what they mean, and against everything that must not matter."""

import time
from collections import Counter, defaultdict

import numpy as np
import pandas as pd
import pytest

from fraudray import Spec
from fraudray.config.specs import load_spec
from fraudray.features.feature_set import FeatureSet
from fraudray.features.inputs import columns_of
from fraudray.features.new_cards import as_new_cards
from fraudray.features.ordering import usable_in_order
from tests.support.helpers import keyed_rows

SPEC = Spec(id="id", time="time", card="card", amount="amount", category="category", merchant="shop", lookback="10d")
FEATURES = FeatureSet.fit(SPEC, {"category": Counter(a=30, b=20, c=10)})


def transactions(seed, rows=300):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "id": np.arange(rows),
            # On a coarse grid, so that rows tie and fall exactly on the windows' edges.
            "time": pd.Timestamp("2025-01-01") + pd.to_timedelta(random.integers(0, 160, rows) * 3, "h"),
            "card": random.choice(["4000000000000000001", "4000000000000000002", "7", None], rows),
            "amount": random.choice([-5, 0, 0.1, 19.99, 250, 1e6], rows) + random.integers(0, 3, rows),
            "category": random.choice(["a", "b", "c", "unseen", None], rows),
            "shop": random.integers(0, 6, rows),
        }
    )


@pytest.fixture
def features_of(tmp_path):
    def build(frame, features=FEATURES):
        frame.to_parquet(tmp_path / "rows.parquet")
        rows = keyed_rows(tmp_path / "rows.parquet", features.spec)
        order = usable_in_order(rows, "card")
        matrix = features.matrix(columns_of(rows, order), np.arange(len(order)))
        return pd.DataFrame(matrix, frame["id"].to_numpy()[order], features.names).sort_index()

    return build


def plainly(row, frame):
    own = frame[(frame["card"] == row.card) & (frame["time"] < row.time)]
    windows = {name: own[own["time"] >= row.time - pd.Timedelta(name)] for name in ("1h", "6h", "24h", "48h", "7d")}
    past = windows["all"] = own[own["time"] >= row.time - pd.Timedelta("10d")]
    expected = {"hour": row.time.hour, "weekday": row.time.weekday(), "amount": row.amount}
    for name, window in windows.items():
        expected |= {f"card.count_{name}": len(window), f"card.sum_{name}": window["amount"].sum()}
        expected[f"card.mean_{name}"] = window["amount"].mean()
    for name in ("24h", "48h", "all"):
        expected[f"card.max_{name}"] = windows[name]["amount"].max()
    expected["card.night_count_48h"] = (~windows["48h"]["time"].dt.hour.between(4, 21)).sum()
    expected["card.merchant_share"] = (past["shop"] == row.shop).mean()
    expected["card.category_share"] = (past["category"] == row.category).mean() if row.category else np.nan
    hours_apart = past["time"][past["category"] == row.category].dt.hour - row.time.hour
    expected["card.hour_in_category"] = np.cos(hours_apart * np.pi / 12).mean()
    logs = np.log1p(past["amount"].abs())
    expected["card.amount_z"] = (np.log1p(abs(row.amount)) - logs.mean()) / max(logs.std(ddof=0), 0.25)
    latest_first = past.sort_values(["time", "amount"], ascending=False)
    recent = latest_first[latest_first["time"] >= row.time - pd.Timedelta("3d")][:12]
    large = recent["time"][np.log1p(recent["amount"].abs()) > logs.mean() + np.log(4)]
    expected |= {
        "card.large_count": len(large),
        "card.seconds_since_first_large": (row.time - large).dt.total_seconds().max(),
    }
    for lag in (1, 2, 3):
        there = len(past) >= lag
        earlier = latest_first.iloc[lag - 1] if there else None
        expected[f"card.amount_{lag}_back"] = earlier.amount if there else np.nan
        expected[f"card.seconds_since_{lag}_back"] = (row.time - earlier.time).total_seconds() if there else np.nan
    return expected


@pytest.mark.parametrize("seed", range(2))
def test_features_mean_what_they_say(seed, features_of):
    frame = transactions(seed, rows=200)
    expected = pd.DataFrame([plainly(row, frame) for row in frame.itertuples()])
    pd.testing.assert_frame_equal(
        features_of(frame)[expected.columns], expected, check_dtype=False, rtol=1e-3, atol=1e-3
    )


@pytest.mark.parametrize("seed", range(10))
def test_only_the_cards_own_earlier_rows_within_the_look_back_matter(seed, features_of):
    frame = transactions(seed)
    full = features_of(frame)
    cut = pd.Timestamp("2025-01-14")
    late = frame["time"] >= cut
    changes = {
        "shuffled": (frame.sample(frac=1, random_state=seed), frame),
        "later rows gone": (frame[~late], frame[~late]),
        "old rows gone": (frame[frame["time"] >= cut - pd.Timedelta("10d")], frame[late]),
        "other cards gone": (frame[frame["card"] == "7"], frame[frame["card"] == "7"]),
        "one category, no card": (alone := frame[frame["card"].isna() & (frame["category"] == "c")], alone),
    }
    for change, (given, compared) in changes.items():
        ids = compared["id"]
        assert np.array_equal(features_of(given).loc[ids], full.loc[ids], equal_nan=True), change


def test_unseen_and_missing_categories(features_of):
    frame = transactions(0)
    codes = features_of(frame)["category"].groupby(frame["category"].fillna("missing")).max()
    assert codes.fillna(-1).to_dict() == {"a": 0, "b": 1, "c": 2, "unseen": 3, "missing": -1}


def test_row_features_in_a_time_zone(features_of):
    spec = Spec(
        time="time",
        timezone="America/New_York",
        birth_date="born",
        home_location=("a", "b"),
        merchant_location=("c", "d"),
    )
    paris_to_london = {"a": 48.8566, "b": 2.3522, "c": 51.5074, "d": -0.1278}
    frame = pd.DataFrame(
        {"id": [0, 1], "time": ["2025-07-07T02:00:00Z", "2025-07-06 22:00:00"], "born": ["1990-01-01", None]}
    )
    found = features_of(frame.assign(**paris_to_london), FeatureSet.fit(spec, {}))
    np.testing.assert_allclose(found, [[22, 6, 35, 343.6], [22, 6, np.nan, 343.6]], atol=0.1)
    assert list(found) == ["hour", "weekday", "age", "km_from_home"]


def test_a_card_with_a_million_rows_costs_linear_time():
    def seconds(cards, rows=1_000_000):
        columns = {role: np.ones(rows, np.uint64) for role in ("category", "merchant")}
        columns["card"] = np.repeat(np.arange(1, cards + 1, dtype=np.uint64), rows // cards)
        columns |= {"time": np.arange(rows) * 100_000, "amount": np.linspace(1e4, 1, rows, dtype=np.float32)}
        started = time.process_time()
        matrix = FEATURES.matrix(columns, np.arange(rows))
        assert matrix[-1, FEATURES.names.index("card.count_all")] == rows // cards - 1
        return time.process_time() - started

    # As many rows on both sides, so that the cost of memory is the same. A quadratic pass would be 1,000 times slower.
    among_many = seconds(cards=1000)
    assert seconds(cards=1) < 40 * among_many


def test_new_card_copies_have_only_a_few_days_of_past(tmp_path, all_rows):
    all_rows.to_parquet(tmp_path / "all.parquet")
    features = FeatureSet.fit(load_spec("sparkov"), defaultdict(Counter))
    rows = keyed_rows(tmp_path / "all.parquet", features.spec)
    order = usable_in_order(rows, "card")
    copies, copied = as_new_cards(columns_of(rows, order), np.arange(len(order)), seed=0)
    found = pd.DataFrame(features.matrix(copies, np.arange(len(copied))), columns=features.names)
    assert 0.08 < len(copied) / len(order) < 0.12
    assert found["card.count_all"].equals(found["card.count_7d"])
    assert (found["card.count_all"] == 0).mean() > 0.1


def test_a_card_s_habit_in_a_categorical_column(features_of):
    spec = Spec(time="time", card="card", categorical=["country"])
    frame = pd.DataFrame({"id": range(5), "time": pd.date_range("2025-01-01", periods=5), "card": "a"})
    found = features_of(
        frame.assign(country=["DE", "de", "FR", "DE", None]), FeatureSet.fit(spec, {"input.country": {}})
    )
    np.testing.assert_allclose(found["card.share_of.country"], [np.nan, 1, 0, 2 / 3, np.nan], rtol=1e-6)
