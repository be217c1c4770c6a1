"""`--policy` through `score`, `backfill`, `explain` and `evaluate`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fraudray
from fraudray.errors import FraudrayError
from tests.support.helpers import QUICK

DAY = "2025-02-05"
POLICY = """
lists:
  trusted: trusted.csv
rules:
  - {name: not_paid, when: status <> 'approved', then: ignore}
  - {name: trusted, when: customer_id IN trusted, then: approve}
  - {name: busy, when: card.count_24h >= 3 AND channel = 'CHANNEL', then: block}
  - {name: costly, when: score * amount > 0.5, then: review}
  - {name: never, when: "ip LIKE 'nowhere%'", then: block}
otherwise: approve
alert_on: [review, block]
"""


@pytest.fixture(scope="module")
def rows(payments):
    return pd.read_parquet(payments / "payments").set_index("txn_id")


@pytest.fixture(scope="module")
def trusted(rows):
    return sorted(rows["customer_id"].dropna().unique())[::5]


@pytest.fixture(scope="module")
def policy(rows, trusted, tmp_path_factory):
    folder = tmp_path_factory.mktemp("policy")
    pd.DataFrame({"customer": trusted}).to_csv(folder / "trusted.csv", index=False)
    (folder / "policy.yaml").write_text(POLICY.replace("CHANNEL", rows["channel"].mode()[0]))
    return folder / "policy.yaml"


@pytest.fixture(scope="module")
def night(payments, payments_model, policy, tmp_path_factory):
    out = tmp_path_factory.mktemp("decided") / "night"
    return fraudray.score(payments / "payments", date=DAY, model=payments_model, policy=policy, cases=5, out=out)


def test_the_first_rule_that_holds_decides(night, rows, trusted, payments, payments_model, tmp_path):
    scores = pd.read_parquet(night.out).set_index("txn_id")
    period = {"since": DAY, "until": "2025-02-06"}
    fraudray.features(payments / "payments", model=payments_model, out=tmp_path / "features", **period)
    features, own = pd.read_parquet(tmp_path / "features").set_index("txn_id").loc[scores.index], rows.loc[scores.index]
    conditions = {
        "not_paid": own["status"] != "approved",
        "trusted": own["customer_id"].isin(trusted),
        "busy": (features["card.count_24h"] >= 3) & (own["channel"] == rows["channel"].mode()[0]),
        "costly": scores["score"] * features["amount"] > 0.5,
    }
    expected = np.select(list(conditions.values()), list(conditions), "")
    assert set(expected) == {*conditions, ""}
    assert scores["rule"].fillna("").tolist() == expected.tolist()
    assert (scores["action"][scores["rule"].isna()] == "approve").all()
    assert scores["alert"].equals(scores["action"].isin(["review", "block"]))
    assert scores["reasons"].notna().equals(scores["alert"])

    counts = {count["rule"] or "": count["rows"] for count in night.manifest["rules"]}
    assert counts == pd.Series(expected).value_counts().to_dict() | {"never": 0}
    queue = pd.read_csv(f"{night.out}/_alerts.csv")
    assert len(queue) == night.alerts == counts["busy"] + counts["costly"]
    assert set(queue["rule"]) == {"busy", "costly"}


def test_the_digest_and_counts_are_published_and_no_key_is(night, trusted, tmp_path):
    files = {path.name: path.read_bytes() for path in (tmp_path / night.out).iterdir()}
    for name in ("_manifest.json", "_report.html", "_metrics.prom"):
        assert night.manifest["policy_digest"].encode() in files[name]
        assert b"not_paid" in files[name]
    assert b'rule="never",action="block"} 0' in files["_metrics.prom"]
    assert not any(str(key).encode() in content for key in trusted for content in files.values())


def test_a_case_shows_its_decisions_and_nothing_that_only_the_rules_read(night):
    report = Path(night.out, "_report.html").read_text()
    assert "<th>score<th>action<th>rule<th>merchant" in report and "<td>approved" not in report


def test_a_case_names_the_rules_that_raised_it(night):
    rules, cases = pd.read_parquet(night.out).set_index("txn_id")["rule"], pd.read_csv(f"{night.out}/_cases.csv")
    assert len(cases) == 5
    for named, ids in zip(cases["rules"], cases["ids"], strict=True):
        assert sorted(named.split("; ")) == sorted(set(rules[ids.split("; ")]))


def test_explain_verifies_a_score_that_a_policy_decided(night):
    scores = pd.read_parquet(night.out)
    row = scores[scores["rule"] == "busy"].iloc[0]
    explained = fraudray.explain(row["txn_id"], scores=night.out)
    assert (explained.recomputed_score, explained.alert, explained.warnings) == (row["score"], True, [])


def test_a_backtest_measures_each_rule_against_todays_policy(payments, payments_model, policy, rows, tmp_path):
    (today := tmp_path / "today.yaml").write_text("rules: [{name: likely, when: score >= threshold, then: review}]")
    days = {"since": "2025-02-07", "until": "2025-02-10", "model": payments_model}
    fraudray.backfill(payments / "payments", policy=today, out=tmp_path / "old", **days)
    again = fraudray.backfill(payments / "payments", policy=policy, out=tmp_path / "old", **days)
    assert list(again.stale.values()) == ["policy"] * 3
    fraudray.backfill(payments / "payments", policy=policy, out=tmp_path / "new", **days)
    for manifest in tmp_path.glob("*/date=*/_manifest.json"):  # the shared model was trained on these days
        record = json.loads(manifest.read_text())
        record["model"]["training"]["last_time"] = record["model"]["training"]["first_time"]
        manifest.write_text(json.dumps(record))

    labels = {"labels": payments / "chargebacks", "labels_until": "2025-03-04"}
    metrics = fraudray.evaluate(tmp_path / "new", champion=tmp_path / "old", out=tmp_path / "duel", **labels).metrics
    scores = pd.read_parquet(tmp_path / "new").set_index("txn_id")
    judged = scores[(rows["status"].eq("approved") & rows["type"].eq("purchase")).loc[scores.index]]
    by_rule = {row["rule"]: row for row in metrics["policy"]["by_rule"]}
    assert metrics["policy"]["never_fired"] == ["never"]
    assert (by_rule["not_paid"]["fired"], by_rule["not_paid"]["rows"]) == ((scores["rule"] == "not_paid").sum(), 0)
    assert by_rule["costly"]["rows"] == (judged["rule"] == "costly").sum() > 0
    assert sum(row["frauds"] for row in by_rule.values()) == metrics["frauds"]
    alerts = metrics["champion"]["alerts"]
    assert alerts["challenger"]["rows"] == judged["alert"].sum()
    assert alerts["challenger"]["net_saving"] == pytest.approx(metrics["money"]["net_saving"])
    assert alerts["difference"] == pytest.approx(
        alerts["challenger"]["net_saving"] - alerts["champion"]["net_saving"], abs=0.1
    )
    assert metrics["champion"]["verdict"] == alerts["verdict"]
    assert "never fired: never" in (tmp_path / "duel/report.html").read_text()


@pytest.fixture(scope="module")
def shops(rows):
    shops = rows["merchant_id"].dropna().unique()
    numbers = np.arange(len(shops))
    return pd.DataFrame({"merchant_id": shops, "risk": numbers % 10 / 10, "owner": numbers, "tier": "low"})


@pytest.fixture(scope="module")
def bare_model(payments, shops, tmp_path_factory):
    """A model that reads neither the status nor its spec's lookup."""
    folder = tmp_path_factory.mktemp("bare")
    shops.to_csv(folder / "shops.csv", index=False)
    keys = {"id": "txn_id", "time": "auth_time", "card": "card_token", "amount": "amount", "label_maturity": "1d"}
    keys |= {"label_status": "status", "reversed": ["reversed"], "currency": "none"}
    keys["lookups"] = {"shop": {"from": folder / "shops.csv", "key": "merchant_id", "as_of": "none"}}
    keys["aggregates"] = {"payments_2d": {"by": "card", "op": "count", "last": "2d"}}
    labels = {"labels": payments / "chargebacks", "labels_until": "2025-03-04"}
    fraudray.train(payments / "payments", spec=fraudray.Spec(**keys), out=folder / "model", settings=QUICK, **labels)
    return folder / "model"


@pytest.mark.parametrize("word", ["APPROVED", "authorised"])
def test_a_new_spelling_of_a_rules_word_stops_its_own_day(bare_model, rows, word, tmp_path, monkeypatch):
    monkeypatch.setenv("FRAUDRAY_KEY", "ab" * 32)
    (policy := tmp_path / "policy.yaml").write_text("rules: [{name: unpaid, when: status <> 'approved', then: ignore}]")
    (data := tmp_path / "data").mkdir()
    for day, own in rows.reset_index().groupby(rows["auth_time"].astype(str).str[:10].to_numpy()):
        own = own.replace({"status": {"approved": word}}) if day == DAY else own
        own.drop(columns=["status"] if day == "2025-02-01" else []).to_parquet(data / f"{day}.parquet")
    options = {"model": bare_model, "policy": policy, "cache": tmp_path / "cache"}
    with pytest.raises(FraudrayError, match=rf"'status' has another value .*{DAY}.*--accept-drift status") as refusal:
        fraudray.score(data, date=DAY, out=tmp_path / "night", **options)
    assert "approved" not in str(refusal.value).lower().replace(str(tmp_path).lower(), "")
    accepted = fraudray.score(data, date=DAY, out=tmp_path / "night", accept_drift="status", **options)
    assert [finding["column"] for finding in accepted.manifest["accepted"]] == ["status"]
    assert not fraudray.score(data, date="2025-02-08", out=tmp_path / "later", **options).manifest["accepted"]


def test_a_lookup_that_only_rules_read_must_match_some_rows(payments, bare_model, shops, out, tmp_path):
    shops.assign(merchant_id="new-" + shops["merchant_id"].astype(str)).to_csv(tmp_path / "shops.csv", index=False)
    (policy := tmp_path / "policy.yaml").write_text("rules: [{name: risky, when: shop.tier = 'high', then: block}]")
    options = {"date": DAY, "model": bare_model, "policy": policy, "lookups": {"shop": tmp_path / "shops.csv"}}
    with pytest.raises(FraudrayError, match=r"'shop' is a lookup that the policy reads.* 0% .*--accept-drift shop"):
        fraudray.score(payments / "payments", out=out, **options)
    accepted = fraudray.score(payments / "payments", out=out, accept_drift="shop", cases=3, **options)
    assert [finding["column"] for finding in accepted.manifest["accepted"]] == ["shop"]
    assert "rules" in pd.read_csv(f"{accepted.out}/_cases.csv")


def test_rules_read_aggregates_and_lookups_that_no_feature_uses(payments, bare_model, rows, shops, out, tmp_path):
    shops["owner"][::7].to_csv(tmp_path / "owners.csv", index=False)
    (policy := tmp_path / "policy.yaml").write_text(
        """
        lists: {watched: owners.csv}
        rules:
          - {name: risky, when: shop.risk >= 0.7 AND payments_2d >= 2, then: block}
          - {name: watched, when: shop.owner IN watched, then: review}
        """
    )
    options = {"since": DAY, "until": "2025-02-06", "model": bare_model}
    scores = fraudray.score(payments / "payments", policy=policy, out=out, **options).to_pandas().set_index("txn_id")
    fraudray.features(payments / "payments", out=tmp_path / "features", **options)
    counts = pd.read_parquet(tmp_path / "features").set_index("txn_id")["payments_2d"].loc[scores.index]
    shop = rows.loc[scores.index].join(shops.set_index("merchant_id"), on="merchant_id")
    expected = np.select([(shop["risk"] >= 0.7) & (counts >= 2), shop["owner"] % 7 == 0], ["risky", "watched"], "")
    assert scores["rule"].fillna("").tolist() == expected.tolist() and len(set(expected)) == 3

    (policy := tmp_path / "typo.yaml").write_text("rules: [{name: a, when: shop.rsik > 0, then: block}]")
    with pytest.raises(FraudrayError, match="no column 'rsik'"):
        fraudray.score(payments / "payments", policy=policy, out=tmp_path / "refused", **options)


def test_an_unfit_policy_is_refused_before_any_row_is_read(payments, payments_model, out, tmp_path):
    (policy := tmp_path / "policy.yaml").write_text("rules: [{name: odd, when: status > 5, then: block}]")
    stages = []
    with pytest.raises(FraudrayError, match="rule 'odd' has a wrong type"):
        fraudray.score(
            payments / "payments", model=payments_model, policy=policy, out=out, progress=lambda *at: stages.append(at)
        )
    assert not stages
