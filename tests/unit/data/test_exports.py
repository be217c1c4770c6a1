"""What lakes and warehouses export reads as the same rows do from one plain file."""

import gzip
import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fraudray import FraudrayError, Spec
from fraudray.data.reading.formats import csv, line_splits
from fraudray.data.reading.listing import NoFilesError, list_again, list_files
from fraudray.data.reading.pruning import UNBOUNDED
from tests.support.lakes import SPEC, plainly, read, sources_of

SMALL = Spec(id="id", amount="amount", category="note", categorical=("shop",))
AWKWARD = ['"Bob", Ltd', '5", long', 'ends in "', "a|b", "C:\\temp\\", "two\nlines", 'x\\"y', "plain"]


@pytest.fixture
def rows(night):
    return night[:96]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


def put(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def names_in(paths):
    return sorted(file.location.name for file in list_files(paths).files)


def cells(path, column, spec=SMALL):
    """A column as the file has it, with "ragged" for a record that cannot be read."""
    [source] = sources_of(path, spec)
    source = source.split_at([source.find_split(*span) for span in source.split_ranges()])
    return [
        "ragged" if ragged else value
        for batch in source.read([column], range(len(source.group_rows)))
        for value, ragged in zip(batch.columns[column].to_pylist(), batch.ragged, strict=True)
    ]


def spark(value):
    is_quoted = set(value) & set('",\n')
    return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"' if is_quoted else value


def redshift(value):
    return value.replace("\\", "\\\\").replace("|", "\\|").replace("\n", "\\\n")


def as_lines(rows, separator, spell=str, header=False, end="\n"):
    lines = [*[rows.columns] * header, *rows.astype(object).to_numpy()]
    return "".join(separator.join("\\N" if v is None else spell(str(v)) for v in line) + end for line in lines)


def test_columns_in_folder_names(rows, folder, tmp_path):
    rows = rows.assign(category=["a b/c=d%", None, "travel"] * 32)
    rows.to_parquet(folder, partition_cols=["category", "is_fraud"], index=False)
    assert read(folder) == plainly(rows, tmp_path)
    assert read(folder / "category=travel") == plainly(rows[2::3], tmp_path)


def test_a_column_in_the_file_beats_its_folder(folder):
    put(folder, {"shop=outer/Note=folder/shop=inner/dt=2025-03-05/a.csv": "id,amount,note\n1,2,file\n"})
    assert [cells(folder, name) for name in ("note", "shop", "dt")] == [["file"], ["inner"], ["2025-03-05"]]
    assert sources_of(folder, SMALL)[0].header == ("id", "amount", "note", "shop")


def test_equal_files_in_two_partitions_are_not_copies(folder):
    put(folder, {f"shop={shop}/a.csv": "id,amount,note\n1,2,x\n" for shop in "ab"})
    assert len({source.digest for source in sources_of(folder, SMALL)}) == 2


@pytest.mark.parametrize("path", ["tok=secret{}/a.csv", "email=secret{}/a.csv", "4111111111111111/{}.csv"])
def test_personal_folders_are_masked_and_files_stay_distinct(path, folder):
    spec = Spec(id="id", amount="amount", card="tok")
    put(folder, {path.format(number): "id,amount\n1,2\n" for number in (1, 2)} | {"tok=secret/notes.md": "x"})
    sources = sources_of(folder, spec)
    fingerprints = [source.fingerprint() for source in sources]
    assert len(set(map(str, sources))) == 2 and fingerprints == [s.fingerprint() for s in sources_of(folder, spec)]
    assert {file.location for file in list_again(fingerprints)} == {source.location for source in sources}
    shown = [json.dumps(fingerprints), *list_files(folder).warnings]
    put(folder, {path.format(1): b"PAR1 damaged", path.format(2): ""})
    for attempt in (lambda: sources_of(folder, spec), lambda: list(sources[1].read(["id"], [0]))):
        with pytest.raises(FraudrayError) as refusal:
            attempt()
        shown.append(str(refusal.value))
    assert not [text for text in shown if "secret" in text or "41111111" in text]


@pytest.mark.parametrize("name", ["a.jsonl", "a.ndjson.gz", "2025-03-05.json", "000000000000"])
def test_json_lines(name, rows, folder, tmp_path):
    rows.to_json(folder / name, orient="records", lines=True, double_precision=10)
    assert read(folder) == plainly(rows, tmp_path)


def test_json_keeps_digits_and_a_bad_line_costs_its_row(folder):
    lines = ['{"id": 1, "amo', '{"id": 123456789012345678901234}', "", '{"amount": 1.10}', "[1]", '{"id": true}']
    put(folder, {"a.jsonl": "\ufeff" + "\r\n".join([*lines, '{"id": "é\\ud800"}'])})
    assert cells(folder, "id") == ["ragged", "123456789012345678901234", None, "ragged", "true", "é?"]


def test_json_keys_may_first_appear_late_or_in_another_file(folder):
    sparse = '{"id": 1, "amount": 2, "inner": {"shop": 1}}\n'
    put(folder, {"a.jsonl": sparse * 9000 + '{"id": 2, "amount": 3, "Note": "late"}\n'})
    with pytest.raises(FraudrayError, match="has no column 'shop'"):
        read(folder, SMALL)
    put(folder, {"b.jsonl": '{"id": 3, "amount": 4, "shop": "x"}\n'})
    assert [(row["category"], row["input.shop"]) for row in read(folder, SMALL)[-3:]] == [
        (None, None),
        ("late", None),
        (None, "x"),
    ]


def test_a_large_json_file_is_split(folder, monkeypatch):
    monkeypatch.setattr(line_splits, "SPLIT_BYTES", 300)
    put(folder, {"a.jsonl": "".join(f'{{"id": {number}}}\n\n' for number in range(200))})
    assert len(sources_of(folder, SMALL)[0].split_ranges()) > 4
    assert cells(folder, "id") == [str(number) for number in range(200)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('[{"id": 1}]', "not JSON Lines"),
        ('{\n  "id": 1\n}\n', "not JSON Lines"),
        ('{"id": 1}\n{"id": 2', "cut short"),
        ('{"id": "é"}\n'.encode("cp1252"), "not utf-8 text"),
        ("", "is empty"),
    ],
)
def test_json_that_is_refused(content, cause, folder):
    put(folder, {"a.json": content})
    with pytest.raises(FraudrayError, match=cause):
        cells(folder, "id")


@pytest.mark.parametrize(
    ("name", "separator", "spell", "header"),
    [
        ("part-00000-1c9e-c000.csv", ",", spark, True),
        ("part-00000-1c9e-c000.txt", ",", spark, False),
        ("payments0000_part_00.gz", "|", redshift, False),
        ("0000_part_00", "|", lambda value: '"' + redshift(value).replace('"', '\\"') + '"', False),
        ("data_0_0_0.csv.gz", ",", lambda value: '"' + value.replace('"', '""') + '"', False),
        ("000000_0", "\x01", lambda value: value, False),
    ],
)
def test_each_writers_text(name, separator, spell, header, rows, folder, tmp_path):
    merchants = [value.replace("\n", " ") if separator == "\x01" else value for value in AWKWARD]
    rows = rows.assign(merchant=merchants * 12, category=rows.category.where(rows.index % 5 > 0, None))
    text = as_lines(rows, separator, spell, header).encode()
    put(folder, {name: gzip.compress(text) if name.endswith(("gz", "_0")) else text})
    spec = SPEC.model_copy(update={"columns": tuple(rows.columns)})
    assert read(folder, spec) == plainly(rows, tmp_path)


@pytest.mark.parametrize("block", [150, 1 << 20])
@pytest.mark.parametrize(("separator", "spell"), [(",", spark), ("|", redshift)])
def test_escapes_need_not_be_among_the_first_lines(separator, spell, block, folder, monkeypatch):
    monkeypatch.setattr(csv, "_BLOCK_BYTES", block)
    notes = ["x" * 90] * 3000 + ['say "a|b", twice', "a|b"] * 20
    put(folder, {"a.csv": as_lines(pd.DataFrame({"id": 1, "note": notes, "amount": 2}), separator, spell, True)})
    assert cells(folder, "note") == notes


def test_backslashes_in_standard_csv_are_text(folder):
    rows = pd.DataFrame({"id": "dir\\", "note": [*AWKWARD, "a,\\", '{"a": "\\"b\\""}', "\\\\host"], "shop": "dir\\"})
    rows.to_csv(folder / "a.csv", index=False)
    assert [cells(folder, name) for name in rows] == [rows[name].tolist() for name in rows]


@pytest.mark.parametrize(
    ("text", "shops"),
    [
        ("id,note,shop\n1,x,a,\n2,x,,\n3,x,y,c\n4,x,d\n5,x,\n6,x,f,\n", ["a", None, "ragged", "d", "ragged", "f"]),
        ("id,note,shop,\n1,x,a\n2,x,b\n", ["a", "b"]),
        ("id,note,shop\n1,x,a\n2,x,b,,\n3,x,c\n4,x\n", ["a", "b", "c", "ragged"]),
        ("id,note,shop\n1,x,\n2,x,y,\n3,x,\\N\n", [None, "ragged", None]),
    ],
)
def test_stray_separators(text, shops, folder):
    put(folder, {"a.csv": text})
    assert cells(folder, "shop") == shops


def test_files_without_a_header_need_the_right_columns(folder):
    put(folder, {"a.csv": "1,2,x,y\n3,4,x,y\n", ".labels.csv": "id,reported_at\n1,2025-03-05\n"})
    with pytest.raises(FraudrayError, match="list its columns under 'columns'"):
        read(folder, SMALL)
    with pytest.raises(FraudrayError, match="do not have the 3 fields"):
        read(folder, SMALL.model_copy(update={"columns": ("id", "amount", "note")}))
    spec = SMALL.model_copy(update={"columns": ("id", "amount", "note", "shop")})
    assert cells(folder, "id", spec) == ["1", "3"] and cells(folder / ".labels.csv", "id", spec) == ["1"]


@pytest.mark.parametrize("zone", ["UTC", "America/New_York"])
@pytest.mark.parametrize("store_schema", [False, True])
def test_int96_times_are_utc_instants(store_schema, zone, rows, folder, tmp_path):
    spec = SPEC.model_copy(update={"timezone": zone})
    times = pd.to_datetime(rows[SPEC.time], utc=True).astype("datetime64[us, UTC]")
    rows = rows.assign(**{SPEC.time: times.mask(rows.index == 3, pd.Timestamp("2609-09-01", tz="UTC"))})
    table = pa.Table.from_pandas(rows, preserve_index=False)
    pq.write_table(table, folder / "a.parquet", use_deprecated_int96_timestamps=True, store_schema=store_schema)
    found = read(folder, spec)
    assert found == plainly(rows, tmp_path, spec) and sum(row["problem"] > 0 for row in found) == 1


def test_a_derived_time_is_not_pruned_by_the_column_that_it_replaces(rows, folder):
    rows.to_parquet(folder / "a.parquet")
    spec = SPEC.model_copy(update={"derive": {SPEC.time: f"CAST({SPEC.time} AS TIMESTAMP) + INTERVAL 9 DAY"}})
    assert sources_of(folder, spec)[0].group_times == (UNBOUNDED,) != sources_of(folder)[0].group_times


def test_a_folder_that_the_card_is_derived_from_is_masked(folder):
    put(folder, {"ref=secret/a.csv": "id,amount\n1,2\n"})
    [source] = sources_of(folder, Spec(id="id", amount="amount", card="key", derive={"key": "upper(ref)"}))
    assert "/ref=***/a.csv#" in str(source)


def test_side_files_and_empty_parts(folder):
    parts = ["000000_0", "0000_part_00.gz", "data_0_0_0.json.gz", "part-00000-c000.txt", "x-000000000000.json"]
    side = ["_SUCCESS", "manifest", "q.csv.metadata", "q-manifest.csv", "dt_$folder$", "a.crc", "schema.json"]
    put(folder, dict.fromkeys([*parts, *side], "id,amount,note,shop\n1,2,x,y\n") | {"settings.json": '{"rows": 5}'})
    put(folder, {name: gzip.compress((folder / name).read_bytes()) for name in parts if name.endswith("gz")})
    empty = {"part-00001-c000.csv": "", "0001_part_00.gz": gzip.compress(b"")}
    put(folder, empty)
    assert names_in(folder) == sorted([*parts, *empty]) and len(read(folder, SMALL)) == len(parts)
    assert len(list_files(folder).passed_over) == 1
    assert names_in(folder / "*") == names_in(sorted(folder.iterdir())) == sorted([*parts, *empty, "settings.json"])


def test_text_and_json_files_with_the_datas_columns_are_data(folder):
    table, line = "id,amount,note\n1,2,x\n", '{"id": 3, "amount": 4, "note": "y"}\n'
    data = {"day=1/a.csv": table, "day=1/late.txt": table, "day=2/late.txt": table, "day=2/eu.json": line}
    others = {"day=1/a.json": line, "notes.txt": "The id, the amount and a note.", "list.json": "[1]"}
    put(folder, data | others | {"day=1/control.txt": "id,rows,checksum\n7,1,ab\n"})
    assert sorted(names_in(folder)) == ["a.csv", "eu.json", "late.txt", "late.txt"]
    assert len(list_files(folder).passed_over) == 4


@pytest.mark.parametrize("name", ["b.csv.zip", "b.csv.gz.gpg", "b.snappy.orc"])
def test_a_part_that_cannot_be_read_is_not_left_out(name, folder):
    put(folder, {"a.csv": "id,amount\n1,2\n", "_shop=1/c.csv": "id,amount\n1,2\n", name: "packed"})
    with pytest.raises(FraudrayError, match=f"{name} seems to hold rows"):
        list_files(folder)
    put(folder, {"b.csv": "id,amount\n1,2\n"})
    assert names_in(folder) == ["a.csv", "b.csv", "c.csv"]


def test_unfinished_output_is_never_read(folder):
    put(folder, {"a.csv": "x", "_temporary/0/b.csv": "x", "dt=1/_temporary/0/c.csv": "x"})
    for paths in (folder, folder / "**/*.csv", sorted(folder.rglob("*.csv"))):
        assert names_in(paths) == ["a.csv"]
    for path in ("_temporary", "_temporary/0/b.csv", "_temporary/*/*.csv", "*/_temporary/0", "*/*/*/*.csv"):
        with pytest.raises(NoFilesError):
            list_files(folder / path)


def test_databricks_markers_say_which_parts_count(folder):
    old, new, unfinished = (f"part-00000-tid-{write}-ab-c000.csv" for write in (1, 2, 3))
    put(folder / "dt=1", dict.fromkeys([old, new, unfinished, "_started_2", "_started_3"], "x"))
    put(folder / "dt=1", {"_committed_2": json.dumps({"added": [new], "removed": [old]})})
    assert names_in(folder) == names_in(folder / "*/*.csv") == [new]
