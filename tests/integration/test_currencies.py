"""Amounts are converted to one currency, and never added across several."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

import fraudray
from fraudray import FraudrayError, Spec
from fraudray.config.specs import load_spec
from fraudray.data.reading.listing import list_files
from fraudray.data.reading.rows import problems
from fraudray.data.reading.source import inspect_all
from fraudray.data.reading.values.mixed_currencies import refuse_mixed_currencies
from fraudray.data.storage.location import Location
from fraudray.models.bundle import load_bundle
from tests.support.helpers import FIXTURES, keyed_rows, typed_rows

PLAIN = Spec(amount="amt")
CONVERTING = Spec(amount="amt", currency="ccy", rates={"usd": 1, "JPY": 0.006667, "036": 0.65})


@pytest.fixture
def read(tmp_path):
    def rows(spec, **columns):
        pd.DataFrame(columns).to_csv(tmp_path / "a.csv")
        found = keyed_rows(tmp_path / "a.csv", spec).to_pydict()
        pairs = zip(found["amount"], found["problem"], strict=True)
        return [problems(spec)[code - 1][0] if code else amount for amount, code in pairs]

    return rows


def test_amounts_are_converted_before_they_are_rounded(read):
    found = read(CONVERTING, amt=[16_777_217, 5, 2, 1, 1, 2e12], ccy=["jpy", " USD", "36", "GBP", None, "JPY"])
    yen = [np.float32(amount * 0.006667) for amount in (16_777_217, 2e12)]
    assert found == [yen[0], 5, np.float32(1.3), "ccy", "ccy", yen[1]]
    assert CONVERTING.reporting_currency == "USD"
    assert CONVERTING.input_columns == ["amt", "ccy"]


@pytest.mark.parametrize(("yen", "named"), [("¥{:,.0f}", "¥"), ("JPY {:.0f}", "JPY"), ("{:.2f} kr", "KR")])
def test_two_currency_signs_are_refused_by_name(yen, named, night, read):
    amounts = [yen.format(a * 150) if n % 20 == 0 else f"${a:.2f}" for n, a in enumerate(night["amt"])]
    with pytest.raises(FraudrayError, match=rf"'amt' mixes currencies \(\$, {named}\)"):
        read(PLAIN, amt=amounts)


def test_a_lone_sign_costs_its_row(read):
    assert read(PLAIN, amt=["$1.50", "USD 2", "3"] * 5 + ["¥300"]) == [1.5, 2, 3] * 5 + ["amt"]


def test_the_currency_column_accounts_for_signs(read):
    found = read(CONVERTING, amt=["$1.50", "¥1,500", "¥1,500", "$2.25"], ccy=["USD", "JPY", "USD", "USD"])
    assert found == [1.5, np.float32(1500 * 0.006667), "amt", 2.25]


@pytest.mark.parametrize(
    ("name", "first", "second", "refused"),
    [
        ("unit", ["USD", "usd"], ["EUR", "EUR"], True),
        ("txn_currency", [840, 840], [840, 978], True),
        ("currency", [None, None], ["Euro", "Yen"], True),
        ("currency", ["USD", "usd"], ["USD", None], False),
        ("country", ["USA", "CHE"], ["ALL", "DEU"], False),
        ("is_foreign_currency", [0, 1], [1, 0], False),
        ("amt", ["$1", "$2"], ["€1", "€2"], True),
    ],
)
def test_training_needs_rates_for_several_currencies(name, first, second, refused, tmp_path):
    for file, values in (("a", first), ("b", second)):
        pd.DataFrame({"amt": 1.5, name: values * 50}).to_csv(tmp_path / f"{file}.csv", index=False)
    sources = inspect_all(list_files(tmp_path).files, PLAIN)
    if refused:
        with pytest.raises(FraudrayError, match=f"'{name}'.*currenc.*rates"):
            refuse_mixed_currencies(sources, PLAIN)
    if name != "amt":
        assert refuse_mixed_currencies(sources, Spec(amount="amt", currency="none") if refused else PLAIN) is None


def test_scoring_notices_a_currency_that_comes_late_in_a_file(model, night, tmp_path):
    rows = night.assign(currency=np.where(np.arange(len(night)) < len(night) - 20, "USD", "EUR"))
    rows.to_parquet(tmp_path / "a.parquet", row_group_size=100)
    with pytest.raises(FraudrayError, match=r"several currencies \(USD, EUR\)"):
        fraudray.score(tmp_path / "a.parquet", model=model, cold_start=True)


def test_init_proposes_the_currency_and_asks_for_rates(night, tmp_path):
    night.assign(ccy=np.where(night.index % 5, "USD", "JPY")).to_parquet(tmp_path / "a.parquet")
    proposal = fraudray.init(tmp_path / "a.parquet", out=tmp_path / "spec.yaml")
    assert load_spec(tmp_path / "spec.yaml").currency == "ccy"
    assert "rates:  # NEEDED" in proposal.text and "# JPY: ?" in proposal.text
    assert yaml.safe_load(proposal.text)["rates"] == {"USD": 1}
    assert any("'rates:'" in warning for warning in proposal.warnings)


def test_a_stored_model_takes_currencies_and_rates():
    stored = load_bundle(Location.parse(FIXTURES / "format-2/trees/model"))
    bundle = stored.reading_with({"currency": "ccy", "rates": "{USD: 1, EUR: 1.1}"})
    for more in (
        {"rates.eur": "1.2", "rates.NOK": "0.1"},
        {"rates": "eur=1.2,NOK=0.1"},
        {"rates": {"EUR": 1.2, "NOK": 0.1}},
    ):
        assert bundle.reading_with(more).manifest.features.spec.rates == {"USD": 1, "EUR": 1.2, "NOK": 0.1}
    for off in ("none", ""):
        spec = bundle.reading_with({"currency": off}).manifest.features.spec
        assert spec.input_columns == stored.manifest.features.spec.input_columns
    with pytest.raises(FraudrayError, match=r"rates\.EUR.*greater than 0"):
        bundle.reading_with({"rates.EUR": "0"})


def test_a_derived_amount_has_the_same_checks(read):
    derived = Spec(amount="amt", derive={"amt": "abs(amt)"})
    with pytest.raises(FraudrayError, match="mixes currencies"):
        read(derived, amt=["$1.50", "¥200"] * 10)
    assert read(derived, amt=["$1.50"] * 9 + ["¥200"]) == [1.5] * 9 + ["amt"]


def test_scoring_refuses_a_currency_that_training_did_not_have(model, night, tmp_path, out):
    (folder := tmp_path / "in").mkdir()
    options = {"model": model, "out": out, "cold_start": True}
    for name, sign, rows in (("a.csv", "$", night[::2]), ("b.csv", "€", night[1::2])):
        rows.assign(amt=sign + rows["amt"].astype(str)).to_csv(folder / name)
    with pytest.raises(FraudrayError, match=r"mixes currencies \(\$, €\)"):
        fraudray.score(folder, **options)
    night.assign(currency=np.where(night.index % 5, "USD", "JPY")).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(FraudrayError, match=r"several currencies \(USD, JPY\).*--set"):
        fraudray.score(tmp_path / "a.parquet", **options)
    assert fraudray.score(tmp_path / "a.parquet", **options, settings={"currency": "none"}).rows_scored == len(night)


@pytest.mark.parametrize("currency", ["currency", None])
def test_amounts_in_large_strings_are_read(currency, tmp_path):
    """Polars writes all text so."""
    columns = {"amount": ["$5.50", "unknown", "$7"], "currency": ["USD"] * 3, "at": ["25/01/2025 10:00"] * 3}
    table = pa.table({name: pa.array(values, pa.large_string()) for name, values in columns.items()})
    pq.write_table(table, tmp_path / "rows.parquet")
    spec = Spec(amount="amount", time="at", currency=currency, **({"rates": {"USD": 1}} if currency else {}))
    [rows] = typed_rows(tmp_path / "rows.parquet", spec)
    assert rows["amount"].to_pylist()[::2] == [5.5, 7]
    assert [problem != 0 for problem in rows["problem"].to_pylist()] == [False, True, False]
