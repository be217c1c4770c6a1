"""Look-alikes, against a plain statement of what they mean. Without Ray."""

from collections import Counter, defaultdict

import numpy as np
import pandas as pd
import pytest

from fraudray import Spec
from fraudray.features.across_cards import EntityPlan
from fraudray.features.catalogue import all_features
from fraudray.features.feature import Fact, Subject
from fraudray.features.feature_set import FeatureSet
from fraudray.features.inputs import taken
from fraudray.features.rarities import UNIT, ColumnRarities, as_bits, compared_roles, fingerprints, fit_rarities
from fraudray.features.wording import Wording
from fraudray.training.lookalike_survey import ranked_keys
from tests.support.features import matrix_of
from tests.unit.features import test_known_labels as labelled

KEYS = {"card": "c", "numeric": ["x", "z"], "categorical": ["kind"]}
SPEC = Spec(**labelled.SPEC.model_dump() | KEYS)
ROLES = list(compared_roles(SPEC))


def transactions(seed, rows):
    random, frame = np.random.default_rng(seed), labelled.transactions(seed, rows)
    frame["amount"] = random.integers(1, 13, rows).astype(np.float32)
    frame["input.x"] = random.choice([0.0, -0.0, 1, 2.5, np.nan, -np.nan], rows).astype(np.float32)
    frame["input.z"] = random.choice([0, 0, 0, 0, 7], rows).astype(np.float32)
    frame["input.kind"], frame["card"] = random.integers(0, 4, (2, rows), np.uint64)
    frame["merchant"] = frame["merchant"].clip(upper=1)  # so busy that it has more frauds than are compared
    return frame.sort_values(["card", "time"], ignore_index=True)


def columns_of(frame):
    return {name: frame[name].to_numpy() for name in ["card", *ROLES]} | labelled.columns_of(frame)


def model_of(frame):
    rarities = fit_rarities(ROLES, [fingerprints(as_bits(frame[role].to_numpy())) for role in ROLES])
    names = tuple(feature.name for feature in all_features(SPEC, 0, rarities) if feature.is_lookalike)
    return FeatureSet(spec=SPEC, names=names, vocabularies={}, rarities=rarities)


def plainly(row, frame, key):
    midnight, values = row["time"].normalize(), frame[ROLES].astype(float).fillna(np.inf)
    own = frame[(frame[key] == row[key]) & (frame["time"] + labelled.DELAY >= midnight - 10 * labelled.ONE_DAY)]
    frauds = own.loc[[len(turns) % 2 == 1 for turns in labelled.turns_before(midnight, own)]].query("applies")
    if not row[key] or frauds.empty:
        return {}
    frauds, is_equal = frauds.sort_values(["time", *ROLES])[::-1][:16], values == values.loc[row.name]
    rarity = (-np.log(is_equal.mean()) * UNIT).round() / UNIT
    matches = is_equal.loc[frauds.index] @ rarity
    best = matches.idxmax()
    return {
        "best_match": matches.max(),
        "best_share": matches.max() / rarity.sum(),
        "days_since": (row["time"] - frame["time"][best]) / labelled.ONE_DAY,
        "equal_columns": is_equal.loc[best].sum(),
        "mean_match": matches.mean(),
        "rare_details": (is_equal.loc[best] & (is_equal.mean() <= 0.1)).sum(),
        "minus.input.x": row["input.x"] - frame["input.x"][best],
        "minus.input.kind": row["input.kind"] != frame["input.kind"][best],
    }


@pytest.mark.parametrize(("seed", "key"), [(0, "card"), (1, "merchant")])
def test_lookalikes_mean_what_they_say(seed, key):
    frame = transactions(seed, 500)
    model, some = model_of(frame), frame[::4]
    expected = pd.DataFrame([plainly(row, frame, key) for _, row in some.iterrows()], some.index, dtype=float)
    expected = expected.add_prefix(f"alike.{key}.")
    computed = pd.DataFrame(matrix_of(model, columns_of(frame)), columns=model.names)
    assert expected.notna().any().all() and expected.isna().any().all()
    pd.testing.assert_frame_equal(computed.loc[some.index, expected.columns], expected, check_dtype=False)


def test_neither_order_nor_partitions_nor_later_events_change_a_lookalike():
    frame, day = transactions(2, 2000), pd.Timestamp("2025-01-20", tz=SPEC.timezone)
    [plan] = EntityPlan.all_in(model_of(frame))

    def features(rows, parts):
        columns = columns_of(rows)
        shares = (taken(columns, np.arange(part, len(rows), parts)) for part in range(parts))
        frauds = [batch for share in shares for batch in plan.summaries[0].summarise(share).to_batches()]
        matrix, lines = plan.compute(plan.columns_to_send(columns), len(rows), [frauds])
        return pd.DataFrame(matrix, rows.index[lines]).sort_index()

    then = frame.assign(turns=labelled.turns_before(day, frame)).sample(frac=1, random_state=0)
    today = frame["time"].dt.normalize() == day
    assert features(then, 3)[today].equals(features(frame, 1)[today])
    assert not features(then, 1).equals(features(frame, 1))


def test_only_common_values_leave_a_trace_in_a_model():
    def stored(*rare):
        return ColumnRarities.fit("amount", fingerprints(as_bits(np.float32([1] * 90 + [2] * 6 + list(rare)))))

    assert stored(3, 3, 4, 4) == stored(5, 5, 6, 6)
    rarities = stored(3, 3, 4, 4).by_fingerprint()[fingerprints(as_bits(np.float32([1, 2, 3, 99])))] / UNIT
    assert rarities == pytest.approx(-np.log([0.9, 0.06, 0.02, 0.02]), abs=0.002)


@pytest.mark.parametrize(
    ("details", "days", "sentence"),
    [
        (9, 12.3, "shares 9 rare details with a fraud on this card 12 days ago"),
        (1, 0.3, "shares 1 rare detail with a fraud on this card less than a day ago"),
        (0, 10, "this card had a fraud 10 days ago"),
    ],
)
def test_a_reason_tells_of_the_best_match(details, days, sentence):
    model = model_of(transactions(0, 50))
    values = {"alike.card.rare_details": details, "alike.card.days_since": days}
    row, column = np.float32([values.get(name, 1) for name in model.names]), model.names.index("alike.card.mean_match")
    reason = Wording(model).of_fact(Fact("card", Subject.LOOKALIKES), column, row)
    assert reason == sentence


def test_a_model_without_lookalikes_stores_no_rarities():
    rarities = model_of(transactions(0, 50)).rarities
    plain, names = FeatureSet.fit(SPEC, defaultdict(Counter)), tuple(f.name for f in all_features(SPEC, 0, rarities))
    whole = plain.model_copy(update={"names": names, "rarities": rarities})
    assert whole.without([Subject.LOOKALIKES]) == plain
    assert whole.without(["card"]).rarities and "alike.card.best_match" not in whole.without(["card"]).names


def test_the_key_on_which_frauds_come_back_ranks_first():
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"time": random.integers(0, 10**13, 5000), "card": random.integers(1, 4, 5000, np.uint64)})
    rows["merchant"] = random.integers(1, 200, 5000, np.uint64)
    assert ranked_keys(SPEC, rows.assign(label=(rows["merchant"] < 9).astype(int))) == ["merchant", "card"]
