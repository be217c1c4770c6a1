"""What the latest training rows choose: the stopping point, LightGBM's parameters and the entities. And the refit."""

import json
import pickle
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import expit

from fraudray import Spec
from fraudray.data.storage.location import Location
from fraudray.features.examples import Examples, Layout
from fraudray.features.feature_set import FeatureSet
from fraudray.models import lightgbm_bins
from fraudray.models.contract import ADAPTED_FILE, CHOICE_FILE, Fitting
from fraudray.models.lightgbm import LightGBM
from fraudray.models.lightgbm_choice import PLAIN, Attempt, Point, Stopping, best_attempt
from fraudray.models.registry import configure
from fraudray.training.experiments.entity_choice import FRAUDS_TO_DROP, choose_entities, eliminate
from fraudray.training.experiments.feature_store import FeatureStore
from fraudray.training.experiments.runs import Run
from fraudray.training.experiments.shards import Sharding
from fraudray.training.experiments.trainers import FoldRows, LocalTrainer

ROWS, TEST_FROM = 10_000, 8000


def rows_of(folder, features, labels, codes=None):
    """Row n happens at time n."""
    draws = np.random.default_rng(0).integers(2**63, size=len(labels), dtype=np.uint64)
    index = {"order": np.arange(len(labels)), "draw": draws, "origin": draws, "label": labels.astype(np.int8)}
    index |= {"card": np.zeros(len(labels), np.uint64), "copy": np.zeros(len(labels), bool)}
    layout = Layout(codes or (0,) * features.shape[1])
    store = FeatureStore(Location.parse(folder), 1, layout, {i: i for i in layout.categorical})
    store.write(0, list(features.T.astype(np.float32, order="C")), pa.table(index))
    return FoldRows(store, store.timeline().fold(TEST_FROM))


def run(rows, model, **settings):
    return Run.of(configure(model, settings), rows, LocalTrainer(rows, {"": {}}))


@pytest.mark.parametrize("model", ["lightgbm", "xgboost", "decision-tree", "lightgbm+xgboost"])
def test_the_refit_learns_a_fraud_that_began_among_the_held_out_rows(model, tmp_path):
    features = np.random.default_rng(0).normal(size=(ROWS, 2))
    labels = (features[:, 0] > 1.7) | ((features[:, 1] > 1) & (np.arange(ROWS) >= 0.9 * TEST_FROM))
    rows, quick = rows_of(tmp_path, features, labels), {} if model == "decision-tree" else {"trees": 20}
    refitted, first = (run(rows, model, refit=refit, **quick) for refit in (True, False))
    assert refitted.average_precision > first.average_precision + 0.15
    # Both come from the first fit, which had not seen the rows that it predicts.
    assert (refitted.calibration, refitted.threshold) == (first.calibration, first.threshold)


def test_the_calibration_carries_over_to_the_refit(tmp_path):
    random = np.random.default_rng(0)
    features = random.normal(size=(2 * ROWS, 3))
    rows = rows_of(tmp_path, features, random.random(2 * ROWS) < expit(3 * features[:, 0] - 4))
    found = run(rows, "lightgbm", num_leaves=15, learning_rate=0.2)
    scores = found.calibration(found.margins)
    alerts = scores >= found.threshold
    assert scores.mean() == pytest.approx(found.labels.mean(), rel=0.15)
    assert scores[alerts].mean() == pytest.approx(found.labels[alerts].mean(), abs=0.07)


def test_the_held_out_rows_decide_nothing_in_a_refit():
    features = np.random.default_rng(0).normal(size=(15_000, 2)).astype(np.float32)
    rows = Examples(features, (features[:, 0] > 1.3).astype(np.int8))
    fitting = Fitting(rows, rows, Layout((0, 0)), features[rows.labels == 1], is_refit=True)
    upside_down = replace(fitting, validation=Examples(-features, rows.labels))
    for [family] in (configure(model, {"trees": 8, "patience": 1}) for model in ("lightgbm", "xgboost")):
        assert json.loads(family.fit(upside_down)[ADAPTED_FILE]) == {"trees": 8}


@pytest.mark.parametrize(("frauds", "trees"), [(500, 6), (50, 2)])
def test_boosting_goes_on_while_the_ranking_improves_if_frauds_are_enough_to_tell(frauds, trees):
    stopping, precisions = Stopping(patience=2, frauds=frauds), [0.1, 0.2, 0.3, 0.4, 0.5, *[0.6] * 12]
    all(map(stopping.add, map(Point, range(1, 18), [5, 4, *range(5, 20)], precisions)))
    assert (stopping.kept.trees, len(stopping.curve)) == (trees, trees + 2)


@pytest.mark.parametrize(
    ("start", "gain", "trees"),
    [(0.3, 0.001, 100), (0.56, 0.001, 1000), (0.0, 0.06, 1000)],
    ids=["far", "near", "rising"],
)
def test_a_candidate_is_stopped_only_if_it_is_far_behind_and_slow(start, gain, trees):
    stopping = Stopping(patience=1000, frauds=500, fewest=200, most=1000, to_beat=0.6)
    all(stopping.add(Point(n, 1 / n, start + gain * np.log2(n))) for n in range(5, 1001, 5))
    assert (stopping.curve[-1].trees, stopping.has_lost) == (trees, trees < 1000)


@pytest.mark.parametrize(
    ("frauds", "usual", "plain", "chosen"),
    [(100, 0.5, 0.511, "plain"), (100, 0.5, 0.509, "usual"), (5000, 0.5, 0.504, "plain"), (99, 0.5, 0.9, "usual")],
)
def test_the_plain_fit_is_taken_when_it_is_clearly_better(frauds, usual, plain, chosen):
    def attempts(candidates, to_beat):
        assert to_beat == (usual if PLAIN in candidates else 0)
        return [Attempt(parameters, "", plain if parameters == PLAIN else usual) for parameters in candidates]

    best, record = best_attempt({}, attempts, frauds)
    assert (record["chosen"], best.parameters) == (chosen, PLAIN if chosen == "plain" else {})


def elsewhere(fit, items):
    """As other processes would run them: from pickles, on other threads, and in another order."""
    return [pickle.loads(pickle.dumps(partial(fit, item)))(2) for item in items[::-1]][::-1]


def test_candidates_side_by_side_give_the_same_model(monkeypatch):
    monkeypatch.setattr(lightgbm_bins, "_WORTH_TASKS", 0)
    random, days = np.random.default_rng(0), np.linspace(0, 200, 80_000)
    features = np.column_stack([random.normal(size=(80_000, 2)), random.integers(9, size=80_000)]).astype(np.float32)
    labels = (random.random(80_000) < expit(features[:, 0] + features[:, 2] % 3 - 5.3)).astype(np.int8)
    features[::7, 0] = np.nan
    rows, rounds = Examples(features, labels, days=days), []
    train, held_out = rows.where(days < 180), rows.where(days >= 180)
    fitting = Fitting(train, held_out, Layout((0, 0, 9)), train.features[train.labels == 1], days_spanned=180)
    fitting = replace(fitting, on_step=max)  # unlike the default, a pickle can hold it
    spread = replace(fitting, side_by_side=lambda fit, items: rounds.append(len(items)) or elsewhere(fit, items))
    assert LightGBM(trees=10).fit(spread) == LightGBM(trees=10).fit(fitting)
    assert rounds == [2, 2]


def test_large_trees_win_where_frauds_come_from_many_small_groups_and_what_is_set_stays():
    random = np.random.default_rng(0)
    features, is_bad = random.integers(40, size=(24_000, 2)), random.random((40, 40)) < 0.06
    labels, features = is_bad[*features.T].astype(np.int8), features.astype(np.float32)
    train, held_out = Examples(features[:20_000], labels[:20_000]), Examples(features[20_000:], labels[20_000:])
    fitting = Fitting(train, held_out, Layout((0, 0)), train.features[train.labels == 1])
    files = LightGBM(trees=15, feature_fraction=1, min_data_in_leaf=5).fit(fitting)
    adapted = json.loads(files[ADAPTED_FILE])
    assert json.loads(files[CHOICE_FILE])["chosen"] == "plain"
    assert adapted["num_leaves"] == 255 and adapted["trees"] <= 15 and "feature_fraction" not in adapted
    assert CHOICE_FILE not in LightGBM(trees=2, num_leaves=7).fit(fitting)


class CoveringProbes:
    """The device and the IP cover for each other. The model leans on the weak key, and ignores the unused one."""

    def without(self, choices):
        return [
            0.8 - 0.3 * ({"device", "ip"} <= set(keys)) - 0.1 * ("card" in keys) + 0.01 * ("weak" in keys)
            for keys in choices
        ]

    def scrambled(self, keys):
        return 0.8 - 0.05 * len(set(keys) - {"unused"})


@pytest.mark.parametrize(
    ("frauds", "dropped"),
    [(FRAUDS_TO_DROP - 1, ()), (FRAUDS_TO_DROP, ("unused",)), (5000, ("unused", "weak", "device"))],
)
def test_more_frauds_let_more_entities_go_but_never_both_of_two_that_cover_for_each_other(frauds, dropped):
    choice = eliminate(["card", "device", "ip", "weak", "unused"], CoveringProbes(), frauds)
    assert choice.dropped == dropped
    worth = {"card": 0.1, "device": 0, "ip": 0.3 * ("device" in dropped), "weak": -0.01, "unused": 0}
    assert choice.worth == pytest.approx(worth)


def test_a_useless_entity_is_dropped_by_training_rows_alone_and_fits_read_the_rest(tmp_path, monkeypatch):
    names = ("amount", "card.count_1h", "known.card.frauds_all", "device.count_1h", "category")
    spec = Spec(time="t", card="c", amount="a", category="k", entities={"device": "d"}, label_delay="7d")
    features, random = (
        FeatureSet(spec=spec, names=names, vocabularies={"category": ("a", "b")}),
        np.random.default_rng(0),
    )
    values = random.normal(size=(ROWS, 5))
    values[:, 4] = random.random(ROWS) < 0.3
    labels = random.random(ROWS) < expit(3 * values[:, 3] + values[:, 4] - 3)
    values[TEST_FROM:, 1] = 9 * labels[TEST_FROM:]  # only the test rows would say that the card helps
    rows = rows_of(tmp_path, values, labels, features.layout.codes)
    choice = choose_entities(rows, features)
    assert choice.dropped == ("card",) and choice.worth["device"] > 0.3
    monkeypatch.setattr(lightgbm_bins, "_WORTH_TASKS", 0)
    assert choose_entities(rows, features, elsewhere) == choice

    narrow, family = FoldRows(choice.applied_to(rows.store, features), rows.fold), LightGBM()
    whole, found = (its.fitting(family, "all", None, 0, 2) for its in (rows, narrow))
    np.testing.assert_array_equal(found.train.features, whole.train.features[:, [0, 3, 4]])
    assert found.layout.codes == (0, 0, 3)
    for its, expected in ((rows, whole), (narrow, found)):
        Sharding(its, 2).write(range(1))
        shard = Sharding(its, 2).shard(0).fitting(family, "all", None, 0, 2)
        np.testing.assert_array_equal(shard.train.features, expected.train.features)
