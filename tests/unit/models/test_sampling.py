"""Samplers. Without Ray."""

import json
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from fraudray import FraudrayError
from fraudray.features.examples import Examples
from fraudray.models.registry import configure
from fraudray.models.sampling import resampling
from fraudray.models.sampling.options import SamplingOptions
from fraudray.models.scaling import Scaling
from fraudray.testing.rows import LAYOUT, TRAIN, VALIDATION, batch_of, examples, fitting_for

FRAUDS, LEGITIMATE = int(TRAIN.labels.sum()), int(np.sum(TRAIN.labels == 0))


def resampled(train=TRAIN, **options):
    frauds = train.features[train.labels == 1]
    return resampling.Resampling(SamplingOptions(**options), LAYOUT, frauds, workers=1, seed=0).run(train)


def with_frauds(count):
    return TRAIN.where((TRAIN.labels == 0) | (np.cumsum(TRAIN.labels) <= count))


@pytest.mark.parametrize(
    ("options", "synthetic", "legitimate"),
    [
        ({"sampler": "undersample", "r_maj": 3}, 0, 3 * FRAUDS),
        ({"sampler": "outliers"}, 0, LEGITIMATE - round(LEGITIMATE / 100)),
        ({"sampler": "smote"}, LEGITIMATE - FRAUDS, LEGITIMATE),
        ({"sampler": "SMOTE + undersample", "r_maj": 5, "r_syn": 2}, 2 * FRAUDS, 5 * FRAUDS),
    ],
)
def test_the_mix(options, synthetic, legitimate):
    rows, report = resampled(**options)
    assert (report["frauds"], report["synthetic"], report["legitimate"]) == (FRAUDS, synthetic, legitimate)
    assert np.bincount(rows.labels).tolist() == [legitimate, FRAUDS + synthetic]


def test_outliers_are_dropped_unless_they_are_frauds_or_look_like_them():
    features = TRAIN.features.copy()
    odd = [np.flatnonzero(TRAIN.labels == label)[0] for label in (0, 1)]
    features[np.ix_(odd, LAYOUT.numeric)] = -500
    features[np.ix_(np.flatnonzero(TRAIN.labels == 0)[1:9], LAYOUT.numeric)] = 4, 0, 0
    rows, _ = resampled(Examples(features, TRAIN.labels), sampler="outliers")
    assert rows.labels[rows.features[:, 0] == -500].tolist() == [1]
    assert np.sum(rows.features[:, 0] == 4) == 8


def test_smote_invents_no_category_and_keeps_values_missing():
    rows, report = resampled(sampler="smote", r_syn=20)
    made, real = rows.features[-rows.synthetic :], TRAIN.features[TRAIN.labels == 1]
    assert set(made[:, 1]) == {3}
    assert set(made[:, 5]) <= set(real[:, 5])
    assert np.isnan(made[:, 2]).mean() == pytest.approx(np.isnan(real[:, 2]).mean(), abs=0.1)
    assert report["fidelity"]["smote"]["column_gap"] < 0.15


def test_editing_removes_rows_and_has_a_limit(monkeypatch):
    assert len(resampled(sampler="smote-enn")[0].labels) < 2 * LEGITIMATE
    monkeypatch.setattr(resampling, "MOST_ROWS_TO_EDIT", 1000)
    with pytest.raises(FraudrayError, match=r"limit is 1,000.*undersample\+smote-enn"):
        resampled(sampler="smote-enn")


def test_smote_with_five_frauds_and_with_one():
    assert resampled(with_frauds(5), sampler="smote", r_syn=4)[0].synthetic == 20
    with pytest.raises(FraudrayError, match=r"at least 2 frauds.*have 1\b"):
        resampled(with_frauds(1), sampler="smote")


@pytest.mark.parametrize("batch_size", [16, 7])
def test_ctgan_with_a_small_batch_and_one_null_among_twenty_frauds(batch_size):
    train = with_frauds(20)
    train.features[np.flatnonzero(train.labels)[0], [0, 1]] = np.nan
    rows, report = resampled(train, sampler="ctgan", r_syn=5, ctgan_steps=3, ctgan_batch_size=batch_size)
    assert (rows.synthetic, set(report["fidelity"])) == (100, {"ctgan", "smote"})
    assert np.isfinite(rows.features[-100:, 3]).all()


@pytest.mark.parametrize("model", ["lightgbm", "xgboost", "lstm"])
def test_any_model_takes_samplers_which_never_see_held_out_rows(model):
    [family] = configure(
        model, {"sampler": "undersample+smote", "r_maj": 20} | ({"epochs": 3} if model == "lstm" else {})
    )
    family = family.sized_for(len(TRAIN.labels), FRAUDS)
    files, other = (family.fit(fitting_for(family, validation=rows)) for rows in (VALIDATION, examples(5)))
    assert files["sampling.json"] == other["sampling.json"]
    assert json.loads(files["sampling.json"])["synthetic"] > 0
    assert average_precision_score(VALIDATION.labels, family.load(files).log_odds(batch_of(VALIDATION.features))) > 0.7


def test_each_worker_makes_other_synthetic_rows():
    [family] = configure("lightgbm", {"sampler": "smote", "r_syn": 4, "trees": 1})
    first, second = (family.fit(replace(fitting_for(family), rank=rank, workers=2)) for rank in (0, 1))
    assert json.loads(first["sampling.json"])["fidelity"] != json.loads(second["sampling.json"])["fidelity"]


def test_scaling_can_be_undone():
    random = np.random.default_rng(0)
    columns = [random.lognormal(3, 3, 500), random.normal(1e6, 1e3, 500), np.full(500, 7), random.random(500) < 0.01]
    rows = np.stack(columns, axis=1, dtype=np.float32)
    scaling = Scaling.fit(rows)
    assert np.abs(scaling.scaled(rows)[:, :3]).max() < 6
    np.testing.assert_allclose(scaling.restored(scaling.scaled(rows)), rows, rtol=1e-4, atol=1e-5)
