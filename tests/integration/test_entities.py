"""Features of devices, merchants and other entities, against a plain statement of what they mean."""

from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import fraudray
from fraudray import Spec
from fraudray.checks.search import unused_columns
from fraudray.clock import DAY, HOUR
from fraudray.data.reading.span import Span
from fraudray.data.storage.location import Location
from fraudray.features.across_cards import EntityPlan
from fraudray.features.feature_set import FeatureSet
from fraudray.features.inputs import columns_of, taken
from fraudray.features.ordering import usable_in_order
from fraudray.features.totals import rolled_up, window_edges
from fraudray.features.wording import Wording
from fraudray.history import read_plan, shuffle
from fraudray.models.bundle import load_bundle
from fraudray.training.papers.study import without_past
from tests.support.features import matrix_of
from tests.support.helpers import QUICK, keyed_rows, manifest_of

KEYS = {"id": "id", "time": "t", "card": "card", "amount": "amount", "label": "y", "lookback": "9d"}
KEYS |= {"entities": {"device": "device", "shop": ["shop", "town"]}, "tracked": ["declined"]}
SPEC = Spec(**KEYS, hindsight="day", timezone="Asia/Kolkata")
START = pd.Timestamp("2025-01-01", tz="UTC")


def transactions(seed, rows, days=20, keys=6):
    """Times on a coarse grid, so that rows share instants and lie on the edges of windows. One shop is very busy."""
    random = np.random.default_rng(seed)

    def named(prefix, count, empty=0.1):
        return pd.Series(random.integers(1, count, rows)).map(f"{prefix}{{}}".format).mask(random.random(rows) < empty)

    frame = {"id": np.arange(rows), "t": START + pd.to_timedelta(random.integers(0, days * 48, rows) * 30, "m")}
    frame |= {"card": named("card", 3 * keys, 0.02), "device": named("device", keys), "town": named("town", 3)}
    frame |= {"shop": named("shop", keys).mask(random.random(rows) < 0.5, "busy")}
    frame |= {"amount": random.integers(1, 400, rows) / 4, "declined": random.choice([0, 0, 1, np.nan], rows)}
    return pd.DataFrame(frame | {"y": (random.random(rows) < 0.02 + frame["amount"] / 500).astype(int)})


def features_of(frame, folder, features):
    frame.to_parquet(folder / "rows.parquet")
    rows = keyed_rows(folder / "rows.parquet", features.spec)
    rows = rows.append_column("known", [np.full(len(rows), -(2**63))]).append_column("changes", pa.nulls(len(rows)))
    order = usable_in_order(rows, "card")
    matrix = matrix_of(features, columns_of(rows, order))
    return pd.DataFrame(matrix, rows["id"].to_numpy()[order].astype(int), features.names).sort_index()


def plainly(row, frame):
    hour, day = pd.Timedelta("1h"), pd.Timedelta("1d")
    midnight = row.t.tz_convert(SPEC.timezone).normalize() + day
    own = frame[frame["device"] == row.device]
    past = own[(own["t"] < row.t) & (own["t"] >= (row.t - 9 * day).ceil("1d"))]
    later = own[(own["t"] >= row.t) & (own["t"] < midnight)]
    recent, before = (past[(past["t"] >= row.t - day) == is_recent] for is_recent in (True, False))
    of_card = frame[(frame["card"] == row.card) & (frame["t"] < row.t) & (frame["t"] >= row.t - day)]
    has_card = 1 if isinstance(row.card, str) else np.nan
    return {
        "count_1h": (past["t"] >= row.t - hour).sum(),
        "count_7d": (past["t"] >= (row.t - 7 * day).ceil("1d")).sum(),
        "count_all": len(past),
        "sum_24h": recent["amount"].sum(),
        "amount_to_mean": row.amount / past["amount"].mean(),
        "seconds_since_first": (row.t - past["t"].min()).total_seconds(),
        "seconds_since_1_back": (row.t - past["t"].max()).total_seconds(),
        "cards_24h": recent["card"].nunique(),
        "cards_all": past["card"].nunique(),
        "new_cards_24h": past["card"].nunique() - before["card"].nunique(),
        "average_all.declined": past["declined"].mean(),
        "pair_count_before_24h": (before["card"] == row.card).sum() * has_card,
        "pair_choices_24h": of_card["device"].nunique() * has_card,
        "count_later": len(later) - 1,
        "count_next_hour": (later["t"] < row.t + hour).sum() - 1,
        "sum_later": later["amount"].sum() - row.amount,
        "cards_later": later["card"].nunique(),
        "new_cards_later": pd.concat([past, later])["card"].nunique() - past["card"].nunique(),
        "seconds_to_next": (later["t"].drop(row.Index).min() - row.t).total_seconds(),
        "pair_count_later": ((later["card"] == row.card).sum() - 1) * has_card,
    }


@pytest.mark.parametrize("seed", range(2))
def test_entity_features_mean_what_they_say(seed, tmp_path):
    frame = transactions(seed, 250, days=12, keys=4)
    found = features_of(frame, tmp_path, FeatureSet.fit(SPEC, {}))
    with_device = frame.dropna(subset="device")
    expected = pd.DataFrame([plainly(row, frame) for row in with_device.itertuples()], with_device.index, dtype=float)
    expected = expected.add_prefix("device.")
    pd.testing.assert_frame_equal(found.loc[expected.index, expected.columns], expected, check_dtype=False)
    assert found.drop(expected.index).filter(regex=r"^device\.(?!pair_choices)").isna().all(axis=None)


@pytest.mark.parametrize("hindsight", [None, "day"])
def test_no_row_beyond_the_look_back_or_the_day_changes_a_feature(hindsight, tmp_path):
    frame, features = transactions(3, 3000), FeatureSet.fit(SPEC.model_copy(update={"hindsight": hindsight}), {})
    noon = pd.Timestamp("2025-01-15 12:00", tz=SPEC.timezone)
    end = noon + pd.Timedelta("12h" if hindsight else "1s")
    needed = frame[(frame["t"] >= noon - pd.Timedelta("9d")) & (frame["t"] < end)].sample(frac=1, random_state=0)
    chosen = frame.index[frame["t"] == noon]
    assert len(chosen)
    whole, part = (features_of(rows, tmp_path, features).loc[chosen] for rows in (frame, needed))
    pd.testing.assert_frame_equal(whole, part, check_exact=True)


@pytest.mark.parametrize("lookback", ["30h", "9d"])
def test_totals_stand_for_the_rows_of_over_a_day_ago(lookback):
    model = FeatureSet.fit(SPEC.model_copy(update={"lookback": lookback}), {})
    random, entity = np.random.default_rng(0), EntityPlan(model, "entity.device")
    columns = {"card": np.sort(random.integers(0, 9, 5000, np.uint64)), "amount": random.random(5000, np.float32)}
    columns |= {"entity.device": random.integers(1, 4, 5000, np.uint64), "tracked.declined": columns["amount"] / 2}
    times = random.integers(0, 14 * DAY, 5000)
    columns["time"], since = times[np.lexsort([times, columns["card"]])], 12 * DAY + 5 * HOUR
    sent = taken(entity.columns_to_send(columns), np.argsort(-columns["time"]))  # the wanted rows come first
    wanted, recent = (int(np.sum(sent["time"] >= start)) for start in (since, since - DAY))

    def features(rows, totals=None):
        matrix, lines = entity.compute(taken(sent, np.arange(rows)), wanted, [], totals)
        return matrix[np.argsort(lines)]

    edges = window_edges(entity.aggregates, Span(since, 14 * DAY))
    totals = rolled_up(entity.as_events(taken(sent, np.arange(recent, 5000))), edges)
    totals = rolled_up({name: totals[name].to_numpy() for name in totals.column_names}, edges)
    assert len(totals) < (5000 - recent) / 5
    np.testing.assert_array_equal(features(recent, totals), features(5000))


def test_every_entity_feature_has_words():
    features = FeatureSet.fit(Spec(**KEYS | {"entities": {"home_ip": "ip"}}, hindsight="day", label_delay="7d"), {})
    wording = Wording(features)
    said = {name: [wording.sentence(i, v) for v in (3.0, np.nan)] for i, name in enumerate(features.names)}
    assert not any("nan" in text.split() or "_" in text for texts in said.values() for text in texts)
    assert len({texts[0] for texts in said.values()}) == len(said)
    assert all("home ip" in texts[0] for name, texts in said.items() if "home_ip" in name)
    assert said["home_ip.new_cards_1h"][0] == "this home ip was used by 3 new cards in the last hour"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"categorical": ["device"]}, "entity device, so it cannot also be a feature"),
        ({"derive": {"make": "lower(device)"}, "categorical": ["make"]}, "would reveal the entity device"),
        ({"entities": {"card": "device"}}, "cannot be called 'card'"),
        ({"entities": {"row": "id"}}, "copied to the output"),
        ({"entities": {"guilt": ["y", "shop"]}}, "cannot use the label"),
        ({"entities": {"device": ""}}, "at least 1 character"),
        ({"derive": {"user": "split_part(device, '@', 1)"}, "categorical": ["user"]}, "would reveal the entity"),
        ({"derive": {"device": "d.id", "x": "D.ID"}, "categorical": ["x"]}, "would reveal the entity"),
        ({"derive": {"device": "d.ids.main", "x": "d.ids"}, "categorical": ["x"]}, "would reveal the entity"),
        ({"derive": {"device": "d.id", "x": "CAST(d AS VARCHAR)"}, "categorical": ["x"]}, "would reveal the entity"),
        ({"tracked": ["y"]}, "is the label"),
        ({"time": None}, "needs 'time'"),
    ],
)
def test_specs_that_would_leak_are_refused(keys, message):
    with pytest.raises(ValueError, match=message):
        Spec(**KEYS | keys)


def test_a_merchant_and_a_part_of_a_key_may_be_features():
    spec = Spec(**KEYS | {"entities": {"merchant": "shop", "place": ["shop", "town"]}, "categorical": ["shop", "town"]})
    assert "input.town" in FeatureSet.fit(spec, {"input.shop": Counter(), "input.town": Counter()}).names


@pytest.mark.parametrize("derive", [{"x": "split_part(device, '@', 2)"}, {"device": "d.id", "x": "d.os"}])
def test_a_key_s_e_mail_domain_and_the_fields_beside_it_may_be_features(derive):
    assert Spec(**KEYS, derive=derive, categorical=["x"]).categorical == ("x",)


def test_a_dropped_entity_is_still_checked_if_it_is_a_feature_too():
    spec = Spec(**KEYS | {"entities": {"merchant": "shop", "device": "device"}, "categorical": ["shop"]})
    features = FeatureSet.fit(spec, {"input.shop": Counter()})
    assert unused_columns(features) == set()
    assert unused_columns(features.without(["merchant", "device"])) == {"device"}


def test_a_study_without_the_past_has_no_entities_either():
    spec = Spec.model_validate(without_past(SPEC).model_dump())
    assert FeatureSet.fit(spec, {}).names == ("amount", "hour", "weekday")


@pytest.mark.parametrize("keys", [{"hindsight": "day", "label_delay": "2d"}, {"card": None}], ids=["card", "no card"])
def test_any_partitioning_and_one_night_give_the_scores_of_one_process(keys, ray, tmp_path, monkeypatch):
    frame, spec = transactions(5, 12_000, keys=60), Spec(**KEYS | keys)
    (tmp_path / "days").mkdir()
    for day, rows in frame.groupby(frame["t"].dt.date):
        rows.to_parquet(tmp_path / "days" / f"{day}.parquet")
    fraudray.train(tmp_path / "days", spec=spec, out=tmp_path / "model", settings=QUICK, drop_entities=False)
    bundle = load_bundle(Location.parse(tmp_path / "model"))
    assert {"device", "shop"} <= set(bundle.manifest.features.keys)
    assert "device1" not in str(manifest_of(tmp_path / "model"))
    expected = bundle.scores(features_of(frame, tmp_path, bundle.manifest.features).to_numpy())

    monkeypatch.setattr(read_plan, "ROWS_A_PARTITION", 1500)
    monkeypatch.setattr(shuffle, "_WIDEST_ON_DISK", 12)
    night = {"data": tmp_path / "days" / "2025-01-19.parquet", "history": tmp_path / "days"}
    for name, options in {"all": {"data": tmp_path / "days", "cold_start": True}, "night": night}.items():
        fraudray.score(model=tmp_path / "model", out=tmp_path / name, **options)
        scores = pd.read_parquet(tmp_path / name)
        assert len(scores) == (len(frame) if name == "all" else len(pd.read_parquet(night["data"])))
        np.testing.assert_array_equal(scores["score"], expected[scores["id"]])


@pytest.fixture(scope="module")
def lake(ray, tmp_path_factory):
    """Daily files, and a model with hindsight whose id is a list of columns."""
    folder, frame = tmp_path_factory.mktemp("lake"), transactions(6, 16_000, days=14, keys=80)
    frame = frame.assign(day=frame["t"].dt.day, id=frame.groupby(frame["t"].dt.day).cumcount())
    for day, rows in frame.groupby("day"):
        rows.to_parquet(folder / f"2025-01-{day:02}.parquet")
    spec, model = Spec(**KEYS | {"id": ["day", "id"]}, hindsight="day"), tmp_path_factory.mktemp("hindsight") / "model"
    fraudray.train(folder, spec=spec, out=model, settings=QUICK, drop_entities=False)
    return {"history": sorted(folder.iterdir())[:-1], "model": model}, frame[frame["day"] == 14], frame


def test_hindsight_waits_for_the_whole_day_but_not_for_a_few_rows_of_another(lake, tmp_path, out):
    options, night, frame = lake
    night[night["t"].dt.hour < 14].to_parquet(tmp_path / "morning.parquet")
    with pytest.raises(fraudray.NotDeliveredError, match=r"stops by 14:00 on 2025-01-14.*looks ahead"):
        fraudray.score(tmp_path / "morning.parquet", out=out, **options)
    with pytest.raises(fraudray.NotDeliveredError, match="--until"):
        files = [*options["history"], tmp_path / "morning.parquet"]
        fraudray.backfill(files, since="2025-01-13", until="2025-01-15", model=options["model"], out=tmp_path / "days")
    frame[(frame["day"] != 12) | (frame["t"].dt.hour < 14)].to_parquet(tmp_path / "cut.parquet")
    with pytest.raises(fraudray.NotDeliveredError, match="stops by 14:00 on 2025-01-12"):
        days = {"since": "2025-01-12", "until": "2025-01-15"}
        fraudray.backfill(tmp_path / "cut.parquet", **days, model=options["model"], out=tmp_path / "days")
    fraudray.backfill(
        tmp_path / "cut.parquet", **days, model=options["model"], out=tmp_path / "days", accept_delivery=True
    )
    assert "stops by 14:00" in (tmp_path / "days/date=2025-01-12/_manifest.json").read_text()

    late = frame[frame["day"] == 13][:5].assign(day=0)
    early = night[night["t"].dt.hour == 0][:5].assign(day=15, t=lambda rows: rows["t"] + pd.Timedelta("1d"))
    pd.concat([late, night, early]).to_parquet(tmp_path / "whole.parquet")
    assert fraudray.score(tmp_path / "whole.parquet", out=out, **options).rows_scored == len(night) + 10
    scores = pd.read_parquet(out)
    assert scores["day+id"].equals(scores["day"].astype(str) + "|" + scores["id"].astype(str))


def test_an_entity_that_is_spelt_anew_stops_the_night(lake, tmp_path, out):
    options, night, _ = lake
    night.assign(device="new-" + night["device"]).to_parquet(tmp_path / "respelt.parquet")
    with pytest.raises(fraudray.FraudrayError, match=r"'device' has a new format.*--accept-drift device"):
        fraudray.score(tmp_path / "respelt.parquet", out=out, **options)
