"""Look-alikes on a table whose frauds are a few people inside a coarse key."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fraudray
from fraudray import Spec
from fraudray.history import read_plan
from fraudray.training import lookalike_survey
from tests.support.helpers import QUICK, manifest_of

DETAILS = [f"detail_{number}" for number in range(8)]
KEYS = {"id": "id", "time": "t", "card": "card", "entities": {"account": "account"}, "numeric": DETAILS}
SPEC, CUT = Spec(**KEYS, label="y", label_delay="2d", lookback="14d"), "2025-02-10"


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    random, size, people = np.random.default_rng(0), 15_000, 1500
    person, file = random.integers(0, people, size), tmp_path_factory.mktemp("lookalikes") / "rows.parquet"
    times = pd.Timestamp("2025-01-01") + pd.to_timedelta(np.sort(random.integers(0, 50 * 86_400, size)), "s")
    rows = pd.DataFrame({"id": np.arange(size), "t": times, "card": random.integers(1, 5000, size)})
    rows = rows.assign(account=person % 30 + 1, y=(person < 120).astype(int))
    rows[DETAILS] = np.where(random.random((size, 8)) < 0.2, np.nan, random.integers(0, 30, (people, 8))[person])
    rows.to_parquet(file, row_group_size=1000)
    return file


@pytest.fixture(scope="module")
def trained(ray, table):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lookalike_survey, "_MOST_DIFFERENCES", 4)
        return fraudray.train(table, spec=SPEC, until=CUT, settings=QUICK, out=table.with_name("model"))


def test_they_are_kept_and_a_wide_table_has_the_differences_of_one_key(trained):
    assert trained.choices["entities"]["look-alikes"]["kept"]
    names = manifest_of(Path(trained.out))["features"]["names"]
    differences = [name for name in names if ".minus." in name]
    assert len({name.split(".")[1] for name in differences}) == 1


def test_a_cached_night_equals_a_backfill_and_a_shadow_keeps_its_own_rarities(trained, table, tmp_path, monkeypatch):
    other = fraudray.train(table, spec=SPEC, until="2025-02-01", settings=QUICK, out=tmp_path / "other")
    served, shadow = (
        pd.read_parquet(fraudray.score(table, since=CUT, model=model.out, out=tmp_path / name).out).set_index("id")
        for name, model in (("served", trained), ("shadow", other))
    )
    assert any(reasons[0]["text"].startswith("shares") for reasons in served["reasons"].dropna())
    monkeypatch.setenv("FRAUDRAY_KEY", "ab" * 32)
    monkeypatch.setattr(read_plan, "ROWS_A_PARTITION", 2000)
    options = {"date": "2025-02-15", "model": trained.out, "cache": tmp_path / "cache"}
    fraudray.score(table, **options, out=tmp_path / "first")
    night = pd.read_parquet(fraudray.score(table, **options, shadow=other.out, out=tmp_path / "night").out)
    np.testing.assert_array_equal(night["score"], served["score"][night["id"]])
    np.testing.assert_array_equal(night["shadow_score"], shadow["score"][night["id"]])


def test_a_rule_reads_them(trained, table, tmp_path):
    (policy := tmp_path / "policy.yaml").write_text(
        "rules: [{name: alike, when: alike.account.rare_details >= 4, then: review}]"
    )
    options = {"since": "2025-02-15", "model": trained.out}
    alerts = fraudray.score(table, policy=policy, **options).to_pandas().set_index("id")["alert"]
    details = fraudray.features(table, **options).to_pandas().set_index("id")["alike.account.rare_details"]
    assert alerts.any() and alerts.tolist() == (details[alerts.index] >= 4).tolist()


@pytest.mark.slow
def test_a_comparison_has_them_too_and_counts_weights(ray, table, out):
    spec = SPEC.model_copy(update={"weight": "2"})
    results = fraudray.compare(table, spec=spec, models="lightgbm", repeats=1, settings=QUICK, out=out).results
    assert results["folds"][0][0]["entities"]["look-alikes"]["kept"]
    assert results["leaderboard"][0]["mean"]["rows"] == 2 * 3000
