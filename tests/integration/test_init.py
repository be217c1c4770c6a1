"""What `init` proposes for tables that it has never seen."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import yaml

import fraudray
from fraudray.config.specs import Spec, load_spec
from fraudray.data.infer_spec.names import words_in
from fraudray.data.reading.listing import list_files
from fraudray.data.reading.rows import fields, read_rows
from fraudray.data.reading.source import inspect
from fraudray.errors import FraudrayError
from tests.support import layouts
from tests.support.helpers import QUICK

table_of = cache(lambda name: getattr(layouts, name)())


def proposed(rows, folder, name="a.csv", **options):
    """The keys of the spec for some rows, and the whole result."""
    path = folder / name
    rows.to_csv(path, index=False) if name.endswith(".csv") else rows.to_parquet(path, index=False)
    result = fraudray.init(path, **options)
    return yaml.safe_load(result.text), result


def typed(path, keys):
    spec = Spec.model_validate(keys)
    source = inspect(*list_files(path).files, spec)
    return pa.concat_tables(read_rows(source, [0], spec, [field.role for field in fields(spec)])).to_pandas()


def features(keys):
    return {*keys.get("numeric", ()), *keys.get("categorical", ())}


# For each layout: some keys, and all the features.
EXPECTED = {
    "ieee_cis": (
        {"id": "TransactionID", "time": "TransactionDT", "time_unit": "s", "amount": "TransactionAmt"}
        | {"card": ["card1", "account_place", "account_start"], "label": "isFraud"},
        set(table_of("ieee_cis").columns[4:]),
    ),
    "first_purchases": (
        {"id": None, "time": "purchase_time", "card": None, "amount": "purchase_value", "label": "class"}
        | {"entities": {"device": "device_id", "ip": "ip_address"}},
        {"days_since_signup", "source", "browser"},
    ),
    "tabformer": (
        {"card": ["User", "Card"], "amount": "Amount", "label": "Is Fraud?", "category": "MCC", "tracked": ["declined"]}
        | {"entities": {"customer": "User", "merchant": "Merchant Name"}, "label_applies": None},
        {"Use Chip", "Merchant City", "Merchant State", "Errors?"},
    ),
    "paysim": (
        {"time": "step", "time_unit": "h", "card": None, "label": "isFraud", "entities": {"recipient": "nameDest"}},
        {"type", "oldbalanceOrg", "oldbalanceDest"},
    ),
    "banksim": (
        {"time": "step", "time_unit": "d", "card": "customer", "merchant": "merchant", "category": "category"},
        {"merchant"},
    ),
    "acquirer_sample": (
        {"id": "transaction_id", "time": "transaction_date", "card": "user_id", "label": "has_cbk"}
        | {"entities": {"payment_card": "card_number", "device": "device_id", "merchant": "merchant_id"}},
        set(),
    ),
    "processor_export": (
        {"id": "Psp Reference", "time": "Creation Date", "card": ["Card BIN", "Card Last4"], "amount": "Amount"},
        {"days_since_account", "issuer_country_is_not_customer_country", "Fee Amount", "Risk Score", "User Agent"}
        | {"Card BIN", "Issuer Country", "Shopper Country", "CVC Result"},
    ),
    "issuer_extract": (
        {"id": "TXNID", "card": "PAN_HASH", "amount": "TRAN_AMT", "tracked": ["declined"]}
        | {"entities": {"account": "ACCT_NBR", "merchant": "MID", "terminal": "TID"}},
        {"days_since_account_open", "CREDIT_LIMIT", "NUM_CARDS", "POS_ENTRY_MODE_CODE"},
    ),
    "unhelpful_names": (
        {"time": "c_b", "card": "c_c", "amount": "Betrag", "entities": {"ip": "c_d", "email": "c_e", "c_f": "c_f"}},
        {"days_since_c_a", "c_g"},
    ),
}


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
@pytest.mark.parametrize("layout", EXPECTED)
def test_the_spec_of_a_layout_has_its_roles_and_reads_every_row(layout, name, tmp_path):
    rows, (roles, inputs) = table_of(layout), EXPECTED[layout]
    keys, result = proposed(rows, tmp_path, name)
    assert {key: keys.get(key) for key in roles} == roles
    assert features(keys) == inputs
    assert "NEEDED" not in result.text
    assert all(column in result.text for column in rows)  # used, or listed as left out
    read = typed(tmp_path / name, keys)
    assert not read["problem"].any()
    assert 0.04 < (read["label"] == 1).mean() < 0.14


@pytest.mark.parametrize("layout, step", [("tabformer", "min"), ("issuer_extract", "s")])
def test_a_time_in_parts_is_put_together(layout, step, tmp_path):
    keys, _ = proposed(table_of(layout).sort_index(), tmp_path)
    times = pd.to_datetime(typed(tmp_path / "a.csv", keys)["time"], unit="us")
    assert (times == layouts.Rows().time.dt.floor(step)).all()


def test_a_composite_card_finds_the_accounts_and_an_age_is_in_days(tmp_path):
    keys, _ = proposed(table_of("ieee_cis"), tmp_path)
    pairs = pd.DataFrame({"card": typed(tmp_path / "a.csv", keys)["card"], "true": layouts.Rows(6000, 1500).customer})
    assert len(pairs.drop_duplicates()) == pairs.true.nunique() < pairs.card.nunique() * 1.01
    keys, _ = proposed(rows := table_of("first_purchases"), tmp_path)
    ages = (rows.purchase_time - rows.signup_time) / pd.Timedelta(days=1)
    assert np.allclose(typed(tmp_path / "a.csv", keys)["input.days_since_signup"], ages)


def simple(size=600, days=90, **more):
    rows = layouts.Rows(size, 50, days)
    table = {"txn_id": layouts.tokens("t", range(size)), "time": rows.time, "card_id": rows.card, "amount": rows.amount}
    return rows, pd.DataFrame(table | more)


@pytest.mark.parametrize(
    "name, fraud, legitimate",
    [
        ("IS_CHARGEBACK", "Y", "N"),
        ("fraudflag", True, False),
        ("Class", 1, -1),
        ("label", "Fraudulent", "Non-Fraudulent"),
        ("Fraude", "Sim", "Não"),
        ("payment_state", "charged_back", "chargeback reversed"),
        ("is_legit", 0, 1),
        ("fraud_type", "card's stolen", None),
        ("chargeback", 1, None),
        ("EVENT_LABEL", "fraud", "legit"),
        ("Labels", 1, 0),
        ("FLAG", 1, 0),
        ("is_sar", True, False),
    ],
)
def test_a_label_is_read_however_it_is_written(name, fraud, legitimate, tmp_path):
    rows, table = simple()
    table["previous_fraud_flag"] = rows.numbers(2)
    table[name] = [fraud if is_fraud else legitimate for is_fraud in rows.fraud]
    keys, _ = proposed(table, tmp_path)
    assert (typed(tmp_path / "a.csv", keys)["label"] == rows.fraud).all()
    assert features(keys) == {"previous_fraud_flag"}


@pytest.mark.parametrize(
    "form, days",
    [("%d/%m/%y %H:%M", 90), ("%m/%d/%y %I:%M %p", 90), ("%m/%d/%Y %H:%M", 6), ("%Y%m%d%H%M%S", 90), ("%d-%b-%y", 90)],
)
def test_the_format_of_dates_is_stated_where_it_is_needed(form, days, tmp_path):
    rows, table = simple(days=days)
    keys, _ = proposed(table.assign(time=rows.time.dt.strftime(form)), tmp_path)
    assert keys["time_format"] == form


def test_an_empty_label_is_legitimate_only_where_no_label_says_so(tmp_path):
    rows, table = simple(2000)
    judged = rows.numbers(4) == 0
    keys, _ = proposed(table.assign(label=np.where(judged, np.where(rows.fraud, "bad", "good"), None)), tmp_path)
    assert (typed(tmp_path / "a.csv", keys)["label"] == np.where(judged, rows.fraud, -1)).all()
    keys, _ = proposed(
        table.assign(dispute_status=np.where(rows.fraud, np.where(judged, "won", "lost"), None)), tmp_path
    )
    assert (typed(tmp_path / "a.csv", keys)["label"] == (rows.fraud & ~judged)).all()


def test_a_spreadsheets_numbers_for_dates_are_dates(tmp_path):
    rows, table = simple(is_fraud=0)
    time, signup = ((times - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1) for times in (rows.time, rows.signup))
    keys, _ = proposed(table.assign(time=time, signup_date=signup), tmp_path)
    read = typed(tmp_path / "a.csv", keys)
    assert (pd.to_datetime(read["time"], unit="us") == rows.time).all()
    assert np.allclose(read["input.days_since_signup"], time - signup)


def test_what_would_stop_training_is_marked(tmp_path):
    rows, table = simple(days=1, is_fraud=0)
    table = table.assign(time=rows.time.dt.strftime("%d/%m/%Y %H:%M"), amount=rows.sometimes(rows.amount, 0.9))
    keys, result = proposed(table, tmp_path)
    assert "time_format" not in keys
    needed = [line for line in result.text.splitlines() if "NEEDED" in line]
    assert len(needed) == len(result.warnings) == 2
    assert "rejected: amount is missing" in needed[0] and needed[1].startswith("# time_format: ")


def test_a_converted_amount_needs_no_rates(tmp_path):
    rows, table = simple(is_fraud=0)
    keys, result = proposed(
        table.assign(ccy=rows.pick("USD", "JPY"), amount_usd=rows.amount, fee=rows.amount), tmp_path
    )
    assert (keys["amount"], keys["currency"], features(keys), result.warnings) == ("amount_usd", "none", {"ccy"}, [])


def test_a_later_status_and_a_number_that_is_a_key_are_no_features(tmp_path):
    rows, table = simple(2000, is_fraud=0)
    table = table.assign(
        order_status=rows.pick("shipped", "cancelled"), mchno=rows.numbers(400), amount_paid=rows.numbers(400)
    )
    keys, _ = proposed(table, tmp_path)
    assert (keys["entities"], features(keys)) == ({"mchno": "mchno"}, {"amount_paid"})


@pytest.mark.parametrize("name, no, yes", [("auth_result", "OK", "Declined"), ("is_approved", "yes", "no")])
@pytest.mark.parametrize("can_be_fraud", [False, True])
def test_declines_are_trained_on_only_if_some_are_frauds(name, no, yes, can_be_fraud, tmp_path):
    rows, table = simple(2000)
    declined = (rows.numbers(5) == 0) & (can_be_fraud | ~rows.fraud)
    keys, _ = proposed(table.assign(is_fraud=rows.fraud, **{name: np.where(declined, yes, no)}), tmp_path)
    read = typed(tmp_path / "a.csv", keys)
    assert (read["tracked.declined"] == declined).all()
    assert "applies" not in read if can_be_fraud else (read["applies"] == ~declined).all()


def test_a_sorted_file_is_sampled_to_its_end(tmp_path, monkeypatch):
    monkeypatch.setattr("fraudray.data.infer_spec.sample.SAMPLE_ROWS", 1000)
    rows, table = simple(5000)
    keys, _ = proposed(table.assign(status=np.where(rows.fraud, "fraud", "clean")).sort_values("status"), tmp_path)
    assert keys["derive"] == {
        "is_fraud": "CASE WHEN lower(status) = 'fraud' THEN true WHEN lower(status) = 'clean' THEN false END"
    }


def test_other_encodings_are_named_by_the_user(tmp_path):
    simple(is_fraud=0, país="España")[1].to_csv(tmp_path / "a.csv", index=False, encoding="cp1252")
    with pytest.raises(FraudrayError, match="encoding"):
        fraudray.init(tmp_path / "a.csv")
    assert yaml.safe_load(fraudray.init(tmp_path / "a.csv", encoding="cp1252").text)["encoding"] == "cp1252"


@pytest.mark.parametrize("name", ["TXN_AMT", "TransactionAmt", "transactionamount", "txAmount", "Trx. Amount"])
def test_names_are_read_as_words(name):
    assert words_in(name) == ["transaction", "amount"]


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    folder = tmp_path_factory.mktemp("init") / "lake"
    fraudray.simulate(out=folder, layout="payments", cards=400, days=70)
    return folder


def test_the_spec_of_a_lake_says_what_its_own_does(lake):
    result, own = fraudray.init(lake / "payments", labels=lake / "chargebacks"), load_spec(lake / "spec.yaml")
    keys = yaml.safe_load(result.text) | {"rates": own.rates}
    for key in ("id", "time", "card", "amount", "currency", "entities", "tracked", "label", "label_status", "reversed"):
        assert getattr(Spec.model_validate(keys), key) == getattr(own, key)
    assert 20 <= int(keys["label_maturity"].removesuffix("d")) <= 35  # the true delays' 95th percentile is 27 days
    assert [line.split(":")[0] for line in result.text.splitlines() if "NEEDED" in line] == ["rates"]
    day = lake / "payments/dt=2025-02-01"
    ours, theirs = typed(day, keys), typed(day, own.model_dump(exclude={"label"}))
    assert ours[["applies", "tracked.declined"]].equals(theirs[["applies", "tracked.declined"]])
    assert (ours["input.country_is_not_card_country"] == theirs["input.abroad"]).all()


def test_the_wait_is_not_shortened_by_a_feed_that_is_still_filling(tmp_path):
    rows, table = simple(100_000, days=150)
    known = rows.time + pd.to_timedelta(rows.random.gamma(3, 10, rows.size), "D")  # 95% within 63 days
    feed = table[["txn_id"]].assign(reported_at=known.dt.floor("s"))[rows.fraud & (known < rows.time.max())]
    assert (feed["reported_at"] - rows.time).quantile(0.95) < pd.Timedelta(days=59)
    feed.to_csv(tmp_path / "feed.csv", index=False)
    keys, _ = proposed(table, tmp_path, "a.parquet", labels=tmp_path / "feed.csv")
    assert 60 <= int(keys["label_maturity"].removesuffix("d")) <= 68


def with_feed(folder, **columns):
    rows, table = simple(3000)
    frauds = table[rows.fraud]
    feed = pd.DataFrame({name: make(frauds) for name, make in columns.items()})
    feed.to_csv(folder / "feed.csv", index=False)
    table["queue"] = np.where(rows.fraud, "b", None)
    return proposed(table, folder, labels=folder / "feed.csv")


def in_turn(*values):
    return lambda rows: np.resize(values, len(rows))


def test_a_feed_is_joined_by_the_values_of_its_id(tmp_path):
    keys, result = with_feed(
        tmp_path,
        dispute_id=lambda rows: layouts.tokens("d", range(len(rows))),
        charge=lambda rows: rows.txn_id,
        fraud_type=in_turn("lost", "stolen", "stolen"),
        stage=in_turn(*["Lost"] * 200),
        respond_by=lambda rows: rows.time + pd.Timedelta(days=30),
        received_at=lambda rows: rows.time + pd.Timedelta(days=9),
    )
    assert (keys["id"], keys["derive"], keys["label_maturity"]) == ("charge", {"charge": "txn_id"}, "9d")
    assert "label" not in keys and keys["label_status"] == "stage"
    assert result.warnings == ["Column 'queue' gives the label away."]


@pytest.mark.parametrize(
    "columns, line",
    [
        ({"txn_id": lambda rows: rows.txn_id, "status": in_turn("A", "B")}, "label_status"),
        ({"txn_id": lambda rows: range(len(rows)), "payment": lambda rows: rows.txn_id}, "id"),
    ],
)
def test_a_feed_that_could_be_misread_needs_the_user(columns, line, tmp_path):
    keys, result = with_feed(tmp_path, **columns)
    assert line not in keys
    assert any(f"'{line}:'" in warning for warning in result.warnings)


def test_a_feed_may_have_verdicts_in_words(tmp_path):
    keys, _ = with_feed(tmp_path, txn_id=lambda rows: rows.txn_id, verdict=in_turn("Fraud", "Fraud", "Legitimate"))
    sql = "CASE WHEN lower(verdict) = 'fraud' THEN true WHEN lower(verdict) = 'legitimate' THEN false END"
    assert keys["derive"] == {keys["label"]: sql}


@pytest.mark.parametrize(
    "column, reported, reversed, ignored",
    [
        ("status", "needs_response under_review lost", "won", "warning_closed warning_needs_response"),
        ("type", "charge.dispute.created charge.dispute.funds_withdrawn", "charge.dispute.funds_reinstated", ""),
        ("eventCode", "CHARGEBACK NOTIFICATION_OF_FRAUD", "CHARGEBACK_REVERSED", "REQUEST_FOR_INFORMATION"),
        ("Record", "Chargeback SecondChargeback", "ChargebackReversed", "InformationSupplied RefundedReversed"),
        ("c7", "open accepted disputed expired", "won", ""),
        ("code", "RESOLVED_BUYER_FAVOUR", "RESOLVED_SELLER_FAVOUR CANCELED_BY_BUYER", ""),
        ("x", "evidence_required arbitration_lost", "arbitration_won canceled", ""),
    ],
)
def test_a_feeds_status_is_found_by_its_values(column, reported, reversed, ignored, tmp_path):
    statuses = in_turn(*f"{reported} {reversed} {ignored}".split())
    reasons = in_turn("fraudulent", "duplicate", "subscription_canceled")
    keys, result = with_feed(tmp_path, txn_id=lambda rows: rows.txn_id, reason=reasons, **{column: statuses})
    assert keys["label_status"] == column and "NEEDED" not in result.text
    for key, words in {"reported": reported, "reversed": reversed, "ignored": ignored}.items():
        assert keys.get(key, []) == sorted(words.lower().split())


def test_an_unknown_status_is_left_for_the_user_to_class(tmp_path):
    keys, result = with_feed(tmp_path, txn_id=lambda rows: rows.txn_id, status=in_turn("lost", "won", "tier2"))
    assert (keys["reported"], keys["reversed"]) == (["lost"], ["won"])
    assert any("list each of [tier2]" in warning for warning in result.warnings)


@pytest.mark.parametrize("name, no_dispute", [("Dispute Status", None), ("cb_info", "none"), ("x", "not_disputed")])
def test_only_lost_disputes_in_the_table_are_frauds_and_their_fee_is_no_feature(name, no_dispute, tmp_path):
    rows, table = simple(4000)
    status = np.where(rows.fraud, rows.pick("lost", "lost", "lost", "won", "warning_closed"), no_dispute)
    fee = (rows.amount * rows.pick(0.029, 0.039) + 0.3).astype(float).round(2)
    table = table.assign(Fee=fee + 15 * np.isin(status, ["lost", "won"]), Tax=fee, is_disputed=rows.fraud)
    keys, _ = proposed(table.assign(Net=rows.amount - table["Fee"], **{name: status}), tmp_path)
    assert features(keys) == {"Tax"}
    assert (typed(tmp_path / "a.csv", keys)["label"] == (status == "lost")).all()
    table.assign(**{name: np.where(status == "won", "overruled", status)}).to_csv(tmp_path / "b.csv")
    with pytest.raises(FraudrayError, match="not classed: overruled"):
        typed(tmp_path / "b.csv", keys)


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
@pytest.mark.parametrize("values", [(0, 1, 2), (0.0, 1.0, -1.0), ("no", "yes", "unknown")])
def test_a_third_value_of_a_label_means_unknown(values, name, tmp_path):
    rows, table = simple()
    labels = np.where(rows.numbers(3) > 0, -1, rows.fraud)
    keys, result = proposed(table.assign(Labels=np.array(values)[labels]), tmp_path, name)
    assert (typed(tmp_path / name, keys)["label"] == labels).all()
    assert not features(keys) and "the label is unknown" in result.warnings[0]


@pytest.mark.parametrize(
    "payer, payee",
    [
        ("Source", "Target"),
        ("source_id", "target_id"),
        ("from", "to"),
        ("orig_acct", "bene_acct"),
        ("account_from", "account_to"),
        ("Account", "Account.1"),
        ("customer_id", "payee_card"),
        ("debtor", "receiving_account"),
    ],
)
def test_the_payer_of_a_transfer_is_the_card(payer, payee, tmp_path):
    rows = layouts.Rows(2000, 100)
    payees = [f"411111XXXXXX{n:04}" if "card" in payee else f"T{n}" for n in rows.numbers(300)]
    table = {"time": rows.time, payer: layouts.tokens("S", rows.customer), payee: payees, "amount": rows.amount}
    keys, _ = proposed(pd.DataFrame(table).assign(is_fraud=rows.fraud), tmp_path)
    assert (keys["card"], list(keys["entities"].values())) == (payer, [payee])


def test_a_simulated_result_is_data_and_none_is_no_labels(tmp_path):
    dumps = fraudray.simulate(out=tmp_path / "dumps", cards=30, days=5)
    assert fraudray.init(dumps, labels=None).text == fraudray.init(tmp_path / "dumps").text
    lake = fraudray.simulate(out=tmp_path / "lake", layout="payments", cards=200, days=20)
    by_path = fraudray.init(Path(lake, "payments"), labels=Path(lake, "chargebacks"))
    assert fraudray.init(lake, labels=lake).text == by_path.text


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["ieee_cis", "first_purchases", "tabformer", "acquirer_sample"])
def test_the_spec_trains_unedited(layout, ray, tmp_path):
    proposed(table_of(layout), tmp_path, out=tmp_path / "spec.yaml")
    fraudray.train(tmp_path / "a.csv", spec=tmp_path / "spec.yaml", out=tmp_path / "model", settings=QUICK)
    scored = fraudray.score(tmp_path / "a.csv", model=tmp_path / "model", out=tmp_path / "scores", cold_start=True)
    assert len(pd.read_parquet(scored.out)) == len(table_of(layout))


def test_the_fields_of_structs_get_roles_as_columns_do(tmp_path):
    random, size = np.random.default_rng(0), 2000
    cards, devices = random.integers(100, 400, size), random.integers(100, 500, size)
    rows = pd.DataFrame({"created_at": pd.date_range("2025-01-01", periods=size, freq="37min")})
    rows = rows.assign(amount=random.integers(100, 9999, size) / 100, is_fraud=random.random(size) < 0.05)
    rows["card"] = [{"fingerprint": f"fp{n}", "brand": "ab"[n % 2], "holder": {"name": "Jo Doe"}} for n in cards]
    rows["device"] = [
        {"id": f"d{n}", "os": "xy"[n % 2]} | ({"owner": "me"} if i >= 1000 else {}) for i, n in enumerate(devices)
    ]
    rows[:1000].to_parquet(tmp_path / "a.parquet")
    rows[1000:].to_parquet(tmp_path / "b.parquet")
    result = fraudray.init(tmp_path)
    keys = yaml.safe_load(result.text)
    assert (keys["card"], keys["entities"]) == ("card_fingerprint", {"device": "device_id"})
    assert features(keys) == {"card_brand", "device_os"} and not result.warnings
    assert "card_holder_name" not in keys["derive"]
    assert typed(tmp_path / "b.parquet", keys)["entity.device"].tolist() == [f"d{n}" for n in devices[1000:]]


def test_an_id_that_holds_the_card_is_pointed_out(tmp_path):
    cards = [f"tok_{n % 50:05}" for n in range(500)]
    rows = pd.DataFrame({"transaction_id": [f"{card}-{n}" for n, card in enumerate(cards)], "card_token": cards})
    _, result = proposed(rows.assign(amount=1.5, is_fraud=rows.index % 9 == 0), tmp_path)
    assert any("holds 'card_token', and is copied to the output" in text for text in result.warnings)


@pytest.mark.parametrize(("days", "lookback"), [(60, None), (100, "60d"), (120, "90d"), (400, "90d")])
def test_the_look_back_is_the_longest_that_the_table_supports(days, lookback, tmp_path):
    keys, _ = proposed(simple(3000, days=days)[1], tmp_path, "a.parquet")
    assert keys.get("lookback") == lookback
