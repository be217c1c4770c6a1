"""The features that come from labels, against a plain statement of what they mean. Without Ray."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

from fraudray import Spec
from fraudray.config.specs import load_spec
from fraudray.features.across_cards import EntityPlan
from fraudray.features.feature_set import FeatureSet
from fraudray.features.wording import Wording

SPEC = Spec(
    id="id", time="t", merchant="m", amount="a", label="y", label_delay="60h", lookback="10d", timezone="Asia/Tokyo"
)
DELAY, ONE_DAY = pd.Timedelta("60h"), pd.Timedelta("1d")


def transactions(seed, rows=400):
    """`turns` has the times at which a row's fraud was reported, withdrawn, reported again and so on."""
    random = np.random.default_rng(seed)
    times = pd.Timestamp("2025-01-01", tz=SPEC.timezone) + pd.to_timedelta(random.integers(0, 240, rows) * 3, "h")
    counts = random.choice([0, 0, 0, 0, 0, 1, 1, 2, 3, 6], rows)
    turns = [
        list(time + pd.to_timedelta(np.cumsum(random.integers(0, 30, count)) * 3, "h"))
        for time, count in zip(times, counts, strict=True)
    ]
    turns = [[pd.NaT] if len(its) == 1 and random.random() < 0.5 else its for its in turns]
    return pd.DataFrame(
        {
            "time": times,
            "turns": turns,
            "blank": random.choice([0, 0, -1], rows),
            "applies": random.random(rows) < 0.8,
            "merchant": random.integers(0, 5, rows, np.uint64),
            "amount": random.integers(1, 99, rows),
        }
    )


def microseconds(times):
    return pd.DatetimeIndex(times, tz=SPEC.timezone).as_unit("us").asi8


def columns_of(frame):
    columns = {name: frame[name].to_numpy() for name in ("applies", "merchant", "amount")}
    return columns | {
        "time": microseconds(frame["time"]),
        "label": np.array([len(row.turns) % 2 if row.turns else row.blank for row in frame.itertuples()]),
        "known": microseconds([its[0] if its else pd.NaT for its in frame["turns"]]),
        "changes": np.array([microseconds(its[1:]).tobytes() or None for its in frame["turns"]], object),
    }


def features_of(frame, parts=1):
    columns = columns_of(frame)
    shares = [{name: values[part::parts] for name, values in columns.items()} for part in range(parts)]
    [merchant] = EntityPlan.all_in(FeatureSet.fit(SPEC, {}))
    totals = [batch for share in shares for batch in merchant.summaries[0].summarise(share).to_batches()]
    matrix, lines = merchant.compute(merchant.columns_to_send(columns), len(frame), [totals])
    return pd.DataFrame(matrix[np.argsort(lines)], columns=[each.name.rpartition(".")[2] for each in merchant.features])


def turns_before(day, frame):
    rows = frame.itertuples()
    return [[turn for turn in row.turns if (row.time + DELAY if turn is pd.NaT else turn) < day] for row in rows]


def plainly(row, frame):
    midnight = row.time.normalize()
    own = frame[(frame["merchant"] == row.merchant) & (frame["time"] + DELAY >= midnight - 10 * ONE_DAY)]
    own = own.assign(age=(midnight - (own["time"] + DELAY).dt.normalize()).dt.days - 1)[own["applies"]]
    due, frauds = own[own["age"] >= 0], own.loc[[len(its) % 2 == 1 for its in turns_before(midnight, own)]]
    clean = due["age"][~due["age"].isin(frauds["age"])].min()
    run = frauds[~(frauds["age"] > clean)]
    return {
        "count_all": len(due),
        "frauds_all": len(frauds),
        "frauds_3d": (frauds["age"] < 3).sum(),
        "share_all": len(frauds) / max(len(due), len(frauds)) if len(due) + len(frauds) else np.nan,
        "days_since_fraud": frauds["age"].min(),
        "days_since_first_fraud": frauds["age"].max(),
        "days_since_clean": clean,
        "run_days": run["age"].max(),
        "run_amount": run["amount"].mean(),
    }


@pytest.mark.parametrize("seed", range(2))
def test_label_features_mean_what_they_say(seed):
    frame = transactions(seed, 150)
    expected = pd.DataFrame([plainly(row, frame) for row in frame.itertuples()], dtype=float)
    expected[frame["merchant"] == 0] = np.nan
    pd.testing.assert_frame_equal(features_of(frame)[expected.columns], expected, check_dtype=False)


@pytest.mark.parametrize("seed", range(3))
def test_neither_partitions_nor_events_not_yet_known_change_a_feature(seed):
    frame, day = transactions(seed), pd.Timestamp("2025-01-20", tz=SPEC.timezone)
    today, then = frame["time"].dt.normalize() == day, frame.assign(turns=turns_before(day, frame))
    assert features_of(then, parts=3)[today].equals(features_of(frame)[today])
    assert not features_of(then).equals(features_of(frame))


def test_every_feature_has_words():
    spec = load_spec("sparkov").model_copy(update={"label_delay": "7d", "numeric": ("{odd} name",)})
    features = FeatureSet.fit(spec, {"category": Counter(travel=9), "input.gender": Counter()}, steps=5)
    wording = Wording(features)
    said = {name: [wording.sentence(i, v) for v in (0.0, 1.0, np.nan)] for i, name in enumerate(features.names)}
    assert not any("nan" in text.split() or "_" in text for texts in said.values() for text in texts)
    assert said["category"] == ["category is travel", "category is a rare or unseen one", "category is not known"]
    ratio = features.names.index("card.amount_to_mean")
    assert wording.sentence(ratio, 14.2) == "amount is 14x this card's 30-day mean"
