"""Files as people save them read the same as clean ones, or are refused with the cause."""

import gzip
from base64 import b64encode
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fraudray
from fraudray import FraudrayError, Spec
from fraudray.config.specs import load_spec
from fraudray.data.labels.feed import FeedCounts
from fraudray.data.labels.files import LabelFiles
from fraudray.data.labels.reading import read_events
from fraudray.data.reading.formats import csv as csv_file
from fraudray.data.reading.listing import list_files
from fraudray.data.reading.passthrough import common_type
from fraudray.data.reading.rows import KEPT, problems, read_rows
from fraudray.data.reading.source import detect_spec, inspect
from tests.support.helpers import keyed_rows, typed_rows

SPEC = Spec(id="txn_id", time="created_at", card="pan", amount="amount", label="is_fraud", category="mcc")
CLEAN = pd.DataFrame(
    {
        "txn_id": [1, 2, 3, 4],
        "created_at": pd.to_datetime(["2025-03-04 05:06", "2025-03-13 23:59", "2025-03-14 00:00", "2025-12-01 12:30"]),
        "pan": [4000000000000000001, 4000000000000000002, 630423337322, 4000000000000000001],
        "amount": [1234.5, -7.25, 0.0, 19.99],
        "is_fraud": [0, 1, 0, 1],
        "mcc": [742, 5411, 5411, 7995],
        "note": ["a, b", 'said "hi"', "two\nlines", "é"],
    }
)
TIMES = CLEAN["created_at"]


@pytest.fixture
def clean(tmp_path):
    CLEAN.to_parquet(tmp_path / "clean.parquet")
    return keyed_rows(tmp_path / "clean.parquet", SPEC)


def csv(frame=CLEAN, **options):
    return frame.to_csv(index=False, **options)


CSV_FORMS = {
    "plain": csv(),
    "semicolons and decimal commas": csv(sep=";", decimal=","),
    "tabs": csv(sep="\t"),
    "pipes": csv(sep="|"),
    "all quoted": csv(quoting=1),
    "bom and crlf": "\ufeff" + csv(lineterminator="\r\n"),
    "title": "Card export, March\n\nRun by: ops; night\n" + csv(),
    "blank rows": "\n" + csv().replace("\n2,", "\n\n,,,,,,\n  \n2,") + "\n,,,,,,\n\n",
    "header case and spaces": csv(CLEAN.rename(columns=lambda name: f" {name.replace('_', ' ').title()} ")),
    "columns swapped and added": csv(CLEAN[CLEAN.columns[::-1]].assign(extra=1)),
    "unnamed index": CLEAN.to_csv(),
    "no last newline": csv().rstrip(),
}
COLUMN_FORMS = {
    "is_fraud": [
        ["no", "YES", "No", "yes"],
        [False, True, False, True],
        ["false", "True", "FALSE", "true"],
        [0.0, 1, 0, 1],
    ],
    "amount": [
        ["$1,234.50", "-$7.25", "$0.00", "$19.99"],
        ["1.234,50 €", "-7,25 €", "0,00 €", "19,99 €"],
        [" 1 234.5", "(7.25)", "0", "1.999e1"],
        [Decimal("1234.50"), Decimal("-7.25"), Decimal("0.00"), Decimal("19.99")],
        CLEAN["amount"].astype("float32"),
    ],
    "txn_id": [["1.0", "2.0", "3.00", "4"], [1.0, 2.0, 3.0, 4.0], ["'1", '="2"', "3", "4"]],
    "pan": [CLEAN["pan"].astype("uint64"), *(CLEAN["pan"].map(form.format) for form in ("{}", " {} ", "'{}", '="{}"'))],
    "mcc": [["0742", "5411", "5411", "7995"], CLEAN["mcc"].astype(float), CLEAN["mcc"].astype(str).astype("category")],
    "created_at": [
        *(TIMES.astype(f"datetime64[{unit}]") for unit in ("s", "ms", "us")),
        *(TIMES.astype("int64") // per for per in (1, 10**3, 10**6, 10**9)),
        TIMES.dt.tz_localize("UTC").dt.tz_convert("Asia/Kolkata"),
        TIMES.dt.tz_localize("UTC").dt.tz_convert("America/Chicago").map(pd.Timestamp.isoformat),
        *(
            TIMES.dt.strftime(form)
            for form in (
                "%Y-%m-%dT%H:%M:%S.000Z",
                "%Y/%m/%d %H:%M",
                "%d/%m/%Y %H:%M",
                "%d.%m.%Y %H:%M:%S",
                "%-m/%-d/%Y %-I:%M %p",
                "%d %b %Y %H:%M",
                "%B %d, %Y %H:%M:%S",
                "%Y-%m-%d %H:%M:%S UTC",
            )
        ),
    ],
}


@pytest.mark.parametrize("form", CSV_FORMS)
def test_csv_forms(form, clean, tmp_path):
    (tmp_path / "a.csv").write_bytes(CSV_FORMS[form].encode())
    (tmp_path / "a.CSV.gz").write_bytes(gzip.compress(CSV_FORMS[form].encode()))
    assert keyed_rows(tmp_path / "a.csv", SPEC) == clean
    assert keyed_rows(tmp_path / "a.CSV.gz", SPEC) == clean


@pytest.mark.parametrize(("column", "values"), [(name, form) for name, forms in COLUMN_FORMS.items() for form in forms])
def test_column_forms(column, values, clean, tmp_path):
    frame = CLEAN.assign(**{column: values})
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_csv(tmp_path / "a.csv", index=False)
    assert keyed_rows(tmp_path / "a.parquet", SPEC) == clean
    assert keyed_rows(tmp_path / "a.csv", SPEC) == clean


@pytest.mark.parametrize(
    ("column", "values", "cause", "cure"),
    [
        ("created_at", ["03/04/2025 05:06"] * 4, "ambiguous.*time_format", {"time_format": "%m/%d/%Y %H:%M"}),
        ("created_at", ["03/04/25 05:06", "03/13/25 05:06"] * 2, "ambiguous", {"time_format": "%m/%d/%y %H:%M"}),
        ("created_at", [202503040506] * 4, "time_unit.*time_format", {"time_format": "%Y%m%d%H%M"}),
        ("created_at", [29017746] * 4, "time_unit", {"time_unit": "m"}),
        ("amount", ["234,500", "1,000", "2", "3"], "decimal", None),
        ("pan", ["2.29E+15"] * 4, "floating-point.*as text", None),
        ("pan", ["9.999000000000012E15"] * 4, "floating-point", None),
        ("pan", ["9999000000000012.0"] * 4, "floating-point", None),
        ("pan", CLEAN["pan"].astype(float), "floating-point", None),
    ],
)
def test_what_is_ambiguous_or_ruined_is_refused(column, values, cause, cure, clean, tmp_path):
    CLEAN.assign(**{column: values}).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(FraudrayError, match=f"a.csv.*'{column}'.*{cause}"):
        typed_rows(tmp_path / "a.csv", SPEC)
    if cure:
        assert keyed_rows(tmp_path / "a.csv", SPEC.model_copy(update=cure))["time"][0] == clean["time"][0]


@pytest.mark.parametrize(("decimal", "amounts"), [(".", [1234, 1.234]), (",", [1.234, 1234])])
def test_the_spec_settles_the_decimal_mark(decimal, amounts, tmp_path):
    CLEAN.assign(amount=["1,234", "1.234"] * 2).to_csv(tmp_path / "a.csv")
    rows = keyed_rows(tmp_path / "a.csv", SPEC.model_copy(update={"decimal": decimal}))
    assert rows["amount"].to_pylist()[:2] == pytest.approx(amounts)


@pytest.fixture
def read(tmp_path):
    """Typed rows from some columns, under a spec that names each by its role."""

    def rows(columns, **keys):
        size = len(next(iter(columns.values())))
        columns = {"amount": [1] * size, "time": ["2025-03-05 12:00"] * size} | columns
        pq.write_table(pa.table(columns), tmp_path / "a.parquet")
        roles = {name: name for name in columns if name in Spec.model_fields}
        return pa.concat_tables(typed_rows(tmp_path / "a.parquet", Spec(**roles, **keys))).to_pydict()

    return rows


def micros(*times):
    return [pd.Timestamp(time).value // 1000 for time in times]


def test_ids_that_only_look_like_numbers_stay_as_they_are(read):
    names = ["1e15", "2E10", "1.5", "1.2.0", "a.0"]
    rows = read({"id": names, "card": names})
    assert rows["id"] == rows["card"] == names


def test_cards_cut_to_fifteen_digits_are_refused(read):
    cards = [4000000000000000 + 7919 * n for n in range(40)]
    assert read({"card": cards})["card"] == list(map(str, cards))
    assert read({"card": cards[:1] * 40})["card"] == ["4000000000000000"] * 40
    with pytest.raises(FraudrayError, match=r"'card'.*15 digits.*as text"):
        read({"card": [card // 10 * 10 for card in cards] + [630423337322]})


def test_uuids_read_as_their_text(read, tmp_path):
    uuids = [UUID(int=0xABCDEF << 100), None, UUID(bytes=b"sixteen letters!")]
    column, texts = pa.array([one and one.bytes for one in uuids], pa.uuid()), [one and str(one) for one in uuids]
    rows = read({"id": column, "card": column})
    assert rows["id"] == rows["card"] == texts
    [kept] = read_rows(inspect(list_files(tmp_path / "a.parquet").files[0]), [0], SPEC, [], ["id"])
    assert kept[KEPT + "id"].to_pylist() == texts
    assert common_type([pa.uuid()]) == common_type([pa.uuid(), pa.int64()]) == kept[KEPT + "id"].type


@pytest.mark.parametrize(("decimal", "values"), [(",", ["40.123", "40.1234"]), (".", ["40,123", "40,12"])])
def test_numbers_that_contradict_the_decimal_mark_are_refused(decimal, values, read):
    with pytest.raises(FraudrayError, match=f"'amount'.*decimal: '{decimal}'"):
        read({"amount": values}, decimal=decimal)


def test_a_stray_decimal_mark_costs_only_its_row(read):
    rows = read({"amount": ["12.5", "1.234", *["12,5"] * 200]}, decimal=",")
    assert np.flatnonzero(rows["problem"]).tolist() == [0]
    assert rows["amount"][1:3] == [1234, 12.5]
    assert read({"amount": ["1.234", "250"]})["amount"] == pytest.approx([1.234, 250])


def test_words_are_flags_but_not_amounts(read):
    rows = read({"amount": ["Y", "N", "5"], "flag": ["Y", "N", "Y"]}, numeric=["flag"])
    assert np.flatnonzero(rows["problem"]).tolist() == [0, 1]
    assert rows["input.flag"] == [1, 0, 1]


def test_numeric_times_honour_the_decimal_mark(read):
    rows = read({"time": ["98.168", "1.098.168", "7,5"]}, time_unit="s", decimal=",")
    assert rows["time"] == [98_168_000_000, 1_098_168_000_000, 7_500_000]
    assert read({"time": ["98.168"]}, time_unit="s")["time"] == [98_168_000]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("text", "utc"),
    [
        ("2025-03-05 12:00:00 UTC+01:00", "11:00"),
        ("2025-03-05 12:00:00 GMT-1", "13:00"),
        ("2025-03-05 12:00:00 +0100 CET", "11:00"),
        ("2025-03-05 12:00:00,000+01:00", "11:00"),
        ("2025-03-05T12:00+01:00[Europe/Paris]", "11:00"),
        ("Wed Mar 05 2025 12:00:00 GMT+0100 (Central European Standard Time)", "11:00"),
        ("Wed Mar 05 12:00:00 UTC 2025", "12:00"),
        ("Wed Mar 05 12:00:00 +0100 2025", "11:00"),
        ("Wed Mar 5 12:00:00 2025 +0100", "11:00"),
        ("Wed Mar 05 12:00:00 2025", "17:00"),
        ("05-Mar-2025 12:00", "17:00"),
        ("March 5th, 2025 at 3:00 p.m.", "20:00"),
        ("2025-03-05 12:00:00 MSK", None),
        ("2025-03-05 12:00:00 AMT", None),
        ("2025-03-05 12:00:00 MSK+3", None),
        ("2025-03-05 12:00:00 A", None),
        ("Wed Mar 05 12:00:00 MSK 2025", None),
    ],
)
def test_a_stated_zone_is_honoured_or_the_time_is_unreadable(text, utc, read):
    rows = read({"time": [text]}, timezone="America/New_York")
    assert rows["time"] == micros(f"2025-03-05 {utc}") if utc else rows["problem"] != [0]


def test_a_format_that_spells_out_utc_is_in_utc(read):
    rows = read({"time": ["2025-03-05T12:00Z"]}, timezone="Asia/Tokyo", time_format="%Y-%m-%dT%H:%MZ")
    assert rows["time"] == micros("2025-03-05 12:00")


def test_a_two_digit_birth_year_comes_before_the_payment(read):
    rows = read({"birth_date": ["19/03/55", "19/03/70", "19/03/04", "29/02/28"]}, birth_date_format="%d/%m/%y")
    assert rows["birth_date"] == micros("1955-03-19", "1970-03-19", "2004-03-19", "1928-02-29")


@pytest.mark.parametrize(
    ("values", "cause"),
    [([864_000_000, 700_000_000_000], "as dates.*birth_date_format"), (["864000000"], "as dates"), ([[1]], "list")],
)
def test_birth_dates_that_are_no_dates_are_refused(values, cause, read):
    with pytest.raises(FraudrayError, match=f"'birth_date'.*{cause}"):
        read({"birth_date": values})
    assert read({"birth_date": [19550319]}, birth_date_format="%Y%m%d")["birth_date"] == micros("1955-03-19")


@pytest.mark.parametrize("repeats", [1, 2000])
@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz"])
@pytest.mark.parametrize("ending", [b"5,2025-03", bytes(9000), b"5,2025-03-05,4,1,0,1,no" + bytes(1)])
def test_a_cut_or_padded_csv_is_refused_as_such(ending, name, repeats, tmp_path):
    content = csv(pd.concat([CLEAN] * repeats)).encode() + ending
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith("gz") else content)
    with pytest.raises(FraudrayError, match=f"{name}.*cut short"):
        typed_rows(tmp_path / name, SPEC)


@pytest.mark.filterwarnings("error")
def test_a_ragged_line_in_another_encoding_is_a_reject(tmp_path):
    (tmp_path / "a.csv").write_bytes(csv().encode().replace(b"\n2,", b"\n9,Jos\xe9\n2,"))
    assert keyed_rows(tmp_path / "a.csv", SPEC)["problem"].to_pylist() == [0, 1, 0, 0, 0]


def test_a_utf8_bom_outranks_the_spec(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_file, "_BLOCK_BYTES", 201)  # so that blocks end inside characters
    pd.concat([CLEAN] * 20).assign(mcc="é" * 20).to_csv(tmp_path / "a.csv", encoding="utf-8-sig", index=False)
    rows = typed_rows(tmp_path / "a.csv", SPEC.model_copy(update={"encoding": "cp1252"}))
    assert pa.concat_tables(rows)["category"].to_pylist() == ["é" * 20] * 80


def test_an_empty_marker_is_not_data(tmp_path):
    for name, content in {"READY": "", "empty.csv": "", "part-0": "x"}.items():
        (tmp_path / name).write_text(content)
    for path in (tmp_path, tmp_path / "*"):
        assert [file.location.name for file in list_files(path).files] == ["empty.csv", "part-0"]


def test_a_byte_order_mark_names_the_encoding(tmp_path):
    CLEAN.assign(mcc="café").to_csv(tmp_path / "a.csv", encoding="utf-16", index=False)
    assert typed_rows(tmp_path / "a.csv", SPEC)[0]["category"].to_pylist() == ["café"] * 4


@pytest.mark.parametrize("encoding", ["utf-16-le", "cp1252"])
def test_another_encoding_is_named_in_the_spec(encoding, tmp_path):
    frame = CLEAN.assign(mcc="café")
    frame.to_csv(tmp_path / "a.csv", encoding=encoding, index=False)
    with pytest.raises(FraudrayError, match=r"a\.csv.*encoding"):
        typed_rows(tmp_path / "a.csv", SPEC)
    rows = typed_rows(tmp_path / "a.csv", SPEC.model_copy(update={"encoding": encoding}))
    assert rows[0]["category"].to_pylist() == ["café"] * 4


@pytest.mark.parametrize("seed", range(8))
def test_bad_lines_keep_their_place_across_blocks(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(csv_file, "_BLOCK_BYTES", 512)
    random = np.random.default_rng(seed)
    kinds = {
        "{},2025-01-01 10:00:00,4,9.5,0,1": None,
        '{},2025-01-01 10:00:00,,-3,,"a\nb"': None,
        "{},2025-01-01 10:00:00,4": "wrong number of fields",
        "{},2025-01-01 10:00:00,4,9.5,0,1,1": "wrong number of fields",
        "{},2025-02-30 10:00:00,4,9.5,0,1": "missing or not a time",
        "{},2025-01-01 10:00:00 EST,4,9.5,0,1": "missing or not a time",
        "{},2025-01-01 10:00:00,4,,0,1": "missing or not an amount",
        "{},2025-01-01 10:00:00,4,inf,0,1": "missing or not an amount",
        "{},2025-01-01 10:00:00,4,9.5,2,1": "not 0/1, true/false or yes/no",
    }
    chosen = random.choice(list(kinds), 200)
    lines = [line.format(row) + random.choice(["", "", "\n", "\n,,,,,", "\n "]) for row, line in enumerate(chosen)]
    (tmp_path / "a.csv").write_text("Title\n\n" * (seed % 2) + "\n".join([",".join(CLEAN.columns[:6]), *lines, ""]))
    rows = keyed_rows(tmp_path / "a.csv", SPEC).to_pydict()
    assert rows["row"] == list(range(200))
    assert [problems(SPEC)[code - 1][1] if code else None for code in rows["problem"]] == [kinds[k] for k in chosen]
    assert all(name in (None, str(row)) for row, name in enumerate(rows["id"]))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("cut.parquet", CLEAN.to_parquet()[:-100]),
        ("empty.parquet", b""),
        ("empty.csv", b""),
        ("cut.csv.gz", gzip.compress(csv().encode())[:-20]),
        ("cut.csv", csv().encode()[:-15]),
        ("binary.csv", bytes(range(256))),
        ("open quote.csv", csv(CLEAN.drop(columns="note")).replace("\n2,", '\n"2,').encode()),
        ("open last quote.csv", csv(CLEAN.assign(note="x")).replace(",x\n2", ',"x\n2').encode()),
        ("twice.csv", csv().replace("note", "amount").encode()),
    ],
)
def test_unreadable_files_are_refused_by_name_without_a_card_number(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(FraudrayError, match=name) as refusal:
        typed_rows(tmp_path / name, SPEC)
    assert "4000000000" not in str(refusal.value)


@pytest.mark.parametrize("ending", ["", "\n", "\n\n"])
def test_a_header_alone_is_no_rows(ending, tmp_path):
    (tmp_path / "a.csv").write_text(",".join(CLEAN.columns) + ending)
    assert typed_rows(tmp_path / "a.csv", SPEC) == []


def test_an_all_null_optional_column_is_missing_values(tmp_path):
    spec = Spec(amount="amount", numeric=["a"], categorical=["b"], card="c", id="d", time="created_at", birth_date="e")
    CLEAN.assign(**dict.fromkeys("abcde")).to_parquet(tmp_path / "a.parquet")
    rows = keyed_rows(tmp_path / "a.parquet", spec)
    assert not rows["problem"].to_numpy().any()
    assert np.isnan(rows["input.a"].to_numpy()).all()
    assert not rows["input.b"].to_numpy().any()


def test_listing(tmp_path):
    for name in ("a.csv", "date=2025-01-01/b.parquet", "_temporary/c.csv", ".d.csv", "_SUCCESS", "notes.md"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("x")
    (tmp_path / "z.csv").symlink_to(tmp_path / "a.csv")
    listing = list_files([tmp_path, tmp_path / "*.csv", f"file://{tmp_path}/a.csv"])
    assert [file.location.name for file in listing.files] == ["a.csv", "b.parquet"]
    assert "notes.md" in listing.warnings[0]
    assert [file.location.name for file in list_files(tmp_path, but_not=list_files(tmp_path / "z.csv")).files] == [
        "b.parquet"
    ]
    with pytest.raises(FraudrayError, match=r"nothing\*.csv matches no file"):
        list_files(tmp_path / "nothing*.csv")


@pytest.mark.parametrize("times", [TIMES, TIMES.astype(str), TIMES.astype("int64") // 10**9])
def test_row_group_bounds_hold_their_rows(times, clean, tmp_path):
    pq.write_table(pa.Table.from_pandas(CLEAN.assign(created_at=times)), tmp_path / "a.parquet", row_group_size=1)
    bounds = inspect(list_files(tmp_path / "a.parquet").files[0], SPEC).group_times
    for (first, last), time in zip(bounds, clean["time"].to_pylist(), strict=True):
        assert first <= time <= last <= first + pd.Timedelta("3d").value // 1000


@pytest.mark.parametrize(
    ("path", "spec", "rows"),
    [
        ("samples/kaggle_fraudTrain_head.csv", "sparkov", 5039),
        ("samples/kaggle_fraudTest_head.csv", "sparkov", 2145),
        ("samples/creditcard_slice.csv", "european", 1000),
        ("transactions50k/synthetic_fraud_dataset.csv.gz", "transactions50k", 50_000),
        ("handbook/transactions.parquet", "handbook", 1_754_155),
    ],
)
def test_public_files_read_as_downloaded(shared_data, path, spec, rows):
    assert detect_spec(list_files(shared_data / path).files).name == spec
    assert keyed_rows(shared_data / path, load_spec(spec))["problem"].to_pylist() == [0] * rows


def test_a_file_ruined_by_a_spreadsheet_is_refused(shared_data):
    with pytest.raises(FraudrayError, match=r"'cc_num'.*floating-point.*time_format"):
        typed_rows(shared_data / "samples/sparkov_saved_by_excel.csv", load_spec("sparkov"))


@pytest.mark.parametrize("view, ordinary", [(pa.string_view(), pa.string()), (pa.binary_view(), pa.binary())], ids=str)
def test_view_types_read_like_ordinary_ones_in_every_role(view, ordinary, tmp_path):
    more = {"merchant": "shop", "birth_date": "born", "numeric": ["balance"], "categorical": ["note"]}
    spec = Spec(**SPEC.model_dump(exclude=set(more)), **more)
    text = pa.table(CLEAN.assign(shop=["a", "B", "a", "c"], born="1980-02-29", balance=CLEAN["amount"]).astype(str))
    dated = ("created_at", "born")  # bytes are never times

    def read(kind):
        path = tmp_path / f"{kind}.parquet"
        as_text = pa.string_view() if kind == view else pa.string()
        pq.write_table(text.cast(pa.schema({n: as_text if n in dated else kind for n in text.column_names})), path)
        source = inspect(*list_files(path).files, spec)
        [label_file] = (labels := LabelFiles.checked(path, spec, "born", None)).sources
        fraudray.init(path, out=tmp_path / f"{kind}.yaml")
        proposed = (tmp_path / f"{kind}.yaml").read_text()
        events = list(read_events(labels, label_file, [0], FeedCounts()))
        return typed_rows(path, spec), source.types, source.group_times, events, proposed

    assert read(view) == read(ordinary)


VIEW = pa.string_view()
LISTS = [["a", None], None, [], ["longer than twelve bytes"]]


@pytest.mark.parametrize(
    "kind, values",
    [
        (VIEW, ["a", None, "", "longer than twelve bytes"]),
        (pa.binary_view(), [b"a", None, b"", b"\xff" * 20]),
        *((of(VIEW), LISTS) for of in (pa.list_, pa.large_list, pa.list_view, pa.large_list_view)),
        (pa.list_view(pa.int64()), [[1], None, [], [2, 3]]),
        (pa.list_(VIEW, 1), [["a"], ["b"], [None], ["c"]]),
        (pa.struct({"tags": pa.list_view(VIEW), "name": VIEW}), [{"tags": tags, "name": "a"} for tags in LISTS]),
        (pa.map_(VIEW, VIEW), [[("a", "b")], None, [], [("c", None)]]),
        (pa.json_(VIEW), ["1", None, "{}", "[]"]),
    ],
    ids=lambda given: str(given) if isinstance(given, pa.DataType) else "",
)
def test_view_types_can_be_kept_and_profiled(kind, values, tmp_path):
    pq.write_table(pa.table(CLEAN).append_column("extra", pa.array(values, kind)), tmp_path / "a.parquet")
    source = inspect(*list_files(tmp_path / "a.parquet").files, SPEC)
    [rows] = read_rows(source, [0], SPEC, ["id"], ["extra"])
    kept = rows[KEPT + "extra"]
    assert kept.type == common_type(source.types[-1:]) and "view" not in str(kept.type)
    assert kept.take([3, 2, 1, 0]).to_pylist() == values[::-1]
    fraudray.init(tmp_path / "a.parquet", out=tmp_path / "spec.yaml")
    assert "extra" in (tmp_path / "spec.yaml").read_text()


def test_a_dictionary_of_views_reads_as_text(clean, tmp_path):
    """Polars writes categories so. Arrow cannot, so the file's Arrow schema is written here."""
    table = pa.table(CLEAN.astype({"mcc": str}))
    schema = table.schema.set(table.column_names.index("mcc"), pa.field("mcc", pa.dictionary(pa.uint32(), VIEW)))
    with pq.ParquetWriter(tmp_path / "a.parquet", table.schema, store_schema=False) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"ARROW:schema": b64encode(schema.serialize().to_pybytes())})
    assert keyed_rows(tmp_path / "a.parquet", SPEC).to_pydict() == clean.to_pydict()
