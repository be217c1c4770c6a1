"""The engine's operations against a slow reference, and what a feature knows of itself."""

import math
import pickle
from collections import Counter, defaultdict

import numpy as np
import pandas as pd
import pytest

from fraudray import Spec
from fraudray.clock import DAY, HOUR, NO_TIME, SECOND
from fraudray.features.aggregates import AMOUNT, FIXED_POINT, LOG_AMOUNT, Aggregate
from fraudray.features.feature_set import FeatureSet
from fraudray.features.inputs import role_types
from fraudray.features.values import Input, KeyedRows, apply, evaluate, series_of
from fraudray.features.windows import Ahead, Past
from tests.support.features import matrix_of

RISK, SHOP, DECLINED = Input("risk"), Input("shop"), Input("declined")
# Each window, and the times that it holds for a row at `t`.
WINDOWS = {
    Past(HOUR // 2): lambda t: (t - HOUR // 2, t),
    Past(30 * HOUR): lambda t: (t - 30 * HOUR, t),
    Past(9 * DAY, gap=2 * DAY): lambda t: (t - 9 * DAY, t - 2 * DAY),
    Past.in_days(3 * DAY): lambda t: (-((3 * DAY - t) // DAY) * DAY, t),
    Ahead("UTC", HOUR): lambda t: (t, min(t + HOUR, (t // DAY + 1) * DAY)),
}
KEYS = {"time": "t", "card": "pan", "amount": "a", "category": "mcc", "merchant": "shop", "categorical": ["country"]}
KEYS |= {"entities": {"device": "d"}, "tracked": ["declined"], "hindsight": "day", "label": "y", "label_delay": "1d"}


def transactions(seed, rows=120):
    """In card and time order, on a coarse grid, so that rows tie and lie on the edges of windows."""
    random = np.random.default_rng(seed)
    columns = {"card": random.integers(1, 3, rows, np.uint64), "time": random.integers(0, 480, rows) * HOUR // 2}
    columns |= {"amount": random.integers(-9, 99, rows).astype(np.float32) / 4, "declined": random.integers(0, 2, rows)}
    columns |= {
        "risk": random.choice(np.float32([0, 1.5, np.nan]), rows),
        "shop": random.integers(0, 4, rows, np.uint64),
    }
    return pd.DataFrame(columns).sort_values(["card", "time"], ignore_index=True)


def plainly(row, rows, window):
    start, stop = WINDOWS[window](row.time)
    held = rows[(rows["card"] == row.card) & (rows["time"] >= start) & (rows["time"] < stop)]
    declined, same = held[held["declined"] == 1], held[held["shop"] == row.shop]
    second_last = held.iloc[-2] if len(held) > 1 else defaultdict(lambda: np.nan)

    def of(op, series=None, **more):
        return Aggregate("card", op, series, window, **more)

    return {
        of("count"): len(held),
        of("count", where=DECLINED): len(declined),
        of("count", same=SHOP): len(same) if row.shop else np.nan,
        of("sum", AMOUNT): held["amount"].sum(),
        of("sum", RISK, where=DECLINED): declined["risk"].sum(),
        of("sum", AMOUNT, same=SHOP): same["amount"].sum(),
        of("mean", AMOUNT, where=DECLINED): declined["amount"].mean(),
        of("mean", RISK): held["risk"].mean(),
        of("max", AMOUNT): held["amount"].max(),
        of("distinct", SHOP): held["shop"][held["shop"] > 0].nunique(),
        of("last", AMOUNT, nth=2): second_last["amount"],
        of("seconds_since", nth=2): abs(row.time - second_last["time"]) / SECOND,
        of("seconds_since_first"): abs(held["time"].min() - row.time) / SECOND,
    }


@pytest.mark.parametrize(("seed", "window"), list(enumerate(WINDOWS)))
def test_each_operation_equals_its_plain_statement(seed, window):
    rows = transactions(seed)
    chosen = rows.sample(frac=0.6, random_state=seed).sort_index()
    expected = [plainly(row, rows, window) for row in chosen.itertuples()]
    keyed = KeyedRows.at({name: rows[name].to_numpy().copy() for name in rows}, chosen.index.to_numpy().copy())
    for aggregate, values in zip(expected[0], evaluate(list(expected[0]), keyed), strict=True):
        np.testing.assert_allclose(values, [row[aggregate] for row in expected], rtol=1e-6, err_msg=repr(aggregate))


def test_an_operation_refuses_a_filter_that_it_would_ignore():
    with pytest.raises(ValueError, match="takes no filter"):
        Aggregate("card", "last", AMOUNT, Past(DAY), where=DECLINED, nth=2)


def test_equal_values_are_computed_once_even_after_pickling():
    calls = []

    def doubled(values):
        calls.append(values)
        return 2 * values

    copy = pickle.loads(pickle.dumps(Input("x") + 1))
    values = [apply(doubled, Input("x") + 1), apply(doubled, copy) - 1, apply(doubled, copy)]
    results = evaluate(values, KeyedRows.at({"x": np.arange(2)}, np.arange(2)))
    assert [result.tolist() for result in results] == [[2, 4], [1, 3], [2, 4]]
    assert len(calls) == 1


def test_each_feature_needs_only_its_inputs_and_no_other_feature():
    random, spec = np.random.default_rng(0), Spec(**KEYS)
    columns = {role: random.integers(0, 4, 200).astype(kind) for role, kind in role_types(spec).items()}
    columns |= {"card": np.sort(columns["card"]), "time": np.sort(random.integers(0, 9 * DAY, 200))}
    columns |= {"label": columns["label"] % 2, "known": np.full(200, NO_TIME), "changes": np.full(200, None)}
    features = FeatureSet.fit(spec, defaultdict(Counter), steps=2)
    for feature, expected in zip(features.definitions, matrix_of(features, columns).T, strict=True):
        alone = features.model_copy(update={"names": (feature.name,)})
        values = matrix_of(alone, {name: columns[name] for name in feature.inputs})
        np.testing.assert_array_equal(values[:, 0], expected, err_msg=feature.name)


def test_a_column_s_name_does_not_decide_what_its_feature_is():
    features = FeatureSet.fit(Spec(**KEYS | {"tracked": ["pair_x", "paid_later"]}), defaultdict(Counter))
    by_name = {feature.name: feature for feature in features.definitions}
    assert len(by_name) == len(features.names)
    assert not by_name["device.average_all.pair_x"].is_of_a_pair
    assert by_name["device.pair_count_all"].is_of_a_pair
    assert not by_name["card.average_1h.paid_later"].looks_ahead
    assert by_name["card.average_later.pair_x"].looks_ahead


def test_log_amounts_are_those_of_the_c_library():
    halfway = np.expm1((np.arange(200_000) + 0.5) / FIXED_POINT).astype(np.float32)  # where rounding is closest
    [logs] = series_of([LOG_AMOUNT], {"amount": (amounts := np.append(halfway, -halfway))})
    assert logs.tolist() == [round(math.log1p(abs(amount)) * FIXED_POINT) for amount in amounts.tolist()]
