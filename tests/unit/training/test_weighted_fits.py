"""Fits with the spec's weights, and with weights by recency."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from fraudray.features.examples import Examples, Layout
from fraudray.models.batch import Batch
from fraudray.models.contract import ADAPTED_FILE, CHOICE_FILE, Fitting
from fraudray.models.lightgbm import LightGBM
from fraudray.models.registry import configure

LAYOUT = Layout((0, 0))
SETTINGS = {
    "lightgbm": {"trees": 40, "learning_rate": 0.3},
    "xgboost": {"trees": 20, "learning_rate": 0.3},
    "decision-tree": {"max_depth": 1, "max_rows": 1000},
    "random-forest": {"trees": 10, "max_depth": 2},
    "logistic": {},
    "svm": {"max_rows": 1500},
    "adaboost": {"trees": 5},
    "ngboost": {"trees": 10, "learning_rate": 0.3, "col_sample": 1},
    "mlp": {"epochs": 4},
}


@pytest.mark.parametrize("model", SETTINGS)
def test_frauds_that_stand_for_several_raise_the_scores_of_their_like(model):
    random = np.random.default_rng(0)
    features = random.integers(0, 2, (3000, 2)).astype(np.float32)
    labels = (random.random(3000) < 0.2).astype(np.int8)
    rows = Examples(features, labels, weights=np.where(labels * features[:, 0], 12.0, 1)).with_mean_weight_of_one()
    [family] = configure(model, SETTINGS[model])
    files = family.sized_for(3000, 600).fit(Fitting(rows, rows, LAYOUT, features[labels == 1]))
    scores = expit(family.load(files).log_odds(Batch.of(features, LAYOUT)))
    assert scores[features[:, 0] == 1].mean() > scores[features[:, 0] == 0].mean() + 0.2


def test_synthetic_frauds_have_the_mean_weight_of_the_real_ones():
    rows = Examples(np.zeros((3, 2)), np.int8([0, 1, 1]), weights=np.array([1.0, 2, 4])).with_synthetic(np.ones((2, 2)))
    assert (rows.labels.tolist(), rows.weights.tolist(), rows.synthetic) == ([0, 1, 1, 1, 1], [1, 2, 4, 3, 3], 2)


@pytest.mark.parametrize(("turns_on", "span", "is_recent"), [(130, 200, True), (0, 200, False), (130, 40, False)])
def test_old_rows_weigh_less_only_where_fraud_has_changed(turns_on, span, is_recent):
    random, days = np.random.default_rng(0), np.linspace(0, 200, 9000)
    features = random.normal(size=(9000, 2)).astype(np.float32)
    labels = (random.random(9000) < expit(4 * np.where(days < turns_on, *features.T) - 6)).astype(np.int8)
    rows = Examples(features, labels, days=days)
    train, family = rows.where(days < 170), LightGBM(trees=30, learning_rate=0.2, feature_fraction=1)
    fitting = Fitting(train, rows.where(days >= 170), LAYOUT, train.features[train.labels == 1], days_spanned=span)
    files = family.fit(fitting)
    assert ("half_life" in json.loads(files[ADAPTED_FILE])) == is_recent
    assert ("recent" in json.loads(files[CHOICE_FILE])["average_precision"]) == (span > 45)
    if is_recent:
        refit = family.model_copy(update=json.loads(files[ADAPTED_FILE])).fit(replace(fitting, is_refit=True))
        assert refit["model.txt"] == files["model.txt"]
