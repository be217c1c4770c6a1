"""LightGBM learns from fewer easy rows, and its probabilities do not notice."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import average_precision_score

from fraudray.features.examples import Examples, Layout
from fraudray.models import lightgbm_pilot
from fraudray.models.contract import ADAPTED_FILE, Fitting
from fraudray.models.lightgbm import LightGBM
from fraudray.models.sampling.thinning import by_risk, evenly, keeping, thinned


def log_odds(features):
    return 9 * (features[:, 0] - 2.4)


def examples(seed, rows=150_000):
    random = np.random.default_rng(seed)
    features = random.normal(size=(rows, 3)).astype(np.float32)
    return Examples(features, (random.random(rows) < expit(log_odds(features))).astype(np.int8))


@pytest.mark.parametrize("chances", [keeping(20_000, evenly), by_risk(log_odds)])
def test_frauds_stay_and_weights_make_up_for_the_rest(chances):
    rows = examples(0)
    kept = thinned(rows, chances, np.random.default_rng(1))
    assert len(kept.labels) < len(rows.labels) / 4
    assert kept.labels.sum() == rows.labels.sum() == kept.weights[kept.labels == 1].sum()
    assert kept.weights.sum() == pytest.approx(len(rows.labels), rel=0.06)


def test_heavy_rows_stay_and_the_total_weight_is_kept():
    rows = examples(0)
    rows = replace(rows, weights=np.where(rows.features[:, 1] > 2, 100.0, 1))
    kept = thinned(rows, keeping(25_000, evenly), np.random.default_rng(1))
    assert np.sum(kept.features[:, 1] > 2) == np.sum(rows.features[:, 1] > 2)
    assert kept.weights.sum() == pytest.approx(rows.weights.sum(), rel=0.02)


@pytest.mark.parametrize(("wanted", "kept"), [(20_000, 20_000), (50_000, 50_000), (10**6, 148_000)])
def test_chances_are_scaled_to_keep_as_many_rows_as_are_wanted(wanted, kept):
    rows = thinned(examples(0), keeping(wanted, by_risk(lambda x: 3 * x[:, 0] - 7)), np.random.default_rng(1))
    assert np.sum(rows.labels == 0) == pytest.approx(kept, rel=0.03)


def test_rows_that_all_could_be_fraud_are_not_copied():
    rows = examples(0)
    kept = thinned(rows, by_risk(lambda features: np.full(len(features), -4.0)), np.random.default_rng(1))
    assert kept is rows and kept.weights is None


@pytest.mark.parametrize(("values", "is_thinned"), [(10**7, False), (10**5, True)])
def test_with_few_frauds_only_a_large_table_is_thinned(values, is_thinned, monkeypatch):
    monkeypatch.setattr("fraudray.models.lightgbm._VALUES_FOR_A_PILOT", values)
    rows = examples(0, 80_000)
    fitting = Fitting(rows, rows, Layout((0, 0, 0)), rows.features[rows.labels == 1], is_refit=True)
    assert len(fitting.all_frauds) < 1000
    assert (b"internal_count=80000" not in LightGBM(trees=1).fit(fitting)["model.txt"]) == is_thinned


def test_a_thinned_fit_ranks_and_predicts_as_a_whole_one():
    train, validation, test = map(examples, range(3))
    fitting = Fitting(train, validation, Layout((0, 0, 0)), train.features[train.labels == 1])
    thin, whole = (LightGBM(adapt=adapt, learning_rate=0.2).fit(fitting) for adapt in (True, False))
    assert set(json.loads(whole[ADAPTED_FILE])) == {"trees"} and "learning_rate" not in json.loads(thin[ADAPTED_FILE])
    ours, theirs = (expit(LightGBM.load(files).margins(test.features)) for files in (thin, whole))
    assert not np.array_equal(ours, theirs)
    assert average_precision_score(test.labels, ours) > average_precision_score(test.labels, theirs) - 0.005
    assert ours.mean() == pytest.approx(test.labels.mean(), rel=0.1)


def test_of_very_many_frauds_the_easy_ones_are_thinned(monkeypatch):
    monkeypatch.setattr(lightgbm_pilot, "_FEWEST_FRAUDS", 200)
    rows = examples(0)
    fitting = Fitting(rows, rows, Layout((0, 0, 0)), rows.features[rows.labels == 1])
    kept = lightgbm_pilot.Pilot.fit(fitting, {"seed": 0, "num_threads": 1}).training_rows(fitting, 4)
    is_fraud, is_hard = kept.labels == 1, log_odds(kept.features) < -1.5
    assert is_fraud.sum() < 0.75 * rows.labels.sum()
    weights = kept.weights[is_fraud]
    assert weights.sum() == pytest.approx(rows.labels.sum(), abs=3 * np.sqrt(np.sum(weights * (weights - 1))))
    assert np.mean(kept.weights[is_fraud & is_hard]) < 1.1
