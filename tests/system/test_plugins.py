"""Model families from another package, which is really installed."""

import json
import os
import shutil
import sys

import pandas as pd
import pytest

import fraudray
from fraudray import FraudrayError
from fraudray.data.storage.location import Location
from fraudray.data.storage.publishing import digest_of
from fraudray.models.bundle import load_bundle
from fraudray.models.families import Families
from fraudray.models.lightgbm import LightGBM
from fraudray.models.registry import configure
from fraudray.testing import Case, ModelContract
from tests.support.helpers import ENVIRONMENT, NIGHT, REPOSITORY, TRAIN_UNTIL, cli, run


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The environment of a Python that has the example package."""
    folder = tmp_path_factory.mktemp("plugin")
    source = shutil.copytree(REPOSITORY / "tests/plugin", folder / "source")
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    done = run(sys.executable, "-m", "pip", "install", *offline, "--target", folder / "site", source)
    assert done.returncode == 0, done.stderr
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder / "site"), ENVIRONMENT.get("PYTHONPATH")]))}


def test_an_installed_family_passes_the_contract(installed, tmp_path):
    shutil.copy(REPOSITORY / "tests/plugin/check_contract.py", tmp_path)
    done = run(sys.executable, "-m", "pytest", "check_contract.py", env=installed, cwd=tmp_path)
    tests = [name for name in vars(ModelContract) if name.startswith("test_")]
    assert f" {len(tests)} passed" in done.stdout, done.stdout


@pytest.mark.slow
def test_it_is_tuned_and_scores_and_its_model_needs_the_package(installed, dumps, tmp_path):
    model, out = tmp_path / "model", tmp_path / "scores"
    search = ["--model", "naive-bayes", "--trials", 2, "--folds", 1]
    done = cli("tune", dumps, "--until", TRAIN_UNTIL, *search, "--out", model, env=installed)
    assert done.returncode == 0, done.stderr
    done = cli("score", dumps, "--date", NIGHT, "--model", model, "--threshold", 0, "--out", out, env=installed)
    assert done.returncode == 0, done.stderr
    assert pd.read_parquet(out).query("alert").reasons.map(len).min() == 3
    with pytest.raises(FraudrayError, match=r"'naive-bayes' member\. Install the package"):
        load_bundle(Location.parse(model))


@pytest.fixture
def package(tmp_path, monkeypatch):
    """Puts a package's metadata and its one module on the path, and gives the families that are then found."""

    def add(name, entry, code=""):
        (info := tmp_path / f"{name}-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[fraudray.models]\n{entry}\n")
        (tmp_path / f"{name}.py").write_text(code)
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setattr("fraudray.models.registry.MODELS", families := Families([LightGBM]))
        return families

    return add


@pytest.mark.parametrize("member", ["lurker", "lurker:Model", "lurker.Model"])
def test_a_model_folder_causes_no_import(member, tmp_path, monkeypatch):
    folder = shutil.copytree(REPOSITORY / "tests/fixtures/format-2/trees/model", tmp_path / "model")
    (folder / "lurker.py").write_text("")
    monkeypatch.syspath_prepend(folder)
    record = json.loads((folder / "manifest.json").read_text()) | {"members": {member: {}}}
    del record["manifest_checksum"]
    (folder / "manifest.json").write_text(json.dumps(record | {"manifest_checksum": digest_of(record)}))
    with pytest.raises(FraudrayError, match="Install the package"):
        load_bundle(Location.parse(folder))
    assert "lurker" not in sys.modules


def test_a_broken_package_costs_only_its_own_family(package):
    families = package("broken", "odd = broken:Odd\nlightgbm = broken:Odd", "raise ImportError('no libodd')")
    assert (list(families), families["lightgbm"]) == (["lightgbm", "odd"], LightGBM)
    assert "libodd" in fraudray.describe_models()["odd"][0]
    with pytest.raises(FraudrayError, match=r"'odd' of broken: importing it failed.*libodd"):
        configure("odd", {})


def test_wrong_and_rival_entry_points_are_refused_by_name(package):
    with pytest.raises(FraudrayError, match="subclass of Family whose name is 'odd'"):
        package("first", "odd = fraudray.models.xgboost:XGBoost")["odd"]
    with pytest.raises(FraudrayError, match="more than one package"):
        package("second", "odd = second:Odd")["odd"]
    with pytest.raises(FraudrayError, match="no model 'imported'"):
        configure("imported", {})


def test_the_contract_finds_a_pickle_under_another_name(monkeypatch):
    case = Case("logistic", {"max_rows": 500})
    monkeypatch.setitem(case.fitted()[0].files, "logistic/weights.txt", b"\x80\x04N.")
    with pytest.raises(UnicodeDecodeError):
        ModelContract().test_its_files_hold_no_pickle(case)
