"""A model whose features come from a table of merchants, through every verb that reads rows."""

import json
import shutil
from datetime import date

import numpy as np
import pandas as pd
import pytest
import yaml
from deltalake import write_deltalake

import fraudray
from fraudray import FraudrayError
from tests.support.helpers import NIGHT, QUICK, TRAIN_UNTIL, assert_same_scores, cli, manifest_of, scores_by_id

SPEC = {
    "id": "trans_num",
    "time": "trans_date_trans_time",
    "card": "cc_num",
    "amount": "amt",
    "label": "is_fraud",
    "lookback": "3d",
    "lookups": {"shop": {"from": "shops.parquet", "key": "name", "by": "merchant", "as_of": "valid_from"}},
    "category": "shop.kind",
    "numeric": ["shop.risk"],
    "tracked": ["shop.risk"],
    "entities": {"owner": "shop.owner"},
    "aggregates": {"riskiest": {"by": "card", "op": "max", "of": "shop.risk", "last": "1d", "where": "shop.risk < 1"}},
    "weight": "coalesce(shop.size, 1)",
}
DAYS = {"since": "2025-03-03", "until": "2025-03-06"}


@pytest.fixture(scope="module")
def shops(all_rows):
    """Three versions of each merchant but a few. The last begins in the middle of the night that is scored."""
    random, merchants = np.random.default_rng(0), all_rows.drop_duplicates("merchant")[5:]
    table = pd.DataFrame({"name": merchants["merchant"], "kind": merchants["category"]})
    table["owner"] = random.integers(1, 60, len(table))
    table = pd.concat(table.assign(valid_from=pd.Timestamp(t)) for t in ("2024-01-01", "2025-02-01", f"{NIGHT} 12:00"))
    return table.assign(risk=random.random(len(table)), size=random.integers(1, 4, len(table))).reset_index(drop=True)


def trained(dumps, shops, folder):
    shops.to_parquet(folder / "shops.parquet")
    (spec := folder / "spec.yaml").write_text(yaml.safe_dump(SPEC))
    options = {"since": "2025-01-25", "until": TRAIN_UNTIL, "settings": QUICK, "drop_entities": False}
    return fraudray.train(dumps, spec=spec, out=folder / "model", **options)


@pytest.fixture(scope="module")
def shop_model(ray, dumps, shops, tmp_path_factory):
    trained(dumps, shops, folder := tmp_path_factory.mktemp("lookups"))
    return folder / "model"


def test_the_id_does_not_depend_on_where_the_table_lies(shop_model, dumps, shops, tmp_path):
    model = manifest_of(shop_model)
    assert trained(dumps, shops[::-1], tmp_path).model_id == model["id"]
    assert 0.9 < model["training"]["lookups"]["shop"]["matched_share"] < 1


def test_every_verb_sees_the_table_as_it_stood(shop_model, dumps, shops, night, tmp_path):
    write_deltalake(table := tmp_path / "shops", shops)
    options = {"model": shop_model, "lookups": {"shop": table}, "keep": ["shop.risk", "shop.size"]}
    scored = fraudray.score(dumps, since=TRAIN_UNTIL, out=tmp_path / "scores", **options)
    times = pd.to_datetime(night["trans_date_trans_time"]).astype(shops["valid_from"].dtype)
    sides = {"left_on": "time", "right_on": "valid_from", "left_by": "merchant", "right_by": "name"}
    expected = pd.merge_asof(night.assign(time=times).sort_values("time"), shops, **sides).set_index("trans_num")
    rows = scored.to_pandas().set_index("trans_num").loc[expected.index]
    np.testing.assert_array_equal(rows[options["keep"]].astype(float), expected[["risk", "size"]])
    assert scored.manifest["lookups"]["shop"][0]["table_version"] == 0

    features = fraudray.features(dumps, since=NIGHT, until="2025-03-06", **options).to_pandas().set_index("trans_num")
    np.testing.assert_array_equal(features.loc[expected.index, "input.shop.risk"], expected["risk"].astype("float32"))

    write_deltalake(table, shops.assign(risk=0.0), mode="overwrite")
    explained = fraudray.explain(expected["risk"].idxmax(), scores=scored.out)
    assert explained.recomputed_score == explained.score and not explained.warnings

    shops.assign(band=np.where(shops["size"] > 1, "large", "small")).to_csv(moved := tmp_path / "shops.csv")
    shutil.rmtree(table)
    rows_by_weight = scored.to_pandas()["shop.size"].fillna(1).sum()
    judged = fraudray.evaluate(scored.out, labels=dumps, by="shop.band", lookups={"shop": moved})
    assert '"large"' in json.dumps(judged.metrics) and judged.metrics["rows"] == rows_by_weight
    with pytest.raises(FraudrayError, match="--lookup"):
        fraudray.evaluate(scored.out, labels=dumps)


def test_only_versions_that_could_have_been_used_make_days_and_the_cache_stale(
    shop_model, dumps, shops, tmp_path, monkeypatch
):
    monkeypatch.setenv("FRAUDRAY_KEY", "a key for tests")

    def options(name, table):
        table.to_parquet(tmp_path / name)
        return {"model": shop_model, "lookups": {"shop": tmp_path / name}}

    def night(name, table):
        given = options(f"{name}.parquet", table)
        return fraudray.score(dumps, date=NIGHT, out=tmp_path / name, cache=tmp_path / "cache", **given).manifest

    def stale_days(table):
        return fraudray.backfill(dumps, out=tmp_path / "days", **DAYS, **options("shops.parquet", table)).stale

    earlier = shops[shops["valid_from"] < NIGHT]
    mended = pd.concat([shops, shops[:40].assign(valid_from=pd.Timestamp("2025-03-04 06:00"), owner=1, risk=9.0)])
    assert stale_days(earlier) == {}
    assert stale_days(shops) == {date(2025, 3, 5): "lookups"}

    night("cold", earlier)
    later = pd.concat([earlier[earlier["valid_from"] > "2025"], shops[:40].assign(valid_from=pd.Timestamp("2025-04"))])
    tables = {"same": earlier, "moved on": later, "partly": mended}
    same, moved_on, partly = (night(name, table)["cache"]["rows_reused"] for name, table in tables.items())
    assert same == moved_on > partly > 0
    fraudray.backfill(dumps, out=tmp_path / "days", redo_stale=True, **DAYS, **options("shops.parquet", mended))
    assert_same_scores(tmp_path / "partly", scores_by_id(tmp_path / "days" / f"date={NIGHT}"))


def test_a_table_that_matches_far_fewer_rows_is_refused_until_accepted(shop_model, dumps, shops, tmp_path, out):
    shops[shops["owner"] < 25].to_parquet(table := tmp_path / "cut.parquet")
    options = {"model": shop_model, "date": NIGHT, "out": out, "lookups": {"shop": table}}
    with pytest.raises(
        FraudrayError, match=rf"'shop' is a lookup that matched 9\d% .* of {NIGHT}.*--accept-drift shop"
    ):
        fraudray.score(dumps, **options)
    assert not out.exists()
    manifest = fraudray.score(dumps, accept_drift="shop", **options).manifest
    assert "shop" in [item["column"] for item in manifest["accepted"]] and manifest["lookups_matched"]["shop"] < 0.6

    options = {"model": shop_model, "since": NIGHT, "lookups": {"shop": table}}
    with pytest.raises(FraudrayError, match=r"'shop' is a lookup that matched 9\d% .*--accept-drift shop"):
        fraudray.features(dumps, **options)
    assert "Accepted." in " ".join(fraudray.features(dumps, accept_drift="shop", **options).warnings)


def test_a_misspelt_lookup_is_refused_without_its_secret(shop_model, dumps, out):
    refused = cli("score", dumps, "--model", shop_model, "--out", out, "--lookup", "shops=s3://me:hunter2@bucket/shops")
    assert refused.returncode == 2 and "no lookup 'shops'; did you mean 'shop'" in refused.stderr
    assert "hunter2" not in refused.stderr
