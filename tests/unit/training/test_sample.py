"""The weighted sample of a large table, and its size. Without Ray."""

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import expit

from fraudray import FraudrayError, Spec
from fraudray.data.storage.location import Location
from fraudray.features.examples import Examples, Layout
from fraudray.features.feature_set import FeatureSet
from fraudray.models.contract import Fitting
from fraudray.models.registry import configure
from fraudray.models.sampling.resampling import Resampling
from fraudray.training.assessing import _importances
from fraudray.training.building import _with_pilot
from fraudray.training.experiments.entity_choice import choose_entities
from fraudray.training.experiments.feature_store import FeatureStore
from fraudray.training.experiments.runs import Run
from fraudray.training.experiments.shards import Sharding
from fraudray.training.experiments.trainers import FoldRows, LocalTrainer
from fraudray.training.sample import TrainingSample
from fraudray.training.sample_size import SampleLimit
from fraudray.training.split import quantiles, refuse_collapsed_labels
from tests.plugin.fraudray_bayes import NaiveBayes

ROWS, KEPT, GIB = 200_000, 12_000, 2**30
LAYOUT, SPEC = Layout((0, 0)), Spec(name="plain", time="at", amount="amount", label="fraud")
RANDOM = np.random.default_rng(0)
FEATURES = RANDOM.normal(size=(ROWS, 2)).astype(np.float32)
LABELS = (RANDOM.random(ROWS) < expit(6 * (FEATURES[:, 0] - 2.4))).astype(np.int8)
DRAWS = RANDOM.integers(2**63, size=ROWS, dtype=np.uint64)
COUNTS = np.bincount(LABELS).tolist()


def stands_for(sample):
    """For every row, with 0 for those that are dropped. Row n happens at time n."""
    drawn = sample.drawn(SPEC, {"time": np.arange(ROWS), "amount": FEATURES[:, 1], "label": LABELS}, seed=0)
    return drawn * sample.stands_for(FEATURES, LABELS, DRAWS)


def store_of(folder, weights=None, labels=LABELS):
    index = {"order": np.arange(ROWS), "draw": DRAWS, "origin": DRAWS, "label": labels}
    index |= {"card": np.zeros(ROWS, np.uint64), "copy": np.zeros(ROWS, bool)}
    kept = np.arange(ROWS) if weights is None else np.flatnonzero(weights)
    store = FeatureStore(Location.parse(folder), 1, LAYOUT, {})
    table = pa.table(index if weights is None else index | {"stands_for": weights})
    store.write(0, list(FEATURES[kept].T.copy()), table.take(kept))
    return store


@pytest.fixture(scope="module")
def by_risk():
    rows = Examples(FEATURES, LABELS).where((LABELS == 1) | (np.arange(ROWS) < 20_000))
    return stands_for(TrainingSample.even(*COUNTS, KEPT).with_pilot(rows, LAYOUT))


@pytest.fixture(scope="module")
def fitting(by_risk):
    rows = Examples(FEATURES, LABELS, weights=by_risk.astype(float)).where(by_risk > 0)
    return Fitting(rows, rows, LAYOUT, FEATURES[LABELS == 1])


@pytest.mark.parametrize(
    ("legitimate", "frauds"), [(10**8, 10**4), (10**8, 10**7), (10**6, 10**8), (10**7, 0), (0, 10**7), (2 * 10**6, 1)]
)
def test_any_table_gives_a_sample_within_the_limit(legitimate, frauds):
    of_legitimate, of_frauds = TrainingSample.even(legitimate, frauds, 2 * 10**6).one_in
    assert 10**6 <= legitimate / of_legitimate + frauds / of_frauds <= 2 * 10**6
    assert of_frauds == 1 or frauds > 10**6


def test_a_pilot_keeps_the_rows_that_look_like_fraud(by_risk):
    even, is_risky = stands_for(TrainingSample.even(*COUNTS, KEPT)), (FEATURES[:, 0] > 2.2) & (LABELS == 0)
    for weights in (even, by_risk):
        assert np.count_nonzero(weights) == pytest.approx(KEPT, rel=0.1)
        assert weights.sum() == pytest.approx(ROWS, rel=0.04)
        assert (weights[LABELS == 1] == 1).all()
    assert np.mean(by_risk[is_risky] > 0) > 0.9 > 0.1 > np.mean(even[is_risky] > 0)


def test_a_comparisons_pilot_stays_clear_of_where_the_test_rows_may_begin(tmp_path):
    even, for_pilot = TrainingSample.even(*COUNTS, KEPT), stands_for(TrainingSample((10, 1)))
    changed = np.where(np.arange(ROWS) < 0.78 * ROWS, LABELS, 1 - LABELS)
    stores = store_of(tmp_path / "a", for_pilot), store_of(tmp_path / "b", for_pilot, changed)
    first, second = (_with_pilot(even, 0.8, store) for store in stores)
    assert first.by_risk and first == second


def test_a_sample_gives_the_folds_scores_and_measures_of_the_whole(by_risk, tmp_path):
    folds, runs = [], []
    for store in (store_of(tmp_path / "whole"), store_of(tmp_path / "sample", by_risk)):
        [fold] = store.timeline().latest(0.2, 1)
        rows, members = FoldRows(store, fold), configure("lightgbm", {"trees": 40, "num_leaves": 4})
        folds.append([fold.validation_from, fold.test_from, fold.rows, fold.frauds])
        runs.append(Run.of(members, rows, LocalTrainer(rows, {"": {}})))
    assert folds[1] == pytest.approx(folds[0], rel=0.04)
    assert runs[1].average_precision == pytest.approx(runs[0].average_precision, abs=0.025)
    whole, sampled = (np.average(run.calibration(run.margins), weights=run.weights) for run in runs)
    assert sampled == pytest.approx(whole, rel=0.1)
    assert runs[1].summary()["balanced"]["frauds"] * 2 == runs[1].summary()["balanced"]["rows"]
    fitting = rows.fitting(members[0], "all", None, 0, 1)
    assert fitting.train.weights[fitting.train.labels == 1] == pytest.approx(1)


def test_a_network_on_a_shard_of_the_sample_predicts_the_natural_rate(by_risk, tmp_path):
    store, [family] = store_of(tmp_path, by_risk), configure("mlp", {"epochs": 4, "batch_size": 64})
    sharding = Sharding(FoldRows(store, store.timeline().fold()), 2)
    sharding.write(range(1))
    fitting = sharding.shard(0).fitting(family, "all", None, 0, 2)
    assert fitting.train.weights.sum() == pytest.approx(0.9 * ROWS / 2, rel=0.06)
    margins = family.load(family.fit(fitting)).log_odds(fitting.validation_batch)
    assert np.average(expit(margins), weights=fitting.validation.weights) == pytest.approx(LABELS.mean(), rel=0.35)


@pytest.mark.parametrize(("sampler", "legitimate_a_fraud"), [("undersample", 2), ("smote", 1)])
def test_a_sampler_gives_its_mix_by_weight(sampler, legitimate_a_fraud, fitting):
    [family] = configure("lightgbm", {"sampler": sampler, "r_maj": 2})
    rows, _ = Resampling(family, LAYOUT, fitting.all_frauds, 1, 0).run(fitting.train)
    legitimate, frauds = np.bincount(rows.labels, rows.weights)
    assert legitimate / frauds == pytest.approx(legitimate_a_fraud)


def test_outliers_are_a_share_of_the_table(fitting):
    [family] = configure("lightgbm", {"sampler": "outliers"})
    rows, _ = Resampling(family, LAYOUT, fitting.all_frauds, 1, 0).run(fitting.train)
    assert fitting.train.weights.sum() - rows.weights.sum() == pytest.approx(COUNTS[0] / 100, rel=0.1)


@pytest.mark.parametrize("model", ["logistic", "adaboost"])
def test_a_model_with_a_row_limit_learns_from_the_sample_as_from_the_table(model, fitting):
    [family], whole = configure(model, {"max_rows": 3000}), Examples(FEATURES, LABELS)
    fits = Fitting(whole, whole, LAYOUT, fitting.all_frauds), fitting
    expected, sampled = (family.load(family.fit(fit)).margins(fitting.all_frauds) for fit in fits)
    assert np.median(sampled) == pytest.approx(np.median(expected), abs=0.5)


def test_the_example_of_a_plug_in_predicts_the_natural_rate(fitting):
    margins = NaiveBayes.load(NaiveBayes().fit(fitting)).margins(FEATURES)
    assert expit(margins).mean() == pytest.approx(LABELS.mean(), rel=0.1)


def test_the_cards_legitimate_rows_are_those_of_the_table(fitting):
    features, family = FeatureSet(spec=SPEC, names=("amount", "hour"), vocabularies={}), NaiveBayes()
    model, tables = family.load(family.fit(fitting)), (Examples(FEATURES, LABELS), fitting.train)
    expected, sampled = (_importances(model, features, rows, 5000)[0].in_others for rows in tables)
    assert sampled == pytest.approx(expected, rel=0.1)


def test_an_entity_is_worth_the_same_however_many_rows_a_legitimate_one_stands_for(tmp_path):
    spec = Spec(time="t", card="c", amount="a", entities={"device": "d"})
    features, worth = FeatureSet(spec=spec, names=("device.count_1h", "amount"), vocabularies={}), []
    drawn = np.arange(ROWS) % 10 == 0
    frauds = np.flatnonzero(drawn & (LABELS == 1))
    is_learnt = np.arange(ROWS) < frauds[int(len(frauds) * 0.7)]  # the judged rows are the same in both
    for weight in (1, 2000):
        store = store_of(tmp_path / str(weight), drawn * np.where(is_learnt & (LABELS == 0), weight, 1))
        worth.append(choose_entities(FoldRows(store, store.timeline().fold()), features).worth["device"])
    assert worth[1] == pytest.approx(worth[0]) and worth[0] > 0.3


def test_an_even_draw_from_the_sample_does_not_favour_risky_rows(by_risk, tmp_path):
    store = store_of(tmp_path, by_risk)
    timeline = store.timeline()
    [drawn] = store.examples(timeline, [timeline.evenly_drawn(timeline.natural, 100_000)], 2)
    assert len(drawn.labels) > KEPT / 3
    assert drawn.features[:, 0].mean() == pytest.approx(0, abs=0.05)


def test_a_collapse_is_judged_by_the_rows_that_the_sample_stands_for(by_risk):
    kept = np.flatnonzero(by_risk)
    refuse_collapsed_labels(kept, LABELS[kept], None, stands_for=by_risk[kept])
    with pytest.raises(FraudrayError, match=r"falls from 1\.\d+% to 0.000% in the last 10%"):
        refuse_collapsed_labels(kept, LABELS[kept] * (kept < 0.88 * ROWS), None, stands_for=by_risk[kept])


def test_weighted_quantiles_are_those_of_the_repeated_values():
    random = np.random.default_rng(1)
    values, weights, shares = random.integers(0, 300, 500), random.integers(1, 9, 500), [0, 0.25, 0.9, 0.999]
    assert quantiles(values, shares, weights) == quantiles(np.repeat(values, weights), shares)


def rows_kept(limit, width=60, **settings):
    return limit.rows(10**8, 10**5, width, configure("lightgbm", settings))


def test_the_sample_is_sized_to_the_workers_memory():
    assert rows_kept(SampleLimit(None, 64 * GIB)) == 2_000_000
    assert rows_kept(SampleLimit(None, 64 * GIB), width=500) == 500_000
    assert rows_kept(SampleLimit(None, GIB)) == rows_kept(SampleLimit(None, 1.1 * GIB)) == 2**20
    assert rows_kept(SampleLimit(None, GIB), sampler="smote") == 2**19
    assert rows_kept(SampleLimit(10**7, 4 * GIB, workers=8)) == 10**7


@pytest.mark.parametrize(("asked", "settings"), [(10**7, {}), (None, {"sampler": "smote", "r_syn": 500})])
def test_settings_that_cannot_fit_are_refused(asked, settings):
    limit = SampleLimit(asked, 4 * GIB)
    assert not limit.holds(10**7, 60, configure("lightgbm", settings))
    with pytest.raises(FraudrayError, match=r"GiB in each worker, and one has 4.0 GiB. Lower --sample-rows"):
        rows_kept(limit, **settings)
