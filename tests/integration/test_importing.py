"""A team's own LightGBM and XGBoost files score as the libraries do, or are refused by name."""

import json
import pickle

import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xgboost
from sklearn.metrics import average_precision_score

import fraudray
from fraudray import FraudrayError, Spec
from fraudray.api.cli import main
from fraudray.config.options.retraining import RetrainOptions
from fraudray.data.keys import with_keys
from fraudray.data.storage.location import Location
from fraudray.features.inputs import columns_of
from fraudray.models.bundle import load_bundle
from fraudray.models.reasons import reasons_for
from fraudray.runtime import resources
from fraudray.training.retraining.inheriting import challenger_options
from tests.support.helpers import FIXTURES, NIGHT, TRAIN_UNTIL, typed_rows

NUMBERS = ["amt", "risk score", "epoch", "count", "flag", "mcc"]
CATEGORIES = ["Kind", "store", "tier"]
SPEC = Spec(
    amount="amt",
    category="kind",
    numeric=["Risk Score", "epoch", "count", "flag"],
    categorical=["mcc", "store", "tier"],
)
SMALL = {"n_estimators": 12, "n_jobs": 1}


def table(seed, rows=3000):
    """Cents, whole numbers beyond float32, zeros, gaps, and every kind of category."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "tier": pd.Categorical(random.choice(["low", "mid", "high"], rows), ["low", "mid", "high"], ordered=True),
            "amt": random.integers(1, 300, rows) * (0.01 if seed else 0.02),  # so that new rows lie on thresholds
            "Kind": pd.Categorical(random.choice(["Grocery", "FUEL", " travel", "007", None], rows)),
            "risk score": random.normal(size=rows) * random.choice([1, 1, 0, np.nan], rows),
            "epoch": 1_700_000_000 + random.integers(0, 200_000, rows),
            "count": random.choice([-999, 0, 1, 2, 3, 4], rows),
            "flag": random.random(rows) < 0.3,
            "mcc": random.choice([742, 5411, 5812, 99_999, -1], rows),
            "store": pd.Categorical(random.choice([70, 5, 900, 31], rows)),
        }
    )
    frame["amt"] = frame["amt"].round(2)
    odds = np.sin(frame.amt * 9) + frame["risk score"].fillna(2) - 2 * (frame["risk score"] == 0) + frame.flag
    odds += np.sin(frame.epoch / 9000) + frame["count"].isin([-999, 3]) + 2 * frame.mcc.isin([742, 99_999])
    odds += 2 * frame.Kind.isin(["FUEL", "007"]) + 2 * frame.store.isin([5, 900]) + 2 * (frame.tier == "mid")
    return frame, (odds + random.normal(size=rows) > 4).astype(int)


(TRAIN, LABELS), (TEST, _) = table(0), table(1)


def saved(model, folder, name="model.json"):
    getattr(model, "booster_", model).save_model(folder / name)
    return folder / name


def imported(file, **options):
    options = options if "features_of" in options else {"spec": SPEC} | options
    result = fraudray.import_model(file, out=file.parent / "imported", overwrite=True, **options)
    return load_bundle(Location.parse(result.out))


def matrix_of(bundle, frame, file):
    """The features of rows that went through a file and the readers, without Ray."""
    frame.to_csv(file, index=False) if file.suffix == ".csv" else frame.to_parquet(file)
    features = bundle.manifest.features
    rows = pa.concat_tables(with_keys(part, {}) for part in typed_rows(file, features.spec))
    assert not rows["problem"].to_numpy().any()
    return features.matrix(columns_of(rows, np.arange(len(rows))), np.arange(len(rows)))


def assert_scores(expected, file, frame=TEST, kinds=("parquet",), **options):
    bundle = imported(file, **options)
    for kind in kinds:
        found = bundle.scores(matrix_of(bundle, frame, file.with_name(f"rows.{kind}")))
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-6)
    assert np.ptp(expected) > 0.1
    return bundle


def lgb(frame=TRAIN, categorical="auto", **options):
    model = lightgbm.LGBMClassifier(**SMALL | {"verbose": -1, "min_data_per_group": 5} | options)
    return model.fit(frame, LABELS, categorical_feature=categorical)


def xgb(frame=TRAIN, **options):
    return xgboost.XGBClassifier(**SMALL | {"enable_categorical": True} | options).fit(frame, LABELS)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"zero_as_missing": True},
        {"use_missing": False},
        {"boosting_type": "dart", "drop_rate": 0.5},
        {"boosting_type": "rf", "subsample": 0.6, "subsample_freq": 1},
        {"sigmoid": 0.4, "is_unbalance": True},
        {"objective": "cross_entropy"},
        {"objective": "multiclass", "num_class": 2},
        {"num_leaves": 400, "min_child_samples": 1, "max_bin": 700},
        {"categorical": ["Kind", "mcc", "count", "store"]},
        {"categorical": ["mcc"], "zero_as_missing": True},
    ],
    ids=str,
)
def test_lightgbm(options, tmp_path):
    model = lgb(**options)
    expected = model.booster_.predict(TEST).reshape(len(TEST), -1)[:, -1]
    assert_scores(expected, saved(model, tmp_path), kinds=("parquet", "csv"))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"missing": -999},
        {"missing": 0},
        {"missing": 2},
        {"booster": "dart", "rate_drop": 0.5},
        {"num_parallel_tree": 3, "subsample": 0.7},
        {"base_score": 0.03, "scale_pos_weight": 4},
        {"objective": "reg:logistic"},
        {"objective": "multi:softprob", "num_class": 2},
        {"max_cat_to_onehot": 20, "grow_policy": "lossguide", "max_depth": 0, "max_leaves": 300},
        {"tree_method": "approx", "gamma": 3},
    ],
    ids=str,
)
@pytest.mark.parametrize("name", ["model.json", "model.ubj"])
def test_xgboost(options, name, tmp_path):
    model = xgb(**options)
    assert_scores(model.predict_proba(TEST)[:, 1], saved(model, tmp_path, name), missing=options.get("missing"))


def test_pruned_trees_and_integer_categories_of_xgboost(tmp_path):
    train, test = (frame[NUMBERS].assign(mcc=frame.mcc.abs()) for frame in (TRAIN, TEST))
    spec = Spec(numeric=NUMBERS)
    for options in ({"tree_method": "exact", "gamma": 8}, {"feature_types": [*"qqqqqc"]}):
        model = xgb(train.to_numpy(float), **options, enable_categorical="gamma" not in options)
        expected = model.predict_proba(test.to_numpy(float))[:, 1]
        assert_scores(expected, saved(model, tmp_path), test, spec=spec, columns=",".join(NUMBERS))


@pytest.mark.parametrize("trained_on", [np.float64, np.float32])
def test_a_value_beside_a_threshold_goes_where_lightgbm_sends_it(trained_on, tmp_path):
    names = ["amt", "risk score", "epoch"]
    crowded = TRAIN[names].assign(epoch=1_700_000_000 + TRAIN.epoch // 200)  # many thresholds between two float32s
    model = lgb(crowded.astype(trained_on), n_estimators=40)
    splits, random = model.booster_.trees_to_dataframe(), np.random.default_rng(0)
    near = {n: splits.threshold[splits.split_feature == n.replace(" ", "_")].to_numpy(float) for n in names}
    wobble = [0, 1e-16, -2e-16, 1e-9, -1e-9, 4e-8, -4e-8]
    rows = pd.DataFrame({n: random.choice(t[(abs(t) > 1e-9) & (t < 1e30)], 5000) for n, t in near.items()})
    rows *= 1 + random.choice(wobble, rows.shape)
    expected = model.booster_.predict(rows.astype(trained_on))
    assert (trained_on is np.float32) == np.allclose(model.booster_.predict(rows.astype(np.float32)), expected)
    assert_scores(expected, saved(model, tmp_path), rows, spec=Spec(amount="amt", numeric=names[1:]))


def test_early_stopping_counts_as_in_the_interface_that_saved_the_file(tmp_path):
    model = xgboost.XGBClassifier(
        n_estimators=99, learning_rate=1, early_stopping_rounds=5, enable_categorical=True, n_jobs=1
    )
    model.fit(TRAIN, LABELS, eval_set=[table(2)], verbose=False)
    booster, best = model.get_booster(), model.predict_proba(TEST)[:, 1]
    every_round = booster.predict(xgboost.DMatrix(TEST, enable_categorical=True))
    assert not np.allclose(best, every_round, atol=1e-3)
    assert_scores(best, saved(model, tmp_path))
    assert_scores(every_round, saved(booster, tmp_path))
    assert_scores(best, saved(booster, tmp_path), rounds=booster.best_iteration + 1)
    forest = lgb(boosting_type="rf", subsample=0.6, subsample_freq=1)
    assert_scores(forest.booster_.predict(TEST, num_iteration=3), saved(forest, tmp_path), rounds=3)


@pytest.mark.parametrize("library", [lgb, xgb])
def test_unseen_categories_are_missing_and_letter_case_is_ignored(library, tmp_path):
    model = library()
    expected = model.predict_proba(TEST.assign(Kind=TEST.Kind.where(TEST.Kind != "FUEL")))[:, 1]
    rows = TEST.assign(Kind=TEST.Kind.str.replace("FUEL", "new").str.upper())[TEST.columns[::-1]]
    bundle = assert_scores(expected, saved(model, tmp_path), rows)
    matrix = matrix_of(bundle, TEST, tmp_path / "rows.parquet")
    parts = bundle.predictor.attributions(bundle.batch(matrix))
    assert np.ptp(bundle.predictor.log_odds(bundle.batch(matrix)) - parts.sum(axis=1)) < 1e-6
    reasons = reasons_for(bundle.predictor, bundle.manifest.features, matrix).flatten().to_pandas()
    assert {("category", "fuel"), ("input.store", "900")} <= {(one["feature"], one["value"]) for one in reasons}


def test_amounts_are_not_converted_and_unread_columns_are_not_needed(tmp_path):
    model = lgb(TRAIN.assign(constant=1.0))
    spec = SPEC.model_copy(update={"currency": "code", "rates": {"EUR": 2.0}, "numeric": (*SPEC.numeric, "other")})
    expected = model.predict_proba(TEST.assign(constant=1.0))[:, 1]
    assert_scores(expected, saved(model, tmp_path), TEST.assign(code="EUR"), spec=spec)


def test_categories_that_the_file_lacks_can_be_given(tmp_path):
    accented = {"Grocery": "Épicerie"}
    train, test = (frame.assign(Kind=frame.Kind.cat.rename_categories(accented)) for frame in (TRAIN, TEST))
    model, given = xgb(train), {"kind": list(train.Kind.cat.categories)}
    with pytest.raises(FraudrayError, match=r"lacks the categories of 'Kind'.*--categories"):
        imported(saved(model, tmp_path))
    assert_scores(model.predict_proba(test)[:, 1], saved(model, tmp_path), test, categories=given)
    model = lgb(train)
    assert_scores(model.predict_proba(test)[:, 1], saved(model, tmp_path), test)

    def coded(frame):
        return frame.assign(Kind=frame.Kind.cat.codes.replace(-1, np.nan))

    (tmp_path / "codes.json").write_text(json.dumps(given))
    model = lgb(coded(train))
    assert_scores(
        model.predict_proba(coded(test))[:, 1], saved(model, tmp_path), test, categories=tmp_path / "codes.json"
    )


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    file = saved(model := lgb(), tmp_path)
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert_scores(model.predict_proba(TEST)[:, 1], file)


def renamed(**names):
    return TRAIN.assign(Kind=TRAIN.Kind.cat.rename_categories(names))


class Bomb:
    def __reduce__(self):
        return pytest.fail, ("The pickle was loaded.",)


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda: lgb(TRAIN[NUMBERS], linear_tree=True), {}, "linear_tree"),
        (lambda: lgb(objective="regression"), {}, "objective is regression"),
        (lambda: lgb(objective=lambda y, p: (p - y, y * 0 + 1)), {}, "objective is custom"),
        (lambda: lgb(min_child_samples=9999), {}, "none of its trees"),
        (lambda: xgb(objective="binary:hinge"), {}, "binary:hinge"),
        (lambda: xgb(TRAIN[NUMBERS], booster="gblinear", enable_categorical=False), {}, "gblinear"),
        (lambda: xgb(TRAIN[NUMBERS].to_numpy(float)), {}, "no names.*--columns"),
        (lambda: lgb(TRAIN.rename(columns={"amt": "amt_z"})), {}, "'amt_z', which the spec does not name"),
        (lambda: lgb(renamed(Grocery="Fuel")), {}, "'Fuel'.*letter case"),
        (lambda: xgb(renamed(FUEL="")), {}, "empty text"),
        (lambda: lgb(renamed(FUEL="4111111111111111")), {}, "^[^4]*long numbers[^4]*$|'kind' it tells long numbers"),
        (
            lgb,
            {"spec": SPEC.model_copy(update={"card": "count", "numeric": ("risk score", "epoch", "flag")})},
            "is the card",
        ),
        (lgb, {"columns": "a,b"}, "has 9 features"),
        (lgb, {"rounds": 13}, "12 round"),
        (lgb, {"missing": 0}, "for XGBoost"),
        (lgb, {"categories": {"knid": ["a"]}}, "no feature 'knid'"),
        (lgb, {"spec": None}, "either --spec"),
        (lambda: pickle.dumps(Bomb()), {}, "is a pickle"),
        (lambda: pickle.dumps(Bomb(), 0), {}, "is a pickle"),
        (lambda: b"\x78\x5e...", {}, "pickle"),
        (lambda: b"", {}, "not LightGBM's text"),
        (lambda: json.dumps(lgb().booster_.dump_model()).encode(), {}, "dump"),
        (lambda: lgb().booster_.model_to_string().encode()[:-900], {}, "cut short"),
        (lambda: lgb().booster_.model_to_string().replace("left_child=", "left_child=0 ").encode(), {}, "damaged"),
        (lambda: bytes(xgb().get_booster().save_raw("json"))[:-900], {}, "cannot load"),
    ],
)
def test_what_cannot_be_reproduced_is_refused_by_name(make, options, message, tmp_path):
    model, file = make(), tmp_path / "model.json"
    file.write_bytes(model) if isinstance(model, bytes) else saved(model, tmp_path)
    with pytest.raises(FraudrayError, match=message) as refusal:
        imported(file, **options)
    assert "4111" not in str(refusal.value)
    assert not (tmp_path / "imported").exists()


@pytest.mark.parametrize("is_ordered", [False, True])
def test_lists_of_categories_that_fit_two_columns_are_not_guessed(is_ordered, tmp_path):
    frame = pd.DataFrame({"a": pd.Categorical(TRAIN.flag * 4 + 3, ordered=is_ordered), "b": (TRAIN.tier == "mid") * 1})
    model, spec = lgb(frame, ["b"] if is_ordered else ["a", "b"]), Spec(categorical=["a", "b"])
    with pytest.raises(FraudrayError, match=r"whether '[ab]' was a pandas categorical"):
        imported(saved(model, tmp_path), spec=spec)
    assert_scores(model.predict_proba(frame)[:, 1], saved(model, tmp_path), frame, spec=spec, categories={"a": [3, 7]})


@pytest.mark.parametrize("library", [lgb, xgb])
@pytest.mark.parametrize("given", ["some, reordered", "as categories", "unnamed"])
def test_a_model_of_the_feature_table(library, given, tmp_path):
    source = str(FIXTURES / "format-2/label-features/model")
    names, random = list(load_bundle(Location.parse(source)).manifest.features.names), np.random.default_rng(0)
    features = pd.DataFrame(random.normal(size=(len(LABELS), len(names))), columns=names, dtype=np.float32)
    features["card.count_all"] += LABELS.astype(np.float32)
    features["card.category_1_back"] = np.where(LABELS, 2, random.choice([0, 2, 5, np.nan], len(LABELS))).astype("f4")
    some = features[["card.category_1_back", "card.count_all", "amount"]]
    frames = {"some, reordered": some, "unnamed": features.to_numpy()}
    frame = frames.get(given, some.astype({"card.category_1_back": float}))
    if given == "as categories":
        frame["card.category_1_back"] = frame["card.category_1_back"].astype(pd.CategoricalDtype([0, 2, 5]))
    model = library(frame)
    bundle = imported(saved(model, tmp_path), features_of=source)
    kept = bundle.manifest.features
    matrix = features[list(kept.names)].to_numpy()
    np.testing.assert_allclose(bundle.scores(matrix), model.predict_proba(frame)[:, 1], rtol=0, atol=1e-6)
    assert kept.spec.uses_labels == (given == "unnamed")
    assert kept.names[kept.coded_like[kept.names.index("card.category_1_back")]] == "category"


RAW = ["amt", "category", "lat", "merch_long"]


@pytest.fixture(scope="module")
def raw_model(all_rows, tmp_path_factory):
    rows = all_rows[all_rows.trans_date_trans_time < "2025-02-10"].astype({"category": "category"})
    model = lightgbm.LGBMClassifier(**SMALL, verbose=-1, reg_lambda=5).fit(rows[RAW], rows.is_fraud)
    return model, saved(model, tmp_path_factory.mktemp("own"), "model.txt")


def test_a_night_scores_as_in_the_library_and_needs_no_history(raw_model, ray, dumps, night, tmp_path, capsys):
    model, file = raw_model
    with pytest.raises(SystemExit, match="0"):
        main(["import-model", str(file), "--spec", "sparkov", "--out", str(tmp_path / "model")])
    assert "Checks that are off" in capsys.readouterr().out
    manifest = json.loads((tmp_path / "model/manifest.json").read_text())
    assert (manifest["threshold"], "drift" in manifest["checks_off"][0]) == (0.5, True)
    card = (tmp_path / "model/card.html").read_text()
    assert "quality was not measured" in card and "input.merch_long" in card and "Held-out quality" not in card
    options = RetrainOptions("dumps", name="n", out="o", until=NIGHT)
    assert challenger_options(options, load_bundle(Location.parse(tmp_path / "model")))["model"] == "lightgbm"
    scored = fraudray.score(dumps / f"{NIGHT}.parquet", model=tmp_path / "model", threshold=0.05, out=tmp_path / "out")
    scores = pd.read_parquet(scored.out).set_index("trans_num").loc[night.trans_num]
    expected = model.predict_proba(night[RAW].astype({"category": "category"}))[:, 1]
    np.testing.assert_allclose(scores.score, expected, rtol=0, atol=1e-9)
    assert scores.reasons[scores.alert].map(len).min() == 3


@pytest.mark.parametrize("has_labels", [True, False])
def test_data_gives_a_profile_and_a_threshold(has_labels, raw_model, ray, all_rows, dumps, tmp_path):
    model, file = raw_model
    rows = all_rows[all_rows.trans_date_trans_time.between("2025-02-10", TRAIN_UNTIL)]
    (rows if has_labels else rows.drop(columns="is_fraud")).to_parquet(tmp_path / "rows.parquet")
    options = {"data": tmp_path / "rows.parquet", "alert_rate": None if has_labels else 0.01}
    result = fraudray.import_model(file, spec="sparkov", out=tmp_path / "model", **options)
    scores = model.predict_proba(rows[RAW].astype({"category": "category"}))[:, 1]
    alerts = scores >= result.threshold
    if has_labels:
        f1 = [2 * rows.is_fraud[scores >= t].sum() / ((scores >= t).sum() + rows.is_fraud.sum()) for t in set(scores)]
        assert result.validation["f1"] == pytest.approx(max(f1))
        card = (tmp_path / "model/card.html").read_text()
        assert f"{average_precision_score(rows.is_fraud, scores):.4f}" in card and "By column category" in card
    else:
        assert 0.005 < alerts.mean() <= 0.01
    manifest = load_bundle(Location.parse(result.out)).manifest
    assert (manifest.checks_off, manifest.features.spec.label) == ([], "is_fraud")
    scored = fraudray.score(dumps / f"{NIGHT}.parquet", model=result.out, out=tmp_path / "out")
    assert scored.manifest["drift"]["usual_alert_rate"] == pytest.approx(alerts.mean())


def test_a_sample_of_the_data_gives_the_alert_rate_of_all_of_it(raw_model, ray, all_rows, dumps, out):
    model, file = raw_model
    result = fraudray.import_model(file, spec="sparkov", data=dumps, alert_rate=0.02, sample_rows=12_000, out=out)
    scores = model.predict_proba(all_rows[RAW].astype({"category": "category"}))[:, 1]
    assert "A weighted sample" in result.warnings[-1]
    assert np.mean(scores >= result.threshold) == pytest.approx(0.02, rel=0.2)
    assert result.validation["rows"] == pytest.approx(len(all_rows), rel=0.05)
    assert load_bundle(Location.parse(out)).manifest.profile.alert_rate == pytest.approx(0.02, rel=0.2)


def test_data_asks_for_a_cpu_before_it_sizes_the_sample(raw_model, ray, dumps, out, monkeypatch):
    """A cluster that grows on demand may have no node with CPUs yet. This one cannot grow."""
    monkeypatch.setattr(resources, "_nodes_with", lambda resource: {})
    with pytest.raises(FraudrayError, match="needs 1 CPU"):
        fraudray.import_model(raw_model[1], spec="sparkov", data=dumps, out=out)


def test_a_model_of_some_entities_in_the_written_table(payments, payments_model, tmp_path):
    data, labels = payments / "payments", {"labels": payments / "chargebacks", "labels_until": "2025-03-04"}
    written = fraudray.features(data, model=payments_model, out=tmp_path / "table", **labels)
    rows = written.to_pandas().set_index("txn_id")
    names = [name for name in written.names[::-1] if name.startswith(("device.", "input.", "amount"))]
    known = rows[rows[written.label].notna()]
    model = lightgbm.LGBMClassifier(**SMALL, verbose=-1, reg_lambda=5).fit(known[names], known[written.label] == 1)
    period = {"data": data, "since": "2025-02-01", "until": "2025-02-08", **labels}
    result = fraudray.import_model(saved(model, tmp_path), features_of=payments_model, out=tmp_path / "model", **period)
    assert any(name.startswith("device.") for name in result.features)
    scored = fraudray.score(data, date="2025-02-08", model=result.out, out=tmp_path / "out")
    scores = pd.read_parquet(scored.out).set_index("txn_id").score
    np.testing.assert_allclose(scores, model.predict_proba(rows.loc[scores.index, names])[:, 1], rtol=0, atol=1e-9)
    assert scored.manifest["drift"]["scores_psi"] < 0.25
