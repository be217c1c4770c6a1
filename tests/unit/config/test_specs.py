import numpy as np
import pandas as pd
import pytest
import yaml

import fraudray
from fraudray import FraudrayError
from fraudray.config.specs import load_spec
from fraudray.data.reading.listing import list_files
from fraudray.data.reading.source import detect_spec


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lable: y\namount: a", "unknown key 'lable'.*did you mean 'label'"),
        ("label: y", "no feature"),
        ("label: y\nnumeric: [a, Y]", "'y' is the label"),
        ("card: pan\ncategorical: [pan]", "'pan' is the card"),
        ("card: pan\nid: pan\namount: a", "'pan' is the card"),
        ("card: cc_num\nid: CC_NUM\namount: a", "'cc_num' is the card"),
        ("card: cc_num\ncategorical: [CC NUM]", "'cc_num' is the card"),
        ("card: pan\nmerchant: PAN\namount: a", "'pan' is the card"),
        ("card: pan\nmerchant_location: [pan, b]\namount: a", "'pan' is the card"),
        ("card: pan\nbirth_date: pan\ntime: t", "'pan' is the card"),
        ("label: is_fraud\nnumeric: [IsFraud]", "'is_fraud' is the label"),
        ("label: y\ntime: Y", "'y' is the label"),
        ("numeric: [a_b]\ncategorical: [A-B]", "'a_b' is listed twice"),
        ("numeric: [a]\nnumeric: [b]", "'numeric' more than once"),
        ("amount: 2020-13-45", "date.*quotes"),
        ("amount: a\nencoding: hex", "not an encoding"),
        ("amount: a\nlookback: soon", "not a duration"),
        ("amount: a\ntimezone: Mars/Olympus", "not a time zone"),
        ("amount: [a", "not valid YAML"),
        ("- a", "key: value"),
        (f"numeric: {[f'c{n}' for n in range(2001)]}", "2,000"),
    ],
)
def test_a_bad_spec_is_explained(text, message, tmp_path):
    (tmp_path / "bank.yaml").write_text(text)
    with pytest.raises(FraudrayError, match=f"bank.yaml.*{message}"):
        load_spec(tmp_path / "bank.yaml")


def test_detection_names_what_is_missing(night, tmp_path):
    night.drop(columns="amt").to_csv(tmp_path / "near.csv")
    night[["amt"]].to_csv(tmp_path / "far.csv")
    with pytest.raises(FraudrayError, match=r"near\.csv has no column 'amt'.*sparkov"):
        detect_spec(list_files(tmp_path / "near.csv").files)
    with pytest.raises(FraudrayError, match=r"no built-in spec.*--spec"):
        detect_spec(list_files(tmp_path / "far.csv").files)


def test_init_finds_the_roles_and_leaves_out_personal_columns(dumps, tmp_path):
    proposal = fraudray.init(dumps, out=tmp_path / "spec.yaml")
    proposed, known = load_spec(tmp_path / "spec.yaml"), load_spec("sparkov")
    for role in ("id", "time", "card", "amount", "label", "category", "merchant"):
        assert getattr(proposed, role) == getattr(known, role)
    assert {*proposed.numeric, *proposed.categorical} == {"city_pop"}
    assert not proposal.warnings
    with pytest.raises(FraudrayError, match="exists"):
        fraudray.init(dumps, out=tmp_path / "spec.yaml")


def test_init_flags_columns_that_give_the_label_away(tmp_path):
    random = np.random.default_rng(0)
    fraud = random.random(3000) < 0.05
    table = {
        "Disputed?": np.where(fraud, "yes", "no"),
        "Total": random.lognormal(3, 1, 3000).round(2),
        "signal: a\nb": random.normal(size=3000) + fraud,
        "channel": random.choice(["web", "shop"], 3000),
        "case_status": np.where(fraud, "closed", None),
        "refunded": fraud * random.uniform(1, 99, 3000),
        "x17": random.integers(4 * 10**15, 5 * 10**15, 30).repeat(100),
    }
    pd.DataFrame(table).to_parquet(tmp_path / "a.parquet")
    proposal = fraudray.init(tmp_path / "a.parquet", label="Disputed?")
    expected = {"label": "Disputed?", "amount": "Total", "numeric": ["signal: a\nb"], "categorical": ["channel"]}
    assert yaml.safe_load(proposal.text) == expected
    assert [warning.split("'")[1] for warning in proposal.warnings] == ["case_status", "refunded"]


def test_init_refuses_a_csv_without_a_header_and_quotes_nothing(tmp_path):
    (tmp_path / "a.csv").write_text("4111111111111111,Ann Smith,3 Elm Street,0\n" * 20)
    with pytest.raises(FraudrayError, match=r"a\.csv.*no header") as refusal:
        fraudray.init(tmp_path / "a.csv")
    assert not any(value in str(refusal.value) for value in ("41111111", "Smith", "Elm"))


def test_init_proposes_neither_card_numbers_nor_people(tmp_path):
    def with_check_digit(body):
        doubled = sum(sum(divmod(int(digit) * (2 - at % 2), 10)) for at, digit in enumerate(str(body)[::-1]))
        return body * 10 + -doubled % 10

    assert with_check_digit(411111111111111) == 4111111111111111
    table = {
        "id": [with_check_digit(411111111111111 + n) for n in range(300)],
        "reference": 1500000000000000000 + np.arange(300),
        "amount": np.arange(300) / 7,
        "beneficiary": ["ann", "bob", "eve"] * 100,
        "Recipient 2": ["Ann Smith", "Bob de Vries"] * 150,
        "approved_by": [f"Ann {first}{second}" for first in "ABCDEFGHIJ" for second in "aeiouy"] * 5,
        "payee_country": ["France", "Spain"] * 150,
        "PayeeCountry": ["FR", "ES"] * 150,
    }
    pd.DataFrame(table).to_csv(tmp_path / "a.csv", index=False)
    expected = {"id": "reference", "amount": "amount", "categorical": ["payee_country"]}
    assert yaml.safe_load(fraudray.init(tmp_path / "a.csv").text) == expected


def test_init_explains_a_place_that_cannot_be_written(tmp_path):
    (tmp_path / "a.csv").write_text("amount,is_fraud\n1.5,0\n")
    with pytest.raises(FraudrayError, match=r"Cannot write.*a\.csv/spec\.yaml"):
        fraudray.init(tmp_path / "a.csv", out=tmp_path / "a.csv/spec.yaml")


def test_init_on_the_handbook_data(shared_data):
    proposal = fraudray.init(shared_data / "handbook")
    known = load_spec("handbook").model_dump(exclude_defaults=True, exclude={"name", "label_delay"})
    assert yaml.safe_load(proposal.text) == known | {"entities": {"merchant": "TERMINAL_ID"}, "lookback": "90d"}
    assert proposal.warnings == ["Column 'TX_FRAUD_SCENARIO' gives the label away."]


@pytest.mark.parametrize(("written", "statuses"), [("won", ("won",)), ("[true, 2]", ("true", "2"))])
def test_statuses_as_people_write_them(written, statuses, tmp_path):
    (tmp_path / "spec.yaml").write_text(f"amount: a\nlabel_status: status\nreversed: {written}")
    assert load_spec(tmp_path / "spec.yaml").reversed == statuses
