"""A large CSV file that is read in pieces gives the rows, and the row numbers, that it gives whole."""

import numpy as np
import pyarrow as pa
import pytest

from fraudray import FraudrayError, Spec
from fraudray.data.reading.formats import line_splits
from fraudray.data.reading.listing import list_files
from fraudray.data.reading.rows import read_rows
from fraudray.data.reading.source import inspect_all
from tests.support.helpers import keyed_rows

SPEC = Spec(id="id", amount="amount")
ROLES = ["id", "amount"]
HEADER = "id,amount,note"


@pytest.fixture(autouse=True)
def small_cuts(monkeypatch):
    monkeypatch.setattr(line_splits, "SPLIT_BYTES", 300)
    monkeypatch.setattr(line_splits, "_LONGEST_LINE", 100)


def lines_of(random, count=200):
    notes = random.choice(["", "é", '"a, b"', '"said ""hi"""', "too,many"], count)
    return [f"t{number},{number}.5,{note}" for number, note in enumerate(notes)]


def cut(path):
    [source] = inspect_all(list_files(path).files, SPEC)
    return source.split_at([source.find_split(*span) for span in source.split_ranges()])


def in_pieces(source, pieces):
    runs = np.array_split(range(len(source.group_rows)), pieces)
    return pa.concat_tables(rows for run in runs for rows in read_rows(source, run.tolist(), SPEC, ROLES))


@pytest.mark.parametrize("seed", range(24))
def test_pieces_equal_the_whole(seed, tmp_path):
    random, path = np.random.default_rng(seed), tmp_path / "rows.csv"
    lines = [*["Daily export", ""] * (seed % 3 == 0), HEADER, *lines_of(random)]
    for place in random.integers(3, len(lines), 5):
        lines.insert(place, "")
    ending = ("\n", "\r\n")[seed % 2]
    text = ending.join([*lines, "last,1,x"]) + ending * (seed % 4)
    path.write_bytes(text.encode("utf-8-sig" if seed % 5 == 0 else "utf-8"))
    source, whole = cut(path), keyed_rows(path, SPEC).drop_columns("wanted").to_pandas()
    assert len(source.group_rows) > 8 and sum(source.group_rows) == len(whole) == 201
    for pieces in (1, 3, len(source.group_rows)):
        assert in_pieces(source, pieces).to_pandas().equals(whole)


@pytest.mark.parametrize("line", ['x,1,"two\nlines"', ",,", '" ","",', "x,1,a\ry,2,b", f"x,1,{'long' * 200}"])
def test_a_line_that_may_not_be_one_record_leaves_the_file_whole(line, tmp_path):
    lines = lines_of(np.random.default_rng(0))
    (path := tmp_path / "rows.csv").write_bytes("\n".join([HEADER, *lines[:90], line, *lines[90:], ""]).encode())
    assert len(cut(path).group_rows) == 1


def test_stray_quotes_that_hide_a_line_break_are_refused(tmp_path):
    lines = lines_of(np.random.default_rng(0))
    (path := tmp_path / "rows.csv").write_text("\n".join([HEADER, *lines[:90], 'x"y,1,"a\nb"c"', *lines[90:], ""]))
    with pytest.raises(FraudrayError, match="quote"):
        in_pieces(cut(path), 1)
