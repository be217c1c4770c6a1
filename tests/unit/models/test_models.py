"""Every model against the contract, and the model folder. Without Ray."""

import json
import shutil
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
from scipy.special import expit

from fraudray import FraudrayError
from fraudray.data.storage.location import Location
from fraudray.models.bundle import load_bundle
from fraudray.models.cascade import Screen, cascade_warnings, fit_cascade
from fraudray.models.contract import Fitted, within
from fraudray.models.ensemble import load_predictor
from fraudray.models.registry import MODELS, configure, parameters_named
from fraudray.testing import Case, ModelContract
from fraudray.testing.rows import LAYOUT, ContractTrainer, batch_of, examples
from tests.support.helpers import FIXTURES

FORMAT_1 = FIXTURES / "format-1" / "model"


TREES = ("lightgbm", "xgboost", "decision-tree", "random-forest", "adaboost", "ngboost")
SHORT = {"epochs": 3, "r_maj": 20, "ctgan_steps": 10}
VARIANTS = {
    **{name: (name, {}, False) for name in MODELS.built_in},
    "stacked": ("xgb-lstm", {"fusion": "stacked"}, False),
    "weighted": ("lightgbm:3+logistic:0.5", {}, False),
    "vote": ("lightgbm+clst", {}, False),
    "learnt": ("lightgbm+logistic", {"vote": "learnt"}, False),
    "cascade": ("clst", {}, True),
}


@pytest.fixture(scope="module")
def case_of(encoder):
    def case(variant):
        model, settings, cascade = VARIANTS[variant]
        settings = settings | (SHORT if parameters_named(model, "epochs") else {})
        settings |= {"epochs": 6} if model == "tabnet" else {}  # after three, its precision is down to chance
        settings |= {"max_rows": 5000} if parameters_named(model, "max_rows") else {}
        if parameters_named(model, "refit") and variant not in ("lightgbm", "xgboost", "ngboost", "logistic"):
            settings |= {"refit": False}  # they refit as logistic does, and the tests take half as long
        return Case(
            model,
            settings | ({"encoder": str(encoder)} if model == "gan-bert" else {}),
            cascade,
            least_average_precision=0.7 if variant == "decision-tree" else 0.75,
            tolerance=0 if variant in TREES else 1e-5,
            is_additive=variant in (*TREES, "logistic", "weighted", "learnt", "cascade"),
        )

    return case


@pytest.fixture(scope="module")
def trained(case_of):
    return lambda variant: case_of(variant).fitted()


class TestEveryModel(ModelContract):
    @pytest.fixture(params=VARIANTS)
    def case(self, request, case_of):
        return case_of(request.param)


def test_path_contributions_are_xgboosts_approximate_ones(trained):
    import xgboost

    padded, (fitted, predictor) = examples(2).features[:3000], trained("xgboost")
    rows = padded[:, : LAYOUT.own]
    booster = xgboost.Booster(model_file=bytearray(fitted.files["xgboost/model.json"]))
    matrix = xgboost.DMatrix(rows, feature_types=booster.feature_types, enable_categorical=True)
    expected = booster.predict(matrix, pred_contribs=True, approx_contribs=True)[:, :-1]
    np.testing.assert_allclose(predictor.attributions(batch_of(padded))[:, : LAYOUT.own], expected, atol=1e-4)


@pytest.mark.parametrize("name", MODELS.built_in)
def test_another_seed_gives_other_weights(name, case_of):
    assert case_of(name).fit(seed=1)[0].files != case_of(name).fitted()[0].files


def test_a_cascade_shows_its_deep_model_only_the_suspicious_rows(trained):
    test, (_, cascade) = examples(2), trained("cascade")
    deep = Mock(wraps=cascade.deep)
    replace(cascade, deep=deep).log_odds(batch_of(test.features))
    passed = deep.log_odds.call_args.args[0]
    assert 0.005 < len(passed) / len(test.labels) < 0.02
    assert expit(cascade.log_odds(batch_of(test.features))).mean() == pytest.approx(test.labels.mean(), rel=0.3)


def test_rows_that_tie_at_the_cut_off_do_not_all_pass():
    margins = np.repeat([-9.0, 2.0], [995, 5])
    fitted = fit_cascade(Screen(), Fitted({}, margins), Fitted({}, margins), np.arange(1000) >= 995)
    assert json.loads(fitted.files["cascade.json"])["share_passed"] == 0.005
    common = fit_cascade(Screen(), Fitted({}, margins), Fitted({}, margins), np.arange(1000) >= 700)
    assert "saves little time" in cascade_warnings(common.files)[0]


def test_stacking_fits_the_lstm_on_rows_that_xgboost_never_saw():
    trainer, [model] = ContractTrainer(), configure("xgb-lstm", {"fusion": "stacked", "epochs": 1, "trees": 3})
    model.train(trainer)
    assert trainer.fits == [("xgboost", "earlier", False), ("lstm", "later", True)]


def test_the_native_files_hold_the_early_stopped_model(trained):
    import lightgbm
    import xgboost

    rows, files = examples(2).features[:, : LAYOUT.own], trained("lightgbm")[0].files | trained("xgboost")[0].files
    native = {
        "lightgbm": lightgbm.Booster(model_str=files["lightgbm/model.txt"].decode()).predict(rows),
        "xgboost": xgboost.Booster(model_file=bytearray(files["xgboost/model.json"])).inplace_predict(rows),
    }
    for members in (["lightgbm"], ["xgboost"], ["lightgbm", "xgboost"]):
        mean = np.mean([native[name] for name in members], axis=0)
        np.testing.assert_allclose(
            expit(load_predictor(members, files).log_odds(batch_of(examples(2).features))), mean, atol=1e-5
        )


def test_a_weighted_vote_is_the_weighted_mean(trained):
    rows, (fitted, predictor) = batch_of(examples(2).features), trained("weighted")
    trees, linear = (expit(MODELS[n].load(within(n, fitted.files)).log_odds(rows)) for n in ("lightgbm", "logistic"))
    np.testing.assert_allclose(expit(predictor.log_odds(rows)), (3 * trees + 0.5 * linear) / 3.5, atol=1e-12)


def test_defaults_follow_the_size_of_the_data_but_settings_stay():
    [default], [chosen] = configure("lightgbm", {}), configure("lightgbm", {"learning_rate": 0.05})
    assert default.sized_for(1000, 10).model_dump() == default.model_dump()
    large = default.sized_for(10**6, 10)
    assert large.learning_rate == 0.1
    assert chosen.sized_for(10**6, 10).learning_rate == 0.05


def test_settings_reach_the_members_that_have_them():
    first, second = configure("LightGBM + xgboost", {"xgboost.seed": "7", "seed": "3", "num_leaves": "9"})
    assert (first.seed, first.num_leaves, second.seed) == (3, 9, 7)
    joined, screen = configure("xgb-lstm", {"learning_rate": 0.2, "lstm.learning_rate": 0.01, "seed": 4}, cascade=True)
    assert (joined.xgboost.learning_rate, joined.lstm.learning_rate, screen.learning_rate) == (0.2, 0.01, 0.05)
    assert {family.seed for family in (*joined.families, screen)} == {4}


def test_the_papers_preset_gives_way_to_settings():
    [clst] = configure("clst", {"preset": "paper", "epochs": 2})
    clst = clst.sized_for(10**6, 1000)
    assert (clst.batch_size, clst.units, clst.filters, clst.sampler, clst.epochs) == (32, 128, 64, "smote", 2)


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("lightbgm", {}, "did you mean 'lightgbm'"),
        ("lightgbm", {"num_leafs": 3}, "did you mean 'num_leaves'"),
        ("lightgbm", {"xgboost.seed": 3}, "no parameter 'xgboost.seed'"),
        ("xgboost", {"learning_rate": "fast"}, "learning_rate'"),
        ("lightgbm:0+xgboost", {}, "above 0"),
        ("lightgbm:x+xgboost", {}, "above 0"),
        ("clst", {"sampler": "smoet"}, "did you mean 'smote'"),
        ("clst", {"sampler": "smote+ctgan"}, "only one of"),
    ],
)
def test_bad_settings(model, settings, message):
    with pytest.raises(FraudrayError, match=message):
        configure(model, settings)


def edit_manifest(folder, **changes):
    path = folder / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "xgboost/forest.npz").write_bytes(b"x"), "xgboost/forest.npz does not match"),
        (lambda folder: (folder / "lightgbm/model.txt").unlink(), "lightgbm/model.txt is missing"),
        (lambda folder: (folder / "manifest.json").write_text("{"), "manifest.json is not"),
        (lambda folder: (folder / "manifest.json").unlink(), "no manifest.json"),
        (lambda folder: edit_manifest(folder, threshold=0.999), "manifest.json was changed"),
        (lambda folder: edit_manifest(folder, format_version=99), "format 99.*newer"),
    ],
)
def test_a_damaged_or_newer_model_is_refused_by_name(damage, message, tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "model")
    damage(folder)
    with pytest.raises(FraudrayError, match=message):
        load_bundle(Location.parse(folder))
