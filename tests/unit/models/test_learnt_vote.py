"""`--set vote=learnt`: its weights, and the members that it drops."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from fraudray import FraudrayError
from fraudray.models.ensemble import kept_members, learnt_weights, load_predictor, train_members
from fraudray.models.learnt_vote import learn_weights
from fraudray.models.registry import configure, settings_of
from fraudray.testing.rows import VALIDATION, ContractTrainer, batch_of


def two_clues(rows, seed=0):
    """Two independent clues, and labels whose log-odds are the first plus half of the second."""
    random = np.random.default_rng(seed)
    first, second = 2 * random.normal(size=(2, rows))
    return first, second, (random.random(rows) < expit(first + second / 2 - 6)).astype(np.int8)


def test_many_frauds_find_the_true_weights():
    first, second, labels = two_clues(100_000)
    weights, intercept = learn_weights({"a": first, "b": second}, labels)
    assert [*weights.values(), intercept] == pytest.approx([1, 0.5, -6], rel=0.07)


def test_a_sample_with_weights_gives_the_same_vote():
    first, second, labels = two_clues(100_000)
    kept = (labels == 1) | (np.arange(len(labels)) % 5 == 0)
    weights, intercept = learn_weights({"a": first[kept], "b": second[kept]}, labels[kept], 5.0 - 4 * labels[kept])
    assert [*weights.values(), intercept] == pytest.approx([1, 0.5, -6], rel=0.1)


@pytest.mark.parametrize("seed", range(4))
def test_few_frauds_keep_a_member_that_helps_and_drop_a_copy(seed):
    first, second, labels = two_clues(3000, seed)
    assert list(learn_weights({"a": first, "b": second}, labels)[0]) == ["a", "b"]
    assert list(learn_weights({"cheap": first, "copy": first}, labels)[0]) == ["cheap"]


def test_noise_is_dropped_wherever_it_stands():
    first, second, labels = two_clues(20_000)
    assert list(learn_weights({"noise": np.roll(first, 1), "a": first, "b": second}, labels)[0]) == ["a", "b"]


def test_a_member_that_helps_stays_however_large_its_log_odds_are():
    first, second, labels = two_clues(100_000)
    weights, _ = learn_weights({"loud": 40 * first, "b": second}, labels)
    assert weights == pytest.approx({"loud": 1 / 40, "b": 0.5}, rel=0.07)


def test_of_useless_members_the_cheapest_stays():
    first, second, labels = two_clues(20_000)
    assert list(learn_weights({"cheap": np.roll(first, 1), "upside down": -second}, labels)[0]) == ["cheap"]


def test_a_dropped_network_leaves_no_file_and_no_screen():
    class WithUselessNetwork(ContractTrainer):
        def fit(self, family, period="all", lead=None):
            fitted = super().fit(family, period, lead)
            return replace(fitted, margins=np.roll(fitted.margins, 1)) if family.is_neural else fitted

    settings = {"vote": "learnt", "epochs": 1, "r_maj": 20, "refit": False}
    members = configure("mlp+logistic", settings, cascade=True)
    fitted, names = train_members(members, WithUselessNetwork()), [member.name for member in members]
    assert kept_members(names, fitted.files) == ["logistic"] and learnt_weights(fitted.files)["mlp"] == 0
    assert not any(name.startswith(("mlp/", "screen/")) for name in fitted.files)
    margins = load_predictor(names, fitted.files).log_odds(batch_of(VALIDATION.features))
    np.testing.assert_allclose(margins, fitted.margins, atol=1e-6)


def test_the_setting_is_recorded_only_if_given():
    assert settings_of(configure("lightgbm+mlp", {"vote": "learnt"})) == {"vote": "learnt"}
    assert settings_of(configure("lightgbm+mlp", {})) == {}
    for model, vote, message in (("lightgbm:2+mlp", "learnt", "choose the weights"), ("lightgbm+mlp", "best", "vote")):
        with pytest.raises(FraudrayError, match=message):
            configure(model, {"vote": vote})
