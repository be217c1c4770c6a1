"""Folds, spaces, searches and rankings. Without Ray."""

from dataclasses import replace

import numpy as np
import optuna
import pyarrow as pa
import pytest

from fraudray import FraudrayError, Spec
from fraudray.config.options.training import CompareOptions
from fraudray.data.storage.location import Location
from fraudray.models.calibration import Calibration
from fraudray.models.registry import MODELS, configure
from fraudray.testing.rows import LAYOUT, examples
from fraudray.training.experiments import feature_store
from fraudray.training.experiments.design import Design, candidates_of
from fraudray.training.experiments.feature_store import FeatureStore
from fraudray.training.experiments.leaderboard import rank
from fraudray.training.experiments.runs import Run
from fraudray.training.experiments.search import Search
from fraudray.training.experiments.shards import Sharding
from fraudray.training.experiments.spaces import extremes, load_space
from fraudray.training.experiments.trainers import FoldRows, LocalTrainer, SharingTrainer
from fraudray.training.papers import STUDIES
from fraudray.training.papers.protocols import Protocol

ROWS = 6000


def store_of(folder, change=lambda features, labels: None):
    """Row n happens at time n, and every tenth has a copy."""
    rows, origins = examples(0, ROWS, 0.03), np.append(np.arange(ROWS), np.arange(0, ROWS, 10))
    change(rows.features, rows.labels)
    draws = np.random.default_rng(0).integers(2**63, size=len(origins), dtype=np.uint64)
    index = {"order": origins, "draw": draws, "origin": draws[origins], "label": rows.labels[origins]}
    index |= {"card": np.zeros(len(origins), np.uint64), "copy": np.arange(len(origins)) >= ROWS}
    store = FeatureStore(Location.parse(folder), 4, LAYOUT, {1: 1, 5: 1, 7: 1, 9: 1})
    for partition, its in enumerate(np.split(np.arange(len(origins)), [1000, 1000, 4000])):  # one of them empty
        store.write(partition, list(rows.features[origins[its]].T.copy()), pa.table(index).take(its))
    return store


@pytest.mark.parametrize(
    "design",
    [
        Design.of("time"),
        Design.of("rolling", 3, label_delay=200),
        Design.of("stratified", repeats=2),
        Design.of("kfold", 7),
    ],
)
def test_no_row_or_copy_of_one_is_on_two_sides_of_a_fold(design, tmp_path):
    store, tested = store_of(tmp_path), []
    for fold in (fold for folds in design.cut(store) for fold in folds):
        timeline = store.timeline(fold.shuffle)
        times = timeline.index["order"].to_numpy()
        learnt, held_out, test = (times[part(fold)] for part in (timeline.learnt, timeline.held_out, timeline.tested))
        assert len({*learnt, *held_out, *test}) == len(set(learnt)) + len(held_out) + len(test)
        if design.is_random:
            assert timeline.labels[test].mean() == pytest.approx(timeline.labels[:ROWS].mean(), rel=0.06)
        else:
            assert learnt.max() < held_out.min() <= held_out.max() < test.min() - design.label_delay
        tested += test.tolist()
    expected = {"time": range(4800, ROWS), "rolling": range(3000, ROWS), "kfold": range(ROWS)}.get(design.split)
    assert (
        sorted(tested) == list(expected)
        if expected
        else 1200 < len(set(tested)) < len(tested) == pytest.approx(2400, abs=4)
    )


def test_test_rows_change_neither_the_model_nor_its_threshold(tmp_path):
    def spoil(features, labels):
        features[4800:, 1], features[4800:, 0], labels[4800:] = 8, 50, 1 - labels[4800:]

    runs = []
    for store in (store_of(tmp_path / "a"), store_of(tmp_path / "b", spoil)):
        rows = FoldRows(store, Design.of("time").cut(store)[0][0])
        runs.append(Run.of(configure("lightgbm+logistic", {"trees": 20}), rows, LocalTrainer(rows, {"": {}})))
    assert (runs[0].threshold, runs[0].calibration) == (runs[1].threshold, runs[1].calibration)
    assert runs[0].average_precision > 0.8
    tuning = store.timeline().for_tuning(3, until=4800)
    assert max(fold.test_until for fold in tuning) == 4800


def test_a_member_of_two_models_is_fitted_once(tmp_path):
    store = store_of(tmp_path)
    rows, [family] = FoldRows(store, Design.of("time").cut(store)[0][0]), configure("lightgbm", {"trees": 5})
    first = SharingTrainer(rows, LocalTrainer(rows, {"": {}}), {"lightgbm"}).fit(family)
    second = SharingTrainer(rows, None, {"lightgbm"})
    assert second.fit(family).files == first.files
    assert second.seconds_spared > 0


@pytest.mark.parametrize(("split", "period"), [("time", "all"), ("kfold", "later"), ("time", "with held-out")])
def test_a_worker_reads_only_its_shard_and_gets_the_same_rows(split, period, tmp_path, monkeypatch):
    """Beside its own legitimate rows it needs the frauds, for its sampler, and the held-out rows."""
    store, [family], workers = store_of(tmp_path), configure("lightgbm", {}), 3
    rows = FoldRows(store, Design.of(split, 1 if split == "time" else 5).cut(store)[0][0])
    whole = rows.fitting(family, "with held-out", None, 0, 1)
    expected = [rows.fitting(family, period, None, rank, workers) for rank in range(workers)]
    sharding, read_batch, read = Sharding(rows, workers), feature_store.read_batch, []
    sharding.write(range(store.partitions))
    for file in tmp_path.glob("*.arrow"):
        file.unlink()

    def counted(file, batch):
        content = read_batch(file, batch)
        read[-1] += len(content) if file.name.startswith("features") else 0
        return content

    monkeypatch.setattr(feature_store, "read_batch", counted)
    for worker, wanted in enumerate(expected):
        read.append(0)
        found = sharding.shard(worker).fitting(family, period, None, worker, workers)
        for part in ("train", "validation"):
            np.testing.assert_array_equal(getattr(found, part).features, getattr(wanted, part).features)
            np.testing.assert_array_equal(getattr(found, part).labels, getattr(wanted, part).labels)
        np.testing.assert_array_equal(found.all_frauds, wanted.all_frauds)
    held_out = np.sum(whole.validation.labels == 0)
    own = np.array(read) - len(whole.all_frauds) - held_out
    assert own.sum() == np.sum(whole.train.labels == 0) - held_out
    assert own == pytest.approx(own.mean(), rel=0.1)


def test_a_papers_protocol_is_what_leaks(tmp_path):
    store = store_of(tmp_path)
    for judges_synthetic, fraud_rate in ((True, 0.5), (False, 0.03)):
        leaky = Protocol("", "smote", judges_synthetic).applied_to(store)
        [[fold]] = Design.of("stratified").cut(leaky)
        timeline = leaky.timeline(fold.shuffle)
        assert timeline.labels[timeline.learnt(fold)].mean() == pytest.approx(0.5, abs=0.1)
        assert timeline.labels[timeline.tested(fold)].mean() == pytest.approx(fraud_rate, rel=0.2)


def test_the_ranking_tells_only_real_differences_apart():
    random = np.random.default_rng(0)
    labels = (random.random(5000) < 0.03).astype(np.int8)
    signal = random.normal(size=5000) + 3 * labels

    def runs(noise):
        margins = (signal + noise * random.normal(size=5000) for _ in range(3))
        made = (Run(its, labels, None, np.arange(5000), Calibration(), 0.9, 1, 1, []) for its in margins)
        return [run.summary() | {"repeat": repeat, "fold": 0} for repeat, run in enumerate(made)]

    results = rank({"poor": runs(1.5), "good": runs(0.3), "its twin": runs(0.3)})
    assert [(pair["worse"] == "poor", pair["told_apart"]) for pair in results["pairs"]] == [(0, 0), (1, 1), (1, 1)]
    leader = results["leaderboard"][0]
    found = [run["average_precision"] for run in leader["runs"]]
    assert (leader["mean"]["average_precision"], leader["deviation"]["average_precision"]) == pytest.approx(
        (np.mean(found), np.std(found, ddof=1))
    )
    assert leader["mean"]["balanced"]["rows"] == 2 * labels.sum()


def tried(search, count, value=lambda settings: 0):
    """The settings of a search's first trials."""
    study, found = optuna.create_study(direction="maximize", sampler=search.sampler()), []
    for number in range(count):
        trial = study.ask()
        found.append(search.settings_of({"number": number} if search.is_grid else search.suggest(trial)))
        study.tell(trial, value(found[-1]))
    return found


@pytest.mark.parametrize("model", [*MODELS, "lightgbm:2+xgb-lstm"])
@pytest.mark.parametrize("method", ["optuna", "random", "grid"])
def test_every_model_has_a_space_and_the_defaults_come_first(model, method):
    space = load_space(model, {})
    assert extremes(model, {}, space)
    search = Search(space if method != "grid" else dict(list(space.items())[:4]), method)
    first, second = tried(search, 2)
    assert first == {}
    assert configure(model, second) != configure(model, {})


def test_a_search_learns_and_its_seed_decides_its_trials():
    def value(settings):
        return -abs(np.log(settings.get("C", 100)))

    space = load_space("logistic", {})
    learning, blind = (tried(Search(space, method), 30, value) for method in ("optuna", "random"))
    assert learning == tried(Search(space), 30, value) != tried(Search(space, seed=1), 30, value)
    assert sum(map(value, learning[15:])) > sum(map(value, blind[15:]))


def test_a_grid_from_yaml_holds_each_point_once(tmp_path):
    (tmp_path / "space.yaml").write_text(
        "num_leaves: {low: 4, high: 64, log: true}\nlearning_rate: [1e-2, 0.1]\ngoss: no"
    )
    search = Search(load_space("lightgbm", {}, tmp_path / "space.yaml"), "grid")
    made = [configure("lightgbm", settings)[0] for settings in tried(search, search.size)[1:]]
    assert sorted((m.num_leaves, m.learning_rate) for m in made) == [(n, r) for n in (4, 16, 64) for r in (0.01, 0.1)]


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"num_leafs": [3]}, "did you mean 'num_leaves'"),
        ({"num_leaves": {"low": 1, "high": 9}}, "value in the space"),
        ({"num_leaves": {"min": 2, "high": 9}}, "unknown key 'min'"),
        ({"lambda_l2": {"low": 0, "high": 9, "log": True}}, "above 0"),
        ({"trees": [5]}, "fixed by --set"),
        ({"num_leaves": []}, "needs a list"),
    ],
)
def test_bad_spaces(space, message):
    with pytest.raises(FraudrayError, match=message):
        extremes("lightgbm", {"trees": 9}, load_space("lightgbm", {"trees": 9}, space))


def test_settings_go_to_the_candidates_that_have_them_and_each_repeat_has_its_seed():
    options = CompareOptions("data", out="out", models="lightgbm,logistic", settings={"trees": 5, "seed": 10})
    trees, _, linear, _ = candidates_of(replace(options, samplers=["none", "smote"]))
    assert (trees.name, trees.members()[0].trees, linear.members(2)[0].seed) == ("lightgbm (none)", 5, 12)
    with pytest.raises(FraudrayError, match="None of the models"):
        candidates_of(replace(options, models=["logistic"]))
    with pytest.raises(FraudrayError, match="split by time"):
        Design.checked(Spec(time="t", card="c", label_delay="7d"), replace(options, split="kfold"))


@pytest.mark.parametrize("name", STUDIES)
@pytest.mark.parametrize("quick", [True, False])
def test_studies_are_valid_and_give_rivals_the_same_budget(name, quick):
    study = STUDIES[name](quick)
    for experiment in study.experiments:
        assert set(experiment.figures) <= {candidate.name for candidate in experiment.candidates}
        assert (
            len({candidate.trials for candidate in experiment.candidates if "before tuning" not in candidate.name}) == 1
        )
        for leaky in (True, False):
            assert all(candidate.members() for candidate in study.candidates(experiment, leaky, {}))
