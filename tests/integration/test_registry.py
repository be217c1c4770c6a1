"""MLflow, against a real server on loopback: logged runs, versions, aliases, and a server that is down."""

import json
import re
import shutil
import sys
from functools import partial
from types import SimpleNamespace

import pandas as pd
import pytest

import fraudray
from fraudray import FraudrayError, RunError
from fraudray.api import retrain as retraining
from fraudray.config.options.retraining import RetrainOptions
from fraudray.models.registry import configure
from fraudray.models.tracking.registry import open_model
from fraudray.models.tracking.runs import log_model
from fraudray.models.tracking.server import reaching_mlflow
from fraudray.training.retraining.inheriting import challenger_options, challenger_spec, label_settings
from fraudray.training.retraining.periods import judged_days
from tests.support.helpers import (
    FIXTURES,
    NIGHT,
    QUICK,
    TRAIN_UNTIL,
    assert_same_scores,
    cli,
    free_ports,
    mlflow_server,
    run,
)

FORMAT_2 = FIXTURES / "format-2"
TREES, VOTE = FORMAT_2 / "trees/model", FORMAT_2 / "vote/model"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with mlflow_server(folder := tmp_path_factory.mktemp("mlflow")) as address:
        yield address, folder / "artifacts"


@pytest.fixture
def client(server, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server[0])
    with reaching_mlflow("test") as client:
        pass
    return client


@pytest.fixture
def down(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://user:secret@127.0.0.1:{free_ports(1)[0]}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")


def runs_of(client, model_id):
    experiment = client.get_experiment_by_name("fraudray").experiment_id
    return client.search_runs([experiment], f"tags.`fraudray.model_id` = '{model_id}'")


def test_promoting_and_rolling_back_move_an_alias(client, server):
    first = fraudray.register(TREES, name="card fraud", alias="champion")
    second = fraudray.register(VOTE, name="card fraud", alias="champion")
    assert (first.version, first.previous_version, second.version, second.previous_version) == (1, None, 2, 1)
    assert open_model("models:/card fraud@champion")[0].files == open_model(VOTE)[0].files
    for again in (TREES, first.uri):
        back = fraudray.register(again, name="card fraud", alias="champion")
        assert (back.version, back.is_new) == (1, False)
    bundle, registered = open_model("models:/card fraud@champion")
    assert (bundle.id, registered.version) == (first.model_id, 1)
    assert open_model(second.uri)[0].id == second.model_id
    kinds = {file.suffix or file.name for file in server[1].rglob("*") if file.is_file()}
    assert kinds <= {".json", ".npz", ".txt", ".html", "MLmodel"}


def test_registering_keeps_to_unity_catalogs_rules(client, monkeypatch):
    """An ordinary server, behind the limits of MLflow's client for Unity Catalog."""
    from mlflow.artifacts import download_artifacts
    from mlflow.entities.model_registry.model_version_search import ModelVersionSearch
    from mlflow.store._unity_catalog.registry.rest_store import UcModelRegistryStore
    from mlflow.store.entities import PagedList

    search, create = type(client).search_model_versions, type(client).create_model_version

    def search_by_name(self, filter_string, page_token=None):
        assert re.fullmatch(r"name = '[\w.]+'", filter_string)
        page = search(self, filter_string, max_results=1, page_token=page_token)
        return PagedList([ModelVersionSearch(version.name, version.version, 0) for version in page], page.token)

    def create_checked(self, name, source, run_id, tags):
        UcModelRegistryStore._validate_model_signature(None, download_artifacts(source))
        assert not any("." in key for key in tags)
        return create(self, name, source, run_id, tags)

    monkeypatch.setattr(type(client), "search_model_versions", search_by_name)
    monkeypatch.setattr(type(client), "create_model_version", create_checked)
    results = [fraudray.register(model, name="main.risk.fraud") for model in (TREES, VOTE, TREES)]
    assert [(result.version, result.is_new) for result in results] == [(1, True), (2, True), (1, False)]
    assert open_model(results[1].uri)[0].id == results[1].model_id


def test_a_version_that_an_earlier_release_registered_is_known(client):
    first = fraudray.register(TREES, name="earlier")
    client.delete_model_version_tag("earlier", "1", "fraudray_model_id")
    client.set_model_version_tag("earlier", "1", "fraudray.model_id", first.model_id)
    assert open_model(first.uri)[0].id == first.model_id
    assert not fraudray.register(TREES, name="earlier").is_new


def test_a_run_has_the_parameters_the_measures_and_the_card(client, tmp_path):
    folder = shutil.copytree(FORMAT_2 / "label-features/model", tmp_path / "model")
    (folder / "card.html").write_text("<p>A card")
    manifest = json.loads((folder / "manifest.json").read_text())
    assert log_model(str(folder)) == []
    version = fraudray.register(folder, name="logged")
    [logged] = runs_of(client, manifest["id"])
    assert logged.data.params["lightgbm.trees"] == str(manifest["members"]["lightgbm"]["trees"])
    assert logged.data.metrics["validation.average_precision"] == manifest["validation"]["average_precision"]
    assert "card.html" in [file.path for file in client.list_artifacts(logged.info.run_id)]
    assert client.get_model_version("logged", version.version).run_id == logged.info.run_id


def test_only_whole_models_of_fraudray_are_fetched(client, server):
    fraudray.register(TREES, name="odd", alias="champion")
    first = client.get_model_version("odd", "1")
    client.create_model_version("odd", source := first.source, first.run_id)
    (server[1] / source.partition(":/")[2].lstrip("/") / "lightgbm/forest.npz").write_bytes(b"x")
    for reference, message in {
        "models:/odd/1": "in models:/odd/1 is damaged",
        "models:/odd/2": "pickles",
        "models:/odd/9": "version=9",
        "models:/odd@chmapion": "chmapion",
        "models:/none@champion": "models:/none@champion",
        "models:/odd": "NAME@ALIAS",
    }.items():
        with pytest.raises(FraudrayError, match=message) as refusal:
            open_model(reference)
        assert refusal.value.exit_status == 2


@pytest.mark.parametrize(("name", "alias"), [("a' OR name != '", None), ("a/b", None), ("a", "v2"), ("a", "x y")])
def test_bad_names_are_refused_before_the_server_is_asked(name, alias, down):
    with pytest.raises(FraudrayError, match=r"--name|--alias"):
        fraudray.register(TREES, name=name, alias=alias)


def test_a_server_that_is_down_costs_no_model(down, ray, dumps, out):
    trained = fraudray.train(dumps, until="2025-01-25", settings={"trees": 3}, out=out)
    assert open_model(out)[0].id == trained.model_id
    assert "Cannot log the run" in trained.warnings[-1]
    with pytest.raises(RunError, match="Cannot fetch") as failure:
        open_model("models:/fraud@champion")
    assert "secret" not in str(failure.value) + trained.warnings[-1]


def test_without_a_tracking_uri_mlflow_is_left_alone(monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    assert log_model(str(TREES)) == []
    with pytest.raises(FraudrayError, match="set MLFLOW_TRACKING_URI"):
        fraudray.register(TREES, name="fraud")


def test_a_night_records_the_version_behind_its_alias(client, model, reference, dumps, out):
    version = fraudray.register(model, name="nightly", alias="champion").version
    scored = fraudray.score(dumps, date=NIGHT, model="models:/nightly@champion", out=out)
    assert scored.manifest["model"]["registry"] == {"name": "nightly", "alias": "champion", "version": version}
    assert_same_scores(out, reference, scored.rows_read)


@pytest.mark.slow
def test_a_resumed_backfill_keeps_its_model_though_the_alias_has_moved(client, model, dumps, tmp_path, monkeypatch):
    other = fraudray.train(dumps, until=TRAIN_UNTIL, settings=QUICK | {"seed": 5}, out=tmp_path / "other")
    assert len(runs_of(client, other.model_id)) == 1
    first = fraudray.register(model, name="days", alias="champion")
    days = {"since": "2025-03-04", "until": "2025-03-06", "model": "models:/days@champion", "out": tmp_path / "days"}
    monkeypatch.setattr("fraudray.api.backfill._DAYS_A_READING", 1)

    def interrupt(*_):
        if (tmp_path / "days/date=2025-03-04/_SUCCESS").exists():
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fraudray.backfill(dumps, **days, progress=interrupt)
    fraudray.register(other.out, name="days", alias="champion")
    resumed = fraudray.backfill(dumps, **days)
    assert [day.manifest["model_id"] for day in resumed.scored.values()] == [first.model_id]
    assert not resumed.stale
    assert "has moved to version 2" in " ".join(resumed.warnings)
    assert [why.split()[0] for why in fraudray.backfill(dumps, **days).stale.values()] == ["model", "model"]


@pytest.mark.slow
def test_tune_logs_its_trials(client, ray, dumps, out):
    tuned = fraudray.tune(dumps, until=TRAIN_UNTIL, trials=2, folds=1, settings={"trees": 5}, out=out)
    [logged] = runs_of(client, tuned.trained.model_id)
    history = client.get_metric_history(logged.info.run_id, "trial.average_precision")
    complete = {t["number"]: t["average_precision"] for t in tuned.trials if t["state"] == "complete"}
    assert 0 in complete  # the other may be stopped early, and then has no figure to log
    assert {one.step: one.value for one in history} == complete


@pytest.mark.slow
def test_the_command_prints_only_its_result_and_usage_reports_are_off(server):
    env = {"MLFLOW_TRACKING_URI": server[0]}
    done = cli("register", TREES, "--name", "shown", "--alias", "champion", env=env)
    assert (done.returncode, done.stderr, len(done.stdout.splitlines())) == (0, "", 2)
    program = (
        "import os; os.environ.pop('MLFLOW_DISABLE_TELEMETRY', None)\n"
        "from fraudray.models.tracking.server import reaching_mlflow\n"
        "with reaching_mlflow(''): print(os.environ['MLFLOW_DISABLE_TELEMETRY'])"
    )
    assert run(sys.executable, "-c", program, env=env | {"DO_NOT_TRACK": "true"}).stdout == "true\n"


@pytest.mark.slow
def test_retraining_promotes_only_a_better_model_and_survives_crashes(client, ray, dumps, tmp_path, monkeypatch):
    weak, stronger = {"trees": 1, "num_leaves": 2, "seed": 7}, QUICK | {"num_leaves": 31}

    def champion():
        return int(client.get_model_version_by_alias("retrained", "champion").version)

    def crash(*arguments, **options):
        raise KeyboardInterrupt

    def retrain(out="first", settings=stronger, until="2025-03-12"):
        return fraudray.retrain(dumps, name="retrained", until=until, settings=settings, out=tmp_path / out)

    first = fraudray.train(dumps, until="2025-02-10", settings=weak, alert_rate=0.02)
    fraudray.register(first, name="retrained", alias="champion")
    early = retrain("early", until="2025-02-10")
    assert early.promoted_version is None and "none to judge on" in early.verdict

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(retraining, "score", crash)
        retrain()
    with monkeypatch.context() as patch:
        patch.setattr(retraining, "train", crash)  # which must not be needed again
        add_version, move_alias = retraining.add_version, retraining.move_alias
        other = partial(fraudray.register, TREES, name="retrained", alias="champion")
        patch.setattr(retraining, "add_version", lambda *given: (other(), add_version(*given))[1])
        with pytest.raises(RunError, match="moved from version 1 to 2"):
            retrain()
        assert champion() == 2
        fraudray.register(first, name="retrained", alias="champion")
        patch.setattr(retraining, "add_version", add_version)
        patch.setattr(retraining, "move_alias", lambda *given: crash(move_alias(*given)))
        with pytest.raises(KeyboardInterrupt):
            retrain()
        patch.setattr(retraining, "move_alias", move_alias)
        won = retrain()
    assert (won.champion_version, won.promoted_version, champion()) == (1, 3, 3)
    training = open_model("models:/retrained@champion")[0].manifest.training
    assert (won.since, won.until, training.alert_rate) == ("2025-02-26", "2025-03-12", 0.02)
    assert (training.settings["lightgbm.seed"], training.settings["lightgbm.num_leaves"]) == (7, 31)
    assert training.last_time < pd.Timestamp(won.since).value // 1000

    lost = retrain("second", weak)
    assert (lost.promoted_version, lost.comparison["is_better"], champion()) == (None, False, 3)
    fraudray.register(first, name="retrained", alias="champion")
    assert retrain().is_repeat and champion() == 1  # a retry does not undo the rollback
    with pytest.raises(FraudrayError, match="other options"):
        retrain(settings=weak)
    with pytest.raises(FraudrayError, match="something other than"):
        retrain("first/challenger")


@pytest.mark.parametrize(
    ("maturity", "trained_until", "expected"),
    [("30d", "2025-03-01", "2025-05-18"), (None, "2025-03-01", "2025-05-28"), ("30d", "2025-05-25", "2025-05-25")],
)
def test_retraining_judges_mature_days_that_the_champion_has_not_seen(maturity, trained_until, expected):
    spec = fraudray.Spec(time="time", amount="amount", timezone="Asia/Tokyo", label_maturity=maturity)
    last_time = pd.Timestamp(trained_until, tz="Asia/Tokyo").value // 1000 - 1
    champion = SimpleNamespace(last_time=last_time, labels=SimpleNamespace(maturity_days=20))
    since, until = judged_days(RetrainOptions("dumps", name="n", out="o", labels_until="2025-07-01"), spec, champion)
    assert (str(since), str(until)) == (expected, "2025-06-01" if maturity else "2025-06-11")


def challenger_of(champion, **given):
    return configure(**challenger_options(RetrainOptions("dumps", name="n", out="o", until=NIGHT, **given), champion))


def test_a_challenger_has_what_was_set_for_the_champion_and_not_what_training_chose(payments_model):
    champion = open_model(payments_model)[0]
    [same], [changed], [other] = (
        challenger_of(champion, **given) for given in ({}, {"settings": {"trees": 7}}, {"model": "lightgbm"})
    )
    assert same.model_dump(exclude_unset=True) == QUICK
    assert changed.model_dump(exclude_unset=True) == QUICK | {"trees": 7}
    assert other.model_dump(exclude_unset=True) == {}


@pytest.mark.parametrize("folder", sorted(FORMAT_2.glob("*/model")), ids=lambda folder: folder.parent.name)
def test_a_champion_of_the_release_passes_on_its_members_and_no_card_numbers(folder):
    champion = open_model(folder)[0]
    members, weights = challenger_of(champion), json.loads(champion.files.get("vote.json", "{}"))
    assert [(its.name, its.weight) for its in members] == [(n, weights.get(n, 1)) for n in champion.manifest.members]
    for its in members:
        assert its.model_dump() == type(its)(**champion.manifest.members[its.name]).model_dump()
    object.__setattr__(champion.manifest.features.spec, "unmasked", ("category",))  # as if it had learnt long numbers
    assert challenger_spec(RetrainOptions("dumps", name="cards", out="retrained", until=NIGHT), champion).unmasked == ()


def test_set_classes_statuses_for_the_challenger_and_the_champion():
    settings = {"label_status": "status", "reported": "opened,lost", "reversed": "won", "trees": 5}
    options = RetrainOptions("dumps", name="n", out="o", labels_until="2025-07-01", settings=settings)
    champion = open_model(TREES)[0]
    spec = challenger_spec(options, champion)
    assert (spec.label_status, spec.reported, spec.reversed) == ("status", ("opened", "lost"), ("won",))
    assert not {"label_status", "reported"} & challenger_options(options, champion)["settings"].keys()
    assert champion.reading_with(label_settings(spec)).manifest.features.spec.reported == ("opened", "lost")
