"""Models that are saved without their library give what the library gives."""

import numpy as np
import pytest
from scipy.special import expit

from fraudray.features.examples import Examples
from fraudray.models.dense import DenseEncoding
from fraudray.models.forest.sklearn_trees import OrdinalEncoder
from fraudray.models.registry import configure
from fraudray.models.subsampled import subsample
from fraudray.testing.rows import LAYOUT, TRAIN, examples, fitting_for

ROWS = examples(3, rows=3000, rate=0.05)
TEST = examples(4, rows=2000, rate=0.05).features[:, : LAYOUT.own]
TEST[::7, 1], TEST[::11, 1], TEST[::13, 3] = np.nan, 9, np.nan  # none of these is in training


def fitted_by(library_class, model, settings, monkeypatch):
    """Our predictor, and the library's own objects behind it."""
    made, fit = [], library_class.fit
    monkeypatch.setattr(library_class, "fit", lambda self, *a, **k: made.append(self) or fit(self, *a, **k))
    [family] = configure(model, settings)
    return family.load(family.fit(fitting_for(family, ROWS))), made


@pytest.mark.parametrize(
    ("model", "library", "settings"),
    [
        ("decision-tree", "sklearn.tree.DecisionTreeClassifier", {"min_samples_leaf": 1}),
        ("random-forest", "sklearn.ensemble.RandomForestClassifier", {"trees": 20}),
        ("adaboost", "sklearn.ensemble.AdaBoostClassifier", {"trees": 20}),
        ("ngboost", "ngboost.NGBClassifier", {"trees": 20}),
    ],
)
def test_trees(model, library, settings, monkeypatch):
    module, _, name = library.rpartition(".")
    predictor, [own] = fitted_by(getattr(pytest.importorskip(module), name), model, settings, monkeypatch)
    numbers = OrdinalEncoder(ROWS, LAYOUT).numbers(TEST)
    stop = [own.best_val_loss_itr + 1] if model == "ngboost" else []
    np.testing.assert_allclose(expit(predictor.margins(TEST)), own.predict_proba(numbers, *stop)[:, 1], atol=1e-5)


def test_logistic_and_svm(monkeypatch):
    from sklearn.linear_model import LogisticRegression
    from sklearn.svm import SVC

    vectors = DenseEncoding.fit(ROWS.features[:, : LAYOUT.own], LAYOUT).vectors(TEST)
    predictor, [own] = fitted_by(LogisticRegression, "logistic", {}, monkeypatch)
    np.testing.assert_allclose(predictor.margins(TEST), own.decision_function(vectors), atol=1e-4)
    predictor, [own] = fitted_by(SVC, "svm", {}, monkeypatch)
    assert np.corrcoef(predictor.margins(TEST), own.decision_function(vectors))[0, 1] > 1 - 1e-9


def test_a_sample_keeps_the_real_frauds_and_its_model_the_true_rate():
    random = np.random.default_rng(0)
    sample, _ = subsample(TRAIN, 1000, random)
    assert (len(sample.labels), sample.labels.sum()) == (1000, TRAIN.labels.sum())
    padded = Examples(np.zeros((2000, 1)), np.repeat([0, 1], 1000), synthetic=990)
    sample, shift = subsample(padded, 100, random)
    assert (sample.labels.sum(), sample.synthetic, shift) == (50, 40, 0)
    [family] = configure("logistic", {"max_rows": 1000})
    scores = expit(family.load(family.fit(fitting_for(family))).margins(TRAIN.features))
    assert scores.mean() == pytest.approx(TRAIN.labels.mean(), rel=0.25)
