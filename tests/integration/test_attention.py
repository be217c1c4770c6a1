"""`--model attention` end to end, on a table whose frauds are a few people inside a coarse key."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fraudray
from fraudray import Spec
from fraudray.config.options.retraining import RetrainOptions
from fraudray.history import neighbours, read_plan
from fraudray.models import ensemble
from fraudray.models.tracking.registry import open_model
from fraudray.training.retraining.inheriting import challenger_options
from tests.support.helpers import QUICK, manifest_of

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("ray")]
DETAILS = [f"detail_{number}" for number in range(26)]
KEYS = {"id": "id", "time": "t", "card": "card", "entities": {"account": "account", "till": "till"}, "numeric": DETAILS}
SPEC = Spec(**KEYS, label="y", label_delay="2d", lookback="14d", hindsight="day")
CUT, NIGHT = "2025-02-05", "2025-02-08"
BRIEF = {"epochs": 3, "neighbours": 4, "learning_rate": 0.01, "refit": False}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Only the last three details are the person's own. People turn to fraud one after another."""
    random, size, people = np.random.default_rng(0), 8000, 400
    person, file = random.integers(0, people, size), tmp_path_factory.mktemp("attention") / "rows.parquet"
    minutes = np.sort(random.integers(0, 40 * 1440, size))
    rows = pd.DataFrame({"t": pd.Timestamp("2025-01-01") + pd.to_timedelta(minutes, "min"), "till": "till-1"})
    rows = rows.assign(id=[f"t{number}" for number in range(size)], card=random.integers(1, 3000, size))
    rows = rows.assign(account=[f"acct-{number % 40}" for number in person], y=(person < 40).astype(int))
    rows[DETAILS] = random.integers(0, 30, (size, len(DETAILS)))
    rows[DETAILS[-3:]] = random.integers(0, 1000, (people, 3))[person]
    rows.to_parquet(file, row_group_size=500)
    return file


@pytest.fixture(scope="module")
def cascade(ray, table):
    settings = BRIEF | {f"screen.{name}": value for name, value in QUICK.items()}
    options = {"model": "attention", "cascade": True, "settings": settings, "drop_entities": False, "sample_rows": 5000}
    return Path(fraudray.train(table, spec=SPEC, until=CUT, **options, out=table.with_name("model")).out)


@pytest.fixture(scope="module")
def served(cascade, table):
    return Path(fraudray.score(table, since=CUT, model=cascade, cases=5, out=table.with_name("served")).out)


def test_a_neighbour_carries_the_columns_that_matter(cascade):
    lists = manifest_of(cascade)["features"]["neighbours"]
    assert lists["kinds"] == ["earlier", "frauds", "later"] and len(lists["numbers"]) == 24
    assert {f"input.{name}" for name in DETAILS[-3:]} <= set(lists["numbers"])


def test_a_cached_night_in_many_tasks_equals_a_backfill(cascade, served, table, tmp_path, monkeypatch):
    monkeypatch.setenv("FRAUDRAY_KEY", "ab" * 32)
    monkeypatch.setattr(read_plan, "ROWS_A_PARTITION", 3000)
    monkeypatch.setattr(neighbours, "_QUESTIONS_A_TASK", 15)  # which splits the one till's rows by time
    options = {"date": NIGHT, "model": cascade, "cache": tmp_path / "cache"}
    fraudray.score(table, **options, out=tmp_path / "first")
    fraudray.score(table, **options, out=tmp_path / "night")
    night, whole = (pd.read_parquet(folder).set_index("id") for folder in (tmp_path / "night", served))
    np.testing.assert_allclose(night["score"], whole["score"][night.index], rtol=0, atol=1e-5)
    night, whole = (pd.read_parquet(folder / "_features").set_index("id") for folder in (tmp_path / "night", served))
    alerts = night.index.intersection(whole.index[whole["_neighbours"].notna()])
    assert len(alerts) > 5
    np.testing.assert_array_equal(*(np.stack(rows["_neighbours"][alerts]) for rows in (night, whole)))
    assert all(list(night["_neighbour_ids"][name]) == list(whole["_neighbour_ids"][name]) for name in alerts)


def test_reasons_and_explain_point_to_known_frauds_of_the_same_key(cascade, served, table):
    rows, scores = pd.read_parquet(table).set_index("id"), pd.read_parquet(served).set_index("id")
    reasons = scores["reasons"].dropna().explode().map(lambda reason: reason["text"])
    named = reasons.str.extract(r"^like transaction (t\d+) on this account, a known fraud$")[0].dropna()
    assert len(named) > scores["alert"].sum() / 2 and not reasons.str.contains("acct-|till-").any()
    frauds, alerts = rows.loc[named], rows.loc[named.index]
    assert frauds["y"].all() and frauds["account"].tolist() == alerts["account"].tolist()
    assert (alerts["t"].to_numpy() - frauds["t"].to_numpy() > pd.Timedelta("2d")).all()
    stored, whole = (fraudray.explain(named.index[0], scores=served, in_full=in_full) for in_full in (False, True))
    assert (stored.source, whole.source) == ("stored", "recomputed") and stored.neighbours == whole.neighbours
    assert any(neighbour["id"] == named.iloc[0] and neighbour["contribution"] > 0 for neighbour in whole.neighbours)


def test_a_row_that_the_trees_stop_gets_no_neighbours(served):
    calmest = pd.read_parquet(served).set_index("id")["score"].idxmin()
    explained = fraudray.explain(calmest, scores=served)
    assert explained.verified and explained.neighbours == []


def test_a_network_that_the_vote_drops_costs_a_night_nothing(table, out, monkeypatch):
    monkeypatch.setattr(ensemble, "learn_weights", lambda *_: ({"lightgbm": 1.0}, 0.0))
    settings = {"vote": "learnt", "epochs": 1, "neighbours": 1, "trees": 20, "refit": False}
    options = {"model": "lightgbm+attention", "settings": settings, "cascade": True}
    trained = fraudray.train(table, spec=SPEC, until=CUT, **options, out=out)
    assert trained.model == "lightgbm" and trained.choices["vote"] == {"lightgbm": 1, "attention": 0}
    assert manifest_of(out)["features"]["neighbours"] is None
    assert not [file for file in out.rglob("*") if re.search("attention|safetensors", str(file.relative_to(out)))]
    again = challenger_options(RetrainOptions("dumps", name="n", out="o", until=NIGHT), open_model(out)[0])
    assert (again["model"], again["cascade"]) == ("lightgbm+attention", True)
