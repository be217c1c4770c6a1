"""A spec's `aggregates`: their values against plain SQL, and their words."""

from collections import Counter, defaultdict
from itertools import product

import numpy as np
import pandas as pd
import pytest

from fraudray import Spec
from fraudray.checks.search import unused_columns
from fraudray.clock import DAY, HOUR
from fraudray.data.reading.aggregate_check import refuse_unusable_aggregates
from fraudray.data.reading.listing import list_files
from fraudray.data.reading.source import inspect_all
from fraudray.data.reading.span import Span
from fraudray.data.reading.values.compared import compared_columns
from fraudray.features.across_cards import EntityPlan
from fraudray.features.feature_set import FeatureSet
from fraudray.features.inputs import columns_of, taken
from fraudray.features.ordering import usable_in_order
from fraudray.features.totals import must_stay, rolled_up, window_edges
from fraudray.features.wording import Wording
from tests.support.declared import KEYS, assert_equal_to_sql, transactions
from tests.support.features import matrix_of
from tests.support.helpers import keyed_rows

NUMBERS, NAMES = ["amount", "risk", "doubled", "balance"], ["town", "channel", "pan", "device"]
COLUMNS = dict.fromkeys(["sum", "mean", "min", "max", "std", "last"], NUMBERS)
COLUMNS |= {"count": [None, None, "risk"], "seconds_since": [None, None, "town"], "distinct": NAMES}
FILTERS = ["status = 'declined'", "amount > 50 OR channel IN ('web', 'app')", "risk IS NULL"]


def drawn_spec(seed, keys=("card", "device"), windows=("30m", "2h", "24h", "25h", "3d", "9d")):
    """Every operation by each key, with a filter and without."""
    random, aggregates = np.random.default_rng(seed), {}
    for op, by, is_filtered in product(COLUMNS, keys, (False, True)):
        of = random.choice([column for column in COLUMNS[op] if column != {"card": "pan"}.get(by, by)])
        where = str(random.choice(FILTERS)) if is_filtered else None
        declared = {"by": by, "op": op, "of": of and str(of), "last": str(random.choice(windows)), "where": where}
        aggregates[f"a{len(aggregates)}"] = declared
    return Spec(**KEYS, aggregates=aggregates)


def model_of(spec):
    return FeatureSet.fit(spec, defaultdict(Counter, {"input.channel": Counter(web=9, app=7)}))


def in_order(frame, spec, folder, kind="parquet"):
    getattr(frame, f"to_{kind}")(folder / f"rows.{kind}", index=False)
    rows = keyed_rows(folder / f"rows.{kind}", spec)
    return columns_of(rows, usable_in_order(rows, "card"))


def features_of(frame, spec, folder, kind="parquet"):
    columns, model = in_order(frame, spec, folder, kind), model_of(spec)
    return pd.DataFrame(matrix_of(model, columns), columns["id"].astype(int), model.names).sort_index()


@pytest.mark.parametrize("seed", range(5))
def test_each_operation_equals_plain_sql_in_any_order_of_the_rows(seed, tmp_path):
    frame, spec = transactions(seed, 500), drawn_spec(seed)
    computed = features_of(frame, spec, tmp_path)
    assert len(computed) == len(frame)
    assert_equal_to_sql(computed, frame, spec)
    pd.testing.assert_frame_equal(features_of(frame[::-1], spec, tmp_path), computed, check_exact=True)


@pytest.mark.parametrize("seed", range(6))
def test_most_of_a_busy_key_s_older_rows_become_totals(seed, tmp_path):
    spec = drawn_spec(seed, ["device"], ["25h", "9d"] if seed % 2 else ["4d"])
    plan = EntityPlan(model_of(spec), "entity.device")
    sent = plan.columns_to_send(in_order(transactions(seed, 6000), spec, tmp_path))
    span = Span(start := sent["time"].max() - (5 + 7 * seed) * HOUR, start + 5 * HOUR)
    wanted = np.flatnonzero(span.holds(sent["time"]) & (sent["key"] > 0))
    recent = np.flatnonzero(Span(start - DAY, start).holds(sent["time"]))
    older = np.flatnonzero(sent["time"] < start - DAY)

    def features(past, totals=None):
        matrix, lines = plan.compute(taken(sent, np.concatenate([wanted, recent, past])), len(wanted), [], totals)
        return matrix[np.argsort(lines)]

    staying, events = older[:0], []
    for arriving in np.array_split(older, 3):
        held = np.append(staying, arriving)
        stays = must_stay(plan.aggregates, taken(sent, held), span)
        staying = held[stays]
        events.append(held[~stays])
    assert len(staying) < len(older) / 2
    totals = rolled_up(plan.as_events(taken(sent, np.concatenate(events))), window_edges(plan.aggregates, span))
    np.testing.assert_array_equal(features(staying, totals), features(older))


def test_the_last_value_of_a_category_is_a_category(tmp_path):
    spec = Spec(
        **KEYS,
        aggregates={
            by + "_channel": {"by": by, "op": "last", "of": "channel", "last": "1d"} for by in ("card", "device")
        },
    )
    frame = transactions(0, 100)[:5].assign(pan="card", device="a", channel=["app", None, "shop", "web", "web"])
    computed = features_of(frame.assign(t=pd.date_range("2025-01-01", periods=5, freq="h")), spec, tmp_path)
    for name in spec.aggregates:
        np.testing.assert_array_equal(computed[name], [np.nan, 1, 1, 2, 0])
    model = model_of(spec)
    assert Wording(model).sentence(model.names.index("card_channel"), 1).endswith(" is APP")


def test_amounts_are_in_the_reporting_currency_in_filters_too(tmp_path):
    aggregates = {"small": {"by": "card", "op": "sum", "of": "amount", "last": "1d", "where": "amount < 5"}}
    spec = Spec(**KEYS, currency="code", rates={"USD": 1, "JPY": 0.01}, aggregates=aggregates)
    frame = transactions(0, 100)[:4].assign(pan="card", amount=[300, 300, 1, 1], code=["JPY", "USD", "USD", "USD"])
    computed = features_of(frame.assign(t=pd.date_range("2025-01-01", periods=4, freq="h")), spec, tmp_path)
    assert computed["small"].tolist() == [0, 3, 3, 4]
    refuse_unusable_aggregates(inspect_all(list_files(tmp_path / "rows.parquet").files, spec), spec, str)


def test_a_filter_s_words_are_checked_for_new_spellings():
    spec = Spec(**KEYS, aggregates={"own": {"by": "card", "op": "count", "last": "1h", "where": FILTERS[0]}})
    assert [(compared.column, compared.words) for compared in compared_columns(spec)] == [("status", {"declined"})]


def test_a_text_file_gives_the_same_values_as_a_typed_one(tmp_path):
    counted = {
        f"{of}_values": {"by": "device", "op": "distinct", "of": of, "last": "2d"}
        for of in ("amount", "t", "id", "doubled")
    }
    frame, spec = transactions(0, 300), Spec(**KEYS, aggregates=drawn_spec(0).aggregates | counted)
    for kind in ("csv", "parquet"):
        assert_equal_to_sql(features_of(frame, spec, tmp_path, kind), frame, spec)


def test_an_aggregate_stays_when_its_entity_is_dropped():
    model = model_of(Spec(**KEYS, aggregates={"uses": {"by": "device", "op": "count", "last": "1h"}}))
    kept = model.without(["device"])
    assert [feature.name for feature in kept.definitions if feature.key == "device"] == ["uses"]
    assert not unused_columns(kept)


@pytest.mark.parametrize(
    ("declared", "value", "sentence"),
    [
        ({"where": "status = 'declined'"}, 4, "4 declined payments from this device in the last 10 minutes"),
        ({"where": "status = 'declined'"}, 1, "1 declined payment from this device in the last 10 minutes"),
        ({"where": "town = '{v}'"}, 2, "2 payments where town = '{v}' from this device in the last 10 minutes"),
        (
            {"op": "max", "of": "amount"},
            1200,
            "the largest amount of payments from this device in the last 10 minutes is 1,200.00",
        ),
        (
            {"op": "seconds_since"},
            300,
            "the latest of the payments from this device in the last 10 minutes was 5 minutes earlier",
        ),
        ({"says": "{value} tries in a row"}, 4, "4 tries in a row"),
        ({"says": "recent tries"}, 4, "recent tries: 4"),
    ],
)
def test_words(declared, value, sentence):
    model = model_of(Spec(**KEYS, aggregates={"own": {"by": "device", "op": "count", "last": "10m"} | declared}))
    assert Wording(model).sentence(model.names.index("own"), value) == sentence
