"""Derived columns: which expressions are allowed, and that they give the same from text and from typed files."""

import sys
from datetime import date, time

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pydantic import ValidationError

from fraudray import FraudrayError, Spec
from fraudray.data.reading.listing import list_files
from fraudray.data.reading.rows import fields, has_role, problems, read_rows
from fraudray.data.reading.source import inspect_all
from tests.support.helpers import run, typed_rows

TYPED = pa.table(
    {
        "day": [date(2025, 3, 4), date(2025, 3, 25), date(2025, 3, 30)],
        "clock": [time(5, 6, 7), time(23, 59), time(12, 0)],
        "hhmmss": [50607, 235900, 120000],
        "signup": pd.to_datetime(["2025-03-01 05:06:07", "2025-03-25 11:59:00", None]),
        "cents": [1999, 5, 100000],
        "limit": [900.5, 40.0, None],
        "billed": [19.99, 0.5, 1000.0],
        "status": ["approved", "chargeback", None],
        "country": ["NA", "DE", "FR"],
        "Card Country": ["NA", "FR", None],
        "pan": [4000000000000000001, 5500000000000004, 4321],
        "online": [True, False, None],
    }
)
INSTANTS = [
    pd.Timestamp(t, tz="Europe/Paris").value // 1000
    for t in ("2025-03-04 05:06:07", "2025-03-25 23:59", "2025-03-30 12:00")
]
WHEN = {"when": "day + clock"}


def rows_of(path, spec, **options):
    [source] = inspect_all(list_files(path).files, spec)
    roles, groups = [field.role for field in fields(spec)], range(len(source.group_rows))
    return pa.concat_tables(read_rows(source, groups, spec, roles, **options)).to_pydict()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, frame = tmp_path_factory.mktemp("derive"), TYPED.to_pandas()
    pq.write_table(TYPED, folder / "typed.parquet", row_group_size=1)
    frame.to_csv(folder / "plain.csv", index=False)
    frame["day"] = [day.strftime("%d.%m.%Y") for day in frame["day"]]
    frame.to_csv(folder / "german.csv", index=False, sep=";", decimal=",", float_format="%.2f")
    return sorted(folder.iterdir())


@pytest.mark.parametrize(
    ("key", "sql", "expected"),
    [
        ("time", "day || ' ' || clock", INSTANTS),
        ("time", "day + clock", INSTANTS),
        ("time", "CAST(day AS DATE) + CAST(clock AS TIME)", INSTANTS),
        ("time", "strptime(strftime(day, '%Y%m%d') || lpad(hhmmss, 6, '0'), '%Y%m%d%H%M%S')", INSTANTS),
        (
            "time",
            "make_timestamp(year(day), 3, day(day), hhmmss // 10000, hhmmss // 100 % 100, hhmmss % 100)",
            INSTANTS,
        ),
        ("amount", "cents / 100", [19.99, 0.05, 1000]),
        ("amount", "CASE WHEN status = 'chargeback' THEN -billed ELSE billed END", [19.99, -0.5, 1000]),
        ("label", "status = 'chargeback'", [0, 1, -1]),
        ("label", "CASE status WHEN 'approved' THEN 'no' ELSE 'yes' END", [0, 1, 1]),
        ("numeric", "country <> card_country", [0, 1, np.nan]),
        ("numeric", 'cents > "limit"', [1, 0, np.nan]),
        ("numeric", "cents / 100 = billed", [1, 0, 1]),
        ("numeric", 'coalesce("limit", 0)', [900.5, 40, 0]),
        ("numeric", "online AND cents IN (1999, 5)", [1, 0, 0]),
        ("numeric", "online = 'TRUE'", [1, 0, np.nan]),
        ("numeric", "date_diff('day', signup, \"when\")", [3, 0, np.nan]),
        ("numeric", '"when" - signup', [3, 0.5, np.nan]),
        ("numeric", "hour(signup) -- local", [5, 11, np.nan]),
        ("numeric", "day >= '2025-03-25'", [0, 1, 1]),
        ("category", "substr(pan, 1, 6)", ["400000", "550000", None]),
        ("category", "lower(country) || '/' || cents", ["na/1999", "de/5", "fr/100000"]),
    ],
)
def test_text_and_typed_files_give_the_same(key, sql, expected, files):
    keys = {"card": "pan", "amount": "cents", key: ["x"] if key == "numeric" else "x"}
    spec = Spec(derive={"x": sql} | WHEN, timezone="Europe/Paris", **keys)
    for path in files:
        rows = rows_of(path, spec)
        assert rows["problem"] == [0, 0, 0], path.name
        found = rows["input.x" if key == "numeric" else key]
        assert found == (pytest.approx(expected, nan_ok=True) if key in ("amount", "numeric") else expected), path.name


def test_the_machines_zone_does_not_matter(files):
    script = (
        "from tests.unit.data.test_derive import *\n"
        "spec = Spec(numeric=['x'], derive={'x': 'hour(to_timestamp(cents)) + hour(signup)'})\n"
        f"print(rows_of({str(files[0])!r}, spec)['input.x'])"
    )
    done = run(sys.executable, "-c", script, env={"TZ": "Asia/Tokyo", "PYTHONPATH": ":".join(sys.path)})
    assert done.stdout.strip() == "[5.0, 11.0, nan]", done.stderr


@pytest.mark.parametrize(
    "sql",
    ["CAST(n AS INTEGER) * 2", "n / 100", "day(strptime(n, '%d'))", "hour(timezone(zone, TIMESTAMP '2025-01-01'))"],
)
def test_a_row_on_which_an_expression_fails_costs_only_itself(sql, tmp_path):
    (tmp_path / "a.csv").write_text("n,zone\n1,UTC\nsecret,secret\n3,UTC\n,\n")
    spec = Spec(numeric=["y"], derive={"y": "x + 1", "x": sql})
    rows = rows_of(tmp_path / "a.csv", spec)
    assert np.flatnonzero(rows["problem"]).tolist() == [1]
    assert problems(spec)[rows["problem"][1] - 1] == ("y", "not computable from the row's values")


def test_an_expression_can_guard_against_odd_values(tmp_path):
    (tmp_path / "a.csv").write_text("n\n1\nsoon\n3\n")
    spec = Spec(numeric=["x", "y"], derive={"x": "if(n = 'soon', 0, n * 2)", "y": "coalesce(TRY_CAST(n AS INT), 9)"})
    rows = rows_of(tmp_path / "a.csv", spec)
    assert (rows["problem"], rows["input.x"], rows["input.y"]) == ([0, 0, 0], [2, 0, 6], [1, 9, 3])


def test_a_derived_column_may_replace_the_files_own(files):
    spec = Spec(
        amount="cents",
        label="bad",
        numeric=["x"],
        derive={"cents": "cents / 100", "x": "cents * 2", "bad": "status = 'chargeback'"},
    )
    rows = rows_of(files[0], spec, keep=["cents"])
    assert (rows["amount"][2], rows["input.x"][2], rows["kept.cents"][2]) == (1000, 2000, "100000")
    assert (spec.input_columns, spec.label_columns) == (["cents"], ["status"])
    [source] = inspect_all(list_files(files[0]).files, spec)
    assert has_role(source, spec, "label") and not has_role(source, spec, "time")


def test_a_label_file_may_hold_a_derived_label_ready_made(tmp_path):
    (tmp_path / "a.csv").write_text("cents,bad\n1,yes\n2,no\n")
    spec = Spec(amount="cents", label="bad", derive={"bad": "status = 'chargeback'"})
    assert rows_of(tmp_path / "a.csv", spec)["label"] == [1, 0]


def test_an_expression_that_fits_no_types_is_explained(files):
    with pytest.raises(FraudrayError, match=r"'x' cannot be derived.*upper"):
        rows_of(files[0], Spec(amount="x", derive={"x": "upper(cents, 1, 2)"}))


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("(SELECT 1)", "a subquery"),
        ("a IN (FROM read_csv('b.csv'))", "a subquery"),
        ("sum(a)", "sum"),
        ("lag(a) OVER ()", "a window"),
        *((f"a + {name}()", name) for name in ("random", "now", "today", "uuid", "current_localtimestamp", "version")),
        ("CURRENT_DATE - a", "current_date"),
        ("age(a)", "age"),
        ("ago(a)", "ago"),
        ("current_setting('threads')", "current_setting"),
        ("read_text('a')", "read_text"),
        ("unnest([1, 2])", "unnest"),
        ("COLUMNS('a')", r"\*"),
        ("a + ?", "parameter"),
        *(
            (sql, "one expression")
            for sql in ("a; SELECT 1", "a; DROP TABLE b", "a FROM b", "a, b", "a UNION SELECT 1")
        ),
        ("a +", "not valid SQL"),
        ("y", "computed from each other"),
    ],
)
def test_only_row_wise_expressions_are_allowed(sql, cause):
    with pytest.raises(ValidationError, match=f"derived column.* '[xy]' .*{cause}"):
        Spec(amount="x", derive={"x": sql, "y": "x + 1"})


@pytest.mark.parametrize(
    ("derive", "revealed"),
    [
        ({"x": "NOT is_fraud"}, "label"),
        ({"x": "y + 1", "y": "IsFraud IS NULL"}, "label"),
        ({"is_fraud": "x = 'chargeback'"}, "label"),
        ({"is_fraud": "status = 'chargeback'", "x": "length(status)"}, "label"),
        ({"x": "md5(pan)"}, "card"),
        ({"x": "right(pan, 4)"}, "card"),
        ({"x": "left(pan, 12)"}, "card"),
        ({"pan": "trim(x)"}, "card"),
        ({"pan": "a || b", "x": "concat(b, a)"}, "card"),
        ({"x": "ref % 1000"}, "id"),
        ({"pan": "a || x"}, None),
        ({"x": "left(pan, 6) || (pan IS NULL)"}, None),
        ({"is_fraud": "status = 'chargeback' AND x > 0"}, None),
    ],
)
def test_a_feature_reveals_neither_the_label_nor_a_key(derive, revealed):
    keys = {"id": "ref", "card": "pan", "label": "is_fraud", "categorical": ["x"], "derive": derive}
    if revealed:
        with pytest.raises(ValidationError, match=f"'x' would reveal the {revealed}"):
            Spec(**keys)
    else:
        assert Spec(**keys).derive == derive


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
@pytest.mark.parametrize("sql", ["cast(pan as bigint)", "nullif(pan, 0)", "if(amt > 0, pan, null)"])
def test_a_long_number_keeps_every_digit(name, sql, tmp_path):
    cards = [4000000000000195730, 4000000000000195731]
    table = pd.DataFrame({"pan": cards, "amt": 1.5})
    table.to_csv(tmp_path / name, index=False) if name.endswith("csv") else table.to_parquet(tmp_path / name)
    [rows] = typed_rows(tmp_path / name, Spec(card="key", amount="amt", derive={"key": sql}))
    assert rows["card"].to_pylist() == list(map(str, cards))


def test_a_placeholder_in_a_part_of_the_card_leaves_no_card(tmp_path):
    cards = ["4000000000000001", "N/A", "UNKNOWN_CARD", "9999999999999999", "-999"]
    pd.DataFrame({"bank": "B1", "pan": cards, "amt": 1.5}).to_csv(tmp_path / "a.csv", index=False)
    [rows] = typed_rows(tmp_path / "a.csv", Spec(card="key", amount="amt", derive={"key": "bank || '-' || pan"}))
    assert rows["card"].to_pylist() == ["B1-4000000000000001", None, None, None, None]
