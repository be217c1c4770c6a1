"""A policy's rules and lists, from the files to each row's rule, without Ray."""

from collections import Counter
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from pyarrow import csv

from fraudray.columns import Col
from fraudray.config.specs import Spec
from fraudray.data.lookups.indexing import index_lookup
from fraudray.data.lookups.tables import open_tables
from fraudray.data.reading.listing import list_files
from fraudray.data.reading.rows import KEPT, read_rows
from fraudray.data.reading.source import inspect_all
from fraudray.data.storage.location import Location
from fraudray.errors import FraudrayError
from fraudray.features.feature_set import FeatureSet
from fraudray.scoring.policy.binding import bind_policy
from fraudray.scoring.policy.loading import Policy

CARDS = ["4111111111111111", "4000056655665556", "5555555555554444", None]
ROWS = pa.table(
    {
        "txn": [1, 2, 3, 4],
        "at": [datetime(2025, 1, 1, hour, tzinfo=UTC) for hour in (1, 9, 15, 23)],
        "pan": CARDS,
        "amt": [19.99, 250.0, 5.0, 80.0],
        "credit": [19.99, 100.0, None, 500.0],
        "status": ["approved", "declined", None, "approved"],
        "country": ["NA", "us", "DE", None],
        "email": ["Ann@Example.com", "bo@example.com", "cy@example.org", None],
        "zip": ["01234", "x", "90210", "10001"],
    }
)
SPEC = Spec(
    id="txn",
    time="at",
    card="pan",
    amount="amt",
    categorical=["country"],
    entities={"email": "email"},
    derive={"declined": "status = 'declined'"},
)
SCORES = [0.9, 0.1, 0.5, 0.01]


def load(folder, conditions, listed="key\n", spec=SPEC, **keys):
    (folder / "list.csv").write_bytes(listed if isinstance(listed, bytes) else listed.encode())
    rules = [{"name": f"r{number}", "when": when, "then": "review"} for number, when in enumerate(conditions)]
    (folder / "policy.yaml").write_text(yaml.safe_dump({"lists": {"listed": "list.csv"}, "rules": rules} | keys))
    return Policy.load(folder / "policy.yaml", spec)


def decide(folder, conditions, listed="key\n", suffix="parquet", spec=SPEC):
    """The rows as they are read, and the number of each one's rule. All features but the amount are 0, 1, 2 and NaN."""
    (pq.write_table if suffix == "parquet" else csv.write_csv)(ROWS, path := folder / f"rows.{suffix}")
    [source], policy = inspect_all(list_files(path).files, spec), load(folder, conditions, listed, spec)
    features = FeatureSet.fit(spec, {"input.country": Counter()})
    bound = bind_policy(policy, features, [source], tables := open_tables(spec, policy.columns))
    indexes = {name: index_lookup(table, spec, Location.parse(folder / "scratch")) for name, table in tables.items()}
    [rows] = read_rows(source, [0], spec, [Col.AMOUNT], lookups=indexes, for_rules=bound.inputs)
    matrix = np.tile(np.float32([[0], [1], [2], [np.nan]]), len(features.names))
    matrix[:, features.names.index("amount")] = rows[Col.AMOUNT]
    scored = pa.table({"score": SCORES} | bound.rules.columns(rows, np.arange(4), features, matrix))
    return rows, bound.rules.decide(scored, 0.5)[Col.RULE_NUMBER].to_pylist()


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize(
    ("when", "holds_for"),
    [
        ("status <> 'approved'", [2]),
        ("NOT (status = 'approved')", [2]),
        ("status IS NULL", [3]),
        ("declined", [2]),
        ("score * amount > 20", [2]),
        ("score >= threshold", [1, 3]),
        ("amt >= 19.99", [1, 2, 4]),
        ("amt = credit", [1]),
        ("amt >= credit", [1, 2]),
        ('credit > 99.5 AND hour("at") < 12', [2]),
        ("card.count_24h >= 1", [2, 3]),
        ("NOT card.count_24h >= 1", [1]),
        ("email.cards_1h IS NULL", [4]),
        ("zip > 5000", [3, 4]),
        ("CAST(zip || '' AS INTEGER) > 5000 OR false", [3, 4]),
        ("email LIKE '%.com' AND score < 0.5", [2]),
        ("substr(pan, 1, 1) = '4'", [1, 2]),
        ("pan IS NULL", [4]),
        ("country IN ('NA', 'DE')", [1, 3]),
        ("true", [1, 2, 3, 4]),
    ],
)
def test_a_condition_holds_as_in_sql(tmp_path, when, holds_for, suffix):
    _, numbers = decide(tmp_path, [when], suffix=suffix)
    assert [row for row, number in enumerate(numbers, 1) if number == 0] == holds_for


def test_a_rule_that_fails_on_a_row_leaves_it_to_the_next(tmp_path):
    assert decide(tmp_path, ["CAST(zip || '' AS INTEGER) > 5000", "score > 0.05", "true"])[1] == [1, 1, 0, 0]


@pytest.mark.parametrize(
    ("when", "listed", "holds_for"),
    [
        ("pan IN listed", "card\n4111 1111 1111 1111\n'5555555555554444\n", [1, 3]),
        ("pan IN (listed)", b'\xef\xbb\xbfcard\r\n\r\n"=""4111111111111111"""\r\n\r\n', [1]),
        ("pan NOT IN listed", "card\n4111111111111111\n\nN/A\n", [2, 3]),
        ("pan NOT IN listed", "card\n", [1, 2, 3]),
        ("pan IN listed", "note;PAN\nstolen;4000056655665556\n", [2]),
        ("email IN listed", "address\n ANN@example.com \n", [1]),
        ("country IN listed", "country\nNA\nUS\n", [1, 2]),
        ("zip IN listed", "zip\n1234\n90210.0\n", [1, 3]),
        ("split_part(email, '@', 2) IN listed", "domain\nexample.org\n", [3]),
    ],
)
def test_a_lists_keys_match_as_the_specs_do(tmp_path, when, listed, holds_for):
    _, numbers = decide(tmp_path, [when], listed)
    assert [row for row, number in enumerate(numbers, 1) if number == 0] == holds_for


def test_an_entity_and_a_lookup_may_have_one_name(tmp_path):
    (tmp_path / "emails.csv").write_text("email,age\nbo@example.com,3\n")
    lookups = {"email": {"from": tmp_path / "emails.csv", "key": "email", "as_of": "none"}}
    spec = Spec(**SPEC.model_dump() | {"lookups": lookups})
    assert decide(tmp_path, ["email.age = 3", "email.cards_1h >= 1"], spec=spec)[1] == [2, 0, 1, 2]


@pytest.mark.parametrize(("when", "reads"), [("email.cards_1h > 2", True), ("EMAIL IN listed", True), ("true", False)])
def test_a_policy_knows_the_entities_that_it_reads(tmp_path, when, reads):
    assert load(tmp_path, [when]).reads("email", SPEC) == reads


@pytest.mark.parametrize(
    ("conditions", "words"),
    [
        (["status <> 'approved'", "STATUS IN ('ok') AND score > 0.5"], {"status": {"approved", "ok"}}),
        (["declined"], {"status": {"declined"}}),
        (["lower(country) = 'US'"], {"country": {"us"}}),
        ([f"pan = '{CARDS[0]}'", "email LIKE '%.org'", "zip IN listed OR zip = 'x'", "amt = credit"], {}),
    ],
)
def test_the_words_of_rules_are_checked_but_no_key_is(tmp_path, conditions, words):
    assert {compared.column: compared.words for compared in load(tmp_path, conditions).compared} == words


def test_no_key_leaves_the_reading_task(tmp_path):
    conditions = ["pan IN listed", f"pan = '{CARDS[1]}' AND score > 0", "email LIKE '%.org' OR amt > 50"]
    rows, numbers = decide(tmp_path, conditions, f"card\n{CARDS[0]}\n")
    assert numbers == [0, 1, 2, 2]
    assert {column.type for column in rows.schema if column.name.startswith(KEPT)} == {pa.bool_()}


@pytest.mark.parametrize(
    ("when", "message"),
    [
        ("statsu = 'x'", "uses 'statsu'.*did you mean 'status'"),
        ("card.count_25h > 1", "did you mean 'card.count_24h'"),
        ("pan IN lsited", "did you mean 'listed'"),
        ("score IN listed", "no key"),
        ("status > 5", "wrong type"),
        ("status = 5", "wrong type"),
        ("status + 1 > score", "wrong type"),
        ("score > 'high'", "wrong type"),
        ("amt = 'much'", "wrong type"),
        ("score LIKE '0%'", "wrong type"),
        ("email > 5", "wrong type"),
        ("score * amt", "not a condition"),
        ("status", "not a condition"),
        ("score > random()", "does not depend on the row"),
        ("pan IN (SELECT 1)", "may use only"),
        ("score >", "not valid SQL"),
    ],
)
def test_an_unfit_condition_is_refused(tmp_path, when, message):
    with pytest.raises(FraudrayError, match=f"rule 'r0' .*{message}"):
        decide(tmp_path, [when])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"otherwise": "aprove"}, "unknown action 'aprove'.*did you mean 'approve'"),
        ({"alert_on": ["step_up"]}, "alert_on has the unknown action"),
        ({"rule": []}, "did you mean 'rules'"),
        ({"rules": [{"name": "a", "when": "true", "then": "block"}] * 2}, "two rules are called 'a'"),
        ({"lists": {"listed": "gone.csv"}}, "the list 'listed' is not at"),
        ({"listed": f"{CARDS[0]}\n{CARDS[1]}\n"}, "begins with a key"),
        ({"listed": "c1\nc2\n"}, "begins with a key"),
        ({"listed": "card\n4.11111E+15\n"}, "rounded"),
        ({"listed": "a,b\n1,2\n"}, "has 2 columns"),
    ],
)
def test_an_unfit_file_is_refused_without_quoting_a_key(tmp_path, keys, message):
    with pytest.raises(FraudrayError, match=message) as refusal:
        load(tmp_path, ["pan IN listed"], **keys)
    assert CARDS[0] not in str(refusal.value)


def test_the_digest_follows_the_rules_and_the_keys_but_not_their_order(tmp_path):
    def digest(when, listed, **keys):
        return load(tmp_path, [when], listed, **keys).digest

    assert digest("pan IN listed", "a\n1\n2\n") == digest("pan IN listed", "b\r\n2\r\n1\r\n2\r\n")
    others = [digest("pan IN listed", "a\n1\n3\n"), digest("pan NOT IN listed", "a\n1\n2\n")]
    others.append(digest("pan IN listed", "a\n1\n2\n", actions="hold", alert_on="hold"))
    assert len({digest("pan IN listed", "a\n1\n2\n"), *others}) == 4
