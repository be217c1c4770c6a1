"""The compiled scorer against the libraries' own predictions, on seeded random models and hostile values."""

import sys
from pathlib import Path

import lightgbm
import numpy as np
import pytest
import xgboost
from scipy.special import expit

from fraudray.models.forest.importing import from_lightgbm, from_xgboost
from fraudray.models.forest.scorer import ForestScorer
from fraudray.models.forest.trees import LEAF, Forest
from tests.support.helpers import run

CATEGORICAL = [4, 5]


def training_set(random, rows=4000):
    features = random.normal(size=(rows, 6)).astype(np.float32)
    features[:, 1] = random.integers(-2, 3, rows)  # splits at zero
    features[:, 2] *= 1e6
    features[:, 4] = random.integers(0, 5, rows)
    features[:, 5] = random.integers(0, random.choice([30, 31, 100, 700]), rows)
    margin = features[:, 0] + features[:, 1] * features[:, 3] + (features[:, 4] == 2) + np.sin(features[:, 5])
    for column in (3, 4):  # the other columns meet NaN only when scored
        missing = random.random(rows) < 0.15
        features[missing, column] = np.nan
        margin[missing] += random.normal()
    return features, (random.random(rows) < expit(margin - 1)).astype(int)


def hostile(random, features, forest, infinite):
    """Rows with values on and beside each threshold, NaN everywhere, and codes never seen."""
    rows = features[random.integers(0, len(features), 3001)].copy()
    for column in range(6):
        thresholds = forest.threshold[(forest.feature == column) & ~forest.is_categorical]
        thresholds = thresholds[np.abs(thresholds) < 1e38]
        near = [np.nextafter(thresholds, np.float32(way)) for way in (-np.inf, np.inf)]
        odd = [np.nan, 0, -0.0, 1e-36, -1e-36, 1e-35, -1e-35, 3e38, -3e38, *([np.inf, -np.inf] * infinite)]
        pools = [[np.nan, 0, 5, 699, 701, 5000, -1]] if column in CATEGORICAL else [odd, np.r_[thresholds, *near, 0]]
        for pool in pools:
            chosen = random.random(len(rows)) < 0.25
            rows[chosen, column] = random.choice(np.float32(pool), chosen.sum())
    return rows


def assert_agrees(forest, rows, expected):
    scorer = ForestScorer(Forest.from_bytes(forest.to_bytes()))
    margins = scorer.margins(rows)
    np.testing.assert_allclose(expit(margins), expected, rtol=0, atol=1e-5)
    assert np.array_equal(margins, scorer.margins(np.asfortranarray(rows)))
    assert np.array_equal(margins[5:6], scorer.margins(rows[5:6]))
    assert scorer.margins(rows[:0]).shape == (0,)


@pytest.mark.parametrize("leaves", [2, 16, 17, 31, 33, 128, 129, 256, 257, 900])
@pytest.mark.parametrize("seed", range(3))
def test_lightgbm(seed, leaves):
    random = np.random.default_rng([seed, leaves])
    features, labels = training_set(random)
    params = {"objective": "binary", "verbosity": -1, "num_threads": 1, "num_leaves": leaves, "min_data_in_leaf": 1}
    params |= {"max_bin": (15, 255, 3000)[seed], "min_data_per_group": 2, "cat_smooth": 1, "min_data_in_bin": 1}
    booster = lightgbm.train(params, lightgbm.Dataset(features, labels, categorical_feature=CATEGORICAL), 13)
    forest = from_lightgbm(booster.model_to_string())
    assert np.sum(forest.feature[: forest.roots[1]] == LEAF) >= min(leaves, 257)
    if seed == 2 and leaves > 200:
        assert len(np.unique(forest.threshold[forest.feature == 0])) > 255
    rows = hostile(random, features, forest, infinite=True)
    assert_agrees(forest, rows, booster.predict(rows, num_threads=1))


@pytest.mark.parametrize("depth", [1, 6, 16])
@pytest.mark.parametrize("seed", range(3))
def test_xgboost(seed, depth):
    random = np.random.default_rng([seed, depth])
    features, labels = training_set(random)
    kinds = {"feature_types": list("qqqqcc"), "enable_categorical": True, "nthread": 1}
    params = {"objective": "binary:logistic", "max_depth": depth, "min_child_weight": 0, "nthread": 1}
    params |= {"max_bin": (16, 256, 3000)[seed], "max_cat_to_onehot": (1, 8, 4)[seed], "gamma": seed / 10}
    booster = xgboost.train(params, xgboost.DMatrix(features, labels, **kinds), 14)
    forest = from_xgboost(bytes(booster.save_raw("json")))
    rows = hostile(random, features, forest, infinite=False)
    assert_agrees(forest, rows, booster.predict(xgboost.DMatrix(rows, **kinds)))


def test_a_model_that_never_splits():
    features, labels = np.zeros((100, 2), np.float32), np.arange(100) < 10
    booster = lightgbm.train({"objective": "binary", "verbosity": -1}, lightgbm.Dataset(features, labels), 3)
    assert_agrees(from_lightgbm(booster.model_to_string()), features, booster.predict(features))


@pytest.mark.parametrize("params", [{"linear_tree": True}, {"zero_as_missing": True}, {"objective": "regression"}])
def test_what_cannot_be_compiled_is_refused(params):
    data = lightgbm.Dataset(*training_set(np.random.default_rng(0)))
    booster = lightgbm.train({"objective": "binary", "verbosity": -1, "num_threads": 1} | params, data, 2)
    with pytest.raises(ValueError, match="compiled"):
        from_lightgbm(booster.model_to_string())


@pytest.mark.parametrize("cpu", ["generic", "haswell"])
def test_a_cpu_with_fewer_vector_extensions_gives_the_same_bits(cpu, tmp_path):
    if cpu == "haswell" and " avx2 " not in Path("/proc/cpuinfo").read_text():
        pytest.skip("needs AVX2")
    random = np.random.default_rng(0)
    features, labels = training_set(random)
    data = lightgbm.Dataset(features, labels, categorical_feature=CATEGORICAL)
    params = {"objective": "binary", "verbosity": -1, "num_threads": 1, "min_data_in_leaf": 1, "min_data_per_group": 2}
    booster = lightgbm.Booster(params, data)
    for leaves in (2, 4, 9, 17, 31, 33, 65, 129, 256, 300):  # each length of table that has code of its own
        booster.reset_parameter({"num_leaves": leaves}).update()
    forest = from_lightgbm(booster.model_to_string())
    assert np.diff(forest.roots).max() > 2 * 256 and forest.is_categorical.any()
    rows = hostile(random, features, forest, infinite=True)
    (tmp_path / "forest").write_bytes(forest.to_bytes())
    np.save(tmp_path / "rows", rows)
    program = (
        "import numpy as np; from fraudray.models.forest.scorer import Forest, ForestScorer;"
        "np.save('margins', ForestScorer(Forest.from_bytes(open('forest', 'rb').read())).margins(np.load('rows.npy')))"
    )
    plain_cpu = {
        "NUMBA_CPU_NAME": cpu,
        "NUMBA_CPU_FEATURES": "+avx2" * (cpu == "haswell"),
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    assert run(sys.executable, "-c", program, cwd=tmp_path, env=plain_cpu).returncode == 0
    assert np.array_equal(np.load(tmp_path / "margins.npy"), ForestScorer(forest).margins(rows))
